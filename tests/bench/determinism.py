"""What --deterministic costs, and that it holds over many runs among other calls."""

import json
from contextlib import ExitStack
from pathlib import Path

from tests.bench.report import Report
from tests.bench.scoring import tokens_per_second
from tests.bench.settings import serve
from tests.bench.streams import make_prompts, measure
from tests.support.daemon import Daemon
from tests.support.together import together
from tests.support.traffic import other_traffic

BATCHES = (1, 8, 64)
REPEATS = 1000


def repeat(daemon: Daemon, name: str) -> tuple[int, bool]:
    """How many different replies one seeded call gets, and whether `score` agrees with the last."""
    with daemon.client() as client:
        prompt = client.tokenize(make_prompts(daemon, 1, 100)[0]).tokens
    call = {"prompt": prompt, "max_tokens": 16, "seed": 1, "logprobs": True, "ignore_eos": True}

    # A call goes out while others run, so the repeats meet steps of every kind.
    with other_traffic(daemon, name, 64):
        replies = [
            reply for _ in range(REPEATS // 4) for reply in together(daemon, "generate", [call] * 4)
        ]
        (score,) = together(daemon, "score", [{"prompt": prompt + replies[-1]["tokens"]}])
    agrees = score["logprobs"][len(prompt) :] == replies[-1]["logprobs"]
    return len(set(map(json.dumps, replies))), agrees


def deterministic(folder: Path, report: Report) -> None:
    with ExitStack() as stack:
        daemons = {
            mode: stack.enter_context(serve(folder, "--deterministic", mode))
            for mode in ("off", "on")
        }
        name = report.describe(daemons["on"])["name"]
        for batch in BATCHES:
            off, on = (measure(daemon, batch) for daemon in daemons.values())
            report.row(
                batch=batch,
                default_us=off.step * 1e6,
                deterministic_us=on.step * 1e6,
                kept=off.step / on.step,
                first_token_ms=on.first_token * 1e3,
            )

        texts = make_prompts(daemons["on"], 32, 1024)
        usual, slower = (tokens_per_second(each, texts, 1024, 1 << 17) for each in daemons.values())
        report.row(default_scoring_per_s=usual, deterministic_per_s=slower, kept=slower / usual)

        for mode, daemon in daemons.items():
            different, agrees = repeat(daemon, name)
            report.row(
                deterministic=mode, runs=REPEATS, different_replies=different, score_agrees=agrees
            )
