import json
import re

import numpy as np
import pytest
from PIL import Image

from changewise.evaluation.saved_masks import write_masks


@pytest.fixture
def scenes(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 2), ("test", 2)):
        for folder in ("A", "B", "label"):
            (place := tmp_path / "scenes" / split / folder).mkdir(parents=True)
            for number in range(count):
                values = rng.integers(256, size=(50, 70, 3), dtype=np.uint8)
                mask = 255 * (values[..., 0] > 200).astype(np.uint8)
                Image.fromarray(mask if folder == "label" else values).save(
                    place / f"{split}{number}.png"
                )
    return tmp_path / "scenes"


def test_saved_masks_of_tiled_pairs_score_as_the_evaluation_did(
    cli, finished_run, scenes, tmp_path
):
    data = "data=folder", f"data.root={scenes}", "data.crop=32", "data.subject=null"
    words = "evaluation.threshold=0.12", "save_masks=true", f"out={tmp_path / 'out'}"
    printed = cli("evaluate", finished_run, *data, *words)
    own = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert own["tiles"] > own["pairs"] == 2
    folders = tmp_path / "out" / "masks", scenes / "test" / "label"
    again = json.loads(cli("score", "masks", *folders, "--json"))["metrics"]
    assert 0 < own["metrics"]["mask/recall"] < 100
    for key in ("mask/precision", "mask/recall"):
        assert again[key] == pytest.approx(own["metrics"][key])
    share = np.mean([np.asarray(Image.open(path)) > 0 for path in folders[1].iterdir()])
    assert re.search(
        rf"Change F1 +{again['mask/f1']:.2f} +{200 * share / (1 + share):.2f}", printed
    )
    assert "Precision" not in printed


def test_masks_stay_only_beside_their_own_scores(tmp_path):
    def saved(names, weights):
        maps = dict.fromkeys(names, np.ones((2, 2, 1), np.uint8))
        write_masks(tmp_path, maps, {"weights_id": weights})
        return sorted(path.stem for path in tmp_path.glob("masks/*.png"))

    assert saved(["a", "b"], "old") == saved([], "old") == ["a", "b"]
    assert saved(["c"], "old") == ["c"]
    assert saved([], "new") == []


def test_masks_never_replace_labels(cli, finished_run, tmp_path):
    (tmp_path / "masks").mkdir()
    (label := tmp_path / "masks" / "a.png").touch()
    words = "save_masks=true", f"out={tmp_path}"
    assert "no evaluation wrote" in cli("evaluate", finished_run, *words, status=2)
    write_masks(tmp_path, {}, {})
    assert label.exists()
