import json
import shlex
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from changewise.sweeps.trials import Trial
from changewise.tools.synthesis import run as synthesis
from changewise.tools.synthesis.generator import Generator
from changewise.tools.synthesis.teacher import PseudoLabel

SMALL = "data.train=14", "data.test=2", "data.size=32", "data.synthetic.count=3"


def test_each_set_is_made_once_and_ratio_0_is_trained_once(sweep, monkeypatch):
    made, plain = [], Generator.make
    monkeypatch.setattr(Generator, "make", lambda g, p: made.append(g.method) or plain(g, p))
    words = "sweep=synthetic_ratio", *SMALL, "data.real_fraction=0.5"
    words += "data.synthetic.method=knowledge,copy_paste", "data.synthetic.teacher=false"
    result = sweep(*words, "seed=0", "data.synthetic.ratio=0,0.5")
    assert [setting["setting"] for setting in result["settings"]] == [
        "ratio=0",
        "method=knowledge, ratio=0.5, teacher=false",
        "method=copy_paste, ratio=0.5",
    ]
    assert [(c["name"], [p["ratio"] for p in c["points"]]) for c in result["ratios"]] == [
        ("method=knowledge, teacher=false", [0, 0.5]),
        ("method=copy_paste", [0, 0.5]),
    ]
    result = sweep(*words, "seed=0", "data.synthetic.ratio=0,0.5,1,7")
    assert made == ["knowledge"] * 3 + ["copy_paste"] * 3
    assert len(sweep.events("started")) == 5
    assert {f["error"][:35] for f in result["failed"]} == {"data.synthetic.ratio=7 is not valid"}
    roots = [word for word in shlex.split(result["settings"][1]["overrides"]) if ".root=" in word]
    assert roots == [f"data.synthetic.root={next(sweep.folder.glob('synthetic/knowledge-3-*'))}"]


@pytest.fixture
def taught(monkeypatch):
    """The config of the teacher behind each set. It finds no change."""
    configs = []

    class Teacher:
        def __init__(self, run, _):
            configs.append(yaml.safe_load(Path(run, "config.yaml").read_text()))
            assert Path(run, "metrics.json").exists()

        def label(self, material, _):
            blank = zlib.compress(bytes(4 * material.side**2))
            return [PseudoLabel(tile, blank) for tile in material.unlabelled]

    monkeypatch.setattr(synthesis, "Teacher", Teacher)
    return configs


def test_a_teacher_is_trained_once_where_pairs_are_unlabelled_and_is_no_trial(sweep, taught):
    words = *SMALL, "data.real_fraction=0.5,1", "data.synthetic.method=knowledge,copy_paste"
    for _ in range(2):
        result = sweep(*words, "seed=1", "refit=true", "data.synthetic.ratio=0.25,0.5")
    (config,) = taught
    data = config["data"]
    assert (config["seed"], config["refit"], config["loss"]["weights"]["qa"]) == (0, False, 0)
    assert (data["real_fraction"], data["synthetic"]["ratio"]) == (0.5, 0)
    assert (result["failed"], len(result["runs"])) == ([], 2 * 2 * 2)
    assert (sweep.folder / "teachers/events").read_text().count("started") == 1
    records = [path.read_text() for path in sweep.folder.glob("synthetic/*/synthesis.json")]
    assert sorted("unlabelled pairs" in record for record in records) == [False] * 2 + [True] * 2


def test_single_tasks_and_all_weightings_share_one_taught_set(sweep, taught):
    words = *SMALL, "data.real_fraction=0.5", "data.synthetic.ratio=0.5", "loss.weights.mask=1,2"
    result = sweep(*words, "sweep.single_task=true")
    assert (len(result["runs"]), len(taught)) == (5, 1)
    assert len(list(sweep.folder.glob("synthetic/*"))) == 1


def test_a_teacher_that_fails_is_named(sweep, monkeypatch):
    monkeypatch.setattr(Trial, "command", lambda *_: ["train", "resume=nowhere"])
    sweep(*SMALL, "data.real_fraction=0.5", "data.synthetic.ratio=0.5", status=2)
    (student,) = json.loads((sweep.folder / "sweep.json").read_text())["trials"]
    assert f"need {next(sweep.folder.glob('teachers/teacher-*')).name}," in student["error"]


