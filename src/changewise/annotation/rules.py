"""Text by rule, with no model: what training would write for itself, as files."""

from collections import defaultdict
from collections.abc import Sequence

from changewise.annotation.texts import Outcome, Text
from changewise.annotation.views import Viewer
from changewise.console import track
from changewise.language.facts import MaskFacts
from changewise.language.rules import write_captions, write_questions
from changewise.records import Pair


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
            asked = [
                Text(
                    id=q.id, pair=pair_id, text=q.text, answer=q.answer, kind=q.kind, origin="rule"
                )
                for q in questions
            ]
            captions = rule_captions(pair_id, facts[pair_id], subject)
            outcomes[pair_id] = Outcome(texts=[*captions, *asked])
    return outcomes


def rule_captions(pair: str, facts: MaskFacts, subject: str) -> list[Text]:
    return [
        Text(id=f"{pair}/caption_{number}", pair=pair, text=caption.text, origin="rule")
        for number, caption in enumerate(write_captions(pair, facts, subject), start=1)
    ]
