"""Writing generated scenes to disk: layout, repeatability, safety and resumption."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules.generated import GENERATOR_VERSION, MARKER, folder, write_scenes
from changewise.data_modules.generated.scene import make_scene
from changewise.data_modules.manifests.table import read_manifest
from changewise.data_modules.readers.jl1 import read_generated
from changewise.errors import ChangewiseError
from changewise.records import TASKS

SETTINGS = {"train": 4, "test": 2, "size": 48, "seed": 0}


def contents(root):
    files = [path for path in root.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    root = tmp_path_factory.mktemp("complete")
    write_scenes(root, **SETTINGS)
    return root


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    def stop_at_test(seed, split, index, size):
        if split == "test":
            raise KeyboardInterrupt
        return make_scene(seed, split, index, size)

    with monkeypatch.context() as patch:
        patch.setattr(folder, "make_scene", stop_at_test)
        with pytest.raises(KeyboardInterrupt):
            write_scenes(tmp_path, **SETTINGS)
    return tmp_path


def test_the_folder_has_the_layout_of_jl1(complete):
    pairs = [(s, f"image_{n + 1}.png") for s in ("train", "test") for n in range(SETTINGS[s])]
    images = {f"{split}/{part}/{name}" for split, name in pairs for part in ("A", "B", "label")}
    files = contents(complete)
    assert set(files) == images | {"captions.json", "questions.json", "manifest.jsonl", MARKER}
    versions = {"format_version": 1, "generator_version": GENERATOR_VERSION}
    assert json.loads(files[MARKER]) == versions | SETTINGS
    for name in ("captions.json", "questions.json"):
        assert [(entry["split"], entry["image"]) for entry in json.loads(files[name])] == pairs


def test_the_files_hold_the_scene(complete):
    scene = make_scene(0, "test", 2, 48)
    for part, pixels in zip(("A", "B", "label"), [*scene.images(), scene.mask * 255], strict=True):
        with Image.open(complete / "test" / part / "image_2.png") as image:
            np.testing.assert_array_equal(image, pixels)
    entry = {"split": "test", "image": "image_2.png", "origin": "rule"}
    files = contents(complete)
    assert json.loads(files["captions.json"])[-1] == entry | {"captions": scene.captions}
    assert json.loads(files["questions.json"])[-1] == entry | {"qa": scene.questions}


def test_the_manifest_says_the_same_and_is_not_more_text(complete):
    corpus = read_generated(complete, TASKS)
    assert read_manifest(complete / "manifest.jsonl").splits == corpus.splits
    assert not corpus.problems


def test_a_scene_depends_on_seed_and_split_but_not_on_the_counts(complete, tmp_path):
    write_scenes(tmp_path / "fewer", **SETTINGS | {"train": 1})
    write_scenes(tmp_path / "reseeded", **SETTINGS | {"seed": 1})
    files, name = contents(complete), "test/A/image_1.png"
    assert contents(tmp_path / "fewer")[name] == files[name]
    assert contents(tmp_path / "reseeded")[name] != files[name] != files["train/A/image_1.png"]


def test_a_complete_folder_is_not_written_again(complete, monkeypatch):
    monkeypatch.delattr(folder, "make_scene")
    write_scenes(complete, **SETTINGS)


def test_an_interrupted_folder_is_finished(interrupted, complete):
    assert not (interrupted / MARKER).exists()
    cut_off = interrupted / "train/B/image_4.png"
    cut_off.write_bytes(cut_off.read_bytes()[:100])
    write_scenes(interrupted, **SETTINGS)
    assert contents(interrupted) == contents(complete)


@pytest.mark.parametrize("state", ["complete", "interrupted"])
def test_scenes_of_other_settings_are_left_alone(state, request):
    root = request.getfixturevalue(state)
    before = contents(root)
    with pytest.raises(ChangewiseError, match=r"size is 48, not 64.*data\.root"):
        write_scenes(root, **SETTINGS | {"size": 64})
    assert contents(root) == before


@pytest.mark.parametrize("name", ["notes.txt", "train/A/image_1.png"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(b"mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ChangewiseError, match="not generated scenes"):
        write_scenes(tmp_path, **SETTINGS)
    assert set(tmp_path.rglob("*")) == before
    assert contents(tmp_path) == {name: b"mine"}


def test_bad_settings_and_roots_get_a_message(tmp_path):
    with pytest.raises(ChangewiseError, match="size=8"):
        write_scenes(tmp_path, **SETTINGS | {"size": 8})
    (tmp_path / "file").touch()
    with pytest.raises(ChangewiseError, match="writable folder"):
        write_scenes(tmp_path / "file", **SETTINGS)


def test_two_processes_may_start_together(tmp_path, complete):
    script = (
        "import pathlib, sys; from changewise.data_modules.generated import write_scenes; "
        f"write_scenes(pathlib.Path(sys.argv[1]), **{SETTINGS})"
    )
    command = [sys.executable, "-c", script, str(tmp_path / "shared")]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait(timeout=60) for process in processes] == [0, 0]
    assert contents(tmp_path / "shared") == contents(complete)
