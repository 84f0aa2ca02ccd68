"""Chat's streaming rate and first token, beside generate's on the same ids."""

import itertools
import random
from typing import Any

import tensord
from tests.bench.random_model import random_model
from tests.bench.report import Report
from tests.bench.schemas import SHAPES, WARM_UP_RUNS, median_of
from tests.bench.settings import chosen, listed, serve
from tests.bench.streams import Timing, time_batch
from tests.support.chats import HERMES, TOOLS, user
from tests.support.published import PROSE
from tests.support.wire import Wire

RUNS = 5
WORDS = 24

# With tools, every byte of the reply is searched for a call.
KINDS: dict[str, dict[str, Any]] = {"plain": {}, "tools": {"tools": TOOLS}}


def time_both(
    client: tensord.Client, wire: Wire, streams: int, extras: dict[str, Any]
) -> tuple[Timing, Timing]:
    """Each has a salt of its own, so that neither finds the other's prompts in the cache."""
    chats = [[user(" ".join(random.choices(PROSE.split(), k=WORDS)))] for _ in range(streams)]
    ids = [client.tokenize(messages=each, **extras).tokens for each in chats]
    return (
        time_batch(wire, ids, {"cache_salt": "generate", "seed": 1}),
        time_batch(wire, chats, {"cache_salt": "chat", "seed": 1, **extras}, "chat"),
    )


def chat(report: Report) -> None:
    for name, shape in chosen(SHAPES).items():
        with random_model(name, shape) as folder:
            (folder / "chat_template.jinja").write_text(HERMES)
            with serve(folder) as daemon, daemon.client() as client, Wire(daemon.address) as wire:
                report.describe(daemon)
                for streams, kind in itertools.product(listed("STREAMS") or ["1", "64"], KINDS):
                    runs = range(WARM_UP_RUNS + RUNS)
                    pairs = [time_both(client, wire, int(streams), KINDS[kind]) for _ in runs]
                    plain, chats = ([pair[side] for pair in pairs] for side in range(2))
                    report.row(
                        streams=streams,
                        kind=kind,
                        generate_us=median_of(plain, "step") * 1e6,
                        chat_us=median_of(chats, "step") * 1e6,
                        of_rate=f"{median_of(plain, 'step') / median_of(chats, 'step'):.1%}",
                        generate_first_ms=median_of(plain, "first_token") * 1e3,
                        chat_first_ms=median_of(chats, "first_token") * 1e3,
                    )
