"""`last.ckpt`, written whole or not at all: every so often, and when a signal stops the run."""

import io
import logging
import os
import pickle
import signal
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from changewise.distributed import ranks
from changewise.errors import ChangewiseError, SharedError
from changewise.files import atomic_path
from changewise.storage.checkpoint import read_checkpoint

log = logging.getLogger(__name__)


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        states = checkpoint.get("callbacks", {})
        # Given a file object, torch lets a full disk surface as the OSError that it is.
        with atomic_path(Path(path)) as scratch, scratch.open("wb") as file:
            for key in [key for key, state in states.items() if not _is_plain(state)]:
                del states[key]  # or the whole file could not be opened again
                _warn_once(key)
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def _is_plain(state: Any) -> bool:
    try:
        torch.save(state, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except (pickle.PickleError, TypeError, AttributeError):
        return False
    return True


@cache
def _warn_once(callback: str) -> None:
    log.warning(
        "The state of %s holds more than tensors and Python's own types, so checkpoints leave it "
        "out, and it starts afresh on resuming. Convert numpy's values with float().", callback,
    )  # fmt: skip


class LastCheckpoint(Checkpoint):
    """Saves at the start, after each epoch and validation, and every few minutes."""

    def __init__(self, path: Path, minutes: float) -> None:
        self.path, self.seconds, self._saved_at = path, 60 * minutes, 0.0

    def save(self, trainer: Trainer) -> None:
        module: Any = trainer.lightning_module
        # Finite gradients can still overflow the weights, and the last good file must survive.
        if all(parameter.isfinite().all() for parameter in module.trained_parameters()):
            trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = module.schedule.clock

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = module.schedule.clock
        if not ranks.from_leader(self.path.exists):
            self.save(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        is_overdue = module.schedule.clock - self._saved_at >= self.seconds
        if module.has_stepped and (is_overdue or trainer.is_last_batch):
            self.save(trainer)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            self.save(trainer)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """A pair that cannot be read stops a run between steps. One rank of many cannot save."""
        is_bad_input = type(exception) is ChangewiseError
        if is_bad_input and ranks.count() == 1 and trainer.global_step:
            self.save(trainer)


class Interrupted(SharedError):
    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}, and saved at step {step}.")
        self.exit_status = 128 + number


class SaveOnSignal(Checkpoint):
    """On Ctrl-C or SIGTERM to any rank, all finish the step, save and stop.

    Lightning puts the earlier handlers back when the run ends.
    """

    def __init__(self, checkpoint: LastCheckpoint) -> None:
        self.checkpoint, self._received = checkpoint, 0

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self._received == number == signal.SIGINT:
            raise SystemExit(128 + number)
        self._received = number
        # A raw write, since a signal can arrive while the console's lock is held.
        if ranks.is_leader():
            os.write(2, b"\nSaving after this step. A second Ctrl-C stops without saving.\n")

    def _stop_if_told(self, trainer: Trainer) -> None:
        if number := int(ranks.highest(self._received)):
            self.checkpoint.save(trainer)
            raise Interrupted(number, trainer.global_step)

    def on_train_start(self, *_: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._note)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.has_stepped:
            self._stop_if_told(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_told(trainer)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        self._stop_if_told(trainer)
