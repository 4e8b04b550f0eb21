import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from changewise.data_modules.checks.check import check as check_config
from changewise.data_modules.checks.contact_sheet import contact_sheet
from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.generated import write_scenes
from changewise.reports.pictures import TRUE_CHANGE


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    root = tmp_path_factory.mktemp("pristine") / "jl1"
    write_scenes(root, train=6, test=3, size=48, seed=0)
    return root


@pytest.fixture
def root(pristine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(pristine, tmp_path / "jl1"))


@pytest.fixture
def check(cli):
    def check(*words, status=0):
        cli("data", "check", *words, "--json", status=status)
        return json.loads(cli.printed.out)

    return check


def kinds(result, serious=True):
    return {p["kind"]: p["pairs"] for p in result["problems"] if p["serious"] == serious}


def masks(root):
    return sorted(root.glob("*/label/*.png"))


def test_sound_data_is_described_and_left_untouched(root, check):
    files = set(root.rglob("*"))
    result = check(root)
    truth = np.mean([np.asarray(Image.open(path)) > 0 for path in masks(root)])
    assert (result["layout"], result["pairs"], result["problems"]) == ("jl1", 9, [])
    assert result["change_ratio"] == pytest.approx(truth)
    assert result["splits"]["test"]["pairs"] == 3
    assert sum(result["change_areas"].values()) == 9
    assert sum(result["caption_words"]["lengths"].values()) == result["captions"] > 0
    assert sum(result["question_types"].values()) == result["questions"] > 0
    assert "loss.weights" not in result["train_command"]
    assert json.loads(Path("runs/checks/jl1/check.json").read_text()) == result
    assert set(root.rglob("*")) == files

    again = check("runs/checks/jl1/manifest.jsonl")
    assert again["layout"] == "folder"
    assert again["splits"] == result["splits"]


def test_a_small_held_out_split_is_pointed_out(root, check):
    (note,) = (note for note in check(root)["notes"] if "aside" in note)
    assert "1 for val" in note
    assert "raise data.val_fraction" in note


def test_the_contact_sheet_paints_change_in_colour(root, configure):
    sheet = contact_sheet(check_config(configure("data=jl1", f"data.root={root}").data))
    most_changed = sheet["Sample pairs"][-1].panels["mask"]
    assert set(map(tuple, most_changed.reshape(-1, 3))) == {(0, 0, 0), TRUE_CHANGE}


def test_a_value_with_two_classes_is_blamed_on_the_setting(root, check):
    (problem,) = check(root, "data.labels.classes={same:0,new:[0,255]}", status=2)["problems"]
    assert problem["message"] == "data.labels lists 0 twice. Remove one."


def test_every_problem_is_listed_in_one_go(root, check, cli):
    cut = root / "train/A/image_1.png"
    cut.write_bytes(cut.read_bytes()[:2000])
    Image.new("RGB", (48, 40)).save(root / "train/B/image_2.png")
    (root / "train/A/image_3.png").write_text("not an image")
    (root / "test/A/image_1.png").unlink()
    Image.open(root / "train/A/image_4.png").save(root / "test/A/image_1.jpg", quality=80)
    assert kinds(check(root, status=2)) == {
        "undecodable_file": ["train/image_1"],
        "size_mismatch": ["train/image_2"],
        "unreadable_file": ["train/image_3"],
        "leakage": ["train/image_4"],
    }
    assert "4 serious problems" in cli.printed.err
    assert "is nearly the same as test/image_1" in Path("runs/checks/jl1/report.html").read_text()


def test_masks_without_annotation_files_are_still_checked(root, check, cli):
    for name in ("captions.json", "questions.json", "generated.json", "manifest.jsonl"):
        (root / name).unlink(missing_ok=True)
    result = check(root)
    assert result["pairs"] == 9
    assert "missing_text" in kinds(result, serious=False)
    assert result["train_command"].endswith("loss.weights.caption=0 loss.weights.qa=0")
    cli(*shlex.split(result["train_command"])[1:], "--cfg", "job")


def test_text_without_masks_is_still_checked(root, check):
    for split in ("train", "test"):
        shutil.rmtree(root / split / "label")
    result = check(root, "data=jl1")
    assert (result["pairs"], result["change_ratio"]) == (9, None)
    assert result["train_command"].endswith("loss.weights.mask=0")


def test_a_broken_annotation_file_is_serious(root, check):
    (root / "captions.json").write_text('[{"image": "image_1.png", "captions": ["cut o')
    result = check(root, status=2)
    assert result["pairs"] == 9
    assert list(kinds(result)) == ["unreadable_labels"]


