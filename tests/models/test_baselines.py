"""What every baseline must do. The files in conf/model drive the list."""

import math
import pkgutil

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from changewise.config.catalogue import choices
from changewise.config.composition import amend, compose
from changewise.errors import ChangewiseError
from changewise.models import architectures
from changewise.models.base import Normalisation, Outputs
from changewise.models.baselines.x3d import Depthwise
from changewise.models.blueprint import Blueprint
from changewise.models.folder import StoredModel
from changewise.models.precision import Hardware
from changewise.models.text.vocabulary import Vocabulary
from changewise.records import IGNORE, Legend
from changewise.training.callbacks.schedule import rate_factor

TINY = [name for name in choices("model") if name.endswith("_tiny")]
TINY_MASKS = [name for name in TINY if "caption" not in name]
CPU = Hardware.choose("cpu", "fp32")
CAPTIONS = ["A road was built.", "Nothing changed at all."]
NAMES = ("unchanged", "water", "building", "tree")


@pytest.fixture(scope="module")
def plan(configure):
    configs, vocabulary = {}, Vocabulary.learn(CAPTIONS * 2, 300)

    def plan(preset, *overrides, bands=3, legend=None):
        if (key := (preset, *overrides)) not in configs:
            configs[key] = configure(f"model={preset}", *overrides).model
        normalisation = Normalisation(mean=[0.4] * bands, std=[0.2] * bands)
        learned = vocabulary if configs[key].needs_vocabulary else None
        torch.manual_seed(0)
        return Blueprint(configs[key], normalisation, learned, legend)

    return plan


def losses(model, before, after, masks, classes=None):
    outputs = model(before, after, [CAPTIONS[:1]] * len(before))
    if "mask" in model.tasks:
        return model.mask_losses(outputs, masks, classes, 1.0)
    return outputs.losses["caption"]


def test_each_baseline_has_a_tiny_preset():
    names = {module.name for module in pkgutil.iter_modules(architectures.__path__)}
    assert {f"{name}_tiny" for name in names - {"joint", "vlm"}} == set(TINY)


@pytest.mark.parametrize(
    ("preset", "parameters", "gmacs"),
    [
        ("changeformer", 41_026_674, 138.7),
        ("change3d", 1_542_656 + 196_608, 7.1),
        ("fc_siam_diff", 1_350_146, None),
    ],
)
def test_full_size_models_have_the_published_size(plan, preset, parameters, gmacs):
    with torch.device("meta"):
        model = plan(preset).build(Hardware(torch.device("meta"), torch.float32)).eval()
        assert sum(parameter.numel() for parameter in model.parameters()) == parameters
        if gmacs:
            with FlopCounterMode(display=False) as counter:
                model(*torch.empty(2, 1, 3, 256, 256))
            assert counter.get_total_flops() / 2e9 == pytest.approx(gmacs, rel=0.02)


@pytest.mark.parametrize("preset", TINY)
@pytest.mark.parametrize(
    ("bands", "size", "precision"), [(1, (5, 9), "fp32"), (5, (45, 70), "bf16")]
)
def test_one_odd_pair_with_gaps_trains_every_parameter(plan, preset, bands, size, precision):
    hardware = Hardware.choose("cpu", precision)
    model = plan(preset, bands=bands).build(hardware)
    before, after = torch.rand(2, 1, bands, *size)
    before[..., :2] = torch.nan
    masks = torch.randint(2, (1, *size), dtype=torch.uint8)
    masks[..., :2] = IGNORE
    with hardware.autocast():
        loss = losses(model, before, after, masks)
    loss.sum().backward()
    assert loss.shape == (1,)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    with hardware.autocast():
        (prediction,) = model.eval().predict(before, after)
    assert prediction.mask.shape == size if "mask" in model.tasks else prediction.mask is None


@pytest.mark.parametrize(
    ("preset", "legend"),
    [*((name, None) for name in TINY), ("change3d_tiny", Legend(NAMES, False))],
)
def test_each_convolution_has_the_same_gradients_in_bf16(plan, preset, legend):
    """Against fp32 and layer by layer, since a faulty kernel's numbers are mostly finite."""
    hardware, met = Hardware.choose("cpu", "bf16"), {}
    model = plan(preset, bands=5, legend=legend).build(hardware)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.ConvTranspose2d):
            layer.register_forward_pre_hook(lambda _, x, name=name: met.update({name: x[0]}))
    with hardware.autocast():
        model.encode(*torch.rand(2, 1, 5, 45, 70))
    assert met
    for name, seen in dict(met).items():
        layer, x = model.get_submodule(name), torch.randn_like(seen).float().requires_grad_()
        with hardware.autocast():
            rounded = layer(x)
        slopes = torch.randn_like(rounded)
        found, exact = (
            torch.autograd.grad(y, (x, layer.weight), slopes.to(y)) for y in (rounded, layer(x))
        )
        for ours, truth in zip(found, exact, strict=True):
            assert (ours - truth).norm() <= 0.05 * truth.norm(), name


