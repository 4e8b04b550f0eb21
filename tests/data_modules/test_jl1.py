import json
import logging
from importlib.resources import files

import pytest
import yaml

from changewise.data_modules.generated import MARKER
from changewise.data_modules.readers import jl1
from changewise.errors import ChangewiseError
from changewise.records import TASKS, Caption, Question

PAIRS = [("train", "image_1"), ("train", "image_2"), ("test", "image_1")]


def read(root, tasks=TASKS, **overrides):
    values = {}
    for name in ("_base", "jl1"):
        values |= yaml.safe_load((files("changewise") / f"conf/data/{name}.yaml").read_text())
    del values["defaults"]
    return jl1.read(
        jl1.Config.parse(values | {"name": "jl1", "root": root} | overrides, "data"), tasks
    )


def write_images(root, pairs=PAIRS):
    for split, name in pairs:
        for part in ("A", "B", "label"):
            (root / split / part).mkdir(parents=True, exist_ok=True)
            (root / split / part / f"{name}.png").touch()


def write_texts(root, **extra):
    root.mkdir(exist_ok=True)
    records = [{"split": split, "image": f"{name}.png", **extra} for split, name in PAIRS]
    qa = [{"question": "Is it new?", "answer": "Yes.", "type": "YES/NO"}]
    captions = [{**record, "captions": [f"A road in {record['split']}."]} for record in records]
    (root / "captions.json").write_text(json.dumps(captions))
    (root / "questions.json").write_text(json.dumps([{**record, "qa": qa} for record in records]))


@pytest.fixture
def root(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write_images(tmp_path / "JL1-CD")
    write_texts(tmp_path)
    return tmp_path


def test_one_name_in_two_splits_is_two_pairs(root):
    corpus = read(root)
    assert [p.id for ps in corpus.splits.values() for p in ps] == ["/".join(p) for p in PAIRS]
    (pair,) = corpus.splits["test"]
    assert pair.mask == root / "JL1-CD/test/label/image_1.png"
    assert pair.captions == (Caption("A road in test."),)
    assert pair.questions == (Question("test/image_1/q1", "Is it new?", "Yes.", "existence"),)


def test_the_mapping_a_sample_and_the_papers_counts_are_shown(root, caplog):
    corpus = read(root)
    assert ["caption", "captions", "data.fields.caption=KEY"] in map(
        str.split, caplog.text.splitlines()
    )
    assert '{"pair": "train/image_1", "caption": "A road in train."}' in caplog.text
    for count in ("pairs (paper: 5,000)", "captions (paper: 17,021)", "questions (paper: 20,060)"):
        assert f"3 {count}" in caplog.text
        assert f"3 {count}" in corpus.notes[0]


def test_a_full_copy_carries_no_note(root, monkeypatch):
    monkeypatch.setattr(jl1, "PAPER_COUNTS", dict.fromkeys(jl1.PAPER_COUNTS, 3))
    corpus = read(root)
    assert (corpus.name, corpus.notes) == ("jl1", ())


def test_masks_alone_stop_unless_the_language_heads_are_off(tmp_path):
    write_images(tmp_path)
    (tmp_path / "texts.zip").touch()
    with pytest.raises(ChangewiseError) as error:
        read(tmp_path)
    for advice in ("github.com/circleLZY", "loss.weights.caption=0 loss.weights.qa=0", "texts.zip"):
        assert advice in str(error.value)
    assert read(tmp_path, ["mask"]).splits["train"][0].captions == ()


def test_only_the_missing_task_must_be_turned_off(root):
    (root / "questions.json").unlink()
    with pytest.raises(ChangewiseError, match=r"no questions.*add loss\.weights\.qa=0\."):
        read(root)
    assert read(root, ["mask", "caption"]).splits["train"][0].captions


def test_unrecognised_keys_are_listed_and_can_be_named(root):
    (root / "captions.json").write_text('[{"image": "image_2", "blurb": "A road."}]')
    with pytest.raises(ChangewiseError, match=r"blurb.*data\.fields\.caption=KEY"):
        read(root)
    assert read(root, fields={"caption": "blurb"}).splits["train"][1].captions


def test_text_for_an_absent_split_stays_off_its_namesakes(tmp_path):
    write_images(tmp_path, PAIRS[:2])
    write_texts(tmp_path)
    assert read(tmp_path).splits["train"][0].captions == (Caption("A road in train."),)


def test_annotations_may_lie_elsewhere(tmp_path):
    write_images(tmp_path / "images")
    write_texts(tmp_path / "texts")
    paths = [str(path) for path in (tmp_path / "texts").iterdir()]
    by_folder = read(tmp_path / "images", annotations=str(tmp_path / "texts"))
    assert by_folder == read(tmp_path / "images", annotations=paths)
    with pytest.raises(ChangewiseError, match=r"data\.annotations names absent\.json"):
        read(tmp_path / "images", annotations="absent.json")


def test_a_missing_or_packed_root_says_what_to_do(tmp_path):
    with pytest.raises(ChangewiseError, match="changewise data download jl1"):
        read(tmp_path / "absent")
    (tmp_path / "JL1-CD.zip").touch()
    with pytest.raises(ChangewiseError, match=r"not unpacked: JL1-CD\.zip"):
        read(tmp_path)


def test_problems_are_listed_together(root):
    (root / "JL1-CD/train/B/image_2.png").unlink()
    (root / "JL1-CD/test/label/image_1.png").unlink()
    corpus = read(root)
    assert [(p.kind, p.serious, p.pairs) for p in corpus.problems] == [
        ("missing_partner", True, ()),
        ("missing_partner", True, ("test/image_1",)),
        *[("unknown_pair", False, ())] * 2,
    ]
    assert not any(problem.pairs for problem in read(root, ["caption"]).problems)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"question": " ", "answer": "Yes."}, "have an answer and no wording"),
        ({"question": "Why?"}, "have no answer"),
        ({"caption": "A lake.", "status": "dubious"}, "status=dubious"),
    ],
)
def test_a_text_that_is_lost_or_in_doubt_is_serious(root, record, cause):
    (root / "more.json").write_text(json.dumps([{"image": "image_2.png", **record}]))
    (problem,) = read(root).problems
    assert (problem.serious, cause in problem.message) == (True, True)


def test_a_guessed_caption_key_must_be_confirmed(root):
    (root / "captions.json").unlink()
    (root / "more.json").write_text('[{"image": "image_2.png", "text": "A lake."}]')
    (problem,) = read(root).problems
    assert (problem.serious, "data.fields.caption=text" in problem.message) == (True, True)
    confirmed = read(root, fields={"caption": "text"})
    assert (confirmed.problems, confirmed.splits["train"][1].captions) == (
        (),
        (Caption("A lake."),),
    )


def test_two_copies_are_refused(root):
    write_images(root / "copy")
    with pytest.raises(ChangewiseError, match=r"JL1-CD/train, .*copy/train.*data\.root"):
        read(root)


def test_generated_scenes_are_never_passed_off_as_jl1(root, caplog):
    write_texts(root, origin="rule")
    assert "6 of the texts were written by rule" in read(root).notes[-1]
    (root / MARKER).write_text('{"seed": 0}')
    corpus = read(root)
    assert (corpus.name, corpus.notes) == ("generated", (jl1.GENERATED_NOTE,))
    assert corpus.splits["test"][0].questions[0].origin == "rule"
    caplog.clear()
    assert jl1.read_generated(root, TASKS) == corpus
    assert not caplog.text
