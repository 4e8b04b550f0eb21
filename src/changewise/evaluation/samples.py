"""Outcomes with their pictures, for a report or an experiment tracker."""

from collections.abc import Sequence

from changewise.data_modules.images import for_display
from changewise.evaluation.predict import Outcome
from changewise.evaluation.scores import is_correct
from changewise.reports.run import Answer, Sample


def to_samples(outcomes: Sequence[Outcome], ids: set[str]) -> list[Sample]:
    return [_to_sample(outcome) for outcome in outcomes if outcome.tile.id in ids]


def answers_of(outcome: Outcome) -> list[Answer]:
    answered = zip(outcome.tile.questions, outcome.prediction.answers, strict=False)
    return [Answer(q.text, answer, q.answer, is_correct(q, answer)) for q, answer in answered]


def _to_sample(outcome: Outcome) -> Sample:
    pixels = outcome.tile.read()
    return Sample(
        id=outcome.tile.id,
        before=for_display(pixels.before),
        after=for_display(pixels.after),
        truth=pixels.mask,
        mask=outcome.prediction.mask,
        caption=outcome.prediction.caption,
        references=[caption.text for caption in outcome.tile.captions],
        answers=answers_of(outcome),
    )
