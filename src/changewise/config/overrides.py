"""`key=value` words, as Hydra is given them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from changewise.config.catalogue import GROUPS, choices, group_of
from changewise.errors import ChangewiseError, suggest

#: Paths and prose are taken as typed. Hydra's grammar would trip on a comma or an apostrophe.
_VERBATIM = {"run_dir", "resume", "out", "root", "annotations", "name", "context", "subject",
             "notice", "project", "entity", "group", "split", "revision", "images",
             "scene_pattern", "init_from", "model.weights", "dirpath", "save_dir"}  # fmt: skip
#: The name in Hydra's store of an experiment that was given by its path.
FROM_FILE = "_file"


def split_overrides(words: Iterable[str]) -> dict[str, str]:
    """`key=value` words as a mapping. As in Hydra, `+key` adds a key and `~key` removes one."""
    overrides = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key.strip("+~") or not (equals or key.startswith("~")):
            raise ChangewiseError(f"{word} is not an override. Write key=value, with no spaces.")
        overrides[key.lstrip("+") if key.lstrip("+") in GROUPS else key] = value
    return overrides


def for_hydra(key: str, text: str, under: str, config_dir: Path | None) -> list[str]:
    """One override, with its text quoted. `+key` may exist, and `key={a:1}` may add `a`."""
    name = under + key.lstrip("+~")
    if key.startswith("~"):
        return [f"~{name}"]
    if group := group_of(key):
        if _is_experiment_file(group, text):
            store_experiment(_read_experiment(Path(text).expanduser()))
            text = FROM_FILE
        _check_choice(key, group, text, config_dir)
        return [f"{'+' * ('@' in key)}{name}={quoted(text)}"]
    value = parse_value(key, text)
    sign = "++" * (isinstance(value, dict) or key.startswith("+"))
    word = f"{sign}{name}={quoted(text) if is_verbatim(key, text) else text}"
    # Hydra would merge these classes with the dataset's own.
    names_classes = key.endswith(".labels") and isinstance(value, dict) and "classes" in value
    return [f"++{name}.classes=null", word] if names_classes else [word]


def store_experiment(content: Any) -> None:
    """Hydra finds a group's files only in a folder of its name, so any other goes in its store."""
    from hydra.core.config_store import ConfigStore

    ConfigStore.instance().store(FROM_FILE, content, group="experiment", package="_global_")


def _is_experiment_file(key: str, text: str) -> bool:
    return key == "experiment" and text.lower().endswith((".yaml", ".yml"))


def _read_experiment(path: Path) -> Any:
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        with path.open("rb") as file:
            content = OmegaConf.load(file)
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ChangewiseError(f"Cannot read experiment={path}: {error}. Correct it.") from error
    if not OmegaConf.is_dict(content) or "provenance" in content:
        raise ChangewiseError(
            f"experiment={path} must hold config keys, as in `seed: 1`. To get such a file for a "
            "run, use: changewise compare RUN --out DIR"
        )
    return content


def quoted(text: str) -> str:
    from hydra.core.override_parser.types import Quote, QuotedString

    return QuotedString(text, Quote.single).with_quotes()


def _check_choice(key: str, group: str, choice: str, config_dir: Path | None) -> None:
    if choice != FROM_FILE and choice not in (known := choices(group, config_dir)):
        hint = "To train each, add -m." if "," in choice else suggest(choice, known)
        if "," not in choice and not hint.startswith("Did"):
            hint += f" Your own is DIR/{group}/{choice}.yaml, with --config-dir DIR."
        raise ChangewiseError(f"{key}={choice} is unknown. {hint}")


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
    is_text = bool({key, key.rpartition(".")[2]} & _VERBATIM) or _is_experiment_file(key, text)
    is_literal = len(text) > 1 and text[0] + text[-1] in ("''", '""', "[]")
    return is_text and text != "null" and not is_literal


def parse_override(key: str, text: str) -> Any:
    """Hydra's reading of a value."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise ChangewiseError(f"Cannot read {key}={text}. Quote it: \"{key}='...'\".") from error
