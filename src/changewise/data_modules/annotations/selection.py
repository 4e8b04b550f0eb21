"""Each text is put on its pair, and only those that the authors meant to keep are used.

1. Texts are left out if their list or file is named as rejected, or if a flag such as `keep`,
   `passed`, `status` or `verdict` rejects them.
2. Texts that score below `data.min_score` are left out, unless they are marked as kept. Of several
   scores, the overall one counts, or else their mean.
3. In each split, lists of kept texts replace plain lists, which replace lists of candidates. A file
   of captions replaces captions that stand beside questions.

A judge's reasons, prompts and metadata are never read as captions. Of several answers,
`ground_truth` or `gt_answer` is preferred to `answer`, and that to `response`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from changewise.data_modules.annotations.fields import Status
from changewise.data_modules.annotations.references import PairIndex
from changewise.data_modules.annotations.search import Text
from changewise.data_modules.files.folders import name_some
from changewise.errors import ChangewiseError

NO_IMAGES = "are for pairs with no images"


@dataclass(slots=True)
class Selection:
    """One task's texts, each with its pair's id, and a count of those left out for each reason."""

    kept: list[tuple[str, Text]] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    #: Texts that were lost by accident, not by the authors' choice, for each cause.
    lost: dict[str, list[Text]] = field(default_factory=lambda: defaultdict(list))


def select(
    texts: list[Text], index: PairIndex, min_score: float | None, qa_files: Collection[Path]
) -> Selection:
    """Choose among one task's texts. `qa_files` are the files that hold questions."""

    def authority(text: Text) -> tuple[bool, bool, bool, Status]:
        """Final lists outrank candidates, and the captions that give questions their context."""
        status = text.scope.status
        return not text.doubtful, status > Status.CANDIDATE, text.file not in qa_files, status

    selection = Selection()
    placed = list(_place(texts, index, selection))
    cut_off = _cut_off(texts, min_score)
    rejected: dict[tuple[str, str, str], str] = {}
    best: dict[str, tuple[bool, bool, bool, Status]] = {}
    for pair, text in placed:
        if reason := _rejection(text, cut_off):
            rejected[pair, text.text, text.answer] = reason
        else:
            split = index.split_of[pair]
            best[split] = max(authority(text), best.get(split, authority(text)))

    first_source: dict[tuple[str, str, str], tuple[Path, str]] = {}
    for pair, text in placed:
        identity, source = (pair, text.text, text.answer), (text.file, text.scope.holder.name)
        is_context = text.task == "caption" and text.file in qa_files
        if reason := _rejection(text, cut_off):
            selection.left_out[reason] += 1
        elif authority(text) < best[index.split_of[pair]]:
            selection.left_out[f"under {text.key}, which another list or file supersedes"] += 1
        elif identity in rejected and not _is_chosen(text):  # An unmarked copy of a rejected text.
            selection.left_out[rejected[identity]] += 1
        # One list may repeat a sentence on purpose. A second list or file only copies it.
        elif identity in first_source and (first_source[identity] != source or is_context):
            selection.left_out["repeated"] += 1
        else:
            first_source[identity] = source
            selection.kept.append((pair, text))
    return selection


def _place(texts: list[Text], index: PairIndex, selection: Selection) -> Iterator[tuple[str, Text]]:
    has_sure_texts = not all(text.doubtful for text in texts)
    for text in texts:
        image = text.scope.image
        split = (image and image.split) or text.scope.split
        found = index.find(image, split) if image else []
        if text.doubtful and has_sure_texts and len(found) != 1:
            continue
        if image is None:
            selection.lost["name no image (see data.fields.image)"].append(text)
        elif text.task == "qa" and not text.answer and text.scope.status != Status.REJECTED:
            selection.lost["have no answer (see data.fields.answer)"].append(text)
        elif not text.text and text.scope.status != Status.REJECTED:
            selection.lost["have an answer and no wording"].append(text)
        elif len(found) == 1:
            yield found[0], text
        elif found:
            raise ChangewiseError(
                f"{text.file} has text for {image.name}, which could be {' or '.join(found)}, and "
                "nothing says which. Name the key that holds the split with data.fields.split=KEY, "
                "or give each split its files with 'data.annotations={train:FILE,test:FILE}'."
            )
        elif split and split not in index.splits:
            selection.left_out[f"for the {split} split, which has no folder"] += 1
        elif image.is_number:
            raise ChangewiseError(
                f"{text.file} names pairs by number in {image.key}, and no image's name ends in "
                f"{image.name}. The numbers may count records, which would put every text on the "
                "wrong pair. Name the key that holds the file name with data.fields.image=KEY, or "
                "restore the missing images."
            )
        else:
            selection.lost[NO_IMAGES].append(text)


def _is_chosen(text: Text) -> bool:
    """Whether the file says outright that the text was kept, which outranks any score."""
    return text.scope.keep is True or text.scope.status == Status.KEPT


def _rejection(text: Text, cut_off: float | None) -> str | None:
    score = text.scope.score
    if text.scope.keep is False or text.scope.status == Status.REJECTED:
        return "marked as rejected"
    if cut_off is not None and score is not None and score < cut_off and not _is_chosen(text):
        return f"scored below data.min_score={cut_off:g}"
    return None


def _cut_off(texts: list[Text], min_score: float | None) -> float | None:
    """On another scale than the scores, `min_score` would keep every text or none."""
    scores = [text.scope.score for text in texts if text.scope.score is not None]
    top = max(scores, default=None)
    if min_score is None or top is None or not (top > 10 >= min_score or top <= 5 < min_score):
        return min_score
    scored = (text for text in texts if text.scope.score is not None)
    if files := {str(t.file) for t in scored if not (_is_chosen(t) or _rejection(t, None))}:
        raise ChangewiseError(
            f"The scores in {name_some(sorted(files))} run from {min(scores):g} to {top:g}, so "
            f"data.min_score={min_score:g} is on another scale. Set it on this scale, or to null "
            'to keep every text. Or give each text "keep": true or false.'
        )
    return None
