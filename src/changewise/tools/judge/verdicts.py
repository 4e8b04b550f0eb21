"""Asking the judge about each caption, and about each caption beside its swapped one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from changewise.console import track
from changewise.metrics.results import Result
from changewise.tools.chat import ChatClient, Reply, Request, Structured
from changewise.tools.judge.prompts import render

Mark = Annotated[int, Field(ge=1, le=10)]


class Marks(Structured):
    correctness: Mark
    specificity: Mark
    fluency: Mark
    relevance: Mark
    overall: Mark


class Reversal(Structured):
    reversed: bool


@dataclass
class Verdict:
    """One pair, with a reply for each repeat. `reversals` is empty without a swapped caption."""

    id: str
    reference: str
    caption: str
    swapped: str | None
    marks: list[Reply[Marks]] = field(default_factory=list)
    reversals: list[Reply[Reversal]] = field(default_factory=list)


def can_judge(item: Result) -> bool:
    return item.said.caption is not None and bool(item.references)


def judge(client: ChatClient, items: Sequence[Result], repeats: int = 1) -> list[Verdict]:
    """As in the paper, the judge sees no image and only the first reference."""
    verdicts = [
        Verdict(
            item.id,
            item.references[0],
            _unwrap(item.said.caption or ""),
            item.swapped_caption and _unwrap(item.swapped_caption),
        )
        for item in filter(can_judge, items)
    ]
    asked = [task for verdict in verdicts for task in _requests(verdict, repeats)]
    replies = track(client.ask_all(request for _, request in asked), "Judging", len(asked))
    for (kept, _), reply in zip(asked, replies, strict=True):
        kept.append(reply)
    return verdicts


def _requests(verdict: Verdict, repeats: int) -> Iterator[tuple[list[Reply[Any]], Request[Any]]]:
    """Each request, with the list that takes its reply."""
    # Greedy repeats would all agree, and claim a deviation of 0.
    temperature = 0 if repeats == 1 else 1
    for repeat in range(repeats):
        prompt = render("marks", reference=verdict.reference, caption=verdict.caption)
        yield verdict.marks, Request((prompt,), Marks, temperature, repeat=repeat)
        if verdict.swapped is not None:
            prompt = render("reversibility", caption=verdict.caption, swapped=verdict.swapped)
            yield verdict.reversals, Request((prompt,), Reversal, temperature, repeat=repeat)


def _unwrap(caption: str) -> str:
    """C3-Bench's own prompt has models answer inside <output> tags."""
    tagged = re.search(r"<output>(.*)</output>", caption, re.DOTALL)
    return (tagged[1] if tagged else caption).strip()
