"""Does a joint model say what its mask shows, in any wording, and keep quiet about no change?

    python benchmarks/robustness.py RUN... [--split test]

The runs must have been trained on the same rule-generated text. Scores are means over the runs.
Each difference is paired, with a 95% interval from resampling the pairs.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from scipy.stats import bootstrap

from changewise.cli.scoring_job import ScoringJob
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.data_modules.sampling.tiles import Tile
from changewise.language import claims
from changewise.language.facts import NONE, mask_facts
from changewise.language.generation.answers import answer
from changewise.metrics.text_tallies import agrees, is_correct
from changewise.records import Prediction, Question

#: Wordings that training never uses. Those for test are not used on validation either.
UNSEEN = {
    "val": {
        "location": (
            "Whereabouts is the {} at its worst?",
            "Which corner or side saw the most {}?",
            "Point to the spot with the most change.",
        ),
        "magnitude": (
            "How widespread is the {}?",
            "What percentage of the tile was altered?",
            "Roughly how much land is involved?",
        ),
    },
    "test": {
        "location": (
            "Where should I look to see the worst {}?",
            "In what section of the photo is the change centred?",
            "Name the sector that suffered most.",
            "Which zone shows the bulk of the {}?",
        ),
        "magnitude": (
            "How far does the {} extend across the scene?",
            "What proportion of the land is different now?",
            "Quantify the affected surface.",
            "How much terrain was hit by {}?",
        ),
    },
}
SHIFT, GAINS, OFFSET, GAMMAS = 2, (0.8, 1.2), 0.05, (0.85, 1.15)
#: Each pair's outcomes, 1 for right, under a score's name.
Outcomes = dict[str, dict[str, list[float]]]


def relit_and_shifted(image: torch.Tensor, rng: Random) -> torch.Tensor:
    """Change the light of (C, H, W), and move it diagonally. The edge wraps around."""
    lit = image.clamp(0, 1) ** rng.uniform(*GAMMAS) * rng.uniform(*GAINS)
    steps = [rng.choice((-SHIFT, SHIFT)) for _ in range(2)]
    return (lit + rng.uniform(-OFFSET, OFFSET)).clamp(0, 1).roll(steps, (1, 2))


def questions_of(tile: Tile, split: str, subject: str) -> list[Question]:
    """A tile's "where" and "how much" questions, then the same in unseen wordings."""
    usual = [question for question in tile.questions if question.kind in UNSEEN[split]]
    wordings = (Random(q.id).choice(UNSEEN[split][q.kind]).format(subject) for q in usual)
    return usual + [replace(q, text=text) for q, text in zip(usual, wordings, strict=True)]


def judge_real(asked: list[Question], said: Prediction, subject: str) -> list[tuple[str, bool]]:
    facts, half = mask_facts(said.mask), len(asked) // 2
    found = [("caption/own_mask", agrees(said.caption, facts))]
    rows = zip(asked, asked[half:], said.answers, said.answers[half:], strict=False)
    for question, reworded, usual, unseen in rows:
        found.append((f"wording/{reworded.text}", is_correct(question, unseen)))
        texts = {"rules": answer(question.text, facts, subject), "usual": usual, "unseen": unseen}
        for kind in (question.kind, "both"):
            found += [(f"{kind}/{key}", is_correct(question, text)) for key, text in texts.items()]
    return found


def judge_unchanged(said: Prediction) -> list[tuple[str, bool]]:
    quiet = {
        "mask": said.mask.mean() < 0.01,
        "caption": claims.read_whether(said.caption) is False,
        "answer": claims.read_amount(said.answers[0]) == NONE,
    }
    return [(f"unchanged/{key}", x) for key, x in {**quiet, "all": all(quiet.values())}.items()]


def measure(run: Path, split: str, outcomes: Outcomes) -> None:
    job = ScoringJob.read(run, {"split": split})
    data, model, hardware = job.load(job.tasks), job.build_model(), job.devices.hardware()
    tiles, config = {tile.id: tile for tile in data.split(split)}, data.main.config

    def predict(before: torch.Tensor, after: torch.Tensor, texts: list) -> list[Prediction]:
        dates, decoding = (x.to(hardware.device) for x in (before, after)), job.stored.decoding
        with hardware.autocast():
            found = model.predict(*dates, texts, decoding.beams, decoding.threshold)
        has_data = ~(before + after)[:, 0].isnan().numpy()
        return [replace(x, mask=x.mask & valid) for x, valid in zip(found, has_data, strict=True)]

    for batch in (b for step in evaluation_loader(list(tiles.values()), config) for b in step):
        asked = [questions_of(tiles[key], split, config.subject) for key in batch.ids]
        real = predict(batch.before, batch.after, [[q.text for q in row] for row in asked])
        rngs = [Random(key) for key in batch.ids]
        dates = zip(batch.before, batch.after, rngs, strict=True)
        one = torch.stack([rng.choice((before, after)) for before, after, rng in dates])
        other = torch.stack(list(map(relit_and_shifted, one, rngs)))
        still = predict(one, other, [["How much has changed?"]] * len(one))
        for key, row, said, quiet in zip(batch.ids, asked, real, still, strict=True):
            for name, right in judge_real(row, said, config.subject) + judge_unchanged(quiet):
                outcomes[name][key].append(float(right))


def difference(one: dict[str, list[float]], other: dict[str, list[float]]) -> list[float]:
    """One's accuracy minus the other's, and the ends of its interval."""
    gaps = np.array([sum(one[key]) - sum(other[key]) for key in one])
    counts = np.array([len(one[key]) for key in one])

    def points(gaps: np.ndarray, counts: np.ndarray) -> float:
        return 100 * gaps.sum() / counts.sum()

    found = bootstrap((gaps, counts), points, paired=True, method="percentile", rng=0)
    return np.round([points(gaps, counts), *found.confidence_interval], 1).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--split", choices=UNSEEN, default="val")
    arguments = parser.parse_args()
    outcomes: Outcomes = defaultdict(lambda: defaultdict(list))
    for run in arguments.runs:
        measure(run, arguments.split, outcomes)
    report: dict[str, object] = {}
    for name, pairs in sorted(outcomes.items()):
        every = np.concatenate(list(pairs.values()))
        report[name] = {"percent": round(100 * every.mean(), 1), "of": len(every)}
    for kind in ("location", "magnitude", "both"):
        for one, other in (("usual", "rules"), ("unseen", "usual")):
            sides = (outcomes[f"{kind}/{name}"] for name in (one, other))
            report[f"{kind}/{one} - {other}"] = difference(*sides)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
