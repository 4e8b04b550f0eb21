import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from changewise.data_modules.annotations import Fields, read_annotations
from changewise.data_modules.annotations.kinds import question_kind
from changewise.errors import ChangewiseError
from changewise.records import TASKS, Pair

IDS = ("train/image_1", "train/image_2", "test/image_1")
SPLITS = {
    split: [
        Pair(id, id, Path(f"{id}.png"), Path(f"{id}.png")) for id in IDS if id.startswith(split)
    ]
    for split in ("train", "test")
}
GOOD, BAD, OTHER = "A road appears.", "Nothing but cloud.", "Trees were felled."
ASKED = {"question": "Where is it?", "answer": "On the left."}
QA = [("Where is it?", "On the left.")]


def read(root, files, min_score=7, locations=None, **fields):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_annotations(SPLITS, TASKS, root, locations, Fields(**fields), min_score)


def texts(found):
    """{pair id: (captions, (question, answer)s)} for the pairs that have any."""
    return {
        pair.id: ([c.text for c in pair.captions], [(q.text, q.answer) for q in pair.questions])
        for pairs in found.splits.values()
        for pair in pairs
        if pair.captions or pair.questions
    }


def one(**record):
    return {"annotations.json": [{"image": "image_2.png", **record}]}


# Each shape turns rows of (split, name, captions, questions with answers) into files.


def qa_list(qa):
    return [{"question": q, "answer": a} for q, a in qa]


def flat(rows):
    for split, name, captions, qa in rows:
        for text in [*({"caption": caption} for caption in captions), *qa_list(qa)]:
            yield {"split": split, "image": f"{name}.png", **text}


def nested(rows):
    records = [{"split": s, "image": n, "captions": c, "qa": qa_list(qa)} for s, n, c, qa in rows]
    return {"JL1/annotations.json": {"info": {"description": "A data set."}, "data": records}}


def json_lines(rows):
    return {"all.jsonl": "\r\n".join(map(json.dumps, flat(rows))).encode("utf-16")}


def keyed_file_a_split(rows):
    files = {}
    for split, name, captions, qa in rows:
        files.setdefault(f"{split}_captions.json", {})[f"{name}.png"] = captions
        files.setdefault(f"JL1-QA/{split}.json", {})[name] = qa_list(qa)
    return files


def keyed_by_split_with_parallel_lists(rows):
    content = {}
    for split, name, captions, qa in rows:
        lists = {"questions": [q for q, _ in qa], "answers": [a for _, a in qa]}
        content.setdefault(split, {})[name] = {"captions": captions, **lists}
    return {"jl1.json": content}


def numbered_keys(rows):
    records = []
    for split, name, captions, qa in rows:
        record = {"A": f"D:\\me\\test\\JL1\\{split}\\A\\{name}.png"}
        record |= {f"Caption {n}": caption for n, caption in enumerate(captions, 1)}
        for n, (question, answer) in enumerate(qa, 1):
            record |= {f"q{n}": question, f"a{n}": answer}
        records.append(record)
    return {"x.json": records}


def levir_cc(rows):
    images = [
        {
            "filepath": split,
            "filename": f"{name}.png",
            "imgid": n,
            "sentences": [{"raw": f" {c} ", "tokens": c.split(), "imgid": n} for c in captions],
            "qa_pairs": [{"id": 1, "Q": q, "A": a} for q, a in qa],
        }
        for n, (split, name, captions, qa) in enumerate(rows)
    ]
    return {"x.json": {"images": images}}


def coco(rows):
    images, notes = [], []
    for n, (split, name, captions, qa) in enumerate(reversed(rows), 1):
        images.append({"id": n, "file_name": f"{name}.png", "split": split})
        items = [*({"caption": caption} for caption in captions), *qa_list(qa)]
        notes += [{"id": 2, "image_id": n, **item} for item in items]
    return {"x.json": {"annotations": notes, "images": images, "files": ["x.zip"]}}


