"""One `changewise annotate`: from a dataset and a choice of pipeline to a published folder."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.manifests.table import write_manifest
from changewise.errors import ChangewiseError
from changewise.files import write_text
from changewise.records import Pair
from changewise.tools.annotation.calls import Meter, open_speakers
from changewise.tools.annotation.estimate import estimate
from changewise.tools.annotation.folder import Folder, Job, write_lines
from changewise.tools.annotation.jl1 import Jl1
from changewise.tools.annotation.masks import with_plain_mask
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.publish import publish
from changewise.tools.annotation.rsrcc.balance import balanced
from changewise.tools.annotation.rsrcc.examples import read_examples
from changewise.tools.annotation.rsrcc.pipeline import Rsrcc
from changewise.tools.annotation.rules import rule_outcomes
from changewise.tools.annotation.texts import Outcome, digest
from changewise.tools.annotation.views import (
    WHY_SKIPPED,
    Viewer,
    in_order,
    labelled_view,
    pairs_of,
    predicted_views,
    stamp,
)
from changewise.tools.annotation.workers import Pipeline, work_through
from changewise.tools.chat import ChatConfig
from changewise.tools.judge.captioner import require_colours

log = logging.getLogger(__name__)

#: How the images are read. The manifest cannot hold these, so the train command does.
_READING = {"bands", "value_range", "nodata", "align"}


@dataclass(frozen=True)
class Options:
    """The command's flags. `models` are the writer and the judge, which `rules` does without."""

    pipeline: str
    models: tuple[ChatConfig, ChatConfig] | None
    prompts: str | None
    regions: str | None
    screener: str | None
    examples: Path | None
    limit: int | None
    max_calls: int | None


