"""Best-of-N for an ambiguous region: the writer offers readings, and the judge marks them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from changewise.tools.annotation.calls import Call, Models, Words, keyed, mark, numbered
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.rsrcc.examples import HIGHEST, Example, side_by_side
from changewise.tools.annotation.rsrcc.questions import statement
from changewise.tools.annotation.texts import Event, Finding
from changewise.tools.chat import Structured

READINGS, PASS_MARK = 3, 4
_KEYS = numbered("reading", READINGS)

Crops = Sequence[np.ndarray]


class Reading(Structured):
    event: Event
    evidence: Words


def readings_call(prompts: Prompts, thing: str, crops: Crops) -> Call[Any]:
    prompt = prompts.render("readings", thing=thing, keys=_KEYS)
    return Call("writer", prompt, [side_by_side(crops)], keyed(_KEYS, Reading), 110)


def marks_call(
    prompts: Prompts, thing: str, crops: Crops, readings: list[Reading], examples: list[Example]
) -> Call[Any]:
    listed = {
        key: f"{statement(thing, reading.event)} {reading.evidence}"
        for key, reading in zip(_KEYS, readings, strict=True)
    }
    scored = [{"statement": example.statement, "score": example.score} for example in examples]
    prompt = prompts.render("judge_readings", thing=thing, readings=listed, examples=scored)
    pictures = [*(side_by_side(example.crops) for example in examples), side_by_side(crops)]
    return Call("judge", prompt, pictures, keyed(_KEYS, mark(HIGHEST)), 25)


def settle(
    finding: Finding, crops: Crops, examples: list[Example], prompts: Prompts, models: Models
) -> Finding:
    assert finding.thing
    proposed, writer = models.ask(readings_call(prompts, finding.thing, crops))
    if proposed is None:
        return finding.after("judge", "unreadable reply", **writer)
    readings = list(dict(proposed).values())
    marks, judge = models.ask(marks_call(prompts, finding.thing, crops, readings, examples))
    if marks is None:
        return finding.after("judge", "unreadable marks", **writer, **judge)
    scores = list(dict(marks).values())
    scored = [dict(reading, score=score) for reading, score in zip(readings, scores, strict=True)]
    event, *rivals = dict.fromkeys(own["event"] for own in scored if own["score"] == max(scores))
    faults = {
        f"scored below {PASS_MARK}": max(scores) < PASS_MARK,
        "judge undecided": rivals,
        "judged unchanged": event == "unchanged",
        "contradicts the maps": finding.event not in (None, event),
    }
    reason = next((reason for reason, found in faults.items() if found), None)
    event = finding.event or event
    return finding.after("judge", reason, readings=scored, event=event, **writer, **judge)
