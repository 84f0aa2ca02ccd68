"""Runs `tensorctl score`, against a daemon or against a scripted peer that answers at once."""

from __future__ import annotations

import json
import random
import subprocess
from collections.abc import Callable
from typing import Any

from tests.support.daemon import BUILD, PATIENCE, environment

BAD_LINES = 3
WORDS = ["the", "tide", "came", "in", "over", "grey", "stones,", "and", "gulls", "café", '"left".']
FINGERPRINT = "0123456789abcdef" * 2
MODEL = {"name": "mock", "source": "mock", "dtype": "f32", "fingerprint": FINGERPRINT}
INFO = {"models": [MODEL], "limits": {}}


def sentences(count: int, seed: int = 0) -> list[str]:
    chance = random.Random(seed)
    return [f"{i} " + " ".join(chance.choices(WORDS, k=chance.randint(1, 9))) for i in range(count)]


def as_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def start(address: str, *args: object, **options: Any) -> subprocess.Popen[bytes]:
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    settings = {"TENSORD_ADDRESS": address, "TERM": "xterm", "NO_COLOR": ""}
    return subprocess.Popen(
        [BUILD / "tensorctl", *map(str, args)],
        env=environment(settings | options.pop("env", {})),
        **(streams | options),
    )


def tensorctl(
    address: str, *args: object, input: bytes = b"", status: int = 0, **options: Any
) -> tuple[bytes, str]:
    """Returns what it printed on stdout and on stderr."""
    with start(address, *args, **options) as process:
        try:
            output, errors = process.communicate(input, PATIENCE)
        finally:
            process.kill()
    messages = (errors or b"").decode(errors="replace")
    assert process.returncode == status and "Sanitizer" not in messages, messages
    return output, messages


def records(output: bytes) -> list[dict[str, Any]]:
    """Parses JSON Lines strictly."""

    def refuse(constant: str) -> None:
        raise AssertionError(f"{constant} is not JSON")

    assert output == b"" or output.endswith(b"\n")
    return [json.loads(line, parse_constant=refuse) for line in output.split(b"\n")[:-1]]


def made_up_score(prompt: str) -> dict[str, Any]:
    """A token for each character, at a nat each."""
    count = len(prompt)
    return {
        "tokens": list(map(ord, prompt)),
        "offsets": [[i, i + 1] for i in range(count)],
        "logprobs": [-1.0] * count,
        "count": count,
        "total": -float(count),
        "perplexity": 2.5 if count else None,
        "fingerprint": FINGERPRINT,
    }


def scorer(
    answer: Callable[[int, str], list[Any] | None] = lambda id, prompt: None,
) -> Callable[[Any, str, dict[str, Any]], list[Any]]:
    """A MockDaemon's script. `answer` lists the replies to a score call, or None for the usual."""

    def script(id: Any, method: str, args: dict[str, Any]) -> list[Any]:
        if method != "score":
            return [] if id is None else [[1, id, None, INFO if method == "info" else "pong"]]
        replies = answer(id, args["prompt"]) if args["prompt"] else None
        return [[1, id, None, made_up_score(args["prompt"])]] if replies is None else replies

    return script


def failure(id: int | None, code: str) -> list[Any]:
    return [1, id, {"code": code, "message": f"the peer says {code}"}, None]