def test_a_teacher_that_fails_later_leaves_the_other_trials_running(sweep, taught, monkeypatch):
    words, command = (*SMALL, "data.real_fraction=0.5"), Trial.command
    sweep(*words, "data.synthetic.ratio=0.5")
    shutil.rmtree(sweep.folder / "teachers")
    shutil.rmtree(sweep.folder / "synthetic")

    def failing(trial, *rest):
        is_teacher = trial.folder.name.startswith("teacher")
        return ["train", "resume=nowhere"] if is_teacher else command(trial, *rest)

    monkeypatch.setattr(Trial, "command", failing)
    result = sweep(*words, "data.synthetic.ratio=0,0.5")
    assert ["need teacher-" in trial["error"] for trial in result["failed"]] == [True]
    assert len(result["runs"]) == 1


def test_trials_that_may_see_other_labels_have_other_teachers(sweep, taught, tmp_path):
    other = f"mix.b.root={tmp_path / 'b'}", "mix.b.train=12", "mix.b.test=2", "mix.b.size=32"
    words = "+data@mix.b=generated", *other, "mix.b.seed=5", "mix.b.real_fraction=1,0.5"
    sweep(*SMALL, *words, "data.real_fraction=0.5", "data.synthetic.ratio=0.5")
    assert [config["mix"]["b"]["real_fraction"] for config in taught] == [1, 0.5]


def test_more_unlabelled_pairs_give_a_new_set_from_the_same_teacher(sweep, taught, tmp_path):
    root, rng = tmp_path / "own", np.random.default_rng(0)

    def add(name, folders):
        for folder in folders:
            (root / folder).mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
            values = 255 * np.tri(32, dtype=np.uint8) if folder == "label" else pixels
            Image.fromarray(values).save(root / folder / f"{name}.png")

    for name in "abcdefghij":
        add(name, ["A", "B", "label"])
    words = "data=folder", f"data.root={root}", "data.unlabelled=true", "data.subject=flooding"
    for name in "yz":
        add(name, "AB")
        sweep(*words, "data.synthetic.count=3", "data.synthetic.ratio=0.5")
    assert len(taught) == len(list(sweep.folder.glob("synthetic/*"))) == 2
    assert len(list(sweep.folder.glob("teachers/teacher-*"))) == 1


def test_a_set_that_is_given_is_not_trained_once_for_each_method(cli):
    words = "data=generated", "sweep=synthetic_ratio", "seed=0", "data.synthetic.root=theirs"
    assert len(yaml.safe_load(cli("train", *words, "--cfg", "job"))["trials"]) == 2 * 4


def test_a_given_set_is_never_made_anew_even_in_the_sweep_s_own_folder(sweep):
    words = *SMALL, "data.synthetic.ratio=0.5"
    sweep(*words)
    (root,) = sweep.folder.glob("synthetic/*")
    sweep(*words, f"data.synthetic.root={root}", "data.synthetic.count=5")
    assert json.loads((root / "synthesis.json").read_text())["pairs"] == 3


def test_a_sweep_that_has_moved_goes_on_with_its_set_and_its_seeds(sweep):
    words = *SMALL, "data.synthetic.ratio=0,0.5"
    sweep(*words, "seed=0,1")
    (stopped,) = sweep.folder.glob("*ratio_0.5-seed_1-*")
    (stopped / "metrics.json").unlink()
    sweep.folder = sweep.folder.rename(sweep.folder.with_name("moved"))
    result = sweep(*words, "seed=0,1,2")
    assert [setting["seeds"] for setting in result["settings"]] == [[0, 1, 2]] * 2
    config = yaml.safe_load((sweep.folder / stopped.name / "config.yaml").read_text())
    assert config["data"]["synthetic"]["root"] == str(next(sweep.folder.glob("synthetic/*")))


