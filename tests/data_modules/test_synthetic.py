"""Fractions of the real pairs, and other people's synthetic sets mixed in."""

import runpy
import shutil
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import changewise
from changewise.config.composition import compose, set_values
from changewise.config.overrides import split_overrides
from changewise.data_modules.checks.check import check
from changewise.data_modules.checks.fingerprints import Hasher
from changewise.data_modules.config import parse_datasets
from changewise.data_modules.generated import write_scenes
from changewise.data_modules.manifests.table import write_manifest
from changewise.data_modules.mixture import SYNTHETIC_NOTE, load_mixture
from changewise.data_modules.sampling.sources import WeightedTiles
from changewise.data_modules.sampling.steps import StepPlan, TrainingSteps
from changewise.data_modules.sampling.stream import Stream
from changewise.data_modules.synthetic import RECORD, Origin, Record
from changewise.errors import ChangewiseError
from changewise.records import TASKS, Caption, Pair

training_steps = runpy.run_path(str(Path(__file__).with_name("endless.py")))["training_steps"]


def write_pairs(root, count, seed, changed=255):
    rng = np.random.default_rng(seed)
    for number in range(count):
        mask = (rng.random((32, 32)) < 0.3).astype(np.uint8) * changed
        images = [*rng.integers(256, size=(2, 32, 32, 3), dtype=np.uint8), mask]
        for folder, values in zip(("A", "B", "label"), images, strict=True):
            (root / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / folder / f"p{number}.png")
    return root


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    real = write_pairs(tmp_path_factory.mktemp("real"), 24, 0)
    base = cache(lambda: compose({"data": "folder", "data.root": str(real)}))

    def load(*words):
        values = set_values(base(), split_overrides(words))
        return load_mixture(*parse_datasets(values), ["mask"])

    load.real = real
    return load


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    root = tmp_path_factory.mktemp("foreign")
    write_pairs(root / "train", 4, 1)
    write_pairs(root / "test", 3, 2)
    return root


def ids(tiles):
    return {tile.id for tile in tiles}


def test_fractions_are_nested_and_seeded_and_leave_held_out_pairs_alone(load):
    whole, half, tenth = (load(f"data.real_fraction={share}") for share in (1, 0.5, 0.1))
    assert [len(data.split("train")) for data in (whole, half, tenth)] == [20, 10, 2]
    assert ids(tenth.split("train")) < ids(half.split("train")) < ids(whole.split("train"))
    other = load("data.real_fraction=0.5", "data.real_seed=1")
    assert ids(other.split("train")) != ids(half.split("train"))
    assert all(ids(other.split(name)) == ids(whole.split(name)) for name in ("val", "test"))
    assert len(tenth.main.withheld) == 18
    assert not any(pair.label_files for pair in tenth.main.withheld)


@given(st.floats(1e-4, 1 - 1e-4), st.floats(0.1, 0.9))
def test_the_last_source_has_its_share_to_the_nearest_sample(ratio, split):
    weights = (1 - ratio) * split, (1 - ratio) * (1 - split), ratio
    stream = Stream([WeightedTiles(*both) for both in zip("abs", weights, strict=True)], 0)
    drawn = np.array([stream[position][1] for position in range(120)])
    errors = [
        np.abs(np.cumsum(drawn == name) - weight * np.arange(1, 121)).max()
        for name, weight in zip("abs", weights, strict=True)
    ]
    assert errors[2] <= 0.5 + 1e-9
    assert max(errors) <= 1


@pytest.mark.parametrize(("ratio", "expected"), [(0, 0), (0.25, 27), (1, 108), ("null", 28)])
def test_synthetic_pairs_have_their_share_of_training_and_no_split(load, foreign, ratio, expected):
    data = load(f"data.synthetic.root={foreign}", f"data.synthetic.ratio={ratio}")
    stream = Stream(data.sources(["mask"]), 0)
    drawn = [stream[n][1].id for n in range(108) if stream[n][1].id.startswith("synthetic:")]
    assert (len(drawn), len(set(drawn))) == (expected, min(expected, 7))
    assert all(tile.pair.before.is_relative_to(load.real) for tile in data.split("all"))
    assert (SYNTHETIC_NOTE in data.notes) == bool(expected)


