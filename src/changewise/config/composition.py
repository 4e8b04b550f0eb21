"""Hydra composes the config, and each mistake gets one clear message.

It does so without `@hydra.main`, which gives exit status 2 for a typo, a clean standard output and
paths as they were typed. pydantic then checks the result, because Hydra's structured configs check
types but not ranges.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from changewise.config.catalogue import CONF, GROUPS, choices, flatten, group_of
from changewise.config.overrides import FROM_FILE, for_hydra, parse_value, quoted, store_experiment
from changewise.distributed import gpus
from changewise.errors import ChangewiseError, suggest

DEVICE_KEYS = ("trainer.strategy", "trainer.devices", "trainer.num_nodes")
_STORED, _INERT = "stored", "$\0{"
#: The memory that `recipe=gpu` needs on each card. One that is sold as 16 GB has a little less.
_RECIPE_GB = 15


def compose(
    overrides: Mapping[str, str], config_dir: Path | None = None, resolve: bool = True
) -> dict[str, Any]:
    """The plain config that `overrides` make of conf/."""
    overrides = {**_synthetic_layout(overrides), **overrides}
    if overrides.get("data") == "auto" and _has_jl1(overrides):
        overrides["data"] = "jl1"
    elif "data" not in overrides and _has_jl1(overrides):
        # An experiment may choose other data, so Hydra is asked what it would take.
        is_auto = chosen_groups(overrides, config_dir)["data"] == "auto"
        overrides |= {"data": "jl1"} if is_auto else {}
    return _plain(_hydra("config", overrides, config_dir), resolve)


def chosen_groups(overrides: Mapping[str, str], config_dir: Path | None = None) -> dict[str, Any]:
    return dict(_hydra("config", _groups(overrides), config_dir, True).hydra.runtime.choices)


def compose_experiment(content: Mapping[str, Any]) -> dict[str, Any]:
    """The config of an experiment with this content. A value that is still to be given is ???."""
    from omegaconf import OmegaConf

    store_experiment(content)
    composed: Any = OmegaConf.to_container(
        _hydra("config", {"experiment": FROM_FILE}), resolve=True
    )
    return composed


def for_this_machine(overrides: Mapping[str, str], config_dir: Path | None) -> dict[str, str]:
    """A new run's overrides, with the groups that its GPUs call for. What is named stays."""
    named = {key.lstrip("+~"): text for key, text in overrides.items()}
    if not (cards := gpus.cards()):
        return dict(overrides)
    composed = _hydra("config", _groups(overrides), config_dir, True)
    chosen, added = composed.hydra.runtime.choices, {}
    if named.get("trainer.accelerator", composed.trainer.accelerator) not in ("auto", "cuda"):
        return dict(overrides)
    # The recipe's batch and epochs are JL1's. Another dataset has a budget of its own.
    is_joint = chosen.experiment == "joint_cd_cc_qa" and chosen.data in ("auto", "jl1")
    # Its rates are for the large models, and starting weights come with a model of their own.
    suits = named.get("model", "base") in ("base", "large") and not named.keys() & {
        "recipe",
        "init_from",
    }
    if is_joint and suits and min(x.memory_gb for x in cards) >= _RECIPE_GB:
        added["recipe"] = "gpu"
        if "trainer.accumulate_grad_batches" in named and "trainer.global_batch" not in named:
            added["trainer.global_batch"] = "null"
    is_open = chosen.trainer == "auto" and not named.keys() & {"trainer", "trainer.devices"}
    if added.get("recipe", chosen.recipe) == "gpu" and is_open:
        added["trainer"] = "ddp"
    return added | dict(overrides)


def amend(
    stored: Mapping[str, Any], overrides: Mapping[str, str], config_dir: Path | None = None
) -> dict[str, Any]:
    """Apply overrides to a stored config, in which no interpolation is resolved.

    Choosing a group replaces that whole section. `trainer=` chooses only the devices, and leaves
    the run's budget and batch.
    """
    groups = _groups(overrides)
    for group in groups.keys() - stored.keys() - {"experiment"}:
        raise ChangewiseError(
            f"{group}={groups[group]} cannot be applied to a stored run. Remove it."
        )
    root = {key: value for key, value in overrides.items() if key == "data.root"}
    fresh = compose(groups | root, config_dir) if groups else {}
    replaced = {group: fresh[group] for group in groups if group in stored}
    if "trainer" in replaced:
        names = (key.removeprefix("trainer.") for key in DEVICE_KEYS)
        replaced["trainer"] = stored["trainer"] | {name: fresh["trainer"][name] for name in names}
    return set_values({**stored, **replaced}, overrides)


