import copy
import gc
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from huggingface_hub import constants
from PIL import Image

import changewise
from changewise import ChangewiseError
from changewise.inference.result import preview
from changewise.records import Window

ASKED = ["Where is the change?", "Was a road built?"]


@pytest.fixture
def encodings(model, monkeypatch):
    """The size of each pair that the model encodes."""
    sizes, encode = [], model.network.encode

    def counted(before, after, for_text):
        sizes.append(tuple(before.shape[-2:]))
        return encode(before, after, for_text)

    monkeypatch.setattr(model.network, "encode", counted)
    return sizes


def test_importing_the_package_does_not_import_torch():
    code = (
        "import changewise, sys; assert 'load' in dir(changewise); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_model_that_cannot_decline_says_so_once_it_is_asked(store, noise):
    result = changewise.load(store("model=tiny", "model.qa.reader=null")).predict(*noise(32, 32))
    assert result.notes == []
    result.ask(["Was there a wildfire?", "Why?"])
    (note,) = result.notes
    assert "cannot decline" in note


def test_paths_arrays_tensors_and_pil_images_give_one_result(plain, noise, tmp_path):
    before, after = noise(40, 50)
    Image.fromarray(after).save(tmp_path / "after.png")
    expected = plain.predict(before, after).mask
    tensor = torch.from_numpy(after).permute(2, 0, 1)
    pictures = Image.fromarray(after), Image.fromarray(after).convert("RGBA")
    for form in (tmp_path / "after.png", str(tmp_path / "after.png"), tensor, *pictures):
        assert np.array_equal(plain.predict(before, form).mask, expected)
    grey = plain.predict(before[..., 0], Image.fromarray(after[..., 0]), bands=[1, 1, 1])
    assert np.array_equal(grey.mask, expected)
    for values in (after.astype(int), after.astype(np.float32), after / 255, tensor.half() / 255):
        found = plain.predict(before, values)
        assert (found.mask != expected).mean() < 0.005  # Rounding decides the exact ties.
        assert found.notes == []


def test_masked_values_and_clear_colours_are_nodata(plain, noise, tmp_path):
    before, after = noise(40, 50) // 2
    found = plain.predict(before, np.ma.masked_array(after, np.indices(after.shape)[0] < 5))
    assert found.notes == []
    assert found.valid.sum() == 35 * 50
    assert np.array_equal(found.mask[5:], plain.predict(before, after).mask[5:])
    picture = Image.fromarray(after).quantize(8)
    picture.info["transparency"] = 3
    picture.save(tmp_path / "after.png")
    for form in (picture, tmp_path / "after.png"):
        assert np.array_equal(plain.predict(before, form).valid, np.array(picture) != 3)


def test_the_public_names_are_those_that_the_manual_lists(plain, noise, manual_page):
    page = manual_page("docs/reference/python.md")
    sections = dict(re.findall(r"(?ms)^### (\w+)\n(.*?)(?=^###? |\Z)", page))
    result, series = plain.predict(*noise(8, 8)), plain.predict_series(noise(8, 8))
    assert set(changewise.__all__) <= sections.keys()
    for thing in (plain, result, series, result.regions[0]):
        listed = re.findall(
            r"(?m)^(?:#### \w+\.|- `)?(\w+)(?:$|`?: )", sections[type(thing).__name__]
        )
        assert {name for name in dir(thing) if not name.startswith("_")} <= set(listed)
    assert (type(plain), type(result)) == (changewise.Model, changewise.Result)


def test_a_result_outlives_a_change_of_folder(plain, noise, tmp_path, monkeypatch):
    Image.fromarray(image := noise(8, 8)[0]).save(tmp_path / "a.png")
    monkeypatch.chdir(tmp_path)
    result = plain.predict("a.png", "a.png")
    monkeypatch.chdir(tmp_path.parent)
    assert np.array_equal(preview(result)[0], image)


def test_numpy_s_numbers_are_saved_as_numbers(plain, noise, tmp_path):
    plain.predict(*noise(8, 8), threshold=np.float32(0.25), tile=np.int64(32)).save(tmp_path)
    saved = json.loads((tmp_path / "result.json").read_text())
    assert (saved["threshold"], saved["tile"]) == (0.25, 32)


def test_a_figure_has_its_numbers_on_their_regions_and_shows_the_notes(plain, painted):
    mask = np.zeros((60, 60), bool)
    mask[5:55, 5:55] = True
    mask[10:50, 10:50] = False
    mask[20:25, 20:40] = mask[20:40, 20:25] = True
    *_, panel, text = plain.predict(*painted(mask, size=1), keep_resolution=True).plot().axes
    (x1, y1), (x2, y2) = (map(int, badge.get_position()) for badge in panel.texts)
    assert mask[[y1, y2], [x1, x2]].all()
    assert not 10 <= x1 < 50
    assert text.texts[0].get_text().startswith("Note: The resolution")


def test_a_caption_goes_to_one_region_and_says_what_it_is_about(model, geotiff, noise, tmp_path):
    dates = [geotiff(f"{name}.tif", x) for name, x in zip("ab", noise(32, 32), strict=True)]
    high = np.percentile(model.predict(*dates, probabilities=True).probability, 90)
    result = model.predict(*dates, threshold=high)
    features = json.loads((result.save(tmp_path / "out") / "changes.geojson").read_text())
    said = [
        (f["properties"]["caption"], f["properties"]["caption_about"]) for f in features["features"]
    ]
    assert said[:2] == [(result.caption, "the whole pair"), (None, None)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": np.zeros((2, 8, 8, 3))}, r"shape \(2, 8, 8, 3\)"),
        ({"after": None}, "NoneType"),
        ({"after": "nowhere.tif"}, r"nowhere\.tif does not exist"),
        ({"questions": [" "]}, "question is empty"),
        ({"threshold": 1}, "between 0 and 1"),
        ({"threshold": "high"}, "Give a number"),
        ({"tile": 64.5}, "a whole number"),
        ({"tile": 10_000}, "2,048"),
        ({"bands": [1, 2]}, "takes 3 bands"),
        ({"bands": [1, 2, 4]}, "^`before` has 3 bands"),
        ({"value_range": (5, 5)}, "dark value"),
        ({"value_range": (0, 5, 9, 5)}, "dark value"),
        ({"context": "x" * 2001}, "2,000"),
        ({"batch_size": 0}, "tiles from 1"),
        ({"min_area": float("nan")}, "square metres, of 0"),
        ({"min_area": 5}, "`before` .* is not on the Earth"),
        ({"aoi": "nowhere.gpkg"}, r"nowhere\.gpkg is not a file"),
        ({"aoi": np.ones((8, 9), bool)}, "^`aoi` is 9 x 8 px"),
    ],
)
def test_bad_arguments_are_explained(model, noise, options, message):
    before, after = noise(8, 8)
    with pytest.raises(ChangewiseError, match=message):
        model.predict(**{"before": before, "after": after, **options})


