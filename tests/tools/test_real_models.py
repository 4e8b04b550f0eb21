"""Tiny real models. They show that the path works: their opinions are worth nothing."""

import json

import numpy as np
import PIL.Image
import pytest
from pydantic import Field

from changewise.cli.annotate import SCREENER
from changewise.tools.annotation.prompts import Prompts
from changewise.tools.annotation.rsrcc.regions import changed_regions
from changewise.tools.annotation.rsrcc.screening import Screener
from changewise.tools.chat import ChatClient, ChatConfig, Image, Request, Structured
from changewise.tools.chat.local import LocalModel
from changewise.tools.judge.captioner import Prompting

pytestmark = pytest.mark.real_data


def test_a_local_judge_gives_readable_marks(cli, real_data, tmp_path):
    said = real_data / "caption-outputs/promptcc.json"
    files = said, real_data / "levir-cc/LevirCCcaptions.json", "--swapped", said
    judge = "--judge", "HuggingFaceTB/SmolLM2-135M-Instruct"
    result = json.loads(cli("judge", *files, *judge, "--limit", 1, "--out", tmp_path, "--json"))
    assert [counts["ok"] for counts in result["replies"].values()] == [1, 1]
    assert 1 <= result["metrics"]["judge/correctness"] <= 10
    assert len(result["judge"]["revision"]) == 40


class Basket(Structured):
    fruit: str
    count: int = Field(ge=1, le=10)


def test_a_constrained_reply_is_still_the_models_own():
    baskets = [Basket(fruit="apple", count=10), Basket(fruit="pear", count=1)]
    requests = [Request((f"Repeat exactly: {json.dumps(dict(b))}",), Basket) for b in baskets]
    with ChatClient(ChatConfig("HuggingFaceTB/SmolLM2-135M-Instruct")) as client:
        assert [reply.value for reply in client.ask_all(requests)] == baskets
        assert client.ask(Request(("Name a fruit.",), Basket, 1)).status == "ok"


def test_a_local_vision_model_gives_a_readable_caption(real_data):
    images = real_data / "levir-cc/images/train"
    before, after = (Image((images / date / "train_000054.png").read_bytes()) for date in "AB")
    with ChatClient(ChatConfig("HuggingFaceTB/SmolVLM-256M-Instruct")) as client:
        assert client.ask(Prompting("").request(before, after, "")).value.caption


def test_a_reused_encoding_of_the_images_changes_nothing(real_data):
    images = real_data / "levir-cc/images/train"
    one, other = (Image((images / date / "train_000054.png").read_bytes()) for date in "AB")
    decoder = LocalModel(ChatConfig("HuggingFaceTB/SmolVLM-256M-Instruct"))._decoder
    fresh, reused, moved = (
        decoder.read_prompt(Request((image, "What is it?"), Basket))[1]
        for image in (one, one, other)
    )
    assert reused.image_outputs is fresh.image_outputs is not None
    assert reused.logits.allclose(fresh.logits, atol=1e-4)
    assert not moved.logits.allclose(fresh.logits, atol=1e-2)


def test_siglip_keeps_a_new_warehouse_and_drops_it_where_it_stands_on_both_dates(real_data):
    root = real_data / "levir-cd-samples"
    before, after, mask = (
        np.asarray(PIL.Image.open(root / folder / "test_102_0512_0000.png"))
        for folder in ("A", "B", "label")
    )
    screener, box = Screener(SCREENER, Prompts()), changed_regions(mask > 0)[0].box
    built, stood = (screener.screen(first, after, box, "building") for first in (before, after))
    assert (built.fault, built.event, stood.fault) == (None, "appeared", "dates look alike")
