import csv
import json
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from changewise.metrics.spread import Gap, Spread, pareto_front
from changewise.sweeps.comparison import splits

KEYS = {"mask": "mask/iou", "caption": "caption/rouge_l", "qa": "qa/accuracy"}


def write_scores(folder, scores, split="val", **more):
    folder.mkdir(parents=True, exist_ok=True)
    metrics = dict(zip(KEYS.values(), scores, strict=True))
    summary = {"format_version": 1, "data": "d", "split": split, "split_id": split, "pairs": 9}
    (folder / "metrics.json").write_text(json.dumps({**summary, "metrics": metrics, **more}))
    return folder


def write_run(folder, weights, seed, scores, overrides=None, extra=None, **more):
    weights = dict(zip(KEYS, weights, strict=True))
    overrides = {f"loss.weights.{k}": str(w) for k, w in weights.items()} | (overrides or {})
    config = {
        "format_version": 1,
        "seed": seed,
        "model": {task: {"width": 1} for task in KEYS},
        "loss": {"weights": weights},
        "provenance": {"overrides": {**overrides, "seed": str(seed)}, "sampling_id": "same"},
    }
    for section, values in (extra or {}).items():
        config[section] = config[section] | values if section in config else values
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
        "Caption ROUGE-L on val: weights 1:1:1 gains 0.00 against the task alone "
        "(within seed noise).",
        "Answer accuracy on val: weights 1:1:1 loses 8.00 against the task alone "
        "(beyond seed noise).",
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
    assert [name for name in settings if settings[name]["pareto"]] == [
        "weights 1:1:1",
        "weights 4:1:1",
    ]
    assert result["findings"][0].startswith("Objective on val: weights 1:1:1 leads weights 4:1:1")
    assert result["findings"][1].startswith("Change IoU on test: weights 1:1:1 loses 10.00")
    assert compared(*sorted(runs.glob("*/evaluations/test")))[0]["settings"] == result["settings"]


def test_a_failed_evaluation_is_listed_and_the_rest_are_compared(cli, compared, runs, monkeypatch):
    def run_tasks(tasks, launch, parallel):
        return [(task, "Out of memory.") for task in tasks]

    monkeypatch.setattr(splits, "run_tasks", run_tasks)
    assert "Out of memory" in cli("compare", runs, "--split", "test", status=2)
    write_scores(runs / "111-0" / "evaluations" / "test", (1, 2, 3), "test")
    result, _ = compared(runs / "111-0", runs / "111-1", "--split", "test")
    assert len(result["runs"]) == 1
    assert result["failed"] == [
        {"path": str(runs / "111-1"), "error": "Its evaluation on test failed: Out of memory."}
    ]


def test_a_gain_is_against_the_single_task_run_of_the_same_config(compared, tmp_path):
    for width, alone in ((96, 50), (192, 70), (384, None)):
        same = {"model.width": str(width)}, {"model": {"width": width}}
        write_run(tmp_path / f"joint{width}", (1, 1, 0), 0, ((alone or 0) + 5, 40, None), *same)
        if alone:
            write_run(tmp_path / f"mask{width}", (1, 0, 0), 0, (alone, None, None), *same)
    result, settings = compared(tmp_path)
    for width in (96, 192):
        gain = settings[f"joint{width}"]["gains"]["mask/iou"]
        assert (gain["difference"], gain["against"]) == (5, f"mask{width}")
    assert settings["joint384"]["gains"] == {}
    assert "training are left out for joint384," in result["notes"][0]
    assert "mask/iou divided by 70.00 (mask192)" in result["objective"]


@pytest.mark.parametrize("drawn", [{}, {"sampling_id": "crops"}])
def test_there_is_no_gain_against_a_run_that_may_have_drawn_other_samples(compared, runs, drawn):
    for path in runs.glob("100-*/config.yaml" if drawn else "*/config.yaml"):
        config = yaml.safe_load(path.read_text())
        config["provenance"] = {"overrides": config["provenance"]["overrides"], **drawn}
        path.write_text(yaml.safe_dump(config))
    assert "mask/iou" not in compared(runs)[1]["weights 1:1:1"]["gains"]


