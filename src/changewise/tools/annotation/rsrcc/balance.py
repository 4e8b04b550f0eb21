"""Keeping region questions from being answered by habit.

Pairs are taken in the job's order, so a text stays as it is when a finished job is extended.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from changewise.tools.annotation.texts import LETTERS, Outcome, Text, digest

#: How far yes may run ahead of no, or no of yes, among a split's questions on one matter.
_LEAD = 2


def balanced(outcomes: Sequence[tuple[str, Outcome]]) -> Iterator[Text]:
    """Letter the options and thin the yes/no questions. Other texts pass through."""
    counts: Counter[tuple[str | None, ...]] = Counter()
    for split, outcome in outcomes:
        for text in outcome.texts:
            if text.options:
                right = text.answer
                letter = min(
                    (counts[split, x], counts[split, right, x], digest([text.id, x]), x)
                    for x in LETTERS
                )[-1]
                counts.update([(split, letter), (split, right, letter)])
                text = _lettered(text, letter)
            elif text.topic:
                step = 1 if text.answer == "Yes." else -1
                is_within = abs(counts[split, text.topic] + step) <= _LEAD
                counts[split, text.topic] += step * is_within
                text = text.after("balance", None if is_within else "answer too common")
            yield text


def _lettered(text: Text, letter: str) -> Text:
    options = sorted(set(text.options) - {text.answer}, key=lambda o: digest([text.id, o]))
    options.insert(LETTERS.index(letter), text.answer or "")
    listed = (f"{x}) {option}" for x, option in zip(LETTERS, options, strict=True))
    wording = " ".join([text.text, *listed])
    return text.model_copy(update={"text": wording, "answer": letter, "options": options})
