import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from changewise.metrics.results import Result, Results, write_results


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in (("p", [1, 1, 0, 0]), ("t", [1, 0, 0, 255])):
        (tmp_path / name).mkdir()
        Image.fromarray(np.uint8([values])).save(tmp_path / name / "a.png")
    (tmp_path / "said.json").write_text(json.dumps({"1": "yes", "2": "a road"}))
    for name, missed in (("good", 1), ("poor", 5)):
        counts = [np.array([[50, 0], [missed, 10 + n - missed]]) for n in range(8)]
        items = [Result(str(n), str(n), confusion=matrix) for n, matrix in enumerate(counts)]
        write_results(tmp_path / name / "predictions.jsonl", Results(items))
    return tmp_path


def test_no_command_needs_torch(files):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "huggingface_hub"]))
from changewise.cli import main
for words in sys.argv[1:]:
    assert main(["score", *words.split(), "--out", "out"]) == 0, words
"""
    commands = ["masks p p", "captions said.json said.json --no-meteor"]
    commands += ["answers said.json said.json", "saved good", "saved good poor"]
    done = subprocess.run([sys.executable, "-c", script, *commands], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {".json", ".md", ".csv", ".tex"} <= {file.suffix for file in (files / "out").iterdir()}


def test_masks_take_the_label_settings_of_training(files, cli):
    result = json.loads(cli("score", "masks", "p", "t", "--json", "data.labels.ignore=255"))
    assert result["metrics"]["mask/iou"] == 50
    assert "no effect" in cli("score", "masks", "p", "t", "data.crop=64", status=2)


def test_captions_say_why_meteor_is_absent(files, cli):
    result = json.loads(cli("score", "captions", "said.json", "said.json", "--json"))
    assert (result["metrics"]["caption/rouge_l"], result["metrics"]["caption/meteor"]) == (
        100,
        None,
    )
    assert any("[meteor]" in note for note in result["notes"])


def test_a_comparison_marks_the_clear_differences(files, cli):
    found = json.loads(cli("score", "saved", "good", "poor", "--json"))["differences"]
    assert [found[f"mask/{key}"]["excludes_zero"] for key in ("f1", "precision")] == [True, False]
    lines = cli("score", "saved", "good", "poor").splitlines()
    marked = {line.split()[0] for line in lines if line.rstrip().endswith("*")}
    assert "mask/f1" in marked
    assert "mask/precision" not in marked


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("BIT", [93.207, 94.551, 93.874, 88.455, 92.861]),
        ("ChangeFormerV6", [91.264, 90.399, 90.830, 83.200, 89.597]),
        ("SiamUnet_diff", [89.808, 93.539, 91.635, 84.562, 90.395]),
    ],
)
def test_published_masks(real_data, cli, model, expected):
    root = real_data / "levir-cd-samples"
    words = "score", "masks", root / f"predict_CD_{model}", root / "label"
    assert "val_27_0000_0256" in cli(*words, status=2)
    metrics = json.loads(cli(*words, "--allow-missing", "--json"))["metrics"]
    found = [metrics[f"mask/{key}"] for key in ("precision", "recall", "f1", "iou", "miou")]
    assert found == pytest.approx(expected, abs=0.001)


@pytest.mark.real_data
def test_published_captions(real_data, cli, with_meteor, tmp_path):
    published, stock = real_data / "caption-outputs/promptcc.json", tmp_path / "stock.json"
    ids = json.loads(published.read_bytes())
    stock.write_text(json.dumps(dict.fromkeys(ids, "the scene is the same as before")))
    keys = "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider_d", "meteor"
    for file, expected in (
        (published, [87.164, 79.393, 72.162, 66.203, 77.069, 140.980, 42.073]),
        (stock, [64.564, 56.618, 53.161, 51.491, 60.596, 101.930, 27.773]),
    ):
        references = real_data / "levir-cc/LevirCCcaptions.json"
        metrics = json.loads(cli("score", "captions", file, references, "--json"))["metrics"]
        assert [metrics[f"caption/{key}"] for key in keys] == pytest.approx(expected, abs=0.001)
