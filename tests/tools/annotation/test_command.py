import json
import re

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules.manifests.table import read_manifest
from changewise.language.claims import read_place, read_whether, read_yes_or_no


def test_rule_text_is_true_of_each_tile_of_a_larger_scene(annotate, draw_pairs, tmp_path, out, cli):
    root = draw_pairs(tmp_path / "large", 12, side=96)
    summary = annotate("rules", "data.crop=48", "data.subject=flooding", root=root)
    assert summary["data"] == "large"
    assert "12 pairs are cut into 48 tiles" in cli.printed.err
    pairs = read_manifest(out / "manifest.jsonl").pairs
    assert (len(pairs), list(summary["text_origins"])) == (48, ["rule"])
    for pair in pairs:
        top, left, height, width = pair.window
        tile = np.asarray(Image.open(pair.mask))[top : top + height, left : left + width]
        assert (read_place(pair.captions[0].text) not in (None, "none")) == tile.any()
    assert "flooding" in (out / "texts.jsonl").read_text()


@pytest.mark.parametrize("count", [3, 9])
def test_every_pair_of_a_small_set_gets_true_questions(annotate, draw_pairs, tmp_path, out, count):
    summary = annotate("rules", root=draw_pairs(tmp_path / "small", count))
    assert summary["train_command"].endswith(str(out))
    pairs = read_manifest(out / "manifest.jsonl").pairs
    assert len(pairs) >= count
    for pair in pairs:
        assert len(pair.captions) == 4 <= len({question.id for question in pair.questions})
        mask = np.asarray(Image.open(pair.mask))
        for question in pair.questions:
            if question.kind != "existence":
                assert read_whether(question.answer) == mask.any(), question
            elif not mask.any():
                assert read_yes_or_no(question.answer) == "no", question


def test_pairs_that_get_no_text_are_explained_and_a_set_of_them_is_refused(
    annotate, draw_pairs, tmp_path
):
    root = draw_pairs(tmp_path / "gaps", 9)
    masks, words = sorted(root.glob("label/*.png")), ("rules", "data.labels.ignore=[128]")
    for number, path in enumerate(masks):
        mask = np.array(Image.open(path))
        mask[:10] = 128
        Image.fromarray(mask).save(path)
        if number == 5:
            notes = annotate(*words, root=root, out=tmp_path / "part")["notes"]
            assert re.search("6 of the pairs have no text.*a tenth.*data.crop", " ".join(notes))
    assert "No pair in" in annotate(*words, root=root, status=2)


def test_a_small_sample_has_every_split(annotate):
    assert annotate("rules", "--limit", 3)["splits"] == {"train": 1, "test": 1, "val": 1}


@pytest.mark.parametrize("pipeline", ["rules", "jl1"])
def test_the_pilots_command_does_not_shrink_a_longer_job(annotate, model, lines, pipeline):
    flags = model.flags if pipeline == "jl1" else []
    annotate(pipeline, *flags, "--limit", 4)
    longer = lines("manifest.jsonl")
    assert annotate(pipeline, *flags, "--limit", 2)["pairs"] == 4
    assert lines("manifest.jsonl") == longer


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["jl1"], "--writer MODEL"),
        (["rules", "--dry-run"], "--dry-run goes with"),
        (["jl1", "--writer", "x", "--regions", "run"], "--regions goes with"),
        (["jl1", "--writer", "x", "--prompts", "disastre"], "neither a preset"),
        (["rules", "model=tiny"], "only data"),
    ],
)
def test_bad_usage(annotate, out, words, message):
    assert message in annotate(*words, status=2)
    assert not out.exists()


def test_an_emptied_job_file_is_one_message(annotate, out):
    annotate("rules", "--limit", 1)
    (out / "work/job.json").write_text("")
    assert "job.json is empty" in annotate("rules", status=2)


def test_other_files_are_never_written_over(annotate, scenes, out):
    out.mkdir()
    (out / "manifest.jsonl").write_text(json.dumps({"mine": 1}))
    assert "not empty" in annotate("rules", status=2)
    assert "overlap" in annotate("rules", out=scenes / "text", status=2)
