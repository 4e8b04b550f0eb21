import itertools
import json
import re
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.data_modules.files.images import Decoder
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.sampling import zero_shot
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.tiles import Tile
from changewise.language import claims
from changewise.language.augmentation.paraphrases import paraphrase
from changewise.language.augmentation.premises import deny
from changewise.language.facts import mask_facts
from changewise.language.generation.mask_questions import ask_mask
from changewise.models.folder import StoredModel
from changewise.models.precision import Hardware
from changewise.records import Caption, Pair, Question

training_steps = runpy.run_path(str(Path(__file__).with_name("endless.py")))["training_steps"]

NEW_HOUSES = Question("1", "Where are the new houses?", "They stand by the pond.")
OLD_ROAD = Question("2", "Was there a road in the earlier image?", "yes")


@pytest.fixture
def tiles(tmp_path):
    """A pair with new houses and one with no change, each with people's text."""

    def tile(name, caption, *questions):
        path, mask = tmp_path / f"{name}.png", np.zeros((30, 30), np.uint8)
        mask[:8, :8] = 255 * (name == "built")
        Image.fromarray(mask).save(path)
        pair, decoder = Pair(name, name, path, path, path), Decoder(3, MaskEncoding({0: 0, 255: 1}))
        return Tile(name, pair, decoder, (Caption(caption),), questions, stored_text={"dataset"})

    return tile("built", "houses appear", NEW_HOUSES, OLD_ROAD), tile(
        "still", "no change", OLD_ROAD
    )


def drawn(configure, tiles, weights, *overrides, steps=20):
    """Each sample's id, mask, captions and questions."""
    text = {"own": 0, "paraphrases": 0, "masks": 0, "denials": 0} | weights
    words = [f"data.text.{key}={weight}" for key, weight in text.items()]
    still = ["data.augment.crop_steps=0", "data.augment.unchanged=0", "data.num_workers=0"]
    config = configure(*words, *still, *overrides).data
    batches = itertools.islice(training_steps([WeightedTiles(tiles, 1)], 2, config, 0, 0), steps)
    return [
        x for (b,) in batches for x in zip(b.ids, b.masks, b.captions, b.questions, strict=True)
    ]


def test_sources_are_drawn_by_weight(configure, tiles):
    samples = drawn(configure, tiles[:1], {"own": 1, "masks": 3}, "data.max_questions=1", steps=150)
    own = sum(q in (NEW_HOUSES.text, OLD_ROAD.text) for *_, asked in samples for q, _ in asked)
    assert own / len(samples) == pytest.approx(0.25, abs=0.06)
    assert sum(len(asked) for *_, asked in samples) - own > 0.5 * len(samples)


def test_questions_from_a_mask_are_true_of_it_as_it_was_flipped(configure, tiles):
    places = Counter()
    for _, mask, _, asked in drawn(configure, tiles[:1], {"masks": 1}):
        for _, answer in asked:
            if re.match("In the|Mainly in|It is heaviest", answer):
                places[place := claims.read_place(answer)] += 1
                assert place == mask_facts(mask.numpy() == 1).place
    assert len(places) == 4


@given(st.integers(0, 9), st.integers(0, 10**6))
def test_a_named_place_gets_yes_only_where_it_has_changed(cell, seed):
    mask = np.kron(np.arange(9).reshape(3, 3) == cell, np.ones((6, 6), bool))
    facts, rng = mask_facts(mask), Random(seed)
    for question in filter(None, (ask_mask(facts, "flooding", rng) for _ in range(10))):
        assert not re.search(r"[(){}|]", question.text)
        text = re.sub(
            r"\b([NS])([EW])\b", lambda x: f"{_INITIALS[x[1]]} {_INITIALS[x[2]]}", question.text
        )
        if question.kind == "existence":
            place = claims.read_place(text.replace("-hand", ""))
            holds = facts.cells[place] > 0 if place else facts.changed
            assert claims.read_yes_or_no(question.answer) == ("yes" if holds else "no"), question


_INITIALS = {"N": "north", "S": "south", "E": "east", "W": "west"}


def test_only_an_unchanged_pair_denies_another_s_question(configure, tiles):
    for name, _, _, asked in drawn(configure, tiles, {"denials": 1}, steps=2):
        assert {q for q, _ in asked} == ({NEW_HOUSES.text} if name == "still" else set())
        assert all(claims.read_whether(answer) is False for _, answer in asked)


def test_an_empty_mask_says_nothing_of_a_pair_whose_captions_report_change(configure, tiles):
    new_road = [tiles[0], replace(tiles[1], tells_change=True)]
    for name, _, _, asked in drawn(configure, new_road, {"masks": 1, "denials": 1}, steps=2):
        assert bool(asked) == (name == "built")


