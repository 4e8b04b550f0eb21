"""The `model` section of each built-in architecture, apart from it so as to need no torch."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from changewise.models.configs import baselines, joint
from changewise.models.configs.base import ModelConfig
from changewise.records import RANDOM_START
from changewise.settings import find_module

_BUILT_IN: dict[str, type[ModelConfig]] = {
    "joint": joint.JointConfig,
    "vlm": joint.VLMConfig,
    "change3d": baselines.Change3DConfig,
    "change3d_caption": baselines.Change3DCaptionConfig,
    "changeformer": baselines.ChangeFormerConfig,
    "fc_siam_diff": baselines.FCSiamDiffConfig,
    "siamese_resnet": baselines.SiameseResNetConfig,
    "siamese_upernet": baselines.SiameseUPerNetConfig,
}


def find_architecture(name: object, *needs: str) -> ModuleType:
    return find_module("changewise.models.architectures", name, "model.architecture", *needs)


def parse_model_config(values: Mapping[str, Any]) -> ModelConfig:
    name = values.get("architecture")
    schema = _BUILT_IN.get(str(name)) or find_architecture(name, "Config", "Model").Config
    return schema.parse(values, "model")


def is_built_in(config: ModelConfig) -> bool:
    return config.architecture in _BUILT_IN


def start_of(run: Mapping[str, Any]) -> str | None:
    """What a run's weights start from, by its plain config. A user's own model may not say."""
    model = run.get("model", {})
    schema = _BUILT_IN.get(str(model.get("architecture")))
    if run.get("init_from"):
        return "an earlier run"
    if weights := model.get("weights"):
        return Path(str(weights)).name
    if any(part.get("pretrained") for part in model.values() if isinstance(part, dict)):
        backbone = getattr(schema, "backbone", None)
        return backbone.name if backbone else "pretrained weights"
    return RANDOM_START if schema else None