def test_given_sets_are_named_only_where_they_differ(sweep, tmp_path):
    one, other = (tmp_path / (letter * 70) for letter in "ab")
    result = sweep("data.synthetic.ratio=0,0.5", f"data.synthetic.root={one}")
    assert [setting["setting"] for setting in result["settings"]] == ["ratio=0", "ratio=0.5"]
    result = sweep("data.synthetic.ratio=0,0.5", f"data.synthetic.root={one},{other}")
    assert [curve["name"] for curve in result["ratios"]] == [f"root={one}", f"root={other}"]


def write_runs(tmp_path, means):
    """Three seeds of each ratio, around its means on validation and test."""
    for (ratio, scores), seed in ((item, seed) for item in means.items() for seed in range(3)):
        run = tmp_path / "runs" / f"{ratio}-{seed}"
        for split, folder, mean in zip(
            ("val", "test"), (run, run / "evaluations/test"), scores, strict=True
        ):
            folder.mkdir(parents=True)
            summary = {"format_version": 1, "data": "d", "split": split, "split_id": split}
            summary |= {"pairs": 9, "metrics": {"mask/iou": mean + seed / 2}}
            (folder / "metrics.json").write_text(json.dumps(summary))
        config = {"format_version": 1, "seed": seed}
        config["data"] = {"synthetic": {"root": "set" if ratio else None, "ratio": ratio}}
        config["provenance"] = {"overrides": {"data.synthetic.ratio": str(ratio)}}
        (run / "config.yaml").write_text(yaml.safe_dump(config))


def test_a_pick_that_loses_to_ratio_0_or_is_scored_on_its_own_pairs_says_so(cli, tmp_path):
    write_runs(tmp_path, {0: (57, 40), 0.5: (56, 43), 1: (52, 49)})
    on_val, on_test = (
        " ".join(json.loads(cli("compare", tmp_path / "runs", *split, "--json"))["findings"])
        for split in ([], ["--split=test"])
    )
    assert "no ratio better than 0, and the best above it is 0.5" in on_test
    assert ("flatters" in on_val, "flatters" in on_test) == (True, False)


def test_validation_picks_the_ratio_whose_test_gain_is_reported(cli, tmp_path):
    write_runs(tmp_path, {0: (50, 40), 0.5: (56, 43), 1: (52, 49)})
    out = tmp_path / "out"
    result = json.loads(cli("compare", tmp_path / "runs", "--split=test", "--out", out, "--json"))
    (curve,) = result["ratios"]
    assert curve["best"] == 0.5
    assert [p["gains"]["mask/iou"]["difference"] for p in curve["points"][1:]] == [3, 9]
    assert "picks the ratio 0.5" in result["findings"][0]
    assert "Change IoU on test +3.00 (beyond seed noise)" in result["findings"][0]
    assert "best above 0: 0.5 | 43.50 ± 0.50 | +3.00" in (out / "comparison.md").read_text(
        encoding="utf-8"
    )
    assert (out / "ratios.png").exists()


@pytest.mark.slow
def test_the_sweep_trains_a_joint_model_and_a_baseline_on_one_set(cli, quick, tmp_path):
    words = ["train", *quick, "sweep=synthetic_ratio", "model=tiny,fc_siam_diff_tiny", "seed=0"]
    words += ["data.real_fraction=0.75", "data.synthetic.ratio=0,0.5", "data.synthetic.count=8"]
    words += ["data.synthetic.method=knowledge", "trainer.max_steps=2", f"run_dir={tmp_path}"]
    result = json.loads(cli(*words, "--json"))
    assert (result["failed"], [run["steps"] for run in result["runs"]]) == ([], [2] * 4)
    assert len({run["split_id"] for run in result["runs"]}) == 1
    assert len(list(tmp_path.glob("synthetic/*"))) == 1
    scored = [path.read_text() for path in tmp_path.glob("*/metrics.json")]
    assert sum("uses unlabelled pairs" in text for text in scored) == 2
    gains = {curve["name"]: len(curve["points"][1]["gains"]) for curve in result["ratios"]}
    assert gains == {"tiny": 3, "fc_siam_diff_tiny": 1}