@pytest.mark.parametrize(("ratio", "size"), [(0.25, 4), (0.5, 8), (0.3, 7)])
def test_the_ratio_is_exact_on_any_number_of_ranks(load, foreign, ratio, size):
    plain = "data.num_workers=0", "data.augment.colour=0", "data.augment.flips=false"
    data = load(f"data.synthetic.root={foreign}", f"data.synthetic.ratio={ratio}", *plain)
    sources = data.sources(["mask"])

    def drawn(ranks):
        """The ids in each of five steps, over all ranks. A rank may have no pair."""
        config = data.main.config
        loaders = [training_steps(sources, size, config, 0, 0, i, ranks) for i in range(ranks)]
        steps = islice(zip(*loaders, strict=True), 5)
        return [sorted(key for part in step for b in part for key in b.ids) for step in steps]

    alone = drawn(1)
    assert all(drawn(ranks) == alone for ranks in (2, 3, 4, 8))
    counts = np.cumsum([sum(key.startswith("synthetic:") for key in step) for step in alone])
    assert np.abs(counts - ratio * size * np.arange(1, 6)).max() <= 0.5 + 1e-9


@pytest.mark.parametrize(("ratio", "displaced"), [(0.3, 0), (0.75, 0), (0.875, 0.5)])
def test_pairs_with_no_text_fill_the_crop_steps_first(load, foreign, ratio, displaced):
    def drawn(*words):
        """The ids (rounds, 4 steps, 4 pairs). Only the real pairs have text."""
        data, tasks = load(*words), ["mask", "caption"]
        sources, text = data.sources(["mask"]), (Caption("A field is flooded.", "human"),)
        sources[0] = replace(
            sources[0], tiles=[replace(t, captions=text) for t in sources[0].tiles]
        )
        steps = TrainingSteps(sources, tasks, data.main.config, 0, StepPlan(4, steps_per_epoch=40))
        ids = [sorted(key for b in steps[n][0].batches for key in b.ids) for n in range(40)]
        return np.reshape(ids, (10, 4, 4))

    mixed = drawn(f"data.synthetic.root={foreign}", f"data.synthetic.ratio={ratio}")
    is_synthetic = np.char.startswith(mixed, "synthetic:")
    assert (is_synthetic.mean(), is_synthetic[:, 0].mean()) == (ratio, displaced)
    assert np.array_equal(mixed[:, 0], drawn()[:, 0]) == (displaced == 0)


def test_scoring_does_not_need_the_synthetic_set(load, tmp_path):
    data = load(f"data.synthetic.root={tmp_path / 'gone'}")
    assert data.split("test")
    with pytest.raises(ChangewiseError, match="gone does not exist"):
        data.sources(["mask"])


def test_a_set_that_holds_a_test_image_is_refused(load, tmp_path):
    write_pairs(tmp_path, 2, 3)
    shutil.copy(load().split("test")[0].pair.after, tmp_path / "A" / "p1.png")
    with pytest.raises(ChangewiseError, match="shares imagery with test"):
        load(f"data.synthetic.root={tmp_path}").sources(["mask"])


def test_a_set_that_holds_withheld_real_pairs_is_refused(load, tmp_path):
    half, root = "data.real_fraction=0.5", f"data.synthetic.root={write_pairs(tmp_path, 2, 3)}"
    pair = load(half).main.withheld[0]
    for folder, path in (("A", pair.before), ("B", pair.after)):
        shutil.copy(path, tmp_path / folder / "p1.png")
    assert load(root).sources(["mask"])
    with pytest.raises(ChangewiseError, match=f"real_fraction withholds: {pair.id}"):
        load(root, half).sources(["mask"])


def write_set(root, real):
    """As `synthesize` leaves a set that learned from these pairs."""
    labels, images = (Hasher(by_date).fingerprint(real) for by_date in (False, True))
    about = {"name": "folder", "real_fraction": 1, "real_seed": 0, "bands": None, "classes": None}
    record = Record(pairs=2, settings={}, origin=Origin(**about, labels=labels, images=images))
    (write_pairs(root, 2, 5) / RECORD).write_text(record.model_dump_json())
    return root


