"""Callbacks that the tests put into a job's processes."""

import os
import signal
from pathlib import Path

import torch
from pytorch_lightning import Callback

from changewise.records import IGNORE


class Record(Callback):
    """Saves each rank's last weights, and how many questions and batches it had in each pass."""

    def __init__(self, out):
        self.out, self.passes = Path(out), []

    def on_train_batch_start(self, trainer, module, batch, _):
        self.passes.append((trainer.global_step, batch.units["qa"], len(batch.batches)))

    def on_train_end(self, trainer, module):
        found = {"passes": self.passes, "weights": module.model.trained_state()}
        torch.save(found, self.out / f"{trainer.global_rank}.pt")


class Lopsided(Callback):
    """Leaves rank 0 only its masks, and rank 1 only its captions."""

    def on_train_batch_start(self, trainer, module, batch, _):
        batch.units.update(dict.fromkeys(["qa", "mask" if trainer.global_rank else "caption"], 0))
        for pairs in batch.batches:
            pairs.questions = []
            if trainer.global_rank:
                pairs.masks.fill_(IGNORE)
            else:
                pairs.captions = []


class Signal(Callback):
    """Signals rank 1 during a step, unless the run has resumed."""

    def __init__(self, step, name):
        self.step, self.name = step, name

    def on_train_batch_start(self, trainer, module, batch, _):
        is_due = trainer.global_step + 1 == self.step and batch.is_first
        if is_due and trainer.global_rank and not trainer.ckpt_path:
            os.kill(os.getpid(), getattr(signal, self.name))


class CheckSharding(Callback):
    def on_train_start(self, trainer, module):
        weight = module.model.qa_head.blocks[0].mlp.up_proj.base_layer.weight
        assert weight.to_local().numel() * 2 == weight.numel()
