"""Prompts are templates, and a preset or the user's own files can replace the built-in ones.

`--prompts disaster` writes news-style captions from damage masks, after RSCC (arXiv 2509.01907). It
needs `data=xbd` or `data.labels.classes`. `--prompts small` is for trying a tiny local model.
`--prompts DIR` replaces the Jinja files that the folder has. To start, copy a job's `prompts/`. If
an upgrade changes the built-in prompts, resume a job with `--prompts OUT/prompts`.

- `facts.jinja`, which the next four include, gets `id`, `subject`, `changed`, `percent`, `amount`,
  `regions`, `places`, `classes` (each with `name`, `colour` and `count`), `transitions` and
  `disaster`.
- `captions.jinja` also gets the `keys` of the reply, and `questions.jinja` gets `keys` and
  `captions`.
- `judge_captions.jinja` and `judge_questions.jinja` get `texts` by key, each with `text` and
  `answer`.
- `screening.jinja` gets `thing`. `classes.txt` has one class on each line, with synonyms after
  commas.
- `readings.jinja` gets `thing` and `keys`. `judge_readings.jinja` gets `thing`, `readings` by key,
  and `examples`, each with `statement` and `score`.
- `region.jinja` gets `thing`, `event`, `place` and `finding`.

Templates run in Jinja's sandbox. Pass any text that a model wrote through the `quote` filter. With
`{% set frames = {"location.question": "Where are the {}?"} %}`, a local model fills only that gap,
with up to 200 characters.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import DictLoader, StrictUndefined, TemplateError, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from changewise.data_modules.annotations.documents import read_text
from changewise.data_modules.files.folders import is_stray
from changewise.errors import ChangewiseError, suggest
from changewise.tools.annotation.texts import digest
from changewise.tools.chat import quote

_BUILT_IN = Path(__file__).parent / "templates"
PRESETS = ("disaster", "small")
CLASSES = "classes.txt"


class Prompt(NamedTuple):
    """`version` is the template's name, and a hash of it and of what it includes.

    A template may set `frames`, for `Request.frames`.
    """

    text: str
    version: str
    frames: dict[str, str]


class Prompts:
    def __init__(self, choice: str | None = None) -> None:
        self._paths = _files(_BUILT_IN)
        if choice:
            self._paths |= self._replacements(choice)
        self.sources = {
            name: "\n".join(read_text(path).splitlines()) + "\n"
            for name, path in self._paths.items()
        }
        self._environment = SandboxedEnvironment(
            loader=DictLoader(self.sources), undefined=StrictUndefined, trim_blocks=True
        )
        self._environment.filters["quote"] = quote
        self._versions = {
            name: f"{Path(name).stem}@{digest(self._with_includes(name, {}))[:8]}"
            for name in self.sources
            if name != CLASSES
        }

    def render(self, template: str, **values: Any) -> Prompt:
        name = f"{template}.jinja"
        try:
            filled = self._environment.get_template(name).make_module(values)
            frames = {str(k): str(v) for k, v in dict(getattr(filled, "frames", {})).items()}
        except (TemplateError, ArithmeticError, TypeError, ValueError, RecursionError) as error:
            raise ChangewiseError(
                f"Cannot fill in {self._paths[name]}, or a file that it includes: {error}. "
                f"Its variables are {', '.join(sorted(values))}."
            ) from error
        return Prompt(str(filled).strip(), self._versions[name], frames)

    @property
    def classes(self) -> dict[str, list[str]]:
        """The words for each class that screening ranks. A line has them, the name first."""
        lines = (re.split("[,;\t]", line) for line in self.sources[CLASSES].lower().splitlines())
        names = ([" ".join(word.split()) for word in line if word.strip()] for line in lines)
        return {words[0]: words for words in names if words}

    def _replacements(self, choice: str) -> dict[str, Path]:
        folder = _BUILT_IN / choice if choice in PRESETS else Path(choice).expanduser()
        if not (found := _files(folder) if folder.is_dir() else {}):
            raise ChangewiseError(
                f"--prompts {choice} is neither a preset ({', '.join(PRESETS)}) nor a folder of "
                f"templates. To start one, copy those that you want to change from {_BUILT_IN}."
            )
        for name in found.keys() - self._paths.keys():
            raise ChangewiseError(f"{found[name]} replaces nothing. {suggest(name, self._paths)}")
        return found

    def _with_includes(self, name: str, found: dict[str, str]) -> dict[str, str]:
        found[name] = self.sources[name]
        try:
            included = meta.find_referenced_templates(self._environment.parse(found[name]))
        except TemplateSyntaxError as error:
            raise ChangewiseError(
                f"{self._paths[name]}, line {error.lineno}, is not valid Jinja: {error.message}"
            ) from error
        for other in included:
            if other and other in self.sources and other not in found:
                self._with_includes(other, found)
        return found


def _files(folder: Path) -> dict[str, Path]:
    paths = (path for path in sorted(folder.iterdir()) if path.suffix in (".jinja", ".txt"))
    return {path.name: path for path in paths if not is_stray(path.name)}
