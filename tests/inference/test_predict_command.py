import io
import json
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from changewise.inference import saving, viewer


@pytest.fixture
def dates(noise, tmp_path):
    paths = tmp_path / "A" / "x_pre.png", tmp_path / "B" / "x_post.png"
    for path, values in zip(paths, noise(32, 32), strict=True):
        path.parent.mkdir()
        Image.fromarray(values).save(path)
    return paths


def names_in(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_one_pair_gives_a_mask_and_its_result(cli, folder, model, dates, tmp_path):
    out = tmp_path / "out"
    printed = cli(
        "predict",
        folder,
        *dates,
        "--out",
        out,
        "--ask",
        "Where?",
        "--ask",
        "Why?",
        "--precision",
        "fp32",
        "--json",
    )
    found, expected = json.loads(printed), model.predict(*dates, ["Where?", "Why?"])
    assert found == json.loads((out / "result.json").read_text())
    assert [answer["answer"] for answer in found["answers"]] == expected.answers
    assert np.array_equal(Image.open(out / "mask.png"), 255 * expected.mask)
    assert found["changed_share"] == expected.mask.mean()


def test_a_prompt_takes_questions_and_survives_bad_ones(cli, folder, dates, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("Where?\n999: What?\n1: Why?\n"))
    printed = cli("predict", folder, *dates, "--out", tmp_path / "out", "--interactive")
    assert printed.count("(about the whole pair)") == 2
    assert "no region 999" in cli.printed.err
    saved = json.loads((tmp_path / "out" / "result.json").read_text())
    assert [answer["question"] for answer in saved["answers"]] == ["Where?", "Why?"]


def test_in_two_folders_a_bad_pair_does_not_stop_the_rest(cli, folder, dates, tmp_path):
    for path in dates:
        path.with_name("broken.png").write_bytes(b"no image")
    shutil.copy(dates[0], dates[0].with_name("alone.png"))
    message = cli(
        "predict", folder, *(p.parent for p in dates), "--out", tmp_path / "out", "--json", status=2
    )
    assert "alone.png" in message
    found = json.loads(cli.printed.out)
    assert [[pair["id"] for pair in found[key]] for key in ("pairs", "failed")] == [
        ["x"],
        ["broken"],
    ]
    assert names_in(tmp_path / "out" / "x") == ["mask.png", "result.json"]


def test_folders_of_band_files_are_one_pair(cli, folder, geotiff, noise, tmp_path):
    for date, values in zip("ab", noise(32, 32), strict=True):
        (tmp_path / date).mkdir()
        for band in range(3):
            geotiff(f"{date}/T33_{date}_B0{band + 2}.tif", values[..., band])
    cli("predict", folder, tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out")
    assert names_in(tmp_path / "out") == ["changes.geojson", "mask.tif", "result.json"]


def test_a_manifest_s_ids_stay_inside_and_its_windows_count(cli, folder, painted, tmp_path):
    painted(np.zeros((40, 60), bool))
    rows = [
        "../up,before.tif,after.tif,",
        "a/b,after.tif,before.tif,",
        "A_b,before.tif,after.tif,10 20 30 40",
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(["id,before,after,window", *rows]))
    cli("predict", folder, tmp_path / "pairs.csv", "--out", tmp_path / "out")
    assert names_in(tmp_path / "out") == ["A_b~2", "_up", "a_b"]
    with rasterio.open(tmp_path / "out" / "A_b~2" / "mask.tif") as file:
        assert tuple(file.bounds) == (500_200, 5e6 - 400, 500_600, 5e6 - 100)


def test_only_an_earlier_prediction_is_replaced(cli, folder, dates, painted, tmp_path):
    out = tmp_path / "out"
    cli("predict", folder, *painted(np.zeros((32, 32), bool)), "--out", out, "--probabilities")
    assert names_in(out) == ["changes.geojson", "mask.tif", "probability.tif", "result.json"]
    cli("predict", folder, *dates, "--out", out)
    assert names_in(out) == ["mask.png", "result.json"]
    (out / "result.json").unlink()
    assert "not from an earlier" in cli("predict", folder, *dates, "--out", out, status=2)
    assert names_in(out) == ["mask.png"]


@pytest.mark.parametrize("stage", ["predicting", "saving"])
def test_an_interrupted_run_leaves_nothing_that_looks_complete(cli, folder, dates, tmp_path, stage):
    def interrupt(*arguments):
        if stage == "saving":
            arguments[1].write_bytes(b"half")
        raise KeyboardInterrupt

    command = "predict", folder, *dates, "--out", tmp_path / "out"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            *((viewer.Viewer, "look") if stage == "predicting" else (saving.shutil, "copyfile")),
            interrupt,
        )
        cli(*command, status=130)
    assert names_in(tmp_path / "out") == []
    cli(*command)


def test_mistakes_are_named(cli, folder, dates, tmp_path):
    out = "--out", tmp_path / "out"
    assert "no second date" in cli("predict", folder, dates[0], *out, status=2)
    assert "does not exist" in cli("predict", tmp_path / "typo", *dates, *out, status=2)
    assert "is a file" in cli("predict", folder, *dates, "--out", dates[0], status=2)
    assert "has a partner" in cli("predict", folder, dates[0].parent, tmp_path, *out, status=2)
    assert not (tmp_path / "out").exists()
