"""Runs that a table compares differ only in what the table says."""

import itertools
import json

import pytest
import torch

import changewise
from changewise.training.callbacks.schedule import Budget
from changewise.training.text_plan import text_notes

ALONE = "loss.weights.caption=0", "loss.weights.qa=0"
FAINT = "loss.weights.caption=1e-9", "loss.weights.qa=1e-9"


@pytest.fixture
def prepared(configure):
    def prepared(root, *words):
        plain = "model=tiny", "data=folder", "data.num_workers=0", "trainer.accelerator=cpu"
        config = configure(*plain, f"data.root={root}", *words)
        return changewise.TrainingModule(config, changewise.DataModule(config))

    return prepared


def budget(module):
    return Budget.of(module.config, module.data.epoch_size)


def batches(module):
    loader = module.data.train_dataloader()
    for epoch in itertools.count():
        loader.sampler.set_epoch(epoch)
        yield from (batch for one in loader for batch in one.batches)


def assert_same_mask_samples(one, other, steps):
    assert budget(one) == budget(other)
    for batch, twin in itertools.islice(zip(batches(one), batches(other), strict=True), steps):
        assert batch.ids == twin.ids
        for key in ("before", "after", "masks"):
            assert torch.equal(getattr(batch, key), getattr(twin, key))


def rewrite(root, change):
    rows = map(json.loads, (root / "manifest.jsonl").read_text().splitlines())
    (root / "manifest.jsonl").write_text("\n".join(json.dumps(change(row)) for row in rows))
    return root


def without_text(row):
    return {key: value for key, value in row.items() if key not in ("captions", "questions")}


@pytest.mark.parametrize("crop", [512, 64])
def test_the_mask_meets_the_same_samples_beside_a_dataset_s_own_text(
    prepared, write_pairs, tmp_path, crop
):
    root = write_pairs(tmp_path, side=160)
    one, other = (prepared(root, f"data.crop={crop}", *words) for words in (ALONE, FAINT))
    assert_same_mask_samples(one, other, 12)


def test_the_mask_meets_the_same_windows_of_large_scenes(prepared, write_pairs, tmp_path):
    root = rewrite(write_pairs(tmp_path, side=80), without_text)
    one, other = (prepared(root, "data.crop=32", *words) for words in (ALONE, FAINT))
    assert_same_mask_samples(one, other, 12)


@pytest.mark.real_data
def test_the_mask_meets_the_same_samples_of_levir(prepared, real_data):
    root = real_data / "levir-text"
    assert_same_mask_samples(prepared(root, *ALONE), prepared(root, *FAINT), 120)


def test_a_synthetic_ratio_changes_only_the_pairs_that_are_drawn(prepared, write_pairs, tmp_path):
    def by_rule(row):
        caption = {"text": "Templates differ, templates differ.", "origin": "rule"}
        return without_text(row) | {"captions": [caption]}

    real = write_pairs(tmp_path / "real")
    made = rewrite(write_pairs(tmp_path / "made", ["train"] * 9, seed=1), by_rule)
    plain = prepared(real)
    mixed = prepared(real, f"data.synthetic.root={made}", "data.synthetic.ratio=0.5")
    assert budget(mixed) == budget(plain)
    assert mixed.start.stored.blueprint.to_plain() == plain.start.stored.blueprint.to_plain()
    drawn = list(itertools.islice(batches(mixed), 24))
    assert any(key.startswith("synthetic:") for batch in drawn for key in batch.ids)
    assert not any("Templates" in str(batch.captions) for batch in drawn)


@pytest.mark.parametrize("model", ["tiny", "change3d_caption_tiny"])
def test_no_preset_cuts_a_long_caption(prepared, write_pairs, tmp_path, model):
    caption = " ".join(f"word{number}" for number in range(90))
    root = rewrite(write_pairs(tmp_path), lambda row: row | {"captions": [caption]})
    head = prepared(root, f"model={model}").model.caption_head
    assert head.codec.decode(head.target(caption)) == caption


def test_text_that_goes_unused_is_counted(prepared, write_pairs, tmp_path):
    module = prepared(write_pairs(tmp_path), "model.caption.max_tokens=3")
    flips, limit = text_notes(module.model, module.data.sources, module.config.data)
    assert flips.startswith("1 of 3 texts have a word that cannot surely follow")
    assert limit.startswith("model.caption.max_tokens=3 cuts 1 of 1 captions")
