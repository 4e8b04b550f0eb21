"""From a config and its data to the module that trains: fresh, resumed, or from another run."""

import logging
from dataclasses import replace
from typing import Any

import torch

from changewise.config.schema import RunConfig
from changewise.data_modules.mixture import Mixture, WeightedTiles, band_statistics
from changewise.data_modules.sampling.batches import evaluation_steps
from changewise.data_modules.sampling.windows import spread
from changewise.data_modules.sampling.zero_shot import with_covers
from changewise.distributed import batch_norm, ranks
from changewise.distributed.sharding import place_model
from changewise.errors import ChangewiseError
from changewise.evaluation.fingerprints import fingerprint, merged
from changewise.models.base import ChangeModel, ModelConfig, Normalisation
from changewise.models.folder import Blueprint, Decoding, StoredModel
from changewise.models.precision import Hardware
from changewise.models.pretrained import pin_revisions
from changewise.storage.opening import open_stored
from changewise.training import migrations
from changewise.training.caching import attach_cache
from changewise.training.imagery import describe_imagery
from changewise.training.module import JointTraining
from changewise.training.recompute import recompute
from changewise.training.resuming import refuse_other_pairs
from changewise.training.text_plan import plan_text

log = logging.getLogger(__name__)

_MEASURED_PAIRS = 48


def prepare(
    config: RunConfig, data: Mixture, checkpoint: dict[str, Any], migrate: bool = False
) -> tuple[JointTraining, StoredModel]:
    """The module to train, and all that is stored beside its weights.

    With `migrate`, the config is still that of format version 1.
    """
    sources = data.sources(config.model.tasks)
    if config.data.text.zero_shot and "qa" in config.model.tasks:
        sources = ranks.leader_first(lambda: with_covers(sources, config.data.text))
    contents, start = ranks.from_leader(lambda: data.contents(sources)), None
    if checkpoint:
        if earlier := checkpoint.get("contents"):
            ranks.from_leader(lambda: refuse_other_pairs(earlier, contents, data))
            contents = earlier  # A pair that is left out may come back.
        else:
            ranks.from_leader(lambda: migrations.check_pairs(checkpoint, data, sources))
        blueprint, seen = Blueprint.from_plain(checkpoint["blueprint"]), checkpoint["seen"]
    else:
        own = ranks.from_leader(lambda: {x: fingerprint(data.split(x)) for x in ("train", "val")})
        start = ranks.leader_first(lambda: _earlier_run(config))
        plain = ranks.from_leader(lambda: _draw_up(config, data, sources, start).to_plain())
        # What the earlier run met is not held out from this one either.
        blueprint, seen = Blueprint.from_plain(plain), merged(own, start.seen if start else {})
    # What was looked up or learned goes on record: revisions, and each dataset's value range.
    mix = {key: dataset.config for key, dataset in data.others.items()}
    settled = {"model": blueprint.config, "data": data.main.config, "mix": mix}
    config = config.model_copy(update=settled)
    # Synthetic pairs do not lengthen an epoch, or their ratio would also set the number of steps.
    epoch_size = sum(len(source.tiles) for source in _real(data, sources))
    if migrate:
        config = migrations.after_loading(config, checkpoint, sources, epoch_size)

    def build(hardware: Hardware) -> ChangeModel:
        torch.manual_seed(config.seed)
        model = blueprint.build(hardware)
        if checkpoint:  # now, since the feature cache is named after the encoder's weights
            model.load_trained_state(checkpoint["state_dict"], "The checkpoint")
        elif start:
            _take_over(model, start, config)
        else:
            model.load_starting_weights()
        return model

    model = place_model(build, config.trainer)
    if not (checkpoint or (start and "scene.mean" in start.state)):
        _measure(model.eval(), _real(data, sources), config)
    model.train()
    batch_norm.synchronise(model, config.trainer.hardware().device)
    if config.trainer.gradient_checkpointing:
        recompute(model.blocks())
    attach_cache(model, config, data)
    if config.loss.log_gradients and not model.shared_parameters():
        log.warning("loss.log_gradients=true does nothing: this model's tasks share no weights.")
    module = JointTraining(model, config, sources, epoch_size)
    module.contents = contents
    trained_on = config.model_dump(mode="json", include={"data", "mix"})
    # A threshold to be tuned is known only once the best weights are, and is stored then.
    given = config.evaluation.model_dump(include=set(Decoding.model_fields))
    decoding = Decoding(**{key: value for key, value in given.items() if value != "tune"})
    return module, StoredModel(blueprint, {}, trained_on, seen, decoding)


