from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from changewise.data_modules.corpus import load_dataset
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.stream import Stream
from changewise.data_modules.sampling.tiles import cut
from changewise.data_modules.sampling.windows import cover, partition
from changewise.language.facts import mask_facts
from changewise.metrics.text_tallies import agrees
from changewise.records import TASKS, Caption, Pair, Window

extents = st.builds(Window, *[st.integers(0, 9)] * 2, *[st.integers(1, 70)] * 2)


def hits(windows, side=80):
    counts = np.zeros((side, side), int)
    for top, left, height, width in windows:
        counts[top : top + height, left : left + width] += 1
    return counts


@given(extents, st.integers(4, 40))
def test_tiles_have_one_size_and_score_every_pixel_once(extent, side):
    tiles = cover(extent, side, side)
    assert {window[2:] for window, _ in tiles} == {
        (min(side, extent.height), min(side, extent.width))
    }
    own = [
        (w.top + rows, w.left + cols, w.height - rows, w.width - cols) for w, (rows, cols) in tiles
    ]
    np.testing.assert_array_equal(hits(own), hits([extent]))
    np.testing.assert_array_equal(hits(partition(extent, side)), hits([extent]))


def test_a_scene_becomes_crops_and_never_a_thumbnail_unless_it_has_text():
    pair, extent = Pair("p", "p", None, None), Window(0, 0, 1024, 1024)
    assert [tile.window[2:] for tile in cut(pair, extent, None, 256, 256)] == [(256, 256)] * 16
    described = Pair("p", "p", None, None, captions=(Caption("A road, top left."),))
    assert [tile.window for tile in cut(described, extent, None, 256, 256)] == [None]


@pytest.fixture
def one_scene(configure, tmp_path):
    """A pair whose red and green say where each pixel is."""
    rows, columns = np.mgrid[:240, :240].astype(np.uint8)
    for name in ("before", "after"):
        Image.fromarray(np.dstack([rows, columns, rows])).save(tmp_path / f"{name}.png")
    Image.fromarray(np.sin(rows / 17) * np.cos(columns / 23) > 0.4).save(tmp_path / "mask.png")
    return configure("data=folder", f"data.root={tmp_path}", "data.crop=48").data


def test_training_crops_roam_but_never_touch_a_held_out_block(one_scene):
    no_text = one_scene.model_copy(update={"subject": None})
    dataset, rng = load_dataset(no_text, ["mask"]), np.random.default_rng(0)

    def ground(split, repeats):
        seen = [t.read(rng).before[0, 0, :2] for t in dataset.splits[split] for _ in range(repeats)]
        corners = {tuple((255 * corner).round().astype(int)) for corner in seen}
        return corners, hits([(*corner, 48, 48) for corner in corners], 240) > 0

    corners, train = ground("train", 10)
    assert len(corners) > 5 * len(dataset.splits["train"])
    val, test = ground("val", 1)[1], ground("test", 1)[1]
    assert val.sum() == test.sum() == 80 * 80
    assert (train.astype(int) + val + test).max() == 1
    assert "blocks of the training scenes" in " ".join(dataset.notes)


def test_rule_text_is_true_of_the_tile_that_training_sees(one_scene):
    rng = np.random.default_rng(0)
    for tile in load_dataset(one_scene, TASKS).splits["train"]:
        assert agrees(tile.captions[0].text, mask_facts(tile.read(rng).mask == 1))


@given(st.integers(1, 9), st.integers(0, 99))
def test_sources_get_their_shares_and_run_through_whole_epochs(tenths, seed):
    stream = Stream([WeightedTiles("abc", tenths), WeightedTiles("uvwxyz", 10 - tenths)], seed)
    drawn = [stream[position][1] for position in range(960, 1060)]
    assert abs(sum(tile in "abc" for tile in drawn) - 10 * tenths) <= 1
    counts = Counter(stream[position][1] for position in range(1500))
    assert all(np.ptp([counts[tile] for tile in tiles]) <= 1 for tiles in ("abc", "uvwxyz"))
