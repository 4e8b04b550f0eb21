"""`last.ckpt`: trained tensors, optimiser and progress, written whole or not at all."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from changewise.distributed import ranks
from changewise.errors import ChangewiseError
from changewise.files import atomic_path
from changewise.storage.checkpoint import FORMAT_VERSION, read_checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        # Given a file object, torch lets a full disk surface as the OSError that it is.
        with atomic_path(Path(path)) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Checkpoints(Callback):
    """Saves at the start, after each epoch, every few minutes, and whenever asked."""

    def __init__(
        self, path: Path, contents: Mapping[str, Any], minutes: float, steps_per_epoch: int
    ) -> None:
        self.path, self.contents = path, contents
        self.seconds, self.steps_per_epoch = 60 * minutes, steps_per_epoch
        self._saved_at = 0.0

    def save(self, trainer: Trainer) -> None:
        module: Any = trainer.lightning_module
        # Finite gradients can still overflow the weights, and the last good file must survive.
        if all(parameter.isfinite().all() for parameter in module.trained):
            for logger in trainer.loggers:
                logger.save()
            trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = module.clock

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._saved_at = module.clock
        if not ranks.from_leader(self.path.exists):
            self.save(trainer)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        overdue = module.clock - self._saved_at >= self.seconds
        if overdue or trainer.global_step % self.steps_per_epoch == 0:
            self.save(trainer)

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        """A pair that cannot be read stops a run between steps. One rank of many cannot save."""
        is_bad_input = type(exception) is ChangewiseError
        if is_bad_input and ranks.count() == 1 and trainer.global_step:
            self.save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.update(self.contents, format_version=FORMAT_VERSION)