@pytest.mark.parametrize("preset", TINY_MASKS)
@pytest.mark.parametrize("per_date", [False, True])
def test_classes_are_learned_and_an_unlabelled_pair_costs_nothing(plan, preset, per_date):
    legend = Legend(NAMES, per_date)
    model, dates = plan(preset, legend=legend).build(CPU), torch.rand(2, 2, 3, 20, 24)
    masks = torch.randint(2, (2, 20, 24), dtype=torch.uint8)
    classes = torch.randint(1, 4, (2, legend.maps, 20, 24), dtype=torch.uint8) * masks[:, None]
    masks[1], classes[1] = IGNORE, IGNORE
    found = losses(model, *dates, masks, classes)
    found.sum().backward()
    assert found[0] > 0
    assert found[1] == 0
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert model.eval().predict(*dates)[0].classes.shape == (legend.maps, 20, 24)


@pytest.mark.parametrize("preset", TINY)
def test_a_model_folder_keeps_batch_statistics_and_needs_no_weight_file(plan, preset, tmp_path):
    has_weights = hasattr(plan(preset).config, "weights")
    blueprint = plan(preset, *["model.weights=gone.pt"] * has_weights)
    model, dates = blueprint.build(CPU), torch.rand(2, 2, 3, 32, 32)
    model.encode(*dates)
    StoredModel(blueprint, model.trained_state(), {}).save(tmp_path)
    opened = StoredModel.load(tmp_path).build(CPU, tmp_path)
    masks = torch.randint(2, (2, 32, 32))
    assert torch.equal(losses(opened, *dates, masks), losses(model.eval(), *dates, masks))


@pytest.mark.parametrize("preset", TINY)
def test_blocks_can_be_recomputed(plan, preset):
    def gradients(recompute):
        model = plan(preset).build(CPU)
        assert model.blocks()
        for block in model.blocks() if recompute else ():
            block.forward = lambda *x, f=block.forward: checkpoint(f, *x, use_reentrant=False)
        losses(model, *torch.rand(2, 2, 3, 32, 32), torch.randint(2, (2, 32, 32))).sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    torch.testing.assert_close(gradients(True), gradients(False))


