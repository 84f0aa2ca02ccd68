"""libtensord and tensorctl over TLS, which a proxy ends in front of the daemon.

The C cases are those that also run over plain sockets.
"""

import functools
import socket
import ssl

import numpy as np
import pytest

from tests.support.c_programs import case_runner
from tests.support.certificates import make_certificate, server_context
from tests.support.corpus import tensorctl
from tests.support.daemon import ROOT
from tests.support.mock_daemon import HANG_UP, MockDaemon, endless
from tests.support.outages import methods
from tests.support.relay import Relay


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "proxy")


@pytest.fixture(scope="module")
def other_files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "other", "DNS:localhost")


@pytest.fixture
def context(files):
    return server_context(files[1])


@pytest.fixture
def proxy(daemon, context):
    with Relay(daemon, tls=context) as relay:
        yield relay


@pytest.fixture(scope="module")
def run_case(files, tmp_path_factory):
    @functools.cache
    def runner(program):
        return case_runner(ROOT / f"tests/e2e/{program}.c", tmp_path_factory.mktemp(program))

    def run(program, *arguments, **env):
        runner(program)(*arguments, TENSORD_CA_FILE=str(files[0]), **env)

    return run


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_streams_and_large_tensors_pass(run_case, daemon, context, version):
    context.maximum_version = ssl.TLSVersion[version]
    with Relay(daemon, tls=context) as relay:
        run_case("c_client", "chunks_join_to_the_result", relay.address)
        run_case("c_tensors", "tensors_of_any_size_move", relay.address, MOST_BYTES=str(5 << 20))


def test_a_deep_pipeline_does_not_deadlock(run_case, context):
    def echo(id, method, args):
        return [[1, id, None, args]]

    with MockDaemon(echo) as peer, Relay(peer, tls=context) as relay:
        run_case("c_client", "a_deep_pipeline_does_not_deadlock", relay.address)


def test_a_stream_can_time_out_and_be_cancelled(run_case, context):
    with MockDaemon(endless) as peer, Relay(peer, tls=context) as relay:
        run_case("c_client", "waits_and_calls_can_be_ended", relay.address)
    assert methods(peer) == ["generate", "cancel"] * 2 + ["ping"]


def test_an_end_during_a_write_raises_no_signal(run_case, context):
    with MockDaemon(lambda *_: [HANG_UP]) as peer, Relay(peer, tls=context) as relay:
        run_case(
            "c_client", "the_end_fails_every_call", relay.address, EXPECTED_REASON="connection"
        )


@pytest.mark.parametrize(
    "name, cuts",
    [
        ("a_stream_gives_each_token_once", [300, 150, 1000]),
        ("a_transfer_fails_and_the_client_goes_on", [3 << 20]),
    ],
)
def test_a_reconnection_speaks_tls_too(run_case, daemon, context, name, cuts):
    with Relay(daemon, cuts, context) as relay:
        run_case("c_reconnect", name, relay.address)
    assert relay.connections == len(cuts) + 1


def test_the_next_certificate_is_verified_too(run_case, context, other_files):
    def script(id, method, args):
        return [[1, id, None, "pong"] if method == "ping" else HANG_UP]

    def replace(_):
        context.load_cert_chain(other_files[1])

    with MockDaemon(script) as peer, Relay(peer, tls=context) as relay:
        run_case("c_reconnect", "the_next_certificate_is_verified_too", relay.address, replace)
    assert relay.connections == 1


def test_a_handshake_can_time_out(run_case):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run_case(
            "c_reconnect", "a_handshake_can_time_out", f"tls:127.0.0.1:{silent.getsockname()[1]}"
        )


def test_trust_comes_from_a_flag_a_variable_or_the_system(daemon, proxy, files, other_files):
    command = ["generate", "The", "--seed", 1]
    expected = tensorctl(daemon.address, *command)[0]
    trusted, other = str(files[0]), str(other_files[0])

    for flags, env in [
        (["--ca-file", trusted], {"TENSORD_CA_FILE": other}),
        ([], {"TENSORD_CA_FILE": trusted}),
        ([], {"SSL_CERT_FILE": trusted}),
    ]:
        assert tensorctl(proxy.address, *command, *flags, env=env)[0] == expected
    env = {"TENSORD_CA_FILE": other, "SSL_CERT_FILE": trusted}
    assert "is refused" in tensorctl(proxy.address, *command, env=env, status=1)[1]


def test_op_takes_the_flag_too(proxy, files, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3, dtype=np.float32))
    flags = ["--ca-file", files[0], "-o", "y.npy"]
    tensorctl(proxy.address, "op", "add", "x.npy", 1, *flags, cwd=tmp_path)
    assert np.load(tmp_path / "y.npy").tolist() == [1, 2, 3]


def test_the_certificate_and_its_name_are_verified(proxy, files):
    assert "is refused: self" in tensorctl(proxy.address, "info", status=1)[1]
    by_name = f"tls:localhost:{proxy.port}"
    assert "hostname mismatch" in tensorctl(by_name, "info", "--ca-file", files[0], status=1)[1]
    assert proxy.connections == 0


def test_a_name_is_announced_and_a_number_is_not(daemon, other_files):
    context, names = server_context(other_files[1]), []
    context.sni_callback = lambda _, name, __: names.append(name)
    command = ["info", "--ca-file", other_files[0]]

    with Relay(daemon, tls=context) as relay:
        tensorctl(f"tls:localhost:{relay.port}", *command)
        assert "IP address mismatch" in tensorctl(relay.address, *command, status=1)[1]
    assert names == ["localhost", None]


def test_wrong_settings_are_explained(daemon, proxy, files, tmp_path):
    (tmp_path / "empty").touch()
    with Relay(daemon) as plain:
        for address, ca_file, reason in [
            (daemon.address, files[0], "is not encrypted"),
            (proxy.address, tmp_path / "absent", "cannot read the CA file"),
            (proxy.address, tmp_path / "empty", "holds no PEM certificate"),
            (f"tls:127.0.0.1:{plain.port}", files[0], "cannot start TLS"),
            ("tls:127.0.0.1", files[0], "write tls:HOST:PORT"),
            ("https://127.0.0.1", files[0], "or tls:HOST:PORT"),
        ]:
            assert reason in tensorctl(address, "info", "--ca-file", ca_file, status=1)[1]
