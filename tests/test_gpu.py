"""What must hold at first contact with a GPU, each against the CPU.

`make gpu-check` runs this file on a bare image, so it imports little. With `--gpu-or-cpu` and no
GPU, the CPU stands in wherever it can, so that these tests do not go stale.
"""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

import changewise
from changewise.data_modules.generated.scene import make_scene
from changewise.storage.checkpoint import read_checkpoint
from changewise.storage.run_folder import read_history

pytestmark = pytest.mark.gpu

GPUS = torch.cuda.device_count() if torch.cuda.is_available() else 0
DEVICE = "cuda" if GPUS else "cpu"
only_on_a_gpu = pytest.mark.skipif(not GPUS, reason="needs a CUDA device")
#: The default model's kind of encoder, and no dropout, whose draws differ between devices.
MODEL = [
    "model.encoder.backend=transformers", "model.encoder.name=dinov2", "~model.encoder.options",
    "model.encoder.options={hidden_size:32,num_hidden_layers:4,num_attention_heads:2}",
    "model.encoder.lora_blocks=4", "model.caption.dropout=0",
]  # fmt: skip
#: With the weights held still, Adam's and Muon's moments record every step's gradient.
STILL = ["optimizer.lr={heads:0,adapters:0,backbones:0,llm:0,reader:0}", "evaluation.resamples=0"]


@pytest.fixture(scope="module", autouse=True)
def exact():
    """No TF32, and a first scale at which fp16 skips no step."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cudnn, "allow_tf32", False)
        patch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=256))
        yield


class Steps(pl.Callback):
    """Records each step's losses and gradient norm, and how far the weights have moved."""

    def on_train_start(self, trainer, module):
        self.values, self.first = [], flat(module.trained_parameters())

    def on_train_batch_end(self, trainer, module, *_):
        self.values.append({k: x for k, x in module.step_values.items() if "scale" not in k})
        self.moved = flat(module.trained_parameters()) - self.first


def flat(tensors):
    return torch.cat([x.detach().flatten().cpu() for x in tensors])


@pytest.fixture(scope="module")
def fit(quick):
    def fit(device, precision, *words, steps=None):
        config, steps = changewise.compose([*quick, *MODEL, *words]), steps or Steps()
        plugins = [pl.plugins.MixedPrecision(precision, device)] if "mixed" in precision else []
        trainer = pl.Trainer(
            accelerator=device, devices=1, plugins=plugins, max_steps=3, limit_val_batches=0,
            callbacks=[steps], logger=False, enable_checkpointing=False, enable_progress_bar=False,
            enable_model_summary=False,
        )  # fmt: skip
        data = changewise.DataModule(config)
        trainer.fit(changewise.TrainingModule(config, data), datamodule=data)
        return steps

    return fit


@pytest.fixture(scope="module")
def on_the_cpu(fit):
    return fit("cpu", "32-true")


def assert_same_steps(found, expected, tolerance):
    for row, expected_row in zip(found.values, expected.values, strict=True):
        assert {"train/mask", "train/caption", "train/qa", "train/grad_norm"} <= row.keys()
        assert row == pytest.approx(expected_row, rel=tolerance)
    assert torch.cosine_similarity(found.moved, expected.moved, dim=0) > 1 - 2 * tolerance


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("32-true", 0.005), ("bf16-mixed", 0.1), ("16-mixed", 0.05)]
)
def test_steps_follow_the_cpu_s(fit, on_the_cpu, precision, tolerance):
    if GPUS and precision == "bf16-mixed" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no bf16")
    assert_same_steps(fit(DEVICE, precision), on_the_cpu, tolerance)


@only_on_a_gpu
def test_compiled_steps_follow_the_cpu_s(fit, on_the_cpu):
    precision = "16-mixed" if torch.cuda.get_device_capability() < (8, 0) else "bf16-mixed"
    counters = torch._dynamo.utils.counters
    counters.clear()
    assert_same_steps(fit(DEVICE, precision, "trainer.compile=true"), on_the_cpu, 0.1)
    assert counters["stats"]["unique_graphs"]
    assert not counters["graph_break"]


