"""Ctrl-C and SIGTERM: finish the step, save, and exit."""

import os
import signal
from types import FrameType
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from changewise.distributed import ranks
from changewise.training.checkpoints import Checkpoints


class Interrupted(ranks.SharedError):
    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}, and saved at step {step}.")
        self.exit_status = 128 + number


class Interrupts(Callback):
    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints = checkpoints
        self._received: int | None = None
        self._handlers: dict[int, Any] = {}

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received == number == signal.SIGINT:
            raise SystemExit(128 + number)
        self._received = number
        # A raw write, since a signal can arrive while the console's lock is held.
        if ranks.is_leader():
            os.write(2, b"\nSaving after this step. A second Ctrl-C stops without saving.\n")

    def check(self, trainer: Trainer) -> None:
        """Act on a signal to any rank. Called only between steps, where the state is whole."""
        if number := int(ranks.highest([self._received or 0])[0]):
            self.checkpoints.save(trainer)
            raise Interrupted(number, trainer.global_step)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        numbers = (signal.SIGINT, signal.SIGTERM)
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.check(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore_handlers()
        self.check(trainer)

    def on_exception(self, *_: Any) -> None:
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
