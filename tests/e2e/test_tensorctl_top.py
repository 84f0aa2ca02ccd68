"""tensorctl top: its figures, its layout, and what it does to a terminal."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.corpus import records, start, tensorctl
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import HANG_UP, MockDaemon
from tests.support.terminal import Terminal

ENTER = "\x1b[?1049h"
LEAVE = "\x1b[?25h\x1b[?1049l\r\x1b[?1l\x1b>"
PATIENT = "--timeout-ms=0"
BRISK = ["--interval=0.01", PATIENT]
STILL = ["--interval=3600", PATIENT]
TITLES = "running queued generated prompt cached steps/s ops/s p50 p99 used of weights tensors"


def info(seconds, models=("gpt2",)):
    """A daemon with two devices, which has worked at a steady rate for that long."""

    def device(name, speed, waits):
        histogram = {
            "bounds": [100, 200, 1000],
            "counts": [count * seconds for count in waits],
            "sum": 30_000 * seconds,
        }
        return {
            "name": name,
            "running": 3,
            "queued": speed,
            "generated_tokens": 1000 * speed * seconds,
            "prompt_tokens": 200 * seconds,
            "cached_tokens": 30 * seconds,
            "steps": 40 * seconds,
            "ops": 5 * seconds,
            "first_token_us": histogram | {"counts": [7, 0, 0, 0]},
            "token_gap_us": histogram,
            "memory": 8 << 30,
            "weight_memory": 1 << 30,
            "tensor_memory_used": 2 << 20,
            "kv_memory": 4 << 30,
            "kv_memory_used": speed << 30,
        }

    return {
        "version": "9.9",
        "devices": [device("cuda:0", 1, [0, 100, 0, 0]), device("cuda:1", 2, [0, 0, 95, 5])],
        "models": [{"name": name} for name in models],
        "stats": {
            "uptime_ms": 1000 * seconds,
            "connections": 4,
            "calls": 6 * seconds,
            "errors": {"busy": seconds, "cancelled": 2 * seconds},
            "resident_memory": 3 << 20,
        },
    }


def answering(*results):
    """A peer that gives these in turn, and then falls silent."""
    left = list(results)

    def script(id, *_):
        if not left:
            return []
        result = left.pop(0)
        return [HANG_UP if result is HANG_UP else [1, id, None, result]]

    return MockDaemon(script)


def reports(*results, flags=("--json",), **options):
    with answering(*results) as peer:
        count = f"--count={len(results) - 1}"
        return tensorctl(peer.address, "top", count, *BRISK, *flags, **options)[0]


@contextmanager
def on_screen(result=None, **options):
    with (
        answering(result or info(10)) as peer,
        Terminal(peer.address, "top", *STILL, **options) as terminal,
    ):
        terminal.wait_for_picture(lambda picture: "tensord" in picture)
        yield terminal


def test_rates_and_percentiles_are_of_the_interval():
    (report,) = records(reports(info(10), info(12)))
    first, second = report["devices"]

    assert (report["seconds"], report["calls_per_second"], report["errors_per_second"]) == (2, 6, 3)
    assert first == {
        "name": "cuda:0",
        "running": 3,
        "queued": 1,
        "generated_tokens_per_second": 1000,
        "prompt_tokens_per_second": 200,
        "cached_tokens_per_second": 30,
        "steps_per_second": 40,
        "ops_per_second": 5,
        "first_token_us": None,
        "token_gap_us": {"count": 200, "mean": 300, "p50": 150, "p90": 190, "p99": 199},
        "memory": 8 << 30,
        "weight_memory": 1 << 30,
        "tensor_memory_used": 2 << 20,
        "kv_memory": 4 << 30,
        "kv_memory_used": 1 << 30,
        "kv_share": 0.25,
    }
    assert second["token_gap_us"]["p99"] == 1000  # past the last bound
    assert report["total"]["generated_tokens_per_second"] == 3000
    assert report["total"]["kv_share"] == 0.375
    assert report["total"]["token_gap_us"]["p50"] == 200


def test_a_pipe_gets_one_table_after_another():
    output = reports(info(1), info(61), info(62), flags=[]).decode()
    first, second = re.split(r"\n(?=\d\d:\d\d:\d\d)", output)

    assert "up 1m 1s" in first and "up 1m 2s" in second
    assert first.splitlines()[1:] == [
        "models gpt2",
        "connections 4   calls/s 6.00   errors/s 3.00   resident 3 MiB",
        "",
        "                 calls                          tokens/s                work",
        "device  running queued   generated     prompt     cached   steps/s     ops/s",
        "cuda:0        3      1       1,000        200       30.0      40.0      5.00",
        "cuda:1        3      2       2,000        200       30.0      40.0      5.00",
        "all           6      3       3,000        400       60.0      80.0      10.0",
        "",
        "          first token       token gap          KV cache                  memory",
        "device     p50    p99      p50    p99   used         of      weights    tensors",
        "cuda:0       -      -    150us  199us    25%      4 GiB        1 GiB      2 MiB",
        "cuda:1       -      -    621us 1.00ms    50%      4 GiB        1 GiB      2 MiB",
        "all          -      -    200us 1.00ms    38%      8 GiB        2 GiB      4 MiB",
    ]


def test_counters_that_start_again_give_no_rate():
    restarted, later = records(reports(info(50), info(1), info(2)))
    assert restarted["seconds"] is restarted["total"]["steps_per_second"] is None
    assert restarted["total"]["running"] == 6
    assert later["total"]["steps_per_second"] == 80


@pytest.mark.parametrize("devices", [[{"name": "cpu"}], [], "none", [7, {"token_gap_us": [1]}]])
def test_what_a_daemon_does_not_say_is_unknown(devices):
    sparse = [{"devices": devices, "stats": {"uptime_ms": each}} for each in (1, 2)]
    (report,) = records(reports(*sparse))

    assert report["calls_per_second"] is None
    assert all(
        each["steps_per_second"] is each["token_gap_us"] is None for each in report["devices"]
    )
    assert b"calls/s -" in reports(*sparse, flags=[])


def test_it_counts_a_real_daemon_s_work_and_follows_a_restart(start_daemon, tiny_checkpoint):
    first = start_daemon("--model", tiny_checkpoint)

    with start(first.address, "top", "--json", *BRISK) as top:
        try:
            seen = map(json.loads, top.stdout)
            next(seen)
            with first.client() as client:
                client.generate([1, 2, 3], max_tokens=20, ignore_eos=True)
                done = client.info().stats["uptime_ms"]
            totals = []
            for report in seen:
                totals.append((report["total"], report["seconds"]))
                if report["uptime_ms"] > done:
                    break
            tokens = sum(each["generated_tokens_per_second"] * seconds for each, seconds in totals)
            assert tokens == pytest.approx(20)
            for key, count in [("first_token_us", 1), ("token_gap_us", 19)]:
                assert sum(each[key]["count"] for each, _ in totals if each[key]) == count

            first.stop()
            assert next(each for each in seen if "error" in each)["error"]["message"]
            start_daemon("--listen", first.address, listen=False)
            back = next(each for each in seen if each.get("models") == [])
            assert back["seconds"] is None
            assert next(seen)["calls_per_second"] == 0
        finally:
            top.kill()


def test_a_last_report_without_an_answer_is_a_failure():
    (report,) = records(reports(info(1), HANG_UP, status=1))
    assert report["error"]["code"] == "unavailable"
    assert b"not connected" in reports(info(1), HANG_UP, flags=[], status=1)


def test_a_daemon_that_is_silent_from_the_start_leaves_the_terminal_alone():
    with answering() as peer, Terminal(peer.address, "top", "--timeout-ms=20") as terminal:
        assert terminal.wait_for_exit() == 1
        assert terminal.shown.startswith("tensorctl: ") and "\x1b" not in terminal.shown


def test_it_ends_when_its_output_does(daemon):
    with open("/dev/full", "w") as full:
        assert "cannot write" in tensorctl(daemon.address, "top", *BRISK, stdout=full, status=1)[1]
    with start(daemon.address, "top", *BRISK, stderr=subprocess.DEVNULL) as top:
        top.stdout.close()
        assert top.wait(PATIENCE) == -signal.SIGPIPE


@pytest.mark.parametrize("interval", ["0", "nan", "1e9"])
def test_a_bad_interval(daemon, interval):
    assert "from 0.01 to" in tensorctl(daemon.address, "top", "-i", interval, status=2)[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_gets_the_terminal_back(number):
    with on_screen() as terminal:
        assert terminal.modes != terminal.first_modes
        terminal.process.send_signal(number)
        assert terminal.wait_for_exit() == -number
        assert ENTER in terminal.shown and terminal.shown.endswith(LEAVE)
        assert terminal.modes == terminal.first_modes


def test_q_quits_while_the_daemon_keeps_it_waiting():
    with answering(info(1)) as peer, Terminal(peer.address, "top", *BRISK) as terminal:
        wait_until(lambda: len(peer.received) == 2)
        terminal.type("xq")
        assert terminal.wait_for_exit() == 0
        assert terminal.shown.endswith(LEAVE) and terminal.modes == terminal.first_modes


def test_a_stopped_job_lends_the_terminal_to_the_shell():
    with on_screen() as terminal:
        modes = terminal.modes
        terminal.process.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(terminal.process.pid, os.WUNTRACED)[1])
        assert terminal.shown.endswith(LEAVE) and terminal.modes == terminal.first_modes

        terminal.process.send_signal(signal.SIGCONT)
        wait_until(lambda: "cuda:0" in terminal.shown.rpartition(LEAVE)[2])
        wait_until(lambda: terminal.modes == modes)


def test_every_figure_fits_any_width_at_once():
    with on_screen() as terminal:
        for columns in [200, 80, 79, 50, 20]:
            terminal.resize(100, columns)
            picture = terminal.wait_for_picture(lambda picture: picture.count("MiB") == 4)
            assert set(TITLES.split()) <= set(picture.split())
            assert picture.count("GiB") == 6
            assert (picture.count("device") == 1) == (columns == 200)

        terminal.resize(5, 80)
        terminal.wait_for_picture(lambda picture: picture.endswith("(more in a larger window)"))
        terminal.resize(2, 1)
        terminal.wait_for_picture(lambda picture: picture[:1].isdigit())


def test_a_wide_character_takes_two_columns():
    with on_screen(info(1, models=["語" * 30]), columns=41) as terminal:
        terminal.wait_for_picture(lambda picture: "語" * 20 in picture.splitlines())


def test_a_terminal_that_the_system_does_not_know():
    with on_screen(term="no-such-terminal") as terminal:
        assert ENTER in terminal.shown


def test_a_dumb_terminal_is_treated_as_a_pipe():
    with (
        answering(info(1), info(2)) as peer,
        Terminal(peer.address, "top", *BRISK, term="dumb") as terminal,
    ):
        wait_until(lambda: "weights" in terminal.shown)
        assert "\x1b" not in terminal.shown and terminal.modes == terminal.first_modes