def test_unclear_masks_hide_no_other_problem_and_an_override_settles_them(root, check):
    for path in masks(root):
        Image.fromarray(np.tile(np.uint8([0, 0, 1, 255]), (48, 12))).save(path)
    assert check(root, "data.labels.ignore=255")["change_ratio"] == pytest.approx(1 / 3)
    classes = check(root, "data.labels.classes={same:0,road:1,house:255}")["classes"]
    assert classes == {"road": 0.5, "house": 0.5}
    shutil.copy(root / "train/A/image_1.png", root / "test/B/image_2.png")
    assert kinds(check(root, status=2)).keys() == {"mask_encoding", "leakage"}


def test_empty_masks_are_serious_and_inverted_ones_a_remark(root, check):
    for path in masks(root):
        ImageOps.invert(Image.open(path)).save(path)
    assert "inverted_masks" in kinds(check(root), serious=False)
    for path in masks(root):
        Image.new("L", (48, 48)).save(path)
    assert list(kinds(check(root, status=2))) == ["no_change"]


def manifest(root, *entries):
    rows = []
    for number, (share, extra) in enumerate(entries, start=1):
        mask = np.zeros((48, 48), np.uint8)
        mask[: round(48 * share)] = 255
        Image.fromarray(mask).save(root / f"train/label/image_{number}.png")
        parts = {"before": "A", "after": "B", "mask": "label"}
        files = {key: f"train/{part}/image_{number}.png" for key, part in parts.items()}
        rows.append({"id": f"p{number}", **files, **extra})
    (root / "pairs.json").write_text(json.dumps(rows))
    return root / "pairs.json"


def test_captions_that_contradict_their_mask_are_listed(root, check):
    said = [
        (0.2, "the two scenes seem identical"),
        (0.0, "A road is built."),
        (0.0, "There is no difference."),
        (0.2, "A road is built, with no change in the fields."),
    ]
    result = check(manifest(root, *((share, {"captions": [text]}) for share, text in said)))
    assert kinds(result, serious=False) == {
        "caption_denies_change": ["p1"],
        "caption_claims_change": ["p2"],
    }


def test_a_scene_in_two_splits_is_serious(root, check):
    entries = [(0.2, {"scene": "town", "split": split}) for split in ("train", "test")]
    assert kinds(check(manifest(root, *entries), status=2)) == {"shared_scene": ["p1"]}


def test_a_subset_of_a_published_set_passes_and_half_a_pair_does_not(root, check, configure):
    listed = [
        {"split": "train", "filename": f"image_{n}.png", "sentences": [{"raw": "A road is built."}]}
        for n in range(1, 10)
    ]
    shutil.copytree(root / "train", "levir/images/train", ignore=shutil.ignore_patterns("label"))
    Path("levir/LevirCCcaptions.json").write_text(json.dumps({"images": listed}))
    result = check("levir")
    assert (result["layout"], list(kinds(result, serious=False))) == ("levir_cc", ["absent_pair"])
    dataset = load_dataset(configure(*shlex.split(result["train_command"])[2:]).data, ["caption"])
    assert sum(map(len, dataset.splits.values())) == 6
    assert "lacks both images of 3 of its 9 pairs" in dataset.notes[0]
    Path("levir/images/train/B/image_1.png").unlink()
    assert kinds(check("levir", status=2)) == {"missing_file": ["train/image_1"]}


def test_data_that_cannot_be_trained_on_gets_no_train_command(root, check):
    result = check(manifest(root, (0.2, {"split": "test"})))
    assert result["train_command"] is None
    assert "can only be scored" in result["notes"][-1]


def test_users_text_stays_text(root, cli):
    text = "<script>alert(1)</script> [bold]x[/]"
    asked = [{"text": text, "answer": text, "kind": text}]
    cli(
        "data", "check", manifest(root, (0.2, {"id": text, "captions": [text], "questions": asked}))
    )
    page = Path("runs/checks/pairs/report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize("exists", [True, False])
def test_a_refusal_is_still_one_json_object(tmp_path, check, exists):
    result = check(tmp_path if exists else tmp_path / "typo", status=2)
    assert (result["pairs"], result["change_ratio"], result["format_version"]) == (0, None, 1)
    assert str(tmp_path) in result["problems"][0]["message"]


def test_nothing_is_written_into_the_data(root, cli, check, monkeypatch, tmp_path):
    assert "--out" in cli("data", "check", root, "--out", root / "report", status=2)
    monkeypatch.chdir(root)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert Path(check(".")["report"]).is_file()
    assert not (root / "runs").exists()


def test_the_check_needs_no_torch(root):
    code = (
        "import sys; from changewise.cli import main; "
        "sys.exit(main(['data', 'check', 'jl1']) or 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Train with: changewise train data=jl1" in done.stdout