def test_a_pair_is_encoded_once_for_all_its_questions(model, noise, encodings):
    result = model.predict(*noise(32, 32), ASKED)
    assert result.ask(ASKED[1]) == result.answers[1]
    assert len(result.answers) == 3
    assert encodings == [(32, 32)]
    assert "About the whole pair" in str(result)


def test_text_on_a_large_scene_is_about_the_window_that_it_names(model, noise, encodings):
    before, after = noise(100, 150)
    result = model.predict(before, after, ASKED)
    top, left, height, width = result.window
    part = np.s_[top : top + height, left : left + width]
    assert result.window == result.regions[0].caption_window
    assert result.mask[part].any()
    assert encodings.count((32, 32)) == sum(r.caption is not None for r in result.regions)
    network = model.network
    dates = (torch.from_numpy(x[part] / np.float32(255)).permute(2, 0, 1) for x in (before, after))
    with torch.no_grad():
        outputs, visual = network.encode(*(date[None] for date in dates), True)
        visual = outputs.with_layout(visual, truth=torch.from_numpy(result.mask[part])[None].long())
        assert [result.caption] == network.caption_head.describe(visual, 1)
        assert [result.answers] == network.qa_head.answer(visual, [ASKED], 1)
    assert f"rows {top}-{top + 31}, columns {left}-{left + 31}" in str(result)
    result.ask(ASKED[0], region=2)
    windows = [Window(**answer["window"]) for answer in result.to_dict()["answers"]]
    assert windows == [result.window, result.window, result.regions[1].caption_window]


def test_with_no_change_text_is_about_ground_that_has_data(model, noise):
    before, after = noise(100, 150)
    before[:, :120] = 0
    result = model.predict(before, after, nodata=0, threshold=0.9999)
    assert not result.regions
    assert result.window == (34, 118, 32, 32)


