"""An annotation job runs one pipeline on one dataset, and writes one folder.

Missing splits are held out first, and text that the data already has is not copied. A pair larger
than `data.crop` is cut into tiles, each with its own text. A tile that is over a tenth unlabelled
gets none. In a split of under 20 pairs, `rules` fills each pair up to four questions, which are
then not balanced.

`--dry-run` builds the prompts of up to 50 pairs, as if every stage were reached. It counts 4
characters or 28 x 28 pixels as a token, so check it on a sample. A larger `--limit` contains the
smaller sample.

Each reply is cached as it arrives, so a killed job loses only its unanswered calls. A pair with a
failed call is tried once more, and is otherwise left out. A refusal or an unreadable reply rejects
its texts, and 20 of those in a row stop the job. A pair whose files have changed is annotated
again. A folder refuses a job with other models, prompts or data. Use a new folder for that job,
which still reuses the cached replies.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from changewise.console import console, track
from changewise.data_modules.config import DataConfig
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.manifests.table import write_manifest
from changewise.data_modules.sampling.windows import spread
from changewise.errors import ChangewiseError
from changewise.files import write_text
from changewise.records import Pair
from changewise.tools.annotation import views
from changewise.tools.annotation.calls import CallFailed, Models, Role, estimate
from changewise.tools.annotation.folder import Folder, Job, write_lines
from changewise.tools.annotation.jl1 import Jl1
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.publish import publish
from changewise.tools.annotation.rsrcc.examples import read_examples
from changewise.tools.annotation.rsrcc.pipeline import Rsrcc
from changewise.tools.annotation.rsrcc.questions import balanced
from changewise.tools.annotation.rules import rule_outcomes
from changewise.tools.annotation.texts import Outcome, digest
from changewise.tools.chat import ChatConfig
from changewise.tools.judge.captioner import require_colours

log = logging.getLogger(__name__)

#: How the images are read. The manifest cannot hold these, so the train command does.
_READING = {"bands", "value_range", "nodata", "align"}
#: A dry run builds the prompts of this many pairs.
_ESTIMATED = 50


@dataclass(frozen=True)
class Options:
    """The command's flags. The `rules` pipeline has no `models`."""

    pipeline: str
    models: Mapping[Role, ChatConfig]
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
        self._data = load_dataset(plain, ["mask"])
        self._splits = views.tiles_as_pairs(self._data.splits)
        self._everything = views.in_order(self._splits)
        self._chosen = [pair for _, pair in self._everything[: options.limit]]
        self._check_data()
        self._stamps = {pair.id: views.stamp(pair) for _, pair in self._everything}
        self._calls = 0
        #: Why each pair failed, by id, and what stopped the whole job.
        self._failed: dict[str, Exception] = {}
        self._stopped: ChangewiseError | None = None

    def dry_run(self) -> dict[str, Any]:
        """What the unfinished pairs would cost, from the real prompts of a sample."""
        sample = spread(waiting := self._waiting(), _ESTIMATED)
        seen = filter(None, map(self._view, track(sample, "Estimating")))
        calls = (call for view in seen for call in self._pipeline.plan(view))
        counts = {"pairs": len(self._chosen), "waiting": len(waiting), "sampled": len(sample)}
        return counts | estimate(calls, len(waiting) / max(1, len(sample)))

    def run(self) -> tuple[dict[str, Any], Exception | None]:
        """The summary, and why any pairs are unfinished."""
        with self._folder.locked():
            self._folder.check(self._settings)
            if not self._folder.texts.exists():
                self._write_job()
            done = self._by_models() if self._options.models else self._by_rules()
            why = self._stopped or next(iter(self._failed.values()), None)
            if not done:
                raise ChangewiseError(f"No pair was finished. {why}")
            if not why and all(outcome.skipped for outcome in done.values()):
                raise ChangewiseError(
                    f"No pair in {self._config.root} gets text. {views.WHY_SKIPPED}"
                )
            return {**self._publish(done), "calls": self._calls}, why

    def _by_rules(self) -> dict[str, Outcome]:
        wanted = self._folder.published() | {pair.id for pair in self._chosen}
        made = rule_outcomes(self._everything, self._view, self._subject)
        return {pair: outcome for pair, outcome in made.items() if pair in wanted}

    def _by_models(self) -> dict[str, Outcome]:
        """Whatever stops the job, what is paid for is published."""
        try:
            if waiting := self._waiting():
                self._annotate_all(waiting)
        except ChangewiseError as error:
            self._stopped = error
        except KeyboardInterrupt:
            if done := self._finished():
                self._publish(done)
            raise
        return self._finished()

    def _annotate_all(self, pairs: Sequence[Pair]) -> None:
        for name, source in self._prompts.sources.items():
            write_text(self._folder.prompts / name, source)
        configs = self._options.models
        pool = ThreadPoolExecutor(max(config.workers for config in configs.values()), "annotate")
        with ExitStack() as stack:
            # The chat clients close first, which is what ends the calls under way.
            stack.callback(pool.shutdown, cancel_futures=True)
            models = Models(configs, self._options.max_calls, stack)
            annotate = partial(self._annotate, self._pipeline, models)
            _show_progress(pool.map(annotate, pairs), len(pairs))
            # A pair that failed is tried once more, after the others.
            list(pool.map(annotate, [pair for pair in pairs if pair.id in self._failed]))
            self._calls = models.calls

    def _annotate(self, pipeline: Jl1 | Rsrcc, models: Models, pair: Pair) -> bool:
        """Whether the pair was finished and saved. Several threads run this."""
        if self._stopped:
            return False
        try:
            view = self._view(pair)
        except ChangewiseError as error:  # One damaged file must not hold up the rest.
            self._failed[pair.id] = error
            return False
        try:
            outcome = pipeline.annotate(view, models) if view else Outcome(skipped=True)
        except CallFailed as error:
            self._failed[pair.id] = error
            return False
        except ChangewiseError as error:  # The pairs under way go on, as their calls are paid for.
            self._stopped = self._stopped or error
            return False
        self._folder.save_outcome(pair.id, self._stamps[pair.id], outcome)
        self._failed.pop(pair.id, None)
        return True

    @cached_property
    def _settings(self) -> dict[str, Any]:
        options, models = self._options, self._options.models
        data = self._config.model_dump(mode="json", include={"root", "labels", "crop", *_READING})
        if data["labels"]["attribute"] is None:  # A stored job may lack the key.
            del data["labels"]["attribute"]
        return {
            "pipeline": options.pipeline,
            "writer": models["writer"].name if models else None,
            "judge": models["judge"].name if models else None,
            "prompts": digest(self._prompts.sources) if models else None,
            "regions": options.regions,
            "screener": options.screener,
            "examples": self._examples and digest([e.fingerprint for e in self._examples]),
            "data.subject": self._subject,
            **{f"data.{key}": value for key, value in data.items()},
        }

    def _check_data(self) -> None:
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
        if self._options.models:
            require_colours(self._data)
        whole = len({tile.pair.id for tiles in self._data.splits.values() for tile in tiles})
        if (tiles := len(self._everything)) > whole:
            cut = f"{whole:,} pairs are cut into {tiles:,} tiles"
            log.info("%s, each with its own text. A larger data.crop gives fewer.", cut)

    @cached_property
    def _view(self) -> views.Viewer:
        """It reads one pair at a time, whichever thread asks."""
        run, lock = self._options.regions, threading.Lock()
        labelled = partial(views.labelled_view, self._data.decoder)
        read = views.predicted_views(self._data, run) if run else labelled

        def view(pair: Pair) -> views.View | None:
            with lock:
                return read(pair)

        return view

    @cached_property
    def _pipeline(self) -> Jl1 | Rsrcc:
        if not (screener := self._options.screener):
            return Jl1(self._prompts, self._subject)
        train = map(self._view, (pair for split, pair in self._everything if split == "train"))
        return Rsrcc(self._prompts, self._subject, screener, self._examples, filter(None, train))

    def _finished(self) -> dict[str, Outcome]:
        """Beyond `limit` too: to repeat a pilot's command must not shrink the dataset."""
        found = {pair: self._folder.outcome(pair, mark) for pair, mark in self._stamps.items()}
        return {pair: outcome for pair, outcome in found.items() if outcome}

    def _waiting(self) -> list[Pair]:
        done, total = self._finished(), len(self._chosen)
        waiting = [pair for pair in self._chosen if pair.id not in done]
        if finished := total - len(waiting):
            log.info("%s of %s pairs are finished.", f"{finished:,}", f"{total:,}")
        return waiting

    def _write_job(self, **counts: int) -> None:
        reading = self._config.model_dump(mode="json", include={*_READING, "coregister"})
        job = Job(
            settings=self._settings,
            data=self._config.root.name,
            decoder=self._data.decoder,
            reading={k: v for k, v in reading.items() if v is not None and v is not False},
            notes=list(self._data.notes),
            **counts,
        )
        write_lines(self._folder.job, [job])

    def _publish(self, done: dict[str, Outcome]) -> dict[str, Any]:
        """In the job's own order, so that the result does not show how the work went."""
        folder, labels, splits = self._folder, self._config.labels, defaultdict(list)
        outcomes = [(split, done[pair.id]) for split, pair in self._everything if pair.id in done]
        write_lines(folder.texts, balanced(outcomes))
        if regions := [region for _, outcome in outcomes for region in outcome.regions]:
            write_lines(folder.regions, regions)
        for name, pairs in self._splits.items():
            for pair in (pair for pair in pairs if pair.id in done):
                if labels.classes or labels.ignore or labels.attribute is not None:
                    pair = views.with_plain_mask(pair, self._data.decoder, folder.masks)
                splits[name].append(pair)
        write_manifest(folder.pairs, splits)
        self._write_job(
            skipped=sum(outcome.skipped for outcome in done.values()),
            unfinished=sum(pair.id not in done for pair in self._chosen),
        )
        return publish(folder)


def _show_progress(finished: Iterable[bool], total: int) -> None:
    for count, _ in enumerate(track(filter(None, finished), "Annotating", total), start=1):
        # A log file gets no bar, and such a job can run for hours.
        if not console.shows_bars and count % max(1, total // 20) == 0:
            console.print(f"Annotated {count:,} of {total:,} pairs")
