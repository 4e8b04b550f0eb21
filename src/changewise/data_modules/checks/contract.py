"""What a reader must give, checked because users write their own."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from changewise.data_modules.files.folders import name_some
from changewise.errors import ChangewiseError
from changewise.records import SPLITS, Caption, Corpus, Pair, Problem, Question, Window

#: `test2` and `test_north` are further splits. `validation` would go unused.
_SPLIT_NAME = re.compile(rf"({'|'.join(SPLITS)})([\W\d_].*)?")


def check_types(corpus: object, reader: str) -> None:
    """Each split's ends show a slip that its loop makes."""
    try:
        if not isinstance(corpus, Corpus):
            raise TypeError(f"a {type(corpus).__name__}, not a Corpus")
        for pairs in corpus.splits.values():
            for pair in (*pairs[:1], *pairs[-1:]):
                _check_pair(pair)
    except TypeError as error:
        raise ChangewiseError(
            f"data.reader={reader} gives {error}. See the types in docs/add-a-dataset.md."
        ) from error


def _check_pair(pair: object) -> None:
    if not isinstance(pair, Pair):
        raise TypeError(f"a {type(pair).__name__} in a split, not a Pair")
    fields: list[tuple[str, Sequence[object], type]] = [
        ("id and scene", (pair.id, pair.scene), str),
        ("files", (pair.before, pair.after, *pair.label_files), Path),
        ("captions", pair.captions, Caption),
        ("questions", pair.questions, Question),
        ("window", [pair.window] if pair.window else [], Window),
    ]
    for name, values, kind in fields:
        for value in (value for value in values if not isinstance(value, kind)):
            raise TypeError(
                f"a {type(value).__name__} in {pair.id}'s {name}, not a {kind.__name__}"
            )


def breaches(corpus: Corpus) -> Iterator[Problem]:
    """Slips in a reader that would hide pairs from the checks for leakage."""
    if odd := [name for name in corpus.splits if not _SPLIT_NAME.fullmatch(name)]:
        message = (
            f"{corpus.name} has splits that are not train, val or test: {name_some(odd)}. "
            "Rename them, or start the name of a further split with test_."
        )
        yield Problem("unknown_split", message)
    counts = Counter(pair.id for name in SPLITS for pair in corpus.splits.get(name, ()))
    if repeats := tuple(key for key, count in counts.items() if count > 1):
        message = (
            f"Several pairs of {corpus.name} share an id: {name_some(repeats)}. Make each unique "
            "across train, val and test, for example by starting it with the split."
        )
        yield Problem("duplicate_id", message, pairs=repeats)
