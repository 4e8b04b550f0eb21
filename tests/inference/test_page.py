import io
import socket
import threading
from dataclasses import fields
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import pytest
from PIL import Image

from changewise import ChangewiseError
from changewise.inference.reading import Reading
from changewise.inference.result import Result

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

LAPTOP, PHONE = {"width": 1280, "height": 640}, {"width": 360, "height": 740}
MARKUP = "Where is the <b>change</b> of ${7 * 7} {{value}} *here*?"
#: All that a person can read, but for what they typed.
SHOWN = """[document.body.innerText, ...[...document.querySelectorAll('textarea:disabled')]
    .map(box => box.value)].join(' ')"""
DROP = """(box, [name, bytes]) => {
    const dataTransfer = new DataTransfer(), { x, y, width, height } = box.getBoundingClientRect();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.elementFromPoint(x + width / 2, y + height * 0.7)
        .dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        pytest.importorskip("gradio")
        from changewise.inference.page import launch

        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            with pytest.raises(ChangewiseError, match="in use"):
                launch(model, port, megabytes=1)
        served = launch(model, 0, megabytes=1)
        yield served
        served.close(verbose=False)


class Visitor:
    def __init__(self, tab):
        self.tab, self.question = tab, tab.get_by_label("Question")

    def box(self, date):
        return self.tab.locator(".block", has=self.tab.get_by_text(date, exact=True)).last

    def drop(self, date, path):
        self.box(date).evaluate(DROP, [path.name, list(path.read_bytes())])

    def give(self, date, path):
        self.drop(date, path)
        expect(self.box(date).get_by_label(path.name)).to_be_visible()

    def replace(self, date, path):
        for button in self.box(date).get_by_label("Clear").all():
            button.click()
        expect(self.box(date)).to_contain_text("Drop File Here")
        self.give(date, path)

    def compare(self):
        self.tab.get_by_role("button", name="Compare").click()

    def ask(self, question):
        self.question.fill(question)
        self.question.press("Enter")

    def reads(self, text):
        script = f"text => {SHOWN}.replace(/\\s+/g, ' ').includes(text)"
        self.tab.wait_for_function(script, arg=" ".join(text.split()), timeout=20_000)

    def download(self, name):
        link = self.tab.locator(f"a[download='{name}']").get_attribute("href")
        return self.tab.request.get(link).json()


@pytest.fixture(scope="module")
def tab(served, browser):
    """One for all the tests, since the page takes seconds to load."""
    tab = browser.new_page(viewport=LAPTOP, reduced_motion="reduce")
    tab.failed = []
    tab.on("requestfailed", lambda request: tab.failed.append((request.url, request.failure)))
    tab.goto(served.local_url)
    expect(tab.get_by_role("button", name="Compare")).to_be_visible()
    return tab


@pytest.fixture
def pair(geotiff, noise):
    """Under new names, so that the page keeps nothing from another test."""
    return [geotiff(f"{uuid4().hex[:6]}.tif", date) for date in noise(64, 64)]


@pytest.fixture
def visitor(tab, pair):
    """Has dropped in `pair`, and typed nothing."""
    tab.set_viewport_size(LAPTOP)
    for field in tab.locator("[data-testid=textbox]:enabled:visible").all():
        field.clear()
    visitor = Visitor(tab)
    visitor.replace("Before", pair[0])
    visitor.replace("After", pair[1])
    return visitor


@pytest.fixture
def gate(monkeypatch):
    """While it is not `open`, a comparison or a question stops at it."""
    gate, ask = SimpleNamespace(open=threading.Event(), reached=threading.Event()), Result.ask

    def held(*arguments):
        answer = ask(*arguments)
        if not gate.open.is_set():
            gate.reached.set()
            gate.open.wait(60)
        return answer

    monkeypatch.setattr(Result, "ask", held)
    gate.open.set()
    yield gate
    gate.open.set()


def test_the_server_is_private_and_limits_uploads(served):
    import httpx2

    assert (served.server.config.host, served.share, served.analytics_enabled) == (
        "127.0.0.1",
        False,
        False,
    )
    with httpx2.Client(base_url=served.local_url, trust_env=False) as client:
        assert client.get("/", headers={"Host": "example.org"}).status_code == 400
        sent = (
            client.post("/gradio_api/upload", files={"files": ("a.png", bytes(n))})
            for n in (10, 2**21)
        )
        assert [response.status_code for response in sent] == [200, 413]


def test_the_page_loads_nothing_from_elsewhere(served, tab):
    # Another port is another origin. The page's policy must stop this, and all that Gradio wants.
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        elsewhere = f"http://127.0.0.1:{own.getsockname()[1]}/x.png"
        with tab.expect_event("requestfailed", lambda request: request.url == elsewhere):
            tab.evaluate("url => { new Image().src = url }", elsewhere)
    assert {why for url, why in tab.failed if not url.startswith(served.local_url)} == {"csp"}


def test_the_picture_the_words_and_the_downloads_are_those_of_predict(
    visitor, tab, model, pair, noise
):
    expected = model.predict(*pair)
    visitor.compare()
    visitor.reads(str(expected))
    picture = tab.request.get(tab.locator("img[src$='.png']").last.get_attribute("src")).body()
    shown = np.asarray(Image.open(io.BytesIO(picture)))
    assert np.array_equal((shown[::12, ::12] != noise(64, 64)[1]).any(axis=-1), expected.mask)
    regions = visitor.download("changes.geojson")["features"]
    assert len(regions) == expected.to_dict()["region_count"]
    for question in (MARKUP, "Was a road built?"):
        visitor.ask(question)
        visitor.reads(question)
        visitor.reads(expected.ask(question))
    assert visitor.download("result.json")["answers"] == expected.to_dict()["answers"]


@pytest.mark.parametrize("running", ["Compare", "Ask"])
def test_a_result_is_never_shown_for_files_that_were_swapped_meanwhile(
    visitor, tab, gate, model, pair, geotiff, running
):
    other = geotiff("c.tif", np.full((64, 64, 3), 128, np.uint8))
    old, new = (model.predict(pair[0], after).summary for after in (pair[1], other))
    assert old != new
    if running == "Ask":
        visitor.compare()
        visitor.reads(old)
    gate.open.clear()
    visitor.ask("Where is the change?") if running == "Ask" else visitor.compare()
    while not gate.reached.is_set():
        tab.wait_for_timeout(20)
    visitor.replace("After", other)
    tab.wait_for_timeout(1000)  # The slow reply must come after all that the swap sets off.
    gate.open.set()
    tab.wait_for_timeout(1500)  # Nothing signals a reply that is rightly not shown.
    assert old not in tab.evaluate(SHOWN)
    assert not tab.locator("img[src$='.png'], a[download='result.json']").count()
    visitor.ask("Was a road built?")
    visitor.reads(new)
    content = visitor.download("result.json")
    assert (content["summary"], len(content["answers"])) == (new, 1)


def test_a_drop_on_a_filled_box_replaces_its_file(visitor, model, pair):
    visitor.give("After", pair[0])
    visitor.give("Before", pair[1])
    visitor.compare()
    visitor.reads(model.predict(*pair[::-1]).summary)


def test_a_bad_upload_is_explained_and_covers_nothing(visitor, tab, model, pair, geotiff, tmp_path):
    (broken := tmp_path / "broken.png").write_bytes(b"no image")
    (huge := tmp_path / "huge.png").write_bytes(bytes(2**20 + 1))
    panels = tab.locator(".block").get_by_text("Error", exact=True).filter(visible=True)
    for path, cause in {
        broken: "Cannot read the image broken.png",
        geotiff("long.tif", np.ones((1, 12_001), np.uint8)): "12,000 px a side",
    }.items():
        visitor.replace("After", path)
        visitor.compare()
        visitor.reads(cause)
        assert not panels.count()
    visitor.box("After").get_by_label("Clear").click()
    visitor.box("After").locator("input").set_input_files(huge)
    visitor.reads("exceed the maximum allowed size")
    assert not panels.count()
    visitor.ask("Where?")
    visitor.reads("Drop in both images first.")
    assert (panels.count(), visitor.question.input_value()) == (0, "Where?")
    visitor.give("After", pair[1])
    visitor.compare()
    visitor.reads(model.predict(*pair).summary)


def test_a_question_that_is_typed_while_another_is_answered_stays(visitor, tab, gate):
    visitor.compare()
    visitor.reads("Caption")
    gate.open.clear()
    visitor.ask("Where is the change?")
    while not gate.reached.is_set():
        tab.wait_for_timeout(20)
    tab.keyboard.type("Was a road")
    gate.open.set()
    visitor.reads("Where is the change?")
    assert visitor.question.input_value() == "Was a road"


def test_the_latest_answer_is_in_view_and_notes_keep_their_words(visitor, tab, monkeypatch):
    note, ask = "Use --bands or --value-range, such as --value-range 0 9", Result.ask

    def noted(result, question):
        result.notes[:] = [f"{note} (value_range=(0, 9) in Python)."]
        return ask(result, question)

    monkeypatch.setattr(Result, "ask", noted)
    visitor.compare()
    visitor.reads(f"{note}.")
    for number in range(4):
        if number == 3:
            tab.set_viewport_size(PHONE)
        visitor.ask(question := f"Is road {number} new?")
        expect(tab.locator(".answer", has_text=question)).to_be_in_viewport(ratio=1)
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_refusal_stays_in_view_beside_the_options_that_answer_it(
    visitor, tab, model, geotiff, noise, tmp_path
):
    wide = noise(32, 32, bands=2) * np.uint16(10)
    wide[0, :4] = 7
    dates = [geotiff(f"{name}.tif", x) for name, x in zip("cd", wide, strict=True)]
    with pytest.raises(ChangewiseError, match="--bands") as refusal:
        model.predict(*dates)
    visitor.replace("Before", dates[0])
    visitor.replace("After", dates[1])
    visitor.compare()
    visitor.reads(str(refusal.value).replace(f"{tmp_path}/", "").partition(" (")[0])
    expect(tab.get_by_label("--bands")).to_be_in_viewport()
    expect(tab.locator(".refusal")).to_be_in_viewport(ratio=1)
    expect(tab.get_by_text("--keep-resolution")).to_be_in_viewport(ratio=1)
    for flag, text in {
        "--bands": "2 1 1",
        "--value-range": "0, 2550",
        "--nodata": "--nodata 7",
    }.items():
        expect(tab.locator(".refusal")).to_be_visible()
        tab.get_by_label(flag).fill(text)
    visitor.compare()
    visitor.reads(model.predict(*dates, bands=[2, 1, 1], value_range=(0, 2550), nodata=7).summary)
    assert visitor.download("result.json")["valid_pixels"] == 28 * 32
    tab.get_by_label("Which changes matter").fill("Roads.")
    expect(tab.locator("#words")).to_have_text("")
    visitor.ask("Where?")
    visitor.reads("Where?")
    assert visitor.download("result.json")["context"] == "Roads."


def test_a_model_that_takes_no_context_has_no_field_for_one(served, browser, plain, pair):
    from changewise.inference.page import launch

    page, tab = launch(plain, 0, megabytes=1), browser.new_page(viewport=LAPTOP)
    try:
        tab.goto(page.local_url)
        tab.get_by_text("Options").click()
        visitor = Visitor(tab)
        visitor.give("Before", pair[0])
        visitor.give("After", pair[1])
        visitor.compare()
        visitor.reads(plain.predict(*pair).summary)
        expect(tab.get_by_label("--bands")).to_be_visible()
        expect(tab.get_by_label("Which changes matter")).to_be_hidden()
    finally:
        tab.close()
        page.close(verbose=False)


def test_every_reading_option_is_a_flag_that_fills_its_field(cli, folder, monkeypatch):
    gradio = pytest.importorskip("gradio")
    from changewise.inference.page import FIELDS

    found = {}

    def stop(page, **_):
        found.update((x.label, x.value) for x in page.blocks.values() if hasattr(x, "info"))
        raise KeyboardInterrupt

    monkeypatch.setattr(gradio.Blocks, "launch", stop)
    flags = {"--bands": "3 2 1", "--value-range": "0 0.3", "--nodata": "-3.4028234663852886e+38"}
    words = " ".join(map(" ".join, flags.items())).split()
    cli("serve", folder, *words, "--keep-resolution", status=130)
    assert {**flags, "--keep-resolution": True}.items() <= found.items()
    assert set(FIELDS) >= {field.name for field in fields(Reading)} - {"arrays", "keep_grid"}


def test_an_uploaded_vrt_cannot_show_this_machine_s_files(plain, painted, tmp_path):
    import rasterio.shutil

    from changewise.inference.page import FIELDS, _respond, _View

    before, after = painted(np.ones((40, 40), bool))
    rasterio.shutil.copy(before, upload := tmp_path / "upload.tif", driver="VRT")
    view = _respond(plain, None, _View(), str(upload), str(after), None, *[None] * len(FIELDS))
    assert (view.result, "is a VRT" in view.refusal) == (None, True)
