"""Deciding which pair each text belongs to, and which texts the authors meant to keep."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from changewise.data_modules.annotations.fields import Standing
from changewise.data_modules.annotations.references import PairIndex, Reference
from changewise.data_modules.annotations.search import Text
from changewise.data_modules.files.folders import name_some
from changewise.errors import ChangewiseError

NO_IMAGES = "are for pairs with no images"
_UNDECIDED = (Standing.CANDIDATE, Standing.PLAIN)

#: The id of a pair, and one of its texts.
Placed = tuple[str, Text]


@dataclass(slots=True)
class Selection:
    """One task's texts, with a count of those left out for each reason."""

    kept: list[Placed] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    #: Texts that were lost by accident, not by the authors' choice, for each cause.
    lost: dict[str, list[Text]] = field(default_factory=lambda: defaultdict(list))


def select(
    texts: list[Text], index: PairIndex, min_score: float | None, qa_files: Collection[Path]
) -> Selection:
    """Choose among one task's texts. `qa_files` are the files that hold questions."""
    selection = Selection()
    placed = list(_place(texts, index, selection))
    placed, rejected = _drop_rejected(placed, _usable_cut(texts, min_score), selection)
    placed = _best_source(placed, index, qa_files, selection)
    first_source: dict[tuple[str, str, str], tuple[Path, str]] = {}
    for pair, text in placed:
        identity, source = (pair, text.text, text.answer), (text.file, text.scope.holder)
        # One list may repeat a sentence on purpose. A second list or file only copies it.
        is_context = text.task == "caption" and text.file in qa_files
        if identity in rejected and not _is_chosen(text):
            selection.left_out[rejected[identity]] += 1
        elif identity in first_source and (first_source[identity] != source or is_context):
            selection.left_out["repeated"] += 1
        else:
            first_source[identity] = source
            selection.kept.append((pair, text))
    return selection


def _place(texts: list[Text], index: PairIndex, selection: Selection) -> Iterator[Placed]:
    has_sure_texts = not all(text.doubtful for text in texts)
    for text in texts:
        image = text.scope.image
        split = (image and image.split) or text.scope.split
        found = index.find(image, split) if image else []
        if text.doubtful and has_sure_texts and len(found) != 1:
            continue
        if image is None:
            selection.lost["name no image (see data.fields.image)"].append(text)
        elif text.task == "qa" and not text.answer and text.scope.standing != Standing.REJECTED:
            selection.lost["have no answer (see data.fields.answer)"].append(text)
        elif not text.text and text.scope.standing != Standing.REJECTED:
            selection.lost["have an answer and no wording"].append(text)
        elif len(found) == 1:
            yield found[0], text
        elif found:
            raise _ambiguous(text, image, found)
        elif split and split not in index.splits:
            selection.left_out[f"for the {split} split, which has no folder"] += 1
        elif image.is_number:
            raise _unknown_number(text, image)
        else:
            selection.lost[NO_IMAGES].append(text)


def _ambiguous(text: Text, image: Reference, found: list[str]) -> ChangewiseError:
    return ChangewiseError(
        f"{text.file} has text for {image.name}, which could be {' or '.join(found)}, and nothing "
        "says which. Name the key that holds the split with data.fields.split=KEY, or give each "
        "split its files with 'data.annotations={train:FILE,test:FILE}'."
    )


def _unknown_number(text: Text, image: Reference) -> ChangewiseError:
    return ChangewiseError(
        f"{text.file} names pairs by number in {image.key}, and no image's name ends in "
        f"{image.name}. The numbers may count records, which would put every text on the wrong "
        "pair. Name the key that holds the file name with data.fields.image=KEY, or restore the "
        "missing images."
    )


def _is_chosen(text: Text) -> bool:
    """Whether the file says outright that the text was kept, which outranks any score."""
    return text.scope.keep is True or text.scope.standing == Standing.KEPT


def _usable_cut(texts: list[Text], min_score: float | None) -> float | None:
    """The cut-off. On another scale than the scores, it would keep every text or none."""
    scores = [text.scope.score for text in texts if text.scope.score is not None]
    if min_score is None or not scores:
        return None
    top = max(scores)
    if not (top > 10 >= min_score or top <= 5 < min_score):
        return min_score
    unmarked = (t for t in texts if t.scope.keep is None and t.scope.score is not None)
    if files := {str(t.file) for t in unmarked if t.scope.standing in _UNDECIDED}:
        raise ChangewiseError(
            f"The scores in {name_some(sorted(files))} run from {min(scores):g} to {top:g}, so "
            f"data.min_score={min_score:g} is on another scale. Set it on this scale, or to null "
            'to keep every text. Or give each text "keep": true or false.'
        )
    return None


def _drop_rejected(
    placed: list[Placed], cut: float | None, selection: Selection
) -> tuple[list[Placed], dict[tuple[str, str, str], str]]:
    """Also return what was dropped, since a list of all candidates may hold it unmarked."""
    remaining, rejected = [], {}
    for pair, text in placed:
        scope = text.scope
        if scope.keep is False or scope.standing == Standing.REJECTED:
            reason = "marked as rejected"
        elif cut is None or scope.score is None or scope.score >= cut or _is_chosen(text):
            remaining.append((pair, text))
            continue
        else:
            reason = f"scored below data.min_score={cut:g}"
        selection.left_out[reason] += 1
        rejected[pair, text.text, text.answer] = reason
    return remaining, rejected


def _best_source(
    placed: list[Placed], index: PairIndex, qa_files: Collection[Path], selection: Selection
) -> list[Placed]:
    """Keep each split's most authoritative texts: final lists outrank candidates and context."""

    def authority(text: Text) -> tuple[bool, bool, bool, Standing]:
        standing = text.scope.standing
        return not text.doubtful, standing > Standing.CANDIDATE, text.file not in qa_files, standing

    ranks = [authority(text) for _, text in placed]
    best: dict[str, tuple[bool, bool, bool, Standing]] = {}
    for (pair, _), rank in zip(placed, ranks, strict=True):
        split = index.split_of[pair]
        best[split] = max(rank, best.get(split, rank))
    remaining = []
    for (pair, text), rank in zip(placed, ranks, strict=True):
        if rank == best[index.split_of[pair]]:
            remaining.append((pair, text))
        else:
            selection.left_out[f"under {text.key}, which another list or file supersedes"] += 1
    return remaining
