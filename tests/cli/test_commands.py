import json
import shlex
import shutil

import hydra
import pytest
import torch
import yaml
from huggingface_hub.errors import LocalEntryNotFoundError
from hypothesis import given
from hypothesis import strategies as st

from changewise.config.catalogue import GROUPS, choices
from changewise.config.composition import compose
from changewise.models import pretrained

DESIGNED_SCORES = {
    "mask/f1", "mask/iou", "mask/precision", "mask/recall", "mask/miou", "caption/bleu4",
    "caption/rouge_l", "caption/cider_d", "caption/meteor", "qa/accuracy", "qa/accuracy_majority",
    "qa/accuracy_shuffled", "qa/rouge_l", "qa/cider_d", "qa/cider_d_shuffled",
}  # fmt: skip

CROP = "albumentations.RandomCrop"
SWA = "pytorch_lightning.callbacks.StochasticWeightAveraging"


@pytest.mark.parametrize(
    ("group", "choice"), [(g, c) for g in GROUPS if g != "sweep" for c in choices(g)]
)
def test_every_shipped_config_is_valid(configure, group, choice):
    needed = ["data.root=somewhere", *["data.reader=oscd"] * (choice == "custom")]
    assert configure(f"{group}={choice}", *needed).model.tasks


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["trainer.max_step=3"], "Did you mean trainer.max_steps?"),
        (["max_steps=3"], "Did you mean trainer.max_steps?"),
        (["modle=tiny"], "Did you mean model?"),
        (["model=tyny"], "Did you mean tiny?"),
        (["+trainer.foo=1"], "trainer.foo is not a setting"),
        (["trainer.profiler=simple"], "takes a plus sign: +trainer.profiler=VALUE"),
        (["+trainer.fast_dev_rnu=true"], "Did you mean fast_dev_run?"),
        (["+trainer.profiler=simpel"], "Lightning refuses the keys under trainer"),
        (["+trainer.callbacks=[]"], "+callbacks.NAME._target_=CLASS"),
        (["+callbacks.mine.every=2"], "Name its class in _target_"),
        (["+callbacks.mine._target_=no.Such"], "callbacks.mine: Error locating target 'no.Such'"),
        (["+callbacks.mine._target_=builtins.dict"], "gives a dict. Name a Callback"),
        (["+logger.mine._target_=builtins.dict"], "gives a dict. Name a Logger"),
        (["+loss.weights.captoin=1"], "Did you mean caption?"),
        (["+optimizer.lr.haeds=1"], "Did you mean heads?"),
        (["optimizer.muon=[lm]"], "Did you mean llm?"),
        (["model.encoder.tune=full", "model.encoder.lora.dropout=0.1"], "need tune=lora"),
        (["data.augment.extra=[{_target_:albumentations.Transpose,p:1}]"], "p below 1"),
        (["trainer.strategy=ddp_spawn"], "Give ddp, fsdp, or one of Lightning's"),
        (["+trainer.val_check_interval=100"], "Lightning refuses this run"),
        (["+trainer.val_check_interval=1", "trainer.val_every_n_steps=2"], "both say when"),
        (["data.augment.extra={p:1}"], "Cannot merge"),
        (
            [f"data.augment.extra=[{{_target_:{CROP},height:99,width:99,p:0.99}}]"],
            "fails on train/",
        ),
        ([f"+callbacks.swa={{_target_:{SWA},swa_lrs:0.1}}"], "or EMAWeightAveraging"),
        (["resume=run/checkpoints/step=2.ckpt"], "set init_from="),
        (["model.encoder.text_depths=0"], "Error: model is not valid. qa.reader needs"),
        (["seed"], "Write key=value"),
        (["seed=1,2"], "several values"),
        (["data.batch_size=0"], "data.batch_size=0 is not valid"),
        (["loss.weights.qa=-1"], "loss.weights.qa=-1 is not valid"),
        (["loss.weights={mask:0,caption:0,qa:0}"], "Every head is turned off"),
        (["model.encoder.tune=half"], "'frozen', 'lora' or 'full'"),
        (["model.encoder.depths=9"], "keeps 4 blocks"),
        (["model.encoder.name=resnet18"], "Cannot load resnet18"),
        (["model.caption.heads=5"], "multiple of heads=5"),
        (["model=null"], "model=null is unknown"),
        (["optimizer.lr=fast"], "as in optimizer.lr.KEY=VALUE"),
        (["loss.weights=2"], "as in loss.weights.KEY=VALUE"),
        (["optimizer.lr=1e-3,1e-4", "-m"], "optimizer.lr is a section"),
        (["model=dino"], "DIR/model/dino.yaml, with --config-dir DIR"),
        (["data.reader=changewise_mine"], "Leave out the prefix: data.reader=mine"),
        (["data.reader=mine", "data.fold=3"], "+data.fold=VALUE"),
        (["optimizer=null"], "optimizer is a section"),
        (["~optimizer.lr.head"], "Did you mean optimizer.lr.heads?"),
        (["+foo=1"], "foo is not a setting"),
        (["model=tiny,small"], "add -m"),
        (["trainer.max_time=20"], "00:00:20:00"),
        (["resume=nowhere"], "nowhere is not a run folder"),
    ],
)
def test_a_mistake_gets_one_clear_message(cli, quick, tmp_path, words, expected):
    place = [] if "resume" in words[0] else [f"run_dir={tmp_path / 'run'}"]
    assert expected in cli("train", *quick, *words, *place, status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("data", ["jl1", "ombria", "auto"])
def test_a_missing_folder_never_falls_back(cli, tmp_path, data):
    message = cli("train", "model=tiny", f"data={data}", f"data.root={tmp_path / 'no'}", status=2)
    assert f"{tmp_path / 'no'} does not exist" in message


def test_a_model_that_cannot_be_downloaded_is_named(cli, quick, monkeypatch):
    def offline(*_, **__):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(pretrained, "snapshot_download", offline)
    message = cli("train", *quick, "model=small", status=2)
    assert "Cannot download the model facebook/dinov2-small" in message
    assert "model=tiny" in message


@given(st.text("ab 2024,=[]'~é日本/.", min_size=1).filter(lambda t: t[0] not in "'["))
def test_paths_are_taken_as_typed(path):
    assert compose({"data": "jl1", "data.root": path})["data"]["root"] == path


def test_given_classes_replace_a_dataset_s_and_may_have_any_name():
    given = {"data": "levir_mci", "data.labels": "{classes:{same:0,changed:255}}"}
    classes = compose(given | {"+data.labels.classes.新 道路": "3"})["data"]["labels"]["classes"]
    assert classes == {"same": 0, "changed": 255, "新 道路": 3}


def test_a_config_is_composed_within_another_hydra_application(configure, tmp_path):
    (tmp_path / "theirs.yaml").write_text("name: theirs")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert configure("seed=4").seed == 4
        assert hydra.compose("theirs").name == "theirs"


def test_a_folder_of_one_s_own_configs(cli, tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\ndefaults: [{override /model: tiny}]\nseed: 7\n"
    (tmp_path / "experiment" / "mine.yaml").write_text(text)
    config = yaml.safe_load(
        cli("train", "--config-dir", tmp_path, "experiment=mine", "--cfg", "job")
    )
    assert (config["seed"], config["model"]["qa"]["name"]) == (7, "llama")


def test_one_s_own_data_config_serves_the_other_commands_too(cli, finished_run, tmp_path):
    cli("data", "generate", "--out", tmp_path / "set", "--train", 4, "--test", 2, "--size", 32)
    (tmp_path / "data").mkdir()
    text = f"defaults: [jl1, _self_]\nroot: '{tmp_path / 'set'}'\nnotice: This is mine.\n"
    (tmp_path / "data" / "mine.yaml").write_text(text)
    mine = "data=mine", f"--config-dir={tmp_path}", "--json"
    checked = json.loads(cli("data", "check", tmp_path / "set", *mine, "--out", tmp_path / "check"))
    assert shlex.split(checked["train_command"])[2:4] == [mine[1], mine[0]]
    scored = json.loads(cli("evaluate", finished_run, *mine, f"out={tmp_path / 'scores'}"))
    assert (scored["pairs"], "This is mine." in " ".join(scored["notes"])) == (2, True)


def test_auto_data_says_when_it_stands_in_and_takes_jl1_when_there(
    cli, quick, tmp_path, monkeypatch
):
    monkeypatch.setenv("CHANGEWISE_DATA", str(tmp_path))
    words = [word for word in quick if word != "data=generated"]
    cli("train", *words, "trainer.max_steps=1", f"run_dir={tmp_path / 'run'}")
    files = [(tmp_path / "run" / name).read_text() for name in ("metrics.json", "report.html")]
    assert all("download" in text and "stand in" in text for text in [cli.printed.err, *files])
    cli("data", "generate", "--out", tmp_path / "jl1", "--train", 6, "--test", 2, "--size", 32)
    short = ["model=tiny", "trainer.max_steps=1", f"run_dir={tmp_path / 'second'}", "--json"]
    assert json.loads(cli("train", *short))["pairs"] == 1
    assert "data.fields." in cli.printed.err


def test_generated_scenes_come_with_a_command_that_a_shell_can_take(cli, tmp_path):
    out = tmp_path / "my scenes"
    printed = cli("data", "generate", "--out", out, "--train", 2, "--test", 1, "--size", 32)
    assert shlex.split(printed)[-3:] == ["train", "data=jl1", f"data.root={out}"]


def test_a_run_its_model_folder_and_training_give_the_same_scores(cli, finished_run, tmp_path):
    trained = json.loads((finished_run / "metrics.json").read_text())
    moved = shutil.copytree(finished_run / "model", tmp_path / "moved")
    for path, size in ((finished_run, 16), (moved, 1)):
        options = [
            "trainer.precision=fp32",
            f"data.eval_batch_size={size}",
            f"out={tmp_path / 'out'}",
        ]
        result = json.loads(cli("evaluate", path, "split=val", "--json", *options))
        assert result["metrics"] == trained["metrics"]
        assert result["metrics"].keys() >= DESIGNED_SCORES
        assert result["parameters"] == trained["parameters"] > 0


def test_evaluations_do_not_replace_each_other(cli, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    assert str(run / "evaluations" / "test" / "report.html") in cli(
        "evaluate", run, "trainer=ddp", "trainer.accelerator=cpu"
    )
    cli("evaluate", run, "evaluation.beams=2")
    cli("evaluate", run / "checkpoints" / "last.ckpt")
    results = [json.loads(path.read_text()) for path in run.glob("evaluations/*/metrics.json")]
    assert sorted((r["split"], r["beams"]) for r in results) == [
        ("test", 1),
        ("test", 1),
        ("test", 2),
    ]
    assert all(result["label_ids"].keys() == {"mask", "caption", "qa"} for result in results)
    assert (run / "metrics.json").read_text() == (finished_run / "metrics.json").read_text()


def test_evaluate_explains_what_it_cannot_open(cli, finished_run, tmp_path):
    assert "does not exist" in cli("evaluate", tmp_path / "no", status=2)
    assert "Give a run folder" in cli("evaluate", tmp_path, status=2)
    assert f"such as {finished_run}" in cli("evaluate", finished_run.parent, status=2)
    assert "only in: train" in cli("evaluate", finished_run, "split=tset", status=2)
    assert "own folder" in cli("evaluate", finished_run, f"out={finished_run}", status=2)
    assert "cannot be applied" in cli("evaluate", finished_run, "model=base", status=2)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_checkpoint_cannot_run_code(cli, tmp_path):
    torch.save({"format_version": 1, "x": Payload(str(tmp_path / "ran"))}, tmp_path / "bad.ckpt")
    assert "more than tensors" in cli("evaluate", tmp_path / "bad.ckpt", status=2)
    assert not (tmp_path / "ran").exists()
