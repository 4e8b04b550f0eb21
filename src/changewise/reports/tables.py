"""A flat dictionary of scores, laid out as tables beside their intervals and controls."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from changewise.records import TASKS

Metrics = Mapping[str, float | None]
Intervals = Mapping[str, Sequence[float]]

#: A score X may come with X_majority and X_shuffled.
CONTROLS = {
    "majority": "The commonest training text, given without looking at any image.",
    "shuffled": "The same model, shown another pair's images.",
}
#: The cell of a score that is undefined or was not computed.
MISSING = "n/a"
AREAS = {
    "none": "No change", "tiny": "Under 2%", "small": "2 to 10%", "moderate": "10 to 30%",
    "large": "30 to 60%", "most": "60% or more",
}  # fmt: skip

_EVERYTHING = "all_marked"
#: For each task, the first of these that is defined.
_HEADLINES = (
    {"mask/f1": "Change F1", "mask/accuracy": "Pixel accuracy"},
    {"caption/cider_d": "Caption CIDEr-D", "caption/rouge_l": "Caption ROUGE-L"},
    {"qa/accuracy": "Answer accuracy", "qa/rouge_l": "Answer ROUGE-L"},
)
_BUILT_IN = tuple(f"{task}/" for task in TASKS)
_MASK = {
    "iou": "IoU",
    "f1": "F1",
    "precision": "Precision",
    "recall": "Recall",
    "accuracy": "Accuracy",
    "kappa": "Kappa",
    "miou": "Two-class mIoU",
    "mf1": "Two-class mF1",
    "per_image_miou": "Per-image mIoU",
    "per_image_mf1": "Per-image mF1",
    "class_miou": "mIoU over classes",
    "sek": "SeK",
    "fscd": "Fscd",
}
_TEXT = {
    "accuracy": "Accuracy",
    "average_accuracy": "Mean accuracy over kinds",
    "combined": "Accuracy and open ROUGE-L",
    "cider_d": "CIDEr-D",
    **{f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "scs": "Sharpened cosine",
    "change_accuracy": "Changed or not",
}
_OVERLAP = {key: _TEXT[key] for key in ("cider_d", "rouge_l")}
_OPEN = (
    "No rule can mark these right or wrong, so they are scored on the words of their references."
)
_NO_CLAIM = "Making no claim is wrong."
_CLAIMS = {
    "whether": "whether",
    "where": "where",
    "how_much": "how much",
    "both": "where and how much",
}
_VARIETY = {
    "distinct": "Distinct captions",
    "distinct_bigrams": "Distinct word pairs",
    "repetition": "Repeated word triples",
    "words": "Words a caption",
}
_IDENTICAL = {
    "mask/identical/marked": "Pixels marked",
    "mask/identical/false_alarms": "Masks with 1% or more marked",
    "caption/identical/false_alarms": "Captions that report change",
}
_FORMS = {"yes_no": "Yes or no", "choice": "Multiple choice", "short": "Short", "open": "Open"}


@dataclass(frozen=True, slots=True)
class Table:
    """Text ready to print. `notes` say what the scores cover, and belong under the rows."""

    title: str
    headers: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()
    #: Whether a terminal shows it. Reports and exported tables have them all.
    main: bool = False
    #: The (row, column) of each cell in bold, and the row that has a line above it.
    bold: frozenset[tuple[int, int]] = frozenset()
    rule: int | None = None
    #: What LaTeX's `\ref` calls it.
    label: str | None = None

    def cells(self, plain: Callable[[str], str], bold: str) -> list[list[str]]:
        """Each row as `plain` writes it, with the format string `bold` round the cells in bold."""
        return [
            [bold.format(plain(x)) if (i, j) in self.bold else plain(x) for j, x in enumerate(row)]
            for i, row in enumerate(self.rows)
        ]


def score_title(key: str) -> str:
    """Such as "Precision" or "BLEU-2". A key with no usual name stands for itself."""
    task, _, name = key.partition("/")
    if task == "qa" and name in _TEXT:
        return f"Answer {_TEXT[name]}"
    return {"mask": _MASK, "caption": _TEXT}.get(task, {}).get(name, key)


def headline_table(metrics: Metrics, intervals: Intervals) -> Table:
    """One score a task, beside what can be had without reading the images."""
    rows = []
    for choices in _HEADLINES:
        if key := next((key for key in choices if metrics.get(key) is not None), None):
            interval = " to ".join(map(format_score, intervals.get(key, ())))
            blind = (f"{key}_{control}" for control in (*CONTROLS, _EVERYTHING))
            controls = (format_score(metrics[x]) if x in metrics else "" for x in blind)
            rows.append((choices[key], format_score(metrics[key]), interval, *controls))
    headers = ("score", "model", "95% interval", *CONTROLS, "all marked")
    kept = [i for i in range(len(headers)) if any(row[i] for row in rows)]
    meanings = CONTROLS | {"all marked": "A mask that marks every pixel."}
    notes = (
        f"{x.capitalize()}: {meanings[x]}" for x in (headers[i] for i in kept) if x in meanings
    )
    cells = tuple(tuple(row[i] for i in kept) for row in rows)
    return Table(
        "Headline scores", tuple(headers[i] for i in kept), cells, tuple(notes), bool(rows)
    )


def format_score(score: float | None) -> str:
    return MISSING if score is None or not math.isfinite(score) else f"{score:.2f}"


def format_number(value: float | None) -> str:
    """Counts are integers, and shares are floats."""
    if value is None:
        return MISSING
    return f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def score_tables(metrics: Metrics, intervals: Intervals) -> list[Table]:
    """The tables that have rows. Each has only the columns that some row of it fills."""

    def table(
        title: str,
        labels: Mapping[str, str],
        *notes: str,
        main: bool = False,
        show: Callable[[float | None], str] = format_score,
    ) -> Table:
        keys = [key for key in labels if key in metrics]
        keys = keys if any(metrics[key] is not None for key in keys) else []
        columns = {
            "score": [labels[key] for key in keys],
            "model": [show(metrics[key]) for key in keys],
            "95% interval": [" to ".join(map(show, intervals.get(key, ()))) for key in keys],
        }
        for control in CONTROLS:
            own = (f"{key}_{control}" for key in keys)
            columns[control] = [show(metrics[key]) if key in metrics else "" for key in own]
        filled = {header: cells for header, cells in columns.items() if any(cells)}
        return Table(title, tuple(filled), tuple(zip(*filled.values(), strict=True)), notes, main)

    def under(prefix: str, labels: Mapping[str, str]) -> dict[str, str]:
        return {f"{prefix}/{key}": label for key, label in labels.items()}

    pooled = "The first four are of the change class, from pixel counts pooled over the split."
    further = {key: key for key in metrics if not key.startswith(_BUILT_IN)}
    tables = [
        table("Change mask", under("mask", _MASK), pooled, main=True),
        table("Classes", _classes(metrics), main=True),
        table("Masks by true changed area", _areas(metrics), "Pairs are in brackets."),
        table("Captions", under("caption", _TEXT), main=True),
        table("Answers", under("qa", _TEXT), _coverage(metrics), main=True),
        table("Open answers", under("qa/form/open", _OVERLAP), _OPEN, main=True),
        table("Answers by kind", _groups(metrics, "kind"), "Questions are in brackets.", main=True),
        table("The model's own scores", further, main=True, show=_in_own_units),
        table("Answers by form", _groups(metrics, "form"), "Questions are in brackets."),
        table("Captions of changed pairs", under("caption/changed", _TEXT)),
        table("Captions of unchanged pairs", under("caption/unchanged", _TEXT)),
        table("Text against the true mask", _claims("true_mask"), _NO_CLAIM, main=True),
        table("Text against the model's own mask", _claims("own_mask")),
        table("Variety of captions", under("caption", _VARIETY)),
        table("One image against itself", _IDENTICAL, "All are false alarms: lower is better."),
    ]
    return [found for found in tables if found.rows]


def _in_own_units(score: float | None) -> str:
    """A model's own score may be of any size, so a small one keeps its first three digits."""
    return f"{score:#.3g}" if score and abs(score) < 1 else format_score(score)


