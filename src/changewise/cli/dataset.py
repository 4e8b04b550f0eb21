"""What the commands that are given a dataset share."""

import logging
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.cli.command import Command, config_dir_flag, path
from changewise.config.composition import compose
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError

if TYPE_CHECKING:
    from changewise.data_modules.config import DataConfig

log = logging.getLogger(__name__)


def add_root(parser: Command) -> None:
    parser.add_argument("root", type=path, metavar="ROOT", help="a dataset's folder or manifest")
    parser.add_overrides(["data"], "data and data.* keys, as in training")


def data_overrides(words: Iterable[str]) -> dict[str, str]:
    overrides = split_overrides(words)
    for key in overrides:
        if key.lstrip("+~").partition(".")[0] != "data":
            raise ChangewiseError(f"{key} is no data key. Give only data and data.* keys.")
    return overrides


def with_layout(root: Path, overrides: Mapping[str, str]) -> dict[str, str]:
    """The overrides that read `root`, in the layout that it is found to have unless they say."""
    from changewise.config.detection import detect_layout

    if not root.exists():
        raise ChangewiseError(f"{root} does not exist. Give the dataset's folder or its manifest.")
    if "data.root" in overrides:
        raise ChangewiseError("ROOT already says where the data is. Remove data.root.")
    rest = dict(overrides)
    # These two would draw new scenes into the root.
    if (layout := rest.pop("data", "auto")) in ("auto", "generated"):
        layout = "custom" if "data.reader" in rest else detect_layout(root)
        log.info("Reading it as data=%s. To choose another layout, add data=NAME.", layout)
    return {"data": layout, "data.root": str(root), **rest}


def data_config(overrides: Mapping[str, str], config_dir: Path | None) -> "DataConfig":
    values = compose(overrides, config_dir)["data"]

    from changewise.data_modules.config import parse_data_config

    return parse_data_config(values)


def train_command(overrides: Mapping[str, object], config_dir: Path | None = None) -> str:
    words = (key if key[0] == "~" else f"{key}={value}" for key, value in overrides.items())
    return shlex.join(["changewise", "train", *config_dir_flag(config_dir), *words])
