"""Text by rule, with no model: what training would write for itself, as files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from changewise.console import track
from changewise.language.facts import MaskFacts
from changewise.language.generation.mask_questions import ask_mask
from changewise.language.generation.rules import write_captions, write_questions
from changewise.records import Pair, Question
from changewise.tools.annotation.texts import Outcome, Text
from changewise.tools.annotation.views import Viewer

#: Balancing leaves a smaller split few questions or none, so its pairs are filled up to four.
_BALANCEABLE, _FEWEST_QUESTIONS = 20, 4


def rule_outcomes(
    pairs: Sequence[tuple[str, Pair]], view: Viewer, subject: str
) -> dict[str, Outcome]:
    """Answers are balanced over each whole split."""
    splits: dict[str, dict[str, MaskFacts]] = defaultdict(dict)
    for split, pair in track(pairs, "Reading masks"):
        if seen := view(pair):
            splits[split][pair.id] = seen.facts
    outcomes = {pair.id: Outcome(skipped=True) for _, pair in pairs}
    for facts in splits.values():
        for pair_id, questions in write_questions(facts, subject).items():
            if len(facts) < _BALANCEABLE:
                questions = _filled_up(questions, pair_id, facts[pair_id], subject)
            asked = [
                Text(
                    id=q.id, pair=pair_id, text=q.text, answer=q.answer, kind=q.kind, origin="rule"
                )
                for q in questions
            ]
            captions = rule_captions(pair_id, facts[pair_id], subject)
            outcomes[pair_id] = Outcome(texts=[*captions, *asked])
    return outcomes


def _filled_up(
    questions: tuple[Question, ...], pair: str, facts: MaskFacts, subject: str
) -> tuple[Question, ...]:
    rng = Random(f"more questions {pair}")
    while len(questions) < _FEWEST_QUESTIONS:
        drawn = ask_mask(facts, subject, rng)
        if drawn and all(drawn.text != question.text for question in questions):
            questions += (replace(drawn, id=f"{pair}/question_{len(questions) + 1}"),)
    return questions


def rule_captions(pair: str, facts: MaskFacts, subject: str) -> list[Text]:
    return [
        Text(id=f"{pair}/caption_{number}", pair=pair, text=caption.text, origin="rule")
        for number, caption in enumerate(write_captions(pair, facts, subject), start=1)
    ]
