"""`version-1/` was written by the first release, and is never written again.

Its run is 40 steps of a shrunken `tiny` on generated scenes. `expected.json` is what that
release predicted with it, for the pairs that `blocks` draws. `annotated/` has six pairs, and the
manifest that it wrote for them.
"""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import changewise
from changewise.data_modules.corpus import read_corpus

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


@pytest.mark.usefixtures("pinned_pixels")
def test_a_stored_run_is_scored_again_and_resumes(cli, run, data_home, monkeypatch):
    # The pinned curve is of colour jitter that was not rounded to 8 bits.
    monkeypatch.setattr("changewise.data_modules.files.images.Decoder._is_bytes", lambda *_: False)
    here = f"data.root={data_home / 'generated'}"
    saved = json.loads((run / "metrics.json").read_text())["metrics"]
    again = json.loads(cli("evaluate", run, "split=val", here, "trainer.precision=fp32", "--json"))
    for key in ("mask/accuracy", "caption/rouge_l", "qa/rouge_l"):
        assert again["metrics"][key] == pytest.approx(saved[key])
    # As if the first release's rules had given a score that no weights can reach by today's.
    checkpoint = torch.load(path := run / "checkpoints" / "last.ckpt")
    checkpoint["callbacks"]["Validation"]["standing"]["best_score"] = 999.0
    torch.save(checkpoint, path)
    longer = ["trainer.max_steps=46", "trainer.log_every_n_steps=1"]
    assert json.loads(cli("train", f"resume={run}", here, *longer, "--json"))["steps"] == 46
    logged, pinned = (
        list(csv.DictReader(file.read_text().splitlines()))
        for file in (run / "log.csv", STORED.parent / "curves" / "resumed.csv")
    )
    for found, expected in zip(logged[-6:], pinned, strict=True):
        for key, value in expected.items():
            assert float(found[key]) == pytest.approx(float(value), rel=1e-3), key
    assert torch.load(path)["callbacks"]["Validation"]["standing"]["best_score"] < 100
    schedule = yaml.safe_load((run / "config.yaml").read_text())["data"]["augment"]["crop_steps"]
    assert schedule == 0, "the run recorded 7, and its pairs were too small for any"


def test_a_stored_run_resumes_with_more_views(cli, run):
    assert "views: 4" in cli("train", f"resume={run}", "evaluation.views=4", "--cfg", "job")


def test_a_stored_manifest_opens_whole(configure):
    path = STORED / "annotated" / "text" / "manifest.jsonl"
    rows = {row["id"]: row for row in map(json.loads, path.read_text().splitlines())}
    config = configure("data=folder", f"data.root={path}").data
    splits = read_corpus(config, ("mask", "caption", "qa")).splits
    pairs = {pair.id: (split, pair) for split, found in splits.items() for pair in found}
    assert pairs.keys() == rows.keys()
    for key, (split, pair) in pairs.items():
        row = rows[key]
        assert (split, pair.mask.resolve()) == (row["split"], (path.parent / row["mask"]).resolve())
        assert [(x.text, x.origin) for x in pair.captions] == [
            (x["text"], x["origin"]) for x in row["captions"]
        ]
        assert [(x.id, x.text, x.answer) for x in pair.questions] == [
            (x["id"], x["text"], x["answer"]) for x in row.get("questions", ())
        ]
