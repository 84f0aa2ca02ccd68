"""Both Python clients over TLS, which a proxy ends in front of the daemon."""

import ssl

import numpy as np
import pytest

import tensord
from tests.support.certificates import make_certificate, server_context
from tests.support.relay import Relay


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "proxy")


@pytest.fixture
def trusted(files):
    return files[0]


@pytest.fixture
def context(files):
    return server_context(files[1])


@pytest.fixture
def proxy(daemon, context):
    with Relay(daemon, tls=context) as relay:
        yield relay


def test_text_and_large_tensors_pass(style, proxy, trusted, client):
    ours = style.connect(proxy.address, tls=trusted)
    chunks = style.each(ours.stream("The", seed=1))
    assert "".join(each.text for each in chunks) == client.generate("The", seed=1).text

    values = np.random.default_rng(0).random(3 << 20, np.float32)
    np.testing.assert_array_equal(style.wait(ours.put(values).numpy()), values)


def test_trust_comes_from_a_variable_or_a_context(style, proxy, trusted, monkeypatch):
    context = ssl.create_default_context(cafile=trusted)
    assert style.wait(style.connect(proxy.address, tls=context).ping()) == "pong"
    monkeypatch.setenv("TENSORD_CA_FILE", str(trusted))
    assert style.wait(style.connect(proxy.address).ping()) == "pong"


def test_the_certificate_and_its_name_are_verified(style, proxy, trusted):
    with pytest.raises(tensord.Unavailable, match="is refused: self.signed"):
        style.connect(proxy.address, token="secret")
    with pytest.raises(tensord.Unavailable, match="is refused: Hostname mismatch"):
        style.connect(f"tls:localhost:{proxy.port}", token="secret", tls=trusted)
    assert proxy.connections == 0


def test_a_reconnection_speaks_tls_too(style, daemon, context, trusted):
    with Relay(daemon, [1], context) as relay:
        assert style.wait(style.connect(relay.address, tls=trusted).ping()) == "pong"
        assert relay.connections == 2


def test_wrong_settings_are_explained(style, daemon, proxy, trusted, tmp_path):
    (tmp_path / "empty").touch()
    for address, tls, reason in [
        (daemon.address, trusted, "is not encrypted"),
        (proxy.address, tmp_path / "absent", "cannot read the CA file"),
        (proxy.address, tmp_path / "empty", "holds no PEM certificate"),
    ]:
        with pytest.raises(tensord.Error, match=reason):
            style.connect(address, tls=tls)
    with Relay(daemon) as plain, pytest.raises(tensord.Unavailable, match="cannot start TLS"):
        style.connect(f"tls:127.0.0.1:{plain.port}", tls=trusted)