@pytest.mark.parametrize("way", ["wrapper", "list.jsonl"])
def test_a_set_is_known_through_a_wrapper_folder_or_another_manifest(load, tmp_path, way):
    made = write_set(tmp_path / "wrapper" / "made", load().main.pairs("train"))
    files = (made / folder / "p0.png" for folder in ("A", "B", "label"))
    write_manifest(tmp_path / "list.jsonl", {"train": [Pair("p", "p", *files)]})
    root = f"data.synthetic.root={tmp_path / way}"
    assert load(root).sources(["mask"])
    with pytest.raises(ChangewiseError, match="made learned from labels that this run withholds"):
        load(root, "data.real_fraction=0.5").sources(["mask"])
    with pytest.raises(ChangewiseError, match="takes in the synthetic pairs"):
        load(f"data.root={tmp_path / way}")


def test_a_set_inside_the_real_data_is_refused_and_found_by_the_check(load, tmp_path):
    write_set(write_pairs(tmp_path, 3, 6) / "made", [])
    with pytest.raises(ChangewiseError, match=r"takes in the synthetic pairs of .*made"):
        load(f"data.root={tmp_path}")
    config = load().main.config
    for root, expected in ((tmp_path, ["synthetic_pairs"]), (tmp_path / "made", [])):
        problems = check(config.model_copy(update={"root": root})).problems
        assert [problem.kind for problem in problems if problem.serious] == expected


@pytest.mark.parametrize("key", ["synthetic", "folder"])
def test_a_mixed_dataset_cannot_take_a_name_that_is_in_use(load, key):
    data = load().main.config.model_dump()
    with pytest.raises(ChangewiseError, match=rf"^mix\.{key} "):
        parse_datasets({"data": data, "mix": {key: data}})


def test_further_keys_say_how_to_read_the_set(load, tmp_path):
    root = f"data.synthetic.root={write_pairs(tmp_path, 1, 4, changed=7)}"
    labels = "+data.synthetic.labels={classes:{unchanged:7,changed:0},ignore:null}"
    plain, turned = (load(root, *more).sources(["mask"])[-1].tiles[0] for more in ([], [labels]))
    assert (plain.read().mask != turned.read().mask).all()


@pytest.mark.parametrize("chosen", [{}, {"+data@data.synthetic": "jl1"}])
def test_another_reader_is_found_or_chosen(load, tmp_path, chosen):
    write_scenes(tmp_path := tmp_path / "jl1", train=2, test=1, size=32, seed=0)
    (tmp_path / "manifest.jsonl").unlink()
    words = {"data": "folder", "data.root": str(load.real), **chosen}
    values = compose({**words, "data.synthetic.root": str(tmp_path)})
    tiles = load_mixture(*parse_datasets(values), TASKS).sources(TASKS)[-1].tiles
    assert [bool(tile.captions and tile.questions) for tile in tiles] == [True] * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.synthetic.ratio=0.5"], r"needs data\.synthetic\.root"),
        (["data.synthetic.ratio=25"], r"data\.synthetic\.ratio=25 is not valid"),
        (["data.real_fraction=0"], r"data\.real_fraction=0 is not valid"),
        (["data.synthetic.root=.", "+data.synthetic.band=1"], r"synthetic\.band is not a setting"),
    ],
)
def test_bad_settings_are_named(load, words, message):
    with pytest.raises(ChangewiseError, match=message):
        load(*words).sources(["mask"])


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_an_epoch_counts_the_real_pairs_with_labels_at_any_ratio(tmp_path, foreign, ratio):
    root = write_pairs(tmp_path, 7, 7)
    files = [[root / folder / f"p{n}.png" for folder in ("A", "B", "label")] for n in range(7)]
    pairs = [Pair(f"p{n}", f"p{n}", *paths) for n, paths in enumerate(files)]
    worded = [replace(pair, mask=None, captions=(Caption("A road.", "dataset"),)) for pair in pairs]
    write_manifest(root / "manifest.jsonl", {"train": pairs[:2] + worded[2:6], "val": pairs[6:]})
    words = ["data=folder", f"data.root={root}", "loss.weights.caption=0", "loss.weights.qa=0"]
    words += [
        f"data.synthetic.root={foreign}",
        f"data.synthetic.ratio={ratio}",
        "data.test_fraction=0",
    ]
    assert changewise.DataModule(changewise.compose(words)).epoch_size == 2
