"""What an installed tensord is asked, and what SmolLM2 and MiniLM must then answer."""

import numpy as np
import pytest
from numpy.typing import ArrayLike

QUESTION = "What is the capital of France?"
ANSWER = "The capital of France is Paris."  # at a temperature of 0
TEXTS = ["A cat sat on the mat.", "A kitten rests on a rug.", "Interest rates rose again."]
SIMILARITIES = [1, 0.634, 0.027]  # to the first, from sentence-transformers


def assert_vectors_of_texts(vectors: ArrayLike) -> None:
    found = np.asarray(vectors)
    assert found.shape == (len(TEXTS), 384)
    assert found @ found[0] == pytest.approx(SIMILARITIES, abs=0.01)
