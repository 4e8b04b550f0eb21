"""The config of a run that resumes: its stored one, with what the command may change."""

import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from changewise.config.catalogue import flatten
from changewise.config.composition import DEVICE_KEYS, amend, compose, has_key, set_values
from changewise.config.overrides import parse_value
from changewise.errors import ChangewiseError
from changewise.storage.run_folder import RunFolder
from changewise.targets import find_targets

#: What a resumed run may change. The rest would make it a different experiment.
_RESUMABLE = (
    "trainer.*", "callbacks*", "logger.*", "cache.*", "evaluation.*", "optimizer.lr.*",
    "data.root", "mix.*.root", "data.num_workers", "data.batch_size", "data.eval_batch_size",
    "data.synthetic.root", "data.skip_problems", "mix.*.skip_problems", "*.images",
    "*.annotations*",
)  # fmt: skip
_FIXED = ("trainer.global_batch", "trainer.accumulate_grad_batches", "trainer.val_pairs")


def resumed_config(
    overrides: Mapping[str, str], config_dir: Path | None
) -> tuple[RunFolder, dict[str, Any], dict[str, Any]]:
    """A stopped run's folder, config and provenance. Its first command may be typed again."""
    run = _folder(overrides)
    typed = {key: text for key, text in overrides.items() if key not in ("resume", "run_dir")}
    stored, provenance = run.read_config()
    stored.setdefault("callbacks", {})  # Format version 1 had none.
    if isinstance(stored.get("trainer"), dict):
        stored["trainer"].setdefault("compile", False)
    if isinstance(stored.get("evaluation"), dict):
        stored["evaluation"].setdefault("views", 1)
    earlier = provenance.get("overrides", {})
    new = {key: text for key, text in typed.items() if earlier.get(key) != text}
    if "trainer" in new:  # its devices are then those that this command names
        new |= {key: typed[key] for key in DEVICE_KEYS if key in typed}
        earlier = {key: text for key, text in earlier.items() if key not in DEVICE_KEYS}
    values = amend(stored, new, config_dir)
    _refuse_another_experiment(run, stored, values)
    if targets := dict(find_targets(values)):
        composed = compose({k: v for k, v in typed.items() if k[0] != "~"}, config_dir)
        removed = {key: "" for key in typed if key[0] == "~" and has_key(composed, key)}
        composed = set_values(composed, removed)
        _refuse_stored_targets(run, targets, dict(find_targets(composed)), earlier)
    return run, values, {**provenance, "overrides": {**earlier, **new}}


def _folder(overrides: Mapping[str, str]) -> RunFolder:
    folder = Path(str(parse_value("resume", overrides["resume"]))).expanduser()
    if folder.suffix == ".ckpt":
        checkpoint, folder = folder, folder.parent.parent
        if checkpoint != RunFolder(folder).checkpoint:
            raise ChangewiseError(
                f"A run resumes from its checkpoints/last.ckpt, and not from {checkpoint.name}. "
                f"To start a new run from those weights, set init_from={checkpoint}."
            )
    other = parse_value("run_dir", overrides.get("run_dir", "null"))
    if other and Path(other).expanduser().resolve() != folder.resolve():
        raise ChangewiseError(f"A run continues in its own folder, {folder}. Remove run_dir.")
    return RunFolder(folder)


def _refuse_another_experiment(
    run: RunFolder, stored: Mapping[str, Any], values: Mapping[str, Any]
) -> None:
    before, now = dict(flatten(stored)), dict(flatten(values))
    for key in now | before:
        may_change = key not in _FIXED and any(fnmatchcase(key, free) for free in _RESUMABLE)
        if now.get(key) != before.get(key) and not may_change:
            raise ChangewiseError(
                f"{run.path} was trained with {key}={before.get(key)}, and cannot resume with "
                f"{key}={now.get(key)}. Remove that override, or start a new run."
            )


def _refuse_stored_targets(
    run: RunFolder, needed: Mapping[str, Any], named: Mapping[str, Any], first: Mapping[str, str]
) -> None:
    for key, target in needed.items():
        if named.get(key) != target:
            words = shlex.join(f"{name}={text}".removesuffix("=") for name, text in first.items())
            raise ChangewiseError(
                f"{run.config} has a _target_ under {key}, and no code is run on a stored file's "
                f"word. Repeat the run's first command, with any --config-dir, and add "
                f"{run.resume}.\nThe file says that its overrides were: {words}"
            )
