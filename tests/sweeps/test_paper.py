"""What `compare` gives a paper: one table, figures, a grid and the winning config."""

import csv
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from PIL import Image

from changewise import compose
from changewise.cli.compare_grid import choose_pairs
from changewise.config import composition
from changewise.config.experiments import as_experiment
from changewise.config.overrides import split_overrides
from changewise.language.facts import mask_facts
from changewise.metrics.results import Result, read_results
from changewise.reports import grid
from changewise.reports.run import Sample
from changewise.sweeps.axes import parse_axes

PUBLISHED = "method,source,mask/f1,parameters\nOld & slow,Lee 2020,61.3,41\nNew,,80.9 ± 0.3,\n"


@pytest.fixture
def runs(tmp_path):
    for name, f1, size in (("ours", (81, 82), 9e6), ("rival", (70, 74), 3e6)):
        for seed, value in enumerate(f1):
            (folder := tmp_path / name / str(seed)).mkdir(parents=True)
            metrics = {"mask/f1": value, "mask/iou": 50, "mask/identical/marked": value / 100}
            about = {"data": "d", "split": "val", "split_id": "v", "pairs": 9, "parameters": size}
            summary = {"format_version": 1, **about, "metrics": metrics}
            (folder / "metrics.json").write_text(json.dumps(summary))
            config = {"format_version": 1, "seed": seed, "model": {"architecture": name}}
            (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return tmp_path / "ours", tmp_path / "rival"


@pytest.fixture
def table(cli, runs, tmp_path, no_plots):
    def table(*words, published=PUBLISHED, encoding="utf-8", status=0):
        (file := tmp_path / "published.csv").write_text(published, encoding)
        out = "--published", file, "--out", tmp_path / "paper"
        printed = cli("compare", *runs, *out, *words, status=status)
        return printed if status else read("md")

    def read(kind):
        return (tmp_path / "paper" / f"comparison-table.{kind}").read_text("utf-8")

    table.read = read
    return table


def test_the_table_has_the_chosen_rows_and_columns_with_the_best_in_bold(table, runs):
    labels = "--label", "rival", "Theirs", "--label", runs[0], "Ours"
    columns = "mask/f1=F1, parameters,mask/iou,mask/identical/marked=Alarms"
    markdown = table(*labels, "--columns", columns)
    assert [line for line in markdown.splitlines() if line.startswith("| ")] == [
        "| Method | Seeds | F1 | Parameters, M | Change IoU | Alarms |",
        "| --- | --: | --: | --: | --: | --: |",
        "| Theirs | 2 | 72.00 ± 2.83 | **3.00** | 50.00 ± 0.00 | **0.72 ± 0.03** |",
        "| Ours | 2 | **81.50 ± 0.71** | 9.00 | 50.00 ± 0.00 | 0.81 ± 0.01 |",
        "| Old \\& slow † | n/a | 61.3 | 41 | n/a | n/a |",
        "| New † | n/a | 80.9 ± 0.3 | n/a | n/a | n/a |",
    ]
    assert "† Quoted, and not measured here: Old \\& slow from Lee 2020." in markdown
    _, ours, old, new = csv.DictReader(table.read("csv").splitlines())
    assert float(ours["F1 deviation"]) == pytest.approx(np.std([81, 82], ddof=1))
    assert (ours["quoted from"], old["quoted from"], new["F1"]) == ("", "Lee 2020", "80.9")


def test_labels_do_not_decide_a_tie(cli, runs):
    plain = json.loads(cli("compare", *runs, "--json"))
    labelled = json.loads(cli("compare", *runs, "--label", "rival", "Theirs", "--json"))
    assert plain["winner"]["setting"] == labelled["winner"]["setting"] == "ours"


def test_a_published_figure_that_is_better_takes_the_bold(table):
    markdown = table(published="Method;Change F1\nBest;90,5 %\n", encoding="utf-16")
    assert re.findall(r"\*\*(.*?)\*\*", markdown) == ["90.5"]


def test_published_columns_are_shown_unless_others_are_chosen(table):
    assert "| Change F1 | Parameters, M |" in table()


def test_unequal_views_are_noted(table, runs):
    for file in runs[0].glob("*/metrics.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"views": 8}))
    assert "unequal numbers of flips and turns: ours (8)." in table()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles_whatever_the_names(table, tmp_path):
    table("--label", "ours", r"100% of $x_1 \input{a} [b] #2 ~^")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "a.tex").write_text(
        rf"{preamble}\begin{{document}}{table.read('tex')}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "a"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert r"\newlabel{tab:comparison}{{1}" in (tmp_path / "a.aux").read_text()


@pytest.mark.parametrize(
    ("words", "published", "message"),
    [
        (["--columns", "mask/f2"], PUBLISHED, "Did you mean mask/f1?"),
        (["--label", "nobody", "X"], PUBLISHED, "The rows are: ours; rival."),
        (["--label", "ours", "rival"], PUBLISHED, "with another's"),
        (["--grid", 31], PUBLISHED, "at most 30"),
        ([], "method,mask/f2\nA,1\n", "Did you mean mask/f1?"),
        ([], "method,mask/f1\nA,0.81\n", "Multiply them by 100"),
        ([], "method,mask/f1\nA,good\n", "A has 'good' under mask/f1"),
        ([], 'method,gmacs\nA,"1,234"\n', "'1,234' under gmacs"),
        ([], "source,mask/f1\nA,80\n", "has no method"),
        ([], "method,mask/f1\nA,80\nAll from Table 2,\n", "no figure for All from Table 2"),
        ([], "", "has no rows"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(table, tmp_path, words, published, message):
    assert message in table(*words, published=published, status=2)
    assert not (tmp_path / "paper").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["data=ombria", "loss.weights.qa=0", "optimizer.lr.heads=1e-5", "trainer.max_steps=7"],
        ["experiment=levir_cc", "data.root=/x", r"model.qa.context=costs \${oc.env:HOME}"],
        ["model=siamese_upernet", "data=clcd", "+data@mix.more=sztaki", "logger=tensorboard"],
        ["model=tiny", "~model.encoder.options.depth", "+callbacks.a._target_=b.C"],
        ["model=fc_siam_diff", "data=xbd", "data.labels.classes=null", "data.name=1e3"],
    ],
)
def test_an_experiment_file_composes_to_the_config_that_it_was_made_from(words, tmp_path):
    recorded = compose(words).model_dump(mode="json")
    text = as_experiment(recorded | {"seed": 5}, split_overrides(words))
    (file := tmp_path / "l'été, 1.yaml").write_text(text, "utf-8")
    assert compose([f"experiment={file}"]).model_dump(mode="json") == recorded
    assert "betas" not in text


@pytest.fixture
def through_a_file(tmp_path):
    """The config of a run of `words`, and that of its experiment file with `more`."""

    def through_a_file(words, more=()):
        recorded = compose(words)
        text = as_experiment(recorded.model_dump(mode="json"), split_overrides(words))
        (file := tmp_path / "best.yaml").write_text(text, "utf-8")
        return recorded, compose([f"experiment={file}", *more])

    return through_a_file


def test_an_experiment_file_keeps_the_order_of_classes(through_a_file):
    labels = "data.labels={classes:{background:[0],building:[255],road:[128]}}"
    _, again = through_a_file(["data=levir_mci", labels])
    assert list(again.data.labels.classes) == ["background", "building", "road"]


def test_an_experiment_file_takes_a_reader_that_is_named_by_a_key(through_a_file):
    recorded, again = through_a_file(["data=custom", "data.reader=oscd", "data.root=/x"])
    assert again == recorded


def test_an_experiment_file_never_leaves_the_data_to_the_machine():
    text = as_experiment(compose(["data.name=mine"]).model_dump(mode="json"), {})
    assert "/data: auto" not in text


@pytest.mark.parametrize("more", ["trainer.max_steps=90000", "loss.weights.qa=1"])
def test_an_experiment_file_holds_nothing_that_followed_from_other_keys(through_a_file, more):
    words = ["data=ombria", "loss.weights.qa=0"]
    assert through_a_file(words, [more])[1] == compose([*words, more])


def test_a_sweep_takes_experiment_files_whatever_their_names():
    files = ["~/l'été/a=1.yaml", "(b).yaml"]
    assert parse_axes({"experiment": ",".join(files)}) == {"experiment": files}


def test_an_experiment_file_gives_way_to_the_command_line(tmp_path, cli):
    words = ["data=ombria", "loss.dice=3"]
    text = as_experiment(compose(words).model_dump(mode="json"), split_overrides(words))
    (file := tmp_path / "best.yaml").write_text(text)
    config = composition.compose({"experiment": str(file), "data": "clcd", "seed": "2"})
    assert (config["data"]["name"], config["loss"]["dice"], config["seed"]) == ("clcd", 3, 2)
    assert config["data"]["root"].endswith("clcd")
    file.write_text("loss: [")
    assert f"Cannot read experiment={file}" in cli("train", f"experiment={file}", status=2)


def test_pairs_are_chosen_by_their_true_area_alone():
    def result(pixels):
        truth = (np.arange(100) < pixels).reshape(10, 10)
        return Result(f"p{pixels}", "", true_facts=mask_facts(truth))

    ids, rule = choose_pairs([result(n) for n in (90, 0, 10, 50, 30, 70, 20, 40, 60, 80)], 3)
    assert ids == ["p20", "p50", "p80"]
    assert "changed pairs are sorted by true changed area" in rule


def test_the_colours_of_errors_differ_in_grey():
    mask, truth = np.array([[1, 1, 0, 0, 1]], bool), np.array([[1, 0, 1, 0, 255]], np.uint8)
    painted = grid.paint_outcomes(mask, truth)
    assert list(map(tuple, painted[0])) == list(grid.ERROR_COLOURS.values())
    assert np.diff(np.sort(np.asarray(Image.fromarray(painted).convert("L"))[0])).min() >= 40


@pytest.mark.parametrize("caption", ["MANY NEW HOMES WERE MADE " * 4, "W" * 99], ids=len)
def test_a_caption_stays_under_its_own_picture(caption):
    image, mask = np.zeros((8, 8, 3), np.uint8), np.eye(8, dtype=np.uint8)
    sample = Sample("p", image, image, mask, mask == 1, caption, [caption], [])
    figure = grid.draw_grid({"Ours": [sample]}, "")
    figure.set_dpi(300)  # As it is saved: letters are rounded to whole pixels.
    truth, ours = (text.get_window_extent() for text in figure.texts[2:4])
    assert truth.x1 < ours.x0
    assert ours.x1 < figure.bbox.x1


def test_a_run_gives_an_editable_grid_of_what_was_scored_and_its_config(
    cli, finished_run, tmp_path, monkeypatch, no_plots
):
    painted, plain = [], grid.paint_outcomes
    monkeypatch.setattr(grid, "paint_outcomes", lambda *x: painted.append(x) or plain(*x))
    items = read_results(finished_run).items[:2]
    pairs = "--pairs", *(item.id for item in items)
    cli("compare", finished_run, "--label", finished_run, "$5 <a>$", *pairs, "--out", tmp_path)
    for (mask, truth), item in zip(painted[1::2], items, strict=True):
        assert np.bincount(2 * truth.ravel() + mask.ravel(), None, 4).tolist() == [
            *item.confusion.ravel()
        ]
    texts = " ".join(
        x.text or "" for x in ElementTree.parse(tmp_path / "comparison-grid.svg").iter()
    )
    assert "$5 <a>$" in texts
    assert items[0].questions[0].text[:20] in texts
    pdf = (tmp_path / "comparison-grid.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf
    assert b"/Type3" not in pdf
    config = compose([f"experiment={tmp_path / 'comparison-best.yaml'}"])
    assert (config.trainer.max_steps, config.model.width) == (6, 32)


def test_a_grid_refuses_rows_with_other_tiles(cli, finished_run, tmp_path, no_plots):
    other = shutil.copytree(finished_run, tmp_path / "other")
    text = (file := other / "predictions.jsonl").read_text("utf-8")
    file.write_text(re.sub(r'("id": "[^"]+)', r"\1@0,0", text), "utf-8")
    words = "--grid", 1, "--out", tmp_path / "paper"
    assert "one data.crop" in cli("compare", finished_run, other, *words, status=2)
    assert "other tiles or weights" in cli("compare", other, *words, status=2)
