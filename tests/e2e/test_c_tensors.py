"""libtensord's tensor calls, and its pkg-config file."""

import threading

import msgpack
import pytest

import tensord
from tests.support.c_programs import case_runner, compile_program, output_of, pkg_config
from tests.support.daemon import PATIENCE, ROOT
from tests.support.mock_daemon import MockDaemon
from tests.support.swapping import swapping


@pytest.fixture(scope="module")
def run_case(tmp_path_factory):
    return case_runner(ROOT / "tests/e2e/c_tensors.c", tmp_path_factory.mktemp("c-tensors"))


@pytest.mark.parametrize(
    "name",
    [
        "outputs_are_kept_or_returned",
        "a_failure_spreads_and_is_reported_once",
        "bad_tensors_are_refused_at_once",
        "a_pipeline_stays_within_the_limits",
        "graphs_run",
    ],
)
def test_against_the_daemon(run_case, daemon, name):
    run_case(name, daemon.address)


@pytest.mark.parametrize(
    "limits, most_bytes",
    [
        ([], 22 << 20),
        (["--max-message-size", "300KiB"], 22 << 20),
        (["--max-message-size", "1KiB", "--max-open-calls", 1], 5000),
    ],
)
def test_tensors_of_any_size_move(run_case, start_daemon, limits, most_bytes):
    daemon = start_daemon("--listen", "tcp:127.0.0.1:0", *limits)
    run_case("tensors_of_any_size_move", daemon.addresses[-1], MOST_BYTES=str(most_bytes))
    run_case("tensors_of_any_size_move", daemon.address, MOST_BYTES=str(most_bytes), SHARES="1")


def test_a_pipeline_stays_within_few_open_calls(run_case, start_daemon):
    run_case("a_pipeline_stays_within_the_limits", start_daemon("--max-open-calls", 3).address)


def test_a_transfer_can_time_out(run_case):
    limits = {"max_open_calls": 64, "max_message_size": 1 << 30}
    may_go_on = threading.Event()

    def script(id, method, args):
        if method == "get":
            tensor = {"dtype": "u8", "shape": [16 << 20], "data": b"\1" * args["length"]}
            reply = msgpack.packb([1, id, None, tensor])
            yield reply[:100_000]
            if args.get("offset") == 0:
                may_go_on.wait(PATIENCE)
            yield reply[100_000:]
        else:
            if "tensor" in args:
                may_go_on.wait(PATIENCE)
            yield [1, id, None, {"limits": limits}]

    with MockDaemon(script) as peer:
        run_case(
            "a_transfer_can_time_out", peer.address, lambda action: getattr(may_go_on, action)()
        )


@pytest.mark.parametrize("static", [False, True])
def test_the_example_links_by_pkg_config(daemon, tmp_path, static):
    program = compile_program(ROOT / "examples/softmax.c", tmp_path, static=static)

    assert ("libtensord.so" not in output_of("readelf", "--dynamic", program)) == static
    assert output_of(program, TENSORD_ADDRESS=daemon.address) == "0.3775 0.6225\n"
    assert pkg_config("--modversion", "tensord") == [tensord.__version__]


@pytest.mark.parametrize(
    "seed, name",
    [(0, "a_weight_is_read_from_one_model"), (1, "a_weight_is_not_read_from_two_models")],
)
def test_a_model_that_is_loaded_anew_while_its_weight_is_read(
    run_case, tmp_path, device, seed, name
):
    with swapping(tmp_path, device, seed=seed) as peer:
        run_case(name, peer.address)
