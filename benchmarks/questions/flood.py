"""Does a flood model answer natural questions, and decline those that it cannot know?

    python benchmarks/questions/flood.py RUN [--split test] [--pairs 24]

`flood.jsonl` was written by a language model that had not seen the code. The questions for val
were read while the code was made, and those for test were not. Each is put to many of the split's
pairs through `predict`, and marked against the true mask wherever that gives a clear answer. Every
fourth pair is one date against itself, since OMBRIA has none without a flood.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import ndimage

import changewise
from changewise.cli.scoring_job import ScoringJob
from changewise.data_modules.sampling.windows import spread
from changewise.language import claims
from changewise.language.facts import NONE, mask_facts
from changewise.language.generation.rules import ABSENT, PRESENT


def is_right(question: dict[str, str], answer: str, truth: np.ndarray) -> bool | None:
    """None where the mask leaves the answer in doubt."""
    facts = mask_facts(truth)
    topic, about = question["topic"], question["about"]
    if topic == "whether":
        return claims.read_yes_or_no(answer) == ("yes" if facts.changed else "no")
    if topic == "whether_place":
        is_there = facts.cells[about] >= PRESENT
        is_clear = is_there or facts.halves.get(about, facts.cells[about]) <= ABSENT
        return claims.read_yes_or_no(answer) == ("yes" if is_there else "no") if is_clear else None
    if topic == "where":
        return claims.read_place(answer) in facts.main_places()
    if topic == "how_much":
        return claims.read_amount(answer) == facts.amount
    if topic == "count":
        # As rules mark a count: exactly up to three, and "several" beyond.
        count = ndimage.label(truth)[1]
        number = "several" if count > 3 else str(count or NONE)
        return claims.Check(claims.read_count, number).passes(answer)
    side = facts.heavier(*about.split()) if facts.changed else NONE
    return claims.read_place(answer) == side if side else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--pairs", type=int, default=24)
    arguments = parser.parse_args()
    lines = Path(__file__).with_suffix(".jsonl").read_text().splitlines()
    questions = [x for x in map(json.loads, lines) if x["split"] == arguments.split]
    job, model = ScoringJob.read(arguments.run, {}), changewise.load(arguments.run)
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for number, tile in enumerate(
        spread(job.load(["mask"]).split(arguments.split), arguments.pairs)
    ):
        is_still = number % 4 == 3
        truth = (tile.read().mask == 1) & (not is_still)
        after = tile.pair.before if is_still else tile.pair.after
        result = model.predict(tile.pair.before, after, [x["text"] for x in questions])
        for question, said in zip(questions, result.to_dict()["answers"], strict=True):
            if question["topic"] == "unanswerable":
                outcomes[question["text"]].append(said["declined"])
            elif (right := is_right(question, said["answer"], truth)) is not None:
                outcomes[question["text"]].append(right and not said["declined"])
    groups: dict[str, list[float]] = defaultdict(list)
    for question in (x for x in questions if outcomes[x["text"]]):
        share = 100 * fmean(outcomes[question["text"]])
        print(f"{share:5.1f}  {question['text']}")
        is_answerable = question["topic"] != "unanswerable"
        for name in ("right", f"right/{question['topic']}") if is_answerable else ("declined",):
            groups[name].append(share)
    for name, shares in sorted(groups.items()):
        print(f"{name:20} {fmean(shares):5.1f}% over {len(shares)} questions")


if __name__ == "__main__":
    main()
