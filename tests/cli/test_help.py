"""What holds for every command: its help, its flags, and how it takes a mistake."""

import argparse
import re
import shlex
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml

from changewise.cli import build_parser
from changewise.config.catalogue import CONF, GROUPS, flatten

PARSER = build_parser()


def every_key():
    """The groups, and each key that some file sets."""
    keys = set(GROUPS)
    for path in CONF.rglob("*.yaml"):
        text = path.read_text(encoding="utf-8")
        at_top = path.parent == CONF or text.startswith("# @package _global_")
        content = yaml.safe_load(text)
        keys |= {key for key, _ in flatten(content, "" if at_top else f"{path.parent.name}.")}
    return keys


def walk(command):
    yield command
    for inner in command.commands.values():
        yield from walk(inner)


COMMANDS = {command.prog: command for command in walk(PARSER)}


def shipped(group):
    return {file.stem for file in (CONF / group).iterdir() if not file.name.startswith("_")}


def section(text, title):
    return text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse_and_lists_the_config_choices(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        PARSER.parse_args([*name.split()[1:], "--help"])
    text = capsys.readouterr().out
    examples = section(text, "examples").replace("\\\n", "").splitlines()
    assert examples
    for example in examples:
        assert example.strip().startswith(f"{name} ")
        words = getattr(PARSER.parse_args(shlex.split(example)[1:]), "overrides", [])
        for key, value in (word.split("=", 1) for word in words if "=" in word):
            assert key in every_key() | {"split", "out", "save_masks"}
            assert key not in GROUPS or value in shipped(key)
    listed = re.findall(r"(\w+)=(\w+(?:\s+\|\s+\w+)*)", section(text, "config choices"))
    assert bool(listed) == any(action.dest == "overrides" for action in COMMANDS[name]._actions)
    for group, names in listed:
        assert set(re.findall(r"\w+", names)) == shipped(group)


def test_a_flag_is_explained_and_takes_one_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for command in COMMANDS.values():
        for action in command._actions:
            assert action.help or action.nargs == argparse.PARSER, (command.prog, action.dest)
            if action.option_strings:
                kinds[action.option_strings[-1]].add((action.type, action.nargs, action.metavar))
    # A trained model takes any text. A captioner's are those of a benchmark, and so have names.
    assert {flag for flag, found in kinds.items() if len(found) > 1} == {"--context"}
    roles = {flag.removesuffix("-endpoint") for flag in kinds if flag.endswith("endpoint")}
    assert roles == {"--writer", "--judge", "--captioner", "--planner"} <= kinds.keys()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("evaluate run --split test", "write split=VALUE"),
        ("evaluate run --jsno", "Did you mean --json?"),
        ("score captions a b split=test", "Did you mean --split?"),
        ("predict run a b --out o --prob", "--prob is not an argument"),
        ("serve run --port 70000", "0 to 65535"),
    ],
)
def test_a_wrong_argument_is_shown_with_its_own_command_s_usage(capsys, line, expected):
    with pytest.raises(SystemExit, match="2"):
        PARSER.parse_args(line.split())
    message = capsys.readouterr().err
    assert message.startswith(f"usage: changewise {line.split()[0]} ")
    assert expected in message


def test_overrides_may_stand_on_either_side_of_a_flag():
    for _ in range(2):
        assert PARSER.parse_args(["train", "a=1", "--json", "b=2"]).overrides == ["a=1", "b=2"]


def test_numbers_and_paths_are_taken_as_people_type_them(monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    line = "predict run ~a.tif b.tif --out=~/o --nodata -3.4e38 --value-range -1e3 -.5"
    found = PARSER.parse_args(line.split())
    assert (found.nodata, found.value_range) == (-3.4e38, [-1000, -0.5])
    assert (found.before.name, found.out) == ("~a.tif", tmp_path / "o")


def test_help_a_mistake_in_the_config_and_a_missing_image_import_nothing_slow():
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "pytorch_lightning", "transformers"]))
from changewise.cli import main
assert main(["train", "trainer.max_step=3"]) == 2
for mistake in [
    "data.batch_size=0", "model.caption.dropout=2", "model.encoder.lora.rank=0",
    "optimizer.warmup=3", "evaluation.beams=0", "+trainer.fast_dev_rnu=true",
    "data=folder data.root=x data.crop=1", "data=jl1 data.val_fraction=1",
    "model=changeformer model.mask.width=0",
]:
    assert main(["train", *mistake.split()]) == 2, mistake
assert main(["train", "model=vlm", "--cfg", "job"]) == 0
assert main(["predict", "run", "absent.tif", "absent.tif", "--out", "out"]) == 2
main(["train", "--help"])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Did you mean trainer.max_steps?" in done.stderr
    assert "absent.tif does not exist" in done.stderr
