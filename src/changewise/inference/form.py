"""What the page of `changewise serve` shows, and what its buttons do."""

import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from changewise.console import printable
from changewise.data_modules.files.rasters import read_header
from changewise.errors import ChangewiseError
from changewise.inference.changes import in_words
from changewise.inference.model import Model
from changewise.inference.result import Result, preview
from changewise.records import Window
from changewise.reports.page import fill
from changewise.reports.pictures import COLOURS

#: A small file can unpack to a huge image, and memory follows its width, so sides are limited.
MAX_SIDE = 12_000

_SHOWN_SIDE, _OPACITY, _HOUR = 768, 0.55, 3600
#: For each keyword of `Model.predict`: its field's label, and an example unless it is a checkbox.
#: The labels are the flags that messages name.
FIELDS = {
    "bands": ("--bands", "3 2 1"),
    "value_range": ("--value-range", "0 3000"),
    "nodata": ("--nodata", "-9999"),
    "keep_resolution": ("--keep-resolution", None),
}
_FOR_PYTHON = re.compile(r" \(\w+(=\(?[^()]*\)?)? in Python\)")


@dataclass(frozen=True, eq=False)
class _View:
    """All that came of `given`: the two uploads, the context and the fields."""

    given: tuple[Any, ...] = ()
    result: Result | None = None
    text: str = ""
    pictures: tuple[Image.Image, ...] | None = None
    content: dict[str, Any] = field(default_factory=dict)
    files: tempfile.TemporaryDirectory[str] | None = None
    refusal: str = ""


def build(model: Model, reading: Mapping[str, Any]) -> gr.Blocks:
    """`reading` has the values that the fields start with."""
    answers, cache = "qa" in model.tasks, (_HOUR, 24 * _HOUR)
    with gr.Blocks(title="changewise", analytics_enabled=False, delete_cache=cache) as page:
        view = gr.State(_View(), time_to_live=24 * _HOUR)
        gr.Markdown("# changewise\nDrop in two images of one place: PNG, JPEG, BMP or GeoTIFF.")
        with gr.Row():
            with gr.Column():
                with gr.Row():
                    box = {"height": 120, "min_width": 120, "elem_classes": "date"}
                    dates = [gr.File(label=name, **box) for name in ("Before", "After")]
                compare = gr.Button("Compare", variant="primary")
                question = gr.Textbox(
                    label="Question",
                    placeholder="Where is the change?",
                    submit_btn="Ask",
                    max_lines=1,
                    visible=answers,
                    elem_id="question",
                )
                words = gr.HTML(elem_id="words")
            with gr.Column():
                with gr.Accordion("Options", open=False) as options:
                    with gr.Row():
                        fields = [_field(key, reading.get(key)) for key in FIELDS]
                    context = gr.Textbox(label="Which changes matter", visible=answers)
                label = "Before | After, with the change marked"
                slider = gr.ImageSlider(
                    label=label, format="png", interactive=False, max_height=560
                )
                files = gr.File(label="Files", file_count="multiple", interactive=False)
        given = [*dates, context, *fields]
        on = partial(gr.on, api_visibility="private")
        # One at a time, since there is one model. A press meanwhile waits its turn.
        queued = {"concurrency_id": "model", "trigger_mode": "multiple", "show_progress_on": slider}
        on(compare.click, partial(_work, model, None), [view, *given], view, **queued)
        on(question.submit, partial(_work, model), [question, view, *given], view, **queued)
        changes, shown = [x.change for x in (view, *given)], [words, slider, files, options]
        on(
            changes,
            _show,
            [view, *given],
            shown,
            trigger_mode="always_last",
            show_progress="hidden",
        )
    return page


def _field(key: str, value: Any) -> gr.Textbox | gr.Checkbox:
    flag, example = FIELDS[key]
    if not example:
        return gr.Checkbox(bool(value), label=flag)
    start = "" if value is None else " ".join(str(x).removesuffix(".0") for x in np.ravel(value))
    return gr.Textbox(start, label=flag, placeholder=f"such as {example}", min_width=160)


def _show(view: _View, *given: Any) -> tuple[Any, ...]:
    """Only this writes a result to the page, and only beside the inputs that it came from."""
    if view.given != given:
        # A refusal says what to put in the options, so it stays while they are filled in.
        view = _View(
            refusal=view.refusal if view.given[:2] == given[:2] and not view.result else ""
        )

    def for_user(message: str) -> str:
        for upload in filter(None, given[:2]):
            message = message.replace(upload, Path(upload).name)
        return printable(_FOR_PYTHON.sub("", message))

    content = view.content
    whole = Window(0, 0, content.get("height", 0), content.get("width", 0))
    answers = [
        {**said, "about": in_words(Window(**said["window"]), whole)}
        for said in content.get("answers", ())
    ]
    notes, refusal = list(map(for_user, content.get("notes", ()))), for_user(view.refusal)
    words = fill("serve.html", {}, refusal=refusal, answers=answers, notes=notes, text=view.text)
    files = view.files and sorted(map(str, Path(view.files.name).iterdir()))
    needs_options = any(flag in refusal for flag, _ in FIELDS.values())
    return words, view.pictures, files, gr.Accordion(open=True) if needs_options else gr.skip()


def _work(model: Model, question: str | None, view: _View, *given: Any) -> _View:
    """A refusal is part of the view: on an exception, Gradio would cover the page with "Error"."""
    view = view if view.given == given else _View(given)
    try:
        if not (result := view.result):
            result = _predict(model, *given)
            view = _View(given, result, str(result), _pictures(result))
        if question is not None:
            result.ask(question)
        result.save((files := tempfile.TemporaryDirectory(prefix="changewise-")).name)
        return replace(view, content=result.to_dict(), files=files, refusal="")
    except (ChangewiseError, OSError) as error:
        return replace(view, refusal=str(error))


def _predict(
    model: Model, before: str | None, after: str | None, context: str | None, *fields: Any
) -> Result:
    if not (before and after):
        raise ChangewiseError("Drop in both images first.")
    for path in (Path(before), Path(after)):
        if max((header := read_header(path)).window) > MAX_SIDE:
            raise ChangewiseError(
                f"{path} is {header}, and this page takes up to {MAX_SIDE:,} px a side. "
                "Use changewise predict."
            )
    reading = {key: _value(key, x) for key, x in zip(FIELDS, fields, strict=True) if x}
    return model.predict(before, after, context=context or None, **reading)


def _value(key: str, text: str | bool) -> Any:
    """A flag may be pasted along with its numbers."""
    if isinstance(text, bool):
        return text
    flag, example = FIELDS[key]
    try:
        return [float(word) for word in text.replace(",", " ").split() if word != flag] or None
    except ValueError:
        raise ChangewiseError(f"{flag} is {text}. Give numbers, such as {example}.") from None


def _pictures(result: Result) -> tuple[Image.Image, ...]:
    before, after, mask, _ = preview(result)
    if mask is not None:
        after[mask] = (1 - _OPACITY) * after[mask] + _OPACITY * np.array(COLOURS["missed"])
    # The slider shows a small image at its own size.
    scale = max(1, _SHOWN_SIDE // max(before.shape[:2]))
    return tuple(Image.fromarray(x.repeat(scale, 0).repeat(scale, 1)) for x in (before, after))
