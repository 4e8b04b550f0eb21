import csv
import re

from changewise.cli.output import print_result
from changewise.reports.exports import as_markdown, write_tables
from changewise.reports.tables import Table, score_tables

METRICS = {
    "mask/iou": 71.26, "mask/precision": None, "qa/accuracy": 70.0, "qa/accuracy_majority": 40.0,
    "qa/rouge_l": 55.0, "qa/checkable": 80.0, "qa/kind/causation/count": 7.0,
    "qa/kind/causation/accuracy": None, "qa/kind/causation/rouge_l": 31.0,
}  # fmt: skip
INTERVALS = {"mask/iou": (68.04, 74.5)}


def test_scores_stand_beside_the_intervals_and_controls_that_they_have():
    mask, answers, kinds = score_tables(METRICS, INTERVALS)
    assert mask.headers == ("score", "model", "95% interval")
    assert mask.rows == (("IoU", "71.26", "68.04 to 74.50"), ("Precision", "n/a", ""))
    assert answers.headers == ("score", "model", "majority")
    assert answers.rows == (("Accuracy", "70.00", "40.00"), ("ROUGE-L", "55.00", ""))
    assert "80.00% of questions" in answers.notes[0]
    assert kinds.rows == (("Causation (7): ROUGE-L", "31.00"),)


def test_open_answers_are_shown_beside_their_controls_and_never_under_an_accuracy():
    scores = {"": 60.0, "_majority": 20.0, "_shuffled": 55.0}
    metrics = {f"qa/form/open/{k}{c}": v for k in ("cider_d", "rouge_l") for c, v in scores.items()}
    kind = {"count": 40.0, "checkable": 5.0, "accuracy": 100.0, "rouge_l": 30.0}
    opened, kinds = score_tables(metrics | {f"qa/kind/why/{k}": v for k, v in kind.items()}, {})
    assert opened.main
    assert opened.headers == ("score", "model", "majority", "shuffled")
    assert opened.rows == tuple((x, "60.00", "20.00", "55.00") for x in ("CIDEr-D", "ROUGE-L"))
    assert kinds.rows == (("Why (2 of 40): Accuracy", "100.00"), ("Why (40): ROUGE-L", "30.00"))


def test_a_models_own_scores_have_a_table_that_is_printed_and_exported(tmp_path, capsys):
    metrics = METRICS | {"area/error": 0.00342, "masked": -1400.5}
    intervals = INTERVALS | {"area/error": (0.003, 0.0041)}
    *built_in, own = score_tables(metrics, intervals)
    assert built_in == score_tables(METRICS, INTERVALS)
    assert own.rows == (("area/error", "0.00342", "0.00300 to 0.00410"), ("masked", "-1400.50", ""))
    summary = {"data": "x", "pairs": 9, "metrics": metrics, "intervals": intervals, "notes": []}
    print_result(summary, None, as_json=False)
    write_tables(tmp_path, metrics, intervals)
    for text in (capsys.readouterr().out, (tmp_path / "scores.md").read_text()):
        assert re.search(r"(?s)own scores.*area/error\W+0\.00342\W+0\.00300 to 0\.00410", text)


def test_exports_hold_the_scores_and_their_caveats(tmp_path):
    write_tables(tmp_path, METRICS, INTERVALS, ["Generated images."])
    markdown, latex = ((tmp_path / f"scores.{kind}").read_text() for kind in ("md", "tex"))
    assert "| IoU | 71.26 | 68.04 to 74.50 |" in markdown
    assert r"IoU & 71.26 & 68.04 to 74.50 \\" in latex
    assert r"95\% interval" in latex
    rows = list(csv.reader((tmp_path / "scores.csv").read_text().splitlines()))
    assert rows[1] == ["mask/iou", "71.26", "68.04", "74.5", ""]
    assert all("Generated images." in text for text in (markdown, latex, rows[-1]))


def test_no_control_code_reaches_an_export_or_the_terminal(tmp_path, capsys, cli):
    name = "a \x1b[31mred\x1b[0m roof\x1b]0;title\x07\x00\x9b\ud83d"
    metrics = {f"mask/class/{name}/iou": 1.0}
    summary = {"data": name, "pairs": 1, "metrics": metrics, "intervals": {}, "notes": [name]}
    shown = [cli("data", "download", name, status=2)]
    print_result(summary, None, as_json=False)
    write_tables(tmp_path, metrics, {}, [name])
    shown += [capsys.readouterr().out, *(path.read_text() for path in tmp_path.iterdir())]
    assert [text.count("a red roof") for text in shown] == [1, 3, 2, 2, 2]
    assert all(line.isprintable() for text in shown for line in text.split("\n"))


def test_a_markdown_header_stays_one_cell():
    table = as_markdown([Table("t", ("run", "a|<b>"), (("x", "y"),))], [])
    assert r"| run | a\|\<b\> |" in table


def test_names_and_notes_stay_text_in_every_export(tmp_path):
    text = '=HYPERLINK("x");=1+1 <b>|\n\\input{x} & 5%'
    write_tables(tmp_path, {f"mask/class/{text}/iou": 1.0}, {}, [text])
    with (tmp_path / "scores.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert sum("HYPERLINK" in cell for cell in cells) == 2
    assert not any(cell.startswith("=") for cell in cells)
    markdown = (tmp_path / "scores.md").read_text()
    assert not re.search(r"(?<!\\)<", markdown)
    assert len(re.findall(r"(?<!\\)\|", markdown.strip().splitlines()[-1])) == 3
    code = [line for line in (tmp_path / "scores.tex").read_text().splitlines() if line[:1] != "%"]
    assert r"\textbackslash{}input\{x\} \& 5\%" in "".join(code)
    assert r"\input" not in "".join(code)
