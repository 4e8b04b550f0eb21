"""The MkDocs hook that fills in the reference. It replaces each of these lines of a page:

    ::: commands                    the help of every command
    ::: conf/data/_base.yaml        a config file's comments and keys
    ::: conf/data/                  the same for each choice of a group
    ::: inference/model.py          a module's docstring, or that of benchmarks/NAME.py
    ::: inference/model.py load     a function or a class; Model.predict, or Model.* for all members

Modules are parsed and never imported, so the build needs no torch.
"""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from changewise.cli import build_parser
from changewise.cli.command import Command
from changewise.config.catalogue import choices

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "changewise"
#: A choice in these groups is also described by the module of its name.
MODULES = {"data": "data_modules/readers", "model": "models/architectures"}
UNSHOWN_KEYS = {"defaults", "signature"}


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"(?m)^::: (.+)", lambda line: "\n\n".join(expand(*line[1].split())), markdown)


def expand(source: str, *names: str) -> Iterator[str]:
    if source == "commands":
        yield from commands(build_parser())
    elif source.endswith("/"):
        yield from config_group(Path(source).name)
    elif source.endswith(".yaml"):
        yield from config_file(PACKAGE / source)
    else:
        folder = ROOT if source.startswith("benchmarks/") else PACKAGE
        module = ast.parse((folder / source).read_text("utf-8"))
        if not names:
            yield docstring(module)
        for name in names:
            yield from definition(module, name)


def commands(parent: Command) -> Iterator[str]:
    for command in parent.commands.values():
        if command.commands:
            yield from commands(command)
        else:
            yield f"## {command.prog.removeprefix('changewise ')}"
            yield f"```text\n{command.format_help().strip()}\n```"


def config_group(group: str) -> Iterator[str]:
    for choice in choices(group):
        if group != "model" or not choice.endswith("_tiny"):
            yield f"### {choice}"
            module = f"{MODULES.get(group)}/{choice}.py"
            about = expand(module) if (PACKAGE / module).exists() else ()
            yield from config_file(PACKAGE / "conf" / group / f"{choice}.yaml", *about)


def config_file(path: Path, *about: str) -> Iterator[str]:
    """`about`, the comments at the top, and a row for each key with the comments on it."""
    text = path.read_text("utf-8")
    header = re.match(r"(#.*\n)*", text)[0]
    yield from about
    yield plain(re.sub(r"(?m)^# @package.*\n|^# ?", "", header))
    if defaults := [x for x in yaml.safe_load(text).get("defaults", []) if x != "_self_"]:
        named = (x if isinstance(x, str) else "{}={}".format(*x.popitem()) for x in defaults)
        shown = [x.removeprefix("override /").replace("=None", "=null") for x in named]
        if shown != ["_base"]:
            yield f"It starts from {', '.join(f'`{name}`' for name in shown)}."
    is_global = "@package _global_" in header or path.parent.name == "conf"
    body = text.removeprefix(header)
    if rows := list(keys(yaml.compose(body), body, "" if is_global else f"{path.parent.name}.")):
        table = [("Key", "Value", "Meaning"), ("---",) * 3, *rows]
        yield "\n".join(f"| {' | '.join(row)} |" for row in table)


def keys(mapping: yaml.MappingNode, text: str, prefix: str) -> Iterator[tuple[str, str, str]]:
    for key, value in mapping.value:
        if key.value in UNSHOWN_KEYS:
            continue
        name, before = prefix + key.value, text[: key.start_mark.index]
        is_section = isinstance(value, yaml.MappingNode) and not value.flow_style
        is_list = isinstance(value, yaml.SequenceNode) and not value.flow_style
        last = key if is_section or is_list else value
        beside = text[last.end_mark.index :].partition("\n")[0].partition("# ")[2]
        above = re.search(r"(?m)(^#.*\n)*\Z", before)[0].replace("#", "")
        comment = plain(" ".join(f"{above} {beside}".split()))
        if is_section:
            if comment:
                yield f"`{name}`", "", comment
            yield from keys(value, text, f"{name}.")
        elif getattr(value, "style", None) == ">":
            yield f"`{name}`", value.value, comment
        else:
            parts = value.value if is_list else [value]
            written = (text[x.start_mark.index : x.end_mark.index].split() for x in parts)
            yield f"`{name}`", "<br>".join(f"`{' '.join(x)}`" for x in written), comment


def plain(comment: str) -> str:
    """Markdown would put Hydra's _target_ in italics."""
    return comment.replace("_target_", r"\_target\_")


def definition(module: ast.Module, name: str) -> Iterator[str]:
    owner, _, member = name.partition(".")
    node = public(module)[owner]
    if member in ("", "*"):
        yield f"### {owner}"
        yield from described(node)
    if member:
        members = public(node)
        for method in members.values() if member == "*" else [members[member]]:
            yield f"#### {owner}.{method.name}"
            yield from described(method)


def public(parent: Any) -> dict[str, Any]:
    """Of overloads, the last one stands."""
    found = (x for x in parent.body if isinstance(x, ast.FunctionDef | ast.ClassDef))
    return {node.name: node for node in found if not node.name.startswith("_")}


def described(node: ast.FunctionDef | ast.ClassDef) -> Iterator[str]:
    if isinstance(node, ast.ClassDef):
        fields = [ast.unparse(x) for x in node.body if isinstance(x, ast.AnnAssign)]
        is_record = node.decorator_list or "NamedTuple" in map(ast.unparse, node.bases)
        lines = fields if is_record else []
    elif any("property" in ast.unparse(x) for x in node.decorator_list):
        lines = []
    else:
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        parameters = [x for x in ast.unparse(node.args).split(", ") if x != "self"]
        lines = [f"{node.name}({', '.join(parameters)})"]
        if len(lines[0]) > 80:
            lines = [f"{node.name}(", *(f"    {x}," for x in parameters), ")"]
    if lines:
        yield "\n".join(["```python", *lines, "```"])
    yield docstring(node)


def docstring(node: Any) -> str:
    """Google's Args and Attributes become lists."""

    def as_list(section: re.Match[str]) -> str:
        return re.sub(r"(?m)^    (\w+):", r"- `\1`:", section[1])

    text = ast.get_docstring(node) or ""
    return re.sub(r"(?m)^(?:Args|Attributes):\n((?:    .+\n?)+)", as_list, text)
