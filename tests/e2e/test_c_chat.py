"""Chat through libtensord."""

import pytest

from tests.support.c_programs import case_runner
from tests.support.daemon import ROOT
from tests.support.outages import resuming_chat


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    return case_runner(ROOT / "tests/e2e/c_chat.c", tmp_path_factory.mktemp("c-chat"))


def test_a_tool_is_called_and_answered(run_case, chat_daemon):
    run_case("a_tool_is_called_and_answered", chat_daemon.address)


def test_a_stream_goes_on_after_a_reconnection(run_case):
    with resuming_chat() as peer:
        run_case("a_stream_goes_on_after_a_reconnection", peer.address)

    # The checkpoint's defaults apply to whatever is not sent.
    assert peer.received[0][2].keys() == {"messages", "stream", "seed"}
