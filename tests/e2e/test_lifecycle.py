"""Starting and stopping."""

import signal
import socket

import pytest

from tests.support.daemon import WRAPPER, failed_start
from tests.support.load import ONE_SLOT, fill_backlog, hold_the_slot, start_endless, wait_for_state
from tests.support.wire import Wire, request

needs_own_process = pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")


def test_it_listens_before_it_loads_and_early_calls_wait(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, wait=False)
    daemon.wait_for_log("listening on")

    with daemon.client() as client:
        assert len(client.generate("a private prompt", max_tokens=2, ignore_eos=True).tokens) == 2
    assert daemon.log.index("listening on") < daemon.log.index("model tiny")
    assert "private" not in daemon.log


def test_it_serves_without_a_model_on_the_default_address(start_daemon):
    daemon = start_daemon(listen=False)

    with Wire(daemon.address) as wire:
        wire.send(request(1, "generate"))
        assert "--model" in wire.error(1, "not_found")


def test_auto_says_why_it_chose_the_cpu(start_daemon):
    daemon = start_daemon(device="auto", env={"CUDA_VISIBLE_DEVICES": ""})
    assert "using the CPU: " in daemon.log


@needs_own_process
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_though_clients_are_connected(start_daemon, number):
    daemon = start_daemon(device="cpu")

    with Wire(daemon.address) as idle, Wire(daemon.address) as halfway:
        halfway.send(b"\x94\x00")
        wait_for_state(daemon, receive_memory=2)
        daemon.process.send_signal(number)
        assert daemon.wait_for_exit() == 0
        assert idle.receive() is None
    assert not daemon.path.exists()


@needs_own_process
def test_open_calls_finish_and_new_ones_are_refused(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, *ONE_SLOT)

    with hold_the_slot(daemon) as blocker, Wire(daemon.address) as wire:
        wire.send(request(1, "generate", max_tokens=50, ignore_eos=True))
        wait_for_state(daemon, queued=1)
        daemon.process.terminate()
        daemon.wait_for_log("calls to finish: 2")

        wire.send(request(2, "generate"))
        wire.error(2, "shutting_down")
        assert not daemon.path.exists()

        blocker.socket.close()
        assert len(wire.responses(1)[1][1]["tokens"]) == 50
        assert daemon.wait_for_exit() == 0


@needs_own_process
def test_replies_are_delivered_before_it_exits(start_daemon):
    daemon = start_daemon(device="cpu")

    with Wire(daemon.address) as wire:
        fill_backlog(wire)
        wire.responses(1)
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        assert len(wire.responses(499)) == 499
        assert daemon.wait_for_exit() == 0


@needs_own_process
def test_the_drain_has_a_deadline(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--drain-timeout-ms", 100)

    with start_endless(daemon) as wire, Wire(daemon.address) as deaf:
        fill_backlog(deaf)
        deaf.responses(1)
        daemon.process.terminate()
        assert "drain_timeout_ms" in wire.refusal(1, "shutting_down")
        assert daemon.wait_for_exit() == 0


@needs_own_process
def test_a_second_signal_ends_the_drain(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--drain-timeout-ms", 600_000)

    with start_endless(daemon) as wire:
        daemon.process.terminate()
        daemon.wait_for_log("stopping")
        daemon.process.terminate()
        wire.refusal(1, "shutting_down")
        assert daemon.wait_for_exit() == 0


@needs_own_process
def test_the_socket_of_a_killed_daemon_is_reused(start_daemon):
    killed = start_daemon(device="cpu")
    killed.process.kill()
    killed.wait_for_exit()
    assert killed.path.is_socket()

    start_daemon("--listen", killed.address, device="cpu")
    with Wire(killed.address) as wire:
        wire.assert_usable()


def test_the_socket_of_a_live_daemon_is_left_alone(daemon):
    assert "another process is listening" in failed_start("--listen", daemon.address, code=1)
    with Wire(daemon.address) as wire:
        wire.assert_usable()


def test_a_daemon_does_not_remove_its_successors_socket(start_daemon):
    old = start_daemon(device="cpu")
    successor = start_daemon(device="cpu")
    link = successor.path.with_name("link")  # a successor that lost its own name would bind anew
    link.hardlink_to(successor.path)
    link.rename(old.path)
    old.wait_for_log("another file is in its place")
    old.stop()

    with Wire(old.address) as wire:
        wire.assert_usable()


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp:127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: another process" in failed_start("--listen", address, code=1)


def test_a_file_in_the_sockets_place_is_kept(start_daemon):
    path = start_daemon(device="cpu").path.with_name("notes")
    path.write_text("keep me")

    assert "not a socket" in failed_start("--listen", f"unix:{path}")
    assert path.read_text() == "keep me"


def test_a_start_that_fails_leaves_no_socket(start_daemon, tmp_path):
    daemon = start_daemon("--model", tmp_path / "absent", wait=False)

    assert daemon.wait_for_exit() == 78
    assert "absent" in daemon.log
    assert not daemon.path.exists()