def conversations(rows):
    records = []
    for split, name, captions, qa in rows:
        for question, answer in [*(("Describe the changes.", c) for c in captions), *qa]:
            turns = [("human", f"<image>\n<image>\n{question}"), ("gpt", answer)]
            records.append(
                {
                    "id": len(records),
                    "image": [f"/home/me/{split}/{date}/{name}.png" for date in "AB"],
                    "conversations": [{"from": who, "value": said} for who, said in turns],
                }
            )
    return {"x.json": records}


def chat_messages(rows):
    records = []
    for split, name, captions, qa in rows:
        images = [{"type": "image", "image": f"{split}/{date}/{name}.png"} for date in "AB"]
        for question, answer in [*(("Describe the changes.", c) for c in captions), *qa]:
            asked = {"role": "user", "content": [*images, {"type": "text", "text": question}]}
            records.append({"messages": [asked, {"role": "assistant", "content": answer}]})
    return {"x.json": records}


def file_an_image(rows):
    files = {}
    for split, name, captions, qa in rows:
        files[f"{split}/captions/{name}.txt"] = "\n".join(captions)
        files[f"{split}/{name}_qa.json"] = qa_list(qa)
    return files


def numeric_ids(rows):
    return {"x.json": [{**r, "image": int(r["image"][6:-4])} for r in flat(rows)]}


def spreadsheet(rows):
    out = io.StringIO()
    out.write("\ufeffJL1 texts;;;;\r\n\r\nSplit;Image;Caption;Question;Answer\r\n")
    names = ["split", "image", "caption", "question", "answer"]
    csv.DictWriter(out, names, delimiter=";").writerows(flat(rows))
    return {"x.csv": out.getvalue()}


SHAPES = [
    nested,
    json_lines,
    keyed_file_a_split,
    keyed_by_split_with_parallel_lists,
    numbered_keys,
    levir_cc,
    coco,
    conversations,
    chat_messages,
    file_an_image,
    numeric_ids,
    spreadsheet,
]
words = st.lists(st.text("abé田1,;\"'/", min_size=1, max_size=4), min_size=1, max_size=3).map(
    " ".join
)
pair_texts = st.tuples(
    st.lists(words, max_size=3, unique=True),
    st.lists(st.tuples(words.map("{}?".format), words), max_size=3),
)


@settings(max_examples=25)
@given(st.tuples(*[pair_texts] * len(IDS)))
def test_the_same_texts_in_any_shape_read_back_the_same(drawn):
    rows = [(*id.split("/"), *own) for id, own in zip(IDS, drawn, strict=True)]
    expected = {id: own for id, own in zip(IDS, drawn, strict=True) if any(own)}
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as root:
            found = read(Path(root), shape(rows))
        assert (texts(found), found.warnings) == (expected, ()), shape.__name__


def judged(good, bad):
    return one(captions=[{"text": GOOD, **good}, {"text": BAD, **bad}])