def test_a_context_stands_where_training_puts_it(model, store, noise):
    context = "Only roads matter."
    short = "model.caption.max_tokens=5", "model.qa.max_tokens=5"
    trained = changewise.load(
        store("model=tiny", *short, f"model.qa.context='{context}'"), "cpu", "fp32"
    )
    dates = noise(32, 32)
    usual, prompted = (model.predict(*dates, ASKED, context=x).answers for x in (None, context))
    assert usual != prompted == trained.predict(*dates, ASKED).answers
    assert model.predict(*dates, ASKED).answers == usual


def test_a_context_that_nothing_would_read_is_refused(cli, folder, model, painted, tmp_path):
    dates = painted(np.zeros((32, 32), bool))
    unasked = cli("predict", folder, *dates, "--out", tmp_path, "--context", "Roads.", status=2)
    assert "--context goes with --ask" in unasked
    result = model.predict(*dates, context="Roads.")
    assert result.ask("How much has changed?").endswith("whatever the context.")


def test_a_question_past_training_s_limit_is_read_whole(store, noise):
    short = "model=tiny", "model.caption.max_tokens=5", "model.qa.max_tokens=5"
    limited, free = (
        changewise.load(store(*short, f"model.qa.max_question_tokens={limit}"), "cpu", "fp32")
        for limit in (1, "null")
    )
    dates = noise(32, 32)
    assert limited.predict(*dates, ASKED).answers == free.predict(*dates, ASKED).answers


@pytest.mark.parametrize("precision", ["auto", "bf16", "fp32"])
def test_the_network_takes_plain_float32_batches(store, pretrained, noise, precision):
    folder = store("model=tiny", "model.caption.max_tokens=4", *pretrained)
    model, dates = changewise.load(folder, "cpu", precision), noise(32, 32)
    assert isinstance(model.network, torch.nn.Module)
    assert not model.network.training
    if precision == "bf16":
        assert any(weight.dtype == torch.bfloat16 for weight in model.network.parameters())
    before, after = torch.from_numpy(dates / np.float32(255)).permute(0, 3, 1, 2)[:, None]
    with torch.no_grad():
        logits = model.network(before, after).mask_logits
    expected = model.predict(*dates, probabilities=True).probability
    assert logits.shape == (1, 32, 32)
    np.testing.assert_allclose(logits[0].sigmoid().numpy(), expected, atol=1e-6)
    other = copy.deepcopy(model.network)
    other.mask_head.classify.bias.data += 1
    assert (other(before, after).mask_logits > logits).all()


@pytest.mark.parametrize(
    "choice",
    [
        "model=tiny loss.weights.mask=0 model.caption.max_tokens=3 model.qa.max_tokens=3",
        "model=tiny loss.weights.caption=0 model.qa.max_tokens=3",
        "model=changeformer_tiny",
        "model=change3d_tiny",
        "model=change3d_caption_tiny model.caption.max_tokens=3",
        "model=siamese_resnet_tiny",
    ],
)
def test_every_kind_of_model_gives_what_it_has_heads_for(store, noise, tmp_path, choice):
    model = changewise.load(store(*choice.split()))
    result = model.predict(*noise(45, 70), ASKED if "qa" in model.tasks else ())
    given = {"mask": result.mask, "caption": result.caption, "qa": result.answers or None}
    assert tuple(task for task, value in given.items() if value is not None) == model.tasks
    assert (result.save(tmp_path) / "mask.png").exists() == ("mask" in model.tasks)
    assert len(result.plot().axes) == 3 + ("mask" in model.tasks)
    if "qa" not in model.tasks:
        with pytest.raises(ChangewiseError, match="no question-answering head"):
            result.ask(ASKED[0])


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_the_mask_alone_loads_no_language_model_and_is_the_same(
    store, pretrained, noise, monkeypatch, is_pretrained
):
    folder = (
        store("model=tiny", "model.caption.max_tokens=4", *pretrained) if is_pretrained else store()
    )
    dates = noise(32, 32)
    whole = changewise.load(folder, "cpu", "fp32").predict(*dates, probabilities=True)
    monkeypatch.delattr("changewise.models.architectures.joint.QAHead")
    masks, captions = (
        changewise.load(folder, "cpu", "fp32", x) for x in ("mask", ["caption", "mask"])
    )
    found = masks.predict(*dates, probabilities=True)
    assert np.array_equal(found.probability, whole.probability)
    assert (masks.tasks, found.caption, found.to_dict()["tasks"]) == (("mask",), None, ["mask"])
    assert captions.predict(*dates).caption == whole.caption
    with pytest.raises(ChangewiseError, match="Add it to --tasks"):
        found.ask("Why?")


