import io
import json
import shutil
import socket

import numpy as np
import pytest
from PIL import Image

from changewise import ChangewiseError

pytestmark = pytest.mark.slow

_OFF_THE_NETWORK = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]  # fmt: skip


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


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=_OFF_THE_NETWORK)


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


def test_two_images_are_compared_and_asked_about(served, browser, model, geotiff, noise, tmp_path):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    dates = [geotiff(f"{name}.tif", x) for name, x in zip("ab", noise(64, 64), strict=True)]
    (broken := tmp_path / "broken.png").write_bytes(b"no image")
    expected, outside = model.predict(*dates), []
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.on("requestfailed", lambda request: outside.append((request.url, request.failure)))
    page.goto(served.local_url)

    def drop_in(path):
        page.locator("input[type=file]").first.set_input_files(path)
        expect(page.get_by_label(path.name)).to_be_visible()

    drop_in(dates[0])
    drop_in(broken)
    page.get_by_role("button", name="Compare").click()
    expect(page.get_by_text("Cannot read the image broken.png")).to_be_visible()
    page.get_by_label("Clear").nth(1).click()
    drop_in(dates[1])
    page.get_by_role("button", name="Compare").click()
    text = page.get_by_label("Result", exact=True)
    expect(text).to_have_value(str(expected))
    page.get_by_label("Question").fill("Where is the <b>change</b>?")
    page.keyboard.press("Enter")
    expected.ask("Where is the <b>change</b>?")
    expect(text).to_have_value(f"Note: {expected.notes[0]}\n{expected}")

    page.get_by_text("Options").click()
    page.get_by_label("Which changes matter").fill("Roads.")
    page.get_by_label("Question").fill("Where?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Press Compare again")).to_be_visible()

    def fetched(element, attribute):
        return page.request.get(element.get_attribute(attribute)).body()

    shown = np.asarray(
        Image.open(io.BytesIO(fetched(page.locator("img[src$='.png']").last, "src")))
    )
    assert np.array_equal((shown[::12, ::12] != noise(64, 64)[1]).any(axis=-1), expected.mask)
    regions = json.loads(fetched(page.locator("a[download='changes.geojson']"), "href"))
    assert len(regions["features"]) == expected.to_dict()["region_count"]
    page.screenshot(path=tmp_path / "page.png")
    # Another port is another origin. The page's policy must stop this, and all that Gradio wants.
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        elsewhere = f"http://127.0.0.1:{own.getsockname()[1]}/x.png"
        with page.expect_event("requestfailed", lambda request: request.url == elsewhere):
            page.evaluate("url => { new Image().src = url }", elsewhere)
    assert {why for url, why in outside if not url.startswith(served.local_url)} == {"csp"}


def test_the_options_reach_the_model_and_each_side_is_limited(served, model, geotiff, noise):
    import gradio

    from changewise.inference.page import _Page

    page, wide = _Page(model), noise(32, 32) * np.uint16(10)
    wide[0, :4] = 7
    dates = [str(geotiff(f"{name}.tif", x)) for name, x in zip("ab", wide, strict=True)]
    assert 'the option "Value range"' in page._compare(*dates, "", "", "", "")[2]
    found = page._compare(*dates, "", "3 2 1", "0, 2550", "7")[0]
    expected = model.predict(*dates, bands=[3, 2, 1], value_range=(0, 2550), nodata=7)
    assert (found.notes, found.summary, found.valid.sum()) == ([], expected.summary, 28 * 32)
    long = str(geotiff("long.tif", np.ones((1, 12_001), np.uint8)))
    with pytest.raises(gradio.Error, match="12,000 px a side"):
        page._compare(long, long, "", "", "", "")
