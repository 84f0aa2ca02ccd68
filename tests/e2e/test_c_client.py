"""libtensord, as a program that has only its header and its shared library sees it."""

import re

import pytest

from tests.support.c_programs import (
    case_runner,
    compile_program,
    output_of,
    require_compiler,
    symbols,
)
from tests.support.daemon import ROOT
from tests.support.mock_daemon import HANG_UP, MockDaemon, endless


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    return case_runner(ROOT / "tests/e2e/c_client.c", tmp_path_factory.mktemp("c-client"))


@pytest.mark.parametrize(
    "name",
    [
        "text_round_trips",
        "chunks_join_to_the_result",
        "scores_add_up",
        "a_score_names_its_model",
        "stats_come_when_asked_for",
        "values_can_be_walked",
        "a_bad_call_fails_alone",
        "options_of_other_versions",
    ],
)
def test_against_the_daemon(run_case, daemon, name):
    run_case(name, daemon.address)


def test_a_deep_pipeline_does_not_deadlock(run_case):
    with MockDaemon(lambda id, method, args: [[1, id, None, args]]) as peer:
        run_case("a_deep_pipeline_does_not_deadlock", peer.address)


def test_every_model_call_takes_a_salt(run_case):
    with MockDaemon(lambda id, *_: [[1, id, None, {}]]) as peer:
        run_case("every_model_call_takes_a_salt", peer.address)
    salted = [method for _, method, args in peer.received if args.get("cache_salt") == "ann"]
    assert salted == ["generate", "score", "tokenize", "detokenize", "forward"]


def test_waits_and_calls_can_be_ended(run_case):
    with MockDaemon(endless) as peer:
        run_case("waits_and_calls_can_be_ended", peer.address)
    assert [call[1] for call in peer.received] == ["generate", "cancel"] * 2 + ["ping"]


def test_what_a_newer_daemon_adds_is_tolerated(run_case):
    error = {"code": "new_code", "message": "why", "more": 1}
    with MockDaemon(lambda id, *_: [[2, "news", []], [1, id, error, None]]) as peer:
        run_case("news_is_tolerated", peer.address)


@pytest.mark.parametrize(
    "last_words, reason",
    [
        (b"", "connection"),
        (b"HTTP/1.1 400 Bad Request\r\n", "is not tensord"),
        ([7], "cannot read the daemon's reply"),
        ([1, None, {"code": "busy", "message": "too many"}, None], "too many"),
    ],
)
def test_the_end_of_the_connection_fails_every_call(run_case, last_words, reason):
    with MockDaemon(lambda *_: [last_words, HANG_UP]) as peer:
        run_case("the_end_fails_every_call", peer.address, EXPECTED_REASON=reason)


def test_it_exports_what_its_header_declares_and_nothing_else():
    require_compiler()
    header = (ROOT / "clients/c/tensord.h").read_text()
    declared = re.findall(r"^TENSORD_API [^(]*\b(\w+)\(", header, re.MULTILINE)
    assert sorted(symbols("--defined-only")) == sorted(declared)


def test_the_header_suits_cpp(tmp_path):
    source = tmp_path / "defaults.cpp"
    source.write_text(
        """#include <tensord.h>
        tensord_connect_options connect = TENSORD_CONNECT_DEFAULTS;
        tensord_forward_options forward = TENSORD_FORWARD_DEFAULTS;
        tensord_generate_options generate = TENSORD_GENERATE_DEFAULTS;
        tensord_score_options score = TENSORD_SCORE_DEFAULTS;
        tensord_text_options text = TENSORD_TEXT_DEFAULTS;
        int main() { return tensord_text("four").count != 4; }
        """
    )
    assert output_of(compile_program(source, tmp_path, compiler=("c++", "-pedantic"))) == ""
