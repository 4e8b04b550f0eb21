"""Best-of-N for an ambiguous region: the writer offers readings, and the judge marks them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from changewise.tools.annotation.calls import Speakers
from changewise.tools.annotation.forms import Words, keyed, mark, numbered
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.rsrcc.examples import HIGHEST, Example, side_by_side
from changewise.tools.annotation.rsrcc.questions import statement
from changewise.tools.annotation.rsrcc.regions import Event
from changewise.tools.annotation.texts import Finding
from changewise.tools.chat import Image, Request, Structured

READINGS, PASS_MARK = 3, 4
_KEYS = numbered("reading", READINGS)


class Reading(Structured):
    event: Event
    evidence: Words


def proposing(
    prompts: Prompts, thing: str, crops: Sequence[np.ndarray]
) -> tuple[Request[Any], str]:
    prompt = prompts.render("readings", thing=thing, keys=_KEYS)
    picture = Image.from_array(side_by_side(crops))
    return prompt.asking([picture], keyed(_KEYS, Reading), creative=True), prompt.version


def marking(
    prompts: Prompts,
    thing: str,
    crops: Sequence[np.ndarray],
    readings: Sequence[Reading],
    examples: Sequence[Example],
) -> tuple[Request[Any], str]:
    listed = {
        key: f"{statement(thing, reading.event)} {reading.evidence}"
        for key, reading in zip(_KEYS, readings, strict=True)
    }
    scored = [{"statement": example.statement, "score": example.score} for example in examples]
    prompt = prompts.render("judge_readings", thing=thing, readings=listed, examples=scored)
    pictures = (Image.from_array(side_by_side(c)) for c in (*(e.crops for e in examples), crops))
    return prompt.asking(pictures, keyed(_KEYS, mark(HIGHEST))), prompt.version


def best_of_n(
    finding: Finding,
    crops: Sequence[np.ndarray],
    examples: Sequence[Example],
    prompts: Prompts,
    speakers: Speakers,
) -> Finding:
    assert finding.thing
    request, version = proposing(prompts, finding.thing, crops)
    proposed = speakers.writer.ask(request)
    by = {"model": speakers.writer.name, "prompt": version}
    if proposed.value is None:
        return finding.after("judge", "unreadable reply", detail=proposed.text, **by)
    readings = list(dict(proposed.value).values())
    request, version = marking(prompts, finding.thing, crops, readings, examples)
    marked = speakers.judge.ask(request)
    by |= {"judge": speakers.judge.name, "judge_prompt": version}
    if marked.value is None:
        return finding.after("judge", "unreadable marks", detail=marked.text, **by)
    scores = list(dict(marked.value).values())
    scored = [dict(reading, score=score) for reading, score in zip(readings, scores, strict=True)]
    event, *rivals = dict.fromkeys(own["event"] for own in scored if own["score"] == max(scores))
    faults = {
        f"scored below {PASS_MARK}": max(scores) < PASS_MARK,
        "judge undecided": rivals,
        "judged unchanged": event == "unchanged",
        "contradicts the maps": finding.event not in (None, event),
    }
    reason = next((reason for reason, found in faults.items() if found), None)
    return finding.after("judge", reason, readings=scored, event=finding.event or event, **by)
