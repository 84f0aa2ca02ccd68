"""The methods embed and rerank: their arguments, their limits, and how they share the device."""

import json

import numpy as np
import pytest

from tests.support.accuracy import random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import records, tensorctl
from tests.support.daemon import Daemon, wait_until
from tests.support.encoder_reference import EncoderReference
from tests.support.encoders import make_embedder, make_reranker, write_modules
from tests.support.families import decoder
from tests.support.load import state, wait_for_idle
from tests.support.together import together
from tests.support.vectors import assert_same_vectors, call, embed, refusal, scores, vectors_of
from tests.support.wire import Wire, request

TEXTS = ["the cat sat on the mat", "", "Café 你好世界 " * 3, "x"]
LONG = "one two three four five " * 20
PROMPTS = {"prompts": {"query": "question: ", "title": "the "}, "default_prompt_name": "title"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("embed")
    make_reranker(root / "ranker", context=48)
    make_embedder(root / "short", modules={"network": {"max_seq_length": 32}})
    modules = {"settings": PROMPTS, "include_prompt": False, "normalize": False}
    make_embedder(root / "prompted", modules=modules | {"pooling": ["cls", "weightedmean"]})
    make_checkpoint(root / "decoder", config=decoder("llama", 64, 2))
    write_modules(root / "decoder", 64, pooling=["lasttoken"])
    return root


@pytest.fixture(scope="module")
def served(root, tiny_checkpoint, device):
    folders = [root / name for name in ("ranker", "short", "prompted", "decoder")]
    models = [word for folder in [*folders, tiny_checkpoint] for word in ("--model", folder)]
    flags = ["--dtype", "f32", "--max-message-size", "4M", "--kv-memory", "16M"]
    with Daemon(*models, *flags, device=device) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def short(root):
    return EncoderReference(root / "short")


def test_each_call_gets_the_first_model_that_can_do_it(served, short):
    models = call(served, "info")["models"]
    assert [(each["tasks"], each["embedding_width"], each["context"]) for each in models] == [
        (["rerank"], None, 48),
        (["embed"], 64, 32),
        (["embed"], 128, 512),
        (["embed"], 64, 160),
        (["generate", "score"], None, 256),
    ]
    result = call(served, "embed", inputs=TEXTS)
    assert_same_vectors(vectors_of(result), short.embed(TEXTS))
    assert result["prompt_tokens"] == sum(len(short.tokenizer.encode(text)) for text in TEXTS)
    assert (result["truncated"], result["fingerprint"]) == ([], models[1]["fingerprint"])
    assert call(served, "score", prompt="a b")["fingerprint"] == models[4]["fingerprint"]
    assert call(served, "tokenize", text="a b") == call(
        served, "tokenize", text="a b", model="tiny"
    )
    assert call(served, "forward", prompt="a b")["hidden_states"][0]["shape"][-1] == 128


def test_a_call_may_name_a_model_by_its_source(served):
    *_, prompted, _, tiny = call(served, "info")["models"]
    result = call(served, "embed", inputs="a", model=prompted["source"])
    assert result["fingerprint"] == prompted["fingerprint"]
    assert call(served, "forward", prompt="a b", model=tiny["source"])["hidden_states"]
    output, _ = tensorctl(served.address, "embed", "--text=a", "--model", prompted["source"])
    assert records(output)[0]["embedding_info"]["fingerprint"] == prompted["fingerprint"]


def test_bench_passes_over_models_that_cannot_generate(served):
    output, _ = tensorctl(served.address, "bench", "--json", "-c1", "-n1", "-p4", "-r2")
    assert json.loads(output)["model"] == call(served, "info")["models"][-1]["name"]


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("generate", {"model": "short"}, "short cannot generate; it can embed"),
        ("score", {"model": "decoder", "prompt": [1]}, "decoder cannot score; it can embed"),
        ("embed", {"model": "ranker", "inputs": "a"}, "ranker cannot embed; it can rerank"),
        ("embed", {"model": "tiny", "inputs": "a"}, "tiny cannot embed; it can generate and score"),
        ("forward", {"model": "short", "prompt": [1]}, "no hidden states or logits; it can embed"),
    ],
)
def test_a_model_says_what_it_can_do(served, method, args, message):
    assert message in refusal(served, "unsupported", method, **args)


def test_no_model_can_do_it(daemon):
    message = refusal(daemon, "not_found", "rerank", query="a", documents=["b"])
    assert "no model that is loaded can rerank; tiny can generate and score" in message


def test_the_forms_of_inputs(served, short):
    ids = short.tokenizer.encode(TEXTS[0]).ids
    for inputs in (TEXTS[0], ids, [ids]):
        assert_same_vectors(embed(served, inputs), short.embed(TEXTS[:1]))
    assert_same_vectors(embed(served, ["x", [7, 8]]), short.embed(["x", [7, 8]]))
    assert embed(served, []).shape == (0, 64)
    assert call(served, "rerank", query="a", documents=[])["results"] == []


