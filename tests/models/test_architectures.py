"""Small random copies of published networks, against their own libraries' plain forward passes.

To cover another architecture, add it to a list.
"""

import json
import shutil
from dataclasses import replace

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import hf_raise_for_status, httpx
from timm.models import save_for_hf
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from changewise.errors import ChangewiseError
from changewise.models import pretrained as pretrained_module
from changewise.models.attention import choose_attention
from changewise.models.encoder import Encoder
from changewise.models.folder import StoredModel
from changewise.models.lora import lora_layers
from changewise.models.pretrained import NetworkConfig
from changewise.models.text.qa_head import QAHead
from changewise.models.visual_tokens import ChangeTokens
from changewise.training.feature_cache import FeatureCache
from changewise.training.preparation import _take_over
from changewise.training.recompute import recompute

SMALL = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
    "initializer_range": 0.3,
}  # fmt: skip
TEXT = SMALL | {"num_key_value_heads": 1, "head_dim": 8, "vocab_size": 320, "pad_token_id": 0}
#: Shorter than any text, so that it counts.
WINDOW = {"sliding_window": 5}
GEMMA = TEXT | WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
GEMMA_4 = GEMMA | {
    "num_hidden_layers": 4, "layer_types": GEMMA["layer_types"] * 2, "num_kv_shared_layers": 2,
    "global_head_dim": 8, "hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 320,
}  # fmt: skip
PACKED = {
    "llama": TEXT,
    "mistral": TEXT | WINDOW,
    "mixtral": TEXT | {"num_local_experts": 3},
    "qwen3": TEXT,
    "phi3": TEXT,
    "gpt2": TEXT,
    "gemma3": {"text_config": GEMMA, "vision_config": SMALL | {"intermediate_size": 256}},
    "gemma4_text": GEMMA_4,
    "gemma4": {
        "text_config": GEMMA_4, "vision_config": SMALL | {"position_embedding_size": 8},
        "image_token_id": 317, "video_token_id": 318, "audio_token_id": 319,
    },
}  # fmt: skip
UNPACKED = {
    "qwen3_5_text": TEXT | {
        "layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 1,
        "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8,
    },
    "lfm2": TEXT | {"layer_types": ["conv", "full_attention"]},
    "bloom": TEXT,  # It declares nothing, so only the probe can tell.
}  # fmt: skip
VIT = SMALL | {"patch_size": 16, "image_size": 64}
TIMM = {"embed_dim": 16, "depth": 2, "num_heads": 2, "patch_size": 16}
ENCODERS = {
    **dict.fromkeys(("vit", "dinov2", "dinov2_with_registers", "dinov3_vit", "beit"), VIT),
    **dict.fromkeys(("clip_vision_model", "siglip_vision_model"), VIT),
    "timm/vit_tiny_patch16_224": TIMM | {"dynamic_img_size": True},
    "timm/eva02_tiny_patch14_224": TIMM | {"dynamic_img_size": True},
    "timm/vit_small_patch16_dinov3_qkvb": TIMM | {"init_values": 1.0},
}
QUESTIONS = [[("Where is it?", "In the upper left."), ("A road?", "No.")], [], [("Any?", "Yes.")]]

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


@pytest.fixture(scope="module")
def plan(blueprint, pretrained):
    return blueprint(*pretrained, "model.qa.reader=null", "model.qa.no_repeat=0")


def with_live_adapters(part):
    for name, parameter in part.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    return part.eval()


def gradients(part, loss):
    """Those of all that trains, which fails if one has none."""
    trained = {name: p for name, p in part.named_parameters() if p.requires_grad}
    found = dict(zip(trained, torch.autograd.grad(loss, list(trained.values())), strict=True))
    assert [name for name, gradient in found.items() if not gradient.any()] == []
    return found


def saved_llm(plan, name, settings, folder):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **settings)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(plan.config.qa.name).save_pretrained(folder)
    return plan.config.qa.model_copy(update={"name": str(folder), "max_tokens": 4})


