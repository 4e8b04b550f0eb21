"""Reading reference captions and questions from any annotation file, without its images."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.annotations.fields import infer_key
from changewise.data_modules.files import folders
from changewise.data_modules.manifests.table import read_manifest
from changewise.data_modules.readers import c3_bench, cdvqa, conversations, levir_cc, rscc, rsrcc
from changewise.errors import ChangewiseError
from changewise.evaluation.free_form import UNSPLIT, bare_pair, search_file
from changewise.evaluation.text_tables import read_truths
from changewise.records import Caption, Corpus, Pair, Problem, Question, Task

_CDVQA = re.compile(r"(train|val|test2?)_(?:images|questions|answers)\.json", re.IGNORECASE)
#: What the start of a file holds, for each reader that needs no images.
_SIGNS: dict[ModuleType, tuple[str, ...]] = {
    c3_bench: ('"image_t0_path"',),
    rscc: ('"pre_image"', '"change_caption"'),
    levir_cc: ('"filename"', '"filepath"', '"sentences"', '"raw"'),
    conversations: (r'"conversations"|"image_a"', r'"images?"\s*:\s*\[\s*"|"image_b"'),
    rsrcc: (r"before(?:_file_name)?\b", r"\*\*answer:"),
}
_OPTION = re.compile(r"\(?[A-H](?:[).](?: .*)?)?")
#: Stands in for a question whose text is unknown, so that its answers are read as a choice.
_SOME_CHOICE = "Which option: (A), (B) or another?"


def read_references(path: Path, task: Task, split: str | None) -> Corpus:
    """The pairs that have texts for `task`, by split. Those of no split are under `UNSPLIT`."""
    if not path.exists():
        raise ChangewiseError(f"{path} does not exist. Give the file that holds the references.")
    corpus = _read_known(path, task, split) or _read_other(path, task, split)
    if serious := [problem.message for problem in corpus.problems if _spoils_text(problem)]:
        raise ChangewiseError("\n".join(serious))
    if not (splits := _with_text(corpus, task)):
        noun = "captions" if task == "caption" else "questions with answers"
        causes = [problem.message for problem in corpus.problems]
        raise ChangewiseError("\n".join([f"{path} holds no {noun}. Give another file.", *causes]))
    return replace(corpus, splits=splits)


def split_in(name: str) -> str | None:
    """The split that an id such as test/7 or data/val/A/7.png shows in its folders."""
    parents = re.split(r"[\\/]+", name.lower())[-3:-1]
    return next(filter(None, map(folders.SPLIT_NAMES.get, reversed(parents))), None)


def _spoils_text(problem: Problem) -> bool:
    return problem.serious and problem.kind not in ("missing_partner", "missing_file")


def _with_text(corpus: Corpus, task: Task) -> dict[str, list[Pair]]:
    splits = {
        name: [pair for pair in pairs if (pair.captions if task == "caption" else pair.questions)]
        for name, pairs in corpus.splits.items()
    }
    return {name: pairs for name, pairs in splits.items() if pairs}


def _read_known(path: Path, task: Task, split: str | None) -> Corpus | None:
    if path.is_dir():
        return _read_folder(path, task)
    if named := _CDVQA.fullmatch(path.name):
        return _only(_read_with(cdvqa, path, task), split or named[1].lower())
    start = documents.read_text(path)[: 2**14].lower()
    for reader, signs in _SIGNS.items():
        if all(re.search(sign, start) for sign in signs):
            return _read_with(reader, path, task)
    return None


def _read_folder(folder: Path, task: Task) -> Corpus:
    """The two datasets whose annotations are several files."""
    files = [f for below in folders.walk(folder, depth=1) for f in folders.list_files(below, ("",))]
    if any(_CDVQA.fullmatch(file.name) for file in files):
        return _read_with(cdvqa, folder, task)
    if any(file.name.lower() == "metadata.csv" for file in files):
        return _read_with(rsrcc, folder, task)
    found = folders.name_some([f for f in files if f.name.lower().endswith(documents.SUFFIXES)])
    raise ChangewiseError(
        f"{folder} is a folder. Give the annotation file{f', perhaps {found}' if found else ''}."
    )


def _only(corpus: Corpus, split: str) -> Corpus:
    """CDVQA's ids restart in each split, so they cannot tell which one is meant."""
    if split not in corpus.splits:
        return corpus
    return replace(corpus, splits={s: p for s, p in corpus.splits.items() if s in (split, "train")})


def _read_with(reader: ModuleType, path: Path, task: Task) -> Corpus:
    unused = dict.fromkeys(("homepage", "download", "images", "domain"))
    config = reader.Config.model_construct(name=path.stem, root=path, masks=False, **unused)
    return reader.read(config, [task])


def _read_other(path: Path, task: Task, split: str | None) -> Corpus:
    content = documents.load(path, Fields(), blanks=True)
    if not _is_mapping(content):
        if (listed := _as_manifest(path)) and _with_text(listed, task):
            return listed
        found = search_file(path, content, task)
        if _with_text(found, task) or found.problems:
            return found
    return _from_table(path, read_truths(path, task), task, split)


def _is_mapping(content: object) -> bool:
    """Whether this is {id: texts}, whose keys need not look like the names of images."""
    if not isinstance(content, dict) or any(infer_key(k).role == "caption" for k in content):
        return False
    cells = (cell for v in content.values() for cell in (v if isinstance(v, list) else [v]))
    return not any(isinstance(cell, list | dict) for cell in cells)


def _as_manifest(path: Path) -> Corpus | None:
    try:
        listing = read_manifest(path)
    except ChangewiseError:
        return None
    splits = listing.splits if listing.has_splits else {UNSPLIT: listing.pairs}
    return Corpus(path.stem, splits, problems=tuple(p for p in listing.problems if p.serious))


def _from_table(
    path: Path, rows: Iterable[tuple[str, list[str]]], task: Task, split: str | None
) -> Corpus:
    texts: dict[str, list[str]] = defaultdict(list)
    for name, given in rows:
        texts[name] += filter(None, given)
    if empty := [name for name, given in texts.items() if not given]:
        raise ChangewiseError(f"{path} has no text for {folders.name_some(empty)}. Fill them in.")
    if task == "qa" and (several := [name for name in texts if len(set(texts[name])) > 1]):
        raise ChangewiseError(
            f"{path} has duplicate answers for {folders.name_some(several)}. Keep one of each."
        )
    splits: dict[str, list[Pair]] = defaultdict(list)
    for name, given in texts.items():
        pair = bare_pair(name)
        if task == "caption":
            pair = replace(pair, captions=tuple(map(Caption, given)))
        else:
            pair = replace(pair, questions=(_unknown_question(name, given[0]),))
        # Such a file is one set, unless the user asks for a split that its ids show.
        shown = split_in(name) or folders.SPLIT_NAMES.get(name.lower().partition("_")[0])
        splits[shown if split and shown else UNSPLIT].append(pair)
    return Corpus(path.stem, splits)


def _unknown_question(name: str, answer: str) -> Question:
    if _OPTION.fullmatch(answer):
        return Question(name, _SOME_CHOICE, answer, "choice")
    return Question(name, "", answer)
