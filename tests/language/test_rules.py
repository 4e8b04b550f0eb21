from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy import ndimage

from changewise.language.augmentation.directions import SYMMETRIES, rewrite
from changewise.language.claims import check_for, read_amount, read_place
from changewise.language.facts import PLACES, mask_facts
from changewise.language.generation.rules import write_captions, write_questions


def blobs(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(48, 48)), 5, mode="wrap")
    return field > np.quantile(field, 1 - max(0, rng.uniform(-0.1, 0.9)) ** 2)


MASKS = {f"pair{seed}": blobs(seed) for seed in range(300)}
FACTS = {key: mask_facts(mask) for key, mask in MASKS.items()}
QUESTIONS = write_questions(FACTS, "flooding")


def plain_cells(mask):
    return dict(zip(PLACES, mask.reshape(3, 16, 3, 16).mean((1, 3)).ravel(), strict=True))


def plain_amount(mask):
    bands = [(0.6, "most"), (0.3, "large"), (0.1, "moderate"), (0.02, "small"), (1e-9, "tiny")]
    return next((name for edge, name in bands if mask.mean() >= edge), "none")


def plain_answer(question, mask):
    cells, text = plain_cells(mask), question.text
    if question.kind == "existence":
        place = read_place(text)
        return "yes" if (cells[place] > 0.02 if place else mask.any()) else "no"
    if not mask.any():
        return "none"
    if question.kind == "count":
        areas = np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:]
        count = (areas >= mask.sum() / 10).sum()
        return str(count) if 0 < count < 4 else "several"
    if question.kind == "comparison":
        sides, rows = (("left", "right"), mask.T) if "left" in text else (("top", "bottom"), mask)
        return sides[int(rows[24:].sum() > rows[:24].sum())]
    return plain_amount(mask) if question.kind == "magnitude" else max(cells, key=cells.get)


def test_every_answer_is_true_of_its_mask():
    asked = [(question, MASKS[key]) for key, found in QUESTIONS.items() for question in found]
    assert {q.kind for q, _ in asked} == {
        "existence",
        "location",
        "magnitude",
        "count",
        "comparison",
    }
    assert {q.origin for q, _ in asked} == {"rule"}
    assert len({q.id for q, _ in asked}) == len(asked) > 3 * len(MASKS)
    for question, mask in asked:
        assert check_for(question).expected == plain_answer(question, mask), question


def test_every_caption_is_true_of_its_mask():
    for key, mask in MASKS.items():
        captions, cells = write_captions(key, FACTS[key], "flooding"), plain_cells(mask)
        assert len({caption.text for caption in captions}) == 4
        for caption in captions:
            assert read_amount(caption.text) == plain_amount(mask)
            assert cells.get(read_place(caption.text), 0) == pytest.approx(max(cells.values()))


def test_guessing_scores_little_above_chance():
    answers = defaultdict(Counter)
    for question in (question for found in QUESTIONS.values() for question in found):
        answers[question.id.partition("/")[2]][check_for(question).expected] += 1
    for topic, counts in answers.items():
        limit = 1 / 2 if len(counts) == 2 else 1.4 / len(counts)
        assert max(counts.values()) / counts.total() <= limit, topic


def test_a_question_with_one_answer_everywhere_is_not_asked():
    changed = {key: facts for key, facts in FACTS.items() if facts.changed}
    ids = [q.id for found in write_questions(changed, "flooding").values() for q in found]
    assert ids
    assert not any(name.endswith("anywhere") for name in ids)
    training = write_questions(changed, "flooding", with_negatives=True)
    assert any(q.id.endswith("anywhere") for found in training.values() for q in found)


def test_rule_text_never_blocks_a_flip():
    texts = {text for found in QUESTIONS.values() for q in found for text in (q.text, q.answer)}
    texts |= {
        c.text for key, facts in FACTS.items() for c in write_captions(key, facts, "flooding")
    }
    assert [text for text in texts for move in SYMMETRIES if rewrite(text, move) is None] == []
