import itertools
import multiprocessing
import runpy
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.data_modules.config import AugmentConfig
from changewise.data_modules.files.images import Decoder, Pixels
from changewise.data_modules.files.mask_encoding import MaskEncoding
from changewise.data_modules.sampling.augment import Augment, Sample, crop
from changewise.data_modules.sampling.batches import Batch
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.tiles import Tile
from changewise.data_modules.splits import split_off
from changewise.errors import ChangewiseError
from changewise.language.claims import read_place, read_whether
from changewise.language.facts import mask_facts
from changewise.language.generation.rules import _candidates, write_captions
from changewise.records import TASKS, Pair

training_steps = runpy.run_path(str(Path(__file__).with_name("endless.py")))["training_steps"]


def marked(caption, shape=(12, 12), bands=3):
    """A marker in the top left cell, off its diagonal so that all eight moves differ."""
    mask = np.zeros(shape, np.uint8)
    mask[0, 2] = 1
    image = (0.3 + 0.4 * mask[..., None].repeat(bands, -1)).astype(np.float32)
    questions = [("Is it in the top left?", "Yes, in the north-west.")]
    return Sample("pair", Pixels(image, image.copy(), mask), [caption], questions)


def augmented(sample, colour=0.2):
    augment = Augment(AugmentConfig(flips=True, colour=colour, unchanged=0, crop_steps=0))
    return [augment(sample, np.random.default_rng(seed)) for seed in range(60)]


@pytest.mark.parametrize("bands", [1, 3, 4])
def test_dates_mask_and_words_move_together(bands):
    results = augmented(marked("A house in the upper left.", bands=bands))
    assert len({result.pixels.mask.argmax() for result in results}) == 8
    for result in results:
        pixels, texts = result.pixels, [*result.captions, *result.questions[0]]
        assert (
            pixels.before[..., 0].argmax() == pixels.after[..., 0].argmax() == pixels.mask.argmax()
        )
        assert {read_place(text) for text in texts} == {mask_facts(pixels.mask).place}


def test_a_side_follows_each_of_the_eight_moves():
    sample = marked("A house in the top centre.")
    sample.pixels.mask[:] = 0
    sample.pixels.mask[0, 4] = 1
    for result in augmented(sample):
        assert read_place(result.captions[0]) == mask_facts(result.pixels.mask).place


def test_a_pair_moves_alike_with_any_text_and_with_none():
    sample = marked("A house on the left bank, upper left.")
    bare = replace(sample, captions=[], questions=[])
    for result, other in zip(augmented(sample), augmented(bare), strict=True):
        assert np.array_equal(result.pixels.mask, other.pixels.mask)
        assert bool(result.captions) == np.array_equal(result.pixels.mask, sample.pixels.mask)


def test_a_text_that_cannot_follow_is_left_out_of_the_views_that_would_make_it_false():
    sample = marked("A house in the upper left.")
    sample.captions.append("A house above the field.")
    results = augmented(sample)
    assert len({result.pixels.mask.argmax() for result in results}) == 8
    for result in results:
        is_upright = result.pixels.mask[0].any() and result.pixels.mask[:, [2, 9]].any()
        assert ("A house above the field." in result.captions) == is_upright


def test_an_oblong_pair_keeps_its_shape():
    assert {r.pixels.before.shape for r in augmented(marked("A house.", (12, 18)))} == {(12, 18, 3)}


@pytest.mark.parametrize("colour", [0, 0.2])
def test_each_date_gets_its_own_colour(colour):
    results = augmented(marked("A house."), colour)
    differing = sum(not np.array_equal(r.pixels.before, r.pixels.after) for r in results)
    assert differing > 40 if colour else differing == 0


@pytest.mark.parametrize("colour", [0, 0.2])
def test_an_unchanged_pair_is_one_date_relit_and_barely_moved(colour):
    before, after = np.full((2, 2, 16, 16, 3), 0.2, np.float32)[0]
    before[8, 8], after[2, 12] = 0.6, 0.6
    before[0, 0] = after[0, 0] = np.nan
    augment = Augment(AugmentConfig(flips=False, colour=colour, unchanged=0.5, crop_steps=0))
    pixels = Pixels(before, after, np.ones((16, 16), np.uint8))
    results = [augment.unchanged(pixels, np.random.default_rng(seed)) for seed in range(40)]
    originals = set()
    for result in results:
        dates = np.stack([result.before, result.after])
        assert np.argwhere(result.mask).tolist() == [[0, 0]]
        assert np.isnan(dates).sum() == np.isnan(dates[:, 0, 0]).sum() == 6
        assert np.nanmax(abs(result.before - result.after)) <= (0.6 if colour else 0)
        originals |= {d.tobytes() for d in dates} & {before.tobytes(), after.tobytes()}
        spots = np.argwhere(dates[..., 0] > 0.4)[:, 1:]
        assert np.ptp(spots, axis=0).max() <= 3
    assert len(originals) == 2
    assert all(np.array_equal(r.before, r.after, equal_nan=True) for r in results) == (not colour)


