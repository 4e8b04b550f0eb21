import json

import pytest

from changewise.errors import ChangewiseError
from changewise.evaluation.files.tables import read_predictions
from changewise.evaluation.text_files import read_answers, read_captions
from changewise.language.claims import check_for

SAID = {"x_1": "one road", "x_2": "no change"}
GIVEN = {"x_1": ["a new road", "a road appears"], "x_2": ["the same scene"]}


@pytest.fixture
def write(tmp_path):
    def write(content, name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


def joined(results):
    return {item.said.caption: item.references for item in results.items}


def each(record):
    return [record(name, texts) for name, texts in GIVEN.items()]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"C:\\out\\A\\X_1.PNG": "one road", "a/x_2.jpg": ["no change"]}, "p.json"),
        ({"results": [{"image_id": k, "id": 0, "caption": v} for k, v in SAID.items()]}, "p.json"),
        ({"x_1": "\x1b[32mone road\x1b[0m", "x_2": "no\nchange\0"}, "p.json"),
        ('{"x_1": "one road"}\n{"x_2": "no change"}\n', "p.jsonl"),
        ("My run\nImage ID;Prediction\nx_1.png;one road\nx_2.png;no change\n", "p.csv"),
    ],
)
def test_forms_of_predictions(write, content, name):
    results = read_captions(write(content, name), write(GIVEN, "r.json"))
    assert joined(results) == {SAID[key]: GIVEN[key] for key in SAID}
    assert [item.controls["shuffled"].caption for item in results.items] == list(SAID.values())[
        ::-1
    ]


@pytest.mark.parametrize(
    "content",
    [
        each(
            lambda n, t: {
                "filename": f"{n}.png",
                "filepath": "test",
                "sentences": [{"raw": x} for x in t],
            }
        ),
        each(lambda n, t: {"id": n, "before": f"A/{n}.png", "after": f"B/{n}.png", "captions": t}),
        each(
            lambda n, t: {
                "index": n[-1],
                "image_t0_path": f"{n}.png",
                "image_t1_path": "b.png",
                "captions": t,
            }
        ),
        each(
            lambda n, t: {
                "pre_image": f"/{n}_pre_disaster.png",
                "post_image": "b.png",
                "change_caption": t,
            }
        ),
        each(
            lambda n, t: {"image_A": f"test/A/{n}.png", "image_B": f"test/B/{n}.png", "captions": t}
        ),
        each(
            lambda n, t: {
                "image": f"{n}.png",
                "captions": [*({"text": x, "score": 9} for x in t), {"text": "bad", "score": 2}],
            }
        ),
        {"test": GIVEN, "train": {"x_1": ["other text"]}},
        [{"image_id": n, "caption": x} for n, t in GIVEN.items() for x in t],
    ],
)
def test_forms_of_references_need_no_images(write, content):
    results = read_captions(write(SAID, "p.json"), write(content, "r.json"))
    assert joined(results) == {SAID[key]: GIVEN[key] for key in SAID}


def test_coco_numbers_go_through_the_list_of_images(write):
    references = {
        "images": [{"id": 2, "file_name": "1.png"}, {"id": 1, "file_name": "2.png"}],
        "annotations": [{"id": 7 + n, "image_id": n, "caption": f"truth {n}"} for n in (1, 2)],
    }
    said = [{"image_id": n, "caption": f"said {n}"} for n in (1, 2)]
    results = read_captions(write(said, "p.json"), write(references, "r.json"))
    assert joined(results) == {"said 1": ["truth 1"], "said 2": ["truth 2"]}


def test_splits_keep_their_ids_apart_and_train_gives_the_majority(write):
    references = write({"test": GIVEN, "train": {"x_1": ["usual text"]}}, "r.json")
    said = write(SAID | {"train/x_1": "elsewhere"}, "p.json")
    results = read_captions(said, references, "test")
    assert results.items[0].controls["majority"].caption == "usual text"
    assert "Extra predictions, with no reference (1): train/x_1." in results.notes
    with pytest.raises(ChangewiseError, match="no val split"):
        read_captions(said, references, "val")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"x_1": "a"}, "1 of 2 pairs: x_2"),
        (SAID | {"x_1.png": "other"}, "duplicate.*x_1"),
        ('{"x_1": "a", "x_1": "b"}', '"x_1" twice'),
        ({"y": "a"}, "No id.*has y"),
        (GIVEN, "several texts for x_1"),
        (["a", "b"], "no ids"),
        ([{"image_id": "x_1", "words": "a"}], "no text is among the keys"),
        ([], "is empty"),
    ],
)
def test_bad_predictions_are_named(write, content, message):
    with pytest.raises(ChangewiseError, match=message):
        read_captions(write(content, "p.json"), write(GIVEN, "r.json"))


