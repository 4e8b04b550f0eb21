"""A file of texts may be `{id: text}`, COCO results, JSON Lines, CSV or TSV.

Every form becomes records with an id, and one column is then chosen for the whole file. A results
file often holds the truth beside the model's text. If the choice is not certain, the command stops
and asks for `--column`.

The id is in `id`, `image_id` or `question_id`. The model's text is in a column such as
`prediction`, `pred` or `predicted_answer`, or else in `caption`, `answer`, `response`, `output` or
`text`. Among references, `ground_truth`, `gt`, `gt_answer` and `correct_answer` come first. One
results file can therefore serve as both files.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from changewise.data_modules.annotations import Fields, documents
from changewise.data_modules.files.folders import IMAGE_SUFFIXES, name_some
from changewise.data_modules.layouts.names import squeeze
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS
from changewise.errors import ChangewiseError, suggest
from changewise.language.writing import tidy
from changewise.records import Task

Record = dict[str, Any]
#: Each id with its texts, in the file's order and with any repeats.
Rows = list[tuple[str, list[str]]]

#: Column names are compared without case or punctuation. Lists have the likeliest first.
_IMAGE = "imageid imgid pairid filename file image img imagename imagepath pair"
ID_COLUMNS: dict[Task, list[str]] = {
    "caption": f"{_IMAGE} id name index".split(),
    "qa": ["questionid", "qid", "id", "index"],
}
#: These hold the truth in one file, and the model's text in another.
_TEXT_COLUMNS: dict[Task, list[str]] = {
    "caption": ["caption", "captions", "sentence", "output", "response", "text"],
    "qa": ["answer", "answers", "output", "response", "text"],
}
_PREDICTION = re.compile(r"(?:pred(?:ict(?:ed|ion)?)?|hypothesis)(?:answer|caption)?s?")
_TRUTH = re.compile(
    r"(?:gt|groundtruth|truth|gold|reference|(?:true|correct|ref)(?=an|cap))(?:answer|caption)?s?"
)
#: Beside a caption or an answer, these may be its truth or only say something about it.
_MAYBE_TRUTH = {
    "caption": ["target"],
    "qa": ["reference", "label", "target", "expected", "solution"],
}
#: What else a model's records hold. Any other column could be its text.
_METADATA = re.compile(
    r".*(?:id|path|name|type|category|score|time)|options|choices|(?:question|prompt|query|image"
    r"|instruction|img|file|pair|index|before|after|split|kind|confidence|metadata|label|target"
    r"|remark|note|comment|info|license|config|arg|metric)s?"
)
_WRAPPERS = ("predictions", "references", "results", "annotations", "data", "answers", "captions")
_FORMS: dict[Task, str] = {
    "caption": "{id: caption}, or records with image_id and caption",
    "qa": "{question id: answer}, or records with question_id and answer",
}


def read_predictions(path: Path, task: Task, column: str | None) -> list[tuple[str, str]]:
    """A model's text for each id. `column` is the user's name for where that is."""
    ids, records = _load(path, task, _TRUTH, column)
    rows = _rows(path, task, ids, records, _prediction_column(path, task, records, column))
    if several := [name for name, texts in rows if len(texts) > 1]:
        raise ChangewiseError(
            f"{path} has several texts for {name_some(several)}. Keep one prediction for each, "
            "and give the predictions before the references."
        )
    return [(name, "".join(texts)) for name, texts in rows]


def read_truths(path: Path, task: Task) -> Rows:
    """Reference texts. A model's text that stands beside them is passed over."""
    ids, records = _load(path, task, _PREDICTION)
    predicted = (name for name in _columns(records) if _PREDICTION.fullmatch(name))
    return _rows(path, task, ids, records, truth_column(path, task, records) or next(predicted, ""))


def truth_column(path: Path, task: Task, records: Sequence[Record]) -> str | None:
    """The column of the references: the one whose name says so, or else the usual one."""
    columns, other_task = _columns(records), "caption" if task == "qa" else "answer"
    maybe = [name for name in _MAYBE_TRUTH[task] if name in columns]
    for name in columns:
        if _TRUTH.fullmatch(name) and name not in maybe and other_task not in name:
            return columns[name]
    usual = [name for name in _TEXT_COLUMNS[task] if name in columns][:1]
    if maybe and usual and usual[0] in ("output", "response", "text"):
        usual = []
    found = [columns[name] for name in usual + maybe]
    if len(found) > 1:
        raise ChangewiseError(
            f"{path} has {name_some(found)}, and nothing says which is the truth. "
            "Keep only that one, or rename it to ground_truth."
        )
    return found[0] if found else None


def is_model_column(name: str, task: Task) -> bool:
    """Whether a model's text could stand under this name."""
    return squeeze(name) in _TEXT_COLUMNS[task] or bool(_PREDICTION.fullmatch(squeeze(name)))


def as_text(value: Any) -> str:
    """Spell a scalar as the model meant it. Null and NaN are how tools write an empty text."""
    if isinstance(value, list | dict):
        raise ValueError(f"{str(value)[:40]} is not text")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:
        return ""
    text = tidy(value) if isinstance(value, str) else str(value).removesuffix(".0")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"{text[:40]!r}... is over {MAX_TEXT_CHARACTERS:,} characters long")
    return text