def test_crops_keep_dates_and_labels_together_and_favour_change():
    place = np.arange(256 * 300, dtype=np.float32).reshape(256, 300, 1)
    mask = np.zeros((256, 300), np.uint8)
    mask[40:44, 40:44] = 1
    pixels = Pixels(place, -place, mask, 2 * mask[..., None])
    crops = [crop(pixels, np.random.default_rng(seed)) for seed in range(400)]
    for part in crops:
        assert part.before.shape == (128, 150, 1)
        assert np.array_equal(part.before, -part.after)
        assert np.array_equal(part.mask, mask.ravel()[part.before[..., 0].astype(int)])
        assert np.array_equal(part.classes[..., 0], 2 * part.mask)
    by_chance = 44 / 129 * 44 / 151
    expected = (by_chance + 1 - (1 - by_chance) ** 8) / 2
    assert np.mean([part.mask.any() for part in crops]) == pytest.approx(expected, abs=0.07)


@pytest.fixture
def flooded(tmp_path):
    """A tile with rule text, and the same with text of its own."""
    image, mask = tmp_path / "image.png", np.zeros((256, 256), np.uint8)
    mask[:, :200] = 255
    Image.fromarray(mask).save(image)
    facts = mask_facts(mask > 0)
    captions = write_captions("a", facts, "flooding")
    questions = tuple(x.question for x in _candidates("a", facts, "flooding"))
    pair = Pair("a", "a", image, image, mask=image)
    tile = Tile("a", pair, Decoder(1, MaskEncoding({0: 0, 255: 1})), captions, questions)
    return tile, replace(tile, stored_text=frozenset(["dataset"]))


def steps_of(configure, tile, *overrides):
    config = configure("data.num_workers=0", *overrides).data
    return [
        b
        for (b,) in itertools.islice(training_steps([WeightedTiles([tile], 1)], 2, config, 0, 0), 9)
    ]


def test_the_schedule_is_the_same_whoever_wrote_the_text(configure, flooded):
    for tile in flooded:
        steps = steps_of(configure, tile, "data.augment.crop_steps=2")
        assert [(b.masks.shape[1], any(b.captions), any(b.questions)) for b in steps] == 3 * [
            (256, True, True), (128, False, False), (128, False, False),
        ]  # fmt: skip


def test_a_head_s_samples_do_not_depend_on_the_other_heads(configure, flooded):
    config = configure("data.num_workers=0", "data.augment.crop_steps=1").data
    bare = replace(flooded[1], captions=(), questions=())

    def steps(tile, *tasks):
        endless = training_steps([WeightedTiles([tile], 1)], 2, config, 0, 0, tasks=tasks)
        return list(itertools.islice(endless, 8))

    joint, text = steps(flooded[1], *TASKS), steps(flooded[1], "caption", "qa")
    for (one,), (other,) in zip(joint, steps(bare, "mask"), strict=True):
        assert torch.equal(one.after, other.after)
    assert [b.questions for (b,) in text[::2]] == [b.questions for (b,) in joint[::2]]
    assert text[1::2] == [[]] * 4


def test_an_unchanged_pair_s_text_says_so(configure, flooded):
    words = ["data.augment.crop_steps=0", "data.augment.unchanged=0.5"]
    kinds = set()
    for batch in (batch for tile in flooded for batch in steps_of(configure, tile, *words)):
        for mask, captions, asked in zip(batch.masks, batch.captions, batch.questions, strict=True):
            kinds.add(changed := bool(mask.any()))
            assert {read_whether(caption) for caption in captions} == {changed}
            assert changed or not any(read_whether(answer) for _, answer in asked)
    assert kinds == {True, False}


def test_whole_steps_reach_every_source_of_a_mix(configure, flooded):
    sources = [WeightedTiles([replace(flooded[0], id=name)], 1) for name in "ab"]
    config = configure("data.num_workers=0", "data.augment.crop_steps=1").data
    steps = itertools.islice(training_steps(sources, 1, config, 0, 0), 24)
    whole = [batch.ids[0] for (batch,) in steps if batch.masks.shape[1] == 256]
    assert len(whole) == 12
    assert set(whole) == {"a", "b"}


@pytest.fixture
def copies(tmp_path):
    path = tmp_path / "image.png"
    Image.fromarray(np.random.default_rng(0).integers(255, size=(16, 16, 3), dtype=np.uint8)).save(
        path
    )
    decoder = Decoder(3, MaskEncoding({}))
    return [Tile(str(i), Pair(str(i), str(i), path, path), decoder) for i in range(6)]


