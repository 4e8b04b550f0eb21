"""Captions and answers get these scores, for the model and for each control.

Keys that start with `caption/`:

- `bleu1` to `bleu4`, `rouge_l`, `cider_d`: 100 times pycocoevalcap's. CIDEr-D weighs words over the
  whole split, so it is null for a single pair.
- `meteor`, which has no interval, and `scs`, the sharpened cosine similarity.
- `changed/...`, `unchanged/...`: the overlap scores for each kind of pair, by its mask or else by
  its references.
- `change_accuracy`: the captions that are right on whether anything changed. A caption reports
  change unless it opens by denying it.
- `distinct`, `distinct_bigrams`, `repetition`, `words`: distinct captions and word pairs, word
  triples repeated within a caption, and the mean length.

Keys that start with `qa/`:

- `accuracy`: over the closed questions, whose share is `checkable`. It is CDVQA's overall accuracy.
- `average_accuracy`: the mean over the kinds that have closed questions. It is CDVQA's average
  accuracy.
- `rouge_l`, `cider_d`, `scs`: over all answers.
- `combined`: `accuracy` and `form/open/rouge_l`, weighted by their numbers of questions. It exists
  only where a split has both. Otherwise `accuracy` or `rouge_l` chooses the best weights.
- `kind/<kind>/...`, `form/<form>/...`: by kind of question, and by `yes_no`, `choice`, `short` or
  `open`.

Scores of subsets keep the whole split's word weights. The scores that depend on English rules are
absent if under a tenth of the references have a common English word.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from changewise.language import claims
from changewise.language.facts import MaskFacts
from changewise.metrics.results import Result, Said
from changewise.metrics.tally import Tally, Values, gather, mean_of_defined, only, percent, ratio
from changewise.metrics.text import overlap_scores, text_counts
from changewise.records import Question

#: Whether what a text claims is true of a mask.
Claim = Callable[[str, MaskFacts], bool]

_CLAIMS: dict[str, Claim] = {
    "whether": lambda text, facts: claims.read_whether(text) == facts.changed,
    "where": lambda text, facts: claims.read_place(text) in facts.main_places(),
    "how_much": lambda text, facts: claims.read_amount(text) == facts.amount,
}
#: The claims in an answer to a rule's question. A person's "where" may ask for anything.
_CLAIMS_BY_KIND = {"location": ("whether", "where"), "magnitude": ("whether", "how_much")}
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
    return _CLAIMS["where"](caption, facts) and _CLAIMS["how_much"](caption, facts)


def is_correct(question: Question, answer: str) -> bool | None:
    check = claims.check_for(question)
    return check.passes(answer) if check else None


def has_changed(item: Result) -> bool:
    """By the true mask or, without one, by most of the references."""
    if item.true_facts:
        return item.true_facts.changed
    denials = sum(claims.read_whether(text) is False for text in item.references)
    return 2 * denials <= len(item.references)


def caption_tallies(items: Sequence[Result]) -> Iterator[Tally]:
    is_english = claims.is_english([text for item in items for text in item.references])
    changed = [has_changed(item) if is_english or item.true_facts else None for item in items]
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
        if not is_english:
            continue
        captions = [(row, text) for row, text, _ in rows]
        right = [(row, claims.read_whether(text) == changed[row]) for row, text in captions]
        yield _share(f"caption/change_accuracy{suffix}", right, items)
        for mask, facts in _masks(items).items():
            for claim, holds in held_to.items():
                right = [(row, holds(text, facts[row])) for row, text in captions if row in facts]
                yield _share(f"caption/{mask}/{claim}{suffix}", right, items)
    if is_english and any(item.identical_caption is not None for item in items):
        read = enumerate(claims.read_whether(item.identical_caption or "") for item in items)
        alarms = [(row, alarm) for row, alarm in read if alarm is not None]
        yield _share("caption/identical/false_alarms", alarms, items)


def answer_tallies(items: Sequence[Result]) -> Iterator[Tally]:
    asked = [
        (row, q) for row, item in enumerate(items) if item.said.answers for q in item.questions
    ]
    if not asked:
        return
    owners, questions = zip(*asked, strict=True)
    by_pair = partial(gather, owners=owners, pairs=len(items))
    checks = [claims.check_for(question) for question in questions]
    closed, ones = np.array([check is not None for check in checks], float), np.ones(len(checks))
    kinds = _groups("qa/kind", [question.kind for question in questions])
    forms = _groups("qa/form", [_FORMS.get(c.read, "short") if c else "open" for c in checks])
    groups = {"qa": [True] * len(asked), **kinds, **forms}
    for prefix, inside in groups.items():
        yield Tally(f"{prefix}/*", by_pair(only(np.c_[closed, ones], inside)), _coverage)
    for suffix, said in speakers(items).items():
        each = (said[row].answers[: len(items[row].questions)] for row in dict.fromkeys(owners))
        answers = [answer for own in each for answer in own]
        if len(answers) < len(asked):
            continue
        right = [bool(c and c.passes(text)) for c, text in zip(checks, answers, strict=True)]
        overlap = text_counts(answers, [[question.answer] for question in questions])
        counts = np.column_stack([right, closed, overlap])
        tallied = {prefix: by_pair(only(counts, inside)) for prefix, inside in groups.items()}
        yield from (Tally(f"{key}/*{suffix}", x, _answer_scores) for key, x in tallied.items())
        by_kind = np.stack([tallied[prefix][:, :2] for prefix in kinds], axis=1)
        yield Tally(f"qa/*{suffix}", by_kind, _average_accuracy)
        if 0 < closed.sum() < len(asked):
            # Each question has one vote: its verdict if it is closed, or else its ROUGE-L.
            votes = np.where(closed, right, overlap_scores(overlap)["rouge_l"] / 100)
            yield ratio(f"qa/combined{suffix}", by_pair(np.c_[votes, ones]))
        for claim, holds in _CLAIMS.items():
            texts = [
                (row, answer)
                for (row, question), answer in zip(asked, answers, strict=True)
                if question.origin == "rule" and claim in _CLAIMS_BY_KIND.get(question.kind, ())
            ]
            for mask, facts in _masks(items).items() if texts else ():
                true = [(row, holds(text, facts[row])) for row, text in texts if row in facts]
                yield _share(f"qa/{mask}/{claim}{suffix}", true, items)


def _caption_claims(items: Sequence[Result]) -> Mapping[str, Claim]:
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
    return {"whether": _CLAIMS["whether"]}


def _masks(items: Sequence[Result]) -> dict[str, dict[int, MaskFacts]]:
    """The facts of the true masks and of the model's own, by row, as far as they are known."""
    true = {row: item.true_facts for row, item in enumerate(items) if item.true_facts}
    own = {row: item.own_facts for row, item in enumerate(items) if item.own_facts}
    return {name: facts for name, facts in (("true_mask", true), ("own_mask", own)) if facts}


def _share(key: str, verdicts: Sequence[tuple[int, bool]], items: Sequence[Result]) -> Tally:
    """The share of true verdicts. Each comes with the row of its pair."""
    counts = np.array([(verdict, 1) for _, verdict in verdicts], float).reshape(-1, 2)
    return ratio(key, gather(counts, [row for row, _ in verdicts], len(items)))


def _groups(prefix: str, names: list[str]) -> dict[str, list[bool]]:
    return {f"{prefix}/{key}": [name == key for name in names] for key in sorted(set(names))}


def _coverage(sums: np.ndarray) -> Values:
    return {"checkable": percent(sums[..., 0], sums[..., 1]), "count": sums[..., 1]}


def _answer_scores(sums: np.ndarray) -> Values:
    overlap = overlap_scores(sums[..., 2:])
    kept = {name: overlap[name] for name in ("rouge_l", "cider_d")}
    return {"accuracy": percent(sums[..., 0], sums[..., 1]), **kept}


def _average_accuracy(sums: np.ndarray) -> Values:
    return {"average_accuracy": mean_of_defined(percent(sums[..., 0], sums[..., 1]))}
