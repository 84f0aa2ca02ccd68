"""embed_many in both clients, against a scripted daemon whose vectors spell their texts."""

import asyncio
import itertools
from contextlib import ExitStack, closing

import numpy as np
import pytest

import tensord
from tests.support.daemon import PATIENCE
from tests.support.mock_daemon import HANG_UP, MockDaemon

SETTINGS = {"token": "", "timeout": PATIENCE}
NUMBERS = [str(number) for number in range(25)]


def blocking(address, documents, **options):
    with tensord.Client(address, **SETTINGS) as client:
        yield from client.embed_many(documents, **options)


def through_asyncio(address, documents, **options):
    with ExitStack() as stack:
        run = stack.enter_context(closing(asyncio.new_event_loop())).run_until_complete
        client = run(tensord.AsyncClient(address, **SETTINGS).__aenter__())
        stack.callback(client.close)
        vectors = client.embed_many(documents, **options)
        stack.callback(lambda: run(vectors.aclose()))
        while (vector := run(anext(vectors, None))) is not None:
            yield vector


@pytest.fixture(params=[blocking, through_asyncio])
def many(request):
    return request.param


def embedder(fingerprint="a", refuse=lambda inputs: None):
    """A text is a number, and its vector is that and its negative. "long" is too long."""

    def script(id, method, args):
        if method != "embed":
            return [] if id is None else [[1, id, None, "pong"]]
        inputs = args["inputs"]
        if refusal := refuse(inputs):
            return [refusal if refusal is HANG_UP else [1, id, {"code": refusal}, None]]
        if "long" in inputs:
            message = f"inputs[{inputs.index('long')}] is too long"
            return [[1, id, {"code": "too_large", "message": message}, None]]
        values = np.array([each if isinstance(each, str) else each[0] for each in inputs], "<f4")
        data = np.stack([values, -values], 1).tobytes()
        tensor = {"dtype": "f32", "shape": [len(inputs), 2], "data": data}
        result = {"embeddings": tensor, "prompt_tokens": 1, "truncated": []}
        return [[1, id, None, result | {"fingerprint": fingerprint}]]

    return script


def numbers(outcomes):
    return [each.message if isinstance(each, tensord.Error) else each[0] for each in outcomes]


def batches(daemon):
    return [args["inputs"] for _, method, args in daemon.received if method == "embed"]


def test_vectors_come_in_order_from_batches(many):
    with MockDaemon(embedder()) as daemon:
        found = list(many(daemon.address, iter(NUMBERS), batch_size=10, dimensions=2))
    assert np.array_equal(found, [[number, -number] for number in range(25)])
    assert found[0].dtype == np.float32 and found[0].flags.writeable
    assert batches(daemon) == [NUMBERS[:10], NUMBERS[10:20], NUMBERS[20:]]
    assert all(args["dimensions"] == 2 for _, _, args in daemon.received)


def test_long_documents_make_smaller_batches(many):
    with MockDaemon(embedder()) as daemon:
        assert numbers(many(daemon.address, ["1".rjust(100_000, "0")] * 7)) == [1] * 7
    assert list(map(len, batches(daemon))) == [3, 3, 1]


def test_it_reads_only_so_far_ahead(many):
    ids, source = [0], itertools.count()

    def documents():
        for ids[0] in source:  # one list, again and again
            yield ids

    with MockDaemon(embedder()) as daemon:
        vectors = many(daemon.address, documents(), batch_size=4, max_calls=3)
        assert numbers(itertools.islice(vectors, 4)) == [0, 1, 2, 3] and next(source) == 12
        vectors.close()


def test_a_bad_document_fails_alone(many):
    documents = ["0", "1", "2", "long", "4", "\ud800", "6"]
    with MockDaemon(embedder(), embedder()) as daemon:
        found = numbers(many(daemon.address, documents, batch_size=2, return_errors=True))
        assert "surrogate" in found.pop(5)
        assert found == [0, 1, 2, "documents[3] is too long", 4, 6]

        vectors = many(daemon.address, documents)
        assert numbers(itertools.islice(vectors, 3)) == [0, 1, 2]
        with pytest.raises(tensord.Error, match=r"too_large: documents\[3\]"):
            next(vectors)


def test_numbers_are_not_taken_for_the_ids_of_one_document(many):
    with MockDaemon(embedder()) as daemon:
        found = numbers(many(daemon.address, ["0", 1, np.int64(2), [3]], return_errors=True))
    refusal = "documents[{}] is a number, expected a string or a list of token ids"
    assert found == [0, refusal.format(1), refusal.format(2), 3]
    assert batches(daemon) == [["0"], [[3]]]


def test_another_failure_is_that_of_each_document_of_its_batch(many):
    with MockDaemon(embedder(refuse=lambda inputs: "2" in inputs and "timeout")) as daemon:
        found = list(many(daemon.address, NUMBERS[:5], batch_size=2, return_errors=True))
    assert [getattr(each, "code", None) for each in found] == [None, None, *["timeout"] * 2, None]


def test_busy_is_retried(many):
    turns = itertools.count()
    with MockDaemon(embedder(refuse=lambda _: next(turns) in (1, 2, 5) and "busy")) as daemon:
        assert numbers(many(daemon.address, NUMBERS, batch_size=4)) == list(range(25))


@pytest.mark.parametrize("next_model", ["a", "b"])
def test_a_restart_loses_nothing_and_never_mixes_models(many, next_model):
    first = embedder(refuse=lambda inputs: "10" in inputs and HANG_UP)
    with MockDaemon(first, embedder(next_model)) as daemon:
        vectors = many(daemon.address, NUMBERS, batch_size=10, max_calls=1, return_errors=True)
        assert numbers(itertools.islice(vectors, 10)) == list(range(10))
        if next_model == "a":
            assert numbers(vectors) == list(range(10, 25))
        else:
            with pytest.raises(tensord.Error, match="model_changed.*earlier vectors"):
                next(vectors)


def test_a_given_fingerprint_must_be_the_models(many):
    with MockDaemon(embedder("b")) as daemon, pytest.raises(tensord.Error, match="model_changed"):
        next(many(daemon.address, NUMBERS, fingerprint="a"))


def test_the_sources_failure_comes_after_its_documents(many):
    with MockDaemon(embedder()) as daemon:
        vectors = many(daemon.address, (str(1 // each) for each in (1, 1, 0)))
        assert numbers(itertools.islice(vectors, 2)) == [1, 1]
        with pytest.raises(ZeroDivisionError):
            next(vectors)


def test_wrong_arguments(client):
    with pytest.raises(TypeError, match="for one, use embed"):
        client.embed_many("a text")
    with pytest.raises(TypeError, match="for keep, use embed"):
        client.embed_many([], keep=True)
    with pytest.raises(ValueError, match="batch_size is 0"):
        client.embed_many([], batch_size=0)
    assert list(client.embed_many([])) == []
