"""The command, its folder, and what may not leak into it."""

import base64
import io
import json
import re
import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.mixture import load_mixture
from changewise.errors import ChangewiseError
from changewise.reports.pictures import TRUE_CHANGE
from changewise.tools.chat import ChatConfig, Reply
from changewise.tools.synthesis.generator import Generator

HALF, PLAIN = "data.real_fraction=0.5", "data.synthetic.method=copy_paste"


@pytest.fixture
def copied(made, tmp_path):
    return shutil.copytree(made.root, tmp_path / "copy")


def test_the_command_writes_a_set_that_the_data_check_accepts(cli, world, tmp_path):
    out = tmp_path / "l'été, 1"
    words = "synthesize", world, "data.subject=<b>mud", "--out", out, "--count", 5, HALF
    summary = json.loads(cli(*words, "--json"))
    assert (summary["pairs"], summary["labelled_pairs"]) == (5, 8)
    assert HALF in summary["train_command"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3 * (5 + 6)
    assert "<b>" not in page
    checked = json.loads(cli("data", "check", out, "--out", tmp_path / "check", "--json"))
    assert checked["change_ratio"] == pytest.approx(summary["quality"]["change_ratio"])
    assert checked["captions"] == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["seed=1"], "seed is no data key"),
        (["--seed", "-1"], "is negative"),
        (["--planner-endpoint", "http://127.0.0.1/v1"], "Add --planner MODEL"),
        (["--fid", HALF], "Put --fid last"),
        (["--method", "random", "--planner", "any"], "Leave out --planner"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(cli, world, tmp_path, words, message):
    assert message in cli("synthesize", world, "--out", tmp_path / "out", *words, status=2)
    assert not list(tmp_path.iterdir())


def test_a_damaged_and_shorter_set_grows_into_the_same_bytes(made, make, monkeypatch):
    short = make(20, HALF)
    (short.root / "A" / "000003.png").write_bytes(b"\x89PNG")
    (short.root / "label" / "000005.png").unlink()
    lines = short.root / "provenance.jsonl"
    lines.write_bytes(lines.read_bytes()[:-30])
    numbers, plain = [], Generator.make
    monkeypatch.setattr(Generator, "make", lambda g, p: numbers.append(p.number) or plain(g, p))
    assert make(24, HALF, out=short.root).files() == made.files()
    assert numbers == [3, 5, 20, 21, 22, 23, 24]
    assert not np.array_equal(make(2, HALF, seed=1).images("B"), made.images("B")[:2])


@pytest.mark.slow
def test_workers_make_the_same_bytes(made, make):
    assert make(24, HALF, workers=2).files() == made.files()


def test_an_interrupted_set_is_not_trained_on(make, data, copied, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Generator, "make", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make(25, HALF, out=copied)
    with pytest.raises(ChangewiseError, match="is unfinished"):
        load_mixture(data(HALF, f"data.synthetic.root={copied}"), {}, ["mask"]).sources(["mask"])


def test_other_settings_and_other_files_are_left_alone(made, make, copied, tmp_path):
    with pytest.raises(ChangewiseError, match="made with seed=0, not 1"):
        make(2, HALF, out=copied, seed=1)
    with pytest.raises(ChangewiseError, match=r"made with real_fraction=0\.5, not 1"):
        make(2, out=copied)
    with pytest.raises(ChangewiseError, match=r"holds 24 pairs.*--count 24 or more"):
        make(2, HALF, out=copied)
    with pytest.raises(ChangewiseError, match="holds other files, such as copy"):
        make(2, out=tmp_path)
    assert type(made)(copied, {}).files() == made.files()
    assert list(tmp_path.iterdir()) == [copied]


def test_an_unfinished_set_keeps_its_settings_and_may_end_smaller(make, copied):
    record = copied / "synthesis.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"pairs": None}))
    with pytest.raises(ChangewiseError, match="made with seed=0, not 1"):
        make(2, HALF, out=copied, seed=1)
    assert len(make(2, HALF, out=copied).lines("manifest")) == 2


def test_a_planner_that_is_given_up_leaves_the_folder_free(make, tmp_path, monkeypatch):
    planner, reply = ChatConfig("mute"), Reply("failed", "HTTP 500")
    client = SimpleNamespace(config=planner, ask_all=lambda asked: (reply for _ in asked))
    monkeypatch.setattr("changewise.tools.synthesis.run.ChatClient", lambda _: nullcontext(client))
    with pytest.raises(ChangewiseError, match="leave out --planner"):
        make(12, out=tmp_path, planner=planner)
    assert make(2, out=tmp_path).summary["settings"]["planner"] is None


def test_the_sheet_shows_specks_of_change_as_such_and_one_pair_without(
    make, world, tmp_path, monkeypatch
):
    root, speck = shutil.copytree(world, tmp_path / "world"), np.zeros((48, 48), np.uint8)
    speck[20, 20] = 255
    for path in root.glob("label/*"):
        Image.fromarray(speck * (int(path.stem[1:]) % 2)).save(path)
    monkeypatch.setattr("changewise.tools.synthesis.plan._DECOY_SHARE", 0.85)
    made = make(18, f"data.root={root}", PLAIN)
    page = (made.root / "report.html").read_text(encoding="utf-8")
    pixels = (made.images("label") > 0).sum(axis=(1, 2))
    assert (pixels == 0).sum() > 1
    assert page.count("0.0% changed") == 1
    assert page.count("under 0.1% changed") == np.isin(pixels, (1, 2)).sum() + 6


def test_the_sheet_draws_masks_in_a_colour_that_a_white_page_shows(made):
    page = (made.root / "report.html").read_text(encoding="utf-8")
    masks = re.findall(r'base64,([^"]+)" alt="mask', page)
    pictures = [np.asarray(Image.open(io.BytesIO(base64.b64decode(mask)))) for mask in masks]
    assert np.unique(np.reshape(pictures, (-1, 3)), axis=0).tolist() == [[0] * 3, [*TRUE_CHANGE]]


def test_training_pairs_that_repeat_a_held_out_image_are_not_used(make, world, tmp_path):
    for split, pattern in (("train", "p[0-3].png"), ("val", "p4.png"), ("test", "p5.png")):
        for path in world.glob(f"*/{pattern}"):
            (folder := tmp_path / split / path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder)
    for twin, held_out in (("p0", "p4"), ("p1", "p5")):
        shutil.copy(world / "B" / f"{held_out}.png", tmp_path / "train" / "A" / f"{twin}.png")
    lines = make(8, f"data.root={tmp_path}").lines("provenance")
    donors = [change["donor"] for line in lines for change in line["changes"]]
    used = [*donors, *(line["background"] for line in lines)]
    assert {tile["pair"][-2:] for tile in used} == {"p2", "p3"}


def test_nothing_withheld_or_held_out_has_any_effect(made, make, data, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "world")
    dataset, rng = load_dataset(data(HALF, f"data.root={root}"), ["mask"]), np.random.default_rng(0)
    for pair in (*dataset.held_out, *dataset.withheld):
        for path in (pair.after, *[pair.before] * (pair in dataset.held_out)):
            Image.fromarray(rng.integers(256, size=(48, 48, 3), dtype=np.uint8)).save(path)
        Image.new("L", (48, 48), 255).save(root / "label" / pair.before.name)
    assert make(24, HALF, f"data.root={root}").files() == made.files()
    control = make(8, HALF, PLAIN)
    assert make(8, HALF, PLAIN, f"data.root={root}").files() == control.files()
    backgrounds = {line["background"]["pair"] for line in control.lines("provenance")}
    assert backgrounds & {pair.id for pair in dataset.withheld}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.real_fraction=0.25"], r"withholds.*made with data\.real_fraction=0\.5"),
        ([HALF, "data.real_seed=1"], "labels that this run withholds"),
        (["data.val_fraction=0.3"], "images that this run holds out"),
        (["data.bands=[3,2,1]"], r"made with data\.bands=None"),
        (["data.real_fraction=0.75"], None),
    ],
)
def test_a_run_refuses_a_set_that_knows_more_than_it_may(made, data, words, message):
    mixture = load_mixture(data(*words, f"data.synthetic.root={made.root}"), {}, ["mask"])
    if message is None:
        assert len(mixture.sources(["mask"])[-1].tiles) == 24
        return
    with pytest.raises(ChangewiseError, match=message):
        mixture.sources(["mask"])


