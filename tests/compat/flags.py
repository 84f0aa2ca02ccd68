"""The commands and flags that --help lists. The daemon's are also its variables and config keys."""

import re
from pathlib import Path

from deploy.manuals.help import Command, Flag, read_help
from tests.compat.facts import MAY_BE, TUNING, Facts


def _only_tunes(flag: Flag) -> bool:
    """The daemon's sizes, counts and times do: all its defaults but those among a few choices."""
    return bool(flag.default and not flag.choices) or flag.name.replace("-", "_") in TUNING


def _flag(flag: Flag) -> Facts:
    # tensorctl gives its defaults in prose. Those of one word are values.
    in_prose = re.search(r"\(default: (\S+)\)", flag.help)
    extras = {
        "letter": flag.letter,
        "default": not _only_tunes(flag) and (flag.default or (in_prose and in_prose[1])),
        "repeats": flag.repeats or "may be repeated" in flag.help,
        MAY_BE: flag.choices,
    }
    return {"takes a value": bool(flag.value)} | {key: fact for key, fact in extras.items() if fact}


def _command(command: Command) -> Facts:
    flags = {f"--{flag.name}": _flag(flag) for flag in command.flags}
    return flags | {each.name: _command(each) for each in command.commands}


def flag_facts(*programs: Path) -> Facts:
    return {program.name: _command(read_help(program)) for program in programs}
