import pytest
import yaml

from changewise.config.catalogue import choices
from changewise.config.overrides import split_overrides
from changewise.config.schema import RunConfig
from changewise.sweeps.axes import parse_axes
from changewise.sweeps.plan import Plan
from changewise.sweeps.reuse import DataIds, Folders


def plan(*words, config_dir=None):
    return Plan(split_overrides(["data=generated", *words]), config_dir)


def weights(trials):
    return [tuple(trial.config["loss"]["weights"].values()) for trial in trials]


@pytest.mark.parametrize("name", choices("sweep"))
def test_every_shipped_sweep_makes_valid_configs(name):
    ranges = ["loss.weights.qa=1", "loss.weights.caption=2"] * ("search" in name)
    trials = plan(f"sweep={name}", "seed=0", *ranges).grid()
    assert len(trials) >= 4
    for trial in trials:
        assert RunConfig.from_plain(trial.config).trainer.max_time is None


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("seed", "range(1,4)", ["1", "2", "3"]),
        ("seed", "choice(2,1,2)", ["2", "1"]),
        ("optimizer.betas", "[0.9,0.99]", ["[0.9,0.99]"]),
        ("optimizer.betas", "[0.9,0.99],[0.8,0.9]", ["[0.9,0.99]", "[0.8,0.9]"]),
        ("trainer.max_time", "00:00:01:00,00:00:02:00", [r"00\:00\:01\:00", r"00\:00\:02\:00"]),
        ("model", "glob(fc_*)", ["fc_siam_diff", "fc_siam_diff_tiny"]),
        ("data.root", "/données/l'été,2024", ["/données/l'été", "2024"]),
        ("data.root", "'a,b'", ["'a,b'"]),
        ("model.qa.context", "Floods, not clouds", ["Floods, not clouds"]),
    ],
)
def test_values_are_listed_as_in_hydra(key, text, values):
    assert parse_axes({key: text}) == {key: values}


