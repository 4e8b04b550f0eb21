"""From a manifest's entries, of which a pair may have several, to pairs by split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from changewise.data_modules.files.folders import name_some
from changewise.data_modules.manifests.entries import FILES, Entry
from changewise.data_modules.manifests.paths import Locator, relative_path
from changewise.language.writing import visible
from changewise.records import SPLITS, Pair, Problem

#: What each fault is reported as: its kind, whether it is serious, and its message.
_FAULTS = {
    "clash": ("duplicate_id", True, "gives differing files, scenes or splits for {}. "
              "Give each pair an id of its own, and one split."),
    "lone": ("missing_partner", True, "lacks a before or after image for {}. Fill it in."),
    "half_cover": ("missing_partner", True, "has only one cover map for {}. Add the other."),
    "unknown": ("unknown_pair", True, "has text but no images for {}. "
                "Give each row its pair's id or its files."),
    "bare": ("unknown_pair", False, "names no images for {}, so that is left out. "
             "Fill in before and after, or remove the row."),
    "no_split": ("unknown_split", True, "leaves the split empty for {}. Fill it in."),
    "odd_split": ("unknown_split", True, "puts {} in the split {splits}, which is not train, val "
                  "or test. Correct it, or start the name of a further split with test_."),
    "blank": ("bad_entry", True, "has an empty caption, question or answer for {}. "
              "Fill it in, or remove it."),
    "question": ("duplicate_id", True, "repeats a question id in {}. Make them unique in a split."),
}  # fmt: skip


class Merger:
    """Collects entries, and the faults among them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._locator = Locator(path.parent)
        self._entries: dict[tuple[object, ...], Entry] = {}
        self._faults: dict[str, list[tuple[object, ...]]] = defaultdict(list)

    def add(self, entry: Entry, number: int) -> None:
        """Merge entries that share an id, or else their files. Extra splits may repeat a pair."""
        values = entry.values
        files = [values.get(name) for name in ("before", "after", "window")]
        identity = [values["id"]] if "id" in values else files if any(files) else [number]
        split = values.get("split")
        key = (None if split in SPLITS else split, *identity)
        known = self._entries.setdefault(key, entry)
        if known is entry:
            return
        if any(known.values.setdefault(name, value) != value for name, value in values.items()):
            self._faults["clash"].append(key)
            return
        # A table with a row a question tends to repeat the pair's caption on each.
        known.captions += [
            c for c in entry.captions if not entry.questions or c not in known.captions
        ]
        known.questions += entry.questions

    def finish(self) -> tuple[dict[str, list[Pair]], list[Problem]]:
        whole = {key: e for key, e in self._entries.items() if self._is_whole(key, e)}
        self._name([entry for entry in whole.values() if "id" not in entry.values])
        has_train = any(entry.values.get("split") == "train" for entry in whole.values())
        splits: dict[str, list[Pair]] = defaultdict(list)
        seen: set[tuple[str, str]] = set()
        for key, entry in whole.items():
            split, pair = entry.values.get("split", "train"), self._pair(entry)
            names = [(split, question.id) for question in pair.questions]
            texts = [c.text for c in pair.captions]
            texts += [text for q in pair.questions for text in (q.text, q.answer)]
            faults = {
                "blank": not all(map(visible, texts)),
                "no_split": has_train and "split" not in entry.values,
                "odd_split": not (entry.exact or split.partition("_")[0] in SPLITS),
                "half_cover": ("before_cover" in entry.values) != ("after_cover" in entry.values),
                "question": len(set(names)) < len(names) or not seen.isdisjoint(names),
            }
            for fault in (fault for fault, found in faults.items() if found):
                self._faults[fault].append(key)
            seen.update(names)
            splits[split].append(pair)
        return dict(splits), list(self._problems())

    def _is_whole(self, key: tuple[object, ...], entry: Entry) -> bool:
        dates = ("before" in entry.values) + ("after" in entry.values)
        if dates == 1 or (not dates and "mask" in entry.values):
            self._faults["lone"].append(key)
        elif not dates and (entry.captions or entry.questions):
            self._faults["unknown"].append(key)
        elif not dates and entry.values.keys() & {"id", *FILES}:
            self._faults["bare"].append(key)
        return dates == 2

    def _name(self, entries: Sequence[Entry]) -> None:
        """Name pairs that have no id after their files, as briefly as keeps them apart."""
        taken = {entry.values["id"] for entry in self._entries.values() if "id" in entry.values}
        namers: list[Callable[[Entry], str]] = [
            lambda entry: self._stem(entry, "before").rpartition("/")[2],
            lambda entry: self._stem(entry, "before"),
            lambda entry: "+".join(
                [self._stem(entry, "before"), self._stem(entry, "after")]
                + [str(number) for number in entry.values.get("window", ())]
            ),
        ]
        for namer in namers:
            names = [namer(entry) for entry in entries]
            if len(set(names) - taken) == len(names):
                break
        seen = Counter(taken)
        for entry, name in zip(entries, names, strict=True):
            seen[name] += 1
            entry.values["id"] = name if seen[name] == 1 else f"{name}+{seen[name]}"

    def _stem(self, entry: Entry, date: str) -> str:
        path = self._locator.find(entry.values[date], entry.exact)
        return relative_path(path, self._path.parent).removesuffix(PurePosixPath(path.name).suffix)

    def _pair(self, entry: Entry) -> Pair:
        values, name = entry.values, entry.values["id"]
        paths = {k: self._locator.find(values[k], entry.exact) for k in FILES if k in values}
        earlier, later = paths.get("before_cover"), paths.get("after_cover")
        questions = [
            question if question.id else replace(question, id=f"{name}/q{number}")
            for number, question in enumerate(entry.questions, start=1)
        ]
        return Pair(
            id=name,
            scene=values.get("scene", name),
            before=paths["before"],
            after=paths["after"],
            mask=paths.get("mask"),
            captions=tuple(entry.captions),
            questions=tuple(questions),
            cover=(earlier, later) if earlier and later else None,
            window=values.get("window"),
        )

    def _problems(self) -> Iterator[Problem]:
        for fault, keys in self._faults.items():
            kind, serious, message = _FAULTS[fault]
            names = list(dict.fromkeys(self._labels(keys)))
            pairs = () if fault in ("lone", "unknown", "bare") else tuple(names)
            splits = dict.fromkeys(repr(self._entries[key].values.get("split")) for key in keys)
            message = message.format(name_some(names), splits=name_some(splits))
            yield Problem(kind, f"{self._path} {message}", serious, pairs)

    def _labels(self, keys: Iterable[tuple[object, ...]]) -> Iterator[str]:
        for key in keys:
            values = self._entries[key].values
            given = (values[name] for name in ("id", *FILES) if name in values)
            yield next(given, f"entry {key[-1]}")
