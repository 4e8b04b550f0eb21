"""Hydra's config groups and `key=value` overrides, with one clear message for each mistake."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from changewise.config.catalogue import CONF, GROUPS, choices, flatten, group_of, refuse_misspelt
from changewise.errors import ChangewiseError, suggest

#: Paths and prose are taken as typed. Hydra's grammar would trip on a comma or an apostrophe.
_VERBATIM = {"run_dir", "resume", "out", "root", "annotations", "name", "context", "subject",
             "notice", "project", "entity", "group", "split", "revision", "images",
             "scene_pattern", "init_from", "model.weights"}  # fmt: skip
#: Paths whose content decides which file of the `data` group is taken.
_ROOTS = ("data.root", "data.synthetic.root")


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
    if config_dir is None:
        refuse_misspelt(overrides)
    return _resolve(set_values(_choose_groups(overrides, config_dir), overrides))


class Composer:
    """Composes a sweep's many configs, and each choice of groups only once."""

    def __init__(self, config_dir: Path | None) -> None:
        self._choose = cache(lambda groups: _choose_groups(dict(groups), config_dir))
        self._known: set[str] = set()

    def __call__(
        self, settings: Sequence[Mapping[str, str]]
    ) -> list[tuple[dict[str, str], dict[str, Any]]]:
        """The overrides that each setting took, and its config.

        One model lacks another's keys, so an override is left out where it is unknown, as long
        as some other setting knows it.
        """
        groups = ([(k, v) for k, v in s.items() if group_of(k) or k in _ROOTS] for s in settings)
        pairs = list(zip(settings, map(self._choose, map(tuple, groups)), strict=True))
        self._known |= {key for setting, base in pairs for key in setting if _has_key(base, key)}
        composed = []
        for setting, base in pairs:
            taken = {k: v for k, v in setting.items() if k not in self._known or _has_key(base, k)}
            config = _resolve(set_values(base, taken))
            del config["run_dir"], config["resume"]
            composed.append((taken, config))
        return composed


def compose_sweep(name: str | None, config_dir: Path | None = None) -> dict[str, Any]:
    """A file of the `sweep` group. It stays out of the trials' configs."""
    import yaml

    base = yaml.safe_load((CONF / "sweep" / "_base.yaml").read_bytes())
    if not name:
        return base
    if name not in (known := choices("sweep", config_dir)):
        raise ChangewiseError(f"sweep={name} is unknown. {suggest(name, known)}")
    return base | _compose_files(None, [f"+sweep='{name}'"], config_dir)[0].get("sweep", {})


def _has_key(config: Any, key: str) -> bool:
    for name in key.lstrip("+~").split("."):
        if not isinstance(config, dict) or name not in config:
            return False
        config = config[name]
    return True


def _choose_groups(overrides: Mapping[str, str], config_dir: Path | None) -> dict[str, Any]:
    overrides = {**_synthetic_layout(overrides), **overrides}
    config, chosen = _compose_groups(overrides, config_dir)
    if chosen["data"] == "auto":
        jl1, _ = _compose_groups({**overrides, "data": "jl1"}, config_dir)
        if "data.root" in overrides or any(
            Path(_resolve(jl1)["data"]["root"]).expanduser().glob("*")
        ):
            config = jl1
    return config


def _synthetic_layout(overrides: Mapping[str, str]) -> dict[str, str]:
    """The reader for someone else's synthetic set, where plain folders would not do."""
    from changewise.config.detection import FALLBACK, detect_layout

    key = "data.synthetic.root"
    if not (text := parse_value(key, overrides.get(key, "null"))):
        return {}
    root = Path(str(text)).expanduser().resolve()
    layout = FALLBACK if (root / "synthesis.json").exists() else detect_layout(root)
    return {} if layout == FALLBACK else {"+data@data.synthetic": layout}