def make_head(config):
    return with_live_adapters(QAHead(config, ChangeTokens(8, 1, None, False, False), None))


@pytest.mark.parametrize("name", PACKED | UNPACKED)
def test_a_language_model_trains_and_writes_as_it_does_on_one_text(plan, name, tmp_path):
    head = make_head(saved_llm(plan, name, (PACKED | UNPACKED)[name], tmp_path))
    network = head.network
    assert head.packs == (name in PACKED)
    # Words stand in for the pairs, so that the network can read the same sequences as ids.
    # Gemma 4 looks each id up again in every layer, and takes an image's to be the padding.
    pairs = torch.arange(1, 7).view(3, 2) * ("gemma4" not in name)
    head.scene_tokens = lambda _: network.get_input_embeddings()(pairs)
    head.codec.decode = list

    def start(pair, question):
        return [*head.opening.tolist(), *pairs[pair].tolist(), *head.prompt(question)]

    def loss(pair, question, answer):
        ids, target = start(pair, question), head.target(answer)
        logits = network(input_ids=torch.tensor([ids + target[:-1]]), use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits[0, len(ids) - 1 :], torch.tensor(target))

    def written(pair, question):
        ids = torch.tensor([start(pair, question)])
        search = {"num_beams": 2, "max_new_tokens": 4, "eos_token_id": head.codec.end}
        found = network.generate(ids, attention_mask=(ids >= 0).long(), use_cache=False, **search)
        return [token for token in found[0, ids.shape[1] :].tolist() if token != head.codec.end]

    expected = [[written(i, question) for question, _ in row] for i, row in enumerate(QUESTIONS)]
    assert (
        head.answer(None, [[question for question, _ in row] for row in QUESTIONS], 2) == expected
    )

    plain = torch.stack([loss(i, *texts) for i, row in enumerate(QUESTIONS) for texts in row])
    plain_gradients, calls = gradients(network, plain.sum()), []
    for block in head.blocks:
        block.register_forward_hook(lambda block, *_: calls.append(block))
    recompute(head.blocks)
    packed = head(None, QUESTIONS)
    assert len(calls) == network.config.get_text_config().num_hidden_layers
    torch.testing.assert_close(packed, plain, atol=1e-4, rtol=0)
    found = gradients(network, packed.sum())
    torch.testing.assert_close(found, plain_gradients, atol=1e-3, rtol=1e-3)


def test_the_probe_finds_a_leak_that_no_layer_type_declares(plan, tmp_path, monkeypatch, caplog):
    config = saved_llm(plan, "llama", TEXT, tmp_path)

    def mix_with_previous(_, states):
        return states + torch.nn.functional.pad(states, (0, 0, 1, -1))

    monkeypatch.setattr(
        "transformers.models.llama.modeling_llama.LlamaMLP.forward", mix_with_previous
    )
    assert not make_head(config).packs
    assert f"{tmp_path} cannot keep packed texts apart" in caplog.text


def test_a_language_model_that_reads_ahead_is_refused(plan, tmp_path):
    with pytest.raises(ChangewiseError, match=f"Cannot load {tmp_path} .* reads ahead"):
        make_head(saved_llm(plan, "bert", TEXT, tmp_path))


def test_bf16_weights_hide_nothing_from_the_probe(plan, tmp_path):
    def in_bf16(name, options):
        config = saved_llm(plan, name, options, tmp_path / name)
        AutoModelForCausalLM.from_pretrained(config.name).bfloat16().save_pretrained(config.name)
        return config

    assert make_head(in_bf16("llama", TEXT)).packs
    assert not make_head(in_bf16("mpt", {"d_model": 16, "n_heads": 2, "n_layers": 2})).packs
    with pytest.raises(ChangewiseError, match="reads ahead"):
        make_head(in_bf16("bert", TEXT))