@only_on_a_gpu
def test_no_pass_after_the_first_waits_for_the_host(fit):
    class Strict(Steps):
        def on_train_batch_start(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step else "default")

        def on_after_backward(self, *_):
            torch.cuda.set_sync_debug_mode("default")

    try:
        assert len(fit(DEVICE, "32-true", steps=Strict()).values) == 3
    finally:
        torch.cuda.set_sync_debug_mode("default")


def moments(run):
    (optimizer,) = read_checkpoint(run / "checkpoints" / "last.ckpt")["optimizer_states"]
    return flat(state["exp_avg"] for _, state in sorted(optimizer["state"].items()))


def assert_same_gradients(run, other, tolerance):
    expected = moments(other)
    assert (moments(run) - expected).norm() < tolerance * expected.norm()


@pytest.fixture(scope="module")
def still(quick):
    return ["train", *quick, *MODEL, *STILL, "trainer.global_batch=2", "trainer.val_pairs=1"]


@pytest.fixture(scope="module")
def cpu_run(still, tmp_path_factory):
    from changewise.cli import main

    run = tmp_path_factory.mktemp("runs") / "cpu"
    assert main([*still, "trainer.max_steps=3", f"run_dir={run}"]) == 0
    return run


def test_a_run_resumes_on_a_gpu_and_on_the_cpu(cli, still, cpu_run, tmp_path):
    # Workers fork after CUDA has started, and their batches are pinned.
    on_gpu = [f"trainer.accelerator={DEVICE}", "data.num_workers=2"]
    cli(*still, *on_gpu, "trainer.max_steps=1", f"run_dir={tmp_path}")
    cli("train", f"resume={tmp_path}", "trainer.max_steps=2", "data.num_workers=0")
    cli("train", f"resume={tmp_path}", "trainer.max_steps=3", "trainer.accelerator=cpu")
    assert_same_gradients(tmp_path, cpu_run, 0.01)


def test_the_card_s_own_precision_trains_and_evaluates(cli, still, tmp_path):
    on_gpu = [f"trainer.accelerator={DEVICE}", "trainer.precision=auto"]
    cli(*still, *on_gpu, "trainer.max_steps=1", f"run_dir={tmp_path}")
    assert read_history(tmp_path / "log.csv")[-1]["train/grad_norm"] > 0
    found = json.loads(cli("evaluate", tmp_path, *on_gpu, "evaluation.beams=2", "--json"))
    assert found["pairs"] == 5
    assert not GPUS or torch.cuda.get_device_name() in found["hardware"]


def test_a_tiled_prediction_follows_the_cpu_s(cpu_run):
    dates = make_scene(0, "test", 0, 96).images()

    def predict(device, precision):
        model = changewise.load(cpu_run, device, precision)
        options = {"tile": 64, "probabilities": True, "decline": False}
        return model.predict(*dates, ["Where is the road?"], **options)

    expected, exact = predict("cpu", "fp32"), predict(DEVICE, "fp32")
    assert np.ptp(expected.probability) > 0.05
    np.testing.assert_allclose(exact.probability, expected.probability, atol=0.005)
    assert (exact.caption, exact.answers) == (expected.caption, expected.answers)
    np.testing.assert_allclose(predict(DEVICE, "auto").probability, expected.probability, atol=0.03)


def on_two_gpus(*words):
    """Lightning starts the second rank by running the command line again."""
    command = [sys.executable, "-m", "changewise", *words, "trainer.accelerator=cuda"]
    command += ["trainer.devices=2", "trainer.max_steps=3", "evaluation.meteor=false"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    assert "2 ranks share each step" in done.stderr


@pytest.mark.skipif(GPUS < 2, reason="needs two CUDA devices")
class TestTwoGpus:
    def test_ddp_with_a_sharded_llm_has_the_cpu_s_gradients(self, still, cpu_run, tmp_path):
        on_two_gpus(*still, "trainer=fsdp", f"run_dir={tmp_path}")
        assert_same_gradients(tmp_path, cpu_run, 0.05)  # There, convolutions take TF32.

    def test_a_baseline_trains_with_synchronised_batch_norm(self, tmp_path):
        words = ["model=fc_siam_diff_tiny", "data=generated", "data.train=14", "data.test=5"]
        on_two_gpus("train", *words, "data.size=64", "trainer=ddp", f"run_dir={tmp_path}")
        assert moments(tmp_path).norm() > 0
