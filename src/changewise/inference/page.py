"""`changewise serve` shows a page that only this machine can reach.

It reads images as `predict` does, and its options are that command's flags. A result is shown only
beside the images and options that it came from. The page sends no analytics, and loads nothing from
other hosts.

Each date is one uploaded file of up to 12,000 pixels on each side. Use `predict` for a VRT, a
folder of bands, an ENVI image, an area of interest or a series.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from changewise.console import printable
from changewise.data_modules.files.opening import sniff
from changewise.data_modules.files.rasters import read_header
from changewise.errors import ChangewiseError
from changewise.inference.model import Model
from changewise.inference.result import Result, preview
from changewise.reports.page import fill
from changewise.reports.pictures import COLOURS
from changewise.scratch import Drafts

HOST = "127.0.0.1"
#: A small file can unpack to a huge image, and memory follows its width, so sides are limited.
MAX_SIDE = 12_000

_Predict = Callable[..., Result]
_SHOWN_SIDE, _OPACITY, _HOUR = 768, 0.55, 3600
#: For each keyword of `Model.predict`: its field's label, and an example unless it is a checkbox.
#: The labels are the flags that messages name.
FIELDS = {
    "bands": ("--bands", "3 2 1"),
    "value_range": ("--value-range", "0 3000"),
    "nodata": ("--nodata", "-9999"),
    "keep_resolution": ("--keep-resolution", None),
    "keep_shift": ("--keep-shift", None),
}
#: Gradio's own page links to fonts and scripts on other hosts. This stops a browser fetching them.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_FOR_PYTHON = re.compile(r" \(\w+(=\(?[^()]*\)?)? in Python\)")


@dataclass(frozen=True, eq=False)
class _View:
    """All that came of `given`: the two uploads, the context and the fields."""

    given: tuple[Any, ...] = ()
    result: Result | None = None
    text: str = ""
    pictures: tuple[Image.Image, ...] | None = None
    content: dict[str, Any] = field(default_factory=dict)
    files: Drafts | None = None
    refusal: str = ""


def launch(
    model: Model, port: int, megabytes: int, tiling: Mapping[str, Any] | None = None, **reading: Any
) -> gr.Blocks:
    """Start serving in the background. `close()` on what it gives stops that."""
    page = _build(model, partial(model.predict, **(tiling or {})), reading)
    guards = [
        # Another site could point its own name at this address, and so reach the page.
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(BaseHTTPMiddleware, dispatch=_keep_local),
    ]
    try:
        page.launch(
            server_name=HOST,
            server_port=port or None,  # Gradio then looks for a free one.
            share=False,
            max_file_size=f"{megabytes}mb",
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=fill("serve.css", {}),
            head=f"<script>{fill('serve.js', {})}</script>",
            footer_links=[],
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            app_kwargs={"middleware": guards},
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError as error:
        raise ChangewiseError(f"Port {port} is in use. Choose another with --port.") from error
    return page


async def _keep_local(request: Any, respond: Callable[[Any], Awaitable[Any]]) -> Any:
    response = await respond(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def _build(model: Model, predict: _Predict, reading: Mapping[str, Any]) -> gr.Blocks:
    """`reading` has the values that the fields start with."""
    cache = _HOUR, 24 * _HOUR
    with gr.Blocks(title="changewise", analytics_enabled=False, delete_cache=cache) as page:
        view = gr.State(_View(), time_to_live=24 * _HOUR)
        gr.Markdown(
            "# changewise\nDrop in two images of one place: PNG, JPEG, GeoTIFF or the like."
        )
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
                    visible="qa" in model.tasks,
                    elem_id="question",
                )
                words = gr.HTML(elem_id="words")
            with gr.Column():
                with gr.Accordion("Options", open=False) as options:
                    numbers = [key for key, (_, example) in FIELDS.items() if example]
                    with gr.Row():
                        made = {key: _field(key, reading.get(key)) for key in numbers}
                    # A row would clip the checkboxes.
                    fields = [made.get(key) or _field(key, reading.get(key)) for key in FIELDS]
                    context = gr.Textbox(
                        label="Which changes matter",
                        info="It goes to the language model, and does not move the mask.",
                        visible=model._engine.takes_context,
                    )
                label = "Before | After, with the change marked"
                slider = gr.ImageSlider(
                    label=label, format="png", interactive=False, max_height=560
                )
                files = gr.File(label="Files", file_count="multiple", interactive=False)
        given = [*dates, context, *fields]
        on = partial(gr.on, api_visibility="private")
        # One at a time, since there is one model. A press meanwhile waits its turn.
        queued = {"concurrency_id": "model", "trigger_mode": "multiple", "show_progress_on": slider}
        on(compare.click, partial(_respond, predict, None), [view, *given], view, **queued)
        on(question.submit, partial(_respond, predict), [question, view, *given], view, **queued)
        changes, shown = [x.change for x in (view, *given)], [words, slider, files, options]
        latest = {"trigger_mode": "always_last", "show_progress": "hidden"}
        on(changes, _show, [view, *given], shown, **latest)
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
        is_same_pair = view.given[:2] == given[:2]
        view = _View(refusal=view.refusal if is_same_pair and not view.result else "")

    def for_user(message: str) -> str:
        for upload in filter(None, given[:2]):
            message = message.replace(upload, Path(upload).name)
        return printable(_FOR_PYTHON.sub("", message))

    answers, refusal = view.content.get("answers", []), for_user(view.refusal)
    notes = list(map(for_user, view.content.get("notes", [])))
    words = fill("serve.html", {}, refusal=refusal, answers=answers, notes=notes, text=view.text)
    files = view.files and sorted(map(str, view.files.folder.iterdir()))
    needs_options = any(flag in refusal for flag, _ in FIELDS.values())
    return words, view.pictures, files, gr.Accordion(open=True) if needs_options else gr.skip()


def _respond(predict: _Predict, question: str | None, view: _View, *given: Any) -> _View:
    """A refusal is part of the view: on an exception, Gradio would cover the page with "Error"."""
    view = view if view.given == given else _View(given)
    try:
        if not (result := view.result):
            result = _predict(predict, *given)
            view = _View(given, result, str(result), _pictures(result))
        if question is not None:
            result.ask(question)
        result.save((files := Drafts()).folder)
        return replace(view, content=result.to_dict(), files=files, refusal="")
    except (ChangewiseError, OSError) as error:
        return replace(view, refusal=str(error))


def _predict(
    predict: _Predict, before: str | None, after: str | None, context: str | None, *fields: Any
) -> Result:
    if not (before and after):
        raise ChangewiseError("Drop in both images first.")
    for path in (Path(before), Path(after)):
        if path.stat().st_size and sniff(path)[0] == "VRT":  # It would show this machine's files.
            raise ChangewiseError(
                f"{path} is a VRT, which holds no pixels. Use changewise predict."
            )
        if max((header := read_header(path)).window) > MAX_SIDE:
            raise ChangewiseError(
                f"{path} is {header}, and this page takes up to {MAX_SIDE:,} px a side. "
                "Use changewise predict."
            )
    reading = {key: _value(key, x) for key, x in zip(FIELDS, fields, strict=True) if x}
    return predict(before, after, context=context or None, **reading)


def _value(key: str, text: str | bool) -> Any:
    """A flag may be pasted along with its numbers."""
    if isinstance(text, bool):
        return text
    flag, example = FIELDS[key]
    try:
        numbers = [float(word) for word in text.replace(",", " ").split() if word != flag]
    except ValueError:
        raise ChangewiseError(f"{flag} is {text}. Give numbers, such as {example}.") from None
    return numbers[0] if len(numbers) == 1 else numbers or None


def _pictures(result: Result) -> tuple[Image.Image, ...]:
    before, after, mask, _ = preview(result)
    if mask is not None:
        changed = mask.filled(False)
        after[changed] = (1 - _OPACITY) * after[changed] + _OPACITY * np.array(COLOURS["missed"])
    # The slider shows a small image at its own size.
    scale = max(1, _SHOWN_SIDE // max(before.shape[:2]))
    return tuple(Image.fromarray(x.repeat(scale, 0).repeat(scale, 1)) for x in (before, after))
