"""The model card: a model folder's README, in the form that the Hugging Face hub reads."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from changewise import __version__
from changewise.models.blueprint import Blueprint
from changewise.models.configs import is_built_in
from changewise.models.pretrained import pretrained_sources
from changewise.reports.tables import score_tables

_OUTPUTS = {"mask": "a change mask", "caption": "a caption", "qa": "answers to questions"}
_TAGS = {"mask": "change-detection", "caption": "image-captioning", "qa": "question-answering"}
_LIMITS = """## Limits

Expect lower accuracy on other sensors, resolutions, places and kinds of change. The two dates must
be registered to each other. Generated text can be fluent and wrong, so take figures from the mask.
The base models and the training data keep their own terms."""


def model_card(
    plan: Blueprint,
    trained_on: Mapping[str, Any],
    decoding: Mapping[str, Any],
    summary: Mapping[str, Any] | None,
) -> str:
    """`summary` is what `metrics.json` holds for these weights."""
    config = plan.config
    bases = [source.name for source in pretrained_sources(config).values()]
    about = {
        "library_name": "changewise",
        "tags": ["remote-sensing", *(_TAGS[task] for task in config.tasks)],
        "base_model": [name for name in bases if not Path(name).is_absolute()],
    }
    subject = trained_on.get("data", {}).get("subject") or "change"
    question = json.dumps(f"Where is the {subject}?")
    asked = f", questions=[{question}]" if "qa" in config.tasks else ""
    sections = [
        f"---\n{yaml.safe_dump({key: value for key, value in about.items() if value})}---",
        "# Change model for before/after images",
        f"Trained with changewise {__version__}.",
        '```python\nimport changewise\n\nmodel = changewise.load("FOLDER_OR_HUB_ID")\n'
        f'result = model.predict("before.tif", "after.tif"{asked})\n```',
        _table(["Property", "Value"], list(_properties(plan, trained_on, decoding))),
        *(_scores(summary) if summary else ()),
        _LIMITS,
    ]
    return "\n\n".join(sections) + "\n"


def _properties(
    plan: Blueprint, trained_on: Mapping[str, Any], decoding: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    data = trained_on.get("data", {})
    yield "Architecture", plan.config.architecture
    if not is_built_in(plan.config):
        yield "Needs on PYTHONPATH", f"changewise_{plan.config.architecture}.py"
    yield "Outputs", ", ".join(_OUTPUTS[task] for task in plan.config.tasks)
    if plan.legend:
        yield "Classes", ", ".join(plan.legend.names)
    if start := trained_on.get("start"):
        yield "Started from", start
    for part, source in pretrained_sources(plan.config).items():
        name = Path(source.name).name if Path(source.name).is_absolute() else source.name
        yield f"Base model ({part})", f"{name} at {source.revision}" if source.revision else name
    for dataset in filter(None, [data, *trained_on.get("mix", {}).values()]):
        yield "Training data", dataset["name"]
    chosen = f" (a file's bands {', '.join(map(str, data['bands']))})" if data.get("bands") else ""
    yield "Bands", f"{len(plan.normalisation.mean)}{chosen}"
    yield "Value range", "{:g} to {:g}".format(*data.get("value_range") or (0, 255))
    if data.get("nodata") is not None:
        yield "Nodata", f"{data['nodata']:g}"
    if "mask" in plan.config.tasks:
        yield "Threshold", f"{decoding['threshold']:g}"
        if decoding["views"] > 1:
            yield "Flips and turns averaged", str(decoding["views"])
    if plan.imagery:
        metres = plan.imagery.resolution
        yield "Training images", f"up to {plan.imagery.side} px a side"
        yield "Resolution", f"{metres:.3g} m a pixel" if metres else "not known"


def _scores(summary: Mapping[str, Any]) -> Iterator[str]:
    yield "## Scores"
    yield (
        f"On {summary['pairs']:,} validation pairs, from 0 to 100. The weights were chosen on "
        "validation pairs, so these are not test scores."
    )
    for table in score_tables(summary["metrics"], summary["intervals"]):
        if table.main:
            yield f"### {table.title}\n\n{_table(table.headers, table.rows)}"
    if summary["notes"]:
        yield "\n".join(f"- {_plain(note)}" for note in summary["notes"])


def _table(headers: Any, rows: Any) -> str:
    lines = [map(_plain, headers), ["---"] * len(headers), *(map(_plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _plain(text: str) -> str:
    return re.sub(r"([\\`*\[<|&]|\b_|_\b)", r"\\\1", " ".join(text.split()))
