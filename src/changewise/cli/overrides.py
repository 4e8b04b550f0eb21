"""Hydra's config groups and `key=value` overrides, with one clear message for each mistake."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError, suggest

CONF = Path(__file__).parents[1] / "conf"
GROUPS = sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())

#: Paths and prose are taken as typed. Hydra's grammar would trip on a comma or an apostrophe.
_VERBATIM = {"run_dir", "resume", "out", "root", "annotations", "name", "context", "subject",
             "notice", "project", "entity", "group", "split", "revision", "images",
             "scene_pattern"}  # fmt: skip


def choices(group: str, config_dir: Path | None = None) -> list[str]:
    folders = (folder / group for folder in (CONF, config_dir) if folder)
    return sorted({path.stem for folder in folders for path in folder.glob("[!_]*.yaml")})


def group_of(key: str) -> str | None:
    """The config group that a key chooses from: `data`, also in `+data@mix.aerial`."""
    group = key.lstrip("+").partition("@")[0]
    return group if group in GROUPS else None


def split_overrides(words: Iterable[str]) -> dict[str, str]:
    """`key=value` words as a mapping. As in Hydra, `+key` adds a key and `~key` removes one."""
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key.strip("+~") or not (equals or key.startswith("~")):
            raise ChangewiseError(f"{word} is not an override. Write key=value, with no spaces.")
        overrides[key.lstrip("+") if key.lstrip("+") in GROUPS else key] = value
    return overrides


def compose(overrides: Mapping[str, str], config_dir: Path | None = None) -> dict[str, Any]:
    """The plain config that `overrides` make of the defaults."""
    config, chosen = _compose_groups(overrides, config_dir)
    if chosen["data"] == "auto":
        jl1, _ = _compose_groups({**overrides, "data": "jl1"}, config_dir)
        if "data.root" in overrides or any(
            Path(_resolve(jl1)["data"]["root"]).expanduser().glob("*")
        ):
            config = jl1
    return _resolve(set_values(config, overrides))


def amend(stored: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """Apply overrides to a stored config. Choosing a group replaces that whole section."""
    groups = {key: value for key, value in overrides.items() if group_of(key)}
    root = {key: value for key, value in overrides.items() if key == "data.root"}
    for group in groups.keys() - stored.keys() - {"experiment"}:
        raise ChangewiseError(
            f"{group}={groups[group]} cannot be applied to a stored run. Remove it."
        )
    fresh = compose(groups | root) if groups else {}
    replaced = {group: fresh[group] for group in groups if group in stored}
    return set_values({**stored, **replaced}, overrides)


def set_values(config: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    result = copy.deepcopy(dict(config))
    for word, text in overrides.items():
        if group_of(word):
            continue
        key = word.lstrip("+~")
        *parents, name = key.split(".")
        section: Any = result
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        if not isinstance(section, dict) or (name not in section and not word.startswith("+")):
            raise _unknown_key(key, result)
        if word.startswith("~"):
            section[name] = {} if name == "options" else None
            continue
        value = _parse_value(key, text)
        merges = isinstance(value, dict) and isinstance(section.get(name), dict)
        section[name] = {**section[name], **value} if merges else value
    for name, section in result.items():
        if name not in config:
            raise _unknown_key(name, config)
        if isinstance(config[name], dict) and not isinstance(section, dict):
            raise ChangewiseError(f"{name} is a section. Set its keys, as in {name}.KEY=VALUE.")
    return result


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _unknown_key(key: str, config: Mapping[str, Any]) -> ChangewiseError:
    known = dict(flatten(config))
    if parent := next((name for name in known if key.startswith(f"{name}.")), None):
        if known[parent] == {}:
            return ChangewiseError(f"{key} is not set yet. Add it with a plus sign: +{key}=VALUE.")
        return ChangewiseError(f"{key} is not a setting, because {parent} is {known[parent]}.")
    same_name = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    section = [name for name in known if name.partition(".")[0] == key.partition(".")[0]]
    hint = suggest(key, same_name or section or {*config, *GROUPS})
    return ChangewiseError(f"{key} is not a setting. {hint}")


def _parse_value(key: str, text: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    if key.rpartition(".")[2] in _VERBATIM and text != "null" and not _is_hydra_literal(text):
        return text
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise ChangewiseError(f"Cannot read {key}={text}. Quote it: \"{key}='...'\".") from error
    if override.is_sweep_override():
        raise ChangewiseError(f"{key}={text} lists several values. Give one a run.")
    return override.value()


def _is_hydra_literal(text: str) -> bool:
    return len(text) > 1 and text[0] + text[-1] in ("''", '""', "[]")


def _compose_groups(
    overrides: Mapping[str, str], config_dir: Path | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The unresolved config, and the choice that was made in each group."""
    import hydra
    import yaml
    from hydra.errors import HydraException
    from omegaconf import OmegaConf

    words = []
    for key, choice in overrides.items():
        if group := group_of(key):
            if choice not in (known := choices(group, config_dir)):
                raise ChangewiseError(f"{key}={choice} is unknown. {suggest(choice, known)}")
            words.append(f"{'+' * ('@' in key)}{key.lstrip('+')}='{choice}'")
    if config_dir:
        words.append(f"hydra.searchpath=['file://{config_dir.absolute().as_posix()}']")
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            composed = hydra.compose("config", words, return_hydra_config=True)
    except (HydraException, yaml.YAMLError) as error:
        raise ChangewiseError(f"Cannot compose the config: {error}") from error
    config: Any = OmegaConf.to_container(composed)
    return config, config.pop("hydra")["runtime"]["choices"]


def _resolve(config: dict[str, Any]) -> Any:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise ChangewiseError(f"{error.full_key}: {cause}. Give it a value.") from error
