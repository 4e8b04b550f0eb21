"""`data=jl1` finds captions and questions in annotation files of these shapes.

- Files: JSON, JSON Lines, CSV or TSV. There may be one file, or one for each task, split or image,
  such as `captions/image_1.txt`. A `manifest.jsonl` is not read.
- Records: flat, nested by image, keyed by image or split, or as in LEVIR-CC, COCO and
  conversations.
- Texts: strings, objects such as `{text, score}`, `caption_1` to `caption_5`, `[question, answer]`,
  or parallel lists of `questions` and `answers`.
- The image: its name, any form of its path, `[A, B]`, the image parts of chat messages, or the
  number that ends its name.
- The split: from the image's path, or else a field, an enclosing key or the file's name or folder.
- A question's type: words such as YES/NO or WHERE, mapped to JL1's eight kinds, or else its
  wording.
- An `origin` field holds for all the texts of its record.

In a conversation, the reply to a plain request such as "Describe the changes." is a caption. A
narrower request is a question, because its reply leaves out the rest of the scene. A file name, key
or `type` that names the task overrules the wording. Wherever a guess could lose a text or put it on
the wrong pair, the run stops and says which key to set.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from changewise.data_modules.annotations import documents, summary
from changewise.data_modules.annotations.fields import Fields, infer_key
from changewise.data_modules.annotations.kinds import question_kind
from changewise.data_modules.annotations.references import PairIndex
from changewise.data_modules.annotations.scopes import scope_of_file
from changewise.data_modules.annotations.search import Search, Text
from changewise.data_modules.annotations.selection import select
from changewise.data_modules.files import folders
from changewise.errors import ChangewiseError, suggest
from changewise.records import SPLITS, Caption, Pair, Question, Task

#: Files or folders to read, which may be given for each split. None searches the root.
Locations = Sequence[Path] | Mapping[str, Sequence[Path]] | None


@dataclass(frozen=True, slots=True)
class Annotations:
    """The pairs with their texts, and an account of the reading for the caller to print."""

    splits: dict[str, list[Pair]]
    #: The field mapping, a sample and the counts.
    description: str
    warnings: tuple[str, ...]
    #: Every file that was read and the keys in them, for the message when a task has no text.
    files: list[str]
    keys: list[str]


def read_annotations(
    splits: Mapping[str, Sequence[Pair]],
    tasks: Collection[Task],
    root: Path,
    locations: Locations = None,
    fields: Fields | None = None,
    min_score: float | None = None,
) -> Annotations:
    """Give each pair the captions and questions found for it, as far as `tasks` needs them."""
    index, fields = PairIndex(splits), fields or Fields()
    by_file = {  # The user's folders may overlap.
        (split, search.file): search
        for split, path in _locations(root, locations)
        for search in _search(path, root, split, index, fields)
    }
    searches = list(by_file.values())
    seen = {name: key for search in searches for name, key in search.reader.seen.items()}
    keys = [name for name, key in seen.items() if "." not in name and not key.number]
    _check_overrides(fields, searches, keys)
    found = [text for search in searches for text in search.texts]
    qa_files = {text.file for text in found if text.task == "qa"}
    # Beside questions, a key such as `text` holds their context, never the dataset's captions.
    found = [text for text in found if not (text.doubtful and text.file in qa_files)]
    selections = {
        task: select([text for text in found if text.task == task], index, min_score, qa_files)
        for task in summary.NOUNS
        if task in tasks
    }
    texts: dict[str, list[Text]] = defaultdict(list)
    for selection in selections.values():
        for pair, text in selection.kept:
            texts[pair].append(text)
    return Annotations(
        splits={name: [_with_texts(p, texts[p.id]) for p in splits[name]] for name in splits},
        description="\n".join(summary.describe(searches, selections)),
        warnings=tuple(summary.warnings(searches, selections)),
        files=[search.file.name for search in searches],
        keys=keys,
    )


def _locations(root: Path, locations: Locations) -> Iterator[tuple[str | None, Path]]:
    """Each file or folder to read, with the split that the user gave it."""
    if locations is None:
        yield None, root
        return
    by_split = locations.items() if isinstance(locations, Mapping) else [(None, locations)]
    for split, paths in by_split:
        if split is not None and split not in SPLITS:
            advice = suggest(split, SPLITS)
            raise ChangewiseError(f"data.annotations names the split {split}. {advice}")
        for given in dict.fromkeys(paths):
            places = dict.fromkeys((root / given.expanduser(), given.expanduser().absolute()))
            if not (path := next(filter(Path.exists, places), None)):
                raise ChangewiseError(
                    f"data.annotations names {given}, but there is no "
                    f"{' and no '.join(map(str, places))}. "
                    "Correct the path, or set data.annotations=null to search data.root."
                )
            yield split, path


def _search(
    top: Path, root: Path, split: str | None, index: PairIndex, fields: Fields
) -> Iterator[Search]:
    """Read a file, or a folder's files but for those whose names say that they hold no texts."""
    # The names below `base` may tell the split, the task or the pair.
    base = root if top.is_relative_to(root) else top.parent
    base = base.parent if base.name.lower() in folders.SPLIT_NAMES else base
    below = folders.walk(top, depth=folders.MAX_DEPTH + 1)
    listed = [path for folder in below for path in folders.list_files(folder, documents.SUFFIXES)]
    for path in listed if top.is_dir() else [top]:
        scope = scope_of_file(path.relative_to(base), index)
        is_notes = path.suffix.lower() == ".txt" and scope.task is None
        is_log = infer_key(path.stem).role == "ignored" and not scope.image
        # A manifest repeats the texts, or has made-up ones.
        if path != top and (is_notes or is_log or path.name == folders.MANIFEST_NAME):
            continue
        try:
            content = documents.load(path, fields, blanks=True)
        except ChangewiseError as error:
            raise ChangewiseError(f"{error} If it holds no annotations, move it away.") from error
        search = Search(path, index, fields)
        search.visit(content, scope)
        for text in search.texts if split else ():
            image = text.scope.image and text.scope.image._replace(split=None)
            text.scope = text.scope._replace(split=split, image=image)
        yield search


def _check_overrides(fields: Fields, searches: Sequence[Search], keys: list[str]) -> None:
    """An override that matches nothing would otherwise switch its field off unnoticed."""
    readers = [search.reader for search in searches]
    present = {key.role for reader in readers for key in reader.seen.values()}
    matched = {role for reader in readers for role in reader.used}
    matched |= present & {"image", "caption", "question", "answer"}
    for role, chosen in fields:
        if chosen and present and role not in matched:
            raise ChangewiseError(
                f"data.fields.{role}={','.join(chosen)} finds no {role} in any annotation file. "
                f"{suggest(chosen[0], keys[:40])}"
            )


def _with_texts(pair: Pair, texts: Sequence[Text]) -> Pair:
    captions = [Caption(text.text, text.scope.origin) for text in texts if text.task == "caption"]
    questions = [
        Question(
            id=f"{pair.id}/q{number}",
            text=text.text,
            answer=text.answer,
            kind=question_kind(text.scope.kind, text.text),
            origin=text.scope.origin,
        )
        for number, text in enumerate((text for text in texts if text.task == "qa"), start=1)
    ]
    return replace(pair, captions=tuple(captions), questions=tuple(questions))
