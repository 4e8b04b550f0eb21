"""The sentence after a yes or no is kept only if it supports that word.

A small language model often writes the same sentence after both words, as in "Yes, the yard is
still open grass". So the sentence is kept only if the model finds it much more likely after its own
word than after the opposite one. Otherwise the answer is that word alone.
"""

import re
from collections.abc import Sequence

from changewise.models.text.head import TextHead
from changewise.models.text.packing import Example
from changewise.models.visual_tokens import Visual

#: By how much a sentence's log-likelihood must favour its own verdict. Set on validation answers.
MARGIN = 2.0

_REASONED = re.compile(r"(Yes|No),( .+)", re.DOTALL)
_OPPOSITE = {"Yes": "No", "No": "Yes"}


def only_supported(
    head: TextHead, visual: Visual, prompts: Sequence[Sequence[list[int]]], answers: list[list[str]]
) -> list[list[str]]:
    """`answers`, with each yes or no whose sentence does not support it left bare."""
    found = iter(margins(head, visual, prompts, answers))

    def checked(answer: str) -> str:
        parts = _REASONED.fullmatch(answer)
        return f"{parts[1]}." if parts and next(found) < MARGIN else answer

    return [list(map(checked, row)) for row in answers]


def margins(
    head: TextHead, visual: Visual, prompts: Sequence[Sequence[list[int]]], answers: list[list[str]]
) -> list[float]:
    """One for each yes or no that has a sentence, in order."""
    rows = [
        [
            Example(prompt + head.codec.encode(f"{head.space}{word},"), head.codec.encode(parts[2]))
            for prompt, answer in zip(*row, strict=True)
            if (parts := _REASONED.fullmatch(answer))
            for word in (parts[1], _OPPOSITE[parts[1]])
        ]
        for row in zip(prompts, answers, strict=True)
    ]
    if not any(rows):
        return []
    own, opposite = head.losses(visual, rows).view(-1, 2).T
    lengths = [len(example.target) for row in rows for example in row[::2]]
    return ((opposite - own) * own.new_tensor(lengths)).tolist()
