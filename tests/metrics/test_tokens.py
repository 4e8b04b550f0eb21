import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from changewise.metrics.tokens import scored_words, tokenize

TEXTS = [
    "The road's edge isn't there; they're gone, we've I'd I'll I'm can't won't cannot gonna.",
    "Houses' roofs (red) [blue] {x} \"quoted\" 'single' `tick` 'south' 'dry land'",
    "3.5 km, 1,200 m2, 45%, $5, 10:30, 1/2, 3-4 houses, 2019-2020, -5, +3, .5, 5. #1 1990s '90s",
    "10x10 5m 2.5km 1,000m 3.5-4.5 10_to_20 15%-20% 1.5-fold 3,5 1.2.3 v1.0 10-m 1st 3/4-inch",
    "north-east -- well - a\u2014b a\u2013b ... wait\u2026 yes!! no?! and/or left/right/top a & b",
    "e.g. i.e., etc. U.S. vs. approx. No. 5 St. Mr. Dr. fig. a.m. sq. ft. km. end.",
    "\u201ccurly\u201d \u2018one\u2019 it\u2019s o'clock O'Brien café 30° m² ~5 a*b a=b 5>3 a+b",
    "road.The house,and a;b road..next left- right -left T-shaped 2-storey semi- x--y",
    "rock 'n' roll the 'new' road's. ROAD'S DON'T dont 'em built-up's don't-care road?the",
    "a \\ b _ c __ **bold** 5 % ½ € £ → 建筑 增加。",
    "Option B. The answer is A. Roads\nare new. (C) is wrong. No. It is no.",
    "Yes, about 12.5% of the upper-left area (roughly 3 ha) was re-built in 2021.",
    "Low-rise/high-rise blocks: 20-30, i.e. 1/3 of them, weren't there; now they're 5-6m wide.",
    "",
    " . ",
    "the end",
]


def test_a_sentence_is_split_as_the_treebank_does():
    tokens = tokenize("The north-east road's 2.5 km aren't (yet) paved, sadly.")
    assert " ".join(tokens) == "the north-east road 's 2.5 km are n't -lrb- yet -rrb- paved sadly"


@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap's tokeniser needs Java")
def test_tokens_equal_pycocoevalcaps():
    theirs = PTBTokenizer().tokenize({text: [{"caption": text}] for text in TEXTS})
    for text in TEXTS:
        assert tokenize(text) == theirs[text][0].split()
        if "**bold**" not in text:
            assert scored_words(text) == theirs[text][0].split()


@given(st.text(sorted(set("".join(TEXTS)))))
def test_any_text_gives_tokens_without_spaces(text):
    tokens = tokenize(text)
    assert " ".join(tokens).split() == tokens
