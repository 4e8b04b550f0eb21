"""The model that trains is fresh, resumed, or started from another run.

`init_from` matches tensors by name and shape, so heads can be added or dropped. The encoder must
keep its `reach` and, if it was tuned, its settings. The vocabulary and the normalisation carry
over, and so does the record of which pairs are not held out.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_low
from typing import Any

import torch

from changewise.config.schema import RunConfig
from changewise.data_modules.checks.survey import typical_dark
from changewise.data_modules.contents import Contents
from changewise.data_modules.files.ground import resolution
from changewise.data_modules.mixture import Mixture
from changewise.data_modules.module import DataModule
from changewise.data_modules.sampling.sources import band_statistics
from changewise.data_modules.sampling.windows import spread
from changewise.data_modules.synthetic import uses_unlabelled
from changewise.distributed import ranks
from changewise.errors import ChangewiseError
from changewise.evaluation.fingerprints import fingerprint, merged
from changewise.models.base import ChangeModel, ModelConfig, Normalisation
from changewise.models.blueprint import Blueprint, Decoding, Imagery
from changewise.models.configs import start_of
from changewise.models.folder import StoredModel
from changewise.models.pretrained import pin_revisions
from changewise.storage.opening import open_stored
from changewise.training.compiling import compile_parts
from changewise.training.recompute import recompute
from changewise.training.resuming import refuse_other_pairs
from changewise.training.text_plan import plan_text

log = logging.getLogger(__name__)

_MEASURED_PAIRS = 32


@dataclass
class Start:
    """What a run starts from. `config` has all that was looked up or learned on the way.

    `stored` is what goes into a model folder beside the weights, and `contents` has the hashes of
    the run's splits, which a resumed run must find again.
    """

    config: RunConfig
    model: ChangeModel
    stored: StoredModel
    contents: dict[str, Contents]
    is_resumed: bool
    needs_statistics: bool

    def describe(self) -> dict[str, Any]:
        """What a checkpoint holds beside Lightning's own."""
        return {
            "blueprint": self.stored.blueprint.to_plain(),
            "trained_on": self.stored.trained_on,
            "seen": self.stored.seen,
            "decoding": self.stored.decoding.model_dump(),
            "contents": self.contents,
        }


def prepare(config: RunConfig, data: DataModule, checkpoint: Mapping[str, Any] | None) -> Start:
    mixture, earlier = data.mixture, None
    contents = ranks.from_leader(lambda: mixture.contents(data.sources))
    if checkpoint:
        ranks.from_leader(lambda: refuse_other_pairs(checkpoint, contents, data))
        contents = checkpoint.get("contents", contents)  # A pair that is left out may come back.
        plain, seen = checkpoint["blueprint"], checkpoint["seen"]
    else:
        own = ranks.from_leader(
            lambda: {x: fingerprint(mixture.split(x)) for x in ("train", "val")}
        )
        earlier = ranks.leader_first(lambda: _earlier_run(config))
        plain = ranks.from_leader(lambda: _blueprint(config, data, earlier).to_plain())
        # What the earlier run met is not held out from this one either.
        seen = merged(own, earlier.seen if earlier else {})
    blueprint = Blueprint.from_plain(plain)
    mix = {key: dataset.config for key, dataset in mixture.others.items()}
    main = mixture.main
    config = config.changed("data", bands=main.bands, value_range=main.config.value_range)
    config = config.model_copy(update={"model": blueprint.config, "mix": mix})

    def build() -> ChangeModel:
        torch.manual_seed(config.seed)
        model = blueprint.build()
        if checkpoint:
            model.load_trained_state(checkpoint["state_dict"], "The checkpoint")
        elif earlier:
            _take_over(model, earlier, config)
        else:
            model.load_starting_weights()
        return model.train()

    model = ranks.leader_first(build)
    model.dice_weight = config.loss.dice
    if config.trainer.gradient_checkpointing:
        recompute(model.blocks())
    if config.trainer.compile:
        compile_parts(model, config.trainer.gradient_checkpointing)
    trained_on = config.model_dump(mode="json", include={"data", "mix"})
    trained_on["start"] = start_of(config.model_dump())
    before = checkpoint["trained_on"] if checkpoint else earlier.trained_on if earlier else {}
    used = before.get("used_unlabelled") or uses_unlabelled(config.data.synthetic)
    trained_on["used_unlabelled"] = used
    # A threshold to be tuned is known only once the best weights are, and is stored then.
    given = config.evaluation.model_dump(include=set(Decoding.model_fields))
    decoding = Decoding(**{key: value for key, value in given.items() if value != "tune"})
    stored = StoredModel(blueprint, {}, trained_on, seen, decoding)
    is_measured = checkpoint or (earlier and "scene.mean" in earlier.state)
    return Start(config, model, stored, contents, bool(checkpoint), not is_measured)


