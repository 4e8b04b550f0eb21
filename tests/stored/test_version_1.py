"""`version-1/` was written by the first release, and is never written again.

Its run is 40 steps of a shrunken `tiny` on generated scenes. `expected.json` is what that
release predicted with it, for the pairs that `blocks` draws.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import changewise

STORED = Path(__file__).parent / "version-1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def blocks(seed):
    dates = np.random.default_rng(seed).integers(256, size=(2, 6, 6, 3), dtype=np.uint8)
    return dates.repeat(8, 1).repeat(8, 2)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


@pytest.mark.parametrize("part", [".", "model", "checkpoints/last.ckpt"])
def test_a_stored_model_keeps_its_masks_and_texts(run, part):
    model = changewise.load(run / part, "cpu", "fp32")
    for expected in EXPECTED:
        asked = ["Where is the change?", "Was a road built?"]
        result = model.predict(*blocks(expected["seed"]), asked, probabilities=True, threshold=0.15)
        found = result.probability[::16, ::16].ravel()
        assert found == pytest.approx(expected["probability"], abs=1e-4)
        assert result.mask.sum() == pytest.approx(expected["changed"], abs=2)
        assert (result.caption, result.answers) == (expected["caption"], expected["answers"])


def test_a_stored_run_is_scored_again_and_resumes(cli, run, data_home):
    here = f"data.root={data_home / 'generated'}"
    saved = json.loads((run / "metrics.json").read_text())["metrics"]
    again = json.loads(cli("evaluate", run, "split=val", here, "trainer.precision=fp32", "--json"))
    for key in ("mask/accuracy", "caption/rouge_l", "qa/rouge_l"):
        assert again["metrics"][key] == pytest.approx(saved[key])
    # As if the first release's rules had given a score that no weights can reach by today's.
    checkpoint = torch.load(path := run / "checkpoints" / "last.ckpt")
    checkpoint["callbacks"]["Validation"]["standing"]["best_score"] = 999.0
    torch.save(checkpoint, path)
    resumed = json.loads(cli("train", f"resume={run}", here, "trainer.max_steps=42", "--json"))
    assert resumed["steps"] == 42
    assert torch.load(path)["callbacks"]["Validation"]["standing"]["best_score"] < 100
    schedule = yaml.safe_load((run / "config.yaml").read_text())["data"]["augment"]["crop_steps"]
    assert schedule == 0, "the run recorded 7, and its pairs were too small for any"
