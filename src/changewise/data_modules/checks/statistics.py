"""`changewise data check` describes a dataset in numbers.

The check writes `report.html`, `check.json` and `manifest.jsonl`, and never writes inside the
dataset. The manifest lists every pair as it was read, so that you can edit it or train on it.
`check.json` is what `--json` prints. If the dataset cannot be read, only the first four of these
entries are sure to be there.

- `format_version`, `root`: 1, and the absolute path.
- `pairs`: the number of pairs, whether or not their images exist.
- `change_ratio`: the changed share of the labelled pixels, from 0 to 1, or null with no masks.
- `problems`: a list of `{kind, message, serious, pairs}`, with the serious ones first.
- `layout`, `notes`, `train_command`, `report`: the data config, its caveats, the next command and
  the page's path. The command is null for data that can only be scored.
- `scenes`, `masks`, `captions`, `questions`: counts. `splits` has them for each split, with `pairs`
  and `change_ratio`.
- `change_areas`: the pairs by their changed share. Each band includes its upper end.
- `classes`: each class's share of the changed pixels.
- `images`: `readable_pairs`, `sizes`, `bands`, `types` and `value_range`.
- `caption_words`, `answer_words`: `mean`, `shortest`, `longest`, `lengths`, `vocabulary` and
  `commonest`.
- `question_types`, `text_origins`: counts by kind and by origin.

These kinds of problem are serious: `unreadable_dataset`, `unreadable_labels`, `missing_partner`,
`missing_file`, `name_clash`, `duplicate_id`, `unclear_role`, `too_large`, `bad_entry`,
`unknown_split`, `text_too_long`, `ambiguous_image`, `unclear_split`, `unsupported_format`,
`unreadable_file`, `undecodable_file`, `size_mismatch`, `grid_mismatch`, `orientation_mismatch`,
`bad_window`, `polygons_elsewhere`, `band_mismatch`, `type_mismatch`, `scale_mismatch`,
`undeclared_scale`, `undeclared_margin`, `undeclared_nodata`, `whole_cover`, `no_change`,
`all_change`, `synthetic_pairs`, `shared_ground` and `annotation`.

These depend on the case: `mask_encoding`, `leakage`, `shared_scene` and `unknown_pair`.

These are only remarks: `absent_pair`, `band_order`, `scale_differs`, `shift_removed`, `shift_kept`,
`shifted_labels`, `other_resolution`, `dates_reversed`, `soft_masks`, `polygon_classes`,
`inverted_masks`, `caption_denies_change`, `caption_claims_change`, `missing_text`, `missing_masks`,
`reader_warning`, `unlisted_pair`, `unread_file`, `unread_column` and `several_sets`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from changewise.data_modules.checks.scan import Scan, all_pairs
from changewise.records import Corpus, Pair

#: The upper ends of the change-area bands, in per cent, after the band for no change.
_AREA_EDGES = (1, 2, 5, 10, 20, 40, 60, 100)
_LENGTH_BANDS = 8
_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")


class Area(NamedTuple):
    """Counts of a mask's pixels."""

    changed: int
    labelled: int

    @property
    def ratio(self) -> float | None:
        return self.changed / self.labelled if self.labelled else None

    @classmethod
    def total(cls, areas: Iterable["Area"]) -> "Area":
        return cls(*map(sum, zip((0, 0), *areas, strict=True)))


def describe(
    corpus: Corpus, scan: Scan, areas: Mapping[str, Area], classes: Mapping[int, int]
) -> dict[str, Any]:
    pairs = all_pairs(corpus)
    captions = [caption for pair in pairs for caption in pair.captions]
    questions = [question for pair in pairs for question in pair.questions]
    names = scan.decoder.encoding.names if scan.decoder else ()
    return {
        **_counts(pairs, areas),
        "splits": {name: _counts(split, areas) for name, split in corpus.splits.items()},
        "change_areas": _area_bands(areas.values()),
        "classes": {names[n]: classes[n] / sum(classes.values()) for n in sorted(classes)},
        "images": _images(pairs, scan),
        "caption_words": describe_words([caption.text for caption in captions]),
        "answer_words": describe_words([question.answer for question in questions]),
        "question_types": _tally(question.kind for question in questions),
        "text_origins": _tally([*(c.origin for c in captions), *(q.origin for q in questions)]),
    }


def _tally(values: Iterable[object]) -> dict[str, int]:
    return dict(Counter(map(str, values)).most_common())


def _counts(pairs: Sequence[Pair], areas: Mapping[str, Area]) -> dict[str, Any]:
    return {
        "pairs": len(pairs),
        "scenes": len({pair.scene for pair in pairs}),
        "masks": sum(bool(pair.label_files) for pair in pairs),
        "captions": sum(len(pair.captions) for pair in pairs),
        "questions": sum(len(pair.questions) for pair in pairs),
        "change_ratio": Area.total(areas[pair.id] for pair in pairs if pair.id in areas).ratio,
    }


def _area_bands(areas: Iterable[Area]) -> dict[str, int]:
    percents = [100 * area.changed / area.labelled for area in areas if area.labelled]
    if not percents:
        return {}
    edges = (0, *_AREA_EDGES)
    counts = np.bincount(np.searchsorted(edges, percents), minlength=len(edges))
    labels = ["none", *(f"{low}-{high}%" for low, high in zip(edges, _AREA_EDGES, strict=False))]
    return dict(zip(labels, counts.tolist(), strict=True))


def _images(pairs: Sequence[Pair], scan: Scan) -> dict[str, Any]:
    extents = [scan.extent(pair) for pair in scan.readable(pairs)]
    return {
        "readable_pairs": len(extents),
        "sizes": _tally(f"{extent.width} x {extent.height}" for extent in extents),
        "bands": _tally(header.bands for header in scan.headers.values()),
        "types": _tally(header.dtype for header in scan.headers.values()),
        "value_range": list(scan.decoder.value_range) if scan.decoder else None,
    }


def describe_words(texts: Sequence[str]) -> dict[str, Any] | None:
    if not texts:
        return None
    vocabulary: Counter[str] = Counter()
    lengths = np.zeros(len(texts), int)
    for index, text in enumerate(texts):
        words = _WORD.findall(text.lower())
        vocabulary.update(words)
        lengths[index] = len(words)
    return {
        "mean": float(lengths.mean()),
        "shortest": int(lengths.min()),
        "longest": int(lengths.max()),
        "lengths": _length_bands(lengths),
        "vocabulary": len(vocabulary),
        "commonest": dict(vocabulary.most_common(10)),
    }


def _length_bands(lengths: np.ndarray) -> dict[str, int]:
    least = int(lengths.min())
    width = int(np.ptp(lengths)) // _LENGTH_BANDS + 1
    counts = np.bincount((lengths - least) // width).tolist()
    starts = range(least, least + width * len(counts), width)
    labels = [f"{start}-{start + width - 1}" if width > 1 else str(start) for start in starts]
    return dict(zip(labels, counts, strict=True))