@pytest.mark.parametrize(
    "files",
    [
        judged({"kept": True}, {"kept": False}),
        judged({"is_rejected": 0}, {"is_rejected": 1}),
        judged({"status": "Accepted", "score": 5}, {"status": "rejected", "score": 9}),
        judged({"score": 7, "reason": OTHER}, {"score": "6/10", "status": "success"}),
        judged({"judge": {"verdict": "pass"}}, {"judge": {"verdict": "fail", "reason": OTHER}}),
        judged({"scores": {"accuracy": 9, "style": 6}}, {"scores": {"accuracy": 4, "style": 9}}),
        judged({"judge": {"style": 2, "overall": 8}}, {"judge": {"style": 10, "overall": 6}}),
        one(captions=[GOOD, BAD], scores=[9, 3], status="passed"),
        one(captions=[BAD, GOOD], keep=[False, True]),
        one(captions=[BAD, GOOD], selected=[0, 1]),
        one(captions=[GOOD, BAD], selected_captions=[GOOD]),
        one(captions=[GOOD, BAD], rejected=[{"caption": BAD, "reason": OTHER}]),
        one(captions=[GOOD], candidates=[GOOD, BAD]),
        one(captions={"kept": [GOOD], "filtered_out": [BAD]}),
        one(captions={"1": GOOD}),
        one(captions={"before": BAD, "change": GOOD, "reason": OTHER, "zh": OTHER}),
        one(image="image_2_A.png", caption=GOOD),
        one(caption=f"\x1b[32m{GOOD}\x1b[0m\0\r\n"),
        judged({"score": "8,5"}, {"score": "6.5E+00"}),
        one(captions=[GOOD], candidates=[BAD, GOOD], scores=[2, 9]),
        one(candidates=[BAD, GOOD], scores=[2, 9]),
        {**one(caption=GOOD), "notes.json": {"image_1": OTHER}},
        one(captions_with_scores=[{"text": GOOD, "extra": {"description": OTHER}}]),
        {"captions.json": {"image_2": {"captions": [GOOD], "descriptions": [OTHER]}}},
        {"captions/2.json": {"captions": [GOOD], "source_captions": [OTHER]}},
        one(caption_1=GOOD, score_1=8, caption_2=BAD, score_2=2),
        one(
            captions=[GOOD, BAD],
            judge_results=[{"caption": BAD, "score": 2}, {"caption": GOOD, "score": 9}],
        ),
        one(caption=GOOD, description=OTHER, metadata={"caption": BAD}, change_region=OTHER),
        {"captions.json": {"image_2": [GOOD]}, "captions_rejected.json": {"image_2": [BAD]}},
        {"captions.json": {"image_2": [GOOD]}, "raw/captions.json": {"image_2": [GOOD, BAD]}},
        {"captions.json": {"image_2": [GOOD]}, "captions (1).json": {"image_2": [GOOD]}},
        {"captions.json": {"2": GOOD}, "regions.json": {"image_2": OTHER}},
        {**one(caption=GOOD), "package.json": {"name": "x1", "description": OTHER}},
        {**one(caption=GOOD), "._annotations.json": b"\0\5", "README.txt": OTHER, "log.json": "{"},
        {"x.json": {"image_1": "train/A/image_2.png", "image_2": "B/image_2.png", "cap": GOOD}},
        {"x.csv": f'image,captions,scores\nimage_2,"{[GOOD, BAD]}","[8, 2]"'},
    ],
)
def test_only_the_kept_caption_is_read(tmp_path, files):
    assert texts(read(tmp_path, files)) == {"train/image_2": ([GOOD], [])}


@pytest.mark.parametrize(
    "files",
    [
        one(qa=[{**ASKED, "score": 8}, {"question": "Why?", "answer": "47%.", "score": 3}]),
        one(qa={"WHERE": ASKED}, description=OTHER),
        one(qa=[list(QA[0])]),
        one(WHERE=list(QA[0])),
        one(qa=[{**ASKED, "reasoning": [OTHER], "location": ["upper left"]}]),
        one(question=QA[0][0], answer={"Text": QA[0][1]}),
        one(rounds=[[ASKED]]),
        one(qa=dict(QA)),
        one(qa=[ASKED], question_types=["WHERE", "WHY"]),
        one(questions=[{"text": QA[0][0], "answers": [QA[0][1], "Left."]}]),
        one(**ASKED, context={"captions": [OTHER]}, source_caption=OTHER, text=OTHER),
        one(kept_qa=[ASKED], rejected_qa=[{"question": "Why?", "answer": "47%."}]),
        one(response=BAD, **ASKED),
        one(question=QA[0][0], answer=BAD, ground_truth=QA[0][1]),
    ],
)
def test_only_the_kept_question_is_read(tmp_path, files):
    assert texts(read(tmp_path, files)) == {"train/image_2": ([], QA)}


def test_captions_may_be_keyed_by_style(tmp_path):
    files = one(captions={"brief": GOOD, "spatial": BAD, "detailed": OTHER})
    assert texts(read(tmp_path, files)) == {"train/image_2": ([GOOD, BAD, OTHER], [])}
    files = one(captions={"brief": "No change.", "detailed": OTHER})
    assert texts(read(tmp_path, files)) == {"train/image_2": (["No change.", OTHER], [])}


