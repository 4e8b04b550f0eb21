"""With `data.unlabelled=true`, training pairs may have no labels. Only synthesis uses those.

They play no part in the choice of the validation and test pairs, so adding some changes no split.
One that shares a scene, an image or ground with a held-out pair is left out.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from changewise.data_modules.checks.leakage import find_leaks
from changewise.data_modules.checks.scan import Scan
from changewise.data_modules.files.folders import name_some
from changewise.records import Pair, Problem


def is_unlabelled(pair: Pair) -> bool:
    return not (pair.label_files or pair.captions or pair.questions)


def excusing(problems: Iterable[Problem], unlabelled: set[str]) -> Iterator[Problem]:
    """The problems, less the lack of labels of the pairs with these ids."""
    for problem in problems:
        rest = tuple(key for key in problem.pairs if key not in unlabelled)
        if problem.kind != "missing_partner" or rest == problem.pairs:
            yield problem
        elif rest:
            message = (
                f"Labels are missing for {name_some(rest)}. data.unlabelled=true allows only "
                "training pairs with no label at all. Add the files, or move these pairs away."
            )
            yield replace(problem, message=message, pairs=rest)


def apart_from(pairs: list[Pair], splits: Mapping[str, Sequence[Pair]], scan: Scan) -> list[Pair]:
    held = [pair for name, split in splits.items() if name != "train" for pair in split]
    leaks = find_leaks({"train": pairs, "test": held}, scan.with_blocks(held)) if pairs else ()
    leaking, scenes = {leak.seen.pair.id for leak in leaks}, {pair.scene for pair in held}
    return [pair for pair in pairs if pair.id not in leaking and pair.scene not in scenes]
