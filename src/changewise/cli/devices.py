"""`trainer=ddp` on a stored run: it chooses devices, and leaves the run's budget and batch."""

from collections.abc import Mapping
from pathlib import Path

from changewise.config.overrides import compose

DEVICE_KEYS = ("trainer.strategy", "trainer.devices", "trainer.num_nodes")


def spell_out_trainer(overrides: Mapping[str, str], config_dir: Path | None) -> dict[str, str]:
    rest = dict(overrides)
    if (choice := rest.pop("trainer", None)) is None:
        return rest
    chosen = compose({"trainer": choice}, config_dir)["trainer"]
    return {key: str(chosen[key.removeprefix("trainer.")]) for key in DEVICE_KEYS} | rest