def amend(
    stored: Mapping[str, Any], overrides: Mapping[str, str], config_dir: Path | None = None
) -> dict[str, Any]:
    """Apply overrides to a stored config. Choosing a group replaces that whole section."""
    groups = {key: value for key, value in overrides.items() if group_of(key)}
    root = {key: value for key, value in overrides.items() if key == "data.root"}
    for group in groups.keys() - stored.keys() - {"experiment"}:
        raise ChangewiseError(
            f"{group}={groups[group]} cannot be applied to a stored run. Remove it."
        )
    fresh = compose(groups | root, config_dir) if groups else {}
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
        value = parse_value(key, text)
        if type(value) in (int, float) and isinstance(keys := section.get(name), dict) and keys:
            raise ChangewiseError(
                f"{key} is a section. Write {key}.KEY=VALUE, with one of: {', '.join(keys)}."
            )
        merges = isinstance(value, dict) and isinstance(section.get(name), dict)
        section[name] = {**section[name], **value} if merges else value
    for name, section in result.items():
        if name not in config:
            raise _unknown_key(name, config)
        if isinstance(config[name], dict) and not isinstance(section, dict):
            raise ChangewiseError(f"{name} is a section. Set its keys, as in {name}.KEY=VALUE.")
    return result


def _unknown_key(key: str, config: Mapping[str, Any]) -> ChangewiseError:
    known = dict(flatten(config))
    if parent := next((name for name in known if key.startswith(f"{name}.")), None):
        if known[parent] == {}:
            return ChangewiseError(f"{key} is not set yet. Add it with a plus sign: +{key}=VALUE.")
        return ChangewiseError(f"{key} is not a setting, because {parent} is {known[parent]}.")
    same_name = [name for name in known if name.endswith(f".{key.rpartition('.')[2]}")]
    section = [name for name in known if name.partition(".")[0] == key.partition(".")[0]]
    hint = suggest(key, same_name or section or {*config, *GROUPS})
    if key.startswith("data.") and known.get("data.reader") not in (None, *choices("data")):
        hint += f" A key of your own reader takes a plus sign: +{key}=VALUE."
    return ChangewiseError(f"{key} is not a setting. {hint}")


def parse_value(key: str, text: str) -> Any:
    if is_verbatim(key, text):
        return text
    override = parse_override(key, text)
    if override.is_sweep_override():
        raise ChangewiseError(
            f"{key}={text} lists several values. Give one, or train each of them with -m."
        )
    return override.value()


def is_verbatim(key: str, text: str) -> bool:
    is_text = key in _VERBATIM or key.rpartition(".")[2] in _VERBATIM
    return is_text and text != "null" and not _is_hydra_literal(text)


def parse_override(key: str, text: str) -> Any:
    """Hydra's reading of a value."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise ChangewiseError(f"Cannot read {key}={text}. Quote it: \"{key}='...'\".") from error


def _is_hydra_literal(text: str) -> bool:
    return len(text) > 1 and text[0] + text[-1] in ("''", '""', "[]")


def _compose_groups(
    overrides: Mapping[str, str], config_dir: Path | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The unresolved config, and the choice that was made in each group."""
    words = []
    for key, choice in overrides.items():
        if group := group_of(key):
            if choice not in (known := choices(group, config_dir)):
                hint = "To train each, add -m." if "," in choice else suggest(choice, known)
                if "," not in choice and not hint.startswith("Did"):
                    hint += f" Your own is DIR/{group}/{choice}.yaml, with --config-dir DIR."
                raise ChangewiseError(f"{key}={choice} is unknown. {hint}")
            words.append(f"{'+' * ('@' in key)}{key.lstrip('+')}='{choice}'")
    return _compose_files("config", words, config_dir)


def _compose_files(
    primary: str | None, words: list[str], config_dir: Path | None
) -> tuple[dict[str, Any], dict[str, str]]:
    import hydra
    import yaml
    from hydra.errors import HydraException
    from omegaconf import OmegaConf

    if config_dir:
        words.append(f"hydra.searchpath=['file://{config_dir.absolute().as_posix()}']")
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            composed = hydra.compose(primary, words, return_hydra_config=True)
    except (HydraException, yaml.YAMLError, UnicodeError) as error:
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
