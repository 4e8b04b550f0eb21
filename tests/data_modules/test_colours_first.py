"""Sentinel-2's usual order is blue, green, red and near infrared."""

import json

import numpy as np
import pytest
import rasterio
import yaml

import changewise
from changewise.data_modules.corpus import load_dataset

#: Each band has a brightness of its own, by which it is known after reading.
LEVELS = {"B02": 500, "B03": 1500, "B04": 2500, "B08": 3500}
TINY = "model=tiny", "loss.weights.caption=0", "loss.weights.qa=0", "trainer.max_steps=2"


def write(root, names, named=True):
    rng = np.random.default_rng(0)
    for number in range(12):
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(9, 0, 1e4 * number, 0, -9, 5e6)}
        for folder in ("A", "B", "label"):
            noise = {
                name: level + rng.integers(400, size=(32, 32)) for name, level in LEVELS.items()
            }
            bands = [np.tri(32)] if folder == "label" else [noise[name] for name in names]
            (root / folder).mkdir(parents=True, exist_ok=True)
            about = "GTiff", 32, 32, len(bands)
            path = root / folder / f"p{number}.tif"
            with rasterio.open(path, "w", *about, dtype="uint16", **place) as file:
                file.write(np.array(bands, np.uint16))
                if named and folder != "label":
                    file.descriptions = names
    return "data=folder", f"data.root={root}", "data.coregister=false"


@pytest.mark.parametrize(
    ("named", "words", "expected"),
    [
        (True, [], ["B04", "B03", "B02", "B08"]),
        (True, ["data.bands=[4,1,2]"], ["B08", "B02", "B03"]),
        (True, ["data.rgb_first=false"], list(LEVELS)),
        (False, [], list(LEVELS)),
    ],
)
def test_named_colours_come_first_unless_bands_are_chosen(tmp_path, named, words, expected):
    data = *write(tmp_path, list(LEVELS), named), "data.value_range=[0,4000]"
    dataset = load_dataset(changewise.compose([*data, *words]).data, ["mask"])
    read = 4000 * dataset.splits["train"][0].read().after.mean(axis=(0, 1))
    assert read == pytest.approx([LEVELS[name] + 200 for name in expected], abs=30)


def test_a_run_keeps_its_order_for_other_files_and_for_synthesis(cli, tmp_path):
    data = write(tmp_path / "own", list(LEVELS))
    other = write(tmp_path / "other", ["B08", "B04", "B02", "B03"])
    few, run, made = "data.real_fraction=0.5", tmp_path / "run", tmp_path / "made"
    cli("train", *TINY, *data, few, f"run_dir={run}")
    assert yaml.safe_load((run / "config.yaml").read_text())["data"]["bands"] == [3, 2, 1, 4]
    scores = [json.loads(cli("evaluate", run, *x, "--json"))["metrics"] for x in ((), other)]
    assert scores[0]["mask/accuracy"] == scores[1]["mask/accuracy"]
    model = changewise.load(run)
    found = [model.predict(x / "A/p0.tif", x / "B/p0.tif") for x in tmp_path.glob("o*")]
    assert np.array_equal(found[0].probability, found[1].probability)
    cli("synthesize", tmp_path / "own", data[2], few, "--teacher", run, "--count=4", "--out", made)
    cli("train", *TINY, *data, few, f"data.synthetic.root={made}", f"run_dir={tmp_path / 'mixed'}")
