"""As for JL1-CC&QA (arXiv 2606.31745), texts are written and judged in four calls for a pair.

Each call shows both dates, the mask, and facts read from the mask. The prompts are written for
changewise.

1. The writer gives five captions.
2. Rules reject some. The judge marks the rest from 1 to 10 for accuracy, specificity, spatial
   correctness, naturalness and informativeness.
3. Given the kept captions, the writer asks and answers five questions, whose types are drawn from
   JL1's eight.
4. Rules reject some. The judge marks the rest for accuracy, quality, completeness and novelty.

A text is kept if its mean mark is 7 or more. Its accuracy must reach 7 too, or fluency could save a
false text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from changewise.tools.annotation import context
from changewise.tools.annotation.calls import (
    Call,
    Exchange,
    Models,
    Words,
    keyed,
    mark,
    numbered,
    with_exchange,
)
from changewise.tools.annotation.checks import vet
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.texts import Outcome, Text
from changewise.tools.annotation.views import View
from changewise.tools.chat import Image

TEXTS, PASS_MARK = 5, 7
KINDS = (
    "existence", "description", "location", "magnitude",
    "temporal", "causation", "comparison", "detail",
)  # fmt: skip
#: Where nothing changed, there is no place, cause or side to ask about.
_UNCHANGED_KINDS = ("existence", "description", "magnitude", "temporal", "detail")
CRITERIA = {
    "captions": ("accuracy", "specificity", "spatial", "naturalness", "informativeness"),
    "questions": ("accuracy", "quality", "completeness", "novelty"),
}
_MARKS = {
    task: type(task.title(), (keyed(names, mark(10)),), {}) for task, names in CRITERIA.items()
}
#: For a dry run: a text of the usual length.
_USUAL = "Several houses and a paved road have been built on open ground in the top left corner."


@dataclass(frozen=True)
class Jl1:
    prompts: Prompts
    subject: str

    def annotate(self, view: View, models: Models) -> Outcome:
        """Its result depends on the view and the replies alone."""
        calls = _Calls(view, self.prompts, self.subject)
        captions = _write(calls.captions(), view, models)
        captions = _judge("captions", captions, calls, models)
        questions = _write(calls.questions([c.text for c in captions if c.passed]), view, models)
        return Outcome(texts=[*captions, *_judge("questions", questions, calls, models)])

    def plan(self, view: View) -> list[Call[Any]]:
        """The most calls that `annotate` could make."""
        calls = _Calls(view, self.prompts, self.subject)
        caption, question = (Text(id="", pair="", text=_USUAL, answer=a) for a in (None, _USUAL))
        return [
            calls.captions(),
            calls.marks("captions", [caption] * TEXTS),
            calls.questions([_USUAL] * TEXTS),
            calls.marks("questions", [question] * TEXTS),
        ]


class _Calls:
    """Those about one pair, which all show the same images and facts."""

    def __init__(self, view: View, prompts: Prompts, subject: str) -> None:
        self._view, self._prompts, self._facts = view, prompts, context.describe(view, subject)
        pictures = view.before, view.after, context.mask_picture(view)
        self._images = list(map(Image.from_array, pictures))

    def captions(self) -> Call[Any]:
        keys = numbered("caption", TEXTS)
        prompt = self._prompts.render("captions", keys=keys, **self._facts)
        return Call("writer", prompt, self._images, keyed(keys, Words), 35 * TEXTS)

    def questions(self, captions: Sequence[str]) -> Call[Any]:
        """Their kinds are drawn for the model, which left to itself would favour the easy ones."""
        drawn = tuple(sorted(Random(self._view.id).sample(KINDS, TEXTS), key=KINDS.index))
        keys = drawn if self._view.facts.changed else _UNCHANGED_KINDS
        prompt = self._prompts.render("questions", keys=keys, captions=captions, **self._facts)
        return Call("writer", prompt, self._images, keyed(keys, Exchange), 55 * TEXTS)

    def marks(self, task: str, texts: Sequence[Text]) -> Call[Any]:
        """All in one call, which costs the images once and shows what is redundant."""
        keys = numbered(task.removesuffix("s"), len(texts))
        listed = {k: {"text": t.text, "answer": t.answer} for k, t in zip(keys, texts, strict=True)}
        prompt = self._prompts.render(f"judge_{task}", texts=listed, **self._facts)
        return Call("judge", prompt, self._images, keyed(keys, _MARKS[task]), 40 * TEXTS)


def _write(call: Call[Any], view: View, models: Models) -> list[Text]:
    """A text for each key of the reply, checked by the rules."""
    (reply, source), texts = models.ask(call), []
    for key in call.form.model_fields:
        text, value = Text(id=f"{view.id}/{key}", pair=view.id, text=""), getattr(reply, key, None)
        if key in KINDS:
            texts.append(with_exchange(text, key, value, source))
        else:
            reason = None if reply else "unreadable reply"
            texts.append(text.after("reply", reason, text=value or "", **source))
    return list(vet(texts, view.mask == 1, call.prompt.text)) if reply else texts


def _judge(task: str, texts: list[Text], calls: _Calls, models: Models) -> list[Text]:
    if not (waiting := [text for text in texts if text.passed]):
        return texts
    reply, source = models.ask(calls.marks(task, waiting))
    if reply is None:
        done = [text.after("judge", "unreadable marks", **source) for text in waiting]
    else:
        marks = zip(waiting, reply.model_dump().values(), strict=True)
        done = [text.after("judge", _too_low(own), scores=own, **source) for text, own in marks]
    judged = {text.id: text for text in done}
    return [judged.get(text.id, text) for text in texts]


def _too_low(scores: Mapping[str, int]) -> str | None:
    """A false text is not saved by being fluent, so accuracy must pass by itself too."""
    if sum(scores.values()) < PASS_MARK * len(scores):
        return f"scored below {PASS_MARK}"
    return f"accuracy below {PASS_MARK}" if scores["accuracy"] < PASS_MARK else None
