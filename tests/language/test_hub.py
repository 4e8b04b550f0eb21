import json
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from changewise.errors import ChangewiseError
from changewise.language.hub import checked_folder
from changewise.metrics.similarity import sharpened_similarities
from changewise.models.image_text import Encoder
from changewise.tools.chat import ChatClient, ChatConfig, Request, Structured

LOADERS = {
    "chat": lambda name: ChatClient(ChatConfig(name)),
    "screener": lambda name: Encoder(name, "--screener"),
    "embedder": lambda name: sharpened_similarities(["a"], [["b"]], name),
}


def part(kind, path):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return str(folder)


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("CHANGEWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
    library = SimpleNamespace(SentenceTransformer=None)
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)


@pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)
def test_every_kind_of_model_is_checked_before_it_is_loaded(load, tmp_path):
    with pytest.raises(ChangewiseError, match=r"no \.safetensors weights"):
        load(write(tmp_path, {"pytorch_model.bin": ""}))
    with pytest.raises(ChangewiseError, match="adapter for another model"):
        load(write(tmp_path, {"model.safetensors": "", "adapter_config.json": {}}))
    with pytest.raises(ChangewiseError, match="is not a folder"):
        load(str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"processor_config.json": {"audio_tokenizer": {"a": "b"}}}, "sets audio_tokenizer"),
        ({"audio_tokenizer_config.json": {"audio_tokenizer_class": "A"}}, "sets audio_tokenizer"),
        ({"preprocessor_config.json": {"processor_class": "AutoModel"}}, "sets processor_class"),
        ({"sentence_bert_config.json": {"model_args": {"gguf_file": "a"}}}, "sets model_args"),
        ({"sentence_bert_config.json": {"tokenizer_name_or_path": "a"}}, "sets tokenizer_name"),
        ({"modules.json": [{"type": "own.Transformer", "path": ""}]}, "lists .*own"),
        ({"modules.json": [part("Router", "")]}, "lists .*Router"),
        ({"modules.json": [part("Pooling", "../other")]}, "lists .*other"),
        ({"modules.json": "text"}, "lists text"),
        (
            {"modules.json": [part("Dense", "2_Dense")], "2_Dense/other.safetensors": ""},
            r"2_Dense has no \.safetensors",
        ),
        (
            {
                "modules.json": [part("Transformer", "0_Own")],
                "0_Own/model.safetensors": "",
                "0_Own/adapter_config.json": {},
            },
            "adapter for another model",
        ),
    ],
)
def test_a_processor_or_an_embedders_part_cannot_name_other_files(tmp_path, files, message):
    with pytest.raises(ChangewiseError, match=message):
        checked_folder(write(tmp_path, {"model.safetensors": "", **files}), "")


def test_an_embedder_of_the_usual_parts_is_accepted(tmp_path):
    kinds = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Unit"}
    files = {
        "modules.json": [part(*entry) for entry in kinds.items()],
        "sentence_bert_config.json": {"max_seq_length": 256, "model_args": {}},
        "model.safetensors": "",
        "2_Dense/model.safetensors": "",
    }
    assert checked_folder(write(tmp_path, files), "") == tmp_path.resolve()


class Verdict(Structured):
    holds: bool


class Remark(Structured):
    s: str


@pytest.fixture
def chat_model(tmp_path, monkeypatch):
    monkeypatch.setenv("CHANGEWISE_CACHE", str(tmp_path / "cache"))
    alphabet = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    letters = {letter: number for number, letter in enumerate(alphabet)}
    words = Tokenizer(models.BPE(letters, []))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(letters), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    return tmp_path


def test_a_local_text_that_does_not_end_is_no_reply(chat_model):
    network = transformers.LlamaForCausalLM.from_pretrained(chat_model)
    torch.nn.init.zeros_(network.lm_head.weight)  # It writes its first token for ever.
    network.save_pretrained(chat_model)
    with ChatClient(ChatConfig(str(chat_model))) as client:
        reply = client.ask(Request(("hold",), Remark))
    assert (reply.status, "--max-tokens" in reply.text) == ("failed", True)


def test_a_chat_models_config_does_not_choose_its_attention_kernel(chat_model, tmp_path):
    stored = json.loads((tmp_path / "config.json").read_text())
    write(tmp_path, {"config.json": stored | {"attn_implementation": "flash_attention_2"}})
    with ChatClient(ChatConfig(str(tmp_path))) as client:
        assert client.ask(Request(("hold",), Verdict)).status == "ok"
        assert client._backend._decoder.model.config._attn_implementation == "sdpa"
