"""The fast path against the plain way: one text a sequence, no cache, logits everywhere."""

import pytest
import torch
from torch.nn import functional as F
from transformers import GenerationConfig

from changewise.models.text import head as head_module

QUESTIONS = [
    [("Where is it?", "In the upper left."), ("Was a road built " + "at last " * 8 + "?", "No.")],
    [],
    [("Any?", "Yes, a road was built."), ("How much?", "Most."), ("Top or bottom?", "Top.")],
]
CAPTIONS = [["A road was built.", "No change in the upper left, or at the bottom."], ["Top."], []]
ASKED = [[question for question, _ in row] for row in QUESTIONS]
#: Rotary and learned positions, grouped keys, and logits capped after the output layer.
FAMILIES = {
    "llama": [],
    "gemma2": [
        "+model.qa.options.head_dim=24",
        "+model.qa.options.tie_word_embeddings=false",
        "+model.qa.options.final_logit_softcapping=2.0",
    ],
    "gpt2": ["model.qa.lora_targets=[c_attn]"],
}
pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


@pytest.fixture
def build(build):
    """The language models by themselves. `test_answering.py` has the reader and repetition."""
    bare = ("model.qa.reader=null", "model.qa.no_repeat=0", "model.caption.no_repeat=0")
    return lambda *overrides: build(*overrides, *bare)


@pytest.fixture(params=FAMILIES)
def model(request, build):
    return build(f"model.qa.name={request.param}", *FAMILIES[request.param])


def alone(model, dates, pair):
    outputs, visual = model.encode(*(date[pair : pair + 1] for date in dates))
    return outputs.with_layout(visual)


def embed(model, visual, ids):
    head = model.qa_head
    words = head.network.get_input_embeddings()(torch.tensor([ids]))
    return torch.cat([head.prefix(head.visual_prompt(visual)), words], dim=1)


def plain_answer_loss(model, visual, question, answer):
    target = model.qa_head.target(answer)
    embeddings = embed(model, visual, model.qa_head.prompt(question) + target)
    labels = torch.tensor([[-100] * (embeddings.shape[1] - len(target)) + target])
    return model.qa_head.network(inputs_embeds=embeddings, labels=labels).loss


def plain_caption_logits(model, visual, ids):
    head, count = model.caption_head, len(ids)
    causal = torch.ones(1, count, count, dtype=torch.bool).tril()
    inputs = torch.tensor([ids]), torch.arange(count)[None], causal, causal[:, -1]
    return head.next_logits(head.visual_prompt(visual), *inputs)


def plain_caption_loss(model, visual, caption):
    target = model.caption_head.target(caption)
    logits = plain_caption_logits(model, visual, [model.caption_head.codec.start, *target[:-1]])
    return F.cross_entropy(logits, torch.tensor(target))


def gradients(model, losses):
    model.zero_grad()
    losses.mean().backward()
    return {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def assert_same_losses_and_gradients(model, packed, plain):
    torch.testing.assert_close(packed, plain, atol=1e-5, rtol=1e-5)
    expected = gradients(model, plain)
    assert any(name.startswith("encoder.") and g.any() for name, g in expected.items())
    torch.testing.assert_close(gradients(model, packed), expected, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_packed_answer_loss_and_gradients_equal_the_plain_way(model, dates, attention):
    if attention == "sdpa" and not model.qa_head.network._supports_sdpa:
        pytest.skip("this family has no fused attention")
    model.qa_head.network.set_attn_implementation(attention)
    plain = [
        plain_answer_loss(model, alone(model, dates, pair), *texts)
        for pair, row in enumerate(QUESTIONS)
        for texts in row
    ]
    packed = model(*dates, questions=QUESTIONS).losses["qa"]
    assert_same_losses_and_gradients(model, packed, torch.stack(plain))


def test_packed_caption_loss_and_gradients_equal_the_plain_way(build, dates):
    model = build()
    plain = [
        plain_caption_loss(model, alone(model, dates, pair), caption)
        for pair, row in enumerate(CAPTIONS)
        for caption in row
    ]
    packed = model(*dates, captions=CAPTIONS).losses["caption"]
    assert_same_losses_and_gradients(model, packed, torch.stack(plain))


def test_logits_are_computed_at_answer_positions_only(build, dates):
    model, rows = build(), []
    output_layer = model.qa_head.network.get_output_embeddings()
    output_layer.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[:-1].numel()))
    model(*dates, questions=QUESTIONS)
    assert rows == [sum(len(model.qa_head.target(a)) for row in QUESTIONS for _, a in row)]


