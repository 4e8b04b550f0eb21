"""Reading reference captions and questions from any annotation file, without its images."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.annotations.fields import infer_key
from changewise.data_modules.files import folders
from changewise.data_modules.manifests.table import read_manifest
from changewise.data_modules.readers import c3_bench, cdvqa, conversations, levir_cc, rscc, rsrcc
from changewise.errors import ChangewiseError
from changewise.evaluation.files.free_form import UNSPLIT, bare_pair, search_file
from changewise.evaluation.files.ids import split_in
from changewise.evaluation.files.tables import read_truths
from changewise.records import Caption, Corpus, Pair, Question, Task

_CDVQA = re.compile(r"(train|val|test2?)_(?:images|questions|answers)\.json", re.IGNORECASE)
#: What the start of a file holds, for each reader that needs no images.
_SIGNATURES: dict[ModuleType, tuple[str, ...]] = {
    c3_bench: ('"image_t0_path"',),
    rscc: ('"pre_image"', '"change_caption"'),
    levir_cc: ('"filename"', '"filepath"', '"sentences"', '"raw"'),
    conversations: (r'"conversations"|"image_a"', r'"images?"\s*:\s*\[\s*"|"image_b"'),
    rsrcc: (r"before(?:_file_name)?\b", r"\*\*answer:"),
}
_IMAGE_PROBLEMS = ("missing_partner", "missing_file")
_OPTION = re.compile(r"\(?[A-H](?:[).](?: .*)?)?")
#: Stands in for a question whose text is unknown, so that its answers are read as a choice.
_SOME_CHOICE = "Which option: (A), (B) or another?"


def read_references(path: Path, task: Task, split: str | None) -> Corpus:
    """The pairs that have texts for `task`, by split. Those of no split are under `UNSPLIT`."""
    if not path.exists():
        raise ChangewiseError(f"{path} does not exist. Give the file that holds the references.")
    corpus = _read_dataset(path, task, split) or _read_other(path, task, split)
    serious = [problem for problem in corpus.problems if problem.serious]
    if faults := [problem.message for problem in serious if problem.kind not in _IMAGE_PROBLEMS]:
        raise ChangewiseError("\n".join(faults))
    if not (splits := _with_text(corpus.splits, task)):
        noun = "captions" if task == "caption" else "questions with answers"
        causes = [problem.message for problem in corpus.problems]
        raise ChangewiseError("\n".join([f"{path} holds no {noun}. Give another file.", *causes]))
    return replace(corpus, splits=splits)


def coco_names(path: Path) -> dict[str, Any]:
    """The file name of each number in the references' list of images, if they have one."""
    content = documents.load(path, Fields()) if path.is_file() else None
    images = content.get("images") if isinstance(content, dict) else None
    return {
        str(image.get("id", image.get("imgid"))): image.get("file_name", image.get("filename"))
        for image in (images if isinstance(images, list) else ())
        if isinstance(image, dict)
    }


def _with_text(splits: dict[str, list[Pair]], task: Task) -> dict[str, list[Pair]]:
    kept = {
        name: [pair for pair in pairs if (pair.captions if task == "caption" else pair.questions)]
        for name, pairs in splits.items()
    }
    return {name: pairs for name, pairs in kept.items() if pairs}


def _read_dataset(path: Path, task: Task, split: str | None) -> Corpus | None:
    """A published dataset's annotations, by the reader that training uses."""
    if not (reader := _reader_of(path)):
        return None
    unused = dict.fromkeys(("homepage", "download", "images", "domain"))
    config = reader.Config.model_construct(name=path.stem, root=path, masks=False, **unused)
    corpus = reader.read(config, [task])
    # CDVQA's ids restart in each split, so the file's name tells which one is meant.
    named = _CDVQA.fullmatch(path.name)
    if named and (meant := split or named[1].lower()) in corpus.splits:
        kept = {name: pairs for name, pairs in corpus.splits.items() if name in (meant, "train")}
        return replace(corpus, splits=kept)
    return corpus


def _reader_of(path: Path) -> ModuleType | None:
    if _CDVQA.fullmatch(path.name):
        return cdvqa
    if path.suffix.lower() == ".xlsx":
        return None
    if not path.is_dir():
        start = documents.read_text(path)[: 2**14].lower()
        fitting = (r for r, signs in _SIGNATURES.items() if all(re.search(s, start) for s in signs))
        return next(fitting, None)
    # Two datasets have several annotation files, and may be named by their folder.
    files = [f for below in folders.walk(path, depth=1) for f in folders.list_files(below, ("",))]
    if any(_CDVQA.fullmatch(file.name) for file in files):
        return cdvqa
    if any(file.name.lower() == "metadata.csv" for file in files):
        return rsrcc
    found = folders.name_some([f for f in files if f.name.lower().endswith(documents.SUFFIXES)])
    raise ChangewiseError(
        f"{path} is a folder. Give the annotation file{f', perhaps {found}' if found else ''}."
    )


def _read_other(path: Path, task: Task, split: str | None) -> Corpus:
    """A manifest, else a file that names its images in some way, else a table of ids and texts."""
    content = documents.load(path, Fields(), blanks=True)
    if not _is_mapping(content):
        with suppress(ChangewiseError):
            listing = read_manifest(path)
            splits = listing.splits if listing.has_splits else {UNSPLIT: listing.pairs}
            if _with_text(splits, task):
                return Corpus(path.stem, splits, problems=tuple(listing.problems))
        found = search_file(path, content, task)
        if found.splits or found.problems:
            return found
    return _read_table(path, task, split)


def _is_mapping(content: object) -> bool:
    """Whether this is {id: texts}, whose keys need not look like the names of images."""
    if not isinstance(content, dict) or any(infer_key(k).role == "caption" for k in content):
        return False
    cells = (cell for v in content.values() for cell in (v if isinstance(v, list) else [v]))
    return not any(isinstance(cell, list | dict) for cell in cells)


def _read_table(path: Path, task: Task, split: str | None) -> Corpus:
    texts: dict[str, list[str]] = defaultdict(list)
    for name, given in read_truths(path, task):
        texts[name] += filter(None, given)
    if empty := [name for name, given in texts.items() if not given]:
        raise ChangewiseError(f"{path} has no text for {folders.name_some(empty)}. Fill them in.")
    if task == "qa" and (several := [name for name in texts if len(set(texts[name])) > 1]):
        raise ChangewiseError(
            f"{path} has duplicate answers for {folders.name_some(several)}. Keep one of each."
        )
    splits: dict[str, list[Pair]] = defaultdict(list)
    for name, given in texts.items():
        if task == "caption":
            pair = bare_pair(name, captions=map(Caption, given))
        elif _OPTION.fullmatch(given[0]):
            pair = bare_pair(name, questions=[Question(name, _SOME_CHOICE, given[0], "choice")])
        else:
            pair = bare_pair(name, questions=[Question(name, "", given[0])])
        # Such a file is one set, unless the user asks for a split that its ids show.
        shown = split_in(name) or folders.SPLIT_NAMES.get(name.lower().partition("_")[0])
        splits[shown if split and shown else UNSPLIT].append(pair)
    return Corpus(path.stem, splits)
