"""The readers whose text files list the pairs, on miniatures of each layout."""

import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import text_layouts
from text_layouts import (
    CHOICE,
    NAMES,
    c3_bench,
    cdvqa,
    defaults,
    ids,
    levir_cc,
    levir_record,
    problems,
    read,
    rscc,
    rscc_record,
    rsrcc,
    save,
    touch,
)

from changewise.errors import ChangewiseError
from changewise.language.claims import check_for, read_choice


def test_levir_cc_keeps_its_splits_and_repeated_captions(tmp_path):
    levir_cc(tmp_path / "Levir-CC-dataset", levir_record("train", 2))
    corpus = read("levir_cc", tmp_path)
    assert ids(corpus)["train"] == ["train/train_000001", "train/train_000002"]
    assert (corpus.name, len(corpus.splits), corpus.problems) == ("levir_cc", 3, ())
    present, absent = corpus.splits["train"]
    assert [caption.text for caption in present.captions] == ["a road appears ."] * 4 + [
        "no change"
    ]
    assert (present.before.exists(), present.mask) == (True, None)
    assert absent.after == tmp_path / "Levir-CC-dataset/images/train/B/train_000002.png"


def test_levir_mci_adds_masks(tmp_path):
    levir_cc(tmp_path, levir_record("val", 2), parts=("a", "b", "Label"))
    present, absent = read("levir_mci", tmp_path).splits["val"]
    assert present.mask.samefile(tmp_path / "images/val/Label/val_000001.png")
    assert absent.mask == tmp_path / "images/val/label/val_000002.png"
    assert read("levir_mci", tmp_path, ["caption"]).splits["val"][1].mask is None
    assert [*defaults("levir_mci")["labels"]["classes"]] == ["background", "road", "building"]


def test_bad_records_are_listed_together(tmp_path):
    long = levir_record("val", 3) | {"sentences": ["x" * 30_000]}
    levir_cc(tmp_path, 7, levir_record("val"), long, levir_record("spare"), {})
    corpus = read("levir_cc", tmp_path)
    assert [len(pairs) for pairs in corpus.splits.values()] == [1, 1, 1]
    found = problems(corpus)
    assert re.search("record 4.*record 6.*limit.*spare.*and 1 more", found["bad_entry"])
    assert "val/val_000001 is listed twice" in found["duplicate_id"]


def test_cdvqa_groups_by_file_name(tmp_path):
    for split in ("Val", "Test", "Test2"):
        cdvqa(tmp_path, split)
    corpus = read("cdvqa", tmp_path)
    assert ids(corpus) == {s: [f"{s}/00000", f"{s}/00001"] for s in ("val", "test", "test2")}
    pair = corpus.splits["test2"][1]
    assert [(q.id, q.answer, q.kind) for q in pair.questions] == [
        ("test2/2", "no", "change_or_not"),
        ("test2/3", "yes", "change_or_not"),
    ]
    assert (pair.before, pair.cover) == (tmp_path / "im1/00001.png", None)
    assert "same pairs" in corpus.notes[-1]


def test_cdvqa_finds_seconds_images_and_labels(tmp_path):
    cdvqa(tmp_path / "text")
    second = tmp_path / "second/SECOND_train_set"
    touch(second, *(f"{part}/00000.png" for part in ("im1", "im2", "label1", "label2")))
    for corpus in read("cdvqa", tmp_path), read("cdvqa", tmp_path / "text", images=second.parent):
        pair = corpus.splits["val"][0]
        assert pair.after == second / "im2/00000.png"
        assert pair.cover == (second / "label1/00000.png", second / "label2/00000.png")
    classes = (defaults(name)["labels"]["classes"].items() for name in ("cdvqa", "second"))
    assert list(next(classes)) == list(next(classes))


def test_cdvqa_reports_questions_that_join_nothing(tmp_path):
    asked = {"type": "change_or_not", "question": "Did it change?"}
    extra = [{"id": 7, "img_id": 99}, {"id": 8, "img_id": 0}, {"id": 0, "img_id": 0}]
    cdvqa(tmp_path, questions=[*(asked | keys for keys in extra), {"active": False}])
    found = problems(read("cdvqa", tmp_path))
    assert "no image has the id 99" in found["unknown_pair"]
    assert "question 8 has no answer). Correct" in found["bad_entry"]
    assert "question 0" in found["duplicate_id"]
    (tmp_path / "Val_answers.json").unlink()
    with pytest.raises(ChangewiseError, match=r"lacks Val_answers\.json"):
        read("cdvqa", tmp_path)


