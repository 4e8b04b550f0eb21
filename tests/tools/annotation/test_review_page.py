import json
import threading
from contextlib import ExitStack
from itertools import cycle

import numpy as np
import pytest
from PIL import Image

from changewise.data_modules.manifests.table import read_manifest
from changewise.tools.annotation import review
from changewise.tools.annotation.folder import Folder
from changewise.tools.annotation.review_server import ReviewServer
from changewise.tools.annotation.rsrcc.screening import Screener

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


@pytest.fixture
def start(tab, out):
    """Serve the job in `out` and open its page."""
    with ExitStack() as stack:

        def start(sample):
            server = stack.enter_context(ReviewServer(review.Review(Folder(out), sample), 0))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            tab.goto(server.url)
            settle(tab)

        yield start


@pytest.fixture
def page(annotate, start, tab):
    annotate("rules", "--limit", 2)
    start(3)
    return tab


def settle(page):
    page.wait_for_selector("#item[aria-busy=false]", state="attached")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def finish(page, out):
    """The reviewed texts in the dataset."""
    press(page, "q")
    expect(page.locator("#message")).to_contain_text("Finished")
    pairs = read_manifest(out / "manifest.jsonl").pairs
    return [t.text for p in pairs for t in (*p.captions, *p.questions) if t.origin == "reviewed"]


def test_typing_in_a_box_decides_nothing(page, out):
    page.click("#text")
    press(page, "Control+a", *"a rare quarry")
    assert not (out / "decisions.jsonl").exists()
    press(page, "Enter")
    assert finish(page, out) == ["a rare quarry"]


def test_an_edit_that_is_begun_while_the_images_load_decides_nothing(page, lines):
    waiting = []
    page.route("**/pictures/*", lambda route: waiting.append(route), times=1)
    page.keyboard.press("a")
    while not waiting:
        page.wait_for_timeout(10)
    page.keyboard.press("e")
    waiting[0].continue_()
    settle(page)
    press(page, *"area")
    assert len(lines("decisions.jsonl")) == 1


def test_a_decision_can_be_undone(page, out, lines):
    written, dataset = page.input_value("#text"), (out / "manifest.jsonl").read_bytes()
    press(page, "e", *"New ", "Enter", "r", "ArrowLeft", "u")
    assert page.inner_text("#count").startswith("1 of 3")
    press(page, "ArrowLeft", "u")
    page.reload()
    settle(page)
    assert (page.inner_text("#position"), page.inner_text("#verdict")) == ("1 / 3", "")
    assert (page.input_value("#text"), finish(page, out)) == (written, [])
    assert (out / "manifest.jsonl").read_bytes() == dataset


def test_an_edit_outlasts_a_rejection_and_a_restart(page, start, out):
    press(page, "e", "Control+a", *"A shed.", "Enter", "ArrowLeft", "r")
    start(3)
    press(page, "ArrowLeft")
    assert (page.inner_text("#verdict"), page.input_value("#text")) == ("Rejected", "A shed.")
    press(page, "a")
    assert finish(page, out) == ["A shed."]


def test_enter_on_cancel_cancels(page, out):
    written = page.input_value("#text")
    press(page, "e", *"New ")
    page.get_by_role("button", name="Cancel").focus()
    press(page, "Enter")
    assert not (out / "decisions.jsonl").exists()
    assert page.input_value("#text") == written


@pytest.mark.parametrize(("button", "decided"), [("Cancel", 0), ("Save", 1), ("A Accept", 1)])
def test_a_double_click_decides_no_more_than_a_click(page, button, decided):
    press(page, *(["e"] if button != "A Accept" else []))
    page.get_by_role("button", name=button).hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        settle(page)
    assert page.inner_text("#count").startswith(f"{decided} of 3")


def test_an_edit_that_is_begun_while_another_is_saved_decides_nothing(page, lines):
    waiting = []
    page.route("**/decisions/*", lambda route: waiting.append(route), times=1)
    press(page, "e", *"New ")
    page.keyboard.press("Enter")
    while not waiting:
        page.wait_for_timeout(10)
    page.keyboard.press("e")
    waiting[0].continue_()
    settle(page)
    press(page, *"area")
    assert len(lines("decisions.jsonl")) == 1


