"""From a job's texts and a person's decisions to the dataset, its records and its summary."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from changewise.data_modules.manifests.table import origin_notes, read_manifest, write_manifest
from changewise.files import write_json
from changewise.records import Caption, Pair, Question
from changewise.reports.annotation import write_annotation_report
from changewise.tools.annotation.folder import Folder, Job, read_lines, write_lines
from changewise.tools.annotation.summary import summarise
from changewise.tools.annotation.texts import FORMAT_VERSION, Finding, Text
from changewise.tools.annotation.views import WHY_SKIPPED


def publish(folder: Folder) -> dict[str, Any]:
    """Write everything that is derived, and give the summary."""
    job, texts = folder.read_job(), folder.read_texts()
    regions = list(read_lines(folder.regions, Finding)) if folder.regions.exists() else []
    splits = _with_texts(read_manifest(folder.pairs).splits, texts)
    write_manifest(folder.manifest, splits)
    for name, verdict in (("texts.jsonl", "kept"), ("rejected.jsonl", "rejected")):
        write_lines(folder.path / name, (text for text in texts if text.verdict == verdict))
    pairs = list({pair.id: pair for split in splits.values() for pair in split}.values())
    summary = {
        "format_version": FORMAT_VERSION,
        "data": job.data,
        "settings": job.settings,
        "pairs": len(pairs),
        "splits": {name: len(split) for name, split in splits.items()},
        "skipped": job.skipped,
        "unfinished": job.unfinished,
        **summarise(texts, regions),
        "notes": [*origin_notes(pairs), *_notes(folder, job, texts), *job.notes],
        "train_command": _train_command(folder, job, splits.get("train", [])),
        "report": str(folder.path / "report.html"),
    }
    write_json(folder.path / "summary.json", summary)
    write_annotation_report(folder.path / "report.html", summary)
    return summary


def _with_texts(splits: Mapping[str, list[Pair]], texts: Sequence[Text]) -> dict[str, list[Pair]]:
    """A pair that keeps no text still trains the mask, if it has one."""
    records = defaultdict(list)
    for text in texts:
        if text.verdict == "kept":
            records[text.pair].append(text.record())
    return {
        name: [
            replace(
                pair,
                captions=tuple(r for r in records[pair.id] if isinstance(r, Caption)),
                questions=tuple(r for r in records[pair.id] if isinstance(r, Question)),
            )
            for pair in pairs
            if pair.label_files or records[pair.id]
        ]
        for name, pairs in splits.items()
    }


def _notes(folder: Folder, job: Job, texts: Sequence[Text]) -> Iterator[str]:
    decided = {name for name, _ in folder.read_decisions()}
    if lapsed := decided - {text.id for text in texts if text.review}:
        yield f"{len(lapsed):,} of the review decisions are not used: their texts have changed."
    if job.unfinished:
        yield f"{job.unfinished:,} of the pairs are unfinished, and are left out."
    if job.skipped:
        yield f"{job.skipped:,} of the pairs have no text. {WHY_SKIPPED}"
    if not any(text.verdict == "kept" for text in texts):
        yield "No text was kept. rejected.jsonl says why."
    marks = [mark for text in texts for mark in text.scores.values()]
    if len(marks) >= 40 and len(set(marks)) == 1:
        yield f"The judge gave every text {marks[0]} on every criterion, so it told none apart."


def _train_command(folder: Folder, job: Job, train: Sequence[Pair]) -> str | None:
    labelled = {
        "mask": any(pair.label_files for pair in train),
        "caption": any(pair.captions for pair in train),
        "qa": any(pair.questions for pair in train),
    }
    if not (labelled["caption"] or labelled["qa"]):
        return None
    words = ["data=folder", f"data.root={folder.path}"]
    words += (f"data.{k}={json.dumps(v, separators=(',', ':'))}" for k, v in job.reading.items())
    words += (f"loss.weights.{task}=0" for task, found in labelled.items() if not found)
    return shlex.join(["changewise", "train", *words])
