"""Time caption scores against pycocoevalcap's, METEOR aside, and compare the numbers.

    python benchmarks/caption_scores.py [PREDICTIONS REFERENCES] [--split test] [--rounds 5]

Each scorer starts from the same raw texts in memory, so its time includes tokenising.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import median

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from changewise.evaluation.text_files import read_captions
from changewise.metrics.results import Result, Results, Said
from changewise.metrics.scoring import ScoreOptions, score

KEYS = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d")
PARTS = (
    ("Two houses", "A T-shaped road", "The farm's ponds", "Several low-rise blocks", "12 villas"),
    ("were built", "weren't there before", "replace 2.5 ha of trees", "cover about 15%"),
    ("in the north-east", "(top left)", "beside the river's bank", "near the road/rail bridge"),
)


def generated(count: int = 2000) -> Results:
    random = Random(0)

    def text() -> str:
        return "; ".join(" ".join(map(random.choice, PARTS)) for _ in range(random.randint(1, 2)))

    def item(name: str) -> Result:
        references = [f"{text()}." for _ in range(5)]
        return Result(name, name, references=references, said=Said(f"{text()}."))

    return Results([item(str(number)) for number in range(count)])


def ours(results: Results, resamples: int) -> list[float]:
    metrics = score(results, ScoreOptions(False, None, resamples)).metrics
    return [metrics[f"caption/{key}"] or 0.0 for key in KEYS]


def theirs(results: Results) -> list[float]:
    split = PTBTokenizer().tokenize
    truth = split({r.id: [{"caption": text} for text in r.references] for r in results.items})
    said = split({r.id: [{"caption": r.said.caption}] for r in results.items})
    with contextlib.redirect_stdout(io.StringIO()):
        bleu, rouge, cider = (s.compute_score(truth, said)[0] for s in (Bleu(4), Rouge(), Cider()))
    return [100 * value for value in (*bleu, rouge, cider)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="predictions and references")
    parser.add_argument("--split")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if len(files := arguments.files) not in (0, 2):
        parser.error("give both files, or neither")
    full = read_captions(files[0], files[1], arguments.split) if files else generated()
    bare = Results([replace(item, controls={}) for item in full.items])
    scorers: dict[str, Callable[[], list[float]]] = {
        "pycocoevalcap": lambda: theirs(bare),
        "changewise": lambda: ours(bare, 0),
        "changewise, 1,000 resamples": lambda: ours(bare, 1000),
    }
    if full.items[0].controls:
        scorers["changewise, resamples and controls"] = lambda: ours(full, 1000)
    seconds: dict[str, list[float]] = {name: [] for name in scorers}
    scores = {}
    for _ in range(arguments.rounds):  # Alternating, so that the machine's load falls on all.
        for name, scorer in scorers.items():
            start = time.perf_counter()
            scores[name] = scorer()
            seconds[name].append(time.perf_counter() - start)
    print(f"{len(full.items):,} pairs; median of {arguments.rounds} rounds")
    for name, times in seconds.items():
        gap = max(abs(a - b) for a, b in zip(scores[name], scores["pycocoevalcap"], strict=True))
        print(f"{name:<36}{median(times):6.2f} s   largest difference in a score {gap:.1e}")


if __name__ == "__main__":
    main()
