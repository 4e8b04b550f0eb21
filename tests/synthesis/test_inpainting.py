"""A real diffusers pipeline, tiny and with random weights."""

import numpy as np
import pytest

from changewise.errors import ChangewiseError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    diffusers = pytest.importorskip("diffusers")
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    small = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    unet = diffusers.UNet2DConditionModel(
        sample_size=16,
        in_channels=9,
        cross_attention_dim=8,
        attention_head_dim=2,
        **small,
        **blocks,
    )
    words = {"<|startoftext|>": 0, "<|endoftext|>": 1}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    text = CLIPTextConfig(
        vocab_size=2, num_hidden_layers=1, bos_token_id=0, eos_token_id=1, **sizes
    )
    folder = tmp_path_factory.mktemp("pipeline")
    diffusers.StableDiffusionInpaintPipeline(
        diffusers.AutoencoderKL(**small),
        CLIPTextModel(text),
        CLIPTokenizer(vocab=words, merges=[], model_max_length=8),
        unet,
        diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    return str(folder)


def test_the_pipeline_repaints_the_change_and_repeats_itself(make, pipeline, world):
    blended, painted, again = make(2), make(2, inpainter=pipeline), make(2, inpainter=pipeline)
    assert painted.files() == again.files()
    assert all(np.array_equal(blended.images(x), painted.images(x)) for x in ("A", "label"))
    differs = (blended.images("B") != painted.images("B")).any(axis=-1)
    changed = painted.images("label") > 0
    assert differs[painted.images("label") > painted.backgrounds(world, "label")].mean() > 0.95
    assert 0 < differs[~changed].mean() < 0.5


def test_a_folder_that_is_no_pipeline_is_refused(make, pipeline, tmp_path):
    with pytest.raises(ChangewiseError, match="as an inpainting pipeline"):
        make(1, out=tmp_path / "out", inpainter=str(tmp_path))
    assert make(1, out=tmp_path / "out").summary["pairs"] == 1
