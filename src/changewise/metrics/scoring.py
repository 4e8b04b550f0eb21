"""Scores, intervals and paired comparisons are all computed from the results of single pairs.

An interval is the central 95% of a bootstrap over whole scenes, with a fixed seed. No score depends
on the order of the pairs. A paired comparison resamples both results on the same scenes, so they
must have the same pairs and labels. It leaves out METEOR and similarity. `score saved --json` gives
it under `differences`, and `--out` writes `comparison.json`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from changewise.errors import ChangewiseError
from changewise.language.claims import is_english
from changewise.language.writing import UNSPACED
from changewise.metrics import meteor, similarity
from changewise.metrics.mask_tallies import mask_tallies
from changewise.metrics.results import Result, Results
from changewise.metrics.tally import Tally, Values, plain, share
from changewise.metrics.text import variety
from changewise.metrics.text_tallies import answer_tallies, caption_tallies, captioned, speakers

Scores = dict[str, float | None]

#: With fewer scenes than this, resampling them says too little to report.
MIN_SCENES = 5
#: The bootstrap's weights are made this many numbers at a time.
_CHUNK = 10_000_000
#: The score on which each task is compared with its controls: the first that is defined.
_TELLING = {
    "captions": ("caption/cider_d",),
    "answers": ("qa/accuracy",),
    "open answers": ("qa/form/open/cider_d", "qa/form/open/rouge_l"),
}
#: Scripts can count on these keys. They are null where predictions or labels are absent.
_ALWAYS = (
    "mask/f1", "mask/iou", "mask/precision", "mask/recall", "mask/miou", "caption/bleu4",
    "caption/rouge_l", "caption/cider_d", "caption/meteor", "qa/accuracy", "qa/accuracy_majority",
    "qa/accuracy_shuffled", "qa/rouge_l", "qa/cider_d", "qa/form/open/rouge_l",
    "qa/form/open/rouge_l_majority", "qa/form/open/rouge_l_shuffled", "qa/form/open/cider_d",
    "qa/form/open/cider_d_majority", "qa/form/open/cider_d_shuffled",
)  # fmt: skip
_BLIND = {"shuffled": "with another pair's images", "majority": "for the commonest training text"}


@dataclass(frozen=True)
class ScoreOptions:
    """`similarity` names a sentence embedder. With no `resamples` there are no intervals."""

    meteor: bool = False
    similarity: str | None = None
    resamples: int = 0


@dataclass(frozen=True)
class Scoring:
    metrics: Scores
    intervals: dict[str, tuple[float, float]]
    notes: list[str]


class Difference(NamedTuple):
    """`difference` is `one` minus `other`. Its interval is None with too few scenes."""

    one: float
    other: float
    difference: float
    low: float | None
    high: float | None


def score(results: Results, options: ScoreOptions) -> Scoring:
    """Score every task that has predictions and labels. `notes` include the results' own."""
    items = _ordered(results)
    tallies = [*_tallies(items, results), *_similarity(items, options.similarity)]
    metrics, samples = _measure(tallies, items, options.resamples)
    metrics = dict.fromkeys(_ALWAYS) | metrics
    notes = [*_verdicts(metrics, samples), *results.notes, *_language_notes(items)]
    if rows := captioned(items, [item.said for item in items]):
        metrics |= {f"caption/{k}": v for k, v in variety([text for _, text, _ in rows]).items()}
        if options.meteor:
            found, caveats = _meteor(items)
            metrics, notes = metrics | found, notes + caveats
        notes += ["CIDEr-D is undefined for a single pair."] if len(rows) == 1 else []
    if options.similarity and any(key.endswith("/scs") for key in metrics):
        notes.append(f"Sharpened cosine similarity (SCS) is measured with {options.similarity}.")
    if options.resamples and not samples:
        notes.append(f"There are no intervals, since there are fewer than {MIN_SCENES} scenes.")
    intervals = {key: _interval(values) for key, values in samples.items() if _is_score(key)}
    return Scoring(metrics, {key: span for key, span in intervals.items() if span}, notes)


def compare(one: Results, other: Results, resamples: int) -> dict[str, Difference]:
    """Each shared score's difference, with both sides resampled on the same scenes."""
    sides = [_ordered(one), _ordered(other)]
    _check_same_labels(*sides)
    (first, firsts), (second, seconds) = (
        _measure(_tallies(items, results), sides[0], resamples)
        for items, results in zip(sides, (one, other), strict=True)
    )
    differences = {}
    for key, a in first.items():
        is_own_score = _is_score(key) and not key.endswith(
            ("_shuffled", "_majority", "_all_marked")
        )
        if is_own_score and a is not None and (b := second.get(key)) is not None:
            span = _interval(firsts[key] - seconds[key]) if firsts else None
            differences[key] = Difference(a, b, a - b, *(span or (None, None)))
    return differences


def _ordered(results: Results) -> list[Result]:
    """By id, so that neither rounding nor the bootstrap depends on the order given."""
    return sorted(results.items, key=lambda item: item.id)


def _is_score(key: str) -> bool:
    return not key.endswith(("/count", "/checkable"))


def _tallies(items: Sequence[Result], results: Results) -> list[Tally]:
    own = [*mask_tallies(items, results.legend), *caption_tallies(items), *answer_tallies(items)]
    return own + [_mean(name, items) for name in sorted({k for x in items for k in x.scores})]


