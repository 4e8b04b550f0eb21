"""Sharpened cosine similarity of sentence embeddings: RSCC's ST5-SCS (arXiv 2509.01907).

Each pair scores the cubed absolute cosine, averaged over its references. This needs the
`similarity` extra. The score is ST5-SCS only with the default embedder,
`sentence-transformers/sentence-t5-xxl`, which is a download of about 10 GB. Scores from different
embedders are not comparable.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from changewise.errors import ChangewiseError
from changewise.safety import SAFE_LOADING

#: Scores from any other embedder do not compare with published ones.
DEFAULT_EMBEDDER = "sentence-transformers/sentence-t5-xxl"
_POWER = 3


def sharpened_similarities(
    predictions: Sequence[str], references: Sequence[Sequence[str]], embedder: str
) -> np.ndarray:
    """For each item, 100 x |cosine| cubed, averaged over its references. RSCC has only one."""
    if any(isinstance(texts, str) or not texts for texts in references):
        raise ValueError("Every prediction needs a list of one or more references.")
    items = list(zip(predictions, references, strict=True))
    if not items:
        return np.zeros(0)
    # Sorted, so that batches, and with them the rounding, do not depend on the items' order.
    texts = sorted({text for said, given in items for text in (said, *given)})
    vectors = _load(embedder).encode(texts, normalize_embeddings=True, show_progress_bar=False)
    vector = dict(zip(texts, np.asarray(vectors, np.float64), strict=True))
    cosines = ([vector[said] @ vector[text] for text in given] for said, given in items)
    return np.array([100 * np.mean(np.abs(each).clip(max=1) ** _POWER) for each in cosines])


@lru_cache(maxsize=1)
def _load(embedder: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise ChangewiseError(
            "Sentence similarity needs an extra. "
            'In the changewise clone, run: pip install ".[similarity]"'
        ) from error
    from changewise.language.hub import LOCAL_ONLY, checked_folder

    folder = checked_folder(embedder, "The folder of a downloaded copy serves too.")
    try:
        return SentenceTransformer(str(folder), model_kwargs=dict(SAFE_LOADING), **LOCAL_ONLY)
    except Exception as error:  # transformers, safetensors and tokenizers each have their own
        cause = str(error).strip().partition("\n")[0]
        raise ChangewiseError(
            f"Cannot load {embedder} as a sentence embedder: {cause}\nChoose another."
        ) from error