def _prediction_column(path: Path, task: Task, records: list[Record], chosen: str | None) -> str:
    columns = _columns(records)
    if chosen:
        if squeeze(chosen) not in columns:
            raise ChangewiseError(f"{path} has no {chosen}. {suggest(chosen, columns.values())}")
        return chosen
    found = [columns[name] for name in columns if _PREDICTION.fullmatch(name)]
    if not found and any(name in columns for name in _TEXT_COLUMNS[task]):
        found = _candidates(columns.values(), _TRUTH)
        found += _nested_replies(records, task, found)
    if len(found) > 1:
        raise ChangewiseError(
            f"{path} has {name_some(found)}, and nothing says which is the model's text. "
            "Keep only that one, or name it with --column NAME."
        )
    return found[0] if found else ""


def _nested_replies(records: list[Record], task: Task, found: list[str]) -> list[str]:
    """Further columns with a reply inside them, as a chat server's `choices` have."""

    def has_reply(value: Any) -> bool:
        inner = value[0] if isinstance(value, list) and value else value
        names = inner.keys() - {"text"} if isinstance(inner, dict) else ()
        return any(name == "message" or is_model_column(name, task) for name in names)

    cells = (cell for record in records for cell in record.items())
    names = (name for name, value in cells if has_reply(value) and name not in found)
    return [name for name in dict.fromkeys(names) if not _TRUTH.fullmatch(squeeze(name))]


def _columns(records: Iterable[Record]) -> dict[str, str]:
    """The columns that are not of image files, each under its name for comparing."""
    cells = (cell for record in records for cell in record.items())
    names = (name for name, value in cells if not str(value).lower().endswith(IMAGE_SUFFIXES))
    return {squeeze(name): name for name in dict.fromkeys(names)}


def _candidates(names: Iterable[str], other_side: re.Pattern[str]) -> list[str]:
    """The names that could hold the texts, where `other_side` names those that are not wanted."""
    skipped = (other_side, _METADATA)
    return [name for name in names if not any(skip.fullmatch(squeeze(name)) for skip in skipped)]


def _load(
    path: Path, task: Task, other_side: re.Pattern[str], column: str | None = None
) -> tuple[list[Any], list[Record]]:
    """The id of each record, and the records."""

    def is_text(name: str) -> bool:
        is_truth = bool(_TRUTH.fullmatch(squeeze(name)))
        return is_truth or is_model_column(name, task) or name == column

    if path.is_dir():
        raise _refusal(path, task, "is a folder")
    id_columns = ID_COLUMNS[task]
    # Blanks are kept, since a column with no text at all may still be the model's.
    content = documents.load(path, Fields(), lambda n: is_text(n) or squeeze(n) in id_columns, True)
    records = _unwrapped(path, task, content, other_side)
    if not all(isinstance(record, dict) for record in records):
        raise _refusal(path, task, "has entries with no ids")
    if not (names := {squeeze(name): name for record in records for name in record}):
        raise _refusal(path, task, "is empty")
    if key := next((name for name in id_columns if name in names), None):
        return [_cell(record, key) for record in records], records
    is_mapping = len(records) == 1 or all(len(record) == 1 for record in records)
    if not is_mapping or any(map(is_text, names.values())):
        raise _refusal(path, task, f"has no id among the keys {name_some(names.values())}")
    entries = [(key, one) for r in records for key, value in r.items() for one in _records(value)]
    return [key for key, _ in entries], [record for _, record in entries]


def _unwrapped(path: Path, task: Task, content: Any, other_side: re.Pattern[str]) -> list[Any]:
    """Open a wrapper such as {"results": [...]} or {"predictions": {...}}."""
    if not isinstance(content, dict):
        return _listed(content)
    parts = [n for n in _candidates(content, other_side) if isinstance(content[n], list | dict)]
    wrappers = [name for name in parts if squeeze(name) in _WRAPPERS and _is_nested(content[name])]
    if not wrappers:
        return [content]
    inside = content[wrappers[0]]
    rivals = [name for name in parts if name in wrappers or len(content[name]) == len(inside)]
    if len(rivals) > 1:
        raise _refusal(path, task, f"could have the texts in any of {name_some(rivals)}")
    return _unwrapped(path, task, inside, other_side)


def _rows(path: Path, task: Task, ids: list[Any], records: list[Record], column: str) -> Rows:
    if not column:
        names = name_some(dict.fromkeys(name for record in records for name in record))
        raise _refusal(path, task, f"has ids, but no text is among the keys {names}")
    rows = []
    for number, (key, record) in enumerate(zip(ids, records, strict=True), start=1):
        if key in (None, ""):
            raise _refusal(path, task, f"has no id in record {number}")
        try:
            rows.append((as_text(key), list(map(as_text, _listed(_cell(record, column))))))
        except ValueError as error:
            raise _refusal(path, task, f"has a fault in record {number}: {error}") from error
    return rows


def _records(value: Any) -> list[Record]:
    """What stands under an id: texts, a record, or pycocoevalcap's list of records."""
    return _listed(value) if _is_nested(value) else [{"text": value}]


def _is_nested(value: Any) -> bool:
    return bool(_listed(value)) and all(isinstance(item, dict) for item in _listed(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _cell(record: Record, column: str) -> Any:
    return {squeeze(name): value for name, value in record.items()}.get(squeeze(column))


def _refusal(path: Path, task: Task, cause: str) -> ChangewiseError:
    return ChangewiseError(f"{path} {cause}. Give a file that holds {_FORMS[task]}.")
