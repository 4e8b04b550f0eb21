"""`changewise doctor`."""

import argparse
import json
import logging
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from changewise.cli.command import Command
from changewise.cli.output import format_facts, print_json, say
from changewise.errors import ChangewiseError

log = logging.getLogger(__name__)

#: Each preset, and the gigabytes of GPU memory that it needs. One that needs none runs on a CPU.
_PRESETS = {"tiny": 0, "small": 0, "vlm": 0, "base": 15, "large": 33}
_SIDE, _SCENES_A_DEVICE, _MINUTES = 512, 30, 20
_NOTES = """It downloads nothing, and times only the presets whose weights are here.
Each takes a minute or two. Paste --json into a bug report."""


def register(commands: Command) -> None:
    summary = "say what this machine can run, and how fast"
    commands.add_command("doctor", summary, run, "changewise doctor --json", _NOTES).add_json()


def run(arguments: argparse.Namespace) -> None:
    from changewise.scratch import make_scratch, remove_scratch

    report, scratch = _machine(), make_scratch()
    if not arguments.json:
        say(format_facts(_facts(report)), "")
        say(f"Joint steps on generated pairs of {_SIDE} px, with the loader included:")
    try:
        for name in _PRESETS:
            report["presets"][name] = timing = _time(name, report, scratch)
            if not arguments.json:
                say(f"  {name:7}{_in_words(timing)}")
    finally:
        remove_scratch(scratch)
    if arguments.json:
        print_json(report)


def _machine() -> dict[str, Any]:
    import torch

    from changewise.data_modules.sampling.loaders import count_cores, shared_memory
    from changewise.distributed import gpus
    from changewise.models.precision import Hardware, cpu_name
    from changewise.storage.run_folder import describe_environment

    problem, cards, room = None, gpus.cards(), shared_memory()
    try:
        gpus.check("auto", wants_several=True)
    except ChangewiseError as error:
        problem = str(error)
    hardware = Hardware.choose("cpu" if problem else "auto", trains=True)
    usable = range(torch.cuda.device_count() if hardware.device.type == "cuda" else 0)
    return {
        **{key: value for key, value in describe_environment().items() if key != "started"},
        "python": platform.python_version(),
        "system": platform.platform(),
        "cpu": cpu_name(),
        "cores": count_cores(),
        "gpus": [
            {"name": gpu.name, "memory_gb": round(gpu.total_memory / 1e9, 1)}
            for gpu in map(torch.cuda.get_device_properties, usable)
        ],
        "driver": cards[0].driver if cards else None,
        "cuda": torch.version.cuda,
        "accelerator": hardware.device.type,
        "precision": hardware.precision,
        "shared_memory_gb": None if room is None else round(room / 1e9, 2),
        "problem": problem,
        "presets": {},
    }


def _time(preset: str, machine: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """By a trial run in a process of its own, which starts its own ranks and frees its memory."""
    memory = min((gpu["memory_gb"] for gpu in machine["gpus"]), default=0)
    if memory < _PRESETS[preset]:
        return {"skipped": f"It needs a GPU with {_PRESETS[preset]} GB."}
    if not _is_downloaded(preset):
        fix = f"changewise train model={preset} --fetch"
        return {"skipped": f"Its weights are not here. Get them with: {fix}"}
    log.info("Timing model=%s", preset)
    words = [
        "train", f"model={preset}", "trainer=ddp", f"trainer.accelerator={machine['accelerator']}",
        "data=generated", f"data.root={scratch / 'scenes'}", f"data.size={_SIDE}", "data.test=1",
        f"data.train={_SCENES_A_DEVICE * max(1, len(machine['gpus']))}", "data.val_fraction=0.2",
        "data.augment.crop_steps=0", "evaluation.meteor=false", "evaluation.resamples=0",
        f"run_dir={scratch / 'run'}", "--trial-run", "--json",
    ]  # fmt: skip
    command, offline = [sys.executable, "-m", "changewise", *words], {"HF_HUB_OFFLINE": "1"}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | offline, timeout=60 * _MINUTES
        )
    except subprocess.TimeoutExpired:
        return {"failed": f"It had not ended after {_MINUTES} minutes."}
    if done.returncode:
        ending = done.stderr.strip().splitlines()[-3:]
        return {"failed": " ".join([f"Its exit status was {done.returncode}.", *ending])}
    # NCCL_DEBUG writes to standard output too.
    return json.JSONDecoder().raw_decode(done.stdout, done.stdout.index("{\n"))[0]


def _is_downloaded(preset: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    from changewise.config.api import compose
    from changewise.models.pretrained import pretrained_sources

    bases = pretrained_sources(compose([f"model={preset}", "data=generated"]).model).values()
    return all(isinstance(try_to_load_from_cache(x.name, "config.json"), str) for x in bases)


def _facts(machine: dict[str, Any]) -> dict[str, str]:
    gpus = [f"{gpu['name']}, {gpu['memory_gb']:.0f} GB" for gpu in machine["gpus"]]
    room, torch = machine["shared_memory_gb"], machine["packages"]["torch"]
    facts = {
        "Software": f"changewise {machine['changewise']}, torch {torch}",
        "CPU": f"{machine['cpu']}; cores: {machine['cores']}",
        "GPUs": "; ".join(f"{gpus.count(x)} x {x}" for x in dict.fromkeys(gpus)) or "none in use",
        "Driver": machine["driver"],
        "Precision": machine["precision"],
        "Shared memory": None if room is None else f"{room} GB free",
        "Problem": machine["problem"],
    }
    return {name: value for name, value in facts.items() if value}


def _in_words(timing: dict[str, Any]) -> str:
    if reason := timing.get("skipped") or timing.get("failed"):
        return f"Not timed. {reason}"
    return (
        "{training_pairs_per_second} pairs a second{cold}, in {peak_memory_gb} GB. The loader "
        "gives {loader_pairs_per_second} with data.num_workers={workers}."
    ).format(**timing, cold="" if timing["warm"] else " at the first step")