@pytest.mark.parametrize(
    ("prompt", "is_caption"),
    [
        ("Describe all visible changes between the before and after images.", True),
        ("Describe the road changes.", False),
        ("Do the captions fit?", False),
    ],
)
def test_a_narrowed_request_is_a_question_unless_the_file_says_captions(
    tmp_path, prompt, is_caption
):
    turns = [{"from": "human", "value": prompt}, {"from": "gpt", "value": GOOD}]
    found = texts(read(tmp_path / "a", {"x.json": {"image_2": turns}}))
    assert found["train/image_2"] == (([GOOD], []) if is_caption else ([], [(prompt, GOOD)]))
    found = texts(read(tmp_path / "b", {"captions.json": {"image_2": turns}}))
    assert found["train/image_2"] == ([GOOD], [])


def test_a_file_in_two_given_folders_is_read_once(tmp_path):
    files = {"a/b/captions.json": {"image_2": [GOOD]}}
    found = read(tmp_path, files, locations=[Path("a"), Path("a/b")])
    assert texts(found) == {"train/image_2": ([GOOD], [])}


def test_captions_may_be_keyed_by_image_under_one_key(tmp_path):
    by_image = {"train/A/image_1.png": GOOD, "image_2.png": BAD, "test/A/image_1.png": OTHER}
    found = texts(read(tmp_path, {"x.json": {"captions": by_image}}))
    assert [captions for captions, _ in found.values()] == [[GOOD], [BAD], [OTHER]]


def test_a_rejected_record_takes_its_numbered_captions_with_it(tmp_path):
    assert texts(read(tmp_path, one(caption_1=GOOD, caption_2=BAD, keep=False))) == {}


def test_an_empty_selection_keeps_no_caption(tmp_path):
    assert texts(read(tmp_path, one(captions=[GOOD, BAD], selected=[]))) == {}


@pytest.mark.parametrize("llm", [{"mark": [9, 2]}, [{"mark": 9}, {"mark": 2}]])
def test_an_override_reaches_inside_parallel_lists(tmp_path, llm):
    found = read(tmp_path, one(captions=[GOOD, BAD], llm=llm), score="llm.mark")
    assert texts(found) == {"train/image_2": ([GOOD], [])}


def test_positions_can_be_passed_over_for_the_scores(tmp_path):
    files = one(captions=[GOOD, BAD], scores=[9, 2], selected_indices=[1])
    assert texts(read(tmp_path, files, keep=[])) == {"train/image_2": ([GOOD], [])}


def test_captions_that_repeat_as_context_count_once(tmp_path):
    asked = [{"image": "image_2", "caption": GOOD, "question": q, "answer": "No."} for q in "ab"]
    assert texts(read(tmp_path, {"qa.json": asked}))["train/image_2"][0] == [GOOD]
    own = {"captions.json": {"image_2": [OTHER]}}
    assert texts(read(tmp_path, own))["train/image_2"][0] == [OTHER]


@pytest.mark.parametrize(("high", "low", "cut"), [(0.9, 0.2, 0.7), (5, 2, 4), (90, 20, 70)])
def test_scores_on_another_scale_need_their_own_cut(tmp_path, high, low, cut):
    files = judged({"score": high}, {"score": low})
    with pytest.raises(ChangewiseError, match=r"data\.min_score=7 is on another scale"):
        read(tmp_path, files)
    assert texts(read(tmp_path, files, min_score=None))["train/image_2"][0] == [GOOD, BAD]
    assert texts(read(tmp_path, files, min_score=cut))["train/image_2"][0] == [GOOD]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"captions.json": {"image_1": [GOOD]}}, "train/image_1 or test/image_1.*fields.split"),
        ({"train.json": [{"id": n, "caption": GOOD} for n in (0, 1)]}, "data.fields.image"),
        (one(questions=["a?", "b?"], answers=["c"]), "image_2: 2 questions stand beside 1 answers"),
        (one(captions=[GOOD, BAD], selected=[2]), "counted from 0"),
        (one(captions=[GOOD, BAD], selected_indices=[0, 1]), r"counted from 0.*fields\.keep=\[\]"),
        (one(conversations=[{"from": "gpt", "value": GOOD}]), "turns do not alternate"),
        ({"captions.json": '{"image_2": ["a b"], "image_2": ["c d"]}'}, '"image_2" twice'),
        ({"qa.jsonl": '{"a": 1}\n{"b": '}, "qa.jsonl is not valid JSON.*line 2"),
        ({"captions.csv": "image,caption\nimage_2,a road, a field"}, "line 2 has 3 cells"),
        ({"x.csv": "image,caption\nimage_2,农田".encode("gbk")}, "x.csv .* Save it as UTF-8"),
        (one(split="dev", caption=GOOD), "image_2 in the split 'dev', which is not train"),
    ],
)
def test_what_cannot_be_read_with_certainty_is_refused(tmp_path, files, message):
    with pytest.raises(ChangewiseError, match=message):
        read(tmp_path, files)


