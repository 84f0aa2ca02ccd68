"""What a constraint adds to a step, to the first token, and to the steps of other calls."""

import itertools
import json
import random
import statistics
from typing import Any

from tests.bench.families import CASES
from tests.bench.random_model import random_model
from tests.bench.report import Report
from tests.bench.settings import chosen, listed, serve
from tests.bench.shapes import Shape
from tests.bench.streams import REPLY_TOKENS, Timing, time_batch
from tests.support.daemon import Daemon
from tests.support.large_vocabulary import describe, make_tokens
from tests.support.load import wait_for_idle
from tests.support.wire import Wire, request

SHAPES = {
    "qwen3-0.6b": CASES["qwen3-0.6b"].shape,
    "tiny": Shape("qwen3", 64, 128, 1, 2, 1, 32, 151936),
}
PROMPT = 64
WARM_UP_RUNS, RUNS = 1, 3
NEIGHBOURS = 8

# A random model never closes a string. So in a record each is short, and nearly every token needs
# another mask. Both schemas last longer than a reply.
FIELDS = {
    "name": {"type": "string", "maxLength": 24},
    "age": {"type": "integer", "minimum": 0, "maximum": 130},
    "role": {"enum": ["admin", "editor", "viewer"]},
    "joined": {"type": "string", "format": "date"},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 12}, "maxItems": 3},
    "score": {"anyOf": [{"type": "number", "minimum": 0, "maximum": 1}, {"type": "null"}]},
}
TEXT = {"type": "string", "minLength": 1}

_serials = itertools.count()


def records(fields: dict[str, Any]) -> dict[str, Any]:
    record = {"type": "object", "properties": fields, "required": list(fields)}
    return {"type": "array", "items": record, "minItems": REPLY_TOKENS}


def new_schema() -> dict[str, Any]:
    """One of 24 properties that the daemon has not seen."""
    return records({f"{name}{next(_serials)}": FIELDS[name] for name in list(FIELDS) * 4})


def prompts(count: int) -> list[Any]:
    return [random.choices(range(1000, 50000), k=PROMPT) for _ in range(count)]


def median_of(timings: list[Timing], figure: str) -> float:
    return float(statistics.median(getattr(timing, figure) for timing in timings[WARM_UP_RUNS:]))


def step(wire: Wire, streams: int, **settings: Any) -> float:
    runs = range(WARM_UP_RUNS + RUNS)
    return median_of([time_batch(wire, prompts(streams), settings) for _ in runs], "step")


def compare(report: Report, work: str, plain: float, constrained: float) -> None:
    more = f"{constrained / plain - 1:+.1%}"
    report.row(plain_us=plain * 1e6, constrained_us=constrained * 1e6, more=more, work=work)


def time_steps(wire: Wire, report: Report) -> None:
    kinds = {"records": records(FIELDS), "strings": records({"text": TEXT})}
    for streams, temperature in itertools.product(map(int, listed("STREAMS") or [1, 64]), [0, 1]):
        plain = step(wire, streams, temperature=temperature)
        for name, schema in kinds.items():
            constrained = step(wire, streams, temperature=temperature, json_schema=schema)
            work = f"step of {streams}, {name}, temperature {temperature}"
            compare(report, work, plain, constrained)


def time_new_schemas(wire: Wire, report: Report) -> None:
    """The steps of such a call find no mask made."""
    runs = range(WARM_UP_RUNS + 2 * RUNS + 1)
    plain = [time_batch(wire, prompts(1), {}) for _ in runs]
    new = [time_batch(wire, prompts(1), {"json_schema": new_schema()}) for _ in runs]
    for figure, work in {"first_token": "first token", "step": "step of 1"}.items():
        compare(report, f"{work}, new schema", median_of(plain, figure), median_of(new, figure))


def step_beside(daemon: Daemon, wire: Wire, is_constrained: bool) -> float:
    """Of a plain call. Each mask of the others takes a walk over most of the vocabulary."""
    with Wire(daemon.address) as others:
        for id, prompt in enumerate(prompts(NEIGHBOURS)):
            regex = f"([^q]{{90}}){{{80 + id}}}" if is_constrained else None
            settings = {"max_tokens": 6000, "ignore_eos": True, "regex": regex}
            others.send(request(id, "generate", prompt=prompt, **settings))
        seconds = step(wire, 1)
    wait_for_idle(daemon)
    return seconds


def schemas(report: Report) -> None:
    for name, shape in chosen(SHAPES).items():
        with random_model(name, shape) as folder:
            tokenizer = describe(make_tokens(shape.vocabulary - 1))
            (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
            with serve(folder) as daemon, Wire(daemon.address) as wire:
                report.describe(daemon)
                time_steps(wire, report)
                time_new_schemas(wire, report)
                beside = [step_beside(daemon, wire, each) for each in (False, True)]
                compare(report, f"step of a plain call beside {NEIGHBOURS} slow masks", *beside)