def _mean(name: str, items: Sequence[Result]) -> Tally:
    """Of a model's own score, which keeps its scale."""
    values = (item.scores.get(name) for item in items)
    return share(name, ([None if value is None else value / 100] for value in values))


def _measure(
    tallies: list[Tally], items: Sequence[Result], resamples: int
) -> tuple[Scores, Values]:
    """Each score over all pairs, and over each bootstrap sample."""

    def scores(weights: np.ndarray) -> Values:
        return {key: value for tally in tallies for key, value in tally.score(weights).items()}

    chunks = [scores(weights) for weights in _draws(items, resamples)]
    samples = {
        key: np.concatenate([c[key] for c in chunks]) for key in (chunks[0] if chunks else ())
    }
    return plain(scores(np.ones(len(items)))), samples


def _draws(items: Sequence[Result], resamples: int) -> Iterator[np.ndarray]:
    """How often each pair occurs in each sample. Scenes are drawn whole: their pairs are alike."""
    names, scene_of = np.unique([item.scene for item in items], return_inverse=True)
    if (scenes := len(names)) < MIN_SCENES:
        return
    rng, step = np.random.default_rng(0), max(1, _CHUNK // len(items))
    for start in range(0, resamples, step):
        drawn = rng.integers(scenes, size=(min(step, resamples - start), scenes))
        yield np.array([np.bincount(row, minlength=scenes)[scene_of] for row in drawn], float)


def _interval(values: np.ndarray) -> tuple[float, float] | None:
    """The central 95%, unless the score is undefined in over a tenth of the samples."""
    defined = values[~np.isnan(values)]
    if len(defined) < 0.9 * len(values):
        return None
    low, high = np.percentile(defined, [2.5, 97.5]).tolist()
    return low, high


def _verdicts(metrics: Scores, samples: Values) -> Iterator[str]:
    """Say so where text is not clearly better than a control that never saw its images."""
    for texts, keys in _TELLING.items():
        key = next((key for key in keys if metrics.get(key) is not None), "")
        unbeaten = []
        for name, how in _BLIND.items():
            model, control = metrics.get(key), metrics.get(f"{key}_{name}")
            if model is not None and control is not None:
                span = _interval(samples[key] - samples[f"{key}_{name}"]) if samples else None
                if (span[0] if span else model - control) <= 1e-9:
                    unbeaten.append(f"{control:.1f} {how}")
        if unbeaten:
            yield (
                f"The {texts} do not show that the model looks at the images: {key} is "
                f"{metrics[key]:.1f}, not clearly above {' or '.join(unbeaten)}."
            )


def _language_notes(items: Sequence[Result]) -> Iterator[str]:
    captions = [text for item in items if item.said.caption is not None for text in item.references]
    answers = [
        question.answer for item in items if item.said.answers for question in item.questions
    ]
    if any(map(UNSPACED.search, captions + answers)):
        yield "Text with no spaces between its words, such as Chinese, is scored by characters."
    if not is_english(captions):
        yield (
            "What the captions say of change is not scored: the rules for that read English, and "
            "few of the references have a common English word."
        )


def _meteor(items: Sequence[Result]) -> tuple[Scores, list[str]]:
    """A Java that is missing or fails must not cost a long evaluation its other scores."""
    scores: Scores = {}
    try:
        for suffix, said in speakers(items).items():
            if rows := captioned(items, said):
                _, texts, references = zip(*rows, strict=True)
                scores[f"caption/meteor{suffix}"] = meteor.meteor(texts, references)
    except ChangewiseError as error:
        return {}, [f"METEOR is absent. {error}"]
    return scores, []


def _similarity(items: Sequence[Result], embedder: str | None) -> Iterator[Tally]:
    if not embedder:
        return
    for suffix, said in speakers(items).items():
        answers = [
            (row, answer, [question.answer])
            for row, item in enumerate(items)
            for question, answer in zip(item.questions, said[row].answers, strict=False)
        ]
        for task, rows in (("caption", captioned(items, said)), ("qa", answers)):
            if rows:
                owners, texts, references = zip(*rows, strict=True)
                each: list[list[float]] = [[] for _ in items]
                found = similarity.sharpened_similarities(texts, references, embedder)
                for owner, value in zip(owners, found, strict=True):
                    each[owner].append(value / 100)
                yield share(f"{task}/scs{suffix}", each)


def _check_same_labels(one: Sequence[Result], other: Sequence[Result]) -> None:
    if alone := sorted({item.id for item in one} ^ {item.id for item in other}):
        raise ChangewiseError(
            f"The two results are of different pairs: {len(alone):,} are in only one, such as "
            f"{alone[0]}. Evaluate both on the same data, split and data.crop."
        )
    for a, b in zip(one, other, strict=True):
        masks = (a.confusion is not None and b.confusion is not None) and not np.array_equal(
            a.confusion.sum(axis=1), b.confusion.sum(axis=1)
        )
        texts = ((a.references, b.references), (a.questions, b.questions))
        if masks or any(x and y and x != y for x, y in texts):
            raise ChangewiseError(
                f"The two results have different labels for {a.id}. Evaluate both on the same data."
            )
