"""Saving a Matplotlib figure in the forms that a paper needs."""

import textwrap
from pathlib import Path
from typing import Any

from changewise.console import printable
from changewise.files import atomic_path

#: Without dates, the same figure gives the same bytes.
_FORMATS: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
#: Text stays text, and PDF fonts are TrueType, since publishers refuse Type 3.
_EDITABLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "changewise"}


def save_figure(figure: Any, stem: Path, dpi: int = 150) -> None:
    """Write `stem` as PNG, PDF and SVG. With no figure, remove an earlier one."""
    import matplotlib

    for kind, metadata in _FORMATS.items():
        path = stem.with_suffix(f".{kind}")
        if figure is None:
            path.unlink(missing_ok=True)
            continue
        with matplotlib.rc_context(_EDITABLE), atomic_path(path) as scratch:
            figure.savefig(scratch, format=kind, dpi=dpi, metadata=metadata)


def wrapped(text: str, width: int = 36, max_lines: int | None = None) -> str:
    """Matplotlib would read text between dollars as mathematics."""
    lines = textwrap.fill(printable(text), width, max_lines=max_lines, placeholder=" …")
    return lines.replace("$", r"\$")
