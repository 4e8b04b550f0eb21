"""Setting a model up for the devices that a Trainer has."""

import logging

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy
from timm.layers import convert_sync_batchnorm
from torch.nn.modules.batchnorm import _BatchNorm

from changewise.data_modules.module import DataModule
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.data_modules.sampling.windows import spread
from changewise.distributed import ranks
from changewise.distributed.sharding import place_model
from changewise.errors import SharedError
from changewise.models.base import ChangeModel
from changewise.models.precision import DTYPES, Hardware
from changewise.training.preparation import Start

log = logging.getLogger(__name__)

_PRECISIONS = {"bf16-mixed": "bf16", "16-mixed": "fp16", "32-true": "fp32"}
_MEASURED_PAIRS = 48
#: In megabytes, more than any model's gradients.
_ONE_BUCKET = 2**20


def hardware_of(trainer: Trainer) -> Hardware:
    if not (precision := _PRECISIONS.get(trainer.precision)):
        choices = ", ".join(_PRECISIONS)
        raise SharedError(f"precision={trainer.precision} is not supported. Use one of {choices}.")
    return Hardware(trainer.strategy.root_device, DTYPES[precision])


def set_up(start: Start, data: DataModule, trainer: Trainer, hardware: Hardware) -> None:
    fix = "Start every node with the same code, data and base models."
    ranks.require_same(start.stored.blueprint.to_plain(), "another model", fix)
    model = place_model(start.model, hardware, start.config.trainer)
    if start.needs_statistics:
        _measure(model, data, hardware)
        start.needs_statistics = False
    if ranks.count() > 1 and hardware.device.type == "cuda":
        _synchronise_batch_norm(model, data)
    if isinstance(trainer.strategy, DDPStrategy):
        # A step trains only the heads that have labels in it, whichever Trainer runs it.
        options = trainer.strategy._ddp_kwargs
        options["find_unused_parameters"] = True
        if getattr(model.qa_head, "sharded", False):
            # One exchange, after the backward pass, cannot cross those of the sharded weights.
            options.update(init_sync=False, bucket_cap_mb=_ONE_BUCKET)


def _measure(model: ChangeModel, data: DataModule, hardware: Hardware) -> None:
    tiles = [tile for source in data.real_sources for tile in source.tiles]
    one_by_one = data.config.data.model_copy(update={"eval_batch_size": 1, "num_workers": 0})
    steps = evaluation_loader(spread(tiles, _MEASURED_PAIRS), one_by_one)
    batches = (batch.to(hardware.device) for step in steps for batch in step)
    with hardware.autocast():
        model.eval().measure((batch.before, batch.after) for batch in batches)
    model.train()


def _synchronise_batch_norm(model: ChangeModel, data: DataModule) -> None:
    """By timm's conversion, since torch's drops the activation that timm's norms hold."""
    if not any(isinstance(part, _BatchNorm) and part.training for part in model.modules()):
        return
    if data.is_even:
        convert_sync_batchnorm(model).train()
    else:
        log.info("The devices' passes differ in shape, so each keeps its own batch statistics.")
