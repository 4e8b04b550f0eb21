"""The contests. Each adds its timings, ratios and other figures to one report."""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed import plain
from benchmarks.speed.release import RELEASE, against_release
from benchmarks.speed.timing import Contender, race, release_memory
from benchmarks.speed.workload import MASK_ONLY, Trainee, Workload
from changewise.models.precision import Hardware
from changewise.training.feature_cache import FeatureCache

#: An untrained model does not stop by itself, so texts end at about JL1's mean lengths in tokens.
_LENGTHS = ("model.caption.max_tokens=30", "model.qa.max_tokens=22")
_KINDS = {"matrix products": ("mm",), "attention": ("attention",), "convolutions": ("conv",)}


@dataclass
class Bench:
    hardware: Hardware
    rounds: int
    joint: tuple[str, ...]
    #: Multiplies every contest's batch.
    scale: int = 1
    report: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {"ratios": {}, "gains": {}, "figures": {}, "seconds_a_pair": {}}
    )

    def train_step(self, side: int, in_stages: bool) -> None:
        work = self._workload(side, pairs=2 if in_stages else 1)
        ours = work.trainer("fp32")

        def plain_step(encode_once: bool, answer_logits: bool) -> Contender:
            backward = partial(
                plain.backward,
                ours.model,
                work.batch,
                ours.config.loss.dice,
                encode_once,
                answer_logits,
            )
            return Contender(partial(ours.step, backward), work.pairs)

        stages = {"the plain way": plain_step(False, False)}
        if in_stages:
            stages["+ one encoding a pair"] = plain_step(True, False)
            stages["+ logits at answers only"] = plain_step(True, True)
        stages["+ packed texts" if in_stages else "ours"] = equal = Contender(ours.step, work.pairs)
        best = work.trainer("bf16") if self.hardware.mixed else ours
        if self.hardware.mixed:
            stages["+ bf16"] = Contender(best.step, work.pairs)
        product, flops = self._matrix_product()
        self._race(f"Joint training step, {side} px", {**stages, "(a matrix product)": product})
        slowest, *_, fastest = stages.values()
        for name, stage in stages.items():
            tolerance = 0.02 if name == "+ bf16" else 1e-4
            _require(math.isclose(stage.result, slowest.result, rel_tol=tolerance), name, "loss")
        self._ratio("train_step", side, slowest, fastest, stages)
        self._ratio("train_step_equal_precision", side, slowest, equal)
        limit, achieved = flops / product.median, _flops(best) / work.pairs / fastest.median
        self.report["figures"] |= {
            _named("matrix_product_gflops", side): limit / 1e9,
            _named("share_of_limit", side): achieved / limit,
            _named("profile", side): _profile(best),
        }

    def generation(self, side: int, in_stages: bool) -> None:
        work = self._workload(side, pairs=8 if in_stages else 4)
        batch, ours = work.batch, work.trainer("fp32", *_LENGTHS)
        asked = [[question for question, _ in row] for row in batch.questions]

        def predict(trainee: Trainee, pairs: int) -> list[str]:
            with trainee.hardware.autocast():
                dates = batch.before[:pairs], batch.after[:pairs]
                found = trainee.model.eval().predict(*dates, asked[:pairs])
            return [text for pair in found for text in (pair.caption, *pair.answers)]

        # One at a time, every pair costs the same, so the slow ways run on the first alone.
        alone = partial(plain.write, ours.model.eval(), batch.before[:1], batch.after[:1], asked[0])
        stages = {"the plain way": Contender(partial(alone, cache=False))}
        if in_stages:
            stages["+ a key-value cache"] = Contender(partial(alone, cache=True))
            stages["+ one encoding and prefix a pair"] = Contender(partial(predict, ours, 1))
        equal = Contender(partial(predict, ours, work.pairs), work.pairs)
        exact = stages = {**stages, "+ pairs in a batch" if in_stages else "ours": equal}
        if self.hardware.mixed:
            best = partial(predict, work.trainer("bf16", *_LENGTHS), work.pairs)
            stages = {**stages, "+ bf16": Contender(best, work.pairs)}
        self._race(f"A caption and four answers, {side} px", stages)
        slowest, *_, fastest = stages.values()
        for name, stage in exact.items():
            _require(stage.result[: len(slowest.result)] == slowest.result, name, "text")
        # Shorter texts in the rest of the batch would flatter the ratio.
        lengths = [fmean(map(len, stage.result)) for stage in (slowest, equal)]
        self.report["figures"][_named("text_length_batch_to_first", side)] = lengths[1] / lengths[0]
        self._ratio("generation", side, slowest, fastest, stages)
        self._ratio("generation_equal_precision", side, slowest, equal)

    def masks(self, side: int) -> None:
        work, precision = (
            self._workload(side, pairs=2),
            "bf16" if self.hardware.mixed else "fp32",
        )
        models = {"ours": work.trainer(precision, *MASK_ONLY)}
        models |= {x: work.trainer(precision, f"model={x}") for x in ("changeformer", "change3d")}

        def predict(trainee: Trainee) -> None:
            with trainee.hardware.autocast():
                trainee.model.eval().predict(work.batch.before, work.batch.after)

        for name, title, job in [
            ("predict", "Mask prediction", predict),
            ("mask_step", "Mask training step", Trainee.step),
        ]:
            rivals = {x: Contender(partial(job, model), work.pairs) for x, model in models.items()}
            self._race(f"{title}, {side} px, {precision}", rivals)
            for rival in ("changeformer", "change3d"):
                self._ratio(f"{name}_vs_{rival}", side, rivals[rival], rivals["ours"])

    def cache(self, side: int) -> None:
        work, precision = (
            self._workload(side, pairs=4),
            "bf16" if self.hardware.mixed else "fp32",
        )
        frozen = (*MASK_ONLY, "model.encoder.tune=frozen")
        plain_run, cached = (work.trainer(precision, *frozen) for _ in range(2))
        with tempfile.TemporaryDirectory() as folder:
            encoder = cached.model.encoder
            encoder.cache = FeatureCache(encoder, Path(folder), 1e10, precision)
            cached.step()
            slow, fast = (Contender(one.step, work.pairs) for one in (plain_run, cached))
            self._race(f"Mask step, frozen encoder, {side} px", {"uncached": slow, "cached": fast})
        _require(math.isclose(slow.result, fast.result, rel_tol=2e-3), "the cache", "loss")
        self._ratio("cached_step", side, slow, fast)

    def release(self) -> None:
        print(f"\n{f'Against {RELEASE}, 512 px':52}{'release':>12}{'ours':>12}")
        found = against_release(self.hardware, self.rounds, self.scale, self.joint)
        for job, (old, new) in found.items():
            print(f"  {job:50}{old:12.4g}{new:12.4g}")
            name = job.replace(" ", "_")
            self.report["ratios"][f"{name}_vs_release"] = old / new
            self.report["figures"][f"{name}_of_release_and_ours"] = [old, new]

    def real_runs(self, side: int) -> None:
        """`changewise train` itself, on generated files, with few pairs and ten times as many."""
        release_memory()
        with tempfile.TemporaryDirectory() as folder:
            for pairs in (40, 400):
                data = [f"data.root={folder}", f"data.train={pairs}", f"data.size={side}"]
                words = ["data=generated", *data, "data.test=1", "data.batch_size=8", *self.joint]
                words += [
                    f"trainer.accelerator={self.hardware.device.type}",
                    "evaluation.meteor=false",
                ]
                found = json.loads(_command("train", *words, "--trial-run", "--json").stdout)
                for key in ("peak_memory_gb", "data_wait_share"):
                    self.report["figures"][f"{_named(key, side)}/{pairs}_pairs"] = found[key]

    def start_up(self) -> None:
        for name, words in {"help": ["--help"], "usage_error": ["train", "sede=1"]}.items():
            seconds = []
            for _ in range(5):
                started = time.perf_counter()
                _command(*words, status=0 if name == "help" else 2)
                seconds.append(time.perf_counter() - started)
            self.report["figures"][f"{name}_seconds"] = median(seconds)

    def _workload(self, side: int, pairs: int) -> Workload:
        device = self.hardware.device.type
        return Workload(side, pairs * self.scale, device, self.joint)

    def _matrix_product(self) -> tuple[Contender, int]:
        size = 4096 if self.hardware.device.type == "cpu" else 16384
        matrix = torch.rand(size, size, device=self.hardware.device, dtype=self.hardware.dtype)
        return Contender(lambda: (matrix @ matrix).shape), 2 * size**3

    def _race(self, title: str, contenders: Mapping[str, Contender]) -> None:
        rows = race(title, contenders, self.hardware.device, self.rounds)
        self.report["seconds_a_pair"][title] = rows

    def _ratio(
        self,
        name: str,
        side: int,
        slow: Contender,
        fast: Contender,
        stages: Mapping[str, Contender] | None = None,
    ) -> None:
        self.report["ratios"][_named(name, side)] = slow.median / fast.median
        for (_, before), (gain, after) in pairwise((stages or {}).items()):
            if gain.startswith("+"):
                self.report["gains"][f"{_named(name, side)} {gain}"] = before.median / after.median


def _named(name: str, side: int) -> str:
    return name if side == 256 else f"{name}_{side}"


def _require(equal: bool, contender: str, what: str) -> None:
    if not equal:
        raise SystemExit(f"'{contender}' changes the {what}, so its time means nothing.")


def _command(*words: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "changewise", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != status:
        raise SystemExit(done.stderr)
    return done


def _flops(trainee: Trainee) -> int:
    # The counter knows no formula for some fused attention kernels.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        trainee.step()
    return counter.get_total_flops()


def _profile(trainee: Trainee) -> dict[str, float]:
    """Each kind of operation's share of a step's time."""
    with torch.profiler.profile() as profile:
        trainee.step()
    spent: Counter[str] = Counter()
    on_cpu = trainee.hardware.device.type == "cpu"
    for event in profile.key_averages():
        if event.key.startswith("aten::") or on_cpu:
            kinds = (kind for kind, marks in _KINDS.items() if any(x in event.key for x in marks))
            time_spent = event.self_cpu_time_total if on_cpu else event.self_device_time_total
            spent[next(kinds, "the rest")] += time_spent
    return {kind: round(value / spent.total(), 3) for kind, value in spent.most_common()}