def transformers_greedy(model, visual, question):
    head = model.qa_head
    settings = GenerationConfig(
        max_new_tokens=head.max_tokens, eos_token_id=head.codec.end, pad_token_id=head.codec.end
    )
    embeddings = embed(model, visual, head.prompt(question))
    everything = torch.ones(embeddings.shape[:2], dtype=torch.long)
    ids = head.network.generate(
        inputs_embeds=embeddings, attention_mask=everything, generation_config=settings
    )
    return head.codec.decode(ids[0].tolist())


@torch.no_grad()
def test_batched_greedy_answers_equal_transformers_one_at_a_time(model, dates):
    model.qa_head.max_tokens = 10
    expected = [
        [transformers_greedy(model, alone(model, dates, pair), question) for question in row]
        for pair, row in enumerate(ASKED)
    ]
    assert len({answer for row in expected for answer in row}) > 1
    assert [found.answers for found in model.predict(*dates, ASKED)] == expected


def plain_beam_search(next_logits, width, end, limit):
    beams = [(0.0, [])]
    for _ in range(limit):
        grown = [(score, ids) for score, ids in beams if ids[-1:] == [end]]
        for score, ids in (beam for beam in beams if beam[1][-1:] != [end]):
            gains = next_logits(ids).log_softmax(-1).tolist()
            grown += [(score + gain, [*ids, token]) for token, gain in enumerate(gains)]
        beams = sorted(grown, reverse=True)[:width]
    return max(beams, key=lambda beam: beam[0] / len(beam[1]))[1]


def make_ending_likely(layer, end, by):
    """Random weights would never stop, and uneven lengths are the hard case."""
    boost = by * F.one_hot(torch.tensor(end), layer.out_features)
    layer.register_forward_hook(lambda _, __, logits: logits + boost)


@pytest.mark.parametrize("width", [1, 3])
@torch.no_grad()
def test_batched_answers_equal_a_plain_uncached_search(build, dates, width, monkeypatch):
    monkeypatch.setattr(head_module, "TEXTS_PER_ROW", 2)
    model = build("model.qa.max_tokens=8", "model.caption.max_tokens=48")
    head = model.qa_head
    make_ending_likely(head.network.get_output_embeddings(), head.codec.end, by=3.6)

    def search(pair, question):
        visual, prompt = alone(model, dates, pair), head.prompt(question)

        def next_logits(ids):
            return head.network(inputs_embeds=embed(model, visual, prompt + ids)).logits[0, -1]

        return plain_beam_search(next_logits, width, head.codec.end, head.max_tokens)

    found = [[search(pair, question) for question in row] for pair, row in enumerate(ASKED)]
    assert len({len(ids) for row in found for ids in row}) > 1
    expected = [[head.codec.decode(ids) for ids in row] for row in found]
    assert [prediction.answers for prediction in model.predict(*dates, ASKED, width)] == expected


@pytest.mark.parametrize("width", [1, 3])
@torch.no_grad()
def test_batched_captions_equal_a_plain_uncached_search(build, dates, width):
    model = build("model.caption.max_tokens=8", "model.caption.layers=2")
    codec = model.caption_head.codec
    make_ending_likely(model.caption_head.to_logits, codec.end, by=1.0)

    def search(pair):
        visual = alone(model, dates, pair)

        def next_logits(ids):
            return plain_caption_logits(model, visual, [codec.start, *ids])[-1]

        return codec.decode(plain_beam_search(next_logits, width, codec.end, 8))

    expected = [search(pair) for pair in range(3)]
    assert any(expected)
    assert [prediction.caption for prediction in model.predict(*dates, beams=width)] == expected


@pytest.mark.real_data
@torch.no_grad()
def test_the_default_language_model_packs_and_generates_as_the_plain_way(build, dates):
    model = build("model=small", "model.qa.max_tokens=8")
    visuals = [alone(model, dates, pair) for pair in range(3)]
    each = [(visuals[pair], texts) for pair, row in enumerate(QUESTIONS) for texts in row]
    plain = torch.stack([plain_answer_loss(model, visual, *texts) for visual, texts in each])
    torch.testing.assert_close(
        model(*dates, questions=QUESTIONS).losses["qa"], plain, atol=1e-3, rtol=0
    )
    answers = [answer for found in model.predict(*dates, ASKED) for answer in found.answers]
    assert answers == [transformers_greedy(model, visual, texts[0]) for visual, texts in each]
