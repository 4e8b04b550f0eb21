import copy
import os
import runpy
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ["OMP_WAIT_POLICY"] = "passive"  # the workers share the cores

STARTUP = Path(__file__).parent / "startup"
runpy.run_path(STARTUP / "sitecustomize.py")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(STARTUP)])
)

REAL_DATA = os.environ.get("CHANGEWISE_TEST_DATA")
if not REAL_DATA:
    os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_addoption(parser):
    parser.addoption("--gpu-or-cpu", action="store_true", help="let the CPU stand in for a GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_data") and not REAL_DATA:
        pytest.skip("set CHANGEWISE_TEST_DATA to run the tests that need real data or downloads")
    if item.get_closest_marker("gpu") and not item.config.getoption("gpu_or_cpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def real_data():
    return Path(REAL_DATA).absolute()


@pytest.fixture(scope="session", autouse=True)
def data_home(tmp_path_factory):
    """Keep every test away from the datasets of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        home = tmp_path_factory.mktemp("data")
        patch.setenv("CHANGEWISE_DATA", str(home))
        yield home


@pytest.fixture(scope="session", autouse=True)
def configs_parsed_once():
    """Hydra parses every YAML file again for each config, which is a tenth of the tests' time."""
    from omegaconf import OmegaConf

    load, parsed = OmegaConf.load, {}

    def load_once(file):
        start, text = file.tell(), file.read()
        file.seek(start)
        if text not in parsed:
            parsed[text] = load(file)
        return copy.deepcopy(parsed[text])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OmegaConf, "load", load_once)
        yield


@pytest.fixture(scope="session", autouse=True)
def without_meteor():
    """Java takes seconds to start. Gives the real lookup, for `with_meteor` to put back."""
    from changewise.metrics import meteor

    find_jar = meteor._find_jar
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "_find_jar", lambda: None)
        yield find_jar


@pytest.fixture(autouse=True)
def without_drawn_curves(request, monkeypatch):
    """They are a seventh of a quick run. The reports' own tests and the slow ones draw them."""
    if request.path.parent.name != "reports" and not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("changewise.reports.curves._draw", lambda *_: b"<svg/>")


@pytest.fixture
def with_meteor(without_meteor, monkeypatch):
    from changewise.metrics import meteor

    monkeypatch.setattr(meteor, "_find_jar", without_meteor)
    if reason := meteor.why_no_meteor():
        pytest.skip(f"METEOR is absent. {reason}")


@pytest.fixture(scope="session")
def quick():
    """Overrides for a run that takes about a second."""
    return [
        "model=tiny", "data=generated", "data.train=14", "data.test=5", "data.size=32",
        "data.val_fraction=0.2", "data.batch_size=2", "data.num_workers=0",
        "data.augment.crop_steps=0", "data.max_questions=4",
        "model.caption.max_tokens=12", "model.qa.max_tokens=6",
        "trainer.accelerator=cpu", "trainer.precision=fp32", "evaluation.resamples=50",
    ]  # fmt: skip


@pytest.fixture(scope="session")
def configure():
    from changewise import compose

    return lambda *words: compose(words)


@pytest.fixture(scope="session")
def manual_page():
    """Gives a page's Markdown with its generated parts, as the site has it."""
    root = Path(__file__).parents[1]
    fill_in = runpy.run_path(str(root / "docs" / "reference.py"))["on_page_markdown"]
    return cache(lambda page: fill_in((root / page).read_text("utf-8")))


@pytest.fixture
def cli(capsys):
    """Run the command in this process. Gives standard output, or standard error on failure."""
    from changewise.cli import main

    def cli(*words, status=0):
        found = main([str(word) for word in words])
        cli.printed = capsys.readouterr()
        assert found == status, cli.printed.err
        return cli.printed.err if status else cli.printed.out

    return cli


@pytest.fixture(scope="session")
def finished_run(quick, tmp_path_factory):
    """A run folder that tests read, or copy before they change it."""
    from changewise.cli import main

    folder = tmp_path_factory.mktemp("runs") / "finished"
    assert main(["train", *quick, "trainer.max_steps=6", f"run_dir={folder}"]) == 0
    return folder


@pytest.fixture(scope="session")
def write_pairs():
    """Pairs of noise with a caption and a question each, as a manifest with given splits."""
    import json

    import numpy as np
    from PIL import Image

    def write_pairs(root, splits=("train",) * 6 + ("val", "val", "test", "test"), side=32, seed=0):
        rng, rows = np.random.default_rng(seed), []
        for number, split in enumerate(splits):
            mask = np.zeros((side, side), np.uint8)
            mask[: 4 + number] = 255
            images = [*rng.integers(256, size=(2, side, side, 3), dtype=np.uint8), mask]
            row = {"id": f"p{number}", "split": split}
            for key, image in zip(("before", "after", "mask"), images, strict=True):
                (root / key).mkdir(parents=True, exist_ok=True)
                row[key] = f"{key}/p{number}.png"
                Image.fromarray(image).save(root / row[key])
            question = {"text": "Is there a road?", "answer": "yes"}
            rows.append(row | {"captions": ["A road on the left bank."], "questions": [question]})
        (root / "manifest.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return root

    return write_pairs


@pytest.fixture(scope="module")
def browser():
    """For a module only: Playwright keeps an event loop running in this thread."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    off_the_network = [
        "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]  # fmt: skip
    playwright.expect.set_options(timeout=20_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=off_the_network)


@pytest.fixture
def tab(browser):
    """The size of a small laptop's window."""
    with browser.new_context(viewport={"width": 1280, "height": 640}) as context:
        yield context.new_page()
