"""Every caption and answer score of a set of results, for the model and for each control."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from changewise.language import claims
from changewise.language.facts import MaskFacts
from changewise.metrics.results import Result, Said
from changewise.metrics.tally import Tally, Values, gather, mean_of_defined, only, percent, share
from changewise.metrics.text import overlap_scores, text_counts
from changewise.records import Question

_FORMS: dict[object, str] = {
    claims.read_yes_or_no: "yes_no",
    claims.read_sameness: "yes_no",
    claims.read_choice: "choice",
}
#: Captions are held to the mask's place and amount only if this share of the references meet both.
_TRUE_REFERENCES = 0.95


def speakers(items: Sequence[Result]) -> dict[str, list[Said]]:
    """What the model said, under "", and what each control did, under its suffix."""
    controls = sorted({name for item in items for name in item.controls})
    return {
        "": [item.said for item in items],
        **{f"_{name}": [item.controls.get(name, Said()) for item in items] for name in controls},
    }


def captioned(items: Sequence[Result], said: Sequence[Said]) -> list[tuple[int, str, list[str]]]:
    """The row, caption and references of each pair that has both."""
    rows = enumerate(zip(items, said, strict=True))
    return [
        (i, s.caption, r.references) for i, (r, s) in rows if r.references and s.caption is not None
    ]


def agrees(caption: str, facts: MaskFacts) -> bool:
    """Whether a caption's place and amount both match a mask. Making no claim is wrong."""
    return _where(caption, facts) and _how_much(caption, facts)


def is_correct(question: Question, answer: str) -> bool | None:
    check = claims.check_for(question)
    return check.passes(answer) if check else None


def _whether(text: str, facts: MaskFacts) -> bool:
    return claims.read_whether(text) == facts.changed


def _where(text: str, facts: MaskFacts) -> bool:
    return claims.read_place(text) in facts.main_places()


def _how_much(text: str, facts: MaskFacts) -> bool:
    return claims.read_amount(text) == facts.amount


_CLAIMS = {"whether": _whether, "where": _where, "how_much": _how_much}


def _masks(items: Sequence[Result]) -> Iterator[tuple[str, list[MaskFacts | None]]]:
    both = {"true_mask": [r.true_facts for r in items], "own_mask": [r.own_facts for r in items]}
    return ((name, facts) for name, facts in both.items() if any(facts))


def has_changed(item: Result) -> bool:
    """By the true mask or, without one, by most of the references."""
    if item.true_facts:
        return item.true_facts.changed
    return 2 * sum(claims.read_whether(text) is False for text in item.references) <= len(
        item.references
    )


def _caption_claims(items: Sequence[Result]) -> dict[str, Callable[[str, MaskFacts], bool]]:
    """The claims that captions can be held to: those that the references get right themselves.

    People seldom give a place or an amount as rules do. A model that writes like them would be
    wrong on nearly every changed pair, and lose to a constant "no change".
    """
    true = [
        agrees(text, item.true_facts)
        for item in items
        if item.true_facts and item.true_facts.changed
        for text in item.references
    ]
    if true and fmean(true) >= _TRUE_REFERENCES:
        return {**_CLAIMS, "both": agrees}
    return {"whether": _whether}


def caption_tallies(items: Sequence[Result]) -> Iterator[Tally]:
    readable = claims.is_english([text for item in items for text in item.references])
    changed = [has_changed(item) if readable or item.true_facts else None for item in items]
    held_to = _caption_claims(items)
    for suffix, said in speakers(items).items():
        if not (rows := captioned(items, said)):
            continue
        owners, texts, references = zip(*rows, strict=True)
        counts = gather(text_counts(texts, references), owners, len(items))
        yield Tally(f"caption/*{suffix}", counts, overlap_scores)
        for name, wanted in (("changed", True), ("unchanged", False)):
            if (subset := only(counts, (found == wanted for found in changed))).any():
                yield Tally(f"caption/{name}/*{suffix}", subset, overlap_scores)
        if not readable:
            continue
        captions = dict(zip(owners, texts, strict=True))
        each = [[captions[i]] if i in captions else [] for i in range(len(items))]
        right = (
            [claims.read_whether(c) == x for c in own] for own, x in zip(each, changed, strict=True)
        )
        yield share(f"caption/change_accuracy{suffix}", right)
        for mask, facts in _masks(items):
            for claim, holds in held_to.items():
                yield _agreement(f"caption/{mask}/{claim}{suffix}", holds, each, facts)
    if readable and any(item.identical_caption is not None for item in items):
        alarms = (
            [] if (c := r.identical_caption) is None else [claims.read_whether(c)] for r in items
        )
        yield share("caption/identical/false_alarms", alarms)