def test_a_synthetic_set_never_gives_validation_or_test_pairs(made, data):
    synthetic = data(f"data.root={made.root / 'manifest.jsonl'}")
    for main, mix in ((synthetic, {}), (data(), {"more": synthetic})):
        with pytest.raises(ChangewiseError, match="is synthetic"):
            load_mixture(main, mix, ["mask"])


def test_labels_without_change_teach_nothing(make, world, tmp_path):
    root = shutil.copytree(world, tmp_path / "world")
    for path in root.glob("label/*"):
        Image.new("L", (48, 48)).save(path)
    with pytest.raises(ChangewiseError, match="show no change"):
        make(2, f"data.root={root}")


@pytest.mark.slow
def test_pretraining_on_synthetic_pairs_and_tuning_on_real_ones(cli, made, world, tmp_path):
    words = ["train", "model=tiny", "data=folder", f"data.root={world}", HALF, "--json"]
    words += ["trainer.max_steps=2", "trainer.precision=fp32", "evaluation.resamples=0"]
    words += ["loss.weights.caption=0", "loss.weights.qa=0"]
    alone = f"data.synthetic.root={made.root}", "data.synthetic.ratio=1"
    first = json.loads(cli(*words, *alone, f"run_dir={tmp_path / 'first'}"))
    assert "make up 100% of" in cli.printed.err
    then = json.loads(cli(*words, f"init_from={tmp_path / 'first'}", f"run_dir={tmp_path / 'b'}"))
    assert first["split_id"] == then["split_id"]
    assert not then["overlap"]["train"]