def test_rscc_tests_on_its_subset_and_says_that_scenes_are_shared(tmp_path):
    rscc(tmp_path)
    corpus = read("rscc", tmp_path)
    assert ids(corpus)["test"] == ["test/flood_00000001_part3"]
    assert len(corpus.splits["train"]) == 2
    for pair in (*corpus.splits["train"], *corpus.splits["test"]):
        assert (pair.scene, pair.captions[0].origin) == ("flood_00000001", "model")
        assert pair.before.exists()
    assert "1 of the 1 pairs" in corpus.notes[-1]


def test_rscc_reads_quarters_of_xbd_and_names_the_downloads_that_are_missing(tmp_path):
    event = {
        f"{d}_image": f"/x/EBD/QUAKE/images/QUAKE_01_{d}_disaster.png" for d in ("pre", "post")
    }
    touch(tmp_path, *(path.removeprefix("/x/") for path in event.values()))
    records = [*map(rscc_record, (1, 2, 3, 4)), event | {"change_caption": "Rubble."}]
    save(tmp_path / "RSCC_qvq.jsonl", records)
    no_xbd, no_test = (problem.message for problem in read("rscc", tmp_path).problems)
    assert re.search("^4 of .*xview2.org", no_xbd)
    assert re.search("no test split.*xbd_subset.$", no_test)

    names = [f"flood_00000001_{date}_disaster.png" for date in ("pre", "post")]
    touch(tmp_path / "xbd", *(f"{x}/{name}" for x in ("masks", "tier3/images") for name in names))
    corpus = read("rscc", tmp_path)
    *quarters, whole = corpus.splits["train"]
    # The authors' boxes for parts 1 to 4, as left, top, right and bottom.
    boxes = [(0, 0, 512, 512), (512, 0, 1024, 512), (0, 512, 512, 1024), (512, 512, 1024, 1024)]
    for part, (pair, (left, top, right, bottom)) in enumerate(zip(quarters, boxes, strict=True), 1):
        assert [pair.before, pair.after] == [tmp_path / "xbd/tier3/images" / x for x in names]
        assert pair.window == (top, left, bottom - top, right - left)
        assert [caption.text for caption in pair.captions] == [f"Part {part} is flooded."]
    assert whole.window is None
    assert [x.message.endswith("cannot test this model.") for x in corpus.problems] == [True]

    touch(tmp_path / "xbd_subset/flood/images", *(x.replace(".png", "_part2.png") for x in names))
    corpus = read("rscc", tmp_path)
    (tested,) = corpus.splits["test"]
    assert (tested.id, tested.window) == ("test/flood_00000001_part2", None)
    assert (len(corpus.splits["train"]), corpus.problems) == (4, ())


def test_rscc_takes_no_baseline_output_as_a_reference(tmp_path):
    rscc(tmp_path)
    models = ("qvq-max", "pixtral")
    records = [rscc_record(2, model_id=model, change_caption=model) for model in models]
    save(tmp_path / "xbd_subset_output.jsonl", records)
    corpus = read("rscc", tmp_path)
    assert ids(corpus)["train"] == ["train/flood_00000001_part1"]
    assert [c.text for c in corpus.splits["test"][0].captions] == ["Part 2 is flooded.", "qvq-max"]
    assert "pixtral" in corpus.notes[1]


def test_rsrcc_rows_share_a_pair(tmp_path):
    rsrcc(tmp_path)
    (pair,) = read("rsrcc", tmp_path).splits["test"]
    assert pair.after == tmp_path / "test/images/bucket_00/7_after.png"
    choice, plain = pair.questions
    assert choice.text == "What is new? A) A road B) A pool C) Trees D) Nothing"
    assert (check_for(choice).read, check_for(choice).expected) == (read_choice, "B")
    assert (plain.text, plain.answer, plain.origin) == ("Is there a new house?", "Yes", "model")
    assert choice.id != plain.id


