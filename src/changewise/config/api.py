"""`changewise.compose`."""

from collections.abc import Iterable
from pathlib import Path

from changewise.config import composition
from changewise.config.overrides import split_overrides
from changewise.config.schema import RunConfig


def compose(overrides: Iterable[str] = (), config_dir: str | Path | None = None) -> RunConfig:
    """Build and check a config from overrides, as `changewise train` does without a GPU."""
    folder = Path(config_dir).expanduser() if config_dir else None
    return RunConfig.from_plain(composition.compose(split_overrides(overrides), folder))
