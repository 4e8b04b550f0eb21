import csv
import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from changewise.inference.loaded import LoadedModel
from changewise.inference.outputs import saving
from changewise.inference.reading.pairs import list_pairs

POLYGONS = ["changes.geojson", "changes.gpkg"]
SUMMARY = ["summary.csv", "summary.html", "summary.json"]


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
    flags = "--ask", "Where?", "--ask", "Why?", "--precision", "fp32", "--json"
    printed = cli("predict", folder, *dates, "--out", out, *flags)
    found, expected = json.loads(printed), model.predict(*dates, ["Where?", "Why?"])
    assert found == json.loads((out / "result.json").read_text())
    assert [answer["answer"] for answer in found["answers"]] == expected.answers
    assert np.array_equal(Image.open(out / "mask.png"), 255 * expected.mask)
    assert found["changed_share"] == expected.mask.mean()


def test_the_plot_is_of_this_result_and_goes_with_it(cli, folder, model, dates, tmp_path):
    out, flags = tmp_path / "out", ("--precision", "fp32", "--json")
    printed = cli("predict", folder, *dates, "--out", out, "--plot", "--ask", "Where?", *flags)
    assert json.loads(printed)["files"] == ["mask.png", "plot.png"]
    result = model.predict(*dates, ["Where?"])
    result.plot().savefig(tmp_path / "expected.png")
    assert np.array_equal(Image.open(out / "plot.png"), Image.open(tmp_path / "expected.png"))
    result.save(out, plot=True)
    assert names_in(result.save(out)) == ["mask.png", "result.json"]


def test_ones_own_plot_is_kept(cli, folder, dates, tmp_path):
    command, own = ("predict", folder, *dates, "--out", tmp_path), tmp_path / "plot.png"
    own.write_text("mine")
    cli(*command)
    assert "plot.png is not from an earlier" in cli(*command, "--plot", status=2)
    assert own.read_text() == "mine"


def test_a_png_is_0_and_255_and_its_changed_share_is_printed(cli, folder, dates, tmp_path):
    printed = cli("predict", folder, *dates, "--out", tmp_path / "out")
    mask = np.asarray(Image.open(tmp_path / "out" / "mask.png"))
    assert np.unique(mask).tolist() == [0, 255]
    assert f"changed ({100 * (mask > 0).mean():.3g}%)" in printed


def test_a_prompt_takes_questions_and_survives_bad_ones(cli, folder, dates, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("Where?\n999: What?\n1: Why?\n"))
    answer = LoadedModel.answer
    monkeypatch.setattr(LoadedModel, "answer", lambda *x: [f"\x1b[2Jsaid {a}" for a in answer(*x)])
    printed = cli("predict", folder, *dates, "--out", tmp_path / "out", "--interactive")
    assert printed.count("(about the whole pair)") == printed.count("said ") == 2
    assert "\x1b" not in printed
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


@pytest.mark.parametrize("failing", ["predicting", "saving"])
def test_a_pair_that_fails_has_its_earlier_result_set_aside(cli, folder, dates, tmp_path, failing):
    def fail(*_):
        raise OSError("No space left")

    command = "predict", folder, *(p.parent for p in dates), "--out", tmp_path / "out"
    cli(*command)
    with pytest.MonkeyPatch.context() as patch:
        where = (LoadedModel, "encode") if failing == "predicting" else (saving.shutil, "copyfile")
        patch.setattr(*where, fail)
        assert "1 of 1 pairs" in cli(*command, status=2)
    assert names_in(tmp_path / "out" / "x") == ["mask.png.stale", "result.json.stale"]
    cli(*command)
    assert names_in(tmp_path / "out" / "x") == ["mask.png", "result.json"]


def test_folders_of_band_files_are_one_pair(cli, folder, geotiff, noise, tmp_path):
    for date, values in zip("ab", noise(32, 32), strict=True):
        (tmp_path / date).mkdir()
        for band in range(3):
            geotiff(f"{date}/T33_{date}_B0{band + 2}.tif", values[..., band])
        geotiff(f"{date}/T33_{date}_SCL.tif", values[..., 0])
    command = "predict", folder, tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out"
    cli(*command, "--bands", 3, 2, 1)
    assert names_in(tmp_path / "out") == [*POLYGONS, "mask.tif", "result.json"]
    assert "in order, T33_a_B04.tif, T33_a_B03.tif, T33_a_B02.tif" in cli.printed.err
    for name in ("x.tif", "y.tif", "z.tif"):
        shutil.copy(tmp_path / "a" / "T33_a_SCL.tif", tmp_path / "a" / name)
    assert "among many other images" in cli(*command, status=2)


def test_a_manifest_needs_both_dates_and_no_labels_or_ids(cli, folder, dates, tmp_path):
    (manifest := tmp_path / "lists" / "pairs.csv").parent.mkdir()
    rows = ["before,after,mask"]
    for site, mask in (("north", "m.png"), ("south", "")):
        (tmp_path / site).mkdir()
        rows.append(",".join([*(str(shutil.copy(date, tmp_path / site)) for date in dates), mask]))
    manifest.write_text("\n".join(rows))
    assert list(list_pairs(manifest, None)) == ["north", "south"]
    manifest.write_text("\n".join([*rows, "alone.png,,"]))
    assert f"after image for {manifest.parent / 'alone.png'}" in cli(
        "predict", folder, manifest, "--out", tmp_path, status=2
    )


