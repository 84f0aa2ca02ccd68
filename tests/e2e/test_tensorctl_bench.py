"""tensorctl bench: the load that it makes, and what it reports."""

import json
import re
import signal
import time

import pytest

from tests.support.corpus import failure, start, tensorctl
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import GENERATION, MockDaemon, chunk
from tests.support.terminal import Terminal

FAILED_CALLS = 3
SHORT = ["--prompt-tokens=4", "--reply-tokens=3"]
INFO = {"models": [{"name": "mock", "dtype": "f32", "context": 64, "vocabulary": 10}]}


def bench(address, *args, **options):
    output, messages = tensorctl(address, "bench", "--json", *args, **options)
    return json.loads(output), messages


def answering(answer):
    """A peer whose calls get what `answer(id, number)` lists. They are numbered from 0."""
    calls = []

    def script(id, method, args):
        if method == "info":
            return [[1, id, None, INFO]]
        calls.append(args)
        return answer(id, len(calls) - 1)

    return MockDaemon(*8 * [script])  # it connects again after each failure


def reply(id, *_):
    return [chunk(id, "a", 1), chunk(id, "b", 2), [1, id, None, GENERATION]]


def test_its_counts_are_the_daemon_s(daemon, client):
    wait_until(lambda: client.info().stats["open_calls"] == 0)
    before = client.info().stats
    report, messages = bench(daemon.address, "-c", "1,4", "-n", 6, "-p", 40, "-r", 5)
    after = client.info().stats

    assert messages == ""
    assert (report["model"], report["dtype"], report["interrupted"]) == ("tiny", "f32", False)
    for run, streams in zip(report["runs"], [1, 4], strict=True):
        assert (run["streams"], run["calls"], run["tokens"], run["errors"]) == (streams, 6, 30, {})
        assert run["tokens_per_second"] == pytest.approx(30 / run["seconds"])
        assert run["first_token_us"]["count"] == run["call_us"]["count"] == 6
        assert run["first_token_us"]["max"] <= run["call_us"]["max"] <= run["seconds"] * 1e6

    calls = 2 * 6 + (1 + 4)  # with the warm-up
    added = {"prompt_tokens": 40 * calls, "generated_tokens": 5 * calls, "cached_tokens": 0}
    assert {key: after[key] - before[key] for key in added} == added


def test_score_takes_a_text_longer_than_the_context(daemon):
    (run,) = bench(daemon.address, "score", "-c2", "-n2", "-p300", "--warmup=0")[0]["runs"]
    assert (run["calls"], run["tokens"], run["call_us"]["count"]) == (2, 600, 2)
    assert run["first_token_us"] is run["token_gap_us"] is None


def test_the_table(daemon):
    output, _ = tensorctl(daemon.address, "bench", "-c1,2", "-n2", *SHORT)
    subject, _, groups, titles, *rows = output.decode().splitlines()

    assert re.fullmatch(r"tiny in f32 on \S+: generate, 4 tokens in and 3 out", subject)
    assert [row.split()[:3] for row in rows] == [["1", "2", "0"], ["2", "2", "0"]]
    assert all(len(row.split()) == len(titles.split()) for row in rows)
    assert len(groups) == len(titles) <= 80


def test_a_run_lasts_its_duration(daemon):
    (run,) = bench(daemon.address, "-c2", "-d0.1", "--warmup=0", *SHORT)[0]["runs"]
    assert run["seconds"] >= 0.1 and run["calls"] >= 2 and run["tokens"] == 3 * run["calls"]


def test_what_it_sends():
    with answering(reply) as peer:
        bench(
            peer.address,
            "-c1",
            "-n3",
            "-t0.5",
            "--top-p=0.25",
            "--timeout-ms=60000",
            "--cache-salt=a",
        )
    calls = [args for _, method, args in peer.received if method == "generate"]
    prompts = {tuple(args.pop("prompt")) for args in calls}

    assert len(prompts) == 4
    assert all(len(each) == 32 and set(each) <= set(range(10)) for each in prompts)
    assert calls == 4 * [
        {
            "model": "mock",
            "max_tokens": 32,
            "temperature": 0.5,
            "top_p": 0.25,
            "timeout_ms": 60000,
            "cache_salt": "a",
            "stream": True,
            "ignore_eos": True,
        }
    ]


def test_percentiles_tell_one_slow_call_from_the_rest():
    def answer(id, number):
        time.sleep(0.2 if number == 3 else 0)
        return reply(id)

    with answering(answer) as peer:
        (run,) = bench(peer.address, "-c1", "-n21", "--warmup=0")[0]["runs"]

    for times in run["first_token_us"], run["call_us"]:
        assert times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
        assert times["p99"] == pytest.approx(times["max"], rel=0.004)
        assert times["p50"] < times["max"] and times["max"] >= 200_000
    assert run["token_gap_us"]["count"] == 21


def test_failures_are_counted_by_code_and_the_run_goes_on():
    codes = {0: "busy", 2: "of_tomorrow", 3: "busy"}

    with answering(lambda id, n: [failure(id, codes[n])] if n in codes else reply(id)) as peer:
        report, messages = bench(peer.address, "-c1", "-n5", "--warmup=0", status=FAILED_CALLS)
    (run,) = report["runs"]

    assert (run["calls"], run["failed_calls"], run["call_us"]["count"]) == (2, 3, 2)
    assert run["errors"] == {"busy": 2, "of_tomorrow": 1}
    assert "1 stream: 2 busy: the peer says busy" in messages


def test_it_stops_when_no_call_succeeds(daemon):
    report, messages = bench(daemon.address, "--top-p=7", status=1)
    assert report["runs"] == [] and "top_p" in messages and "no call succeeded" in messages


def test_ctrl_c_reports_what_was_measured():
    with (
        answering(lambda id, number: reply(id) if number < 2 else []) as peer,
        start(peer.address, "bench", "--json", "-c1,2", "-d3600", "--warmup=0") as process,
    ):
        wait_until(lambda: len(peer.received) == 4)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=PATIENCE)[0])

    assert process.returncode == 130 and report["interrupted"]
    assert [run["calls"] for run in report["runs"]] == [2]


def test_a_terminal_gets_progress():
    with answering(lambda *_: []) as peer, Terminal(peer.address, "bench") as terminal:
        wait_until(lambda: "warming up 1 stream: " in terminal.shown)
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 130
        assert terminal.shown.endswith("\r\x1b[Ktensorctl: interrupted\r\n")


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["embed"], 2, "generate or score, not 'embed'"),
        (["-c1,,2"], 2, "as in 1,8,64"),
        (["-c8", "-n7"], 2, "too few for 8 streams"),
        (["-dnan"], 2, "above 0"),
        (["-p0"], 2, "from 1 to"),
        (["score", "-r5"], 2, "only with generate"),
        (["-p200", "-r57"], 2, "context of 256"),
        (["-mother"], 1, "no model is named 'other'"),
    ],
)
def test_mistakes(daemon, args, status, message):
    output, messages = tensorctl(daemon.address, "bench", *args, status=status)
    assert output == b"" and message in messages
