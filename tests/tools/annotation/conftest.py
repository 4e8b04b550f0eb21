"""A stand-in for a vision-language model, whose replies depend on the request alone."""

import json
import random

import numpy as np
import pytest
from PIL import Image

NOUNS = ["house", "barn", "shed", "garage", "school", "depot", "tower", "kiosk", "chapel", "mill"]


def invent(schema, root, name, rng, changed):
    schema = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    if schema["type"] == "object":
        fields = schema["properties"].items()
        return {key: invent(field, root, key, rng, changed) for key, field in fields}
    if schema["type"] == "integer":
        return schema["maximum"] - rng.choice([0, 0, 1, 1, 2, 2, 6]) * schema["maximum"] // 10
    if "enum" in schema:
        return schema["enum"][0]
    one, other = rng.sample(NOUNS, 2)
    if name == "question":
        return f"What stands between the {one} and the {other}?"
    if not changed:
        return f"Nothing has changed near the {one} or the {other}."
    return f"A {one} was built beside the {other}{rng.choice([''] * 7 + [', on 83% of it'])}."


def prompt_of(body):
    return body["messages"][0]["content"][-1]["text"]


def reply_to(body):
    schema = body["response_format"]["json_schema"]["schema"]
    changed = not any(words in prompt_of(body) for words in ("mask is empty", "Begin the answer"))
    return invent(schema, schema, "", random.Random(json.dumps(body)), changed)


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.delenv("CHANGEWISE_WRITER_API_KEY", raising=False)
    server.answer = server.reply_to = reply_to
    server.prompts = lambda: [prompt_of(body) for body in server.bodies]
    server.flags = ["--writer", "stand-in", "--writer-endpoint", server.url]
    return server


@pytest.fixture(scope="session")
def draw_pairs():
    """Dark noise, on which a bright square appears in three pairs of four."""

    def draw(root, count, side=48, value=255):
        rng = np.random.default_rng(0)
        for number in range(count):
            before = rng.integers(0, 90, (side, side, 3), dtype=np.uint8)
            after, mask = before.copy(), np.zeros((side, side), np.uint8)
            if number % 4:
                top, left = rng.integers(3, size=2) * side // 3 + 2
                square = np.s_[top : top + side // 4, left : left + side // 4]
                after[square], mask[square] = 250, value
            for folder, pixels in (("A", before), ("B", after), ("label", mask)):
                (root / folder).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / folder / f"p{number}.png")
        return root

    return draw


@pytest.fixture(scope="session")
def scenes(draw_pairs, tmp_path_factory):
    return draw_pairs(tmp_path_factory.mktemp("scenes"), 12)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def annotate(cli, scenes, out):
    def annotate(pipeline, *words, root=scenes, out=out, status=0):
        command = "annotate", root, "--out", out, "--pipeline", pipeline, "--json"
        printed = cli(*command, *words, status=status)
        return printed if status else json.loads(printed)

    return annotate


@pytest.fixture
def lines(out):
    return lambda name, out=out: list(map(json.loads, (out / name).read_bytes().splitlines()))
