"""`info` with `plan`: the kernel that runs each op of a model, by the rows of a step."""

import asyncio
import itertools
import json

import pytest

import tensord
from tests.support import unets
from tests.support.corpus import tensorctl

OPS = ["embed", "qkv", "attention", "attention_out", "mlp_up", "mlp_down", "head"]


def by_op(plan):
    return [(op, list(lines)) for op, lines in itertools.groupby(plan, lambda line: line["op"])]


def test_the_ranges_of_every_op_cover_a_step_without_a_gap(client):
    info = client.info(plan=True)
    plan = info.models[0]["plan"]
    assert [op for op, _ in by_op(plan)] == OPS
    assert {line["device"] for line in plan} == {info.devices[0]["name"]}

    most_rows = plan[-1]["last_row"]
    assert most_rows > 1
    for _, lines in by_op(plan):
        rows = [row for line in lines for row in range(line["first_row"], line["last_row"] + 1)]
        assert rows == list(range(1, most_rows + 1))
        choices = [(line["kernel"], line["separate_norm"]) for line in lines]
        assert all(kernel for kernel, _ in choices)
        assert all(one != following for one, following in itertools.pairwise(choices))


def test_the_plan_is_given_only_when_asked_for(client, daemon):
    async def ask():
        async with tensord.AsyncClient(daemon.address, token="") as other:
            return await other.info(plan=True)

    assert "plan" not in client.info().models[0]
    assert asyncio.run(ask()).models == client.info(plan=True).models
    with pytest.raises(tensord.Error, match="plan"):
        client.call("info", plan="yes")


def test_tensorctl_prints_a_table(client, daemon):
    (model,) = client.info(plan=True).models
    title, headings, *rows = tensorctl(daemon.address, "info", "--plan")[0].decode().splitlines()
    assert title == f"tiny in {model['dtype']} on {model['plan'][0]['device']}"
    assert headings.split() == ["op", "rows", "kernel"]

    at_rows, at_kernel = headings.index("rows"), headings.index("kernel")
    for row, line in zip(rows, model["plan"], strict=True):
        first, last = line["first_row"], line["last_row"]
        assert row[:at_rows].strip() == (line["op"] if first == 1 else "")
        assert row[at_rows:at_kernel].strip() == f"{first}" + f" to {last}" * (last > first)
        assert row[at_kernel:] == line["kernel"] + ", after a norm" * line["separate_norm"]
    assert json.loads(tensorctl(daemon.address, "info", "--plan", "--json")[0])["models"] == [model]


def test_each_language_model_has_a_table(start_daemon, tiny_checkpoint, tmp_path):
    unet = unets.save(unets.random_weights(), tmp_path / "unet.safetensors")
    sources = f"a={tiny_checkpoint}", unet, f"b={tiny_checkpoint}"
    daemon = start_daemon(*(word for source in sources for word in ("--model", source)))
    with daemon.client() as client:
        assert [bool(model["plan"]) for model in client.info(plan=True).models] == [1, 0, 1]
    tables = tensorctl(daemon.address, "info", "--plan")[0].decode().split("\n\n")
    assert [table.split()[0] for table in tables] == ["a", "b"]


def test_tensorctl_says_when_there_is_no_plan(start_daemon):
    printed = tensorctl(start_daemon().address, "info", "--plan")[0]
    assert printed == b"The daemon has no language model.\n"
