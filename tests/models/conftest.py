import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from changewise.models.base import Normalisation
from changewise.models.blueprint import Blueprint
from changewise.models.precision import Hardware
from changewise.models.pretrained import pin_revisions
from changewise.models.text.vocabulary import Vocabulary

TEXT = ["Where is the change? In the upper left.", "A road was built. Yes, no, top, bottom."] * 2
SMALL_LM = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="session")
def blueprint(configure):
    def blueprint(*overrides, bands=3):
        config = configure("model=tiny", "model.caption.dropout=0", *overrides).model
        normalisation = Normalisation(mean=[0.5] * bands, std=[0.25] * bands)
        vocabulary = Vocabulary.learn(TEXT, 300) if config.needs_vocabulary else None
        return Blueprint(pin_revisions(config), normalisation, vocabulary)

    return blueprint


@pytest.fixture(scope="session")
def build(blueprint):
    """A tiny model whose adapters are not zero, so that they count in every comparison."""

    def build(*overrides, bands=3, precision="fp32"):
        torch.manual_seed(0)
        model = blueprint(*overrides, bands=bands).build(Hardware.choose("cpu", precision))
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.05)
        return model.eval()

    return build


@pytest.fixture
def dates():
    return torch.rand(2, 3, 3, 32, 32, generator=torch.Generator().manual_seed(1)).unbind()


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Overrides that load the encoder and the LLM from folders, as they would from the hub."""
    root = tmp_path_factory.mktemp("bases")
    torch.manual_seed(0)
    vit = AutoConfig.for_model("dinov2", **{**SMALL_LM, "num_hidden_layers": 4})
    AutoModel.from_config(vit).save_pretrained(root / "vit")
    subwords = Tokenizer.from_str(Vocabulary.learn(TEXT, 300).serialised)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=subwords, eos_token="<|end|>")
    tokenizer.save_pretrained(root / "llm")
    llm = AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        intermediate_size=64,
        tie_word_embeddings=True,
        **SMALL_LM,
    )
    AutoModelForCausalLM.from_config(llm).bfloat16().save_pretrained(root / "llm")
    return [
        "model.encoder.backend=transformers",
        *(f"model.{part}.pretrained=true" for part in ("encoder", "qa")),
        *(f"~model.{part}.options" for part in ("encoder", "qa")),
        f"model.encoder.name={root / 'vit'}",
        f"model.qa.name={root / 'llm'}",
    ]
