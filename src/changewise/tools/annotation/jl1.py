"""Generate, check and judge, as for JL1-CC&QA (arXiv 2606.31745): four calls a pair."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from changewise.tools.annotation import context
from changewise.tools.annotation.calls import Call, Speakers
from changewise.tools.annotation.checks import vet
from changewise.tools.annotation.forms import Exchange, Words, keyed, mark, numbered
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.texts import Outcome, Text
from changewise.tools.annotation.views import View
from changewise.tools.chat import Image, Request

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


class Jl1:
    def __init__(self, prompts: Prompts, subject: str) -> None:
        self._prompts, self._subject = prompts, subject

    def annotate(self, view: View, speakers: Speakers) -> Outcome:
        pair = _Pair(view, self._prompts, self._subject)
        captions = pair.judged("captions", pair.written("captions", [], speakers), speakers)
        kept = [caption.text for caption in captions if caption.passed]
        questions = pair.judged("questions", pair.written("questions", kept, speakers), speakers)
        return Outcome(texts=[*captions, *questions])

    def plan(self, view: View) -> list[Call]:
        pair, calls = _Pair(view, self._prompts, self._subject), []
        for task, answer, tokens in (("captions", None, 35), ("questions", _USUAL, 55)):
            texts = [Text(id="", pair="", text=_USUAL, answer=answer)] * TEXTS
            calls += [
                Call("writer", pair.writing(task, [_USUAL] * TEXTS)[0], tokens * TEXTS),
                Call("judge", pair.judging(task, texts)[0], 40 * TEXTS),
            ]
        return calls


def kinds_for(view: View) -> tuple[str, ...]:
    """Drawn for the model, which left to itself would favour the easy ones."""
    if not view.facts.changed:
        return _UNCHANGED_KINDS
    return tuple(sorted(Random(view.id).sample(KINDS, TEXTS), key=KINDS.index))


class _Pair:
    def __init__(self, view: View, prompts: Prompts, subject: str) -> None:
        self._view, self._prompts = view, prompts
        self._values = context.describe(view, subject)
        pictures = view.before, view.after, context.mask_picture(view)
        self._images = tuple(map(Image.from_array, pictures))
        self._keys = {"captions": numbered("caption", TEXTS), "questions": kinds_for(view)}

    def writing(self, task: str, captions: Sequence[str]) -> tuple[Request[Any], str]:
        keys = self._keys[task]
        own = {"captions": captions} if task == "questions" else {}
        prompt = self._prompts.render(task, keys=keys, **own, **self._values)
        form = keyed(keys, Exchange if own else Words)
        return prompt.asking(self._images, form, creative=True), prompt.version

    def judging(self, task: str, texts: Sequence[Text]) -> tuple[Request[Any], str]:
        """All in one call, which costs the images once and shows what is redundant."""
        keys = numbered(task.removesuffix("s"), len(texts))
        listed = {
            key: text.model_dump(include={"text", "answer"})
            for key, text in zip(keys, texts, strict=True)
        }
        prompt = self._prompts.render(f"judge_{task}", texts=listed, **self._values)
        return prompt.asking(self._images, keyed(keys, _MARKS[task])), prompt.version

    def written(self, task: str, captions: Sequence[str], speakers: Speakers) -> list[Text]:
        request, version = self.writing(task, captions)
        reply, pair = speakers.writer.ask(request), self._view.id
        blank = Text(id="", pair=pair, text="", model=speakers.writer.name, prompt=version)
        texts = []
        for key in self._keys[task]:
            own: dict[str, Any] = {"id": f"{pair}/{key}"}
            own |= {"kind": key, "answer": ""} if task == "questions" else {}
            if reply.value is None:
                texts.append(blank.after("reply", "unreadable reply", detail=reply.text, **own))
            else:
                texts.append(blank.after("reply", **own | _words(getattr(reply.value, key))))
        if reply.value is None:
            return texts
        return list(vet(texts, self._view.mask == 1, str(request.parts[-1])))

    def judged(self, task: str, texts: list[Text], speakers: Speakers) -> list[Text]:
        if not (waiting := [text for text in texts if text.passed]):
            return texts
        request, version = self.judging(task, waiting)
        reply = speakers.judge.ask(request)
        by = {"judge": speakers.judge.name, "judge_prompt": version}
        if reply.value is None:
            done = [t.after("judge", "unreadable marks", detail=reply.text, **by) for t in waiting]
        else:
            marks = zip(waiting, reply.value.model_dump().values(), strict=True)
            done = [text.after("judge", _too_low(own), scores=own, **by) for text, own in marks]
        judged = {text.id: text for text in done}
        return [judged.get(text.id, text) for text in texts]


def _words(value: str | Exchange) -> dict[str, str]:
    if isinstance(value, Exchange):
        return {"text": value.question, "answer": value.answer}
    return {"text": value}


def _too_low(scores: Mapping[str, int]) -> str | None:
    """A false text is not saved by being fluent, so accuracy must pass by itself too."""
    if sum(scores.values()) < PASS_MARK * len(scores):
        return f"scored below {PASS_MARK}"
    return f"accuracy below {PASS_MARK}" if scores["accuracy"] < PASS_MARK else None
