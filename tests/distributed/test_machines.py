"""What is decided from a machine's GPUs, cores and memory, each of which is faked here."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import yaml
from torch import distributed as dist

from changewise.cli import doctor, main
from changewise.config.catalogue import flatten
from changewise.data_modules.sampling import loaders
from changewise.data_modules.sampling.steps import TrainingSteps
from changewise.distributed import gpus, ranks
from changewise.distributed.config import HardwareConfig
from changewise.errors import ChangewiseError
from changewise.models.base import ChangeModel
from changewise.sweeps import local

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="fakes Linux's programs")

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020)."
MISSION = "experiment=joint_cd_cc_qa"
MASK_ONLY = ["loss.weights={caption:0,qa:0}", "trainer.max_steps=1"]


def raising(error):
    def action(*_, **__):
        raise error

    return action


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Installs an nvidia-smi, whose driver torch cannot use."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", raising(RuntimeError(OLD_DRIVER)))

    def driver(count=8, mib=81559, says=None, status=0):
        rows = (f"{i}, GPU-{i}abc, NVIDIA H100, {mib}, 535.104.05" for i in range(count))
        text = says or "\n".join(rows)
        (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\necho "{text}"\nexit {status}\n')
        (tmp_path / "nvidia-smi").chmod(0o755)
        gpus._ask_driver.cache_clear()

    yield driver
    gpus._ask_driver.cache_clear()


@pytest.fixture
def printed(cli):
    return lambda *words: dict(flatten(yaml.safe_load(cli("train", *words, "--cfg", "job"))))


def test_the_joint_experiment_takes_every_gpu_with_the_same_steps(driver, printed):
    driver(8)
    found = printed(MISSION, "data.root=jl1")
    expected = {
        "recipe": "gpu", "data.name": "jl1", "model.encoder.name": "facebook/dinov2-base",
        "trainer.devices": "auto", "trainer.global_batch": 32, "trainer.max_epochs": 40,
        "optimizer.lr.llm": 2e-4, "data.augment.crop_steps": 0,
    }  # fmt: skip
    assert {key: found[key] for key in expected} == expected
    driver(1, mib=15360)
    assert printed(MISSION, "data.root=jl1") == found


@pytest.mark.parametrize(
    ("word", "recipe", "devices", "others"),
    [
        ("model=large", "gpu", "auto", {"model.encoder.name": "facebook/dinov2-large"}),
        ("trainer=auto", "gpu", 1, {}),
        ("trainer.devices=2", "gpu", 2, {}),
        ("trainer.accumulate_grad_batches=4", "gpu", "auto", {"trainer.global_batch": None}),
        ("experiment=levir_cc", "gpu", "auto", {"trainer.global_batch": 64}),
        ("trainer.accelerator=cpu", "laptop", 1, {"model.width": 192}),
        ("data=generated", "laptop", 1, {"model.width": 192, "trainer.max_epochs": 4}),
        ("recipe=laptop", "laptop", 1, {"trainer.global_batch": None}),
    ],
)
def test_what_the_user_names_wins(driver, printed, word, recipe, devices, others):
    driver()
    found, expected = printed(word), {"recipe": recipe, "trainer.devices": devices, **others}
    assert {key: found[key] for key in expected} == expected


def test_the_recipe_has_no_clock_and_passes_over_other_models(driver, printed):
    driver()
    assert printed(MISSION)["trainer.max_time"] is None
    assert [printed(x)["recipe"] for x in ("model=small", "init_from=earlier")] == ["laptop"] * 2


def test_small_or_hidden_gpus_get_no_recipe(driver, printed, monkeypatch):
    driver(mib=12288)
    assert printed(MISSION)["recipe"] == "laptop"
    driver()
    for visible, count in (("", 0), ("-1", 0), ("1,7", 2), ("GPU-3a", 1)):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert len(gpus.cards()) == count


def test_sweeps_and_resumed_runs_do_not_follow_the_machine(driver, cli, finished_run):
    commands = (["-m", MISSION], [f"resume={finished_run}"])
    driver(0)
    without = [cli("train", *words, "--cfg", "job") for words in commands]
    driver(8)
    assert [cli("train", *words, "--cfg", "job") for words in commands] == without


def test_gpus_that_torch_cannot_use_stop_a_job_that_wants_them(driver, cli, finished_run):
    driver()
    for words in (["train", MISSION], ["evaluate", finished_run, "trainer=ddp"]):
        message = cli(*words, status=2)
        assert all(x in message for x in ("535.104.05 shows 8 GPUs", OLD_DRIVER, "accelerator=cpu"))
    with pytest.raises(ChangewiseError, match="too old"):
        local.check_gpus([{"accelerator": "auto", "devices": 1}], parallel=8)


def test_a_run_that_passes_gpus_over_says_so(driver, cli, quick, tmp_path):
    driver(says="Failed to initialize NVML: Driver/library version mismatch", status=18)
    cli("train", *quick, *MASK_ONLY, "trainer.accelerator=auto", f"run_dir={tmp_path / 'run'}")
    assert all(x in cli.printed.err for x in ("runs on the CPU", "version mismatch", OLD_DRIVER))
    assert "2 pairs a step (recipe=laptop)" in cli.printed.err


def test_with_no_gpu_only_a_job_that_asked_for_one_stops(driver, monkeypatch):
    driver(says="No devices were found", status=6)
    gpus.check("auto", wants_several=True)
    with pytest.raises(ChangewiseError, match=r"accelerator=cuda asks.*too old"):
        gpus.check("cuda", wants_several=False)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    gpus.check("cpu", wants_several=True)
    with pytest.raises(ChangewiseError, match="Slurm gave"):
        gpus.check("auto", wants_several=False)


def fake_cuda(monkeypatch, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def test_a_card_that_torch_was_not_built_for_is_refused(monkeypatch):
    built = ["sm_75", "sm_86", "sm_90a", "compute_90"]
    fake_cuda(monkeypatch, is_available=True, device_count=1, get_arch_list=built)
    for capability in ((7, 5), (8, 9), (12, 0)):
        fake_cuda(monkeypatch, get_device_capability=capability)
        gpus.check("auto", wants_several=False)
    for capability in ((7, 0), (8, 0)):
        fake_cuda(monkeypatch, get_device_capability=capability, get_device_name="card")
        with pytest.raises(ChangewiseError, match="no kernels for the card"):
            gpus.check("auto", wants_several=False)


def test_only_training_takes_fp16_and_only_on_tensor_cores_without_bf16(configure, monkeypatch):
    trainer = configure().trainer
    scoring = HardwareConfig.parse(trainer.model_dump(include=set(HardwareConfig.model_fields)))
    for major, expected in ((6, ["fp32"] * 2), (7, ["fp16", "fp32"]), (8, ["bf16"] * 2)):
        answers = {"get_device_capability": (major, 0), "is_bf16_supported": major > 7}
        fake_cuda(monkeypatch, is_available=True, **answers)
        assert [x.hardware().precision for x in (trainer, scoring)] == expected


@pytest.mark.parametrize(
    ("place", "words", "expected"),
    [
        ("to_hardware", [], "trainer=fsdp"),
        ("forward", [], "Set data.batch_size=1; trainer.global_batch=2 keeps"),
        ("forward", ["data.batch_size=1"], "trainer.gradient_checkpointing=true"),
        ("validation", ["trainer.max_steps=0"], "Lower data.eval_batch_size"),
    ],
)
def test_running_out_of_memory_names_the_key(
    cli, quick, monkeypatch, tmp_path, place, words, expected
):
    full = raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."))
    if place == "validation":
        monkeypatch.setattr("changewise.evaluation.predict.Predictor.step", full)
    elif place == "forward":  # which the CPU's own allocator refuses
        monkeypatch.setattr(ChangeModel, place, lambda *_, **__: torch.empty(2**60))
    else:
        monkeypatch.setattr(ChangeModel, place, full)
    assert expected in cli("train", *quick, *MASK_ONLY, *words, f"run_dir={tmp_path}", status=2)
    assert not any(tmp_path.iterdir()), "the command can be typed again with that key"


def test_evaluation_names_its_own_batch(cli, finished_run, monkeypatch, tmp_path):
    full = raising(torch.OutOfMemoryError("CUDA out of memory."))
    monkeypatch.setattr("changewise.evaluation.held_out.evaluate", full)
    assert "data.eval_batch_size" in cli("evaluate", finished_run, f"out={tmp_path}", status=2)


@pytest.mark.parametrize(
    ("own_cores", "slurm_cores", "shared", "workers"),
    [(8, 32, 2**36, 7), (32, 32, 2**36, 7), (24, None, 2**36, 5), (32, None, 2**26, 0)],
    ids=["srun binds each task", "srun binds none", "no Slurm", "Docker's shared memory"],
)
def test_four_ranks_share_a_node_s_cores_once(
    configure, monkeypatch, own_cores, slurm_cores, shared, workers
):
    fake_cuda(monkeypatch, is_initialized=True, device_count=4)
    monkeypatch.setattr(ranks, "count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(own_cores))
    monkeypatch.setattr(loaders.shutil, "disk_usage", lambda _: SimpleNamespace(free=shared))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    if slurm_cores:
        monkeypatch.setenv("SLURM_CPUS_ON_NODE", str(slurm_cores))
    assert loaders.evaluation_loader([], configure().data).num_workers == workers


def test_a_worker_ends_when_told_even_if_a_fork_server_is_its_parent(configure, monkeypatch):
    start = loaders.evaluation_loader([], configure().data).worker_init_fn
    monkeypatch.setattr(os, "getppid", lambda: 1)
    context = multiprocessing.get_context("fork")
    ready = context.Event()
    worker = context.Process(target=lambda: (start(0), ready.set(), time.sleep(60)))
    worker.start()
    assert ready.wait(30)
    worker.terminate()
    worker.join(10)
    status = worker.exitcode
    worker.kill()
    assert status == 0


def test_ranks_outwait_a_download_that_takes_longer_than_their_time_limit(tmp_path):
    def rank(number):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=number, world_size=2)
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.1))
        ranks.leader_first(lambda: time.sleep(0.3) or (tmp_path / str(number)).touch())
        assert (tmp_path / "1").exists(), "the leader also waits for another node's download"

    both = [multiprocessing.get_context("fork").Process(target=rank, args=[i]) for i in (0, 1)]
    for process in both:
        process.start()
    for process in both:
        process.join(60)
    assert [process.exitcode for process in both] == [0, 0]


def test_a_run_does_not_end_by_copying_its_model_to_the_host(cli, quick, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.nn.Module, "cpu", raising(AssertionError("copied")))
    cli("train", *quick, *MASK_ONLY, f"run_dir={tmp_path}")


def test_a_trial_run_leaves_out_a_cold_step_and_sees_a_slow_loader(
    cli, quick, monkeypatch, tmp_path
):
    """Two workers fetch all of the trial's steps while the first one trains."""
    clock, main_process = [0.0], os.getpid()
    watch = SimpleNamespace(monotonic=lambda: clock[0])
    monkeypatch.setattr("changewise.training.trial_run.time", watch)
    forward, load, costs = ChangeModel.forward, TrainingSteps.__getitem__, iter([100, 1, 1])

    def slow_forward(model, *dates, **labels):
        clock[0] += next(costs) if model.training else 0
        return forward(model, *dates, **labels)

    def slow_load(steps, step):
        clock[0] += 8 * (os.getpid() == main_process)
        return load(steps, step)

    monkeypatch.setattr(ChangeModel, "forward", slow_forward)
    monkeypatch.setattr(TrainingSteps, "__getitem__", slow_load)
    words = [*MASK_ONLY, "data.num_workers=2", f"run_dir={tmp_path / 'run'}", "--trial-run"]
    found = json.loads(cli("train", *quick, *words, "--json"))
    # Two pairs take 1 second to train, and 8 seconds to load in each of two workers.
    assert (found["training_pairs_per_second"], found["data_wait_share"]) == (0.5, 0.75)


