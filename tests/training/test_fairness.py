"""Runs that a table compares differ only in what the table says."""

import itertools
import json

import pytest
import torch

from changewise.data_modules.mixture import load_mixture
from changewise.training.preparation import prepare
from changewise.training.text_plan import text_notes

ALONE = "loss.weights.caption=0", "loss.weights.qa=0"
FAINT = "loss.weights.caption=1e-9", "loss.weights.qa=1e-9"


@pytest.fixture
def prepared(configure):
    def prepared(root, *words):
        plain = "model=tiny", "data=folder", "data.num_workers=0", "trainer.accelerator=cpu"
        config = configure(*plain, f"data.root={root}", *words)
        return prepare(config, load_mixture(config.data, config.mix, config.model.tasks), {})

    return prepared


def assert_same_mask_samples(one, other, steps):
    assert one.budget == other.budget
    both = zip(one.train_dataloader(), other.train_dataloader(), strict=True)
    for step, same in itertools.islice(both, steps):
        for batch, twin in zip(step, same, strict=True):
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
    one, other = (prepared(root, f"data.crop={crop}", *words)[0] for words in (ALONE, FAINT))
    assert_same_mask_samples(one, other, 12)


def test_the_mask_meets_the_same_windows_of_large_scenes(prepared, write_pairs, tmp_path):
    root = rewrite(write_pairs(tmp_path, side=80), without_text)
    one, other = (prepared(root, "data.crop=32", *words)[0] for words in (ALONE, FAINT))
    assert_same_mask_samples(one, other, 12)


@pytest.mark.real_data
def test_the_mask_meets_the_same_samples_of_levir(prepared, real_data):
    root = real_data / "levir-text"
    assert_same_mask_samples(prepared(root, *ALONE)[0], prepared(root, *FAINT)[0], 120)


def test_a_synthetic_ratio_changes_only_the_pairs_that_are_drawn(prepared, write_pairs, tmp_path):
    def by_rule(row):
        caption = {"text": "Templates differ, templates differ.", "origin": "rule"}
        return without_text(row) | {"captions": [caption]}

    real = write_pairs(tmp_path / "real")
    made = rewrite(write_pairs(tmp_path / "made", ["train"] * 9, seed=1), by_rule)
    plain, stored = prepared(real)
    mixed, other = prepared(real, f"data.synthetic.root={made}", "data.synthetic.ratio=0.5")
    assert mixed.budget == plain.budget
    assert other.blueprint.to_plain() == stored.blueprint.to_plain()
    batches = [batch for step in itertools.islice(mixed.train_dataloader(), 24) for batch in step]
    assert any(key.startswith("synthetic:") for batch in batches for key in batch.ids)
    assert not any("Templates" in str(batch.captions) for batch in batches)


@pytest.mark.parametrize("model", ["tiny", "change3d_caption_tiny"])
def test_no_preset_cuts_a_long_caption(prepared, write_pairs, tmp_path, model):
    caption = " ".join(f"word{number}" for number in range(90))
    root = rewrite(write_pairs(tmp_path), lambda row: row | {"captions": [caption]})
    head = prepared(root, f"model={model}")[0].model.caption_head
    assert head.codec.decode(head.target(caption)) == caption


def test_text_that_goes_unused_is_counted(prepared, write_pairs, tmp_path):
    module, _ = prepared(write_pairs(tmp_path), "model.caption.max_tokens=3")
    flips, limit = text_notes(module.model, module.sources, module.config.data)
    assert flips.startswith("1 of 3 texts have a word that cannot surely follow")
    assert limit.startswith("model.caption.max_tokens=3 cuts 1 of 1 captions")
