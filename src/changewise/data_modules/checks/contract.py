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


def check_types(corpus: Corpus, reader: str) -> None:
    """Each split's ends show a slip that its loop makes."""

    def require(kind: type, values: Sequence[object], place: str) -> None:
        if wrong := [value for value in values if not isinstance(value, kind)]:
            raise ChangewiseError(
                f"data.reader={reader} gives a {type(wrong[0]).__name__} {place}, not a "
                f"{kind.__name__}. See the types in changewise.records."
            )

    require(Corpus, [corpus], "as its result")
    ends = [pair for pairs in corpus.splits.values() for pair in (*pairs[:1], *pairs[-1:])]
    require(Pair, ends, "in a split")
    for pair in ends:
        require(str, (pair.id, pair.scene), f"in {pair.id}'s id and scene")
        require(Path, (pair.before, pair.after, *pair.label_files), f"in {pair.id}'s files")
        require(Caption, pair.captions, f"in {pair.id}'s captions")
        require(Question, pair.questions, f"in {pair.id}'s questions")
        require(Window, [pair.window] if pair.window else [], f"as {pair.id}'s window")


def split_problems(corpus: Corpus) -> Iterator[Problem]:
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
