"""The network's looks at one scene: tiles for the mask, and windows that it speaks about."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace

import torch

from changewise.errors import ChangewiseError
from changewise.inference.changes import Changes
from changewise.inference.scene import Dates, Scene
from changewise.models.base import ChangeModel, Outputs
from changewise.models.layout import layout_weights
from changewise.models.precision import Hardware
from changewise.models.visual_tokens import Visual
from changewise.records import Window

#: A context or a question is read whole, and attention grows with its square.
MAX_CHARACTERS = 2000


def check_questions(network: ChangeModel, questions: Sequence[str], context: str | None) -> None:
    if (questions or context) and not network.qa_head:
        raise ChangewiseError(
            "This model has no question-answering head. Leave out the questions and the context, "
            "or use a model that was trained with loss.weights.qa above 0."
        )
    if context is not None and network.qa_head and not hasattr(network.qa_head, "opening"):
        raise ChangewiseError("This model's own answer head takes no context. Leave it out.")
    if not all(isinstance(question, str) and question.strip() for question in questions):
        raise ChangewiseError("A question is empty, or is not text. Write it out, or leave it out.")
    for name, text in [("The context", context or ""), *(("A question", x) for x in questions)]:
        if len(text) > MAX_CHARACTERS:
            raise ChangewiseError(
                f"{name} has {len(text):,} characters. Cut it to {MAX_CHARACTERS:,}."
            )


@dataclass
class Viewer:
    """Encodes each window once, however much is asked about it."""

    network: ChangeModel
    hardware: Hardware
    #: The network's own. Generating text and setting a context both change it for a while.
    lock: AbstractContextManager[object]
    scene: Scene
    beams: int
    context: str | None
    #: What the mask marks, such as "flooding".
    subject: str
    #: Gives the reason why a question is declined, if it is.
    refusal: Callable[[str], str | None]
    #: The scene's finished mask, where the model has a head for one.
    changes: Changes | None = None
    _seen: dict[Window, Visual | None] = field(default_factory=dict)

    def look(self, dates: Dates) -> Outputs:
        """One tile's logits. A tile that is the whole scene serves its texts too."""
        whole = self.scene.grid.window
        is_whole = dates[0].shape[:2] == (whole.height, whole.width)
        outputs, visual = self._encode(dates, for_text=is_whole)
        if is_whole:
            self._seen[whole] = visual
        return outputs

    def describe(self, window: Window) -> str | None:
        if not self.network.caption_head:
            return None
        with self._running():
            return self.network.caption_head.describe(self._visual(window), self.beams)[0]

    def answer(self, window: Window, questions: Sequence[str]) -> list[str]:
        if not questions:
            return []
        with self._running(), self._in_context():
            return self.network.qa_head.answer(self._visual(window), [questions], self.beams)[0]

    def _visual(self, window: Window) -> Visual | None:
        """The heads are told the saved mask, since a window by itself can give another."""
        if window not in self._seen:
            self._seen[window] = self._encode(self.scene.read(window), for_text=True)[1]
        if (visual := self._seen[window]) is None or self.changes is None:
            return visual
        changed = torch.from_numpy(self.changes.read(window)[0])
        return replace(visual, layout=layout_weights(changed[None]).to(self.hardware.device))

    def _encode(self, dates: Dates, for_text: bool) -> tuple[Outputs, Visual | None]:
        before, after = (
            torch.from_numpy(date)[None].permute(0, 3, 1, 2).to(self.hardware.device)
            for date in dates
        )
        with self._running():
            return self.network.encode(before, after, for_text)

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self.lock, torch.no_grad(), self.hardware.autocast():
            yield

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """Put the context where `model.qa.context` stood in training."""
        if self.context is None:
            yield
            return
        head = self.network.qa_head
        trained = head.opening
        head.opening = head.opening_with(self.context).to(trained.device)
        try:
            yield
        finally:
            head.opening = trained


def window_around(box: Window, point: tuple[float, float], side: int, extent: Window) -> Window:
    """A window in `extent` that is centred on `box` or, if that does not fit, on `point` in it."""

    def place(start: int, length: int, inside: float, whole: int) -> tuple[int, int]:
        size, middle = min(side, whole), start + length / 2 if length <= side else inside
        return min(max(0, round(middle - size / 2)), whole - size), size

    top, height = place(box.top, box.height, point[0], extent.height)
    left, width = place(box.left, box.width, point[1], extent.width)
    return Window(top, left, height, width)