def test_a_manifest_s_ids_stay_inside_and_its_windows_count(cli, folder, painted, tmp_path):
    painted(np.zeros((40, 60), bool))
    rows = [
        "../up,before.tif,after.tif,",
        "a/b,after.tif,before.tif,",
        "A_b,before.tif,after.tif,10 20 30 40",
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(["id,before,after,window", *rows]))
    cli("predict", folder, tmp_path / "pairs.csv", "--out", tmp_path / "out")
    assert names_in(tmp_path / "out") == ["A_b~2", "_up", "a_b", *SUMMARY]
    with rasterio.open(tmp_path / "out" / "A_b~2" / "mask.tif") as file:
        assert tuple(file.bounds) == (500_200, 5e6 - 400, 500_600, 5e6 - 100)


def test_many_pairs_get_one_table_and_one_page_by_changed_area(
    run_plain, geotiff, geojson, tmp_path, monkeypatch
):
    monkeypatch.setattr("changewise.inference.outputs.overview.PICTURED", 2)
    #: The rows that change, a pixel's side, and how far east the pair lies.
    pairs = {"=1+1": (4, 10, 0), "<b>few": (2, 15, 0), "far": (9, 10, 9000), "none": (0, 10, 0)}
    for date in "ab":
        (tmp_path / date).mkdir()
        (tmp_path / date / "broken.tif").write_text("no image")
        for name, (rows, size, east) in pairs.items():
            image = np.full((20, 20, 3), 100, np.uint8)
            image[: rows * (date == "b")] = 250
            geotiff(f"{date}/{name}.tif", image, size=size, at=(500_000 + east, 5e6))
    out, aoi = tmp_path / "out", geojson("aoi.geojson", shapely.box(-50, -50, 500, 500))
    command = tmp_path / "a", tmp_path / "b", "--out", out, "--aoi"
    assert "1 of 5 pairs" in run_plain(*command, aoi, status=2)
    rows = list(csv.DictReader((out / "summary.csv").read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in rows] == ["<b>few", "'=1+1", "none", "broken", "far"]
    assert [row["status"] for row in rows] == ["done"] * 3 + ["failed", "skipped"]
    areas = [float(row["changed_area_m2"]) for row in rows[:3]]
    assert areas == pytest.approx([40 * 15**2, 80 * 10**2, 0], rel=1e-3)
    page = (out / "summary.html").read_text()
    assert re.findall(r"<h3>(?:<a.*?>)?(.*?)<", page) == [
        "&lt;b&gt;few",
        "=1+1",
        "none",
        "broken",
        "far",
    ]
    assert [row.count("<img") for row in page.split("<tr>")[2:]] == [3, 3, 0, 0, 0]
    for date in "ab":
        (tmp_path / date / "broken.tif").unlink()
    assert [x["id"] for x in json.loads(run_plain(*command, aoi, "--json"))["skipped"]] == ["far"]
    nowhere = geojson("nowhere.geojson", shapely.box(0, 5000, 100, 5100))
    assert "4 of 4 pairs" in run_plain(*command, nowhere, status=2)
    (out / "summary.json").unlink()
    assert "summary.csv is not from an earlier" in run_plain(*command, aoi, status=2)


def test_what_lies_beside_the_user_s_own_plot_stays(run_plain, dates, tmp_path):
    for name in ("plot.png", "plot.png.aux.xml"):
        (tmp_path / name).touch()
    run_plain(*dates, "--out", tmp_path)
    assert {"plot.png", "plot.png.aux.xml"} < {*names_in(tmp_path)}


def test_only_an_earlier_prediction_is_replaced(cli, folder, dates, painted, tmp_path):
    out = tmp_path / "out"
    cli("predict", folder, *painted(np.zeros((32, 32), bool)), "--out", out, "--probabilities")
    assert names_in(out) == [*POLYGONS, "mask.tif", "probability.tif", "result.json"]
    for beside in ("mask.tif.ovr", "mask.tif.msk", "mask.png.aux.xml", "changes.gpkg-wal"):
        (out / beside).touch()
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
            *((LoadedModel, "encode") if stage == "predicting" else (saving.shutil, "copyfile")),
            interrupt,
        )
        cli(*command, status=130)
    assert names_in(tmp_path / "out") == []
    cli(*command)


def test_saving_may_stop_at_any_step(plain, noise, tmp_path):
    """A result.json always stands with its own mask, and the old one stays while files are made."""
    old, new = (plain.predict(*noise(8, 8), threshold=x, probabilities=True) for x in (0.1, 0.9))
    found = []
    while found[-1:] != ["finished"]:
        old.save(tmp_path)
        steps = iter(range(len(found)))

        def stopping(act, steps=steps):
            def step(*arguments):
                if next(steps, None) is None:
                    raise KeyboardInterrupt
                return act(*arguments)

            return step

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(shutil, "copyfile", stopping(shutil.copyfile))
            patch.setattr(Path, "replace", stopping(Path.replace))
            new.save(tmp_path)
        if not (tmp_path / "result.json").exists():
            found.append("none")
            continue
        is_new = json.loads((tmp_path / "result.json").read_text())["threshold"] == 0.9
        assert np.array_equal(
            Image.open(tmp_path / "mask.png"), 255 * (new if is_new else old).mask
        )
        found.append("finished" if is_new else "old")
    assert found == ["old"] * 4 + ["none"] * 3 + ["finished"]


def test_mistakes_are_named(cli, folder, dates, tmp_path):
    out = "--out", tmp_path / "out"
    assert "no second date" in cli("predict", folder, dates[0], *out, status=2)
    assert "does not exist" in cli("predict", tmp_path / "typo", *dates, *out, status=2)
    assert "is a file" in cli("predict", folder, *dates, "--out", dates[0], status=2)
    assert "has a partner" in cli("predict", folder, dates[0].parent, tmp_path, *out, status=2)
    assert not (tmp_path / "out").exists()
