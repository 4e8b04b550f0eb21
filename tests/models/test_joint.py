import itertools

import numpy as np
import pytest
import torch

from changewise.errors import ChangewiseError
from changewise.language.facts import PLACES, mask_facts
from changewise.models import base
from changewise.models.layout import TOKEN_WORDS, layout_weights
from changewise.models.precision import Hardware
from changewise.models.visual_tokens import Visual
from changewise.records import IGNORE, TASKS

CAPTIONS = [["A road was built."]] * 3
QUESTIONS = [[("Where is the change?", "In the upper left."), ("A road?", "Yes")]] * 3
ENCODERS = {
    "timm": [],
    **{
        name: [
            "model.encoder.backend=transformers",
            f"model.encoder.name={name}",
            "~model.encoder.options",
            "model.encoder.options={hidden_size:32,num_hidden_layers:4,num_attention_heads:2}",
        ]
        for name in ("dinov2", "dinov2_with_registers", "vit", "siglip_vision_model")
    },
}


def losses(model, dates):
    outputs = model(*dates, CAPTIONS, QUESTIONS)
    found = zip(TASKS, (outputs.mask_logits, *map(outputs.losses.get, TASKS[1:])), strict=True)
    return {task: value.square().mean() for task, value in found if value is not None}


def reached(model, loss):
    model.zero_grad()
    loss.backward()
    return {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}


@pytest.mark.parametrize("tune", ["lora", "full", "frozen"])
@pytest.mark.parametrize("task", TASKS)
def test_each_loss_reaches_the_shared_trainable_weights(build, dates, task, tune):
    model = build(f"model.encoder.tune={tune}")
    names = reached(model, losses(model, dates)[task])
    assert {name for name, _ in model.named_parameters() if name.startswith("neck.")} <= names
    in_encoder = {name for name in names if name.startswith("encoder.")}
    if tune == "lora":
        adapters = {
            name for name, _ in model.encoder.named_parameters("encoder") if "lora_" in name
        }
        assert in_encoder == adapters
        assert {name.split(".")[4] for name in adapters} == {"2", "3"}
    else:
        assert any("patch_embed" in name for name in in_encoder) == (tune == "full")
        assert bool(in_encoder) == (tune == "full")


@pytest.mark.parametrize(
    "kept", [kept for count in (1, 2, 3) for kept in itertools.combinations(TASKS, count)]
)
def test_any_head_can_be_left_out_with_no_idle_weights(build, dates, kept):
    model = build(*(f"loss.weights.{task}=0" for task in TASKS if task not in kept))
    found = losses(model, dates)
    assert tuple(found) == model.tasks == kept
    reached(model, sum(found.values()))
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    prediction = model.predict(*dates, [["Where?"]] * 3)[0]
    said = (prediction.mask is not None, prediction.caption is not None, bool(prediction.answers))
    assert said == tuple(task in kept for task in TASKS)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("bands", "size"), [(3, (30, 50)), (1, (32, 32)), (6, (64, 48))])
def test_any_backend_band_count_and_size(build, encoder, bands, size):
    model = build(*ENCODERS[encoder], "loss.weights.qa=0", "model.detail=null", bands=bands)
    before, after = torch.rand(2, 1, bands, *size, requires_grad=True).unbind()
    logits = model(before, after).mask_logits
    assert logits.shape == (1, *size)
    (gradient,) = torch.autograd.grad(logits.sum(), after)
    assert gradient[0, :, -1, -1].all(), "the last row and column of every band must be seen"


def test_other_bands_than_in_training_are_refused(build):
    with pytest.raises(ChangewiseError, match="3 bands, and these have 1"):
        build().predict(*torch.rand(2, 1, 1, 32, 32))


def test_a_pair_is_encoded_once_for_all_its_texts(build, dates):
    model, images = build(), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: images.append(len(inputs[0])))
    model(*dates, [row * 4 for row in CAPTIONS], [row * 4 for row in QUESTIONS])
    model.predict(*dates, [["Where?", "How much?"]] * 3)
    assert images == [6, 6]


@pytest.mark.parametrize("task", ["caption", "qa"])
def test_language_heads_read_the_predicted_mask_but_cannot_bend_it(build, dates, task, monkeypatch):
    model = build()
    first = losses(model, dates)[task]
    assert not any(name.startswith("mask_head.") for name in reached(model, first))
    monkeypatch.setattr(base, "layout_weights", lambda masks: layout_weights(~masks))
    assert losses(model, dates)[task] != first


@pytest.mark.parametrize(
    "setting", ["layout_from=truth", "layout_from=prediction", "layout_tokens=false"]
)
def test_training_shows_the_text_heads_any_true_mask(build, dates, setting):
    model = build(f"model.{setting}")
    truth = torch.full((3, *dates[0].shape[2:]), IGNORE)
    truth[0] = 0
    truth[0, :8, :8] = 1
    own, taught = (model(*dates, CAPTIONS, QUESTIONS, masks) for masks in (None, truth))
    assert (own.losses["qa"] != taught.losses["qa"])[::2].tolist() == [
        "truth" in setting,
        False,
        False,
    ]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_shortened_encoder_gives_the_whole_one_s_early_features(build, dates, encoder):
    common = [*ENCODERS[encoder], "loss.weights.qa=0", "model.encoder.tune=frozen"]
    common.append("loss.weights.caption=0")
    whole = build(*common).encoder
    half = build(*common, "model.encoder.reach=0.5", "model.encoder.depths=2").encoder
    assert not half.load_state_dict(whole.state_dict(), strict=False).missing_keys
    assert len(half.backbone.blocks) == 2
    torch.testing.assert_close(half(dates[0])[0], whole(dates[0])[0][:2])