def test_lost_and_doubtful_texts_are_reported(tmp_path):
    records = [
        {"image": "image_9.png", "captions": [GOOD, BAD]},
        {"image": "image_2.png", "question": "Why?"},
        {"image": "image_2.png", "caption": GOOD, "status": "pending"},
    ]
    warnings = "\n".join(read(tmp_path, {"x.json": records}).warnings)
    assert "2 captions are for pairs with no images and are left out: image_9" in warnings
    assert "1 questions have no answer" in warnings
    assert "status=pending" in warnings
    (warning,) = read(tmp_path, {"x.json": {"image_2": {"description": [GOOD]}}}).warnings
    assert "description is read as the captions" in warning
    (warning,) = read(tmp_path, {"x.json": [{"image": "image_2", "text": GOOD}]}).warnings
    assert "text is read as the captions" in warning


def test_overrides_replace_every_guess(tmp_path):
    items = [
        {"blurb": GOOD, "caption": OTHER, "llm": {"mark": 9}, "score": 1},
        {"blurb": BAD, "llm": {"mark": 2}},
        {"ask": "Why?", "reply": "Rain.", "sort": "WHAT", "use": "yes"},
        {"ask": "When?", "reply": "May.", "use": "no"},
    ]
    files = {"x.json": [{"pic": 1, "image": "image_2.png", "fold": "test", "texts": items}]}
    names = {"image": "pic", "split": "fold", "caption": "blurb", "question": "ask"}
    found = read(
        tmp_path, files, **names, answer="reply", type="sort", keep="use", score="llm.mark"
    )
    assert texts(found) == {"test/image_1": ([GOOD], [("Why?", "Rain.")])}
    assert found.splits["test"][0].questions[0].kind == "description"


def test_a_mistyped_override_is_refused(tmp_path):
    with pytest.raises(ChangewiseError, match=r"data\.fields\.score=marc.*Did you mean mark"):
        read(tmp_path, one(caption=GOOD, mark=3), score="marc")


def test_files_can_be_given_for_each_split(tmp_path):
    files = {"a.json": {"image_1": [GOOD]}, "b.json": {"image_1": [OTHER]}}
    found = read(tmp_path, files, locations={"train": [Path("a.json")], "test": [Path("b.json")]})
    assert texts(found) == {"train/image_1": ([GOOD], []), "test/image_1": ([OTHER], [])}


@pytest.mark.parametrize(
    ("kind", "name", "wording"),
    [
        ("existence", "YES/NO", "Has any building appeared?"),
        ("location", "WHERE", "In which part of the scene is the change?"),
        ("description", "what", "What has changed?"),
        ("magnitude", "HOW_MUCH", "How large is the changed area?"),
        ("temporal", "Temporal Comparison", "What was the site before?"),
        ("causation", "WHY", "What most likely caused the change?"),
        ("comparison", "relative_comparison", "Which side changed more, left or right?"),
        ("detail", "visualDetail", "What colour are the new roofs?"),
    ],
)
def test_kinds_come_from_the_type_or_else_the_wording(kind, name, wording):
    assert question_kind(name, "Tell me.") == question_kind(None, wording) == kind


@pytest.mark.real_data
def test_levir_cc_as_published(real_data):
    path = real_data / "levir-cc/LevirCCcaptions.json"
    splits = {}
    for image in json.loads(path.read_text())["images"]:
        name = image["filename"]
        splits.setdefault(image["split"], []).append(Pair(name, name, Path(name), Path(name)))
    found = read_annotations(splits, TASKS, path.parent)
    assert [len(p.captions) for pairs in found.splits.values() for p in pairs] == [5] * 10_077
