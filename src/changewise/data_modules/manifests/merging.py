"""From a manifest's entries, of which a pair may have several, to pairs by split."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from changewise.data_modules.files.folders import name_some
from changewise.data_modules.manifests.entries import FILES, Entry
from changewise.data_modules.manifests.paths import relative_path
from changewise.language.writing import visible
from changewise.records import SPLITS, Pair, Problem

#: Each problem, with {} in its message for the names, and the entries that have it.
Faults = dict[Problem, list[Entry]]


def merge(entries: Iterable[Entry], path: Path) -> tuple[dict[str, list[Pair]], list[Problem]]:
    faults: Faults = defaultdict(list)
    merged = _join_rows(entries, faults)
    whole = []
    for entry in merged:
        if _has_images(entry):
            whole.append(entry)
        elif fault := _why_no_pair(entry):
            faults[fault].append(entry)
    _name_after_files(whole, {e.values["id"] for e in merged if "id" in e.values}, path.parent)
    has_train = any(entry.values.get("split") == "train" for entry in whole)
    splits: dict[str, list[Pair]] = defaultdict(list)
    question_ids: dict[str, set[str]] = defaultdict(set)
    for entry in whole:
        split, pair = entry.values.get("split", "train"), _pair(entry)
        for fault in _faults_of(entry, pair, has_train, question_ids[split]):
            faults[fault].append(entry)
        question_ids[split].update(question.id for question in pair.questions)
        splits[split].append(pair)
    return dict(splits), [_naming(found, fault, path) for fault, found in faults.items()]


def _join_rows(entries: Iterable[Entry], faults: Faults) -> list[Entry]:
    """Merge entries that share an id, or else their files. Further splits may repeat a pair."""
    merged: dict[object, Entry] = {}
    for entry in entries:
        values, split = entry.values, entry.values.get("split")
        files = tuple(values.get(name) for name in ("before", "after", "window"))
        identity = values.get("id", files if any(files) else entry.number)
        known = merged.setdefault((None if split in SPLITS else split, identity), entry)
        if any(known.values.setdefault(name, value) != value for name, value in values.items()):
            cause = "gives differing files, scenes or splits for {}"
            fix = "Give each pair an id of its own, and one split."
            faults[Problem("duplicate_id", f"{cause}. {fix}")].append(known)
        elif known is not entry:
            # A table with a row a question tends to repeat the pair's caption on each.
            repeats = known.captions if entry.questions else []
            known.captions += [caption for caption in entry.captions if caption not in repeats]
            known.questions += entry.questions
    return list(merged.values())


def _has_images(entry: Entry) -> bool:
    return "before" in entry.values and "after" in entry.values


def _why_no_pair(entry: Entry) -> Problem | None:
    if entry.values.keys() & {"before", "after", "mask"}:
        return Problem("missing_partner", "lacks a before or after image for {}. Fill it in.")
    if entry.captions or entry.questions:
        fix = "Give each row its pair's id or its files."
        return Problem("unknown_pair", "has text but no images for {}. " + fix)
    if entry.values.keys() & {"id", *FILES}:
        fix = "Fill in before and after, or remove the row."
        return Problem("unknown_pair", "names no images for {}, so that is left out. " + fix, False)
    return None


def _faults_of(entry: Entry, pair: Pair, has_train: bool, taken: set[str]) -> Iterator[Problem]:
    split = entry.values.get("split")
    if has_train and not split:
        yield Problem("unknown_split", "leaves the split empty for {}. Fill it in.")
    if split and not entry.exact and split.partition("_")[0] not in SPLITS:
        cause = f"puts {{}} in the split {split!r}, which is not train, val or test"
        fix = "Correct it, or start the name of a further split with test_."
        yield Problem("unknown_split", f"{cause}. {fix}")
    if ("before_cover" in entry.values) != ("after_cover" in entry.values):
        yield Problem("missing_partner", "has only one cover map for {}. Add the other.")
    texts = [caption.text for caption in pair.captions]
    texts += [text for question in pair.questions for text in (question.text, question.answer)]
    if not all(map(visible, texts)):
        fix = "Fill it in, or remove it."
        yield Problem("bad_entry", "has an empty caption, question or answer for {}. " + fix)
    if len({question.id for question in pair.questions} - taken) < len(pair.questions):
        yield Problem("duplicate_id", "repeats a question id in {}. Make them unique in a split.")


def _naming(entries: Sequence[Entry], fault: Problem, path: Path) -> Problem:
    names: dict[str, None] = {}
    for entry in entries:
        given = (str(entry.values[name]) for name in ("id", *FILES) if name in entry.values)
        names[next(given, f"entry {entry.number}")] = None
    pairs = dict.fromkeys(entry.values["id"] for entry in entries if _has_images(entry))
    message = fault.message.replace("{}", name_some(names), 1)
    return replace(fault, message=f"{path} {message}", pairs=tuple(pairs))


def _name_after_files(entries: Sequence[Entry], taken: set[str], folder: Path) -> None:
    """Give an id to the pairs that have none, as brief as keeps them apart."""

    def spellings(entry: Entry) -> tuple[str, str, str]:
        dates = (entry.values["before"], entry.values["after"])
        before, after = (relative_path(path, folder).removesuffix(path.suffix) for path in dates)
        window = map(str, entry.values.get("window", ()))
        return before.rpartition("/")[2], before, "+".join([before, after, *window])

    unnamed = [entry for entry in entries if "id" not in entry.values]
    names: Sequence[str] = ()
    for names in zip(*map(spellings, unnamed), strict=True):
        if len(set(names) - taken) == len(names):
            break
    seen = Counter(taken)
    for entry, name in zip(unnamed, names, strict=True):
        seen[name] += 1
        entry.values["id"] = name if seen[name] == 1 else f"{name}+{seen[name]}"


def _pair(entry: Entry) -> Pair:
    values, name = entry.values, entry.values["id"]
    earlier, later = values.get("before_cover"), values.get("after_cover")
    return Pair(
        id=name,
        scene=values.get("scene", name),
        before=values["before"],
        after=values["after"],
        mask=values.get("mask"),
        captions=tuple(entry.captions),
        questions=tuple(
            question if question.id else replace(question, id=f"{name}/q{number}")
            for number, question in enumerate(entry.questions, start=1)
        ),
        cover=(earlier, later) if earlier and later else None,
        window=values.get("window"),
    )
