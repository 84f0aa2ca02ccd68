"""Random encoders against transformers, which also checks the reference of the other tests."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from tests.support.accuracy import random_ids
from tests.support.encoder_reference import EncoderReference
from tests.support.encoders import FAMILIES, make_encoder, make_reranker
from tests.support.vectors import assert_same_vectors, embed, scores

pytestmark = pytest.mark.timeout(600)

INPUTS = [[7], [5, 1, 6, 1], random_ids(0, 70), random_ids(1, 512)]
QUERY = "what is in the world"
DOCUMENTS = ["the cat sat on the mat", "", "你好世界 " * 30]


def peer(kind, folder):
    options = {"attn_implementation": "eager", "output_loading_info": True}
    model, report = kind.from_pretrained(folder, dtype=torch.float64, **options)
    assert not report["unexpected_keys"]
    assert all(name.startswith("pooler.") for name in report["missing_keys"])
    return model.eval()


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_hidden_states(family, tmp_path, start_daemon):
    folder = make_encoder(tmp_path, family)
    model = peer(AutoModel, folder)
    expected = [model(torch.tensor([ids])).last_hidden_state[0].mean(0).numpy() for ids in INPUTS]
    assert_same_vectors(embed(start_daemon("--model", folder, "--dtype", "f32"), INPUTS), expected)
    assert np.abs(EncoderReference(folder).embed(INPUTS) - expected).max() < 1e-5


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_classifiers(family, tmp_path, start_daemon):
    folder = make_reranker(tmp_path, family)
    pairs = AutoTokenizer.from_pretrained(folder)(
        [QUERY] * len(DOCUMENTS), DOCUMENTS, padding=True, return_tensors="pt"
    )
    expected = peer(AutoModelForSequenceClassification, folder)(**pairs).logits[:, 0].numpy()
    daemon = start_daemon("--model", folder, "--dtype", "f32")
    assert scores(daemon, QUERY, DOCUMENTS, raw_scores=True) == pytest.approx(expected, abs=1e-4)