def test_dimensions_come_before_normalizing(served, short):
    unit = short.embed(TEXTS)[:, :10]
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    assert_same_vectors(embed(served, TEXTS, dimensions=10), unit)
    means = [short.rows(short.tokenizer.encode(text).ids).mean(0)[:10] for text in TEXTS]
    assert_same_vectors(embed(served, TEXTS, dimensions=10, normalize=False), means)
    lengths = np.linalg.norm(embed(served, TEXTS, model="prompted", normalize=True), axis=1)
    assert lengths == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "prompt"), [(None, "the "), ("query", "question: "), ("document", "")]
)
def test_prompts_go_before_texts_and_may_be_left_out_of_the_pooling(served, root, name, prompt):
    reference = EncoderReference(root / "prompted")
    skipped = len(reference.tokenizer.encode(prompt)) - 1 if prompt else 0
    expected = reference.embed([prompt + text for text in TEXTS], skipped)
    assert_same_vectors(embed(served, TEXTS, model="prompted", prompt_name=name), expected)


def test_truncation_keeps_the_template(served, short):
    ids = short.tokenizer.encode(LONG).ids
    assert refusal(served, "too_large", "embed", inputs=["a", LONG]) == (
        f"inputs[1] has {len(ids)} tokens; short takes 32. Shorten it, or set truncate"
    )
    result = call(served, "embed", inputs=[LONG, "a", ids, ids[1:]], truncate=True)
    assert result["truncated"] == [0, 2, 3]
    cut = ids[:31] + ids[-1:]
    assert_same_vectors(vectors_of(result), short.embed([cut, "a", cut, ids[1:33]]))


@pytest.mark.parametrize("gap", [" ", " " * 30, "\n"])
def test_a_text_far_too_long_gets_the_tokens_of_the_whole(served, short, root, gap):
    text = gap.join(LONG.split() * 30)
    ids = short.tokenizer.encode(text).ids
    result = call(served, "embed", inputs=text, truncate=True)
    assert result["truncated"] == [0]
    assert_same_vectors(vectors_of(result), short.embed([ids[:31] + ids[-1:]]))
    refusal(served, "invalid_argument", "embed", inputs=[text.encode() + b"\xff"], truncate=True)

    reference = EncoderReference(root / "ranker")
    reference.tokenizer.enable_truncation(48)
    for query in ("a cat", LONG * 5):
        got = scores(served, query, [text], truncate=True, raw_scores=True)
        assert got == pytest.approx(reference.logits(query, [text]), abs=1e-4)


def test_what_is_cut_off_is_not_tokenized(root, start_daemon):
    daemon = start_daemon("--model", root / "short", "--max-result-memory", "2M")
    assert call(daemon, "embed", inputs=LONG * 2000, truncate=True)["prompt_tokens"] == 32
    assert "max_result_memory" in refusal(daemon, "too_large", "embed", inputs=LONG * 2000)


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ({"inputs": ["a", []]}, "invalid_argument", "inputs[1] has no tokens"),
        ({"inputs": [""], "model": "decoder"}, "invalid_argument", "inputs[0] has no tokens"),
        ({"inputs": ["a", 5]}, "invalid_argument", "inputs[1] is 5, expected a string or a list"),
        ({"inputs": [[1, -1]]}, "invalid_argument", "inputs[0][1] has -1, expected a token id"),
        ({"inputs": [[1, 1510]]}, "invalid_argument", "inputs[0] has token id 1510 at index 1"),
        ({"inputs": ["a", b"\xff"]}, "invalid_argument", "inputs[1]"),
        ({"inputs": "a", "dimensions": 65}, "invalid_argument", "dimensions is 65; the vectors"),
        ({"inputs": "a", "prompt_name": "x"}, "invalid_argument", "'x', but short has no prompts"),
        ({"inputs": "a", "prompt_name": "x", "model": "prompted"}, "invalid_argument", "'title'"),
        ({"inputs": [1], "prompt_name": "query"}, "invalid_argument", "inputs[0] is token ids"),
        ({"inputs": [""] * 20_000}, "too_large", "(max_message_size). Send fewer"),
        ({"inputs": [""] * 65_537}, "invalid_argument", "inputs has 65,537"),
    ],
)
def test_bad_calls(served, args, code, message):
    assert message in refusal(served, code, "embed", **args)


@pytest.mark.parametrize("model", ["short", "decoder"])
def test_a_large_call_is_refused_for_its_first_bad_input_before_it_runs(served, model):
    inputs = [TEXTS[0]] * 5000
    inputs[1700] = inputs[1800] = inputs[-1] = LONG * 3
    steps = state(served)["steps"]
    message = refusal(served, "too_large", "embed", inputs=inputs, model=model)
    assert message.startswith("inputs[1700] has")
    assert state(served)["steps"] == steps


def test_a_call_that_several_threads_tokenize_keeps_its_order(served, short):
    order = np.random.default_rng(0).integers(len(TEXTS), size=2000)
    assert_same_vectors(embed(served, [TEXTS[i] for i in order]), short.embed(TEXTS)[order])


