"""What conf/ offers, read off its files. Hydra takes too long to start for help or for a typo."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError

CONF = Path(__file__).parents[1] / "conf"
GROUPS = sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())


def choices(group: str, config_dir: Path | None = None) -> list[str]:
    folders = (folder / group for folder in (CONF, config_dir) if folder)
    return sorted({path.stem for folder in folders for path in folder.glob("[!_]*.yaml")})


def group_of(key: str) -> str | None:
    """The config group that a key chooses from: `data`, also in `+data@mix.aerial`."""
    group = key.lstrip("+").partition("@")[0]
    return group if group in GROUPS else None


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


@cache
def every_key() -> frozenset[str]:
    """The groups, and each key that some file sets."""
    import yaml

    keys = set(GROUPS)
    for path in CONF.rglob("*.yaml"):
        text = path.read_text(encoding="utf-8")
        at_top = path.parent == CONF or text.startswith("# @package _global_")
        content = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        keys |= {key for key, _ in flatten(content, "" if at_top else f"{path.parent.name}.")}
    return frozenset(keys)


def refuse_misspelt(keys: Collection[str]) -> None:
    """Refuse a key whose last name is in no file. Any doubt is left to the composed config."""
    known = [*every_key(), *(key[1:] for key in keys if key[0] == "+")]
    names = {name for key in known for name in key.split(".")}
    # Under these, the names are the user's own.
    free = ("+", "~", "mix.", *(f"{key.lstrip('+')}." for key in keys if "." in key))
    if "data.reader" in keys:
        return  # A user's reader may have keys of its own.
    for key in keys:
        if key.startswith(free) or "@" in key or ".options." in key or key.split(".")[-1] in names:
            continue
        if close := get_close_matches(key, every_key(), 1, 0.75):
            raise ChangewiseError(f"{key} is not a setting. Did you mean {close[0]}?")
