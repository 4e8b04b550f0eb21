import cProfile
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from changewise.config.composition import compose
from changewise.data_modules.annotations import documents
from changewise.data_modules.manifests.table import find_manifest, read_manifest, write_manifest
from changewise.data_modules.readers import folder
from changewise.errors import ChangewiseError
from changewise.records import TASKS, Caption, Pair, Question, Window

CLEAN = """id,split,before,after,mask,caption,question,answer
001,train,A/1.png,B/1.png,label/1.png,A café appears.,,
001,train,A/1.png,B/1.png,label/1.png,,What is gone?,None
002,val,A/2.png,B/2.png,label/2.png,No change.,,
"""


@pytest.fixture
def read(tmp_path):
    for part in ("A", "B", "label"):
        (tmp_path / part).mkdir()
        for number in (1, 2):
            (tmp_path / part / f"{number}.png").touch()

    def read(text, name="pairs.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / name)

    return read


def test_rows_of_one_pair_merge(read, tmp_path):
    found = read(CLEAN)
    paths = [tmp_path / part / "1.png" for part in ("A", "B", "label")]
    question = Question("001/q1", "What is gone?", "None", "description")
    first = Pair("001", "001", *paths, (Caption("A café appears."),), (question,))
    assert (found.splits["train"], len(found.splits["val"]), found.problems) == ([first], 1, [])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Floods, 2021, by name\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("id,split,before,after,mask", "Name,Subset,Pre Image,T2,label_path"),
        CLEAN.replace("train", "Training").replace("val", "VALIDATION"),
        CLEAN.replace("train,A/1.png,B/1.png,label/1.png,,", "NA,,,,,"),
        CLEAN.replace(",,What", ",A café appears.,What"),
        CLEAN.replace("A café", "A\u00a0cafe\u0301"),
        CLEAN.replace("café", "\x1b[1;32mcafé\x1b(B\x1b[m\x1b[K"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("A/", ".\\a\\").replace("B/2.png", "B/2.PNG"),
        re.sub(r"(\w+)/", r"C:\\Users\\me\\set\\\1\\", CLEAN),
        re.sub(r"(\w+/)", r"/home/someone/set/\1", CLEAN),
    ],
)
def test_spreadsheet_habits_change_nothing(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_unicode_is_read_as_written(read, encoding):
    text = CLEAN.replace("No change.", "农田被淹没了。")
    assert read(text, encoding=encoding).splits["val"][0].captions == (Caption("农田被淹没了。"),)


@pytest.mark.parametrize(("encoding", "word"), [("gbk", "农田"), ("cp1252", "café")])
def test_a_code_page_is_refused_and_never_passed_over(read, tmp_path, encoding, word):
    message = r"pairs\.csv is not UTF-8.*Save it as UTF-8"
    with pytest.raises(ChangewiseError, match=message):
        read(CLEAN.replace("café", word), encoding=encoding)
    with pytest.raises(ChangewiseError, match=message):
        find_manifest(tmp_path)


def test_a_stray_quote_swallows_no_rows(read):
    with pytest.raises(ChangewiseError, match="quote that is not closed"):
        read(CLEAN.replace("A café", '"A café'))


@pytest.mark.parametrize("version", [{}, {"format_version": 1}])
@pytest.mark.parametrize(("text", "answer"), [("", "yes"), (" \u200b", "yes"), ("Is it?", " ")])
def test_an_empty_question_or_answer_is_serious(read, version, text, answer):
    entry = {"id": "x", "before": "A/1.png", "after": "B/1.png", **version}
    entry["questions"] = [{"text": text, "answer": answer}]
    (problem,) = read(json.dumps(entry), "m.jsonl").problems
    assert (problem.serious, problem.pairs) == (True, ("x",))
    assert "empty caption, question or answer" in problem.message


def test_an_unknown_split_is_named(read):
    (problem,) = read(CLEAN.replace("val", "dev")).problems
    assert "puts 002 in the split 'dev', which is not train" in problem.message


def test_the_documented_examples_agree_in_every_format(read):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")
    table, lines = (re.search(rf"(?s)```{kind}\n(.*?)```", page)[1] for kind in ("csv", "json"))
    rows = [json.loads(line) for line in lines.splitlines()]
    assert read(table) == read(lines, "m.jsonl") == read(json.dumps(rows), "m.json")
    assert read(table) == read(json.dumps({"pairs": rows}), "m.json")
    assert not read(table).problems


def test_only_the_dates_are_needed(read):
    found = read("before,after,window\nA/1.png,B/1.png,\nA/2.png,B/2.png,0 8 4 4\n")
    assert [(p.id, p.window) for p in found.splits["train"]] == [("1", None), ("2", (0, 8, 4, 4))]
    found = read("before,after\nA/1.png,B/1.png\nA/1.png,B/2.png\n")
    assert len({pair.id for pair in found.pairs}) == 2


def test_numbered_columns(read):
    (pair,) = read("a,b,caption_1,caption_2,question 1,answer 1\nA/1.png,B/1.png,x,y,Why?,z").pairs
    assert [text.text for text in (*pair.captions, *pair.questions)] == ["x", "y", "Why?"]


def test_every_problem_is_listed_in_one_go(read):
    rows = [
        "001,test,A/2.png,B/1.png", "3,train,A/3.png", "4,,,,,Text alone.", "5,trian,a,b,m",
        "6,train,c,d", "7,train,e,f,m,,Unanswered?", "8,,g,h,m",
    ]  # fmt: skip
    found = read(CLEAN + "\n".join(rows))
    assert {(p.kind, p.serious, p.pairs) for p in found.problems} == {
        ("duplicate_id", True, ("001",)),
        ("missing_partner", True, ()),
        ("unknown_pair", True, ()),
        ("unknown_split", True, ("5",)),
        ("missing_partner", True, ("6",)),
        ("bad_entry", True, ()),
        ("unknown_split", True, ("8",)),
    }


def test_a_row_with_only_an_id_is_reported(read):
    found = read(CLEAN + "lyon")
    (problem,) = found.problems
    assert (problem.kind, problem.serious, problem.pairs) == ("unknown_pair", False, ())
    assert "no images for lyon" in problem.message


def test_a_misspelt_column_is_named(read):
    (problem,) = read(CLEAN.replace("mask", "maks")).problems
    assert (problem.serious, "maks" in problem.message) == (False, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no entries"),
        ('{"first": "a", "after": "b"}', "no filled before column. It has first, after"),
        ("[1]", "Entry 1 .* is not an object"),
        ('{"format_version": 2, "dates": []}', "format version 2.*Upgrade"),
        ('{"before": "a", "after": "b", "window": [0, 0, 0, 4]}', r"entry 1 \(its window"),
        ('{"before": "a", "after": "b", "origin": "me"}', "origin me is not one of dataset"),
        ('{"before": ["a"], "after": "b"}', "not text"),
        (r'{"before": "a", "after": "b", "caption": "Wet \ud83d"}', r"half of a char.*Wet \\ud83d"),
        ('```json\n{"before": "a", "after": "b"}\n```', "has a code fence"),
        ('Here it is:\n```json\n{"before": "a", "after": "b"}\n```', "has a code fence"),
        ('{"before": "a", // the first date\n"after": "b"}', "line 1.*has a comment"),
    ],
)
def test_an_unusable_manifest_says_why(read, text, message):
    with pytest.raises(ChangewiseError, match=message):
        read(text, "m.jsonl")


