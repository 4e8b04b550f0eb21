"""A result is reused only for the same config, the same data and the same code."""

import json
import shutil
import sys

import numpy as np
import pytest
import yaml
from PIL import Image

from changewise.cli import main
from changewise.sweeps import run as sweeps
from changewise.sweeps.comparison import splits

MODEL = """
from changewise.models.architectures.fc_siam_diff import Model
from changewise.models.configs.baselines import FCSiamDiffConfig as Config
"""
CALLBACK = """
import pytorch_lightning

class Mark(pytorch_lightning.Callback):
    def on_train_end(self, trainer, module):
        open(f"{trainer.default_root_dir}/marked", "w").close()
"""
WORDS = [
    "model=fc_siam_diff_tiny", "model.architecture=reused", "data=folder", "data.num_workers=0",
    "trainer.max_steps=1", "trainer.accelerator=cpu", "trainer.precision=fp32",
    "evaluation.resamples=0",
]  # fmt: skip


@pytest.fixture
def commands(monkeypatch, tmp_path, no_plots):
    """Runs a sweep's commands in this process, and lists them."""
    done = []

    def run_tasks(tasks, launch, parallel):
        for task in tasks:
            done.append(task.words[0])
            yield task, main(task.words) and "It failed."

    for module in (sweeps, splits):
        monkeypatch.setattr(module, "run_tasks", run_tasks)
    (tmp_path / "changewise_reused.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield done
    for name in ("changewise_reused", "marking"):
        sys.modules.pop(name, None)


def last_json(printed):
    return json.loads(printed[printed.rindex("\n{") if "\n{" in printed else 0 :])


def invert(root, *numbers):
    for path in (root / "mask" / f"p{number}.png" for number in numbers):
        Image.fromarray(255 - np.array(Image.open(path))).save(path)


def test_a_sweep_follows_its_data_and_its_code(cli, commands, write_pairs, tmp_path):
    root, folder = write_pairs(tmp_path / "data"), tmp_path / "sweep"

    def sweep(root, seeds="0"):
        commands.clear()
        words = [*WORDS, f"data.root={root}", f"seed={seeds}", f"run_dir={folder}", "--json"]
        return last_json(cli("train", "-m", *words))

    first = sweep(root)["runs"]
    root = root.rename(tmp_path / "moved")
    assert (sweep(root)["runs"], commands) == (first, [])
    assert [s["seeds"] for s in sweep(root, "0,1")["settings"]] == [[0, 1]]

    invert(root, 0)
    assert sweep(root)["runs"][0]["path"] != first[0]["path"]
    assert commands == ["train"]
    together = last_json(cli("compare", *folder.glob("*-*/"), "--json"))
    assert sorted(sorted(s["seeds"]) for s in together["settings"]) == [[0], [0, 1]]
    invert(root, 0)
    assert (sweep(root)["runs"], commands) == (first, [])

    image = (root / "after" / "p1.png").rename(tmp_path / "lost.png")
    assert "p1.png" in cli(
        "train", "-m", *WORDS, f"data.root={root}", f"run_dir={folder}", status=2
    )
    assert last_json(cli("compare", folder, "--json"))["runs"] == first
    image.rename(root / "after" / "p1.png")

    (tmp_path / "changewise_reused.py").write_text(f"{MODEL}# An edit.\n")
    assert sweep(root)["runs"][0]["path"] != first[0]["path"]
    assert commands == ["train"]


def test_test_scores_follow_the_test_labels(cli, commands, write_pairs, tmp_path):
    root, run = write_pairs(tmp_path / "data"), tmp_path / "run"
    cli("train", *WORDS, f"data.root={root}", f"run_dir={run}")

    def compared():
        return last_json(cli("compare", run, "--split", "test", "--json"))

    def accuracy():
        return compared()["runs"][0]["metrics"]["mask/accuracy"]

    first = accuracy()
    assert (accuracy(), commands) == (first, ["evaluate"])
    assert abs(first - 50) > 1
    invert(root, 8, 9)
    assert accuracy() == pytest.approx(100 - first)

    Image.new("L", (5, 5)).save(root / "mask" / "p9.png")
    assert "No run could be scored" in cli("compare", run, "--split", "test", status=2)
    shutil.rmtree(root)
    assert "saved scores" in " ".join(compared()["notes"])
    assert commands == ["evaluate"] * 3


def test_each_augmentation_of_a_sweep_takes_effect(cli, commands, write_pairs, tmp_path):
    kinds = (f"[{{_target_:albumentations.{kind},p:1}}]" for kind in ("GaussianBlur", "InvertImg"))
    words = [*WORDS, f"data.root={write_pairs(tmp_path / 'data')}", "data.augment.crop_steps=0"]
    words += [f"data.augment.extra=[],{','.join(kinds)}", f"run_dir={tmp_path / 'sweep'}"]
    result = last_json(cli("train", "-m", *words, "--json"))
    assert len({run["weights_id"] for run in result["runs"]}) == len(result["settings"]) == 3


def test_a_trial_s_targets_are_those_of_the_command(cli, commands, write_pairs, tmp_path):
    (tmp_path / "marking.py").write_text(CALLBACK)
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "marked.yaml").write_text(
        "# @package _global_\ncallbacks: {mark: {_target_: marking.Mark}}"
    )
    folder = tmp_path / "sweep"
    words = ["train", "-m", *WORDS, f"data.root={write_pairs(tmp_path / 'data')}"]
    words += ["experiment=marked", "--config-dir", tmp_path, f"run_dir={folder}"]
    cli(*words)
    (marked,) = folder.glob("*/marked")
    cli(*words)
    for _ in range(2):
        cli("compare", folder, "--split", "test")
    assert commands == ["train", "evaluate"]

    # The trial is unfinished, and its folder names another class.
    (marked.parent / "metrics.json").unlink()
    config = yaml.safe_load((stored := marked.parent / "config.yaml").read_text())
    other = "pytorch_lightning.callbacks.Timer"
    config["callbacks"]["mark"]["_target_"] = other
    config["provenance"]["overrides"]["+callbacks.mark._target_"] = other
    stored.write_text(yaml.safe_dump(config))
    assert "no code is run on a stored file's word" in cli(*words, status=2)

    (tmp_path / "marking.py").write_text(f"{CALLBACK}# An edit.\n")
    cli(*words)
    assert len(list(folder.glob("*/marked"))) == 2


def test_a_module_that_a_target_names_counts_as_code_but_for_a_logger(tmp_path, monkeypatch):
    from changewise.evaluation.code import code_id

    monkeypatch.syspath_prepend(tmp_path)
    target, ids = {"_target_": "named.inner.Class"}, []
    for text in ("raise ValueError(1)", "raise ValueError(2)"):
        (tmp_path / "named.py").write_text(text)
        ids.append(code_id({"data": {"augment": {"extra": [target]}}}))
        assert code_id({"logger": {"own": target}}) == code_id({})
    assert ids[0] != ids[1]


def test_every_file_of_a_user_s_package_counts_as_code(tmp_path, monkeypatch):
    from changewise.evaluation import code

    (deep := tmp_path / "changewise_whole" / "deep").mkdir(parents=True)
    (deep.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    ids = {code.code_id({})}
    for text in ("a = 1", "a = 2"):
        (deep / "part.py").write_text(text)
        ids.add(code.code_id({"data": {"reader": "whole"}}))
    assert len(ids) == 3
