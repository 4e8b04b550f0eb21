import io
import json

import numpy as np
import pytest
from PIL import Image

from changewise.reports.page import write_page
from changewise.reports.run import Report, Sample, write_report
from changewise.reports.tables import Table

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

#: The text of each cell that reaches past its card or the window.
CLIPPED = """cells => cells.filter(cell => {
    const edge = Math.min(cell.closest('.card').getBoundingClientRect().right, innerWidth);
    return cell.getBoundingClientRect().right > edge || cell.scrollWidth > cell.clientWidth + 1;
}).map(cell => cell.textContent)"""


@pytest.fixture
def report(finished_run, tab):
    tab.goto((finished_run / "report.html").as_uri())
    return tab


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_mask_that_is_all_change_or_none_stands_out_from_the_page(tab, tmp_path, scheme):
    grey, caption = np.full((8, 8, 3), 128, np.uint8), "<script>document.title=1</script><b>a</b>"
    masks = np.ones((8, 8), np.uint8), np.zeros((8, 8), np.uint8)
    samples = [Sample("pair", grey, grey, truth, None, caption, [], []) for truth in masks]
    write_report(tmp_path / "report.html", Report("A run", {}, [], {}, [], samples))
    tab.emulate_media(color_scheme=scheme)
    tab.goto((tmp_path / "report.html").as_uri())
    rows = []
    for image in tab.get_by_alt_text("True change").all():
        image.scroll_into_view_if_needed()
        box = image.bounding_box()
        across = {"x": box["x"] - 5, "y": box["y"] + box["height"] / 2, "width": 20, "height": 1}
        row = np.asarray(Image.open(io.BytesIO(tab.screenshot(clip=across))).convert("RGB"))[0]
        rows.append(np.abs(row.astype(int) - row[0]).max(axis=1))
    changed, unchanged = rows
    assert changed[-1] > 100
    assert unchanged.max() > 100
    assert (tab.title(), tab.get_by_text(caption).count()) == ("A run", 2)


def test_no_table_is_clipped_on_a_phone(report, tmp_path):
    columns = ("setting", *(f"score {number}" for number in range(9)))
    wide = Table("Wide", columns, (("model.encoder.name=" + "x" * 50, *["41.23 ± 0.45"] * 9),))
    values = {"comparison": {"caveats": [], "findings": []}, "recommended": None, "plots": {}}
    write_page(tmp_path / "wide.html", "comparison.html", {}, title="", tables=[wide], **values)
    report.set_viewport_size({"width": 320, "height": 640})
    for address in (report.url, (tmp_path / "wide.html").as_uri()):
        report.goto(address)
        assert report.locator("td").count() >= 9
        assert report.locator("th, td").evaluate_all(CLIPPED) == []
        assert report.evaluate("document.documentElement.scrollWidth") <= 320
    labels = "cells => cells.map(cell => getComputedStyle(cell, '::before').content)"
    assert report.locator("td").evaluate_all(labels) == [f'"{name}"' for name in columns[1:]]


def test_a_header_is_not_broken_in_two_on_a_phone(tab, tmp_path):
    write_report(tmp_path / "report.html", Report("A run", {"mask/iou": 0.0}, [], {}, [], []))
    tab.set_viewport_size({"width": 320, "height": 640})
    tab.goto((tmp_path / "report.html").as_uri())
    lines = """cell => {
        const text = document.createRange();
        text.selectNodeContents(cell);
        return text.getClientRects().length;
    }"""
    assert tab.get_by_role("columnheader", name="model").evaluate(lines) == 1


def test_each_section_has_a_link(report):
    headings = report.locator("h2").all_inner_texts()
    assert report.get_by_role("link").all_inner_texts() == headings
    assert {"Scores", "Training loss", "Typical pairs"} <= set(headings)
    for heading in headings:
        report.get_by_role("link", name=heading, exact=True).click()
        expect(report.get_by_role("heading", name=heading, exact=True)).to_be_in_viewport()


def test_pairs_that_were_set_aside_from_train_are_shown_as_validation(report, finished_run):
    lines = (finished_run / "predictions.jsonl").read_text().splitlines()
    ids = {json.loads(line).get("id") for line in lines}
    titles = [title.split()[0] for title in report.locator("article h3").all_inner_texts()]
    assert titles
    assert all(f"train/{title}" in ids for title in titles)
    expect(report.get_by_text("From the val split.").first).to_be_visible()
