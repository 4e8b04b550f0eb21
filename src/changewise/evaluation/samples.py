"""Results with their pictures, for a report or an experiment tracker."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from changewise.data_modules.files.images import for_display
from changewise.data_modules.sampling.augment import Sample as Seen
from changewise.data_modules.sampling.batches import Batch
from changewise.data_modules.sampling.tiles import Tile
from changewise.evaluation.predict import Predictor
from changewise.metrics.masks import mask_scores
from changewise.metrics.results import Result
from changewise.metrics.tally import plain
from changewise.metrics.text import text_scores
from changewise.metrics.text_tallies import has_changed, is_correct
from changewise.records import Question
from changewise.reports.run import Answer, Sample

_EACH = 7


def to_sample(predictor: Predictor, tile: Tile, result: Result) -> Sample:
    pixels = tile.read()
    logits = predictor.mask_logits(Batch.of([Seen(tile.id, pixels, [], [])]))
    answered = zip(result.questions, result.said.answers, strict=False)
    return Sample(
        # A pair that was set aside from train keeps that folder in its id.
        id=re.sub(r"(^|:)train/", r"\1", tile.id),
        before=for_display(pixels.before),
        after=for_display(pixels.after),
        truth=pixels.mask,
        mask=None if logits is None else (logits[0].sigmoid() > predictor.threshold).cpu().numpy(),
        caption=result.said.caption,
        references=result.references,
        answers=[Answer(q.text, text, q.answer, is_correct(q, text)) for q, text in answered],
    )


def ranked_samples(
    predictor: Predictor, tiles: Sequence[Tile], results: Sequence[Result]
) -> list[Sample]:
    """The best, the typical and the worst pairs, none twice."""
    merits = [merit(result) for result in results]
    # An unchanged pair is easy to get right, and would crowd the real successes off the page.
    rows = [i for i, result in enumerate(results) if has_changed(result) or merits[i] < 100]
    order = sorted(rows or range(len(results)), key=lambda i: -merits[i])
    count = min(_EACH, len(order) // 3)
    middle = (len(order) - count) // 2
    groups = {
        "Best": order[:count],
        "Typical": order[middle : middle + count] if count else order,
        "Worst": order[len(order) - count :],
    }
    return [
        replace(to_sample(predictor, tiles[i], results[i]), group=group, merit=merits[i])
        for group, chosen in groups.items()
        for i in chosen
    ]


def merit(result: Result) -> float:
    """The mean of the scores that choose the best weights, as far as one pair has them."""
    parts: list[float] = []
    if result.confusion is not None:
        iou = plain(mask_scores(result.confusion))["iou"]
        parts.append(100 if iou is None else iou)
    if result.references and result.said.caption is not None:
        parts.append(text_scores([result.said.caption], [result.references])["rouge_l"] or 0)
    if answered := list(map(_answer_merit, result.questions, result.said.answers)):
        parts.append(fmean(answered))
    return fmean(parts or [0])


def _answer_merit(question: Question, answer: str) -> float:
    if (verdict := is_correct(question, answer)) is not None:
        return 100 * verdict
    return text_scores([answer], [[question.answer]])["rouge_l"] or 0
