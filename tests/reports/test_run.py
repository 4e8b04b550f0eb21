import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from changewise.records import IGNORE
from changewise.reports.pictures import COLOURS
from changewise.reports.run import Answer, Report, Sample, overlay, write_report

BLACK = np.zeros((2, 3, 3), np.uint8)
SAMPLE = Sample(
    id="pair-1",
    before=BLACK,
    after=BLACK,
    truth=np.array([[1, 1, IGNORE], [0, 0, IGNORE]], np.uint8),
    mask=np.array([[True, False, True], [True, False, False]]),
    caption="A road was built.",
    references=["A new road."],
    answers=[
        Answer("Any change?", "No.", "Yes.", False),
        Answer("Why?", "Rain.", "A flood.", None),
    ],
)
EMPTY = Report("A run", metrics={}, notes=[], details={}, history=[], samples=[])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def attributes(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]


@pytest.fixture
def render(tmp_path):
    def render(**fields):
        path = tmp_path / "run" / "report.html"
        write_report(path, replace(EMPTY, **fields))
        assert list(path.parent.iterdir()) == [path]
        return Page(path.read_text(encoding="utf-8"))

    return render


def test_the_page_holds_everything_and_links_only_to_itself(render):
    page = render(
        metrics={"qa/accuracy": 71.2, "qa/accuracy_shuffled": 33.3, "qa/checkable": 80.0},
        notes=["The images are generated."],
        details={"hardware": "2 cores"},
        history=[{"step": 1, "train/loss": 2.0}],
        samples=[SAMPLE],
    )
    in_order = ["are generated", "2 cores", "71.2", "33.3", "another pair's images"]
    in_order += ["A road was built.", "A new road.", "✗ wrong", "not checked"]
    in_order += ["80.00% of", "Training loss"]
    places = [page.text.index(words, page.text.index("are generated")) for words in in_order]
    assert places == sorted(places)
    assert "commonest" not in page.text
    assert [source[:11] for source in page.attributes("src")] == ["data:image/"] * 5
    assert page.attributes("href") == [f"#{name}" for name in page.attributes("id")]
    assert "url(" not in page.text


def test_a_models_own_scores_and_losses_are_shown(render):
    page = render(metrics={"area/error": 12.5}, history=[{"step": 10, "train/area": 2.0}])
    assert "area/error12.50" in page.text
    assert page.attributes("alt") == ["Training loss by step: area"]


def test_bars_show_a_score_with_its_interval_beside_its_control(render):
    metrics = {"qa/accuracy": 70.0, "qa/accuracy_majority": 40.0, "qa/accuracy_shuffled": None}
    page = render(metrics=metrics, intervals={"qa/accuracy": (60.0, 75.0)})
    assert page.attributes("style") == ["width: 70.0%", "left: 60.0%; right: 25.0%", "width: 40.0%"]
    assert [name for name in page.attributes("class") if "bar" in name] == ["bar", "bar control"]


def test_html_in_any_text_stays_text(render):
    def page_with(text):
        answers = [Answer(text, text, text, True)]
        return render(
            title=text,
            metrics={f"mask/class/{text}/iou": 1.0, "mask/iou": 1.0},
            notes=[text],
            details={text: text},
            samples=[replace(SAMPLE, id=text, caption=text, references=[text], answers=answers)],
        )

    markup = '"><script>alert(1)</script><img src=x> {{ 7 * 7 }} &amp;'
    plain, marked = page_with("ø"), page_with(markup)
    assert marked.text == plain.text.replace("ø", markup).replace("Ø", markup)
    assert [(tag, set(names)) for tag, names in marked.elements] == [
        (tag, set(names)) for tag, names in plain.elements
    ]


def test_parts_with_no_content_are_left_out(render):
    assert "h2" not in dict(render().elements)
    bare = replace(SAMPLE, truth=None, mask=None, caption=None, references=[], answers=[])
    page = render(samples=[bare])
    assert page.attributes("alt") == ["Before: pair-1", "After: pair-1"]
    assert "None" not in page.text
    assert "missed" not in page.text


def test_large_images_are_shrunk(render):
    large = np.random.default_rng(0).integers(256, size=(512, 1024, 3), dtype=np.uint8)
    source = render(samples=[replace(SAMPLE, before=large)]).attributes("src")[0]
    assert Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).size == (512, 256)


def nearest_colours(picture):
    palette = COLOURS | {"image": (0, 0, 0)}
    return [
        min(palette, key=lambda name: np.linalg.norm(0.75 * np.array(palette[name]) - pixel))
        for pixel in picture.reshape(-1, 3)
    ]


def test_the_overlay_colours_each_outcome():
    picture = overlay(SAMPLE)
    assert (picture.dtype, picture.shape) == (np.uint8, BLACK.shape)
    assert nearest_colours(picture) == [
        *("found", "missed", "no label"),
        *("false alarm", "image", "no label"),
    ]
    assert not SAMPLE.after.any()


def test_the_overlay_claims_no_errors_without_both_masks():
    assert set(nearest_colours(overlay(replace(SAMPLE, truth=None)))) == {"found", "image"}
    assert np.array_equal(overlay(replace(SAMPLE, mask=None)), BLACK)
