"""Captions and questions, from what each plan became: where, how much, and what into what."""

from collections.abc import Sequence
from dataclasses import replace

from changewise.language.facts import MaskFacts
from changewise.language.generation.phrases import sentence
from changewise.language.generation.rules import write_captions, write_questions
from changewise.records import Caption, Pair, Question
from changewise.tools.synthesis.material import Material
from changewise.tools.synthesis.store import Line

#: A kind is named only if it takes more than this share of the pair's change.
_MAIN_SHARE = 0.5


def with_text(pairs: Sequence[Pair], lines: Sequence[Line], material: Material) -> list[Pair]:
    """In the words that rules use for real masks, so that the two kinds of pair read alike."""
    facts = {line["id"]: MaskFacts(**line["facts"]) for line in lines}
    questions, written = write_questions(facts, material.subject), []
    for pair, line in zip(pairs, lines, strict=True):
        captions = write_captions(pair.id, facts[pair.id], material.subject)
        pair = replace(pair, captions=captions, questions=questions[pair.id])
        changed = {kind: count for kind, count in line["pixels"] if kind}
        main = [k for k, count in changed.items() if count > _MAIN_SHARE * sum(changed.values())]
        written.append(_with_classes(pair, main[0], material) if main and material.legend else pair)
    return written


def _with_classes(pair: Pair, kind: int, material: Material) -> Pair:
    assert material.legend is not None
    *was, now = (material.legend.names[n].replace("_", " ") for n in material.classes_of(kind))
    if was:
        remark = f"The main change is from {was[0]} to {now}."
        asked = {
            "was": ("What was most of the changed ground at first?", was[0]),
            "now": ("What has most of the changed ground become?", now),
        }
    else:
        remark = f"The main class of change is {now}."
        asked = {"class": ("Which class does most of the change belong to?", now)}
    questions = (
        Question(f"{pair.id}/{key}", text, sentence(f"{answer}."), "description", "rule")
        for key, (text, answer) in asked.items()
    )
    captions = tuple(Caption(f"{caption.text} {remark}", "rule") for caption in pair.captions)
    return replace(pair, captions=captions, questions=(*pair.questions, *questions))