class Annotation:
    def __init__(self, config: DataConfig, options: Options, out: Path) -> None:
        self._config, self._options, self._folder = config, options, Folder(out)
        self._subject = config.subject or "change"
        self._prompts = Prompts(options.prompts)
        self._examples = read_examples(options.examples) if options.examples else None
        self._folder.check(self._settings)
        # With a subject, training's tiles would overlap.
        plain = config.model_copy(update={"subject": None, "crop_pairs_with_text": True})
        tiled = load_dataset(plain, ["mask"])
        named = tiled.config.model_copy(update={"subject": config.subject})
        self._data = replace(tiled, config=named)
        self._splits = pairs_of(self._data.splits)
        self._everything = in_order(self._splits)
        self._chosen = self._everything[: options.limit]
        self._check_labels()
        if options.models:
            require_colours(self._data)
        self._stamps = {pair.id: stamp(pair) for _, pair in self._everything}
        if (tiles := len(self._everything)) > (whole := self._count_whole()):
            log.info(
                "%s pairs are cut into %s tiles, each with its own text. "
                "A larger data.crop gives fewer.",
                f"{whole:,}",
                f"{tiles:,}",
            )

    def dry_run(self) -> dict[str, Any]:
        waiting = self._waiting(self._finished())
        return {"pairs": len(self._chosen), **estimate(self._pipeline, self._view, waiting)}

    def run(self) -> tuple[dict[str, Any], str | None]:
        """The summary, and why any pairs are unfinished."""
        folder, meter, why = self._folder, Meter(self._options.max_calls), None
        with folder.locked():
            folder.check(self._settings)
            if not folder.texts.exists():
                write_lines(folder.job, [self._job()])
            if not (models := self._options.models):
                made = rule_outcomes(self._everything, self._view, self._subject)
                wanted = folder.published() | {pair.id for _, pair in self._chosen}
                done = {pair: outcome for pair, outcome in made.items() if pair in wanted}
            elif waiting := self._waiting(done := self._finished()):
                try:
                    why = self._ask(waiting, models, meter)
                except KeyboardInterrupt:
                    if done := self._finished():
                        self._publish(done)
                    raise
                done = self._finished()
            if not done:
                raise ChangewiseError(f"No pair was finished. {why}")
            if not why and all(outcome.skipped for outcome in done.values()):
                raise ChangewiseError(f"No pair in {self._config.root} gets text. {WHY_SKIPPED}")
            return {**self._publish(done), "calls": meter.calls}, why

    def _ask(
        self, pairs: Sequence[Pair], models: tuple[ChatConfig, ChatConfig], meter: Meter
    ) -> str | None:
        for name, source in self._prompts.sources.items():
            write_text(self._folder.prompts / name, source)
        workers = max(model.concurrency if model.endpoint else 1 for model in models)
        try:
            with open_speakers(*models, meter) as speakers:
                annotate = partial(self._pipeline.annotate, speakers=speakers)
                return work_through(pairs, self._view, annotate, self._save, workers)
        except ChangewiseError as error:  # Whatever stops the job, what is paid for is published.
            return str(error)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        options, models = self._options, self._options.models
        data = self._config.model_dump(mode="json", include={"root", "labels", "crop", *_READING})
        return {
            "pipeline": options.pipeline,
            "writer": models and models[0].name,
            "judge": models and models[1].name,
            "prompts": models and digest(self._prompts.sources),
            "regions": options.regions,
            "screener": options.screener,
            "examples": self._examples and digest([e.fingerprint for e in self._examples]),
            "data.subject": self._subject,
            **{f"data.{key}": value for key, value in data.items()},
        }

    def _count_whole(self) -> int:
        return len({tile.pair.id for tiles in self._data.splits.values() for tile in tiles})

    def _check_labels(self) -> None:
        root, legend = self._config.root, self._data.legend
        if not self._options.regions and not any(p.label_files for _, p in self._everything):
            raise ChangewiseError(
                f"{root} has no masks to write from. Add them, or let a trained model find the "
                "changes with --pipeline rsrcc --regions RUN."
            )
        if self._options.prompts == "disaster" and (not legend or legend.per_date):
            raise ChangewiseError(
                f"--prompts disaster needs damage grades, and the masks in {root} have none. "
                "Use data=xbd, or name the grades in data.labels.classes."
            )

    @cached_property
    def _view(self) -> Viewer:
        decoder, run = self._data.decoder, self._options.regions
        return predicted_views(self._data, run) if run else partial(labelled_view, decoder)

    @cached_property
    def _pipeline(self) -> Pipeline:
        if not self._options.screener:
            return Jl1(self._prompts, self._subject)
        train = (pair for split, pair in self._everything if split == "train")
        views = (view for pair in train if (view := self._view(pair)))
        return Rsrcc(self._prompts, self._subject, self._options.screener, self._examples, views)

    def _finished(self) -> dict[str, Outcome]:
        """Beyond `limit` too: to repeat a pilot's command must not shrink the dataset."""
        found = {pair: self._folder.outcome(pair, mark) for pair, mark in self._stamps.items()}
        return {pair: outcome for pair, outcome in found.items() if outcome}

    def _waiting(self, done: dict[str, Outcome]) -> list[Pair]:
        waiting = [pair for _, pair in self._chosen if pair.id not in done]
        total = len(self._chosen)
        if finished := total - len(waiting):
            log.info("%s of %s pairs are finished.", f"{finished:,}", f"{total:,}")
        return waiting

    def _save(self, pair: str, outcome: Outcome) -> None:
        self._folder.save_outcome(pair, outcome.model_copy(update={"stamp": self._stamps[pair]}))

    def _job(self, **counts: int) -> Job:
        reading = self._config.model_dump(mode="json", include=_READING)
        return Job(
            settings=self._settings,
            data=self._config.root.name,
            decoder=self._data.decoder,
            reading={k: v for k, v in reading.items() if v is not None and v is not False},
            notes=list(self._data.notes),
            **counts,
        )

    def _publish(self, done: dict[str, Outcome]) -> dict[str, Any]:
        """In the job's own order, so that the result does not show how the work went."""
        folder = self._folder
        outcomes = [(split, done[pair.id]) for split, pair in self._everything if pair.id in done]
        write_lines(folder.texts, balanced(outcomes))
        if regions := [region for _, outcome in outcomes for region in outcome.regions]:
            write_lines(folder.regions, regions)
        write_manifest(folder.pairs, self._pairs(set(done)))
        skipped = sum(outcome.skipped for _, outcome in outcomes)
        unfinished = sum(pair.id not in done for _, pair in self._chosen)
        write_lines(folder.job, [self._job(skipped=skipped, unfinished=unfinished)])
        return publish(folder)

    def _pairs(self, wanted: set[str]) -> dict[str, list[Pair]]:
        labels, splits = self._config.labels, defaultdict(list)
        for name, pairs in self._splits.items():
            for pair in (pair for pair in pairs if pair.id in wanted):
                if labels.classes or labels.ignore:
                    pair = with_plain_mask(pair, self._data.decoder, self._folder.masks)
                splits[name].append(pair)
        return splits