def test_an_edit_that_is_refused_stays_open(page, out):
    press(page, "e", "Control+a", "Delete", "Enter", *"a road", "Enter")
    assert finish(page, out) == ["a road"]


@pytest.mark.parametrize("size", [(1280, 640), (360, 600)])
def test_the_answer_the_keys_and_a_failure_are_in_sight(annotate, start, tab, size):
    tab.set_viewport_size({"width": size[0], "height": size[1]})
    annotate("rules", "--limit", 2)
    start(100)
    while not tab.input_value("#answer"):
        press(tab, "ArrowRight")
    press(tab, "u")
    for part in ("#text", "#answer", "#browsing", "#message"):
        expect(tab.locator(part)).to_be_in_viewport(ratio=0.99, timeout=1000)


def test_finished_is_shown_only_once_the_dataset_is_written(page, out, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    press(page, "a")
    with monkeypatch.context() as patch:
        patch.setattr(review, "publish", full_disk)
        press(page, "q")
    assert page.inner_text("#message") == "No space left on device"
    assert len(finish(page, out)) == 1


def test_agreement_with_the_judge_is_counted_from_the_keys(annotate, model, start, tab, out, lines):
    annotate("jl1", *model.flags, "--limit", 4)
    texts = [t for t in (*lines("texts.jsonl"), *lines("rejected.jsonl")) if t["scores"]]
    judged = {(t["pair"], t["text"], t["answer"] or ""): t["stages"]["judge"] for t in texts}
    start(18)
    table = []
    keys = {True: cycle("aar"), False: cycle("ar")}
    for _ in range(18):
        assert tab.inner_text("#agreement") == ""
        pair = tab.inner_text("#about").partition(" · ")[0]
        verdict = judged[pair, tab.input_value("#text"), tab.input_value("#answer")]
        table.append((verdict, key := next(keys[verdict])))
        press(tab, key)
    cells = [table.count((verdict, key)) for verdict in (True, False) for key in "ar"]
    assert all(cells)
    share = (cells[0] + cells[3]) / 18
    assert tab.inner_text("#agreement") == f"The judge agrees with you on {share:.0%} of 18."
    finish(tab, out)
    found = json.loads((out / "summary.json").read_text())["review"]
    names = "both_passed", "only_judge_passed", "only_person_passed", "neither_passed"
    assert [found[name] for name in names] == cells


def test_a_questions_box_lies_on_its_region_at_any_width(
    annotate, model, start, tab, tmp_path, monkeypatch
):
    class Bright:
        def texts(self, texts):
            return np.array([[1, 0] if "building" in texts[0] else [0, 1]] * len(texts), float)

        def images(self, images):
            return np.array([[1, 0] if image.mean() > 100 else [0, 1] for image in images], float)

    monkeypatch.setattr(Screener, "_encoder", lambda _: Bright())
    mask = np.zeros((60, 100), np.uint8)
    mask[6:24, 70:94] = 255
    noise = np.random.default_rng(0).integers(90, size=(10, 60, 100), dtype=np.uint8)
    for folder, pixels in {"A": mask * 0, "B": mask, "label": mask}.items():
        (path := tmp_path / "wide" / folder).mkdir(parents=True)
        for number in range(10):  # With fewer, each would be cut into blocks.
            Image.fromarray(np.maximum(pixels, noise[number] * (folder != "label"))).convert(
                "RGB"
            ).save(path / f"{number}.png")
    annotate(
        "rsrcc", *model.flags, "--limit", 1, "data.subject=new buildings", root=tmp_path / "wide"
    )
    start(100)
    for _ in range(10):
        if (
            tab.inner_text("#about").endswith("existence")
            and "Yes" in tab.input_value("#answer").title()
        ):
            break
        press(tab, "ArrowRight")
    for width in (1280, 360):
        tab.set_viewport_size({"width": width, "height": 740})
        assert tab.locator("figure i").count() == 3
        for figure in tab.locator("figure").all():
            image, box = (figure.locator(tag).bounding_box() for tag in ("img", "i"))
            found = box["y"] - image["y"], box["x"] - image["x"], box["height"], box["width"]
            assert np.array(found) * 100 / image["width"] == pytest.approx((6, 70, 18, 24), abs=0.5)