def _names(keys: Iterable[str], prefix: str, last: str) -> list[str]:
    """The middle of each key prefix/NAME/last. A name may hold any character."""
    matching = (key for key in keys if key.startswith(f"{prefix}/") and key.endswith(f"/{last}"))
    return [key[len(prefix) + 1 : -len(last) - 1] for key in matching]


def _classes(metrics: Metrics) -> dict[str, str]:
    names = _names(metrics, "mask/class", "iou")
    return {f"mask/class/{n}/{key}": f"{n}: {_MASK[key]}" for n in names for key in ("iou", "f1")}


def _areas(metrics: Metrics) -> dict[str, str]:
    """IoU for each band, and pixel accuracy where nothing changed and IoU says nothing."""
    labels = {}
    for band, title in AREAS.items():
        if count := metrics.get(f"mask/area/{band}/count"):
            name = "accuracy" if band == "none" else "iou"
            labels[f"mask/area/{band}/{name}"] = f"{title} ({count:,.0f}): {_MASK[name]}"
    return labels


def _groups(metrics: Metrics, by: str) -> dict[str, str]:
    """A group's accuracy on its closed questions and, if it has open ones, its ROUGE-L on all."""
    labels = {}
    for group in _names(metrics, f"qa/{by}", "count"):
        prefix = f"qa/{by}/{group}"
        title = _FORMS[group] if by == "form" else group.replace("_", " ").capitalize()
        count = round(metrics[f"{prefix}/count"] or 0)
        closed = round(count * (metrics.get(f"{prefix}/checkable") or 0) / 100)
        if closed:
            covered = f"{count:,}" if closed == count else f"{closed:,} of {count:,}"
            labels[f"{prefix}/accuracy"] = f"{title} ({covered}): Accuracy"
        if closed < count:
            labels[f"{prefix}/rouge_l"] = f"{title} ({count:,}): ROUGE-L"
    return labels


def _claims(mask: str) -> dict[str, str]:
    return {
        f"{task}/{mask}/{claim}": f"{texts}: {label}"
        for task, texts in (("caption", "Captions"), ("qa", "Answers"))
        for claim, label in _CLAIMS.items()
    }


def _coverage(metrics: Metrics) -> str:
    return (
        f"Accuracy covers the {format_score(metrics.get('qa/checkable'))}% of questions that are "
        "closed: their references settle a verdict. The other scores cover all questions."
    )
