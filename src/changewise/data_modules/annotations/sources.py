"""Choosing the files to read: the ones the user names, or whatever a search of the root finds."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from changewise.data_modules.annotations import documents
from changewise.data_modules.annotations.fields import Fields, infer_key
from changewise.data_modules.annotations.references import PairIndex
from changewise.data_modules.annotations.scopes import scope_of_file
from changewise.data_modules.annotations.search import Search
from changewise.data_modules.files import folders
from changewise.errors import ChangewiseError, suggest

Paths = Path | Sequence[Path]
#: Files or folders to read, which may be given for each split. None searches the root.
Locations = Paths | Mapping[str, Paths] | None


class TextFile(NamedTuple):
    path: Path
    #: The part of the path whose names may tell the split, the task or the pair.
    name: PurePath
    named_by_user: bool = False
    split: str | None = None


def find_sources(root: Path, locations: Locations) -> list[TextFile]:
    if locations is None:
        return list(_search_folder(root, root))
    by_split = locations.items() if isinstance(locations, Mapping) else [(None, locations)]
    sources = []
    for split, paths in by_split:
        if split is not None and split not in folders.SPLIT_NAMES.values():
            advice = suggest(split, set(folders.SPLIT_NAMES.values()))
            raise ChangewiseError(f"data.annotations names the split {split}. {advice}")
        for given in [paths] if isinstance(paths, Path) else paths:
            sources += [source._replace(split=split) for source in _named(root, given)]
    return list(dict.fromkeys(sources))


def search_source(source: TextFile, index: PairIndex, fields: Fields) -> Search:
    """Find one file's texts, unless its name says that it is about something else."""
    search, scope = Search(source.path, index, fields), scope_of_file(source.name, index)
    key = infer_key(source.name.stem)
    is_notes = source.path.suffix.lower() == ".txt" and scope.task is None
    if not source.named_by_user and (is_notes or (key.role == "aside" and not scope.image)):
        return search
    try:
        content = documents.load(source.path, fields, blanks=True)
    except ChangewiseError as error:
        raise ChangewiseError(f"{error} If it holds no annotations, move it away.") from error
    search.visit(content, scope)
    if source.split:
        for text in search.texts:
            image = text.scope.image and text.scope.image._replace(split=None)
            text.scope = text.scope._replace(split=source.split, image=image)
    return search


def _named(root: Path, given: Path) -> list[TextFile]:
    places = dict.fromkeys((root / given.expanduser(), given.expanduser().absolute()))
    path = next((place for place in places if place.exists()), None)
    if path is None:
        raise ChangewiseError(
            f"data.annotations names {given}, but there is no {' and no '.join(map(str, places))}. "
            "Correct the path, or set data.annotations=null to search data.root."
        )
    base = root if path.is_relative_to(root) else path.parent
    if path.is_dir():
        return list(_search_folder(path, base))
    if base != root and base.name.lower() in folders.SPLIT_NAMES:
        base = base.parent
    return [TextFile(path, path.relative_to(base), named_by_user=True)]


def _search_folder(top: Path, base: Path) -> Iterator[TextFile]:
    if base.name.lower() in folders.SPLIT_NAMES:
        base = base.parent
    for folder in folders.walk(top, depth=folders.MAX_DEPTH + 1):
        for path in folders.list_files(folder, documents.SUFFIXES):
            if path.name != folders.MANIFEST_NAME:  # It repeats the texts, or has made-up ones.
                yield TextFile(path, path.relative_to(base))
