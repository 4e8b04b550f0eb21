"""Seeded loss curves of `tiny`. A change that moves them changes what every run learns."""

import csv
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("pinned_pixels")

CURVES = Path(__file__).parent / "curves"
COMMON = [
    "model=tiny", "data=generated", "data.train=14", "data.test=5", "data.size=32",
    "data.val_fraction=0.2", "data.batch_size=2", "data.num_workers=0", "data.max_questions=4",
    "data.augment.crop_steps=1", "model.caption.max_tokens=12", "model.qa.max_tokens=6",
    "trainer.accelerator=cpu", "trainer.precision=fp32", "trainer.max_steps=12",
    "trainer.log_every_n_steps=1", "trainer.val_every_n_steps=12", "evaluation.resamples=0",
    "evaluation.meteor=false",
    "optimizer.muon=[heads]", "optimizer.lr.adapters=5e-4",  # As when the curves were pinned.
]  # fmt: skip
CASES = {
    "one-process": [],
    "accumulated": ["trainer.global_batch=4", "loss.balance=uncertainty"],
    "two-ranks": ["trainer.global_batch=4", "trainer=ddp", "trainer.devices=2"],
}


def losses(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return [{k: float(x) for k, x in row.items() if x and k.startswith("train/")} for row in rows]


def assert_holds(name, run):
    pinned = losses(CURVES / f"{name}.csv")
    assert len(pinned) == 12
    for found, expected in zip(losses(run / "log.csv"), pinned, strict=True):
        assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["one-process", "accumulated"])
def test_one_process_keeps_its_curve(cli, tmp_path, name):
    cli("train", *COMMON, *CASES[name], f"run_dir={tmp_path}")
    assert_holds(name, tmp_path)


@pytest.mark.slow
def test_two_ranks_keep_their_curve(tmp_path):
    words = ["train", *COMMON, *CASES["two-ranks"], f"run_dir={tmp_path}"]
    subprocess.run([sys.executable, "-m", "changewise", *words], check=True)
    assert_holds("two-ranks", tmp_path)