def test_an_oversized_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_ANNOTATION_BYTES", 100)
    with pytest.raises(ChangewiseError, match="limit for a manifest"):
        read(CLEAN)


def test_the_root_is_the_manifest_or_its_folder(read, tmp_path):
    (tmp_path / "dates.csv").write_text("id,before,after\n1,2019-01-01,2021-01-01\n")
    assert find_manifest(tmp_path) is None
    splits = read(CLEAN).splits
    values = compose({"data": "folder", "data.root": "."})["data"]
    for root in (tmp_path, tmp_path / "pairs.csv"):
        assert folder.read(folder.Config.parse(values | {"root": root}), TASKS).splits == splits
    read(CLEAN, "more.csv")
    with pytest.raises(ChangewiseError, match=r"several manifests: more\.csv, pairs\.csv"):
        find_manifest(tmp_path)
    write_manifest(tmp_path / "manifest.jsonl", splits)
    assert find_manifest(tmp_path) == tmp_path / "manifest.jsonl"


TEXT = st.text(max_size=8) | st.sampled_from(["None", "NA", " 1.0 ", "[1]", "a\u2028b"])
NAME = TEXT.filter(bool)
ORIGIN = st.sampled_from(["dataset", "rule", "model", "reviewed"])
FILES = st.sampled_from(["set/A/1.png", "set/é x.tif", "elsewhere/imgs_1_rect", "set/null"])
SIZE = st.integers(1, 10**6)


@given(st.data())
def test_what_is_written_is_read_back_exactly(tmp_path_factory, data):
    top = tmp_path_factory.getbasetemp().resolve() / "round_trip"
    paths = FILES.map(top.joinpath)
    pair = st.builds(
        Pair, NAME, NAME, paths, paths, st.none() | paths,
        st.lists(st.builds(Caption, TEXT, ORIGIN), max_size=3).map(tuple),
        st.lists(st.builds(Question, NAME, TEXT, TEXT, TEXT, ORIGIN), max_size=3).map(tuple),
        st.none() | st.tuples(paths, paths),
        st.none() | st.builds(Window, st.integers(0, 9), SIZE, SIZE, SIZE),
    )  # fmt: skip
    splits = {}
    for item in data.draw(st.lists(pair, min_size=1, max_size=4, unique_by=lambda p: p.id)):
        splits.setdefault(data.draw(st.sampled_from(["train", "val", "test"])), []).append(item)
    splits["Test2"] = [item]
    write_manifest(top / "set/manifest.jsonl", splits)
    assert read_manifest(top / "set/manifest.jsonl").splits == splits


def test_a_written_set_can_be_moved(read, tmp_path):
    write_manifest(tmp_path / "manifest.jsonl", read(CLEAN).splits)
    assert (
        json.loads((tmp_path / "manifest.jsonl").read_text("utf-8").split("\n")[0])["mask"]
        == "label/1.png"
    )


def test_work_grows_with_the_rows_and_no_faster(read):
    def calls(pairs):
        rows = (f"{n // 7},A/{n // 7}.png,B/{n // 7}.png,Text {n}." for n in range(7 * pairs))
        text = "\n".join(["id,before,after,caption", *rows])
        with cProfile.Profile() as profile:
            assert len(read(text).pairs) == pairs
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(600) < 12 * calls(60)