def verdicts(results):
    asked = (pair for r in results.items for pair in zip(r.questions, r.said.answers, strict=True))
    return [check_for(question).passes(answer) for question, answer in asked]


def test_answers_count_without_their_questions(write):
    given = ["B", "A", "A", "(C) a road", "yes", False, "buildings", "0_to_10", 3]
    said = [
        "B) a lake",
        "The answer is A.",
        "a lake",
        "c",
        "Yes, two.",
        "No",
        "Buildings.",
        "0",
        "3",
    ]
    files = (write(dict(enumerate(texts)), name) for texts, name in ((said, "p"), (given, "r")))
    assert verdicts(read_answers(*files)) == [True, True, False, *[True] * 4, False, True]


def test_cdvqa_is_joined_by_its_own_numbers(write):
    for split, answer in (("Train", "no"), ("Val", "no"), ("Test", "yes")):
        write({"images": [{"id": 0, "file_name": "7.png"}]}, f"{split}_images.json")
        write({"answers": [{"question_id": 0, "answer": answer}]}, f"{split}_answers.json")
        question = {"id": 0, "img_id": 0, "type": "change_or_not", "question": "Did it change?"}
        references = write({"questions": [question]}, f"{split}_questions.json")
    said = write([{"question_id": 0, "answer": "yes"}], "p.json")
    results = read_answers(said, references)
    assert (verdicts(results), results.items[0].controls["majority"].answers) == ([True], ["no"])
    assert verdicts(read_answers(said, references.parent, "val")) == [False]


@pytest.mark.parametrize(
    ("content", "name", "ids"),
    [
        (
            [{"image": "x.png", "qa": [{"qid": 8, "question": "Is it?", "answer": "yes"}]}],
            "r.json",
            ["8", "x/q1"],
        ),
        ([{"question_id": "k", "question": "Is it?", "answer": "yes"}], "r.json", ["k"]),
        ("question_id,answer\n007,yes\n", "r.csv", ["7"]),
        ("before,after,qid,question,answer\na.png,b.png,k,Is it?,yes\n", "r.csv", ["k"]),
        (
            "before,after,text\nx.png,y.png,**Question:** Is it? **Answer:** Yes\n",
            "test/metadata.csv",
            ["x#1", "test/x/q1"],
        ),
    ],
)
def test_forms_of_reference_answers(write, content, name, ids):
    for key in ids:
        assert verdicts(read_answers(write({key: "yes"}, "p.json"), write(content, name))) == [True]


def test_ids_that_fit_two_held_out_splits_need_the_split(write):
    references = write({"val": GIVEN, "test": {name: ["other text"] for name in GIVEN}}, "r.json")
    with pytest.raises(ChangewiseError, match=r"splits test, val .* --split"):
        read_captions(write(SAID, "p.json"), references)
    results = read_captions(write(SAID, "p.json"), references, "val")
    assert joined(results) == {SAID[key]: GIVEN[key] for key in SAID}


@pytest.mark.parametrize("depth", [900, 100_000])
def test_an_answer_nested_deep_is_refused(write, depth):
    deep = write('{"1": ' + "[" * depth + '"yes"' + "]" * depth + "}", "deep.json")
    plain = write({"1": "yes"}, "plain.json")
    for files in ((deep, plain), (plain, deep)):
        with pytest.raises(ChangewiseError, match=r"deep\.json is nested"):
            read_answers(*files)


@pytest.mark.parametrize(
    "reply", [{"metadata": {"response": "no"}}, {"choices": [{"message": {"content": "no"}}]}]
)
def test_an_answer_beside_a_nested_reply_is_not_taken_for_the_prediction(tmp_path, reply):
    path = tmp_path / "answers.jsonl"
    path.write_text(json.dumps({"question_id": 1, "answer": "yes", **reply}))
    with pytest.raises(ChangewiseError, match="nothing says which is the model's text"):
        read_predictions(path, "qa", None)
    path.write_text(json.dumps({"question_id": 1, "answer": "yes", "choices": [{"text": "yes"}]}))
    assert read_predictions(path, "qa", None) == [("1", "yes")]
