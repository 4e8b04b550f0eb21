import json
import re
import shutil

import numpy as np
import pytest
import rasterio

from changewise.data_modules.manifests.table import read_manifest
from changewise.tools.annotation.jl1 import CRITERIA, KINDS
from changewise.tools.annotation.views import labelled_view

CAPTIONS = {
    "caption_1": "A house was built.",
    "caption_2": "a house was built",
    "caption_3": "Houses now cover 83% of it.",
    "caption_4": "A barn was built.",
    "caption_5": "A palace was built.",
}


@pytest.fixture
def one_pair(tmp_path, scenes):
    row = {"before": f"{scenes}/A/p1.png", "after": f"{scenes}/B/p1.png", "split": "test"}
    (path := tmp_path / "data/manifest.json").parent.mkdir()
    path.write_text(json.dumps([row | {"mask": f"{scenes}/label/p1.png"}]))
    return path


def test_rules_come_before_the_judge_and_kept_captions_before_questions(
    annotate, model, one_pair, lines, out
):
    marks = [7, 7, 7, 7, 7], [7, 7, 7, 7, 6], [3, 10, 10, 10, 10]
    marked = [dict(zip(CRITERIA["captions"], own, strict=True)) for own in marks]
    model.script = [CAPTIONS, {f"caption_{i}": own for i, own in enumerate(marked, 1)}, "Sorry."]
    summary = annotate("jl1", *model.flags, root=one_pair)
    writing, judging, asking = model.prompts()
    assert "about 6.2% of the scene" in writing
    assert all(len(body["messages"][0]["content"]) == 4 for body in model.bodies)
    assert re.findall(r'caption_\d: "A (\w+)', judging) == ["house", "barn", "palace"]
    assert ["house" in asking, "barn" in asking, "83%" in judging] == [True, False, False]
    assert [text["reason"] for text in lines("rejected.jsonl")] == [
        "duplicate", "invented percentage", "scored below 7", "accuracy below 7",
        *["unreadable reply"] * 5,
    ]  # fmt: skip
    [kept] = lines("texts.jsonl")
    assert (kept["model"], kept["judge"], kept["scores"]) == ("stand-in", "stand-in", marked[0])
    assert re.fullmatch(r"captions@\w{8}", kept["prompt"])
    [pair] = read_manifest(out / "manifest.jsonl").pairs
    assert [(c.text, c.origin) for c in pair.captions] == [("A house was built.", "model")]
    assert summary["captions"]["stages"] == {
        "reply": {"entered": 5, "passed": 5},
        "rules": {"entered": 5, "passed": 3},
        "judge": {"entered": 3, "passed": 1},
    }
    assert {k: n for k, n in summary["captions"]["scores"].items() if n} == {"6": 1, "7": 1, "8": 1}


def test_a_capped_job_goes_on_without_repeating_a_call(annotate, model, lines, out):
    estimate = annotate("jl1", *model.flags, "--dry-run")
    assert (estimate["calls"], estimate["images"]) == (48, 144)
    assert (model.bodies, out.exists()) == ([], False)
    assert "--max-calls 21" in annotate("jl1", *model.flags, "--max-calls", 21, status=1)
    assert len(model.bodies) == 21
    done = len(lines("manifest.jsonl"))
    assert annotate("jl1", *model.flags, "--dry-run")["calls"] == 4 * (12 - done) < 48
    summary = annotate("jl1", *model.flags)
    assert len({json.dumps(body) for body in model.bodies}) == len(model.bodies) == 48
    assert (summary["calls"], summary["pairs"], summary["unfinished"]) == (27, 12, 0)
    assert set(summary["question_types"]) == set(KINDS)
    assert "model-labelled" in read_manifest(out / "manifest.jsonl").notes[0]
    assert annotate("jl1", *model.flags)["calls"] == 0
    refusal = annotate("jl1", *model.flags, "--judge", "other", "--prompts", "small", status=2)
    assert f'judge (it had "stand-in"), prompts (it had --prompts {out / "prompts"})' in refusal
    assert annotate("jl1", *model.flags, "--prompts", out / "prompts")["calls"] == 0


def test_a_pair_whose_call_fails_is_left_out_whole(annotate, model, lines):
    def refuse_unchanged(body):
        is_refused = "mask is empty" in json.dumps(body) and "Mark each on" in json.dumps(body)
        return (413, "too large") if is_refused else model.reply_to(body)

    model.answer = refuse_unchanged
    assert "HTTP 413" in annotate("jl1", *model.flags, status=1)
    assert {row["id"] for row in lines("manifest.jsonl")} == {f"p{n}" for n in range(12) if n % 4}


def test_what_is_finished_is_published_when_the_credit_runs_out(annotate, model, lines):
    model.answer = lambda body: model.reply_to(body) if len(model.bodies) <= 9 else (402, "pay")
    assert "HTTP 402" in annotate("jl1", *model.flags, "--concurrency", 1, status=1)
    assert len(lines("manifest.jsonl")) == 2


def test_what_is_finished_is_published_at_ctrl_c(annotate, model, lines, monkeypatch):
    def stop_at_the_third(decoder, pair):
        if len(model.bodies) >= 8:
            raise KeyboardInterrupt
        return labelled_view(decoder, pair)

    monkeypatch.setattr("changewise.tools.annotation.views.labelled_view", stop_at_the_third)
    annotate("jl1", *model.flags, "--concurrency", 1, status=130)
    assert len(lines("manifest.jsonl")) == 2


