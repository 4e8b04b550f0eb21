"""A vision-language model as the planner of synthetic change."""

import json

import numpy as np
import pytest
from PIL import Image

from changewise.language.facts import mask_facts

CHANGE = {"kind": "flooding", "place": "bottom left", "description": "brown water"}


@pytest.fixture
def synthesize(cli, server, tmp_path):
    rng, mask = np.random.default_rng(0), np.zeros((48, 48), np.uint8)
    mask[20:30, 20:30] = 255
    for number in range(12):
        images = [*rng.integers(256, size=(2, 48, 48, 3), dtype=np.uint8), mask]
        for folder, values in zip(("A", "B", "label"), images, strict=True):
            (tmp_path / "real" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / "real" / folder / f"p{number}.png")
    words = ["synthesize", tmp_path / "real", "data.subject=flooding", "--out", tmp_path / "out"]
    words += ["--planner", "vlm", "--planner-endpoint", server.url, "--concurrency", 1, "--json"]
    return lambda count, status=0: cli(*words, "--count", count, status=status)


def provenance(tmp_path):
    return list(map(json.loads, (tmp_path / "out" / "provenance.jsonl").read_text().splitlines()))


def test_every_change_goes_where_the_model_says(synthesize, server, tmp_path):
    server.script = [{"changes": [CHANGE | {"kind": "lava"}]}]
    server.answer = lambda _: {"changes": [CHANGE]}
    synthesize(4)
    lines = provenance(tmp_path)
    assert [line["planner"] for line in lines] == ["model"] * 4
    assert "data:image/png" in json.dumps(server.bodies[0])
    assert server.bodies[0]["max_tokens"] > 4000, "reasoning counts towards the limit"
    for line in lines:
        mask = np.asarray(Image.open(tmp_path / "out" / "label" / f"{line['id']}.png")) > 0
        mask[20:30, 20:30] = False  # the background's own change
        assert mask_facts(mask).place == "bottom left"
        assert line["changes"][0]["description"] == "brown water"


def test_a_model_that_never_plans_is_given_up(synthesize):
    assert "vlm gave no plan" in synthesize(2, status=2)


def test_a_failed_request_stops_the_set_and_the_same_command_goes_on(synthesize, server, tmp_path):
    server.script = [{"changes": [CHANGE]}, (413, "too large")]
    server.answer = lambda _: {"changes": [CHANGE]}
    assert "HTTP 413" in synthesize(3, status=2)
    (path := tmp_path / "out" / "provenance.jsonl").write_text(
        path.read_text().replace('"planner": "model"', '"planner": "statistics"')
    )
    synthesize(3)
    assert [line["planner"] for line in provenance(tmp_path)] == ["model"] * 3
