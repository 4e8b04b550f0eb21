"""A split's outcomes as one flat object of scores, on the 0 to 100 scale."""

from collections.abc import Callable, Collection, Iterable, Sequence
from statistics import fmean

from changewise.evaluation.majority import Majority
from changewise.evaluation.predict import Outcome
from changewise.language.claims import check_for, read_amount, read_place
from changewise.language.facts import MaskFacts
from changewise.metrics.masks import class_scores, mask_scores
from changewise.metrics.text import text_scores
from changewise.records import Legend, Prediction, Question, Task

Scores = dict[str, float | None]
Speaker = Callable[[Outcome], Prediction | None]

#: Each task's part in choosing the best weights: the first of its scores that is defined.
SELECTION = (("mask/class_miou", "mask/iou"), ("caption/rouge_l",), ("qa/accuracy", "qa/rouge_l"))


def selected(scores: Scores) -> dict[str, float]:
    """One score a task. CIDEr-D is left out, since it can run to 1,000."""
    defined = ([(k, s) for k in keys if (s := scores.get(k)) is not None] for keys in SELECTION)
    return dict(found[0] for found in defined if found)


def selection_score(scores: Scores) -> float:
    return fmean(selected(scores).values() or [0.0])


def score(
    outcomes: Sequence[Outcome],
    tasks: Collection[Task],
    legend: Legend | None = None,
    majority: Majority | None = None,
) -> Scores:
    """Score each task that has labels. With `majority`, text scores come with both controls."""
    scores: Scores = {}
    if matrices := [outcome.confusion for outcome in outcomes if outcome.confusion is not None]:
        scores |= _named("mask/{}", mask_scores(sum(matrices[1:], matrices[0])))
    matrices = [found for outcome in outcomes if (found := outcome.class_confusion) is not None]
    if legend and matrices:
        scores |= _named("mask/{}", class_scores(sum(matrices[1:], matrices[0]), legend.names))
    speakers: dict[str, Speaker] = {"": lambda outcome: outcome.prediction}
    if majority:
        speakers["_majority"] = lambda outcome: majority.predict(outcome.tile)
        speakers["_shuffled"] = lambda outcome: outcome.shuffled
    captioned = [outcome for outcome in outcomes if outcome.tile.captions]
    if "caption" in tasks and captioned:
        scores |= _with_controls("caption", _caption_scores, captioned, speakers)
        scores["caption/meteor"] = None
    questioned = [outcome for outcome in outcomes if outcome.tile.questions]
    if "qa" in tasks and questioned:
        scores |= _with_controls("qa", _answer_scores, questioned, speakers)
        scores |= _coverage([q for outcome in questioned for q in outcome.tile.questions])
    return scores


def agrees(caption: str, facts: MaskFacts) -> bool:
    """Whether a caption's place and amount both match a mask. No claim counts as wrong."""
    return read_place(caption) in facts.main_places() and read_amount(caption) == facts.amount


def is_correct(question: Question, answer: str) -> bool | None:
    check = check_for(question)
    return check.passes(answer) if check else None


def _named(pattern: str, scores: Scores) -> Scores:
    return {pattern.format(name): value for name, value in scores.items()}


def _percent(verdicts: Iterable[bool | None]) -> float | None:
    counted = [verdict for verdict in verdicts if verdict is not None]
    return 100 * fmean(counted) if counted else None


def _with_controls(
    task: Task,
    scorer: Callable[[list[tuple[Outcome, Prediction]]], Scores],
    outcomes: Sequence[Outcome],
    speakers: dict[str, Speaker],
) -> Scores:
    scores: Scores = {}
    names: list[str] = []
    for suffix, speak in speakers.items():
        said = [(outcome, text) for outcome in outcomes if (text := speak(outcome))]
        # A split of one pair has no other images to shuffle in.
        found = scorer(said) if said else dict.fromkeys(names)
        names = list(found)
        scores |= _named(f"{task}/{{}}{suffix}", found)
    return scores


def _caption_scores(said: list[tuple[Outcome, Prediction]]) -> Scores:
    captions = [prediction.caption or "" for _, prediction in said]
    references = [[caption.text for caption in outcome.tile.captions] for outcome, _ in said]
    facts = (outcome.true_facts for outcome, _ in said)
    agreement = _percent(agrees(c, f) for c, f in zip(captions, facts, strict=True) if f)
    return {**text_scores(captions, references), "agreement": agreement}


def _answer_scores(said: list[tuple[Outcome, Prediction]]) -> Scores:
    answered = [
        (question, answer)
        for outcome, prediction in said
        for question, answer in zip(outcome.tile.questions, prediction.answers, strict=True)
    ]
    scores = _score_answers(answered)
    for kind in sorted({question.kind for question, _ in answered}):
        found = _score_answers([(q, answer) for q, answer in answered if q.kind == kind])
        scores |= {f"{kind}/{name}": found[name] for name in ("accuracy", "rouge_l")}
    return scores


def _score_answers(answered: list[tuple[Question, str]]) -> Scores:
    overlap = text_scores([answer for _, answer in answered], [[q.answer] for q, _ in answered])
    return {
        "accuracy": _percent(is_correct(question, answer) for question, answer in answered),
        "rouge_l": overlap["rouge_l"],
        "cider_d": overlap["cider_d"],
    }


def _coverage(questions: list[Question]) -> Scores:
    kinds = [question.kind for question in questions]
    return {
        "qa/checkable": _percent(check_for(question) is not None for question in questions),
        **{f"qa/{kind}/count": kinds.count(kind) for kind in sorted(set(kinds))},
    }
