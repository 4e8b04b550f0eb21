"""What can be wrong with one pair, and the one problem that all the pairs with a fault make."""

from collections import defaultdict

from changewise.data_modules.files.folders import name_some
from changewise.data_modules.limits import MAX_TEXT_CHARACTERS, MAX_WHOLE_SIDE
from changewise.records import Pair, Problem

_SERIOUS = {
    "missing_file": "missing files: {}. Restore them, or check data.root.",
    "unreadable_file": "unreadable files: {}.",
    "undecodable_file": "files that do not decode: {}.",
    "size_mismatch": "files of different sizes: {}. Cut or resample them to one size.",
    "grid_mismatch": "files on different grids: {}. Set data.align=true to resample them onto "
    "the first date's grid.",
    "orientation_mismatch": "files that EXIF turns differently: {}. Save them upright, with no "
    "EXIF orientation.",
    "polygons_elsewhere": "polygons that all lie outside the images: {}. Check that each file is "
    "the pair's, and in the CRS that it declares. A pair with no change takes a file with none.",
    "bad_window": "a window outside their images: {}. Correct the windows.",
    "band_mismatch": "other bands: {}. Choose bands that all have, with data.bands.",
    "type_mismatch": "another number type: {}. Save all images with the same one.",
    "text_too_long": f"a text of over {MAX_TEXT_CHARACTERS:,} characters: {{}}. Look for a quote "
    "that is not closed, or shorten it.",
    "too_large": f"text, and must be seen whole, for which the limit is {MAX_WHOLE_SIDE} px: {{}}. "
    "Shrink the images, or train the mask alone with loss.weights.caption=0 loss.weights.qa=0.",
}
_REMARKS = {
    "caption_denies_change": "captions that say nothing changed, but a marked mask: {}. "
    "Training still runs.",
    "caption_claims_change": "captions that describe a change, but an empty mask: {}. "
    "Training still runs.",
}


class Faults:
    """Faults by kind, so that ten thousand missing files make one problem."""

    def __init__(self) -> None:
        self._details: dict[str, dict[str, str]] = defaultdict(dict)

    def add(self, kind: str, pair: Pair, detail: object) -> None:
        self._details[kind].setdefault(pair.id, str(detail).removesuffix("."))

    def __contains__(self, pair: Pair) -> bool:
        return any(pair.id in details for details in self._details.values())

    def problems(self) -> list[Problem]:
        problems = []
        for kind, details in self._details.items():
            count = "1 pair has" if len(details) == 1 else f"{len(details):,} pairs have"
            fault = (_SERIOUS | _REMARKS)[kind].format(name_some(details.values(), 3))
            problems.append(Problem(kind, f"{count} {fault}", kind in _SERIOUS, tuple(details)))
        return problems
