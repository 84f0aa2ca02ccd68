"""A config file that was written for a release works with every later one."""

import shutil
from pathlib import Path

import pytest

import tensord
from tests.support.http import Http
from tests.support.wire import Wire, request

CONFIG = Path(__file__).with_name("stored_config") / "0.1.0.conf"
KIB, MIB = 1 << 10, 1 << 20
LIMITS = {
    "max_message_size": 512 * MIB,
    "max_auth_message_size": 8 * KIB,
    "max_http_body_size": 2 * MIB,
    "max_nesting": 12,
    "max_values": 100_000,
    "max_rank": 6,
    "max_connections": 100,
    "max_open_calls": 200,
    "max_receive_memory": 300 * MIB,
    "max_call_memory": 310 * MIB,
    "max_result_memory": 320 * MIB,
    "max_send_memory": 330 * MIB,
    "max_backlog": 64 * KIB,
    "max_tensor_memory": 400 * MIB,
    "max_connection_tensor_memory": 200 * MIB,
    "max_tensors": 1000,
    "max_graph_nodes": 2000,
    "max_regions": 3,
    "max_shared_memory": 1024 * MIB,
    "max_models": 3,
    "kv_wait_ms": 0,
    "stall_timeout_ms": 90_000,
    "starve_timeout_ms": 3000,
    "hang_timeout_ms": 120_000,
    "drain_timeout_ms": 45_000,
}


def test_every_key_of_the_first_release(start_daemon, tiny_checkpoint, tmp_path, client):
    for name in ("models/first", "models/run #2", "more models/third"):
        shutil.copytree(tiny_checkpoint, tmp_path / name)
    (tmp_path / "token").write_text("secret\n")
    in_folder = ["env", "-C", tmp_path]
    daemon = start_daemon("--config", CONFIG, device=None, listen=False, launcher=in_folder)

    assert daemon.addresses[0] == "unix:rpc.sock" and (tmp_path / "rpc.sock").is_socket()
    with Wire(daemon.addresses[1]) as stranger, Http(daemon) as web:
        stranger.send(request(1, "ping"))
        stranger.error(1, "unauthenticated")
        assert web.get("/v1/models", {"Authorization": "Bearer secret"}).status == 200

    with tensord.Client(daemon.addresses[1], token="secret") as own:
        own.load("more models/third")
        for _ in range(2):
            own.generate([1] * 160, max_tokens=1)
        info = own.info()

    models = [(model["name"], model["dtype"]) for model in info.models]
    assert models == [("first", "bf16"), ("second", "bf16"), ("third", "bf16")]
    (device,) = info.devices
    assert (device["name"], device["deterministic"], device["kv_memory"]) == ("cpu", True, 12 * MIB)
    assert "3 threads" in device["description"]
    assert (info.stats["cached_tokens"], info.stats["steps"]) == (0, 2 * 160 // 80)
    assert info.limits.items() >= LIMITS.items()
    five_percent = client.info().limits["max_spare_memory"]
    assert info.limits["max_spare_memory"] == pytest.approx(five_percent / 5, abs=1)