def test_the_doctor_times_what_it_can_and_says_why_not_the_rest(driver, cli, capsys, monkeypatch):
    run = subprocess.run

    def in_this_process(command, **options):
        if command[0] != sys.executable:
            return run(command, **options)
        assert options["env"]["HF_HUB_OFFLINE"] == "1"
        status = main([*command[3:], "model.caption.max_tokens=4", "model.qa.max_tokens=4"])
        return subprocess.CompletedProcess(command, status, *capsys.readouterr())

    driver()
    monkeypatch.setattr(subprocess, "run", in_this_process)
    monkeypatch.setattr(doctor, "_SIDE", 32)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    found = json.loads(cli("doctor", "--json"))
    assert (found["driver"], found["accelerator"], found["gpus"]) == ("535.104.05", "cpu", [])
    assert OLD_DRIVER in found["problem"]
    tiny, small, base = (found["presets"][name] for name in ("tiny", "small", "base"))
    assert tiny["warm"]
    assert 0 < tiny["training_pairs_per_second"] < tiny["loader_pairs_per_second"]
    assert "model=small --fetch" in small["skipped"]
    assert "needs a GPU" in base["skipped"]
    monkeypatch.setattr(doctor, "_time", lambda name, *_: found["presets"][name])
    assert f"tiny   {tiny['training_pairs_per_second']} pairs a second" in cli("doctor")
