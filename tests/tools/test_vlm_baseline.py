import base64
import json
import re

import pytest

from changewise.data_modules.files.images import for_display
from changewise.data_modules.mixture import load_mixture
from changewise.metrics.results import read_results
from changewise.records import TASKS
from changewise.tools.chat import Image


@pytest.fixture
def vlm(cli, server, quick, tmp_path):
    def vlm(*flags, status=0):
        data = [word for word in quick if word.startswith("data")]
        model = "--captioner", "v", "--captioner-endpoint", server.url
        printed = cli(
            "baseline", "vlm", *data, *model, *flags, f"out={tmp_path}", "--json", status=status
        )
        return printed if status else json.loads(printed)

    return vlm


def parts(body):
    *images, prompt = body["messages"][0]["content"]
    dates = tuple(base64.b64decode(i["image_url"]["url"].partition(",")[2]) for i in images)
    asked = re.search(r'^The question: (".*")$', prompt["text"], re.MULTILINE)
    return dates, asked and json.loads(asked[1])


def test_a_model_that_knows_the_truth_scores_100(vlm, server, configure, quick, monkeypatch):
    truth = {}
    for tile in load_mixture(configure(*quick).data, {}, TASKS).split("test"):
        pixels = tile.read()
        dates = tuple(Image.from_array(for_display(d)).png for d in (pixels.before, pixels.after))
        truth[dates, None] = tile.captions[0].text
        truth |= {(dates, question.text): question.answer for question in tile.questions}
    server.answer = lambda body: dict.fromkeys(("caption", "answer"), truth.get(parts(body), "Hm."))
    monkeypatch.setenv("CHANGEWISE_CAPTIONER_API_KEY", "secret")
    result = vlm("--limit", 3)
    metrics = result["metrics"]
    assert metrics["qa/accuracy"] == metrics["caption/rouge_l"] == 100
    assert metrics["qa/accuracy_shuffled"] < 100
    assert metrics["mask/iou"] is None
    assert (result["pairs"], result["baseline"], result["captioner"]["model"]) == (3, "vlm", "v")
    assert "A sample of 3 of 5 pairs is scored." in result["notes"]
    assert set(server.keys) == {"Bearer secret"}
    assert "secret" not in json.dumps(result)
    server.bodies.clear()
    assert vlm("--limit", 3) == result
    assert not server.bodies


def test_an_unreadable_reply_is_wrong_and_counted(vlm, server, tmp_path):
    server.answer = lambda body: "I cannot say." if parts(body)[1] else {"caption": "A road."}
    result = vlm("--limit", 1)
    [item] = read_results(tmp_path).items
    assert item.said.answers == [""] * len(item.questions)
    assert result["metrics"]["qa/accuracy"] == 0
    assert f"{len(item.questions)} were unreadable" in " ".join(result["notes"])


def test_a_model_that_gives_nothing_readable_stops_the_command(vlm, tmp_path):
    assert "no readable caption or answer" in vlm("--limit", 1, status=2)
    assert not (tmp_path / "metrics.json").exists()


def test_a_failed_request_is_not_scored_as_a_wrong_answer(vlm, server, tmp_path):
    server.answer = lambda body: (503, "Busy.") if parts(body)[1] else {"caption": "A road."}
    assert "so there is no score" in vlm("--limit", 1, status=2)
    assert not (tmp_path / "metrics.json").exists()
