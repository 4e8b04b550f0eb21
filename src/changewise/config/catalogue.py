"""What conf/ offers, read off its files. Hydra takes too long to start for `--help`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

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
