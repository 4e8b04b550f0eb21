"""A stored model on its device, and what can be asked of it. Threads that share one take turns."""

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from changewise.data_modules.limits import MAX_WHOLE_SIDE
from changewise.errors import ChangewiseError, suggest
from changewise.inference.reading.scene import Dates
from changewise.inference.request import Request
from changewise.inference.tiling import Scores
from changewise.language.asking.scope import Gate
from changewise.models.base import ChangeModel, Outputs
from changewise.models.configs.base import ModelConfig
from changewise.models.precision import Accelerator, Hardware, Precision, out_of_memory
from changewise.models.visual_tokens import Visual
from changewise.records import TASKS
from changewise.storage.opening import locate, open_stored

_TO_LOAD_LESS = "Load only the mask head with --tasks mask, or give --device cpu."
_TO_ASK_LESS = f"Ask fewer questions at a time. {_TO_LOAD_LESS}"


class LoadedModel:
    def __init__(
        self,
        model: str | os.PathLike[str],
        device: Accelerator,
        precision: Precision,
        tasks: Collection[str] | None = None,
    ) -> None:
        self.hardware, self._lock = _hardware(device, precision), threading.RLock()
        path = locate(model if isinstance(model, str) else Path(model))
        self.stored, self.source, _ = open_stored(path)
        self._left_out = _heads_to_leave_out(self.stored.blueprint.config, tasks)
        with out_of_memory(_TO_LOAD_LESS):
            self.network = network = self.stored.build(self.hardware, self.source, self._left_out)
        if self.hardware.mixed:  # Frozen matrices are in bf16, and take float32 only in autocast.
            network.forward = partial(_forward_in_autocast, network, self.hardware)  # type: ignore[method-assign]
        if hasattr(network.qa_head, "max_question_tokens"):  # Training's limit would cut silently.
            network.qa_head.max_question_tokens = None
        data, plan = self.stored.trained_on.get("data", {}), self.stored.blueprint
        crop = data.get("crop", 512)
        self.trained_side: int = min(plan.imagery.side if plan.imagery else crop, MAX_WHOLE_SIDE)
        self.tile: int = min(max(crop, self.trained_side), MAX_WHOLE_SIDE)
        #: What the mask marks, such as "flooding".
        self.subject: str = data.get("subject") or "change"
        self.takes_context = hasattr(network.qa_head, "opening")

    def check(self, request: Request) -> None:
        """Refuse what this model cannot do."""
        if request.probabilities and "mask" not in self.network.tasks:
            raise ChangewiseError("This model has no mask head, and so gives no probabilities.")
        if (request.marks or request.min_area) and "mask" not in self.network.tasks:
            raise ChangewiseError(
                "This model has no mask head. Leave out --aoi, --exclude and --min-area."
            )
        if request.questions and "qa" in self._left_out:
            raise ChangewiseError("Questions need the task qa. Add it to --tasks, or ask nothing.")
        if request.questions and not self.network.qa_head:
            raise ChangewiseError(
                "This model has no question-answering head. Leave out the questions, or use a "
                "model that was trained with loss.weights.qa above 0."
            )
        if request.context and not self.takes_context:
            raise ChangewiseError(
                "This model takes no context, which only the built-in answer head reads. "
                "Leave it out."
            )

    def encode(
        self, batch: Sequence[Dates], for_text: bool, views: int = 1
    ) -> tuple[list[Scores], Visual | None]:
        """Look at pairs of one size. With no mask head, there are no scores."""
        height, width, _ = batch[0][0].shape
        fix = f"Lower --tile (tile in Python), which is {max(height, width)} px."
        if len(batch) > 1:
            fix = f"Lower --batch-size (batch_size in Python), which is {len(batch)}."
        with self._running(fix):
            before, after = (
                torch.from_numpy(np.stack(dates)).permute(0, 3, 1, 2).to(self.hardware.device)
                for dates in zip(*batch, strict=True)
            )
            outputs, visual = self.network.look(before, after, for_text, views)
            if outputs.mask_logits is None:
                return [], visual
            logits = outputs.mask_logits.float()
            chances = classes = logits.new_empty(len(batch), 0, height, width)
            if outputs.class_logits is not None:
                chances, classes = outputs.class_logits.float().softmax(1).max(1)
            planes = (x.cpu().numpy() for x in (logits, classes.byte() + 1, chances))
            return list(map(Scores, *planes)), visual

    def describe(self, visual: Visual | None) -> str:
        with self._running():
            return self.network.caption_head.describe(visual, self.stored.decoding.beams)[0]

    def answer(self, visual: Visual | None, asked: Sequence[str], context: str | None) -> list[str]:
        with self._running(), self._in_context(context):
            return self.network.qa_head.answer(visual, [asked], self.stored.decoding.beams)[0]

    @cached_property
    def gate(self) -> Gate | None:
        """Tells which questions to decline. It needs the reader's sentence encoder."""
        scope, reader = self.stored.blueprint.scope, getattr(self.network.qa_head, "reader", None)

        def embed(words: Sequence[str]) -> np.ndarray:
            with self._running():
                return reader.sentences.embed(words).cpu().numpy()  # type: ignore[union-attr]

        return Gate(scope, embed) if scope and reader else None

    @contextmanager
    def _running(self, fix: str = _TO_ASK_LESS) -> Iterator[None]:
        """Under a lock, since generating text and setting a context both change the network."""
        with self._lock, torch.no_grad(), self.hardware.autocast(), out_of_memory(fix):
            yield

    @contextmanager
    def _in_context(self, context: str | None) -> Iterator[None]:
        """Put the context where `model.qa.context` stood in training."""
        if context is None or not self.takes_context:
            yield
            return
        head = self.network.qa_head
        trained = head.opening
        head.opening = head.opening_with(context).to(trained.device)
        try:
            yield
        finally:
            head.opening = trained


def _heads_to_leave_out(config: ModelConfig, tasks: Collection[str] | None) -> set[str]:
    if tasks is None:
        return set()
    asked = {tasks} if isinstance(tasks, str) else set(tasks)
    for task in asked - {*TASKS}:
        raise ChangewiseError(f"The task {task} is unknown. {suggest(str(task), TASKS)}")
    if not asked or asked - {*config.tasks}:
        raise ChangewiseError(
            f"This model has heads for {', '.join(config.tasks)}. Give --tasks some of those."
        )
    if "mask" in (others := set[str](config.tasks) - asked):
        raise ChangewiseError("This model's text heads read its mask. Add mask to --tasks.")
    if "caption" in asked and getattr(config, "llm_captions", False):
        others.discard("qa")  # Its language model writes the captions.
    return others


def _forward_in_autocast(
    network: ChangeModel, hardware: Hardware, *inputs: Any, **options: Any
) -> Outputs:
    with hardware.autocast():
        return type(network).forward(network, *inputs, **options)


def _hardware(device: Accelerator, precision: Precision) -> Hardware:
    for key, value, kind in (("device", device, Accelerator), ("precision", precision, Precision)):
        if value not in (choices := get_args(kind)):
            raise ChangewiseError(f"The {key} {value} is unknown. {suggest(str(value), choices)}")
    try:
        return Hardware.choose(device, precision)
    except ChangewiseError as error:
        raise ChangewiseError(f"torch finds no {device} device. Use the device auto.") from error
