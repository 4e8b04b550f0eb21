"""The README's commands, run as written on a few real tiles, and the manual's links and flags."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from changewise.cli import build_parser
from changewise.data_modules.generated import write_scenes

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = sorted(ROOT.glob("docs/reference/*.md"))

#: These need the internet or make an environment, which `.ci/run` does itself.
SET_UP = ("make ", "source ", "git clone ")
#: Added to each training, and then to each sweep, so that it takes seconds.
SHORT = "model=tiny seed=0 trainer.max_steps=2 evaluation.meteor=false evaluation.resamples=20"
FEWER_TRIALS = {
    "sweep=loss_weights": "loss.weights.mask=1,4",
    "sweep=baselines": "model=tiny,changeformer_tiny",
    "sweep=synthetic_ratio": "data.real_fraction=0.25 data.synthetic.count=4 "
    "data.synthetic.method=knowledge data.synthetic.ratio=0,0.5",
}


def commands(page=PAGES[0]):
    script = "".join(re.findall(r"```bash\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    return [line.partition(" #")[0].strip() for line in script.replace("\\\n", "").splitlines()]


def shortened(command):
    added = [SHORT] * command.startswith("python train.py")
    added += [fewer for sweep, fewer in FEWER_TRIALS.items() if sweep in command]
    last_of_each = {word.partition("=")[0]: word for word in " ".join(added).split()}
    return " ".join([command, *last_of_each.values()])


@pytest.fixture
def workplace(real_data, tmp_path, monkeypatch):
    """What the README has its reader fetch or bring."""
    for split, count in (("train", 30), ("test", 2)):
        for part in ("BEFORE", "AFTER", "MASK"):
            inside = Path("ombria", "OmbriaS2", split, part)
            (tmp_path / "data" / inside).mkdir(parents=True)
            for file in sorted((real_data / inside).glob("*.png"))[:count]:
                (tmp_path / "data" / inside / file.name).symlink_to(file)
    write_scenes(tmp_path / "my_scenes", train=10, test=2, size=64, seed=0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CHANGEWISE_DATA")
    return tmp_path


@pytest.mark.slow
@pytest.mark.real_data
def test_the_commands_run(workplace, cli):
    """The shell splits each into words. One process runs them, so that torch is imported once."""
    for command in (line for line in commands() if not line.startswith(SET_UP)):
        script = "printf '%s\\n' " + shortened(command).replace(
            "python train.py", "changewise train"
        )
        program, *words = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
        assert program == "changewise"
        cli(*words)
    assert (workplace / "runs/flood/evaluations/test/report.html").exists()
    assert (workplace / "flood/mask.png").exists()
    for sweep, trials in {"weights": 5, "baselines": 2, "ratio": 2}.items():
        assert len(list(workplace.glob(f"runs/{sweep}/*/metrics.json"))) == trials


def test_ci_makes_each_target_that_the_readme_shows():
    script = (ROOT / ".ci" / "run").read_text("utf-8")
    shown = {line for line in commands() if line.startswith("make ")}
    assert {"make demo", "make test"} <= shown <= set(re.findall(r"^make \w+", script, re.M))


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *REFERENCE], ids=lambda page: page.name)
def test_links_lead_somewhere(page, manual_page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(manual_page(target)), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", PAGES[1:], ids=lambda page: page.name)
def test_the_manual_s_commands_have_real_flags(page):
    for line in commands(page):
        if line.startswith("changewise ") and "$job" not in line:
            build_parser().parse_args(shlex.split(line)[1:])


def test_the_reference_has_each_key_with_its_comment(manual_page):
    page = manual_page("docs/reference/config.md")
    assert "| `data.augment.flips` | `true` | flips and quarter turns" in page
    assert "| `trainer.max_steps` | `null` | Training ends at the first limit" in page
