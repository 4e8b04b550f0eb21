"""The `model` section of each built-in architecture, apart from it so as to need no torch."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from changewise.models.configs import baselines, joint
from changewise.models.configs.base import ModelConfig
from changewise.settings import find_module

_BUILT_IN: dict[str, type[ModelConfig]] = {
    "joint": joint.JointConfig,
    "vlm": joint.VLMConfig,
    "change3d": baselines.Change3DConfig,
    "change3d_caption": baselines.Change3DCaptionConfig,
    "changeformer": baselines.ChangeFormerConfig,
    "fc_siam_diff": baselines.FCSiamDiffConfig,
    "siamese_resnet": baselines.SiameseResNetConfig,
}


def find_architecture(name: object, *needs: str) -> ModuleType:
    return find_module("changewise.models.architectures", name, "model.architecture", *needs)


def parse_model_config(values: Mapping[str, Any]) -> ModelConfig:
    name = values.get("architecture")
    schema = _BUILT_IN.get(str(name)) or find_architecture(name, "Config", "Model").Config
    return schema.parse(values, "model")


def is_built_in(config: ModelConfig) -> bool:
    return config.architecture in _BUILT_IN