def test_changeformer_s_loss_is_five_weighted_cross_entropies(plan):
    model, masks = plan("changeformer_tiny").build(CPU), torch.randint(2, (1, 64, 96))
    masks[:, 10:40, 20:70] = IGNORE
    logits = [torch.randn(1, 2, 64 // scale, 96 // scale) for scale in (32, 16, 8, 4, 1)]
    expected = 0
    for weight, each in zip((0.5, 0.5, 0.5, 0.8, 1.0), logits, strict=True):
        labels = F.interpolate(masks[None].float(), each.shape[2:], mode="nearest")[0].long()
        expected += weight * F.cross_entropy(each, labels, ignore_index=IGNORE)
    *sides, last = (each[:, 1] - each[:, 0] for each in logits)
    found = model.mask_losses(Outputs(last, side_logits=sides), masks, None, 0)
    torch.testing.assert_close(found[0], expected)


def test_fc_siam_diff_s_loss_weighs_changed_pixels(plan):
    model, masks = plan("fc_siam_diff_tiny").build(CPU), torch.tensor([[[0, 0, 1, IGNORE]]])
    found = model.mask_losses(Outputs(torch.zeros(1, 1, 4)), masks, None, 0)
    assert found.item() == pytest.approx((1 + 1 + 4) * math.log(2) / 3)


def test_change3d_s_similarity_loss_is_a_cosine_embedding_loss(plan):
    model = plan("change3d_tiny", legend=Legend(NAMES, per_date=True)).build(CPU)
    assert model.encoder.perception.shape[2] == 3
    mask, classes, masks = torch.randn(1, 4, 4), torch.randn(1, 3, 2, 4, 4), torch.randint(2, (16,))
    with_classes, without = (
        model.mask_losses(Outputs(mask, logits), masks.view(1, 4, 4), None, 1)
        for logits in (classes, None)
    )
    before, after = classes[0].softmax(0).flatten(2).permute(1, 2, 0)
    expected = F.cosine_embedding_loss(before, after, 1 - 2 * masks)
    torch.testing.assert_close((with_classes - without)[0], expected)


def test_change3d_s_captions_follow_torch_s_decoder_without_its_feed_forward(plan, dates):
    model = plan("change3d_caption_tiny", "model.caption.max_tokens=8").build(CPU).eval()
    head, memory = model.caption_head, model.encode(*dates)[1].change[:1]

    def attend(ours, x, source, hidden=None):
        layer = nn.MultiheadAttention(32, 2, batch_first=True)
        layer.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
        layer.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
        layer.out_proj = ours.out
        return ours.norm(x + layer(x, source, source, attn_mask=hidden)[0])

    def logits(ids):
        waves = [
            [(math.sin, math.cos)[i % 2](place / 10000 ** (i // 2 / 16)) for i in range(32)]
            for place in range(len(ids))
        ]
        x = head.words(torch.tensor([ids])) + torch.tensor(waves)
        later = torch.ones(len(ids), len(ids), dtype=torch.bool).triu(1)
        for layer in head.layers:
            x = attend(layer.scene, attend(layer.text, x, x, later), memory)
        return head.to_logits(x[0])

    expected = [
        F.cross_entropy(logits([head.codec.start, *ids[:-1]]), torch.tensor(ids))
        for ids in map(head.target, CAPTIONS)
    ]
    found = model(*dates, [CAPTIONS, [], CAPTIONS[:1]]).losses["caption"]
    torch.testing.assert_close(found[:2], torch.stack(expected))
    ids = [head.codec.start]
    while len(ids) <= 8 and ids[-1] != head.codec.end:
        ids.append(int(logits(ids)[-1].argmax()))
    assert model.predict(*dates)[0].caption == head.codec.decode(ids)


@pytest.mark.parametrize(("bands", "size"), [(1, (5, 9)), (4, (70, 250))])
def test_a_swin_takes_any_size_and_bands(plan, bands, size):
    swin = "model.encoder.name=swin_tiny_patch4_window7_224", "+model.encoder.options.embed_dim=12"
    model = plan("siamese_upernet_tiny", *swin, bands=bands).build(CPU)
    assert len(model.blocks()) == 12 + 1
    outputs = model(*torch.rand(2, 1, bands, *size), masks=torch.randint(2, (1, *size)))
    outputs.losses["mask"].sum().backward()
    assert outputs.mask_logits.shape == (1, *size)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("encoder", ["test_convnext", "test_resnet"])
def test_upernet_enlarges_its_logits_by_the_scale_that_it_read(plan, encoder):
    """Cropping to the image's size would hide a wrong factor."""
    model, seen = plan("siamese_upernet_tiny", f"model.encoder.name={encoder}").build(CPU), []
    model.classify.register_forward_pre_hook(lambda _, given: seen.extend(given))
    model(*torch.rand(2, 1, 3, 70, 130))
    assert (seen[0].shape[2:], seen[2]) == ((96 // 4, 160 // 4), 4)


@pytest.mark.parametrize("preset", [name.removesuffix("_tiny") for name in TINY])
def test_no_baseline_spends_its_budget_at_a_rate_near_zero(preset):
    optimizer = compose({"model": preset, "data": "generated"})["optimizer"]
    rates = [rate_factor(i / 100, optimizer["warmup"], optimizer["schedule"]) for i in range(100)]
    assert sorted(rates)[50] > 0.25


def test_a_baseline_brings_its_optimiser_and_the_user_has_the_last_word():
    joint, paper = (
        compose({"model": name, "data": "ombria", "trainer": "auto", "optimizer.warmup": "0.5"})
        for name in ("tiny", "changeformer")
    )
    assert (joint["optimizer"]["schedule"], joint["loss"]["dice"]) == ("cosine", 1)
    assert (paper["optimizer"]["lr"]["heads"], paper["loss"]["dice"]) == (1e-4, 0)
    assert paper["trainer"]["gradient_clip_val"] is None
    assert paper["optimizer"]["warmup"] == 0.5
    assert amend(paper, {"data": "sztaki"})["optimizer"] == paper["optimizer"]


@pytest.mark.parametrize(
    ("preset", "override", "expected"),
    [
        ("changeformer", "loss.weights.mask=0", "Every head is turned off"),
        ("changeformer", "model.encoder.heads=[1,2,3,8]", "multiple of its stage's heads"),
        ("change3d", "model.encoder.depths=[1]", "as many depths as widths"),
        ("change3d_caption", "model.caption.heads=5", "multiple of caption.heads"),
        ("siamese_resnet_tiny", "model.mask.widths=[8,8]", "one width a scale"),
        ("siamese_upernet_tiny", "model.encoder.name=test_vit", "have one scale"),
        ("siamese_upernet_tiny", "model.encoder.name=maxvit_pico_rw_256", "images of any size"),
    ],
)
def test_impossible_settings_are_refused(plan, preset, override, expected):
    with pytest.raises(ChangewiseError, match=expected):
        plan(preset, override).build(CPU)


@pytest.mark.parametrize("size", [(1, 1), (1, 6), (5, 1), (2, 2)])
def test_a_depthwise_convolution_has_the_right_bf16_gradient_at_any_size(size):
    torch.manual_seed(0)
    layer, clip = Depthwise(54, stride=2), torch.randn(2, 54, 3, *size)
    clip = clip.contiguous(memory_format=torch.channels_last_3d)
    exact = torch.nn.Conv3d.forward(layer, clip)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = layer(clip)
    gradients = [torch.autograd.grad(y.square().sum(), layer.weight)[0] for y in (rounded, exact)]
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()