def test_stored_adapters_of_an_unused_tower_are_passed_over(plan, tmp_path):
    qa = saved_llm(plan, "gemma3", PACKED["gemma3"], tmp_path)
    model = replace(plan, config=plan.config.model_copy(update={"qa": qa})).build()
    layer = next(x for x, _ in model.named_modules() if "vision_tower" in x and "q_proj" in x)
    a, b = (f"{layer}.lora_{half}.default.weight" for half in "AB")
    state = model.trained_state() | {a: torch.ones(8, 16), b: torch.zeros(16, 8)}
    model.load_trained_state(state, "old")
    with pytest.raises(ChangewiseError, match="2 tensors are missing, extra"):
        model.load_trained_state(state | {b: torch.ones(16, 8)}, "trained")


def saved_encoder(plan, name, settings, folder, **changes):
    """Its config, and the library's own network."""
    torch.manual_seed(0)
    if backend := name.rpartition("/")[0]:
        network = timm.create_model(name.removeprefix("timm/"), **settings)
        for parameter in network.parameters():  # Biases too, which start at zero.
            parameter.data += 0.1 * torch.randn_like(parameter)
        save_for_hf(network, folder, model_args=settings, safe_serialization=True)
    else:
        network = AutoModel.from_config(AutoConfig.for_model(name, **settings))
        network.save_pretrained(folder)
    changes |= {"name": str(folder), "backend": backend or "transformers", "depths": 2}
    return plan.config.encoder.model_copy(update=changes), network.eval()


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_gives_its_blocks_states_and_trains_every_adapter(plan, name, tmp_path):
    config, network = saved_encoder(plan, name, ENCODERS[name], tmp_path)
    encoder, images, states = Encoder(config, 3, False).eval(), torch.rand(2, 3, 32, 48), []
    for block in (x for x in network.modules() if type(x) is type(encoder.backbone.blocks[0])):
        block.register_forward_hook(lambda _, __, state: states.append(state[0, -6:]))
    for image in images[:, None]:
        network(image) if "timm" in name else network(image, interpolate_pos_encoding=True)
    plain = torch.stack(states).view(2, 2, 2, 3, 16).transpose(0, 1)
    torch.testing.assert_close(torch.stack(encoder(images)[0]), plain, atol=1e-4, rtol=1e-4)
    cache = FeatureCache(encoder, tmp_path / "cache", 1e6, "fp32")
    for _ in ("written", "read"):
        torch.testing.assert_close(torch.stack(cache(images)), plain, atol=1e-3, rtol=1e-3)

    linears = [x for x in encoder.backbone.blocks[0].modules() if hasattr(x, "base_layer")]
    whole = next(x for x in network.modules() if type(x) is type(encoder.backbone.blocks[0]))
    assert len(linears) == sum(isinstance(x, torch.nn.Linear) for x in whole.modules())
    features = with_live_adapters(encoder)(images)[0][-1]
    assert len(gradients(encoder, features.square().sum())) == 2 * len(lora_layers(encoder))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("siglip2_vision_model", VIT, "ready-cut patches"),
        ("aimv2_vision_model", VIT, "any size"),
        ("timm/beit_base_patch16_224", TIMM, "any size"),
    ],
)
def test_an_encoder_that_takes_no_free_image_is_refused(plan, name, settings, cause, tmp_path):
    config, _ = saved_encoder(plan, name, settings, tmp_path)
    with pytest.raises(ChangewiseError, match=f"Cannot load {tmp_path} .*{cause}"):
        Encoder(config, 3, False)


MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
STATED = {"image_mean": MEAN, "image_std": STD}