def test_tasks_that_cannot_be_loaded_are_refused(store, folder):
    for tasks, message in (
        ("masks", "Did you mean mask"),
        ("qa", "Add mask"),
        ([], "has heads for"),
    ):
        with pytest.raises(ChangewiseError, match=message):
            changewise.load(folder, tasks=tasks)
    with pytest.raises(ChangewiseError, match=r"has heads for mask\."):
        changewise.load(store("model=fc_siam_diff_tiny"), tasks=["mask", "qa"])


def test_a_result_shows_itself_and_users_text_stays_text(model, noise):
    shown = model.predict(*noise(32, 32), r'"><script>$\oops{$')._repr_html_()
    assert shown.startswith('<img src="data:image/png;base64,')
    assert "<script>" not in shown


def test_the_preview_of_a_large_scene_keeps_image_and_mask_together(plain):
    before = np.full((2100, 30, 3), 100, np.uint8)
    after = before + np.uint8(150) * (np.arange(2100) % 7 < 3)[:, None, None]
    _, shown, mask, step = preview(plain.predict(before, after, tile=512))
    assert np.array_equal(shown, after[::step, ::step])
    assert np.array_equal(mask, shown[..., 0] > 100)


def test_no_scratch_files_outlive_a_result_or_a_failure(plain, noise, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = plain.predict(*noise(8, 8))
    assert any(tmp_path.iterdir())
    with pytest.raises(ChangewiseError):
        plain.predict(noise(8, 8)[0], noise(8, 9)[0])
    del result
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_a_hub_id_loads_from_the_hub_s_cache(model, folder, noise, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("changewise.storage.opening.log.warning", lambda *x: warnings.append(x[1]))
    repo, commit = tmp_path / "models--someone--floods", "c0ffee" + "0" * 34
    shutil.copytree(folder, repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    dates = noise(32, 32)
    found = changewise.load("someone/floods", "cpu", "fp32").predict(*dates)
    assert np.array_equal(found.mask, model.predict(*dates).mask)
    assert warnings == ["someone/floods"]
    assert changewise.load(f"someone/floods@{commit}")._engine.source.name == commit
    with pytest.raises(ChangewiseError, match="the hub did not give it"):
        changewise.load("someone/fires")
    (tmp_path / "someone").mkdir()
    for path in ("someone/floods", "runs/flood", "Models/flood"):
        with pytest.raises(ChangewiseError, match=r"does not exist\. Give"):
            changewise.load(path)


def test_a_model_takes_its_threshold_beams_and_true_range_along(cli, quick, noise, tmp_path):
    settings = "evaluation.threshold=tune", "evaluation.beams=2", "data.value_range=[0,100]"
    small = "model=fc_siam_diff_tiny", *(x for x in quick if not x.startswith("model"))
    settings += ("evaluation.views=2",)
    cli("train", *small, *settings, "trainer.max_steps=1", f"run_dir={tmp_path / 'run'}")
    tuned = json.loads((tmp_path / "run" / "metrics.json").read_text())["threshold"]
    assert tuned != 0.5
    cli("export", tmp_path / "run", "--out", tmp_path, "--format", "bundle")
    model = changewise.load(tmp_path / "model")
    result = model.predict(*noise(32, 32))
    assert (result.to_dict()["threshold"], model._engine.stored.decoding.beams) == (tuned, 2)
    card = (tmp_path / "model" / "README.md").read_text()
    assert f"| Value range | 0 to 255 |\n| Threshold | {tuned:g} |" in card
    assert "| Flips and turns averaged | 2 |" in card
    assert result.to_dict()["views"] == 2
    last = changewise.load(tmp_path / "run" / "checkpoints" / "last.ckpt")._engine.stored.decoding
    assert (last.threshold, last.beams) == (0.5, 2)


@pytest.mark.real_data
def test_another_kind_of_hub_model_is_refused():
    with pytest.raises(ChangewiseError, match="not a changewise model"):
        changewise.load("facebook/dinov2-small")


def test_a_run_s_card_has_its_data_scores_and_caveats(finished_run):
    _, header, card = (finished_run / "model" / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header)["library_name"] == "changewise"
    for expected in ("| Training data | generated |", "up to 32 px", "| IoU |", "by rule"):
        assert expected in card
    assert str(finished_run.parent) not in card
