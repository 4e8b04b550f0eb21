"""A result is reused only for the same config, the same data and the same code."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from changewise.cli import main
from changewise.sweeps import entries
from changewise.sweeps import run as sweeps

MODEL = """
from changewise.models.architectures.fc_siam_diff import Config, Model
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

    def run_tasks(tasks, launch, parallel, on_end):
        for task in tasks:
            done.append(task.words[0])
            on_end(task, main(task.words) and "It failed.")

    for module in (sweeps, entries):
        monkeypatch.setattr(module, "run_tasks", run_tasks)
    (tmp_path / "changewise_reused.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield done
    sys.modules.pop("changewise_reused", None)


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
