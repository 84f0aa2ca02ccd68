"""libtensord when its daemon is restarted, or its connection is cut."""

import pytest

from tests.support import outages
from tests.support.c_programs import case_runner
from tests.support.daemon import ROOT
from tests.support.mock_daemon import MockDaemon
from tests.support.outages import hang_up, methods, successor
from tests.support.relay import Relay
from tests.support.service import Service


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    return case_runner(ROOT / "tests/e2e/c_reconnect.c", tmp_path_factory.mktemp("c-reconnect"))


@pytest.mark.parametrize(
    "name",
    [
        "a_call_waits_for_the_next_daemon",
        "it_gives_up_in_time_and_recovers_later",
        "tensors_are_lost_until_that_is_accepted",
    ],
)
def test_against_one_daemon_after_another(run_case, tiny_checkpoint, device, name):
    with Service("--model", tiny_checkpoint, device=device) as service:
        run_case(name, service.address, lambda action: getattr(service, action)())


def test_the_token_is_read_and_shown_again(run_case, tmp_path, device):
    path = tmp_path / "token"
    path.write_text("first")
    tokens = iter(["changed once", "changed twice"])

    def change_token(_):
        path.write_text(next(tokens))
        service.restart()

    with Service("--token-file", path, device=device) as service:
        name = "the_token_is_read_and_shown_again"
        run_case(name, service.address, change_token, TENSORD_TOKEN_FILE=str(path))


@pytest.mark.parametrize(
    "name, cuts",
    [
        ("a_stream_gives_each_token_once", [300, 150, 1000]),
        ("each_call_of_a_pipeline_gets_its_own_answer", [3000, 5000]),
        ("a_transfer_fails_and_the_client_goes_on", [3 << 20]),
    ],
)
def test_against_connections_that_are_cut(run_case, daemon, name, cuts):
    with Relay(daemon, cuts) as relay:
        run_case(name, relay.address)
    assert relay.connections == len(cuts) + 1


def test_a_repeat_may_be_chunked_differently(run_case):
    with outages.rechunking() as peer:
        run_case("a_repeat_may_be_chunked_differently", peer.address)
    assert peer.received[0] == peer.received[2] and "seed" in peer.received[0][2]


@pytest.mark.parametrize("repeat", outages.STRAY_REPEATS)
def test_a_stream_is_never_spliced_from_two_samples(run_case, repeat):
    with outages.straying(repeat) as peer:
        run_case("a_stream_is_never_spliced", peer.address)


def test_a_stream_does_not_go_on_with_another_model_that_begins_alike(run_case):
    with outages.changing_model() as peer:
        run_case("a_stream_has_one_model", peer.address)


def test_retries_are_counted_but_not_where_no_daemon_answers(run_case):
    with outages.crashing() as peer:
        run_case("retries_are_counted", peer.address)
    assert methods(peer) == ["score", "ping", "ping", "score", "ping", "score"]


def test_a_call_that_changes_the_daemon_is_not_repeated(run_case):
    with MockDaemon(hang_up, successor(hang_up)) as peer:
        run_case("unload_is_not_repeated", peer.address)
    assert methods(peer) == ["unload", "ping", "ping"]


def test_a_stopping_daemon_finishes_its_calls_and_the_next_takes_the_rest(run_case):
    with outages.stopping() as peer:
        run_case("a_stopping_daemon_finishes_its_calls", peer.address)
    assert methods(peer) == ["generate", "score", "ping", "score"]


def test_a_wait_for_the_next_daemon_can_be_ended(run_case):
    with MockDaemon(hang_up) as peer:
        run_case("a_wait_for_the_next_daemon_can_be_ended", peer.address)


def test_bad_settings_are_refused(run_case, daemon):
    run_case("bad_settings_are_refused", daemon.address)
