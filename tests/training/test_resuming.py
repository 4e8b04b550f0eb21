"""A run resumes on the data that it began with, and loses no work to a missing or damaged file."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from changewise.cli import main
from changewise.storage.checkpoint import read_checkpoint
from changewise.training.module import TrainingModule

WORDS = [
    "model=tiny", "data=folder", "data.num_workers=0", "data.batch_size=2", "loss.weights.qa=0",
    "data.augment.crop_steps=0", "model.caption.max_tokens=4", "trainer.accelerator=cpu",
    "trainer.precision=fp32", "evaluation.resamples=0",
]  # fmt: skip


@pytest.fixture(scope="module")
def stopped(write_pairs, tmp_path_factory):
    home = tmp_path_factory.mktemp("stopped")
    places = f"data.root={write_pairs(home / 'data')}", f"run_dir={home / 'run'}"
    assert main(["train", *WORDS, *places, "trainer.max_steps=1"]) == 0
    return home


@pytest.fixture
def resume(cli, stopped, tmp_path):
    """Resume a copy of the run, on a copy of its data."""
    shutil.copytree(stopped, tmp_path, dirs_exist_ok=True)
    places = f"resume={tmp_path / 'run'}", f"data.root={tmp_path / 'data'}"
    return lambda *words, status=0: cli("train", *places, *words, status=status)


def invert_a_mask(root):
    path = root / "mask" / "p1.png"
    Image.fromarray(255 - np.array(Image.open(path))).save(path)


def swap_dates(root):
    for old, new in (("before", "x"), ("after", "before"), ("x", "after")):
        (root / old).rename(root / new)


def edit_a_caption(root):
    path = root / "manifest.jsonl"
    path.write_text(path.read_text().replace("A road", "A river", 1))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (invert_a_mask, "1 pair with other masks (p1)"),
        (swap_dates, "6 pairs with other images"),
        (edit_a_caption, "1 pair with other captions (p0)"),
    ],
)
def test_changed_data_is_refused_and_named(resume, tmp_path, edit, cause):
    edit(tmp_path / "data")
    assert cause in " ".join(resume(status=2).split())


def test_an_image_that_goes_missing_costs_no_step(cli, write_pairs, tmp_path, monkeypatch):
    run, image = tmp_path / "my run", write_pairs(tmp_path / "data") / "after" / "p3.png"
    content, training_step, taken = image.read_bytes(), TrainingModule.training_step, []

    def losing(self, *arguments):
        if self.global_step == 3 and not taken.count(3):
            image.unlink()
        taken.append(self.global_step)
        return training_step(self, *arguments)

    monkeypatch.setattr(TrainingModule, "training_step", losing)
    words = [*WORDS, f"data.root={tmp_path / 'data'}", "trainer.max_steps=14"]
    words += ["data.batch_size=1", "trainer.val_every_n_steps=50"]
    message = cli("train", *words, f"run_dir={run}", status=2)
    assert shlex.quote(f"resume={run}") in message
    assert read_checkpoint(run / "checkpoints" / "last.ckpt")["global_step"] == len(taken) > 3

    assert "data.skip_problems=true" in cli("train", f"resume={run}", status=2)
    without = shutil.copytree(run, tmp_path / "without")
    result = json.loads(cli("train", f"resume={without}", "data.skip_problems=true", "--json"))
    assert (result["steps"], result["split_sizes"]["train"]) == (14, 5)
    image.write_bytes(content)
    result = json.loads(cli("train", f"resume={run}", "--json"))
    assert (result["steps"], result["split_sizes"]["train"]) == (14, 6)


def test_no_pair_changes_sides_when_one_is_left_out(cli, write_pairs, tmp_path):
    root, run = write_pairs(tmp_path / "data", ["train"] * 10), tmp_path / "run"
    words = [*WORDS, f"data.root={root}", "data.val_fraction=0.3", "data.test_fraction=0"]
    cli("train", *words, "trainer.max_steps=1", f"run_dir={run}")

    def validated():
        lines = (run / "predictions.jsonl").read_text().splitlines()[1:]
        return {json.loads(line)["id"] for line in lines}

    lost, *rest = sorted(validated())
    (root / "before" / f"{lost}.png").unlink()
    cli("train", f"resume={run}", "data.skip_problems=true", "trainer.max_steps=2")
    assert sorted(validated()) == rest


def test_no_pair_that_was_met_takes_a_lost_one_s_place_in_test(cli, write_pairs, tmp_path):
    root, run = write_pairs(tmp_path / "data", ["train"] * 10), tmp_path / "run"
    words = [*WORDS, f"data.root={root}", "data.val_fraction=0.3", "data.test_fraction=0.3"]
    cli("train", *words, "trainer.max_steps=1", f"run_dir={run}")
    cli("evaluate", run, f"out={tmp_path / 'out'}")
    lost = json.loads((tmp_path / "out" / "predictions.jsonl").read_text().splitlines()[1])["id"]
    (root / "before" / f"{lost}.png").unlink()
    result = json.loads(cli("evaluate", run, "data.skip_problems=true", "--json"))
    assert (result["pairs"], result["overlap"]) == (2, {"train": 0, "val": 0})


def test_damaged_best_weights_are_noticed_before_any_step(resume, tmp_path):
    weights = tmp_path / "run" / "model" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:999])
    assert "Or delete" in resume("trainer.max_steps=2", status=2)
    assert read_checkpoint(tmp_path / "run" / "checkpoints" / "last.ckpt")["global_step"] == 1
    shutil.rmtree(weights.parent)
    assert json.loads(resume("trainer.max_steps=2", "--json"))["best_step"] > 0


def test_a_checkpoint_with_a_hole_is_refused(resume, tmp_path):
    path = tmp_path / "run" / "checkpoints" / "last.ckpt"
    tensor = read_checkpoint(path)["state_dict"]["mask_head.classify.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(tensor, bytes(len(tensor))))
    assert "it is damaged" in resume(status=2)


def test_what_a_killed_save_has_left_is_removed(resume, tmp_path):
    left = [tmp_path / "run" / f"{x}.4242.partial" for x in ("checkpoints/.last.ckpt", ".log.csv")]
    for path in left:
        path.touch()
    resume()
    assert not any(path.exists() for path in left)