def _agreement(
    key: str,
    holds: Callable[[str, MaskFacts], bool],
    texts: Sequence[Sequence[str]],
    facts: Sequence[MaskFacts | None],
) -> Tally:
    pairs = zip(texts, facts, strict=True)
    return share(
        key, ([holds(text, found) for text in own] if found else [] for own, found in pairs)
    )


@dataclass(frozen=True)
class _Asked:
    """A question, its place in the results, and how its answers are checked, if they can be."""

    row: int
    index: int
    question: Question
    check: claims.Check | None

    @property
    def form(self) -> str:
        return _FORMS.get(self.check.read, "short") if self.check else "open"

    @property
    def topic(self) -> str | None:
        """The claim about the whole mask that it asks for. A free "where" may ask for anything."""
        topics = {"location": "where", "magnitude": "how_much"}
        return topics.get(self.question.kind) if self.question.origin == "rule" else None


def answer_tallies(items: Sequence[Result]) -> Iterator[Tally]:
    asked = [
        _Asked(row, index, question, claims.check_for(question))
        for row, item in enumerate(items)
        if item.said.answers
        for index, question in enumerate(item.questions)
    ]
    if not asked:
        return
    groups = {"qa/": [True] * len(asked)}
    for name, values in (
        ("kind", [a.question.kind for a in asked]),
        ("form", [a.form for a in asked]),
    ):
        groups |= {f"qa/{name}/{key}/": [v == key for v in values] for key in sorted(set(values))}
    by_pair = partial(gather, owners=[a.row for a in asked], pairs=len(items))
    coverage = np.array([(a.check is not None, 1) for a in asked], float)
    for prefix, inside in groups.items():
        yield Tally(f"{prefix}*", by_pair(only(coverage, inside)), _coverage)
    for suffix, said in speakers(items).items():
        if not all(len(said[a.row].answers) > a.index for a in asked):
            continue
        answers = [said[a.row].answers[a.index] for a in asked]
        right = [
            bool(a.check and a.check.passes(text)) for a, text in zip(asked, answers, strict=True)
        ]
        overlap = text_counts(answers, [[a.question.answer] for a in asked])
        counts = np.column_stack([right, coverage[:, 0], overlap])
        tallied = {prefix: by_pair(only(counts, inside)) for prefix, inside in groups.items()}
        yield from (Tally(f"{prefix}*{suffix}", x, _answer_scores) for prefix, x in tallied.items())
        kinds = [x[:, :2] for prefix, x in tallied.items() if prefix.startswith("qa/kind/")]
        yield Tally(f"qa/*{suffix}", np.stack(kinds, axis=1), _average_accuracy)
        if 0 < coverage[:, 0].sum() < len(asked):
            merits = np.where(coverage[:, 0], right, overlap_scores(overlap)["rouge_l"] / 100)
            yield Tally(f"qa/*{suffix}", by_pair(np.c_[merits, coverage[:, 1]]), _combined)
        yield from _answer_agreement(items, asked, answers, suffix)


def _answer_agreement(
    items: Sequence[Result], asked: Sequence[_Asked], answers: Sequence[str], suffix: str
) -> Iterator[Tally]:
    """Answers to "where" and "how much" against each mask. Either also says whether."""
    for claim, holds in _CLAIMS.items():
        texts: list[list[str]] = [[] for _ in items]
        for one, answer in zip(asked, answers, strict=True):
            if one.topic and claim in (one.topic, "whether"):
                texts[one.row].append(answer)
        for mask, facts in _masks(items) if any(texts) else ():
            yield _agreement(f"qa/{mask}/{claim}{suffix}", holds, texts, facts)


def _coverage(sums: np.ndarray) -> Values:
    return {"checkable": percent(sums[..., 0], sums[..., 1]), "count": sums[..., 1]}


def _answer_scores(sums: np.ndarray) -> Values:
    overlap = overlap_scores(sums[..., 2:])
    kept = {name: overlap[name] for name in ("rouge_l", "cider_d")}
    return {"accuracy": percent(sums[..., 0], sums[..., 1]), **kept}


def _combined(sums: np.ndarray) -> Values:
    """Each question has one vote: its verdict if it is closed, and its ROUGE-L if it is open."""
    return {"combined": percent(sums[..., 0], sums[..., 1])}


def _average_accuracy(sums: np.ndarray) -> Values:
    return {"average_accuracy": mean_of_defined(percent(sums[..., 0], sums[..., 1]))}
