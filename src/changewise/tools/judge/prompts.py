"""The prompts tell the judge how to mark, and tell a captioner which changes matter.

They are written for changewise and ask for JSON, so marks compare only roughly with the paper's,
whose judge is GPT-5.2.

A captioner's `--context` is a file, `satellite`, `generic`, `none`, or one of the paper's seven
satellite contexts: `buildings`, `disaster`, `residential`, `extraction`, `roads`, `sea` and
`water`. Its 44 other contexts are not built in. `auto` chooses by a C3-Bench pair's topic folder,
and is `satellite` for other datasets.

A backward `--order` shows the later date first, and says so. A tagged one puts `[image_t0]` and
`[image_t1]` before the images.
"""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from changewise.data_modules.annotations.documents import read_text
from changewise.errors import ChangewiseError, suggest
from changewise.tools.chat import quote

_TEMPLATES = Path(__file__).parent / "templates"
#: A word in the name of a C3-Bench topic, and its context. The first that matches is taken.
_TOPICS = {
    "disaster": "disaster",
    "residential": "residential",
    "extraction": "extraction",
    "road": "roads",
    "sea": "sea",
    "water": "water",
    "building": "buildings",
}


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(_TEMPLATES)
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["quote"] = quote
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


@cache
def contexts() -> dict[str, str]:
    files = (_TEMPLATES / "contexts").glob("*.txt")
    return {"none": ""} | {file.stem: file.read_text("utf-8").strip() for file in files}


def read_context(choice: str) -> str:
    """The text of a built-in context, or of a file."""
    if choice in contexts():
        return contexts()[choice]
    if not (path := Path(choice).expanduser()).is_file():
        raise ChangewiseError(
            f"The context {choice} is neither built in nor a file. "
            f"{suggest(choice, ['auto', *contexts()])}"
        )
    return "\n".join(read_text(path).splitlines()).strip()


def context_of(image: Path) -> str:
    """The context of a C3-Bench image in `data/<domain>/<topic>/`: by topic, domain, or neither."""
    folders = [part.lower() for part in image.parent.parts]
    starts = [i for i, folder in enumerate(folders) if folder == "data"]
    domain, topic, *_ = *folders[starts[-1] + 1 if starts else -2 :], "", ""
    if "satellite" not in domain:
        return "generic"
    return next((context for word, context in _TOPICS.items() if word in topic), "satellite")