def test_a_setting_that_lost_seeds_does_not_win_on_its_survivor(compared, runs):
    for seed in (0, 1):
        write_run(runs / f"lucky-{seed}", (9, 1, 1), seed, (99, 99, 99))
    assert compared(runs)[0]["winner"]["setting"] == "weights 9:1:1"
    (runs / "lucky-1" / "metrics.json").unlink()
    result, settings = compared(runs)
    assert result["winner"]["setting"] == "weights 1:1:1"
    assert not settings["weights 9:1:1"]["pareto"]
    assert "9:1:1" not in " ".join(result["findings"])
    assert result["notes"][0].startswith("Seeds are missing from weights 9:1:1.")


def test_a_refit_neither_leads_nor_is_on_the_front(compared, runs):
    refit = write_run(runs / "all", (1, 1, 1), 0, (99, 99, 99), {"refit": "true"}, {"refit": True})
    assert sum(setting["pareto"] for setting in compared(runs)[1].values()) == 2
    result, _ = compared(refit, runs / "111-0", runs / "100-0")
    assert result["findings"][0].startswith("Change IoU on val: 111-0 leads 100-0")


@pytest.mark.parametrize(
    ("limits", "is_noted"),
    [({"max_time": "00:00:20:00"}, False), ({"max_time": "00:00:20:00", "max_epochs": 6}, True)],
)
def test_unequal_steps_are_noted_unless_time_is_equal(compared, tmp_path, limits, is_noted):
    for name, steps in (("a", 900), ("b", 400)):
        write_run(tmp_path / name, (1, 1, 1), 0, (1, 2, 3), {}, {"trainer": limits}, steps=steps)
    assert ("from 400 (b) to 900 (a)" in " ".join(compared(tmp_path)[0]["notes"])) == is_noted


def test_every_table_says_which_rows_started_at_random(cli, compared, tmp_path):
    pretrained, runs = {"encoder": {"pretrained": True}}, tmp_path / "runs"
    configs = {
        "pretrained weights": {"model": {"architecture": "joint", **pretrained}},
        "X3D-L": {"model": {"architecture": "change3d", "weights": None, **pretrained}},
        "best.pt": {"model": {"architecture": "changeformer", "weights": "a/best.pt"}},
        "an earlier run": {"model": {"architecture": "change3d"}, "init_from": "a"},
        "random weights": {"model": {"architecture": "change3d", "weights": None}},
        None: {"model": {"architecture": "own"}},
    }
    for name, config in zip("abcdef", configs.values(), strict=True):
        write_run(runs / name, (1, 0, 0), 0, (50, None, None), extra=config)
    _, settings = compared(runs, "--out", tmp_path / "out")
    assert [settings[name]["start"] for name in "abcdef"] == list(configs)
    written = {path.suffix: path.read_text() for path in (tmp_path / "out").glob("comparison.*")}
    assert "| e | random weights |" in written[".md"]
    assert "e & random weights &" in written[".tex"]
    assert "random weights" in written[".html"]
    assert list(csv.DictReader(written[".csv"].splitlines()))[4]["start"] == "random weights"
    assert "Started from" not in cli("compare", runs / "a", runs / "b")


def test_seeds_with_other_caches_are_one_setting(compared, tmp_path):
    for seed in (0, 1):
        write_run(tmp_path / str(seed), (1, 1, 1), seed, (1, 2, 3), {}, {"cache": {"root": seed}})
    assert [setting["seeds"] for setting in compared(tmp_path)[1].values()] == [[0, 1]]


