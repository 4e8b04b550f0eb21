import json
import random
from typing import Literal

import pytest
from pydantic import Field

from changewise.tools.chat import Structured
from changewise.tools.chat.forms import fill


class Item(Structured):
    text: str
    kind: Literal["road", "roads"]
    mark: int = Field(ge=1, le=10)


class Sheet(Structured):
    items: list[Item] = Field(min_length=2, max_length=4)
    sure: bool


class Guesser:
    def __init__(self, seed):
        self.random, self.text = random.Random(seed), ""

    def write(self, text):
        self.text += text

    def choose(self, options):
        assert not any(a != b and a.startswith(b) for a in options for b in options)
        self.write(options[chosen := self.random.randrange(len(options))])
        return chosen

    def free_text(self, stop):
        self.write("words")
        return "words"


@pytest.mark.parametrize("seed", range(8))
def test_any_choices_give_a_valid_reply_that_the_model_saw_itself_write(seed):
    writer = Guesser(seed)
    reply = fill(Sheet.model_json_schema(), writer)
    Sheet.model_validate_json(reply)
    assert json.loads(writer.text) == json.loads(reply)


def test_a_frame_leaves_the_model_only_its_gap():
    writer = Guesser(0)
    reply = json.loads(fill(Sheet.model_json_schema(), writer, {"items.text": "Where are {}?"}))
    assert {item["text"] for item in reply["items"]} == {"Where are words?"}
    assert '"Where arewords?"' in writer.text
