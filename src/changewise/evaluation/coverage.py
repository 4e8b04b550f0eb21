"""Naming the ids that predictions lack, add or repeat."""

from collections.abc import Collection
from pathlib import Path

from changewise.data_modules.files.folders import name_some
from changewise.errors import ChangewiseError

_SHOWN = 12


def coverage_notes(
    source: Path,
    noun: str,
    matched: int,
    missing: Collection[str],
    extra: Collection[str],
    duplicates: Collection[str],
    allow_missing: bool,
) -> list[str]:
    """Stop where a score would mislead, and otherwise give the caveats that it must carry."""
    if duplicates:
        raise ChangewiseError(
            f"{source} has duplicate or ambiguous ids: {name_some(duplicates, _SHOWN)}. "
            "Keep one prediction for each, named as its reference is."
        )
    if not matched:
        raise ChangewiseError(
            f"No id in {source} has a reference. It has {name_some(extra) or 'none'}, and the "
            f"references have {name_some(missing)}. Check the two paths, the split and the names."
        )
    lacking = f"Missing predictions for {len(missing):,} of {matched + len(missing):,} {noun}: "
    lacking += f"{name_some(missing, _SHOWN)}."
    spare = f"Extra predictions, with no reference ({len(extra):,}): {name_some(extra, _SHOWN)}."
    notes = [spare] if extra else []
    if missing and not allow_missing:
        advice = f"Add them to {source}, or score the rest with --allow-missing."
        raise ChangewiseError("\n".join([f"{lacking} {advice}", *notes]))
    if missing:
        notes.insert(0, f"{lacking} Scores cover the rest, and do not compare with full-set ones.")
    return notes
