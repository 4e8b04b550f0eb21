"""`changewise baseline`."""

import argparse
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from changewise.cli import chat_options
from changewise.cli.command import Command, path
from changewise.cli.evaluate import KEYS, existing_run
from changewise.config.overrides import split_overrides
from changewise.errors import ChangewiseError, MissingLabels

if TYPE_CHECKING:
    from changewise.cli.scoring_job import ScoringJob
    from changewise.data_modules.mixture import Mixture
    from changewise.evaluation.baselines.base import Baseline
    from changewise.records import Task

#: What each does, and its example.
_BASELINES = {
    "question_only": (
        "answer from the question's words, with no image",
        "changewise baseline question_only runs/flood split=test",
    ),
    "nearest": (
        "copy the text of the training pair that looks most alike",
        "changewise baseline nearest data=ombria split=val --json",
    ),
    "rules": (
        "put the model's predicted mask into words by rule",
        "changewise baseline rules runs/flood evaluation.threshold=tune",
    ),
    "vlm": (
        "ask a general vision-language model, zero-shot",
        "changewise baseline vlm runs/flood --captioner NAME --captioner-endpoint URL --limit 50",
    ),
}


def register(commands: Command) -> None:
    group = commands.add_command("baseline", "score a language baseline as evaluate scores a model")
    for name, (summary, example) in _BASELINES.items():
        notes = f"{chat_options.MODEL_NOTE}\n\n{KEYS}" if name == "vlm" else KEYS
        parser = group.add_command(name, summary, run, example, notes)
        parser.set_defaults(name=name, limit=None)
        source = "a trained model" if name == "rules" else "a trained model, or data=NAME"
        parser.add_overrides(["data"], f"{source}; then any keys", "RUN KEY=VALUE")
        parser.add_json()
        if name == "vlm":
            chat_options.add_captioner_flags(parser.add_argument, required=True)
            chat_options.add_limit(parser.add_argument)
            chat_options.add_request_flags(parser.add_argument)


def run(arguments: argparse.Namespace) -> None:
    source, overrides = _read_words(arguments.name, arguments.overrides)

    from changewise.cli.scoring_job import ScoringJob
    from changewise.distributed.launch import count_devices

    flags = _prompting_flags(arguments)
    job = ScoringJob.read(source, overrides, arguments.config_dir, arguments.name, flags)
    if count_devices(job.devices) > 1:
        raise ChangewiseError("A language baseline runs on one device. Set trainer.devices=1.")
    data = _load(job, arguments.name)
    tiles = data.split(job.split)
    wanted: list[Task] = ["qa"] if arguments.name == "question_only" else ["caption", "qa"]
    if not (tasks := [task for task in wanted if any(t.has_labels(task) for t in tiles)]):
        raise ChangewiseError(
            f"The {job.split} split of {data.name} has no {' or '.join(wanted)} labels to score "
            "this baseline against. Choose other data or another split."
        )
    with ExitStack() as stack:
        baseline = _build(arguments, job, data, tasks, stack)
        result = baseline.score(
            data, job.split, job.config, job.devices.hardware(), arguments.limit
        )
    job.finish(result, [], arguments.json)


def _read_words(name: str, words: list[str]) -> tuple[Path | None, dict[str, str]]:
    """A sweep's trial may have `=` in its folder's name, so what exists is a run."""
    has_run = bool(words) and ("=" not in words[0] or path(words[0]).exists())
    overrides = split_overrides(words[has_run:])
    if name == "rules" and not has_run:
        raise ChangewiseError("The rules baseline reads a trained model's mask. Give its RUN.")
    if not has_run and "data" not in overrides:
        raise ChangewiseError("Give a run folder, model folder or checkpoint, or else data=NAME.")
    for_masks = {"evaluation.threshold", "evaluation.views"}
    unused = {"evaluation.beams"} | (set() if name == "rules" else for_masks)
    for key in sorted(unused & overrides.keys()):
        raise ChangewiseError(f"{key} has no effect on the {name} baseline. Remove it.")
    return existing_run(path(words[0])) if has_run else None, overrides


def _prompting_flags(arguments: argparse.Namespace) -> dict[str, str]:
    """Those that decide the result."""
    names = ("captioner", "captioner_endpoint", "captioner_effort", "context", "order", "limit")
    return {name: str(value) for name in names if (value := getattr(arguments, name, None))}


def _load(job: "ScoringJob", name: str) -> "Mixture":
    """As the model read it, so that the tiles are the same. Otherwise, with what text there is."""
    own = set(job.tasks)
    if name == "question_only":
        return job.load(own | {"qa"})
    if own - {"mask"}:
        return job.load(own)
    choices: list[set[Task]] = [{"caption", "qa"}, {"caption"}]
    for tasks in choices:
        with suppress(MissingLabels):
            return job.load(own | tasks)
    return job.load(own | {"qa"})


def _build(
    arguments: argparse.Namespace,
    job: "ScoringJob",
    data: "Mixture",
    tasks: list["Task"],
    stack: ExitStack,
) -> "Baseline":
    from changewise.evaluation.baselines import nearest, question_only, rules
    from changewise.tools import vlm_baseline
    from changewise.tools.chat import ChatClient

    if arguments.name == "question_only":
        return question_only.QuestionOnly(data)
    if arguments.name == "nearest":
        return nearest.Nearest(data, tasks)
    if arguments.name == "vlm":
        chat, prompting, how = chat_options.read_captioner(arguments)
        client = stack.enter_context(ChatClient(chat))
        return vlm_baseline.Vlm(data, tasks, client, prompting, {**client.identity, **how})
    if "mask" not in job.tasks:
        raise ChangewiseError(f"{job.source} has no mask head for rules to read. Give another run.")
    return rules.Rules(data, tasks, job.build_model(), job.seen, job.about)
