"""The model's bands are found in a file by their names, or by the user's choice.

If a file names the bands that training read, they are taken in training's order. Otherwise it must
have as many bands as the training files, or you must give `--bands`. `--bands 1 1 1` repeats a grey
band. A model of format version 1 takes a picture's bands for red, green and blue, and reads
`data.bands` from any file that has more bands than the model.
"""

from collections.abc import Sequence
from pathlib import Path

from changewise.console import counted
from changewise.data_modules.files.declared import COLOURS, find_bands
from changewise.data_modules.files.products import band_files
from changewise.data_modules.files.rasters import Header
from changewise.errors import ChangewiseError
from changewise.models.folder import StoredModel
from changewise.records import Pair

#: Counted from 1.
Numbers = tuple[int, ...]


def choose_bands(
    pair: Pair,
    headers: Sequence[Header],
    stored: StoredModel,
    asked: Sequence[int] | None,
    notes: list[str],
) -> list[Numbers]:
    """Each date's bands, in the model's order."""
    count, paths = len(stored.blueprint.normalisation.mean), (pair.before, pair.after)
    if asked and (len(asked) != count or min(asked) < 1):
        raise ChangewiseError(
            f"The model takes {count} bands, so bands {list(asked)} will not do. "
            f"Give {count} numbers, counted from 1."
        )
    names = [header.names for header in headers]
    dates = list(zip(paths, names, strict=True))
    chosen = [_checked(*date, asked) if asked else _matched(*date, stored) for date in dates]
    for at_first, at_second in zip(*chosen, strict=True):
        one, other = names[0][at_first - 1], names[1][at_second - 1]
        if one != other and {one, other} & set(names[0]) & set(names[1]) - {""}:
            raise ChangewiseError(
                f"The dates order their bands differently: {_listed(*dates[0])}, but "
                f"{_listed(*dates[1])}. Leave out --bands, or save both in one order."
            )
    for path, bands in zip(paths, chosen, strict=True):
        if path.is_dir():
            files = ", ".join(band_files(path)[band - 1].name for band in bands)
            notes.append(f"The model's bands are, in order, {files}.")
    return chosen


def _checked(path: Path, names: list[str], asked: Sequence[int]) -> Numbers:
    if max(asked) > len(names):
        raise ChangewiseError(
            f"{_listed(path, names)}, so {_flag(asked)} reads something that is no band. "
            "Choose other numbers."
        )
    return tuple(asked)


def _matched(path: Path, names: list[str], stored: StoredModel) -> Numbers:
    count, trained_names = len(stored.blueprint.normalisation.mean), _training_names(stored)
    picked, in_order = stored.trained_on.get("data", {}).get("bands"), tuple(range(1, count + 1))
    usual = tuple(picked or in_order)
    wanted = [trained_names[band - 1] for band in usual] if trained_names else []
    if named := usual if names == trained_names else find_bands(wanted, names):
        return named
    # Failing names, training's numbers serve only if nothing speaks against them.
    if colours := find_bands(COLOURS, names) if count == 3 else None:
        fits = colours == usual and not any(wanted)
    elif trained_names:
        clashes = (a != b for a, b in zip(names, trained_names, strict=False) if a and b)
        fits = len(names) == len(trained_names) and not any(clashes)
    elif len(names) == count:  # They may have been put in the model's order already.
        fits = usual == in_order and not (count == 3 and any(names))
    else:
        fits = bool(picked) and len(names) >= max(*usual, count)
    if fits:
        return usual
    may_be_alike = len(names) >= max(usual) and (picked or len(names) == count)
    choices = {
        "to repeat its one band": len(names) == 1 and (1,) * count,
        "if the model takes red, green and blue": colours,
        "if they are in the model's order": len(names) == count and in_order,
        "if they are laid out as in training": may_be_alike and usual != in_order and usual,
    }
    offers = [f"{_flag(bands)} {when}" for when, bands in choices.items() if bands]
    raise ChangewiseError(
        f"{_listed(path, names)}, and it is not clear which are the model's {count}. Give "
        f"{', or '.join(offers) or _flag('N' * count) + ', with numbers counted from 1'}."
    )


def _training_names(stored: StoredModel) -> list[str] | None:
    """What the training files called their bands, where that is known."""
    data, plan = stored.trained_on.get("data", {}), stored.blueprint
    if plan.imagery and plan.imagery.bands:
        return plan.imagery.bands
    were_pictures = not (data.get("bands") or data.get("value_range"))
    were_pictures &= not (plan.imagery and plan.imagery.resolution)
    return list(COLOURS) if were_pictures and len(plan.normalisation.mean) == 3 else None


def _listed(path: Path, names: list[str]) -> str:
    labels = [file.name for file in band_files(path)] if path.is_dir() else names
    known = ", ".join(f"{number} is {x}" for number, x in enumerate(labels, start=1) if x)
    return f"{path} has {counted(len(names), 'band')}" + (f" ({known})" if known else "")


def _flag(bands: Sequence[object]) -> str:
    numbers = list(map(str, bands))
    return f"--bands {' '.join(numbers)} (bands=[{', '.join(numbers)}] in Python)"
