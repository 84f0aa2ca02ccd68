"""The Ray Data stages, on two nodes with a daemon each."""

import json
from contextlib import ExitStack

import pytest

import tensord
from tests.fleet.ray_cluster import ray_cluster
from tests.support.c_programs import output_of
from tests.support.chats import (
    HERMES,
    HERMES_CALL,
    THOUGHT,
    TOOLS,
    ZURICH,
    assistant,
    make_chat_checkpoint,
    scripted,
    user,
)
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import sentences
from tests.support.daemon import BUILD
from tests.support.encoders import make_embedder
from tests.support.service import Service


@pytest.fixture(scope="module")
def services(tiny_checkpoint, tmp_path_factory, device):
    with ExitStack() as stack:
        embedder = make_embedder(tmp_path_factory.mktemp("embedder"), context=64)
        chatter = make_chat_checkpoint(tmp_path_factory.mktemp("models") / "chatter", HERMES)
        flags = [f"--model={each}" for each in (tiny_checkpoint, embedder, chatter)]
        flags += ["--dtype", "f32"]
        yield [stack.enter_context(Service(*flags, device=device)) for _ in range(2)]


@pytest.fixture(scope="module")
def run(services):
    """Scores rows that have an `id`, and returns them in its order."""
    with ray_cluster([service.address for service in services]):
        import pyarrow
        import ray.data

        from tensord.ray import score

        def scored(rows, *args, blocks=1, **options):
            dataset = ray.data.from_arrow(pyarrow.Table.from_pylist(rows)).repartition(blocks)
            found = score(dataset, *args, batch_size=50, **options).take_all()
            return sorted(found, key=lambda row: row["id"])

        yield scored


def tokens_run(service):
    with tensord.Client(service.address, "") as client:
        return client.info().stats["prompt_tokens"]


def tensorctl_score(daemon, path, rows, *flags):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    output = output_of(BUILD / "tensorctl", "score", "-q", "-a", daemon.address, path, *flags)
    return [json.loads(line) for line in output.split("\n")[:-1]]


def test_values_are_tensorctls_and_each_node_uses_its_own_daemon(run, services, daemon, tmp_path):
    texts = [*sentences(998), "héllo 🙂", "a tide " * 300]  # the last takes several windows
    rows = [
        {"id": id, "text": text, "before": texts[id - 1][:20] if id % 3 else None}
        for id, text in enumerate(texts)
    ]
    flags = ["--bos", "--context-field", "before", "--stats", "entropy"]
    wanted = tensorctl_score(daemon, tmp_path / "rows.jsonl", rows, *flags)
    found = run(rows, context_column="before", bos=True, stats=["entropy"], blocks=20)

    for ours, theirs in zip(found, wanted, strict=True):
        score, expected = ours.pop("score"), theirs.pop("score")
        assert ours == theirs and score.pop("error") is None
        assert score.keys() == expected.keys() - {"settings", "fingerprint"}
        for name in ("count", "tokens", "offsets"):
            assert score[name] == expected[name]
        for name in ("logprobs", "entropy"):
            assert score[name] == pytest.approx(expected[name], abs=1e-4)
        for name in ("total", "perplexity"):
            assert score[name] == pytest.approx(expected[name], rel=1e-5)
    assert all(tokens_run(service) > 0 for service in services)


def test_token_ids_and_candidates(run, client):
    (row,) = run([{"id": 0, "ids": [5, 6, 7]}], "ids", into="lm", top_logprobs=2)
    wanted = client.score([5, 6, 7], top_logprobs=2)
    assert row["lm"]["offsets"] is None and row["lm"]["top_logprobs"][0] is None
    assert row["lm"]["top_logprobs"][2] == [
        {"id": id, "value": pytest.approx(value, abs=1e-4)} for id, value in wanted.top_logprobs[2]
    ]


def test_from_parquet_to_parquet(run, tmp_path):
    import pyarrow.parquet
    import ray.data

    from tensord.ray import score

    pyarrow.parquet.write_table(pyarrow.table({"text": sentences(10)}), tmp_path / "in.parquet")
    dataset = ray.data.read_parquet(str(tmp_path / "in.parquet"))
    score(dataset, bos=True, ray_args={"num_cpus": 0.5}).write_parquet(str(tmp_path / "out"))
    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(row["text"] for row in rows) == sentences(10)
    assert all(row["score"]["perplexity"] > 1 for row in rows)


def test_a_bad_row_fails_alone(run):
    found = run([{"id": id, "text": text} for id, text in enumerate([None, "a cat", ""])], blocks=3)
    missing, good, empty = (row["score"] for row in found)
    assert "prompt" in missing["error"] and missing["total"] is None
    assert good.keys() == {"count", "total", "perplexity", "error"} and good["total"] < 0
    assert (empty["count"], empty["perplexity"], empty["error"]) == (0, None, None)


