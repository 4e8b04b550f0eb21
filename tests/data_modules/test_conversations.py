"""The reader of chat-style training files."""

import re

import pytest
from text_layouts import chat, conversations, problems, read, save, touch


def test_conversations_merge_by_pair(tmp_path):
    file = conversations(tmp_path)
    corpus = read("conversations", tmp_path)
    (train,), (test,) = corpus.splits["train"], corpus.splits["test"]
    assert [caption.text for caption in train.captions] == ["A road."]
    assert [(q.text, q.answer, q.kind) for q in train.questions] == [
        ("How many houses are new?", "Two.", "count"),
        ("Where?", "Top left.", "location"),
    ]
    assert (test.before, len(test.captions)) == (tmp_path / "images/test/A/x.png", 3)
    assert len(corpus.notes) == 2
    assert read("conversations", file).splits == {"train": [train]}


@pytest.mark.parametrize(
    ("prompt", "is_caption"),
    [
        ("<image><image>", True),
        ("Describe what has changed.", True),
        ("Describe the changes to the roads.", False),
        ("What has changed?", False),
    ],
)
def test_only_a_plain_request_for_a_description_gives_a_caption(tmp_path, prompt, is_caption):
    file = save(tmp_path / "own.jsonl", [chat(prompt, "A road.")])
    (pair,) = read("conversations", file).splits["train"]
    assert (len(pair.captions), len(pair.questions)) == (is_caption, not is_caption)


def test_conversations_in_the_chat_template_shape(tmp_path):
    content = [{"type": "image"}, {"type": "image"}, {"type": "text", "text": "Any roads?"}]
    turns = {"system": "Be brief.", "user": content, "assistant": "No."}
    record = {
        "images": [r"D:\work\train\A\x.png", r"D:\work\train\B\x.png"],
        "messages": [{"role": role, "content": value} for role, value in turns.items()],
    }
    touch(tmp_path / "pictures", "train/A/x.png", "train/B/x.png")
    file = save(tmp_path / "text/val.jsonl", [record])
    (pair,) = read("conversations", file, images=tmp_path / "pictures").splits["val"]
    assert (pair.after, pair.questions[0].text) == (
        tmp_path / "pictures/train/B/x.png",
        "Any roads?",
    )


@pytest.mark.parametrize(("written", "folder"), [("pics", "."), ("../pics/sub", "sub")])
def test_paths_may_repeat_the_name_of_the_images_folder(tmp_path, written, folder):
    images = tmp_path / "elsewhere/pics"
    touch(images / folder, "a.png", "b.png")
    record = {"image_A": f"{written}/a.png", "image_B": f"{written}/b.png", "captions": ["A road."]}
    file = save(tmp_path / "texts/x.json", [record])
    (pair,) = read("conversations", file, images=images).splits["train"]
    assert (pair.before, pair.after) == (images / folder / "a.png", images / folder / "b.png")


def test_a_namesake_never_stands_in_for_a_missing_image(tmp_path):
    conversations(tmp_path)
    (tmp_path / "images/train/A/x.png").unlink()
    assert not read("conversations", tmp_path).splits["train"][0].before.exists()
    touch(tmp_path, "copy/test/A/x.png")
    assert "copy" in problems(read("conversations", tmp_path))["ambiguous_image"]


def test_conversations_that_cannot_be_paired_are_reported(tmp_path):
    records = [chat("Any?", "No."), chat("Any?"), chat("Any?", "No.") | {"image": "x.png"}]
    found = problems(read("conversations", save(tmp_path / "own.json", records)))
    assert re.search("do not alternate.*needs two paths", found["bad_entry"])
