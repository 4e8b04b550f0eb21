"""The text heads are told the mask that is saved."""

import numpy as np
import pytest
import rasterio
import torch

import changewise
from changewise.inference.outputs.overview import Overview
from changewise.models.base import Outputs
from changewise.models.layout import TOKEN_WORDS


@pytest.fixture
def told(folder):
    """The result with given logits, and the amount of change that each head is told of."""

    def told(logits, *dates, **options):
        model, amounts = changewise.load(folder, "cpu", "fp32"), []
        network = model.network
        encode = network.encode

        def hear(visual):
            extent = visual.layout[0].split([len(words) for words in TOKEN_WORDS])[12]
            amounts.append(TOKEN_WORDS[12][extent.argmax()])
            return ""

        network.encode = lambda *given: (Outputs(logits(*given)), encode(*given)[1])
        network.caption_head.describe = lambda visual, _: [hear(visual)]
        network.qa_head.answer = lambda visual, *_: [[hear(visual)]]
        return model.predict(*dates, "What was built?", **options), amounts

    return told


def faint(before, after, for_text):
    return torch.where((after - before)[:, 0] > 0.2, 0.6, 0.4).logit()


@pytest.mark.parametrize("side", [64, 150])
def test_a_faint_small_change_reaches_the_text_heads(told, painted, side):
    mask = np.zeros((side, side), bool)
    mask[50:53, 40:43] = True
    result, amounts = told(faint, *painted(mask))
    assert np.array_equal(result.mask, mask)
    assert set(amounts) == {"tiny"}


@pytest.mark.parametrize(("changed", "amount"), [(True, "most"), (False, "no")])
def test_a_window_that_alone_gives_another_mask_is_told_the_saved_one(told, noise, changed, amount):
    def fickle(before, after, for_text):
        is_tile = before.shape[-1] == 64
        return torch.full_like(before[:, 0], 5 if is_tile == changed else -5)

    result, amounts = told(fickle, *noise(100, 150))
    assert (result.mask == changed).all()
    assert amounts == [amount, amount]


def test_text_heads_see_north_at_the_top_and_no_excluded_ground(model, geotiff, noise, monkeypatch):
    seen, encode = [], model.network.encode
    monkeypatch.setattr(model.network, "encode", lambda *x: seen.append(x) or encode(*x))
    upright, hidden = noise(32, 32), np.zeros((32, 32), np.uint8)
    hidden[:8] = 1
    west_up = rasterio.Affine(0, 10, 500_000, 10, 0, 5e6)
    files = [
        geotiff(f"{name}.tif", np.rot90(image, -1), transform=west_up)
        for name, image in zip("abc", (*upright, hidden), strict=True)
    ]
    model.predict(*files[:2], exclude=files[2])
    (shown,) = (before[0].permute(1, 2, 0).numpy() for before, _, for_text in seen if for_text)
    np.testing.assert_allclose(
        255 * shown, np.where(hidden[..., None], np.nan, upright[0]), atol=0.01
    )


def test_on_a_map_the_model_s_directions_are_the_compass_s(model, painted, noise, monkeypatch):
    monkeypatch.setattr(model.network.caption_head, "describe", lambda *_: ["In the upper left."])
    monkeypatch.setattr(model.network.qa_head, "answer", lambda *_: [["On the right."] * 2])
    asked = ["What was built?", "Is it on the left or on the right?"]
    on_map = model.predict(*painted(np.zeros((70, 40), bool)), asked, threshold=0.9999)
    assert [on_map.caption, *on_map.answers] == [
        "In the north-west.",
        "On the east.",
        "On the right.",
    ]
    assert model.predict(*noise(32, 32)).caption == "In the upper left."
    (overview := Overview("pair")).add("x", "x", on_map, {})
    assert overview.rows[0]["caption"].startswith("In the north-west. (About the 0.102 km² around")


def test_ground_without_data_is_not_told_as_change(told, noise):
    before, after = noise(32, 32)
    before[:16] = 0
    result, amounts = told(lambda x, *_: 10 * x[:, 0].isnan() - 5.0, before, after, nodata=0)
    assert not result.mask.any()
    assert amounts == ["no", "no"]
