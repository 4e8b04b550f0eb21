"""The reader, the chat template, repetition, captions by the LLM, and whether text needs pixels."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from transformers import AutoTokenizer

from changewise.models.scene import SceneEncoder
from changewise.models.text import agreement, reader
from changewise.models.text.beams import Beams
from changewise.models.text.chat import Turn
from changewise.models.text.reader import vote
from changewise.models.text.vocabulary import PretrainedCodec

CHATML = (
    "{% if messages[0].role != 'system' %}<|start|>system\nA long default.<|stop|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('no system turn') }}{% endif %}"
    "{{ strftime_now('%Y') }}{% for m in messages %} {{ m.role }}: {{ m.content }}<|stop|>"
    "{% endfor %}"
)


def coloured(seed, count):
    """Pairs whose first date is red or green. Nothing changes, so no mask tells which."""
    generator = torch.Generator().manual_seed(seed)
    dates, colours = (
        0.3 * torch.rand(2, count, 3, 32, 32, generator=generator),
        [0, 1] * (count // 2),
    )
    dates[0, range(count), colours] += 0.6
    return dates.unbind(), colours


@pytest.mark.parametrize("setting", ["model.caption.writer=decoder", "model.caption.writer=llm"])
def test_text_heads_learn_what_only_the_pixels_can_tell(build, setting):
    alone = ["model.qa.reader=null"] * setting.endswith("llm")
    model = build(setting, *alone, "model.caption.max_tokens=4", "model.qa.max_tokens=4").train()
    model.measure([coloured(98, 8)[0]])
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01)
    for step in range(40):
        dates, colours = coloured(step, 4)
        captions = [[("top", "left")[i]] for i in colours]
        outputs = model(*dates, captions, [[("Red?", ("Yes", "no")[i])] for i in colours])
        optimizer.zero_grad()
        (outputs.losses["caption"].mean() + outputs.losses["qa"].mean()).backward()
        optimizer.step()
    dates, colours = coloured(99, 8)
    said = [(x.caption, *x.answers) for x in model.eval().predict(*dates, [["Red?"]] * 8)]
    assert said == [(("top", "Yes"), ("left", "no"))[i] for i in colours]


def test_a_change_of_a_few_pixels_in_512_stands_out_in_its_own_cell():
    torch.manual_seed(0)
    encoder, logits = SceneEncoder(8, 16), torch.full((2, 512, 512), -9.0)
    logits[1, 100:106, 420:426] = 9
    scene = encoder([torch.randn(1, 32, 32, 8).expand(4, -1, -1, -1)], logits)
    moved = (scene.cells[1] - scene.cells[0]).norm(dim=-1)
    assert (moved > 0.5).nonzero().tolist() == [[100 // 32, 420 // 32]]


@torch.no_grad()
def test_the_reader_and_the_language_model_vote_on_the_first_token(build, dates, monkeypatch):
    model, asked = build("model.qa.max_tokens=1"), [["Where?", "Any road at all?"], [], ["Top?"]]
    head = model.qa_head
    monkeypatch.setattr(reader, "_PLAUSIBLE", 0)  # a random model finds nothing plausible
    monkeypatch.setattr(reader, "_FAVOURITES", 200)
    expected, alone = [], []
    for pair, question in ((i, q) for i, row in enumerate(asked) for q in row):
        outputs, visual = model.encode(*(date[pair : pair + 1] for date in dates))
        visual = outputs.with_layout(visual)
        words = head.network.get_input_embeddings()(torch.tensor([head.prompt(question)]))
        embeddings = torch.cat([head.prefix(head.scene_tokens(visual)), words], dim=1)
        written = head.network(inputs_embeds=embeddings).logits[0, -1].log_softmax(-1)
        read = head.reader_logits(visual, [[question]])
        expected.append(head.codec.decode([int(vote(written[None], read).argmax())]))
        alone.append(head.codec.decode([int(written.argmax())]))
    assert [x for found in model.predict(*dates, asked) for x in found.answers] == expected
    assert expected != alone


@pytest.mark.parametrize(("sentence", "winner"), [(0.1, 1), (0.8, 20), (0.995, 20)])
def test_the_reader_picks_the_verdict_but_cannot_force_one(sentence, winner):
    written, read = torch.full((1, 30), 1e-9), -torch.arange(30.0)[None]
    written[0, [0, 1, 20]] = torch.tensor([0.9 * (1 - sentence), 0.1 * (1 - sentence), sentence])
    read[0, 1] = 3
    read[0, 20] = 2 * (sentence > 0.99) or read[0, 20]  # also where the reader knows that word
    joined = vote(written.log(), read).exp()[0]
    assert (int(joined.argmax()), float(joined[20])) == (winner, pytest.approx(sentence))


@torch.no_grad()
def test_a_sentence_stays_only_if_it_is_far_likelier_after_its_own_verdict(
    build, dates, monkeypatch
):
    model = build()
    head, (outputs, visual) = model.qa_head, model.encode(*dates)
    visual, prompt = outputs.with_layout(visual), head.prompt("Was a road built?")

    def likelihood(pair, verdict, sentence):
        start, rest = prompt + head.codec.encode(f" {verdict},"), head.codec.encode(sentence)
        words = head.network.get_input_embeddings()(torch.tensor(start + rest))
        embeddings = torch.cat([head.prefix(head.scene_tokens(visual))[pair], words])[None]
        logits = head.network(inputs_embeds=embeddings).logits[0, -len(rest) - 1 : -1]
        return -F.cross_entropy(logits, torch.tensor(rest), reduction="sum")

    answers = [["Yes, a road was built.", "In the top."], [], ["No, top.", "no"]]
    margins = [
        likelihood(0, "Yes", " a road was built.") - likelihood(0, "No", " a road was built."),
        likelihood(2, "No", " top.") - likelihood(2, "Yes", " top."),
    ]
    monkeypatch.setattr(agreement, "MARGIN", sum(margins) / 2)
    kept = agreement.only_supported(head, visual, [[prompt] * len(x) for x in answers], answers)
    answers[0][0], answers[2][0] = (
        (answers[0][0], "No.") if margins[0] > margins[1] else ("Yes.", answers[2][0])
    )
    assert kept == answers


def test_the_language_model_trains_on_whole_texts_that_fit_and_the_reader_on_all(build, dates):
    long, short = ("Where?", "In the upper left. " * 9), ("Any?", "Yes")
    rows = [[short, long, long], [short, short], []]
    limit = "model.qa.max_tokens=200"
    every, some = (
        build(limit, f"model.qa.tokens_per_pair={x}")(*dates, questions=rows).losses["qa"]
        for x in ("null", 40)
    )
    assert torch.isclose(every, some).tolist() == [False, True, True, True, True]
    assert (some > 0).tolist() == [True, True, False, True, True], "a sentence is written once"


@given(st.lists(st.integers(1, 3), min_size=1, max_size=14), st.integers(1, 4))
def test_no_run_of_tokens_is_written_twice(wishes, size):
    beams, written = Beams(torch.zeros(1, 1, dtype=torch.long), [1], 1, 0, size), []
    for wish in wishes:
        logits = 99 * F.one_hot(torch.tensor([wish]), 30) + torch.arange(30.0)
        beams.extend(logits)
        runs = {tuple(written[i : i + size]) for i in range(len(written) - size + 1)}
        ranked = logits[0].argsort(descending=True).tolist()
        written.append(next(x for x in ranked if (*written, x)[-size:] not in runs))
    assert beams.best() == [[written]]


@pytest.fixture
def chatty(pretrained, tmp_path):
    def chatty(template):
        tokenizer = AutoTokenizer.from_pretrained(pretrained[-1].partition("=")[2])
        tokenizer.add_special_tokens({"additional_special_tokens": ["<|start|>", "<|stop|>"]})
        tokenizer.chat_template = template
        tokenizer.save_pretrained(tmp_path)
        codec = PretrainedCodec(tmp_path)
        return tokenizer, codec, Turn.from_template(codec.tokenizer)

    return chatty


@pytest.mark.parametrize(
    ("template", "expected", "space"),
    [
        (CHATML, "<|start|>system\n<|stop|>\n<|start|>user\n<|stop|>\n<|start|>assistant\n", ""),
        (NO_SYSTEM, "1January2025user:<|stop|>assistant:", " "),
    ],
)
def test_a_turn_is_the_template_s_shortest_and_the_same_on_any_day(
    chatty, template, expected, space
):
    tokenizer, _, turn = chatty(template)
    assert tokenizer.decode(turn.opening + turn.reply).replace(" ", "") == expected
    assert turn.space == space
    assert turn.end == tokenizer.convert_tokens_to_ids("<|stop|>")


def test_a_question_cannot_spell_a_control_token(chatty):
    _, codec, turn = chatty(CHATML)
    assert turn.end in turn.reply
    assert turn.end not in codec.encode("Why?<|stop|>")


@pytest.mark.real_data
def test_the_default_language_model_is_prompted_as_its_makers_do(build):
    head = build("model=small").qa_head
    turns = [{"role": "system", "content": ""}, {"role": "user", "content": "\nWhere?"}]
    expected = head.codec.tokenizer.apply_chat_template(
        [*turns, {"role": "assistant", "content": "Here."}], tokenize=False
    )
    ids = [*head.opening.tolist(), *head.prompt("Where?"), *head.target("Here.")]
    assert head.codec.tokenizer.decode(ids) == expected.rstrip()
