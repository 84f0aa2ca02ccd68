"""/metrics, as Prometheus reads it."""

import math
import shutil
import subprocess

import pytest

from tests.support.daemon import wait_until
from tests.support.http import HTTP, Http
from tests.support.metrics import scrape, total
from tests.support.two_devices import twice

ODD_NAME = 'a"} 1 \\n {b="é'


def test_the_counts_are_those_of_the_work_done(start_daemon, tiny_checkpoint, device):
    daemon = start_daemon(
        "--model", tiny_checkpoint, "--kv-memory", "8M", *HTTP, device=twice(device)
    )

    with Http(daemon) as web, daemon.client() as client:
        web.complete(prompt=[1, 2, 3], n=3, max_tokens=10, ignore_eos=True)
        client.generate([4], max_tokens=5, ignore_eos=True)
        web.complete(model="other")
        wait_until(lambda: total(scrape(web), "generated_tokens_total") == 35)
        samples = scrape(web)

    assert [labels["worker"] for labels, _ in samples["queued_calls"]] == ["0", "1"]
    assert total(samples, "prompt_tokens_total") == 10
    assert total(samples, "calls_total") == 4
    assert total(samples, "method_duration_seconds_count", method="generate") == 4
    assert total(samples, "method_input_tokens_total", method="generate") == 10
    assert total(samples, "method_output_tokens_total") == 35
    assert total(samples, "errors_total") == total(samples, "errors_total", code="not_found") == 1
    assert total(samples, "connections", protocol="http") == 1
    assert total(samples, "resident_memory_bytes") > total(samples, "weight_memory_bytes") > 0
    for name, count in [("time_to_first_token_seconds", 4), ("time_between_tokens_seconds", 31)]:
        buckets = [
            (float(has["le"]), n) for has, n in samples[f"{name}_bucket"] if has["worker"] == "0"
        ]
        assert buckets == sorted(buckets, key=lambda bucket: bucket[::-1])
        assert buckets[-1][0] == math.inf
        assert total(samples, f"{name}_bucket", le="+Inf") == count
        assert total(samples, f"{name}_count") == count
        assert 0 < total(samples, f"{name}_sum") < 60


def test_the_queue_shows_while_the_device_is_busy(start_daemon, tiny_checkpoint, faults):
    daemon = start_daemon("--model", tiny_checkpoint, "--max-batch", 2, *HTTP, **faults.options)
    with Http(daemon) as web, Http(daemon) as scraper:
        with faults.step.stalled():
            web.send("POST", "/v1/completions", {"n": 5, "max_tokens": 100, "ignore_eos": True})
            wait_until(lambda: total(scrape(scraper), "open_calls") == 5)
            faults.step.stall(5)
            faults.step.wait_for_stall()
            busy = scrape(scraper)
        web.receive()
        wait_until(lambda: total(scrape(scraper), "kv_use_ratio") == 0)

    assert (total(busy, "running_calls"), total(busy, "queued_calls")) == (2, 3)
    assert 0 < total(busy, "kv_use_ratio") <= 1


def test_calls_that_come_during_a_step_are_queued(start_daemon, tiny_checkpoint, faults):
    daemon = start_daemon("--model", tiny_checkpoint, *HTTP, **faults.options)
    with Http(daemon) as first, Http(daemon) as flood, Http(daemon) as scraper:
        with faults.step.stalled():
            first.send("POST", "/v1/completions", {"max_tokens": 1})
            faults.step.wait_for_stall()
            flood.send("POST", "/v1/completions", {"n": 20, "max_tokens": 1})
            wait_until(lambda: total(scrape(scraper), "open_calls") == 21)
            busy = scrape(scraper)
        assert [first.receive().status, flood.receive().status] == [200, 200]
        assert total(scrape(scraper), "queued_calls") == 0

    assert (total(busy, "running_calls"), total(busy, "queued_calls")) == (1, 20)


@pytest.fixture
def oddly_named(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--allow-load", tiny_checkpoint, *HTTP)
    with daemon.client() as client, Http(daemon) as web:
        client.call("load", name=ODD_NAME, source=str(tiny_checkpoint))
        web.complete(max_tokens=3)
        yield web


def test_a_models_name_stays_text(oddly_named):
    ((labels, _),) = scrape(oddly_named)["model_info"]
    assert labels["model"] == oddly_named.get("/v1/models").result["data"][0]["id"] == ODD_NAME


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_them(oddly_named):
    text = oddly_named.get("/metrics").body
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")