@pytest.mark.parametrize(
    "options, reason",
    [
        ({"column": "body"}, "no column 'body'"),
        ({"into": "text"}, "name another with into="),
        ({"stats": ["mean"]}, "stats has 'mean'"),
        ({"stride": -1}, "invalid_argument: .*stride"),
        ({"client_args": {"address": "unix:/absent", "reconnect_timeout": 0}}, "no daemon answers"),
    ],
)
def test_a_bad_setting_fails_the_job(run, options, reason):
    with pytest.raises(Exception, match=reason):
        run([{"id": 0, "text": "a cat"}], **options)


def test_the_scores_of_two_models_are_never_mixed(run, start_daemon, tmp_path):
    import pyarrow
    import ray.data

    from tensord.ray import score

    folders = [make_checkpoint(tmp_path / str(seed) / "model", seed=seed) for seed in range(2)]
    daemon = start_daemon("--model", folders[0], "--allow-load", tmp_path)
    rows = ray.data.from_arrow(pyarrow.table({"text": ["a cat"]}))
    dataset = score(rows, client_args={"address": daemon.address, "token": ""})
    assert dataset.take_all()[0]["score"]["total"] < 0

    with daemon.client() as client:
        client.unload("model")
        client.load(folders[1])
    with pytest.raises(Exception, match="model_changed"):
        dataset.take_all()  # which runs the stage in a new task


def test_vectors_are_those_of_embed_and_a_bad_row_gets_its_reason(run, services):
    import ray.data

    from tensord.ray import embed

    texts = ["a cat", "tide " * 300, None, *["the mill", "héllo"] * 20]
    dataset = ray.data.from_items([{"id": id, "text": text} for id, text in enumerate(texts)])
    rows = embed(dataset.repartition(3), batch_size=10, dimensions=8).take_all()
    with tensord.Client(services[0].address, "") as client:
        for row in rows:
            if row["id"] in (1, 2):
                assert row["embedding"] is None and row["embedding_error"]
                continue
            (expected,) = client.embed(row["text"], dimensions=8).embeddings
            assert list(row["embedding"]) == pytest.approx(expected, abs=1e-5)
    assert sorted(row["id"] for row in rows) == list(range(len(texts)))


def replies_to(conversations, **options):
    import pyarrow
    import ray.data

    from tensord.ray import chat

    table = pyarrow.table({"id": range(len(conversations)), "messages": conversations})
    rows = chat(ray.data.from_arrow(table).repartition(2), batch_size=5, **options).take_all()
    return [row["reply"] for row in sorted(rows, key=lambda row: row["id"])]


def test_replies_are_those_of_chat_and_a_bad_row_gets_its_reason(run, services):
    call = {"id": "1", "function": {"name": "weather", "arguments": ZURICH}}
    answer = {"role": "tool", "content": "Rain", "tool_call_id": "1"}
    good = [[user(text)] for text in sentences(12)]
    good.append([user("Weather?"), assistant(None, tool_calls=[call]), answer])
    options = {"temperature": 0, "max_tokens": 3, "top_logprobs": 2}
    *found, missing, long = replies_to([*good, None, [user("tide " * 2000)]], **options)

    with tensord.Client(services[0].address, "") as client:
        for reply, messages in zip(found, good, strict=True):
            wanted = client.chat(messages, **options)
            assert (reply["tokens"], reply["error"]) == (wanted.tokens, None)
            assert reply["prompt_tokens"] == wanted.prompt_tokens
            assert reply["logprobs"] == pytest.approx(wanted.logprobs, abs=1e-4)
    assert "messages" in missing["error"] and "tokens" in long["error"] and long["text"] is None


def test_a_text_is_answered_with_reasoning_and_tool_calls(run):
    for reply in replies_to(["Weather?", "Now?"], tools=TOOLS, **scripted(*THOUGHT, *HERMES_CALL)):
        (call,) = reply["tool_calls"]
        assert (call["name"], call["arguments"]) == ("weather", ZURICH)
        assert (reply["reasoning"], reply["finish_reason"]) == ("Hm, é.", "tool_calls")


@pytest.mark.parametrize("name", ["max_tokens", "temperature"])
def test_a_bad_option_fails_the_chats_job(run, name):
    with pytest.raises(Exception, match=f"invalid_argument: .*{name}"):
        replies_to(["Hello"], **{name: -1})


def test_a_task_waits_for_a_daemon_that_is_restarting(run, services):
    for service in services:
        service.kill()
        service.start_soon(3)
    (row,) = run([{"id": 0, "text": "a cat"}])
    assert row["score"]["total"] < 0
