"""The result of each pair is kept beside its truth, so it can be scored again with no model.

`predictions.jsonl` stores these results. Its first line has the format version and the classes, and
each further line has one pair or tile.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from changewise.errors import ChangewiseError, check_format_version
from changewise.files import write_text
from changewise.language.facts import MaskFacts
from changewise.records import Legend, Question

FORMAT_VERSION = 1
PREDICTIONS = "predictions.jsonl"


@dataclass
class Said:
    """A caption, and an answer to each of a pair's questions. Either may be absent."""

    caption: str | None = None
    answers: list[str] = field(default_factory=list)


@dataclass
class Result:
    """One pair, or one tile of the pair named by `pair`. What is not known stays empty.

    Confusion matrices have the truth in rows. `controls` holds the "majority" and "shuffled"
    texts. `identical_*` is what the model made of the first date against itself, and
    `swapped_caption` of the dates in reverse order. `scores` are any that the model gives itself.
    """

    id: str
    scene: str
    pair: str | None = None
    confusion: np.ndarray | None = None
    class_confusion: np.ndarray | None = None
    references: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    said: Said = field(default_factory=Said)
    controls: dict[str, Said] = field(default_factory=dict)
    true_facts: MaskFacts | None = None
    own_facts: MaskFacts | None = None
    identical_share: float | None = None
    identical_caption: str | None = None
    swapped_caption: str | None = None
    scores: dict[str, float | None] = field(default_factory=dict)
    #: The predicted mask and any class maps, (H, W, maps), where they are to be saved as images.
    maps: np.ndarray | None = None

    def to_json(self) -> str:
        plain = {key: value for key, value in asdict(self).items() if key != "scores" or value}
        del plain["maps"]
        return json.dumps(plain, default=np.ndarray.tolist, ensure_ascii=False)


@dataclass
class Results:
    """`notes` are the caveats that every score of these results must carry."""

    items: list[Result]
    legend: Legend | None = None
    notes: list[str] = field(default_factory=list)


def label_ids(results: Results) -> dict[str, str]:
    """A hash of the truth behind each task that is scored, whatever the pairs are called.

    A mask stands as its pair's count of pixels in each class, so tiling changes nothing.
    """
    truths: dict[str, list[Any]] = defaultdict(list)
    pixels: dict[tuple[str, str], Any] = defaultdict(int)
    for item in results.items:
        for task, matrix in (("mask", item.confusion), ("classes", item.class_confusion)):
            if matrix is not None:
                pixels[task, item.pair or item.id] += matrix.sum(axis=1)
        if item.references and item.said.caption is not None:
            truths["caption"].append(sorted(item.references))
        if item.questions and item.said.answers:
            truths["qa"].append(sorted((q.text, q.answer) for q in item.questions))
    for (task, _), counts in pixels.items():
        truths[task].append(counts.tolist())
    return {
        task: hashlib.sha256(json.dumps(sorted(found)).encode()).hexdigest()[:16]
        for task, found in sorted(truths.items())
    }


def write_results(path: Path, results: Results) -> None:
    legend = asdict(results.legend) if results.legend else None
    head = {"format_version": FORMAT_VERSION, "legend": legend, "notes": results.notes}
    lines = [json.dumps(head, ensure_ascii=False), *(item.to_json() for item in results.items)]
    write_text(path, "".join(f"{line}\n" for line in lines))


def read_results(path: Path) -> Results:
    """Read `predictions.jsonl`, given the file or the folder that holds it."""
    path = path / PREDICTIONS if path.is_dir() else path
    try:
        head, *lines = (json.loads(line) for line in path.read_bytes().splitlines() if line.strip())
        check_format_version(head.get("format_version"), FORMAT_VERSION, path)
        legend = head["legend"] and Legend(
            tuple(head["legend"]["names"]), head["legend"]["per_date"]
        )
        items = [parse_result(line, legend) for line in lines]
        if not items or len({item.id for item in items}) < len(items):
            raise ValueError("it must list one or more pairs, each once")
        return Results(items, legend, head["notes"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ChangewiseError(
            f"Cannot read {path}: {error}. Give a folder that `changewise evaluate` wrote."
        ) from error


def parse_result(line: Mapping[str, Any], legend: Legend | None) -> Result:
    sides = {"confusion": 2, "class_confusion": len(legend.names) if legend else 0}
    matrices = {k: np.array(line[k], np.int64).reshape(n, n) for k, n in sides.items() if line[k]}
    facts = {key: MaskFacts(**line[key]) for key in ("true_facts", "own_facts") if line[key]}
    return Result(
        **{
            **line,
            **matrices,
            **facts,
            "questions": [Question(**question) for question in line["questions"]],
            "said": Said(**line["said"]),
            "controls": {name: Said(**said) for name, said in line["controls"].items()},
        }
    )