def test_rsrcc_answers_become_letters(tmp_path):
    answers = ("B", "**B)** A pool", "(b)", "A pool.", "Option B", "A bridge")
    rsrcc(tmp_path, *(f"{CHOICE}**Answer:** {answer}" for answer in answers), "What is new?")
    corpus = read("rsrcc", tmp_path / "train")
    assert [question.answer for question in corpus.splits["train"][0].questions] == ["B"] * 5
    assert re.search("not one of the options.*no .Answer", problems(corpus)["bad_entry"])


def test_rsrcc_may_be_unsure_of_a_choice_which_then_has_no_verdict(tmp_path):
    rsrcc(tmp_path, f"{CHOICE}**Answer:** I am not sure.")
    corpus = read("rsrcc", tmp_path)
    (question,) = corpus.splits["test"][0].questions
    assert (corpus.problems, question.answer, check_for(question)) == ((), "I am not sure", None)


def test_c3_bench_is_test_only(tmp_path):
    c3_bench(tmp_path)
    corpus = read("c3_bench", tmp_path)
    assert ids(corpus) == {"test": ["test/0", "test/1"]}
    assert "anomaly, satellite_imagery" in corpus.notes[0]
    (pair,) = read("c3_bench", tmp_path, domain="satellite_imagery").splits["test"]
    assert (pair.captions[0].text, pair.after.exists()) == ("Dry.", True)
    with pytest.raises(ChangewiseError, match=r"data\.domain=satellite\. .*satellite_imagery"):
        read("c3_bench", tmp_path, domain="satellite")


def spoiled(content):
    """Copies of a document with one part, at any depth, of another type."""
    yield from (None, 1.5, "", "/", [], [[]], {"x": {}})
    if isinstance(content, dict):
        for key, value in content.items():
            yield from ({**content, key: other} for other in spoiled(value))
    elif isinstance(content, list):
        yield from ([other, *content[1:]] for other in spoiled(content[0]))


@pytest.mark.parametrize("name", ["levir_cc", "cdvqa", "rscc", "c3_bench", "conversations"])
def test_no_shape_gives_a_traceback(tmp_path, name):
    file = getattr(text_layouts, name)(tmp_path)
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    for content in spoiled(lines if name == "rscc" else lines[0]):
        file.write_text(json.dumps(content))
        with suppress(ChangewiseError):
            read(name, tmp_path)


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_dataset_says_where_to_get_it(tmp_path, name):
    for root in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ChangewiseError, match=rf"data\.root=.*(data download {name}|https)"):
            read(name, root)


@pytest.mark.parametrize("name", NAMES)
def test_each_layout_is_known_by_its_signature(tmp_path, name):
    getattr(text_layouts, name)(tmp_path / "set")
    listing = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")]
    signatures = {other: defaults(other)["signature"] for other in NAMES}
    fitting = [
        other
        for other, patterns in signatures.items()
        if all(any(re.search(p, path, re.IGNORECASE) for path in listing) for p in patterns)
    ]
    assert max(fitting, key=lambda other: len(signatures[other])) == name


def test_a_readers_config_needs_no_slow_import():
    names = {*(defaults(name)["reader"] for name in NAMES), "jl1", "generated", "oscd", "sztaki"}
    imports = "".join(f"import changewise.data_modules.readers.{name}; " for name in names)
    code = f"{imports}import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "rasterio", "cv2"}.intersection(loaded)


@pytest.mark.real_data
def test_the_real_levir_cc(real_data):
    corpus = read("levir_cc", real_data / "levir-cc")
    assert [len(pairs) for pairs in corpus.splits.values()] == [6815, 1333, 1929]
    pairs = [pair for pairs in corpus.splits.values() for pair in pairs]
    assert {len(pair.captions) for pair in pairs} == {5}
    assert sum(pair.before.exists() and pair.after.exists() for pair in pairs) == 3
    assert corpus.problems == ()


@pytest.mark.real_data
def test_the_real_cdvqa_has_every_answer_compared_exactly(real_data):
    corpus = read("cdvqa", real_data / "cdvqa")
    questions = [question for pair in corpus.splits["val"] for question in pair.questions]
    assert (len(corpus.splits["val"]), len(questions), corpus.problems) == (400, 16_441, ())
    answers = {question.answer for question in questions}
    assert (len(answers), len({question.kind for question in questions})) == (19, 8)
    for question in {(q.text, q.answer): q for q in questions}.values():
        assert [*filter(check_for(question).passes, answers)] == [question.answer]
