import csv
import json
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from changewise.metrics.spread import Gap, Spread, pareto_front

KEYS = {"mask": "mask/iou", "caption": "caption/rouge_l", "qa": "qa/accuracy"}


def write_scores(folder, scores, split="val", **more):
    folder.mkdir(parents=True, exist_ok=True)
    metrics = dict(zip(KEYS.values(), scores, strict=True))
    summary = {"format_version": 1, "data": "d", "split": split, "split_id": split, "pairs": 9}
    (folder / "metrics.json").write_text(json.dumps({**summary, "metrics": metrics, **more}))
    return folder


def write_run(folder, weights, seed, scores, overrides=None, **more):
    weights = dict(zip(KEYS, weights, strict=True))
    overrides = {f"loss.weights.{k}": str(w) for k, w in weights.items()} | (overrides or {})
    config = {
        "format_version": 1,
        "seed": seed,
        "model": {task: {"width": 1} for task in KEYS},
        "loss": {"weights": weights},
        "provenance": {"overrides": {**overrides, "seed": str(seed)}},
    }
    write_scores(folder, scores, **more)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


@pytest.fixture
def runs(tmp_path):
    """Three single tasks and three joint settings, with seeds one point apart."""
    settings = {
        (1, 0, 0): (50, None, None),
        (0, 1, 0): (None, 40, None),
        (0, 0, 1): (None, None, 80),
        (1, 1, 1): (60, 40, 72),
        (4, 1, 1): (61, 30, 60),
        (1, 1, 4): (40, 30, 70),
    }
    for weights, means in settings.items():
        for seed in (0, 1, 2):
            scores = [mean and mean + seed - 1 for mean in means]
            name = f"{''.join(map(str, weights))}-{seed}"
            costs = {"parameters": 2_500_000, "gmacs": 7.0, "peak_memory_gb": 1.5}
            write_run(tmp_path / "runs" / name, weights, seed, scores, **costs)
    return tmp_path / "runs"


@pytest.fixture
def compared(cli):
    def compared(*words):
        result = json.loads(cli("compare", *words, "--json"))
        return result, {setting["setting"]: setting for setting in result["settings"]}

    return compared


def test_a_worked_example(compared, runs):
    result, settings = compared(runs)
    best = settings["weights 1:1:1"]
    assert len(result["runs"]) == 18
    assert best["metrics"]["mask/iou"] == {"mean": 60, "deviation": 1}
    assert best["objective"]["mean"] == pytest.approx((120 + 100 + 90) / 3)
    assert {key: (gain["difference"], gain["is_clear"]) for key, gain in best["gains"].items()} == {
        "mask/iou": (10, True),
        "caption/rouge_l": (0, False),
        "qa/accuracy": (-8, True),
    }
    assert [name for name in settings if settings[name]["pareto"]] == [
        "weights 1:1:1",
        "weights 4:1:1",
    ]
    assert settings["mask only"]["objective"] is None
    assert result["winner"]["setting"] == "weights 1:1:1"
    assert set(shlex.split(result["winner"]["overrides"])) == {f"loss.weights.{k}=1" for k in KEYS}
    assert result["findings"][2:] == [
        "Caption ROUGE-L: weights 1:1:1 gains 0.00 against the task alone (within seed noise).",
        "Answer accuracy: weights 1:1:1 loses 8.00 against the task alone (beyond seed noise).",
    ]


def test_the_test_split_is_shown_and_never_chooses(compared, runs):
    for run in runs.iterdir():
        val = json.loads((run / "metrics.json").read_text())["metrics"].values()
        write_scores(run / "evaluations" / "test", [v and 100 - v for v in val], "test")
    result, settings = compared(runs, "--split", "test")
    assert settings["weights 1:1:4"]["metrics"]["mask/iou"]["mean"] == 60
    assert settings["weights 1:1:1"]["gains"]["mask/iou"]["difference"] == -10
    assert settings["weights 1:1:1"]["peak_memory_gb"]["mean"] == 1.5
    assert result["winner"]["setting"] == "weights 1:1:1"
    assert compared(*sorted(runs.glob("*/evaluations/test")))[0]["settings"] == result["settings"]