def test_reranking(served, root):
    documents = [*TEXTS, TEXTS[0]]
    logits = EncoderReference(root / "ranker").logits("a cat", documents)
    assert scores(served, "a cat", documents, raw_scores=True) == pytest.approx(logits, abs=1e-4)
    every, best = (
        call(served, "rerank", query="a cat", documents=documents, top_n=n)["results"]
        for n in (9, 2)
    )
    assert best == every[:2]
    got = [each["score"] for each in every]
    assert got == sorted(got, reverse=True)
    expected = 1 / (1 + np.exp(-logits[[each["index"] for each in every]]))
    assert got == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("query", ["a cat", LONG[:150]])
def test_a_pair_is_cut_in_its_longer_text(served, root, query):
    message = refusal(served, "too_large", "rerank", query=query, documents=[LONG])
    assert message.startswith("documents[0] has") and "with the query; ranker takes 48" in message
    reference = EncoderReference(root / "ranker")
    reference.tokenizer.enable_truncation(48)
    got = scores(served, query, ["a", LONG], truncate=True, raw_scores=True)
    assert got == pytest.approx(reference.logits(query, ["a", LONG]), abs=1e-4)


def test_kept_vectors_are_searched_by_calls_that_do_not_wait(served, short):
    order = np.random.default_rng(1).integers(len(TEXTS), size=600)
    with Wire(served.address) as wire:
        wire.send(
            request(1, "embed", inputs=[TEXTS[i] for i in order], keep="all"),
            request(2, "embed", inputs="a cat", keep="query"),
            request(3, "op", op="gemm", inputs=["query", "all"], attrs={"trans_b": True}),
        )
        responses = wire.responses(3)
    assert responses[1][1]["embeddings"] == {"dtype": "f32", "shape": [600, 64]}
    got = vectors_of({"embeddings": responses[3][1]["outputs"][0]})
    assert_same_vectors(got, short.embed(["a cat"]) @ short.embed(TEXTS)[order].T)


@pytest.mark.parametrize(
    "args", [{"inputs": LONG}, {"inputs": "a", "dimensions": 99}, {"inputs": 1.5}]
)
def test_a_failed_call_leaves_no_stale_vectors(served, args):
    with Wire(served.address) as wire:
        wire.send(
            request(1, "embed", inputs="a", keep="x"),
            request(2, "embed", keep="x", **args),
            request(3, "get", name="x"),
        )
        responses = wire.responses(3)
    assert responses[1][0] is None
    assert responses[2][0]["message"][-20:] in responses[3][0]["message"]


@pytest.fixture
def held(root, start_daemon, faults):
    """A daemon whose steps the test can hold."""
    models = ["--model", root / "short", "--model", root / "decoder"]
    return start_daemon(*models, "--step-tokens", 64, "--kv-memory", "16M", **faults.options)


def open_on_device(daemon):
    now = state(daemon)
    return now["running"] + now["queued"]


def test_queries_share_a_step_and_pass_bulk_work(held, faults):
    with Wire(held.address) as wire:
        with faults.step.stalled():
            wire.send(request(0, "embed", inputs=[random_ids(0, 32)] * 100))
            faults.step.wait_for_stall()
            wire.send(*(request(id, "embed", inputs="a") for id in range(1, 9)))
            wait_until(lambda: open_on_device(held) == 9)
        assert list(wire.responses(9))[-1] == 0
    assert state(held)["steps"] == 50 + 1


@pytest.mark.parametrize("keep", [None, "x"])
@pytest.mark.parametrize("model", ["short", "decoder"])
def test_cancelling_frees_the_device(held, faults, model, keep):
    with Wire(held.address) as wire:
        with faults.step.stalled():
            wire.send(request(1, "embed", inputs=[[5] * 32] * 2000, model=model, keep=keep))
            faults.step.wait_for_stall()
            wire.send(request(2, "cancel", id=1))
            assert wire.responses(1) == {2: (None, True)}
        wire.error(1, "cancelled")
    wait_for_idle(held)
    assert state(held)["steps"] < 4
    assert len(together(held, "embed", [{"inputs": "a", "model": model}])) == 1


@pytest.mark.parametrize("model", ["prompted", "decoder"])
def test_the_same_bits_alone_and_among_others(root, start_daemon, model):
    daemon = start_daemon("--model", root / model, "--deterministic", "--kv-memory", "16M")
    inputs = [random_ids(length, length) for length in (3, 150, 30, 1, 70)]
    alone = np.concatenate([embed(daemon, [ids]) for ids in inputs])
    assert np.array_equal(embed(daemon, inputs * 9), np.tile(alone, (9, 1)))


def test_a_decoder_that_embeds_can_be_quantized(root, start_daemon):
    daemon = start_daemon("--model", root / "decoder", "--quantize", "int8", "--kv-memory", "16M")
    inputs = [random_ids(length, length) for length in (3, 150)]
    cosines = (embed(daemon, inputs) * EncoderReference(root / "decoder").embed(inputs)).sum(1)
    assert cosines.min() > 0.99