@pytest.mark.parametrize(
    ("name", "file", "stated", "mean", "std"),
    [
        ("dinov2", "preprocessor_config.json", STATED, MEAN, STD),
        ("dinov2", "processor_config.json", {"image_processor": STATED}, MEAN, STD),
        ("dinov2", "preprocessor_config.json", STATED | {"do_normalize": False}, [0], [1]),
        ("timm/vit_tiny_patch16_224", "unread.json", {}, [0.5], [0.5]),
    ],
)
def test_a_stored_model_keeps_its_encoder_s_own_normalisation(
    plan, name, file, stated, mean, std, dates, tmp_path
):
    base = tmp_path / "base"
    encoder, _ = saved_encoder(plan, name, ENCODERS[name], base, own_normalisation=True)
    (base / file).write_text(json.dumps(stated))
    plan = replace(plan, config=plan.config.model_copy(update={"encoder": encoder, "qa": None}))
    StoredModel(plan, plan.build().trained_state(), {}).bundle(tmp_path / "model", tmp_path)
    shutil.rmtree(base)
    stored = StoredModel.load(tmp_path / "model")
    mean, std = (torch.tensor(x)[:, None, None] for x in (mean, std))
    found = stored.build(None, tmp_path / "model").stack_dates(*dates)
    torch.testing.assert_close(found, (torch.cat(dates) - mean) / std)
    assert stored.blueprint.normalisation == plan.normalisation, "brightness checks read these"


def test_own_normalisation_is_refused_where_there_is_none(build, pretrained, tmp_path):
    key = "model.encoder.own_normalisation=true"
    with pytest.raises(ChangewiseError, match="needs a pretrained encoder"):
        build(key)
    folder = shutil.copytree(pretrained[-2].partition("=")[2], tmp_path / "vit")
    for bands in (3, 4):
        with pytest.raises(ChangewiseError, match=f"{key}, but .* for {bands} bands"):
            build(*pretrained, key, f"model.encoder.name={folder}", bands=bands)
        (folder / "preprocessor_config.json").write_text(json.dumps(STATED))


def test_a_run_cannot_start_from_one_that_normalised_otherwise(plan, configure):
    model, config = plan.build(), configure("model=tiny").model_copy(update={"model": plan.config})
    start = StoredModel(plan, model.trained_state(), {})
    _take_over(model, start, config)
    encoder = plan.config.encoder.model_copy(update={"own_normalisation": True})
    with pytest.raises(ChangewiseError, match=r"that run's model\.encoder settings"):
        _take_over(model, start, config.changed("model", encoder=encoder))


@pytest.mark.parametrize(
    ("status", "headers", "advice"),
    [
        (401, {"X-Error-Code": "GatedRepo"}, "gated.\nAccept its terms"),
        (403, {"X-Error-Message": "Enable access to gated repositories"}, "gated.\nAccept"),
        (404, {"X-Error-Code": "RepoNotFound"}, "Repository Not Found"),
    ],
)
def test_the_hub_s_refusal_is_explained(monkeypatch, tmp_path, status, headers, advice):
    def refuse(*, url, **_):
        request = httpx.Request("HEAD", url)
        hf_raise_for_status(httpx.Response(status, headers=headers, request=request))

    def download(name, **_):
        hf_hub_download(name, "config.json", cache_dir=tmp_path, endpoint="http://127.0.0.1")

    monkeypatch.setattr("huggingface_hub.file_download.get_hf_file_metadata", refuse)
    monkeypatch.setattr(pretrained_module, "snapshot_download", download)
    with pytest.raises(ChangewiseError, match=f"some/model: .*{advice}"):
        NetworkConfig(name="some/model", revision=None, pretrained=True).folder()


@pytest.mark.parametrize("name", [*PACKED, "gemma2", *(x for x in ENCODERS if "/" not in x)])
def test_the_cpu_s_attention_equals_each_model_s_own(name):
    torch.manual_seed(0)
    capped = {"gemma2": GEMMA | {"attn_logit_softcapping": 0.5}}
    config = AutoConfig.for_model(name, **(PACKED | ENCODERS | capped)[name])
    if name in ENCODERS:
        network, given = AutoModel.from_config(config), {"pixel_values": torch.rand(2, 3, 64, 64)}
    else:
        network = AutoModelForCausalLM.from_config(config)
        given = {"input_ids": torch.randint(1, 300, (2, 9))}
    network.eval().set_attn_implementation("eager")
    expected = network(**given)[0]
    choose_attention(network, fused=False)
    torch.testing.assert_close(network(**given)[0], expected, atol=1e-4, rtol=0)
    if name in ("llama", "dinov2"):
        assert network.config._attn_implementation == "matrix_products"