def test_a_folder_with_a_comma_in_its_name_is_one_value(tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    assert parse_axes({"data.root": str(folder)}) == {"data.root": [str(folder)]}


def test_a_trial_is_known_by_its_config_and_not_by_the_command(tmp_path):
    first = plan("seed=0,1", f"run_dir={tmp_path}").grid()
    for trial in first:
        trial.write_config()
    words = ["loss.dice=1,2", "seed=1", "logger=wandb", "data.num_workers=3", "cache.max_gb=1"]
    words += ["logger.tensorboard=true", "+logger.own._target_=own.Logger"]
    words += ["cache.root=elsewhere", "trainer.checkpoint_minutes=1", "trainer.log_every_n_steps=1"]
    words += [f"data.root={first[0].config['data']['root']}//"]
    same, other = map(
        Folders(tmp_path, DataIds()).assign, plan(*words, f"run_dir={tmp_path}").grid()
    )
    assert same.folder == first[1].folder
    assert not other.folder.exists()

    same.write_config()
    stored = yaml.safe_load((same.folder / "config.yaml").read_text())
    assert stored["data"]["num_workers"] == 3
    assert stored["logger"]["wandb"]["group"] == tmp_path.name
    assert stored["logger"]["own"] == {"_target_": "own.Logger"}


def test_a_callback_and_each_of_its_arguments_make_another_trial():
    callback = "+callbacks.x._target_=own.Callback"
    trials = [*plan().grid(), *plan(callback, "+callbacks.x.images=1,2").grid()]
    assert len({trial.identity for trial in trials}) == 3


def test_a_further_loss_counts_in_the_ratio_and_is_off_for_a_task_alone(tmp_path, monkeypatch):
    (tmp_path / "changewise_edged.py").write_text(
        "from changewise.models.architectures.joint import Config, Model"
    )
    monkeypatch.syspath_prepend(tmp_path)
    words = ["model=tiny", "model.architecture=edged", "sweep.single_task=true"]
    trials = plan(*words, "loss.weights.qa=0", "+loss.weights.edge=0.5,2").grid()
    assert weights(trials) == [(1, 0, 0, 0), (0, 1, 0, 0), (1, 1, 0, 0.5), (1, 1, 0, 2)]


def test_the_default_folder_survives_more_values_but_not_other_data():
    folder = plan("loss.dice=1,2").folder
    assert plan("loss.dice=1,2,3", "seed=0,1").folder == folder
    assert plan("loss.dice=1,2", "logger=wandb", "data.num_workers=2").folder == folder
    assert plan("data.root=here/").folder == plan("data.root=./here").folder
    assert plan("loss.dice=1,2", "data.size=64").folder != folder


def test_the_default_folder_follows_the_images_and_not_their_path(write_pairs, tmp_path):
    one, moved, other = (
        plan("data=folder", f"data.root={write_pairs(tmp_path / name, seed=seed)}").folder
        for name, seed in (("a/set", 0), ("renamed", 0), ("b/set", 1))
    )
    assert one == moved != other


def test_a_typed_grid_of_weights_replaces_the_preset_s_and_keeps_the_single_tasks(caplog):
    words = ["loss.weights.mask=0,1,2", "loss.weights.caption=0,1,2", "loss.weights.qa=0"]
    found = weights(plan("sweep=loss_weights", "seed=0", *words).grid())
    assert sorted(found) == [(0, 1, 0), (1, 0, 0), (1, 1, 0), (1, 2, 0), (2, 1, 0)]
    assert "replace all 5 lines of sweep.settings" in caplog.text
    assert len(plan(*words).grid()) == 8


def test_tasks_alone_and_together_keep_the_schedule_that_was_set():
    trials = plan("sweep.single_task=true", "seed=0", "data.augment.crop_steps=5").grid()
    assert [trial.config["data"]["augment"]["crop_steps"] for trial in trials] == [5] * 4


def test_no_clock_gives_trials_unequal_steps_unless_it_is_asked_for():
    def clocks(*words):
        return {RunConfig.from_plain(t.config).trainer.max_time for t in plan(*words).grid()}

    assert clocks("loss.dice=1,2") == {None}
    assert clocks("loss.dice=1,2", "data.budget.minutes=3") == {"00:00:03:00"}


def test_each_architecture_trial_changes_one_part():
    models = [trial.config["model"] for trial in plan("sweep=architecture", "seed=0").grid()]
    changed = [[key for key in model if model[key] != models[0][key]] for model in models]
    assert changed == [[], ["encoder"], ["encoder"], ["layout_tokens"], ["detail"]]


def test_baselines_take_a_typed_time_for_their_steps_and_only_the_keys_they_have():
    words = ["model=tiny,fc_siam_diff", "trainer.max_time=00:00:01:00", "model.qa.max_tokens=6"]
    trials = plan("sweep=baselines", *words).grid()
    assert [trial.config["seed"] for trial in trials] == [0, 0, 1, 1, 2, 2]
    assert {trial.config["trainer"]["max_steps"] for trial in trials} == {None}
    assert ["model.qa.max_tokens" in trial.overrides for trial in trials[:2]] == [True, False]


def test_each_model_can_have_keys_of_its_own():
    lines = 'sweep.settings=["model=tiny model.width=96","model=fc_siam_diff"]'
    trials = plan("sweep=baselines", "seed=0", lines).grid()
    assert [trial.config["model"]["width"] for trial in trials] == [96, 16]


def test_a_search_is_listed_without_training(cli):
    words = ["data=generated", "sweep=loss_search", "seed=0", "model.width=int(interval(32,64))"]
    printed = yaml.safe_load(cli("train", *words, "--cfg", "job"))
    assert printed["search"]["model.width"] == {"low": 32, "high": 64, "log": False}
    assert len(printed["trials"]) == 3


def test_the_keys_of_hydra_s_optuna_sweeper_ask_for_a_search(cli):
    def sweep(*words):
        words = "-m", "data=generated", "hydra/sweeper=optuna", "loss.dice=interval(0,2)", *words
        printed = yaml.safe_load(cli("train", *words, "--cfg", "job"))
        return printed["sweep"]["search"], printed["sweep"]["parallel"], list(printed["search"])

    assert sweep() == (20, None, ["loss.dice"])
    assert sweep("hydra.sweeper.n_trials=12", "hydra.sweeper.n_jobs=3") == (12, 3, ["loss.dice"])


def test_a_sweep_of_one_s_own_is_one_file(tmp_path, cli):
    (tmp_path / "sweep").mkdir()
    lines = "settings: [model.detail=null, 'model.width=32,64']\noverrides: [data=generated]"
    (tmp_path / "sweep" / "mine.yaml").write_text(lines)
    printed = yaml.safe_load(cli("train", "sweep=mine", "--config-dir", tmp_path, "--cfg", "job"))
    names = [name.rpartition("-")[0] for name in printed["trials"]]
    assert names == ["detail_null", "width_32", "width_64"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["sweep=loss_weight"], "Did you mean loss_weights?"),
        (["sweep.paralel=2"], "Did you mean sweep.parallel?"),
        (["sweep.parallel=0"], "sweep.parallel=0 is not valid"),
        (["model=tiny,tyny"], "Did you mean tiny?"),
        (["loss.dyce=1,2"], "Did you mean loss.dice?"),
        (["loss.dice=interval(0,1)"], "sweep.search=N"),
        (["loss.dice=tag(log,interval(0,1))"], "above 0"),
        (["seed=range(0,1000000000)"], "the limit is 2,000"),
        (["model=tiny,fc_siam_diff", "model.width=96"], "architectures: fc_siam_diff, joint"),
        (["sweep.search=2", "data.val_fraction=0.1,0.2"], "changes what validation scores"),
        (["sweep.search=2", "model.width=interval(32,64)"], "model.width=int(interval(A,B))"),
        (["sweep.search=2", "loss.dice=1,2", "trainer.precision=fp99"], "fp99 is not valid"),
        (["loss.weights.qa=-1,-2"], "loss.weights.qa=-1 is not valid"),
        (["data.synthetic.ratio=7,8"], "data.synthetic.ratio=7 is not valid"),
        (["hydra/sweeper=optuna", "hydra.sweeper.direction=minimize"], "maximises the objective"),
        (["sweep.settings=['a=\"b']"], "Cannot read sweep.settings"),
        (["loss.weights=1,2"], "loss.weights is a section"),
        (["model=fc_siam_diff", "loss.weights.mask=0", "seed=0,1"], "Every head is turned off"),
        (["resume=somewhere"], "same command again"),
        (["hydra.sweep.dir=here"], "Use run_dir"),
        (["hydra/launcher=slurm"], "submitit_slurm"),
        (["hydra.launcher.partition=gpu"], "needs a launcher"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(sweep, words, expected):
    assert expected in sweep(*words, status=2)
    assert not sweep.folder.exists()
