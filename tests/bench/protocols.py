"""The suite that streams the same replies over RPC, as completions and as chats."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from tests.bench.report import Report
from tests.bench.settings import PLAIN_STEPS
from tests.bench.streams import REPLY_TOKENS, WARM_UP_RUNS, make_prompts, time_batch
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.http import HTTP, Http
from tests.support.wire import Wire

# Wide enough that one CPU thread takes about as long for a step as a GPU does for GPT-2's.
QUICK_MODEL = {"n_embd": 256, "n_head": 4, "n_layer": 2}


def http_rate(web: Http, path: str, **question: object) -> float:
    """Tokens a second, from the request's first byte to the last event, each of which is parsed."""
    fields = {"max_tokens": REPLY_TOKENS, "ignore_eos": True, "temperature": 0, "stream": True}
    fields |= {"stream_options": {"include_usage": True}}

    start = time.perf_counter()
    web.send("POST", path, question | fields)
    events = [
        json.loads(line[6:]) for line in web.connection.getresponse() if line.startswith(b"data: {")
    ]
    seconds = time.perf_counter() - start
    assert events[-1]["usage"]["completion_tokens"] == REPLY_TOKENS
    return REPLY_TOKENS / seconds


def compare(daemon: Daemon, report: Report, runs: int) -> None:
    """They take turns, so that whatever else loads the machine weighs on both."""
    model = report.describe(daemon)
    with Wire(daemon.address) as wire, Http(daemon) as web:
        rates = [
            (
                time_batch(wire, [prompt], {"temperature": 0}).throughput,
                http_rate(web, "/v1/completions", prompt=prompt),
                http_rate(
                    web, "/v1/chat/completions", messages=[{"role": "user", "content": prompt}]
                ),
            )
            for prompt in make_prompts(daemon, WARM_UP_RUNS + runs, length=8)
        ][WARM_UP_RUNS:]
    rpc, http, chat = map(statistics.median, zip(*rates, strict=True))
    report.row(
        parameters=model["parameters"],
        rpc_tokens_per_s=rpc,
        http_tokens_per_s=http,
        percent_kept=100 * http / rpc,
        chat_percent_kept=100 * chat / rpc,
    )


def http(folder: Path, report: Report) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        template = Path(scratch, "template")
        template.write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
        flags = ("--chat-template", template, *HTTP)
        with Daemon("--model", folder, *PLAIN_STEPS, *flags, device="auto") as daemon:
            compare(daemon, report, runs=15)
        quick = make_checkpoint(Path(scratch, "quick"), config=QUICK_MODEL)
        with Daemon("--model", quick, *PLAIN_STEPS, "--threads", 1, *flags) as daemon:
            compare(daemon, report, runs=201)