def test_other_pairs_are_refused_even_under_the_same_name(cli, compared, runs, tmp_path):
    other = write_run(tmp_path / "other", (1, 1, 1), 7, (99, 99, 99), split_id="else")
    message = cli("compare", runs, other, status=2)
    assert "different pairs" in message
    assert str(other) in message
    result, settings = compared(runs, other, "--allow-mixed")
    assert result["winner"] is None
    assert "not comparable" in result["notes"][0]
    assert max(len(setting["seeds"]) for setting in settings.values()) == 3


def test_a_baseline_is_a_row_of_its_own_and_only_when_given(compared, runs):
    run = runs / "111-0"
    rules = write_scores(run / "evaluations" / "val-rules", (None, None, 99), baseline="rules")
    assert list(compared(run)[1]) == ["111-0"]
    result, settings = compared(runs, rules)
    (row,) = (setting for name, setting in settings.items() if name.startswith("baseline: rules"))
    assert row["parameters"] is None
    assert settings["weights 1:1:1"]["gains"]["qa/accuracy"]["difference"] == -8
    assert result["winner"]["setting"] == "weights 1:1:1"


def test_a_repeat_of_one_seed_is_not_taken_for_another_seed(compared, tmp_path):
    first, second = (write_run(tmp_path / n, (1, 1, 1), 0, (50, 50, 50)) for n in "ab")
    result, settings = compared(first, second, first)
    assert list(settings) == ["a", "b"]
    assert "With one seed" in result["findings"][-1]


def test_every_file_has_the_table_and_keeps_text_as_text(cli, runs, tmp_path, monkeypatch):
    write_scores(runs / r"=<b>$\x$_&|", (1, 2, 3), notes=["<script> 100%"])
    monkeypatch.setenv("COLUMNS", "60")
    printed = cli("compare", runs, "--out", out := tmp_path / "out")
    assert all(cell in printed for cell in ("60.00 ± 1.00", "72.00 ± 1.00", "+10.00 *", "2.50"))
    page, markdown, latex = (
        (out / f"comparison.{kind}").read_text(encoding="utf-8") for kind in ("html", "md", "tex")
    )
    assert "<b>" not in page
    assert "<script>" not in page
    assert page.count("data:image/svg+xml") == 2
    assert "| weights 1:1:1 | 3 | 60.00 ± 1.00 | 40.00 ± 1.00 | 72.00 ± 1.00 |" in markdown
    assert r"=\<b\>\$\\x\$\_\&\|" in markdown
    assert r"weights 1:1:1 & 3 & 60.00 $\pm$ 1.00" in latex
    assert r"\$\textbackslash{}x\$\_\&" in latex
    with (out / "comparison.csv").open(encoding="utf-8") as file:
        rows = {row["setting"]: row for row in csv.DictReader(file)}
    assert float(rows["weights 4:1:1"]["caption/rouge_l gain"]) == -10
    assert r"'=<b>$\x$_&|" in rows
    assert (out / "tradeoffs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "no metrics.json"),
        ("{", "Cannot read"),
        ("[]", "no format_version"),
        ('{"format_version": 9}', "Upgrade"),
        ('{"format_version": 1, "metrics": {"mask/iou": "high"}}', "metrics.mask/iou"),
    ],
)
def test_a_folder_without_sound_scores_is_explained(cli, tmp_path, content, expected):
    if content:
        (tmp_path / "metrics.json").write_text(content)
    assert expected in cli("compare", tmp_path, status=2)


seeds = st.lists(st.integers(0, 1000).map(lambda n: n / 10), min_size=2, max_size=5, unique=True)


@given(seeds, seeds)
def test_seed_noise_is_welch_s_interval(one, other):
    gap = Gap.between(Spread(tuple(one)), Spread(tuple(other)))
    low, high = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert (gap.difference - gap.noise, gap.difference + gap.noise) == pytest.approx((low, high))


def test_the_pareto_front_keeps_ties_and_drops_the_beaten():
    assert pareto_front([(1, 3), (2, 2), (2, 1), (3, 0), (1, 3), (0, 0)]) == [0, 1, 3, 4]
