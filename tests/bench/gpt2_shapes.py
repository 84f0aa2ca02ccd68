"""The suites that time GPT-2s of other sizes and head sizes, with random weights."""

import random

from tests.bench.floors import Floors
from tests.bench.random_model import random_model
from tests.bench.report import Report
from tests.bench.scoring import tokens_per_second
from tests.bench.settings import chosen, serve
from tests.bench.shapes import gpt2
from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS, measure

RUNS = 5
SCORED_TOKENS = 1024

SIZES = {"gpt2-medium": gpt2(1024, 24), "gpt2-xl": gpt2(1600, 48), "tiny": gpt2(64, 1)}
HEADS = {
    f"{width}-{head_size}": gpt2(width, 24, head_size, context=2048)
    for width, head_sizes in ((2048, (64, 128, 256)), (1920, (64, 80, 96)))
    for head_size in head_sizes
} | {"tiny": gpt2(32, 1, 32, context=2048)}


def sizes(report: Report) -> None:
    for name, shape in chosen(SIZES).items():
        with random_model(name, shape) as folder, serve(folder) as daemon:
            report.describe(daemon)
            floors = Floors(report.device)
            for batch in (1, 8, 64):
                read = shape.step_bytes(batch, PROMPT_TOKENS + REPLY_TOKENS // 2)
                step = measure(daemon, batch, RUNS).step
                report.row(batch=batch, **floors.beside(step, read), model=name)


def heads(report: Report) -> None:
    """`percent_more` compares a time with that of the first shape of the same width."""
    firsts: dict[tuple[int, str], float] = {}
    for name, shape in chosen(HEADS).items():
        with random_model(name, shape) as folder, serve(folder) as daemon:
            report.describe(daemon)
            floors = Floors(report.device)
            times = {
                f"step at {at:,}": (
                    1,
                    measure(daemon, 1, RUNS, length=at - 16, max_tokens=32).step,
                    shape.step_bytes(1, at),
                    0,
                )
                for at in (64, 1900)
            }
            texts = [random.choices(range(shape.vocabulary), k=SCORED_TOKENS) for _ in range(32)]
            rate = tokens_per_second(daemon, texts, SCORED_TOKENS, len(texts) * SCORED_TOKENS)
        operations = shape.prompt_operations(SCORED_TOKENS, scored=True)
        times[f"scoring {SCORED_TOKENS:,}"] = (SCORED_TOKENS, SCORED_TOKENS / rate, 0, operations)

        for work, (tokens, seconds, read, operations) in times.items():
            first = firsts.setdefault((shape.width, work), seconds)
            report.row(
                **floors.beside(seconds, read, operations),
                tokens_per_s=tokens / seconds,
                percent_more=(seconds / first - 1) * 100,
                model=name,
                work=work,
            )
