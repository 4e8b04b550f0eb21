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
    "scale_mismatch": "a scale that only some images declare: {}. Declare one in every file, or "
    "save all on one scale, as gdal_translate -unscale -ot Float32 does.",
    "undeclared_scale": "numbers on another scale, which the files do not declare: {}. Declare "
    "it, as gdal_edit -offset -1000 does for Sentinel-2 since 2022. If the ground does look so, "
    "set data.check_values=false.",
    "undeclared_margin": "a blank margin in one date, which would look like change: {}. If the "
    "ground does look so, set data.check_values=false.",
    "text_too_long": f"a text of over {MAX_TEXT_CHARACTERS:,} characters: {{}}. Look for a quote "
    "that is not closed, or shorten it.",
    "too_large": f"text, and must be seen whole, for which the limit is {MAX_WHOLE_SIDE} px: {{}}. "
    "Shrink the images, or train the mask alone with loss.weights.caption=0 loss.weights.qa=0.",
}
_REMARKS = {
    "band_order": "bands in another order: {}. Each is found by its name.",
    "scale_differs": "another declared scale: {}. All are converted to one.",
    "shift_removed": "a shift between the dates: {}. Each pair's is removed. "
    "data.coregister=false keeps them.",
    "shifted_labels": "labels that may have been drawn on either of two shifted dates: {}. Where "
    "that matters, pixels count as unlabelled. If it was the first date, set data.coregister=true.",
    "shift_kept": "a shift between the dates: {}. If the masks lie on the first date, "
    "data.coregister=true removes each pair's.",
    "other_resolution": "pixels of another size: {}. Training takes each as it is, so resample "
    "them unless the model is to learn several sizes.",
    "dates_reversed": "a first date that declares a later day than the second: {}. Swap them, "
    "unless that is meant.",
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
        """Whether it has a serious fault."""
        return any(pair.id in x for kind, x in self._details.items() if kind in _SERIOUS)

    def problems(self) -> list[Problem]:
        problems = []
        for kind, details in self._details.items():
            count = "1 pair has" if len(details) == 1 else f"{len(details):,} pairs have"
            fault = (_SERIOUS | _REMARKS)[kind].format(name_some(details.values(), 3))
            problems.append(Problem(kind, f"{count} {fault}", kind in _SERIOUS, tuple(details)))
        return problems
