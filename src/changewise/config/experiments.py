"""A run's config as a short experiment file, which composes to the same config."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from changewise.config.catalogue import choices
from changewise.config.composition import chosen_groups, compose_experiment
from changewise.config.schema import RunConfig
from changewise.records import TASKS

_GROUPS = ("data", "model", "loss", "trainer", "recipe", "logger")


def as_experiment(recorded: Mapping[str, Any], overrides: Mapping[str, str]) -> str:
    """The built-in groups that the run chose, and each key in which it differs from them."""
    config = _without_budget_limits(RunConfig.from_plain(recorded)).model_dump(mode="json")
    chosen = chosen_groups(
        {
            key: x
            for key, x in overrides.items()
            if key in (*_GROUPS, "experiment") and x in choices(key)
        }
    )
    # Which dataset `auto` stands for depends on the machine, and `custom` is none by itself.
    if chosen["data"] in ("auto", "custom"):
        name = config["data"]["name"]
        chosen["data"] = name if name in choices("data") else None
    groups = {group: chosen[group] for group in _GROUPS}
    base = compose_experiment(_with_groups(groups, {}))
    # A file can add to a group and change it, but not take a key away or reorder its classes.
    groups |= {g: None for g in _GROUPS if _lacks_keys(config.get(g), base.get(g))}
    if (classes := _classes(base)) and _classes(config)[: len(classes)] != classes:
        groups["data"] = None
    base = compose_experiment(_with_groups(groups, {}))
    # The cache's place and the data's default one belong to the machine, and are left out.
    base["cache"]["root"] = config["cache"]["root"]
    if groups["data"]:
        base["data"]["root"] = str(Path(base["data"]["root"]).expanduser().resolve())
    # A weight of 0 removes its head again, and another weight must bring it back.
    for task in (task for task in TASKS if not config["loss"]["weights"][task]):
        if task in base.get("model", {}):
            config["model"][task] = base["model"][task]
    own = _differences({k: v for k, v in config.items() if k != "seed"}, base)
    # PyYAML would leave a text such as 1e3 unquoted, which Hydra reads as a number.
    return f"# @package _global_\n{OmegaConf.to_yaml(_with_groups(groups, own))}"


def _without_budget_limits(config: RunConfig) -> RunConfig:
    """Limits that came from the dataset's budget would cut short a run that names its own."""
    unlimited = config.changed("trainer", max_steps=None, max_epochs=None, max_time=None)
    is_budget = unlimited.trainer.with_limits(config.data.budget) == config.trainer
    return unlimited if is_budget else config


def _classes(config: Mapping[str, Any]) -> list[str]:
    return list(config.get("data", {}).get("labels", {}).get("classes") or ())


def _with_groups(groups: Mapping[str, str | None], values: Mapping[str, Any]) -> dict[str, Any]:
    return {"defaults": [{f"override /{group}": x} for group, x in groups.items()], **values}


def _lacks_keys(own: Any, base: Any) -> bool:
    if not (isinstance(own, dict) and isinstance(base, dict)):
        return False
    return any(key not in own or _lacks_keys(own[key], value) for key, value in base.items())


def _differences(own: Any, base: Any) -> Any:
    if isinstance(own, dict):
        base = base if isinstance(base, dict) else {}
        changed = (key for key in own if key not in base or own[key] != base[key])
        return {key: _differences(own[key], base.get(key)) for key in changed}
    if isinstance(own, list):
        return [_differences(item, None) for item in own]
    # A stored text stays text, and is never an interpolation.
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", own) if isinstance(own, str) else own