def _earlier_run(config: RunConfig) -> StoredModel | None:
    if config.init_from and getattr(config.model, "weights", None):
        raise ChangewiseError("init_from and model.weights both give starting weights. Remove one.")
    try:
        return open_stored(config.init_from)[0] if config.init_from else None
    except ChangewiseError as error:
        error.add_note("This is init_from.")
        raise


def _blueprint(config: RunConfig, module: DataModule, start: StoredModel | None) -> Blueprint:
    """Fetch the base models, and learn from the training pairs what the model is built on."""
    earlier = start.blueprint if start else None
    data, sources, real = module.mixture, module.sources, module.real_sources
    kept = earlier.vocabulary if earlier else None
    model, vocabulary, scope = plan_text(
        pin_revisions(config.model), sources, real, config.data, kept
    )
    imagery = _describe_imagery(data)
    if not earlier:
        normalisation = Normalisation.parse(band_statistics(real))
        return Blueprint(model, normalisation, vocabulary, data.legend, imagery, scope)
    if (bands := len(earlier.normalisation.mean)) != data.main.decoder.band_count:
        raise ChangewiseError(
            f"init_from={config.init_from} was trained on {bands} bands, and {data.name} has "
            f"{data.main.decoder.band_count}. Choose as many with data.bands."
        )
    return Blueprint(model, earlier.normalisation, vocabulary, data.legend, imagery, scope)


def _encoder_setup(model: ModelConfig) -> list[object]:
    """What changes the encoder's features, and not its tensors' names or shapes."""
    encoder = getattr(model, "encoder", None)
    return [getattr(encoder, key, None) for key in ("reach", "own_normalisation")]


def _differences(earlier: ModelConfig, own: ModelConfig) -> str:
    """The overrides that would give a run an earlier one's blocks and adapters."""
    keys = "reach", "depths", "lora_blocks", "tune", "own_normalisation"
    was, now = (
        {key: getattr(getattr(model, "encoder", None), key, None) for key in keys}
        for model in (earlier, own)
    )
    words = [f"model.encoder.{key}={was[key]}".lower() for key in keys if was[key] != now[key]]
    return f": {' '.join(words)}" if words else ""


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
    if "encoder" in lost or _encoder_setup(start.blueprint.config) != _encoder_setup(config.model):
        raise ChangewiseError(
            f"The encoder of init_from={config.init_from} was set up in a way that this one cannot "
            "hold, and the heads depend on it. Use that run's model.encoder settings"
            f"{_differences(start.blueprint.config, config.model)}. "
            "optimizer.lr.adapters=0 and optimizer.lr.backbones=0 keep it still."
        )
    model.load_state_dict(fitting, strict=False)
    log.info("Starting from %s: %d of %d tensors", config.init_from, len(fitting), len(own))
    if lost:
        log.warning("Some of its tensors do not fit this model, in: %s.", ", ".join(sorted(lost)))


def _describe_imagery(data: Mixture) -> Imagery:
    """What the training images are like, for prediction to compare other images with."""
    tiles = [(t, dataset.scan) for dataset in data.datasets for t in dataset.splits["train"]]
    side = max(max((tile.window or scan.extent(tile.pair))[2:]) for tile, scan in tiles)
    grids = (scan.headers[tile.pair.id] for tile, scan in spread(tiles, _MEASURED_PAIRS))
    sizes = list(filter(None, map(resolution, grids)))
    main, bands = data.main, data.main.scan.bands  # The stored bands and range are its own.
    return Imagery(
        side=side,
        resolution=float(f"{median_low(sizes):.4g}") if sizes else None,
        bands=[band.name for band in bands] or None,
        scales=[band.scale for band in bands],
        offsets=[band.offset for band in bands],
        dark=typical_dark(main.pairs("train"), main.scan.headers, main.decoder),
    )