@pytest.mark.parametrize("encoder", ["timm", "dinov2"])
def test_text_heads_read_the_deep_blocks_as_pretrained_and_masks_never_run_them(
    build, dates, encoder
):
    common = [*ENCODERS[encoder], "model.encoder.reach=0.5", "model.encoder.depths=2"]
    tuned = build(*common).encoder
    frozen = build(*ENCODERS[encoder], "model.encoder.tune=frozen").encoder
    plain = {k.replace(".base_layer", ""): x for k, x in tuned.state_dict().items()}
    assert not frozen.load_state_dict(plain, strict=False).missing_keys
    tuned(dates[0])  # a resumed run may start with a crop step
    (shared, deep), (unadapted, _) = tuned(dates[0], for_text=True), frozen(dates[0])
    torch.testing.assert_close(deep, unadapted[2:])
    assert not torch.allclose(shared[1], unadapted[1], atol=1e-3)
    assert all(p.requires_grad == ("lora_" in name) for name, p in tuned.named_parameters())
    tuned.backbone.blocks[2].register_forward_hook(lambda *_: pytest.fail("a deep block ran"))
    torch.testing.assert_close(tuned(dates[0]), (shared, []))


@pytest.mark.parametrize("seed", range(12))
def test_layout_words_match_the_facts_of_a_clear_mask(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((96, 96), bool)
    cells = rng.choice(9, size=seed % 4, replace=False)
    for cell, side in zip(cells, (26, 20, 18), strict=False):
        top, left = (32 * at + 3 for at in divmod(cell, 3))
        mask[top : top + side, left : left + side] = True
    weights = layout_weights(torch.from_numpy(mask)[None])[0]
    tokens = weights.split([len(words) for words in TOKEN_WORDS])
    assert [float(token.sum()) for token in tokens] == pytest.approx([1] * len(tokens))
    words = [options[token.argmax()] for options, token in zip(TOKEN_WORDS, tokens, strict=True)]
    facts = mask_facts(mask)
    assert {i for i in range(9) if words[i] != "no"} == set(cells)
    count, _, _, amount, row, column, number = words[9:]
    assert number == ("no", "one", "two", "three")[len(cells)]
    if facts.changed:
        assert (count, amount) == (facts.count, facts.amount)
        assert words.index(f"{row} {column}") == PLACES.index(facts.place)
    else:
        assert (count, amount, row, column) == ("no",) * 4


@pytest.mark.parametrize(
    ("side", "chance", "is_true", "amount"),
    [
        (9, 0.9, False, "tiny"),
        (9, 0.4, False, "no"),
        (1, 0.99, False, "tiny"),
        (11, 0.6, False, "tiny"),
        (1, 0.1, True, "tiny"),
    ],
)
def test_all_that_the_mask_marks_is_told_as_change(side, chance, is_true, amount):
    chances = torch.full((1, 100, 100), 0.01)
    chances[0, :side, :side] = chance
    truth = (chances > 0.01).long() if is_true else None
    layout = base.Outputs(chances.logit()).with_layout(Visual(None), truth=truth).layout[0]
    extent = layout.split([len(words) for words in TOKEN_WORDS])[12]
    assert TOKEN_WORDS[12][extent.argmax()] == amount


def test_bf16_follows_fp32(build, dates, pretrained):
    exact = losses(build(*pretrained), dates)
    with Hardware.choose("cpu", "bf16").autocast():
        model = build(*pretrained, precision="bf16")
        torch.testing.assert_close(losses(model, dates), exact, rtol=0.03, atol=0)
    assert {p.dtype for p in model.parameters() if p.requires_grad} == {torch.float32}


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_precision_follows_the_hardware(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert Hardware.choose("cpu").dtype == dtype


@pytest.mark.parametrize("preset", ["tiny", "small", "base", "large"])
def test_every_preset_s_own_layers_fit_together(configure, blueprint, dates, preset):
    """The presets' base models are too large to fetch, so tiny's stand in."""
    plan, config = blueprint(), configure(f"model={preset}").model
    bases = {part: getattr(plan.config, part) for part in ("encoder", "detail", "qa")}
    plan = type(plan)(config.model_copy(update=bases), plan.normalisation, plan.vocabulary)
    found = losses(plan.build(Hardware.choose("cpu", "fp32")), dates)
    assert tuple(found) == TASKS
    assert all(loss.isfinite() for loss in found.values())


@pytest.mark.parametrize("views", [2, 4, 8])
def test_views_average_the_masks_of_a_pair_s_flips_and_turns(build, views):
    model, dates = build().eval(), torch.rand(2, 1, 3, 32, 48)
    moves = [
        (False, 0),
        (False, 2),
        (True, 1),
        (True, 3),
        (True, 0),
        (True, 2),
        (False, 1),
        (False, 3),
    ]
    alone = []
    with torch.no_grad():
        for is_flipped, turns in moves[:views]:
            moved = (dates.flip(-1) if is_flipped else dates).rot90(turns, (-2, -1))
            logits = model(*moved).mask_logits.rot90(-turns, (-2, -1))
            alone.append(logits.flip(-1) if is_flipped else logits)
        model.views = views
        torch.testing.assert_close(model(*dates).mask_logits, torch.stack(alone).mean(0))
        torch.testing.assert_close(model.train()(*dates).mask_logits, alone[0])
    assert not torch.allclose(alone[0], alone[1], atol=1e-3)