def test_a_model_that_cannot_be_read_is_not_paid_to_the_end(annotate, model, monkeypatch):
    monkeypatch.setattr("changewise.tools.annotation.calls.MAX_UNREADABLE", 3)
    model.answer = lambda body: model.reply_to(body) if body["model"] == "stand-in" else "Fine."
    printed = annotate("jl1", *model.flags, "--judge", "chatty", "--concurrency", 1, status=1)
    assert "3 replies in a row from chatty" in printed
    assert len(model.bodies) == 6


def test_a_damaged_image_does_not_hold_up_the_other_pairs(annotate, model, lines, scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "cut")
    (root / "B/p5.png").write_bytes((scenes / "B/p5.png").read_bytes()[:2000])
    assert "p5.png" in annotate("jl1", *model.flags, root=root, status=1)
    assert len(lines("manifest.jsonl")) == 11


def test_each_endpoint_gets_its_own_key(annotate, model, one_pair, monkeypatch):
    monkeypatch.setenv("CHANGEWISE_WRITER_API_KEY", "w")
    monkeypatch.setenv("CHANGEWISE_JUDGE_API_KEY", "j")
    annotate("jl1", *model.flags, "--judge", "big", "--judge-endpoint", model.url, root=one_pair)
    sent = {(body["model"], key) for body, key in zip(model.bodies, model.keys, strict=True)}
    assert sent == {("stand-in", "Bearer w"), ("big", "Bearer j")}


@pytest.mark.parametrize(
    ("flags", "efforts"),
    [
        ([], {"high"}),
        (["--judge", "plain"], {"high", None}),
        (["--judge-effort", "low"], {"high", "low"}),
    ],
)
def test_each_model_has_its_own_reasoning_effort(annotate, model, one_pair, flags, efforts):
    annotate("jl1", *model.flags, "--writer-effort", "high", *flags, root=one_pair)
    assert {body.get("reasoning_effort") for body in model.bodies} == efforts
    assert '"stand-in@high"' in annotate("jl1", *model.flags, *flags, root=one_pair, status=2)


def test_a_pair_that_was_stored_with_an_empty_reply_is_asked_again(
    annotate, model, one_pair, out, cache
):
    model.answer = lambda body: "Sorry."
    assert annotate("jl1", *model.flags, root=one_pair)["captions"]["kept"] == 0
    for path in (*cache.rglob("*.json"), *(out / "work/finished").iterdir()):
        path.write_text(path.read_text().replace("Sorry.", ""))
    model.answer = model.reply_to
    assert annotate("jl1", *model.flags, root=one_pair)["captions"]["kept"] > 0


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_model_is_not_shown_the_first_three_of_many_bands(annotate, model, one_pair):
    [row] = json.loads(one_pair.read_text())
    for level, date in enumerate(("before", "after")):
        row[date] = str(one_pair.with_name(f"{date}.tif"))
        with rasterio.open(row[date], "w", "GTiff", 48, 48, 6, dtype="uint8") as file:
            file.write(np.random.default_rng(level).integers(256, size=(6, 48, 48), dtype="uint8"))
    one_pair.write_text(json.dumps([row]))
    assert "data.bands=[4,3,2]" in annotate("jl1", *model.flags, root=one_pair, status=2)
    assert annotate("jl1", *model.flags, "data.bands=[4,3,2]", root=one_pair)["pairs"] == 1


def test_a_replaced_template_changes_the_versions_of_those_that_include_it(tmp_path):
    from changewise.tools.annotation.prompts import Prompts

    (tmp_path / "facts.jinja").write_bytes(b"\xef\xbb\xbfOur {{ subject }}.\r\n")
    values = {"subject": "{{ 1 + 1 }}", "keys": ["a"], "changed": False}
    own, usual = (Prompts(c).render("captions", **values) for c in (str(tmp_path), None))
    assert own.text.startswith("Our {{ 1 + 1 }}.\n")
    assert own.version != usual.version


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("caption.jinja", "Hello", "Did you mean captions.jinja"),
        ("captions.jinja", "{% if %}", "line 1"),
        ("captions.jinja", "{{ subjet }}", "'subjet' is undefined"),
        ("captions.jinja", "{{ subject.__class__.__name__ }}", "unsafe"),
    ],
)
def test_a_faulty_template_is_named(annotate, model, one_pair, tmp_path, name, source, message):
    (folder := tmp_path / "prompts").mkdir()
    (folder / name).write_text(source)
    assert message in annotate("jl1", *model.flags, "--prompts", folder, root=one_pair, status=2)
    assert not model.bodies


def test_disaster_captions_count_the_grades_and_give_plain_masks(
    annotate, model, draw_pairs, tmp_path, out, cli
):
    root = draw_pairs(tmp_path / "damage", 4, value=3)
    for path in root.glob("*/*.png"):
        path.rename(path.with_name(f"hurricane-x_{path.name}"))
    annotate("jl1", *model.flags, "--prompts", "disaster", "data=xbd", "data.folders.mask=label",
             "data.crop=64", root=root)  # fmt: skip
    asked = next(p for p in model.prompts() if "news" in p and "mostly in" in p)
    assert "before a storm" in asked
    assert re.findall(r"graded (\w+) .* (\w+): (\d)", asked) == [
        ("minor", "blue", "0"), ("major", "orange", "1"), ("destroyed", "red", "0"),
    ]  # fmt: skip
    checked = json.loads(cli("data", "check", out, "data=folder", "--json", "--out", root / "x"))
    assert checked["change_ratio"] == pytest.approx(3 / 4 / 16)
    assert "damage grades" in annotate(
        "jl1", *model.flags, "--prompts", "disaster", out=tmp_path / "other", status=2
    )