def set_values(config: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """Apply those of `overrides` that choose no group. `config` may be a stranger's."""
    from hydra.core.config_store import ConfigStore
    from omegaconf.errors import OmegaConfBaseException

    # Hydra would obey a `hydra` or `defaults` key at the top, and resolve an interpolation.
    try:
        ConfigStore.instance().store(_STORED, {_STORED: _replaced(dict(config), "${", _INERT)})
    except OmegaConfBaseException as error:
        raise ChangewiseError(f"The stored config holds more than plain data: {error}") from error
    values = {key: text for key, text in overrides.items() if not group_of(key)}
    result = _replaced(_plain(_hydra(_STORED, values), resolve=False), _INERT, "${")
    for name in result.keys() - config.keys():
        raise _unknown_key(name, config)
    return result


def _replaced(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(inner, old, new) for inner in value]
    return value.replace(old, new) if isinstance(value, str) else value


def _groups(overrides: Mapping[str, str]) -> dict[str, str]:
    return {key: choice for key, choice in overrides.items() if group_of(key)}


def _has_jl1(overrides: Mapping[str, str]) -> bool:
    home = Path(os.environ.get("CHANGEWISE_DATA", "data")).expanduser()
    return "data.root" in overrides or any(home.glob("jl1/*"))


def _synthetic_layout(overrides: Mapping[str, str]) -> dict[str, str]:
    """The reader for someone else's synthetic set, where plain folders would not do."""
    key = "data.synthetic.root"
    if not (text := parse_value(key, overrides.get(key, "null"))):
        return {}
    from changewise.config.detection import FALLBACK, detect_layout

    root = Path(str(text)).expanduser().resolve()
    layout = FALLBACK if (root / "synthesis.json").exists() else detect_layout(root)
    return {} if layout == FALLBACK else {"+data@data.synthetic": layout}


def _hydra(
    primary: str,
    overrides: Mapping[str, str],
    config_dir: Path | None = None,
    with_choices: bool = False,
) -> Any:
    import hydra
    import yaml
    from hydra.core.global_hydra import GlobalHydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    under = f"{_STORED}." * (primary == _STORED)
    # A class's name may have spaces or letters that Hydra's grammar lacks.
    free = {k: v for k, v in overrides.items() if not re.fullmatch(r"[\w+~@./-]+", k, re.ASCII)}
    usual = (item for item in overrides.items() if item[0] not in free)
    words = [word for key, text in usual for word in for_hydra(key, text, under, config_dir)]
    if config_dir:
        words.append(f"hydra.searchpath=[{quoted(f'file://{config_dir.absolute().as_posix()}')}]")
    # The caller may be a Hydra application itself.
    shared = GlobalHydra.instance()
    theirs, shared.hydra = shared.hydra, None
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            composed = hydra.compose(primary, words, return_hydra_config=with_choices)
        composed = composed[_STORED] if under else composed
        for key, text in free.items():
            OmegaConf.update(
                composed, key.lstrip("+"), parse_value(key, text), force_add="+" in key
            )
        return composed
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeError) as error:
        if (groups := _groups(overrides)) != overrides:
            known = _plain(_hydra(primary, groups, config_dir), resolve=False)
            for key in (key.lstrip("~") for key in overrides if key[0] != "+"):
                if f"'{under}{key}'" in str(error) and not has_key(known, key):
                    raise _unknown_key(key, known, "data.reader" in overrides) from error
        cause = str(error.__cause__ or "").partition("\n")[0]
        raise ChangewiseError(f"Cannot compose the config: {error}\n{cause}".strip()) from error
    finally:
        GlobalHydra.instance().hydra = theirs


def _plain(composed: Any, resolve: bool = True) -> Any:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return OmegaConf.to_container(composed, resolve=resolve, throw_on_missing=resolve)
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise ChangewiseError(f"{error.full_key}: {cause}. Give it a value.") from error


def has_key(config: Any, key: str) -> bool:
    for name in key.lstrip("+~").split("."):
        if not isinstance(config, Mapping) or name not in config:
            return False
        config = config[name]
    return True


def _unknown_key(key: str, config: Mapping[str, Any], own_reader: bool = False) -> ChangewiseError:
    known = dict(flatten(config))
    if parent := next((name for name in known if key.startswith(f"{name}.")), None):
        if known[parent] == {}:
            return ChangewiseError(f"{key} is not set yet. Add it with a plus sign: +{key}=VALUE.")
        return ChangewiseError(f"{key} is not a setting, because {parent} is {known[parent]}.")
    same_name = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    section = [name for name in known if name.partition(".")[0] == key.partition(".")[0]]
    hint = suggest(key, same_name or section or {*config, *GROUPS})
    if key.startswith("data.") and (own_reader or known.get("data.reader") not in choices("data")):
        hint += f" A key of your own reader takes a plus sign: +{key}=VALUE."
    if key.startswith("trainer.") and "trainer.max_steps" in known:
        hint += f" Any other argument of Lightning's Trainer takes a plus sign: +{key}=VALUE."
    return ChangewiseError(f"{key} is not a setting. {hint}")
