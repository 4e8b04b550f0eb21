"""A model of random weights, which has only the grammar to keep its replies readable."""

import re
from typing import Literal

import pytest
import torch
import transformers
from pydantic import Field
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from changewise.errors import ChangewiseError
from changewise.tools.chat import ChatClient, ChatConfig, Request, Structured


class Item(Structured):
    text: str
    kind: Literal["road", "roads"]
    mark: int = Field(ge=1, le=10)


class Sheet(Structured):
    items: list[Item] = Field(min_length=2, max_length=4)
    other: Item
    sure: bool


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    # Many ways to close a string keep the texts short.
    endings = ['"', '",', '?"', '?",', '."', '.",']
    alphabet = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *endings, "<end>"])
    words = Tokenizer(models.BPE({token: n for n, token in enumerate(alphabet)}, []))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(alphabet), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def test_any_choices_give_a_valid_reply(model):
    with ChatClient(ChatConfig(model)) as client:
        replies = list(client.ask_all(Request(("Hi",), Sheet, 1, repeat=n) for n in range(8)))
    assert {reply.status for reply in replies} == {"ok"}
    assert len({reply.text for reply in replies}) == 8


def test_a_frame_leaves_the_model_only_its_gap(model):
    with ChatClient(ChatConfig(model)) as client:
        sheet = client.ask(Request(("Hi",), Sheet, 1, frames={"items.text": "Où (a+) {}?"})).value
    assert all(re.fullmatch(r"Où \(a\+\) [^?]+\?", item.text) for item in sheet.items)
    assert not sheet.other.text.startswith("Où")


def test_a_model_that_would_end_its_turn_ends_its_text(model):
    class Remark(Structured):
        text: str

    def prefer_the_end(_module, _inputs, logits):
        logits[..., 0], logits[..., -1] = 50, 100  # Its second choice is "!", for ever.

    with ChatClient(ChatConfig(model, max_tokens=20)) as client:
        client._backend._decoder.model.lm_head.register_forward_hook(prefer_the_end)
        assert client.ask(Request(("Hi",), Remark)).status == "ok"


def test_without_the_extra_the_remedy_is_named(model, monkeypatch):
    monkeypatch.setattr("changewise.errors.find_spec", lambda _: None)
    with pytest.raises(ChangewiseError, match=r"llguidance.*\[local-chat\]"):
        ChatClient(ChatConfig(model))
