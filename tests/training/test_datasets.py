"""Runs on several classes, several datasets, GeoTIFFs and faulty data."""

import json
import multiprocessing
import shutil

import numpy as np
import pytest
import rasterio
import yaml
from PIL import Image
from rasterio.transform import from_origin

from changewise.metrics.results import read_results

TINY = [
    "model=tiny", "model.caption.max_tokens=8", "model.qa.max_tokens=4", "data.num_workers=0",
    "trainer.accelerator=cpu", "trainer.precision=fp32",
]  # fmt: skip
MASK_ONLY = ["loss.weights.caption=0", "loss.weights.qa=0"]
COLOURS = np.array([(110, 110, 110), (20, 40, 220), (220, 60, 20)], np.uint8)


def write_set(root, count=12, side=32, per_date=False):
    """Grey ground on which one square turns blue (class 1) or red (class 2)."""
    rng = np.random.default_rng(side)
    for i in range(count):
        later = np.zeros((side, side), np.uint8)
        top, left = 4 * rng.integers(side // 4 - 3, size=2)
        later[top : top + 16, left : left + 16] = 1 + i % 2
        earlier = (3 - later) * (later > 0) * per_date
        labels = {"label1": earlier, "label2": later} if per_date else {"label": later}
        dates = {"A": earlier, "B": later}
        images = {k: COLOURS[v] + rng.integers(20, size=(side, side, 3)) for k, v in dates.items()}
        for folder, values in (images | labels).items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.astype(np.uint8)).save(root / folder / f"{i}.png")
    return root


def scored_pixels(folder):
    return sum(item.confusion.sum() for item in read_results(folder).items)


def write_geotiffs(root):
    rng, root = np.random.default_rng(0), root / "scene"
    root.mkdir()
    mask = np.kron(rng.random((12, 12)) < 0.3, np.ones((16, 16))).astype(np.uint8)[None]
    before = rng.integers(300, 3000, (4, 192, 192), dtype=np.uint16)
    after = before + 6000 * mask.astype(np.uint16)
    after[:, :, :8] = 0
    grid = {
        "crs": "EPSG:32633",
        "transform": from_origin(0, 0, 10, 10),
        "height": 192,
        "width": 192,
    }
    for name, values in {"before": before, "after": after, "change": mask}.items():
        shape = {
            "count": len(values),
            "dtype": values.dtype,
            "nodata": None if values is mask else 0,
        }
        with rasterio.open(root / f"{name}.tif", "w", **grid, **shape) as file:
            file.write(values)
    return root


@pytest.mark.parametrize("per_date", [False, True])
def test_the_mask_head_learns_classes(cli, tmp_path, per_date):
    data = ["data=folder", f"data.root={write_set(tmp_path / 'set', 20, per_date=per_date)}"]
    data += ["data.labels.classes={unchanged:0,water:1,roof:2}", "data.test_fraction=0.3"]
    limits = ["trainer.max_steps=90", "optimizer.lr.heads=0.02", f"run_dir={tmp_path / 'run'}"]
    cli("train", *TINY, *MASK_ONLY, *data, *limits)
    scores = json.loads(cli("evaluate", tmp_path / "run", "--json"))["metrics"]
    assert min(scores["mask/class/water/iou"], scores["mask/class/roof/iou"]) > 80
    assert (scores.get("mask/sek", 0) > 50) == per_date
    legend = json.loads((tmp_path / "run" / "model" / "config.json").read_text())["legend"]
    assert legend == {"names": ["unchanged", "water", "roof"], "per_date": per_date}


def test_datasets_of_other_sizes_and_labels_train_together(cli, quick, tmp_path):
    root, run = write_set(tmp_path / "set", side=48), tmp_path / "run"
    mix = ["+data@mix.own=folder", f"mix.own.root={root}", "mix.own.subject=null"]
    assert "mix.own" in cli("train", *quick, *mix, f"run_dir={run}", status=2)
    mix += ["mix.own.labels.classes={unchanged:0,water:1,roof:2}", "mix.own.weight=2"]
    cli("train", *quick, *mix, "trainer.max_steps=4", f"run_dir={run}")
    both, own, main = (
        json.loads(cli("evaluate", run, f"split={split}", "--json"))
        for split in ("test", "test_own", "test_generated")
    )
    assert (both["pairs"], own["pairs"], main["pairs"]) == (6, 1, 5)
    assert own["metrics"]["qa/accuracy"] is own["metrics"]["caption/rouge_l"] is None
    assert "mask/class_miou" in own["metrics"].keys() - main["metrics"].keys()
    assert both["metrics"]["caption/rouge_l"] == pytest.approx(main["metrics"]["caption/rouge_l"])


