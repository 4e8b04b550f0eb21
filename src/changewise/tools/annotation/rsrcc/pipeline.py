"""This pipeline decides from the images what has changed, and writes its questions last.

1. Candidates are the connected parts of the mask, or of each class's gains and losses between two
   land-cover maps. `--regions` takes them from a trained model.
2. A region needs 0.19% of the image, a quarter of the median region's area, and a width of 1.5% of
   the side. An object that only shifted is dropped. The largest in each cell of a 3 x 3 grid goes
   on, up to three in a pair.
3. Screening drops a region, or calls it clear or ambiguous.
4. For an ambiguous region, the writer offers three readings, and the judge marks them from 1 to 5.
   The best needs a 4, and must describe a change. No other reading may have the same mark.
5. For each kept region, one unchanged cell is added as a negative example. An unchanged pair gets
   one too.
6. Each region and negative gets a yes/no, a four-option and an open question. They name the cell,
   since a model in training sees the whole pair.
7. In each split the four letters are right equally often, and yes and no are balanced for each
   object and event.

The object is the land-cover class, or else the class that `data.subject` names, or else the one
that screening finds most changed.

Two things differ from the paper. Closed questions are composed by rule, in the same words for
changed and unchanged regions, so that wording never reveals the answer. Each pair also gets
rule-generated captions. With `--regions`, those rest on a predicted mask, and count as
model-labelled.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from random import Random
from typing import Any

import numpy as np

from changewise.language import claims
from changewise.language.generation.phrases import place_phrase
from changewise.tools.annotation.calls import Call, Exchange, Models, with_exchange
from changewise.tools.annotation.checks import vet
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.rsrcc import best_of_n
from changewise.tools.annotation.rsrcc.examples import HIGHEST, Example, side_by_side
from changewise.tools.annotation.rsrcc.questions import closed_questions, statement
from changewise.tools.annotation.rsrcc.regions import Region, candidates, crop, negatives
from changewise.tools.annotation.rsrcc.screening import Screener, Screening
from changewise.tools.annotation.rules import rule_captions
from changewise.tools.annotation.texts import Event, Finding, Outcome, Text
from changewise.tools.annotation.views import View

#: A model sees this much around a region, and the judge this many examples.
_CONTEXT, _SHOWN = 0.5, 3
#: Without given examples, this many are gathered from at most that many training pairs.
_GATHERED, _GATHERED_FROM = 16, 50


class Rsrcc:
    def __init__(
        self,
        prompts: Prompts,
        subject: str,
        screener: str,
        examples: Sequence[Example] | None,
        training: Iterable[View],
    ) -> None:
        self._prompts, self._subject, self._training = prompts, subject, training
        self._screener = Screener(screener, prompts)
        self._thing = self._screener.class_in(subject)
        self._usual_thing = self._thing or next(iter(prompts.classes))
        self._examples, self._vectors = examples, np.empty(0)
        self._lock = threading.Lock()

    def annotate(self, view: View, models: Models) -> Outcome:
        """Its result depends on the view and the replies alone."""
        found = [
            self._examine(view, region, f"{view.id}/region_{number}", models)
            for number, region in enumerate(candidates(view, self._thing), start=1)
        ]
        changes = [finding for finding in found if finding.passed]
        cells = negatives(view, len(changes) if view.facts.changed else 1)
        texts = rule_captions(view.id, view.facts, self._subject)
        if view.predictor:  # The rules are only as true as the mask.
            guessed = {"origin": "model", "model": view.predictor}
            texts = [text.model_copy(update=guessed) for text in texts]
        for number, (change, cell) in enumerate(zip_longest(changes, cells), start=1):
            # An unchanged cell is asked what was asked of a change, and so gives nothing away.
            asked: Event = (change.event if change else None) or "appeared"
            if change:
                texts += self._questions(view, change, asked, models)
            if cell:
                thing = (change.thing if change else None) or self._usual_thing
                found.append(still := self._confirm(view, cell, f"{view.id}/still_{number}", thing))
                texts += self._questions(view, still, asked, models) if still.passed else []
        return Outcome(texts=texts, regions=found)

    def plan(self, view: View) -> Iterator[Call[Any]]:
        """The most calls that `annotate` could make."""
        regions = [region for region in candidates(view, self._thing) if not region.fault]
        readings = [best_of_n.Reading(event="altered", evidence="word " * 15)] * best_of_n.READINGS
        thing = self._usual_thing
        for region in regions:
            crops = _crops(view, region)
            examples = [Example(crops, statement(thing, "altered"), HIGHEST)] * _SHOWN
            yield best_of_n.readings_call(self._prompts, thing, crops)
            yield best_of_n.marks_call(self._prompts, thing, crops, readings, examples)
        for region in (*regions, *negatives(view, len(regions) if view.facts.changed else 1)):
            yield self._question_call(view, region, thing, "altered")

    def _examine(self, view: View, region: Region, name: str, models: Models) -> Finding:
        finding = _finding(view, region, name).after("filters", region.fault)
        if region.fault:
            return finding
        seen = self._screen(view, region)
        finding = finding.after("screening", seen.fault, **self._record(seen))
        if seen.is_clear:
            return finding.model_copy(update={"event": seen.event})
        if seen.fault:
            return finding
        examples = self._nearest(seen.vectors, view.id)
        return best_of_n.settle(finding, _crops(view, region), examples, self._prompts, models)

    def _confirm(self, view: View, cell: Region, name: str, thing: str) -> Finding:
        """Labels miss changes, so a cell that clearly looks changed is no negative."""
        seen = self._screener.screen(view.before, view.after, cell.box, thing)
        reason = "looks changed" if seen.is_clear else None
        return _finding(view, cell, name).after("screening", reason, **self._record(seen))

    def _screen(self, view: View, region: Region) -> Screening:
        seen = self._screener.screen(view.before, view.after, region.box, region.thing)
        # Graded labels, such as damage, mark objects that are there on both dates.
        is_graded = view.maps is not None and view.maps.shape[-1] == 1
        return seen.weighed(region.event, is_graded)

    def _record(self, seen: Screening) -> dict[str, Any]:
        kept = {"thing": seen.thing, "ranks": seen.ranks, "gain": round(seen.gain, 4)}
        return {"screener": self._screener.name, **kept}

    def _nearest(self, vectors: np.ndarray, pair: str) -> list[Example]:
        with self._lock:
            if self._examples is None:
                self._examples = list(islice(self._gather(), _GATHERED))
            examples = self._examples
            if not len(self._vectors):
                self._vectors = np.array([self._screener.embed(e.crops) for e in examples])
        order = sorted(range(len(examples)), key=lambda i: -np.vdot(self._vectors[i], vectors))
        return [examples[i] for i in order if examples[i].pair != pair][:_SHOWN]

    def _gather(self) -> Iterator[Example]:
        """A clear change and an unchanged cell from each pair, under one statement."""
        for view in islice(self._training, _GATHERED_FROM):
            regions = (region for region in candidates(view, self._thing) if not region.fault)
            for region in regions:
                if (seen := self._screen(view, region)).is_clear:
                    said = statement(seen.thing, seen.event)
                    yield Example(_crops(view, region), said, HIGHEST, view.id)
                    for cell in negatives(view, 1):
                        yield Example(_crops(view, cell), said, 1, view.id)
                    break

    def _questions(self, view: View, finding: Finding, asked: Event, models: Models) -> list[Text]:
        assert finding.thing
        assert finding.event
        blank = Text(
            id=f"{finding.id}/open", pair=view.id, text="", region=finding.id, box=finding.box
        )
        said, source = models.ask(self._question_call(view, finding, finding.thing, finding.event))
        written = with_exchange(blank, "description", said, source)
        if said:
            written = _with_place(next(vet([written], None, "")), finding)
        return [*closed_questions(finding, asked, blank), written]

    def _question_call(
        self, view: View, region: Region | Finding, thing: str, event: Event
    ) -> Call[Exchange]:
        values = {"thing": thing, "event": event, "place": region.place}
        prompt = self._prompts.render("region", finding=statement(thing, event), **values)
        return Call("writer", prompt, [side_by_side(_crops(view, region))], Exchange, 50)


def _finding(view: View, region: Region, name: str) -> Finding:
    known = {key: getattr(region, key) for key in ("box", "area", "place", "thing", "event")}
    return Finding(id=name, pair=view.id, **known)


def _crops(view: View, region: Region | Finding) -> tuple[np.ndarray, np.ndarray]:
    """Around an unchanged cell there may be change, so it gets no margin."""
    margin = _CONTEXT if region.area else 0
    return crop(view.before, region.box, margin), crop(view.after, region.box, margin)


def _with_place(text: Text, finding: Finding) -> Text:
    """A model in training sees no crop, so an open question must name its region's place."""
    if not text.passed:
        return text
    place = claims.read_place(text.text)
    if place not in (None, finding.place):
        return text.after("rules", "names another place")
    if claims.read_whether(text.answer or "") == (finding.event == "unchanged"):
        return text.after("rules", "contradicts the finding")
    where = place_phrase(finding.place, Random(finding.id))
    located = f"In the {where}, {text.text[:1].lower()}{text.text[1:]}"
    return text if place else text.model_copy(update={"text": located})
