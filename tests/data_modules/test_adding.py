"""The examples of docs/extending.md, run as written, and the slips that a new reader makes."""

import json
import re
import shlex
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules import corpus
from changewise.errors import ChangewiseError
from changewise.records import Corpus, Pair

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
SHORT = [
    "model=tiny", "model.caption.max_tokens=4", "model.qa.max_tokens=4", "data.num_workers=0",
    "trainer.max_steps=1", "trainer.accelerator=cpu", "trainer.precision=fp32",
    "evaluation.resamples=0",
]  # fmt: skip


def expand(pattern):
    return map("".join, product(*(part.split(",") for part in re.split("[{}]", pattern))))


def write_data(paths):
    rng = np.random.default_rng(0)
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".txt":
            path.write_text("A road appears.\n")
            continue
        image = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
        if re.search("delta|change", str(path)):
            image[:] = 0
            image[:8] = (255, 0, 0)
            image[-4:, :, 2] = 255 * ("delta" in path.parts)
            image = np.rot90(image, rng.integers(4))
        Image.fromarray(image).save(path)


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Do what a section says, in an empty folder. Gives each command's result."""
    monkeypatch.chdir(tmp_path)

    def follow(heading):
        section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
        tree, source, commands = re.findall(r"(?s)```\w+\n(.*?)```", section)
        write_data(path for line in tree.split() for path in expand(line))
        file = Path(source.partition("\n")[0].removeprefix("# "))
        file.parent.mkdir(parents=True)
        file.write_text(source)
        for line in commands.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line)
            if program == "export":
                name, folder = words[0].split("=")
                if name == "PYTHONPATH":
                    monkeypatch.syspath_prepend(folder)
                monkeypatch.setenv(name, folder)
            else:
                yield json.loads(cli(*words, *SHORT * (words[0] == "train"), "--json"))

    yield follow
    sys.modules.pop("changewise_yearly", None)


def test_one_yaml_file_adds_a_layout(follow):
    checked, trained, scored = follow("A dataset in one YAML file")
    assert (checked["pairs"], checked["scenes"]) == (9, 5)
    assert "--config-dir=mine data=harbour" in checked["train_command"]
    assert (trained["split"], scored["data"], scored["pairs"]) == ("val", "harbour", 1)
    assert {"mask/class/built/iou", "mask/class/removed/iou"} <= scored["metrics"].keys()


def test_one_module_adds_a_layout(follow):
    checked, _, scored = follow("A dataset in one module")
    assert (checked["pairs"], checked["scenes"], checked["captions"]) == (4, 3, 4)
    assert (checked["change_ratio"], checked["problems"]) == (0.25, [])
    assert (scored["data"], scored["pairs"]) == ("yearly", 1)
    assert scored["metrics"]["caption/rouge_l"] is not None


def test_a_reader_s_slips_are_named(monkeypatch):
    def read(**splits):
        reader = SimpleNamespace(read=lambda *_: Corpus("mine", splits))
        monkeypatch.setattr(corpus, "find_reader", lambda _: reader)
        return corpus.read_corpus(SimpleNamespace(reader="mine", root="there"), ()).problems

    one, two = (Pair(name, name, Path("a"), Path("b")) for name in "12")
    assert not read(train=[one], test=[two], test_north=[two])
    assert [(p.kind, p.pairs) for p in read(train=[one, two], test=[one])] == [
        ("duplicate_id", ("1",))
    ]
    for name in ("holdout", "validation", "testing"):
        assert [p.kind for p in read(train=[one], **{name: [two]})] == ["unknown_split"]
    slips = {"before": "a.png", "captions": ["A road."], "window": (0, 0, 8, 8), "id": 7}
    for (field, value), kind in zip(
        slips.items(), ("Path", "Caption", "Window", "str"), strict=True
    ):
        with pytest.raises(ChangewiseError, match=f"data.reader=mine gives .* not a {kind}"):
            read(train=[replace(one, **{field: value})])
    with pytest.raises(ChangewiseError, match="finds no pairs in there"):
        read(train=[])
