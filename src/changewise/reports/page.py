"""Filling a template to make one HTML page that needs no network and no other file."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from changewise.files import write_text
from changewise.reports.tables import format_number

_HEADING = re.compile(r"<h2>(.*?)</h2>")


def write_page(
    path: Path, template: str, filters: Mapping[str, Callable[..., Any]], **values: Any
) -> None:
    """An earlier page is replaced only once the new one is whole."""
    write_text(path, fill(template, filters, **values))


def fill(template: str, filters: Mapping[str, Callable[..., Any]], **values: Any) -> str:
    """Every value is escaped."""
    environment = Environment(
        loader=PackageLoader("changewise.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters, number=format_number, with_links=_with_links)
    return environment.get_template(template).render(values)


def _with_links(html: str) -> tuple[str, dict[str, str]]:
    """The HTML with an id on each section's heading, and those headings by id."""
    headings = {}

    def name(heading: re.Match[str]) -> str:
        headings[key := re.sub(r"\W+", "-", heading[1].lower())] = heading[1]
        return f'<h2 id="{key}">{heading[1]}</h2>'

    return _HEADING.sub(name, html), headings