def test_one_date_against_itself_takes_the_dataset_s_words_for_no_change(configure, tiles):
    own_words = replace(tiles[1], captions=(Caption("no change to the pond"),))
    tiles = [tiles[0], own_words, *[tiles[1]] * 3]
    samples = drawn(configure, tiles, {"own": 1}, "data.augment.unchanged=0.5")
    made = [x for x in samples if x[0] == "built" and not x[1].any()]
    assert made
    for _, _, captions, asked in made:
        assert (captions, [q for q, _ in asked]) == (["no change"], [NEW_HOUSES.text])
        assert claims.read_whether(asked[0][1]) is False


@pytest.mark.parametrize(
    ("text", "answer", "denied"),
    [
        ("Has a new road appeared?", "yes", "no"),
        ("Were trees cleared?", "Yes.", "No."),
        ("Was anything already built here before?", "yes", None),
        ("Are the cleared fields still there?", "yes", None),
        ("Which side of the road is more built up?", "The left side is.", None),
        ("What colour is the barn?", "It is red.", None),
    ],
)
def test_a_question_is_denied_only_if_it_must_be_false_with_no_change(text, answer, denied):
    found = deny(Question("", text, answer), Random(0))
    assert (found and found.answer) == denied


def test_a_paraphrase_keeps_its_date_and_its_directions():
    rng = Random(0)
    early = {paraphrase("Does the first image show a road on the left?", rng) for _ in range(200)}
    late = {paraphrase("Does the later image show a road on the left?", rng) for _ in range(200)}
    assert min(len(early), len(late)) > 100
    assert all(claims.read_place(text) == "left" for text in early | late)
    assert not any(re.search("later|second|newer|recent|latest|after|final", x) for x in early)
    assert not any(re.search(r"earl|first|\bold|initial|origin|before", x) for x in late)


def test_zero_shot_labels_are_the_surest_half_and_name_their_date(configure, tiles, monkeypatch):
    class ByBrightness:
        def __init__(self, *_):
            pass

        def texts(self, prompts):
            return np.eye(2)[[int("water" in prompt) for prompt in prompts]]

        def images(self, images):
            return np.array([[0.01, (image > 0).mean()] for image in images])

    monkeypatch.setattr(zero_shot, "Encoder", ByBrightness)
    text = configure("data.text.zero_shot=1", "data.text.covers=[grass,water]").data.text
    (source,) = zero_shot.with_covers([WeightedTiles(tiles, 1)], text)
    assert [tile.covers for tile in source.tiles] == [("water", "water"), (None, None)]
    later = [replace(source.tiles[0], covers=(None, "water"))]
    asked = [x for *_, row in drawn(configure, later, {"zero_shot": 1}, steps=2) for x in row]
    assert {answer for _, answer in asked} == {"water"}
    assert all(re.search("later|second|newer|after", question.lower()) for question, _ in asked)


def test_at_jl1_s_shape_no_text_is_cut_and_small_changes_reach_the_words(cli, tmp_path):
    rng, words, rows = np.random.default_rng(0), [f"w{n}" for n in range(3000)], []
    for number, split in enumerate(["train", "train", "val"]):
        before, mask = (
            rng.integers(99, size=(512, 512, 3), dtype=np.uint8),
            np.zeros((512, 512), bool),
        )
        mask[400:412, 30:42] = True
        images = {"before": before, "after": before + np.uint8(150) * mask[..., None], "mask": mask}
        row = {"id": str(number), "split": split}
        for name, image in images.items():
            row[name] = f"{name}{number}.png"
            Image.fromarray(image).save(tmp_path / row[name])
        caption, question, answer = (" ".join(rng.choice(words, n)) for n in (60, 11, 45))
        rows.append(
            row | {"captions": [caption], "questions": [{"text": question, "answer": answer}]}
        )
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    limits = ["model.caption.max_tokens=null", "model.qa.max_tokens=null", "trainer.max_steps=2"]
    data = ["data=folder", f"data.root={tmp_path}", "data.batch_size=1", "data.test_fraction=0"]
    cli("train", "model=tiny", *data, *limits, f"run_dir={tmp_path / 'run'}")
    assert "1 step in 4 trains all heads" in cli.printed.err

    folder = tmp_path / "run" / "model"
    model = StoredModel.load(folder).build(Hardware.choose("cpu", "fp32"), folder)
    for row in rows[:2]:
        (caption,), (asked,) = row["captions"], row["questions"]
        for head, text in ((model.caption_head, caption), (model.qa_head, asked["answer"])):
            *ids, end = head.target(text)
            assert (head.codec.decode(ids), end) == (text, head.codec.end)
            assert len(ids) > 80
        assert asked["text"] in model.qa_head.codec.decode(model.qa_head.prompt(asked["text"]))
    dates = [
        torch.from_numpy(images[x] / 255).float().permute(2, 0, 1)[None]
        for x in ("before", "after")
    ]
    truth, texts = torch.from_numpy(mask)[None].byte(), ([["a"]], [[("Where?", "a")]])
    changed, same = model(*dates, *texts, truth), model(dates[0], dates[0], *texts, 0 * truth)
    assert abs(changed.losses["caption"] - same.losses["caption"]) > 1e-3
    assert abs(changed.losses["qa"] - same.losses["qa"]) > 1e-3
