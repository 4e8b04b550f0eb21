import sys
from types import SimpleNamespace

import numpy as np
import pytest

from changewise.errors import ChangewiseError
from changewise.metrics import similarity
from changewise.metrics.similarity import sharpened_similarities


@pytest.fixture
def library(monkeypatch):
    def library(load):
        module = load and SimpleNamespace(SentenceTransformer=load)
        monkeypatch.setitem(sys.modules, "sentence_transformers", module)

    yield library
    similarity._load.cache_clear()


def test_cosines_are_cubed_then_averaged_and_the_model_is_kept(library):
    vectors, loads = {"a": [1, 0], "b": [0.9, 0.19**0.5], "c": [-1, 0], "d": [0, 1]}, []
    model = SimpleNamespace(encode=lambda texts, **_: [vectors[text] for text in texts])
    library(lambda name, **options: loads.append(options) or model)
    for _ in range(2):
        found = sharpened_similarities(["a"] * 3, [["b"], ["c"], ["a", "d"]], "some/model")
        assert found == pytest.approx([72.9, 100, 50])
    assert loads == [{"trust_remote_code": False}]


def test_a_missing_extra_or_model_is_one_message(library):
    library(None)
    with pytest.raises(ChangewiseError, match=r"\[similarity\]"):
        sharpened_similarities(["a"], [["b"]], "some/model")

    def offline(name, **_):
        raise OSError("No connection.\nA page of advice.")

    library(offline)
    with pytest.raises(ChangewiseError, match=r"some/model: No connection\. Check"):
        sharpened_similarities(["a"], [["b"]], "some/model")


@pytest.mark.real_data
def test_a_real_embedder_equals_a_plain_computation():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    said, given = "a road was built", ["A new street appears.", "nothing has changed"]
    found = sharpened_similarities([said] * 3, [given[:1], given[1:], given], name)
    one, *others = (similarity._load(name).encode(text) for text in (said, *given))
    plain = [100 * abs(one @ v / np.linalg.norm(one) / np.linalg.norm(v)) ** 3 for v in others]
    assert found == pytest.approx([*plain, np.mean(plain)], abs=1e-3)
    assert found[0] > found[1]