def take(configure, pairs, count, workers=0, seed=0, first=0):
    config = configure(f"data.num_workers={workers}", "data.augment.crop_steps=0").data
    steps = training_steps([WeightedTiles(pairs, 1)], 4, config, seed, first)
    return [batch for (batch,) in itertools.islice(steps, count)]


def test_batches_depend_on_seed_and_step_alone(configure, copies):
    plain = take(configure, copies, 6)
    for one, other in zip(plain[2:], take(configure, copies, 4, workers=2, first=2), strict=True):
        assert one.ids == other.ids
        assert torch.equal(one.after, other.after)
    assert len({batch.after.numpy().tobytes() for batch in plain}) == 6
    assert not torch.equal(plain[0].after, take(configure, copies, 1, seed=1)[0].after)
    order = [key for batch in plain for key in batch.ids]
    assert Counter(order) == dict.fromkeys("012345", 4)
    assert order[:6] != order[6:12]


def test_copies_of_one_pair_differ_between_workers_and_epochs_yet_repeat(configure, copies):
    def samples():
        batches = take(configure, copies[:1] * 16, 8, workers=2)
        return [image.numpy().tobytes() for batch in batches for image in batch.after]

    first = samples()
    by_worker_and_epoch = [first[start : start + 4] for start in (0, 4, 16, 20)]
    assert all(one != other for one, other in itertools.combinations(by_worker_and_epoch, 2))
    assert len(set(first)) >= 28, "a few draws change no colour, and so can meet"
    assert samples() == first


@pytest.mark.slow
def test_an_epoch_of_geotiffs_loads_with_two_spawned_workers(configure, tmp_path):
    path, values = tmp_path / "image.tif", np.arange(1024, dtype=np.uint16).reshape(4, 16, 16)
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0)}
    with rasterio.open(path, "w", "GTiff", 16, 16, 4, dtype="uint16", **grid) as file:
        file.write(values)
    decoder = Decoder(4, MaskEncoding({}), value_range=(0, 1024))
    tiles = [Tile(str(i), Pair(str(i), str(i), path, path), decoder) for i in range(8)]
    method = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        spawned = take(configure, tiles, 2, workers=2)
    finally:
        multiprocessing.set_start_method(method, force=True)
    assert sorted(key for batch in spawned for key in batch.ids) == list("01234567")
    for one, other in zip(spawned, take(configure, tiles, 2), strict=True):
        assert torch.equal(one.after, other.after)


def test_a_bad_file_in_a_worker_gets_a_plain_message(configure, copies):
    copies[0].pair.before.write_bytes(b"not an image")
    with pytest.raises(ChangewiseError, match=r"^Cannot read the image .*image\.png"):
        take(configure, copies, 1, workers=1)


@given(st.lists(st.integers(0, 20), min_size=2).filter(lambda s: len(set(s)) > 1), st.randoms())
def test_a_held_out_split_keeps_scenes_whole_in_any_order(scenes, random):
    pairs = [Pair(str(i), str(scene), None, None) for i, scene in enumerate(scenes)]
    train, val = split_off(pairs, 0.2)
    assert train
    assert val
    assert len(train) + len(val) == len(pairs)
    assert not {pair.scene for pair in train} & {pair.scene for pair in val}
    assert set(split_off(random.sample(pairs, len(pairs)), 0.2)[1]) == set(val)


def saved_pair(folder, bands, hole=False):
    images = np.random.default_rng(0).integers(1, 256, (2, 16, 16, bands), np.uint8)
    images[0, 0, 0] *= not hole
    paths = [folder / f"{name}{hole}.png" for name in "ab"]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image.squeeze()).save(path)
    decoder = Decoder(bands, MaskEncoding({0: 0}), nodata=0)
    return Tile("pair", Pair("pair", "scene", *paths), decoder), images


@pytest.mark.parametrize("bands", [1, 3])
def test_bytes_are_augmented_as_floats_are_but_for_rounding(tmp_path, bands):
    tile, _ = saved_pair(tmp_path, bands)
    small, exact = (augmented(Sample("", tile.read(as_bytes=x), [], [])) for x in (True, False))
    travelling, expected = Batch.of(small), Batch.of(exact)
    assert travelling.stored_before.dtype == travelling.stored_after.dtype == torch.uint8
    assert (travelling.before - expected.before).abs().max() < 0.501 / 255
    assert (travelling.after - expected.after).abs().max() < 0.501 / 255


def test_a_pair_with_a_gap_keeps_it_beside_pairs_of_bytes(tmp_path):
    (whole, images), (holed, _) = saved_pair(tmp_path, 3), saved_pair(tmp_path, 3, hole=True)
    batch = Batch.of([Sample("", tile.read(as_bytes=True), [], []) for tile in (whole, holed)])
    assert np.allclose(batch.after[0].permute(1, 2, 0), images[1] / 255)
    assert batch.after.isnan().nonzero()[:, [0, 2, 3]].unique(dim=0).tolist() == [[1, 0, 0]]