def _real(data: Mixture, sources: list[WeightedTiles]) -> list[WeightedTiles]:
    """What a model is fitted to before it trains, so that a synthetic ratio changes none of it."""
    real = [source for source in sources if not source.is_synthetic]
    if not real:
        return [WeightedTiles(data.split("train"), 1, data.main.config.subject)]
    return [replace(source, weight=source.weight / real[0].weight) for source in real]


def _measure(model: ChangeModel, sources: list[WeightedTiles], config: RunConfig) -> None:
    tiles, hardware = [tile for x in sources for tile in x.tiles], config.trainer.hardware()
    one_by_one = config.data.model_copy(update={"eval_batch_size": 1, "num_workers": 0})
    steps = evaluation_steps(spread(tiles, _MEASURED_PAIRS), one_by_one)
    batches = (batch.to(hardware.device) for step in steps for batch in step)
    with hardware.autocast():
        model.measure((batch.before, batch.after) for batch in batches)


def _earlier_run(config: RunConfig) -> StoredModel | None:
    if config.init_from and getattr(config.model, "weights", None):
        raise ChangewiseError("init_from and model.weights both give starting weights. Remove one.")
    try:
        return open_stored(config.init_from)[0] if config.init_from else None
    except ChangewiseError as error:
        error.add_note("This is init_from.")
        raise


def _draw_up(
    config: RunConfig, data: Mixture, sources: list[WeightedTiles], start: StoredModel | None
) -> Blueprint:
    """Fetch the base models, and learn from the training pairs what the model is built on."""
    earlier = start.blueprint if start else None
    real, kept = _real(data, sources), earlier.vocabulary if earlier else None
    model, vocabulary, scope = plan_text(
        pin_revisions(config.model), sources, real, config.data, kept
    )
    imagery = describe_imagery(data)
    if not earlier:
        normalisation = Normalisation.parse(band_statistics(real))
        return Blueprint(model, normalisation, vocabulary, data.legend, imagery, scope)
    if (bands := len(earlier.normalisation.mean)) != data.main.decoder.band_count:
        raise ChangewiseError(
            f"init_from={config.init_from} was trained on {bands} bands, and {data.name} has "
            f"{data.main.decoder.band_count}. Choose as many with data.bands."
        )
    return Blueprint(model, earlier.normalisation, vocabulary, data.legend, imagery, scope)


def _reach(model: ModelConfig) -> float | None:
    return getattr(getattr(model, "encoder", None), "reach", None)


def _take_over(model: ChangeModel, start: StoredModel, config: RunConfig) -> None:
    """Load each tensor that fits by name and shape. A head that the run lacked starts afresh."""
    own = model.trained_state()
    fitting = {k: x for k, x in start.state.items() if k in own and own[k].shape == x.shape}
    if start.blueprint.config.architecture != config.model.architecture or not fitting:
        raise ChangewiseError(
            f"init_from={config.init_from} is another kind of model. Choose the same model=."
        )
    lost = {name.partition(".")[0] for name in start.state.keys() - fitting.keys()}
    lost &= {name for name, _ in model.named_children()}
    # Adapters rename the layers that they wrap, so this also catches adding them to tuned ones.
    if "encoder" in lost or _reach(start.blueprint.config) != _reach(config.model):
        raise ChangewiseError(
            f"The encoder of init_from={config.init_from} was set up in a way that this one cannot "
            "hold, and the heads depend on it. Use that run's model.encoder settings; "
            "optimizer.lr.adapters=0 and optimizer.lr.backbones=0 keep it still."
        )
    model.load_state_dict(fitting, strict=False)
    log.info("Starting from %s: %d of %d tensors", config.init_from, len(fitting), len(own))
    if lost:
        log.warning("Some of its tensors do not fit this model, in: %s.", ", ".join(sorted(lost)))