def test_one_sixteen_bit_pair_trains_under_spawn_and_keeps_its_scaling(cli, tmp_path):
    root, run = write_geotiffs(tmp_path), tmp_path / "run"
    data = ["data=folder", f"data.root={root}", "data.crop=48", "data.bands=[4,1]"]
    words = [
        *TINY,
        *MASK_ONLY,
        *data,
        "data.num_workers=1",
        "trainer.max_steps=8",
        f"run_dir={run}",
    ]
    method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        cli("train", *words, "trainer.val_every_n_steps=8")
    finally:
        multiprocessing.set_start_method(method, force=True)
    stored = json.loads((run / "model" / "config.json").read_text())["trained_on"]["data"]
    assert stored["bands"] == [4, 1]
    assert stored["value_range"] == pytest.approx([0, 9000], rel=0.01)
    # As new data, with every block scored: each labelled pixel counts once, and no nodata does.
    other = ["data=folder", f"data.root={root}", "data.crop=40", "data.num_workers=0"]
    counted = 0
    for split in ("train", "val", "test"):
        cli("evaluate", run / "model", *other, f"split={split}", f"out={tmp_path / split}")
        counted += scored_pixels(tmp_path / split)
    assert counted == 192 * (192 - 8)


def test_training_lists_every_problem_first_and_can_skip_them(cli, tmp_path):
    root = write_set(tmp_path / "set")
    (root / "B" / "1.png").unlink()
    (root / "A" / "2.png").write_bytes(b"")
    Image.new("L", (32, 30)).save(root / "label" / "3.png")
    data = ["data=folder", f"data.root={root}", "data.labels.classes={no:0,yes:[1,2]}"]
    words = [
        "train",
        *TINY,
        *MASK_ONLY,
        *data,
        "trainer.max_steps=1",
        f"run_dir={tmp_path / 'run'}",
    ]
    message = cli(*words, status=2)
    assert all(part in message for part in ("1.png", "2.png", "32 x 30", "data.skip_problems=true"))
    assert "left out" in " ".join(
        json.loads(cli(*words, "data.skip_problems=true", "--json"))["notes"]
    )


def test_a_copy_of_test_in_train_stops_training_but_not_evaluation(cli, finished_run, tmp_path):
    shutil.copytree(write_set(tmp_path / "set/train", 3), tmp_path / "set/test")
    write_set(tmp_path / "set/train", 6)
    data = ["data=folder", f"data.root={tmp_path / 'set'}", "data.labels.classes={a:0,b:[1,2]}"]
    limits = ["trainer.max_steps=1", f"run_dir={tmp_path / 'run'}"]
    assert "3 train pairs share" in cli("train", *TINY, *MASK_ONLY, *data, *limits, status=2)
    scoring = ["data.num_workers=0", "data.subject=null", f"out={tmp_path / 'out'}", "--json"]
    notes = json.loads(cli("evaluate", finished_run, *data, *scoring))["notes"]
    assert any("3 train pairs share" in note for note in notes)


@pytest.mark.real_data
def test_aerial_masks_train_with_flood_masks_and_text(cli, real_data, tmp_path):
    data = ["data=ombria", f"data.root={real_data / 'ombria'}", "data.val_fraction=0.02"]
    data += ["data.val_apart=false"]
    data += ["+data@mix.aerial=sztaki", f"mix.aerial.root={real_data / 'sztaki'}"]
    data += ["mix.aerial.subject=null", "mix.aerial.weight=1"]
    cli("train", *TINY, *data, "trainer.max_steps=3", f"run_dir={tmp_path}")
    cli("evaluate", tmp_path, "split=test_szada")
    assert scored_pixels(tmp_path / "evaluations" / "test_szada") == 784 * 448


@pytest.mark.real_data
@pytest.mark.parametrize(("city", "extra"), [("beirut", []), ("hongkong", ["data.align=true"])])
def test_a_real_four_band_pair_trains_in_blocks(cli, real_data, tmp_path, city, extra):
    data = ["data=folder", f"data.root={real_data / 'geotiff' / city}", *extra]
    result = json.loads(
        cli("train", *TINY, *data, "trainer.max_steps=2", f"run_dir={tmp_path}", "--json")
    )
    assert "blocks" in " ".join(result["notes"])
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["data"]["value_range"][1] > 1000
    assert (
        len(json.loads((tmp_path / "model" / "config.json").read_text())["normalisation"]["mean"])
        == 4
    )