def test_the_seed_of_the_data_is_not_named_as_the_run_s(compared, tmp_path):
    for seed in (0, 1):
        for drawn in (0, 1):
            same = {"data.seed": str(drawn)}, {"data": {"seed": drawn}}
            write_run(tmp_path / f"{drawn}{seed}", (1, 1, 1), seed, (1, 2, 3), *same)
    assert list(compared(tmp_path)[1]) == ["data.seed=0", "data.seed=1"]


def test_a_further_loss_names_its_settings_and_own_scores_are_shown(cli, compared, tmp_path):
    for weight, seed in ((1, 0), (1, 1), (2, 0), (2, 1)):
        further = {"loss": {"weights": dict.fromkeys(KEYS, 1) | {"edge": weight}}}
        overrides, scores = {"loss.weights.edge": str(weight)}, (60 - weight, 2, 3)
        run = write_run(tmp_path / f"{weight}{seed}", (1, 1, 1), seed, scores, overrides, further)
        summary = json.loads((run / "metrics.json").read_text())
        summary["metrics"]["edge/f1"] = 40 * weight + 2 * seed
        (run / "metrics.json").write_text(json.dumps(summary))
    result, settings = compared(tmp_path)
    assert settings["weights.edge=2"]["metrics"]["edge/f1"]["mean"] == 81
    assert result["winner"]["setting"] == "weights.edge=1"
    own = cli("compare", tmp_path).partition("own scores")[2]
    assert all(cell in own for cell in ("edge/f1", "41.00 ± 1.41", "81.00 ± 1.41"))


def test_other_validation_pairs_choose_nothing_and_say_so(compared, tmp_path):
    for name in "ab":
        run = write_run(tmp_path / name, (1, 1, 1), 0, (1, 2, 3), split_id=name)
        write_scores(run / "evaluations" / "test", (1, 2, 3), "test")
    result, _ = compared(tmp_path, "--split", "test")
    assert result["winner"] is None
    assert "validated on different pairs" in result["notes"][1]


def test_labels_must_agree_on_the_tasks_that_rows_share(cli, compared, tmp_path):
    labels = {"a": {"mask": "m", "qa": "q"}, "b": {"mask": "m"}, "c": {"qa": "other"}, "old": {}}
    a, b, c, old = (write_scores(tmp_path / n, (1, 2, 3), label_ids=labels[n]) for n in labels)
    assert len(compared(a, b, old)[1]) == 3
    assert len(compared(b, c)[1]) == 2
    assert "qa labels other" in cli("compare", a, b, c, status=2)


def test_scores_of_files_compare_by_their_truth_and_not_by_their_paths(cli, compared, tmp_path):
    def score(name, said, truth):
        for path, answer in ((tmp_path / f"{said}.json", said), (tmp_path / "truth.json", truth)):
            path.write_text(json.dumps({"1": answer}))
        cli("score", "answers", tmp_path / f"{said}.json", path, "--out", tmp_path / name)
        return tmp_path / name

    right, wrong, other = score("a", "yes", "yes"), score("b", "no", "yes"), score("c", "yes", "no")
    assert "a leads b by 100.00" in compared(right, wrong)[0]["findings"][0]
    assert "different pairs or labels" in cli("compare", right, other, status=2)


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
    assert settings["baseline: rules"]["parameters"] is None
    assert settings["weights 1:1:1"]["pareto"]
    assert "With one seed" not in " ".join(result["findings"])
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
    assert "| weights 1:1:1 | 3 | 60.00 ± 1.00 | **40.00 ± 1.00** | 72.00 ± 1.00 |" in markdown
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


def test_seeds_that_all_tie_have_no_interval():
    assert Gap.between(Spread((0, 0)), Spread((0, 0))).is_clear is None


def test_the_pareto_front_keeps_ties_and_drops_the_beaten():
    assert pareto_front([(1, 3), (2, 2), (2, 1), (3, 0), (1, 3), (0, 0)]) == [0, 1, 3, 4]
