"""The flags of the commands that prompt a chat model, and what they turn into."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from changewise.cli.command import count

if TYPE_CHECKING:
    from changewise.tools.annotation.calls import Role
    from changewise.tools.chat import ChatConfig
    from changewise.tools.judge.captioner import Prompting

MODEL_NOTE = "MODEL is its name at the endpoint or, with none, a hub id or folder to run here."
_ORDERS = ("forward", "backward", "forward-tagged", "backward-tagged")


def add_role(add: Callable[..., Any], role: str, help: str, required: bool = False) -> None:
    """A model is always `--ROLE`, its server `--ROLE-endpoint`, and its key named after both."""
    add(f"--{role}", required=required, metavar="MODEL", help=help)
    add(
        f"--{role}-endpoint",
        metavar="URL",
        help=f"an OpenAI-compatible server, whose key is read from {_key_variable(role)}",
    )
    add(f"--{role}-effort", metavar="LEVEL", help="a reasoning_effort for that server, such as low")


def add_limit(add: Callable[..., Any]) -> None:
    add("--limit", type=count, metavar="N", help="take a fixed sample of N pairs")


def add_request_flags(add: Callable[..., Any]) -> None:
    add("--concurrency", type=count, default=4, metavar="N", help="requests at once (default: 4)")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="an attempt (default: 120)")
    add("--max-tokens", type=count, metavar="N", help="of a reply (default: 8192 at a server)")


def add_captioner_flags(add: Callable[..., Any], required: bool = False) -> None:
    add_role(add, "captioner", "the vision-language model", required)
    add("--context", metavar="NAME|FILE", help="what to report and ignore (default: auto)")
    add("--order", choices=_ORDERS, help="how the dates are shown (default: forward)")


def _key_variable(role: str) -> str:
    """One for each role, so that one provider's key never goes to another."""
    return f"CHANGEWISE_{role.upper()}_API_KEY"


def chat_config(arguments: argparse.Namespace, role: str) -> "ChatConfig":
    from changewise.tools.chat import ChatConfig

    flags = vars(arguments)
    return ChatConfig(
        flags[role],
        flags[f"{role}_endpoint"],
        _key_variable(role),
        reasoning_effort=flags[f"{role}_effort"],
        **{name: flags[name] for name in ("concurrency", "timeout", "max_tokens")},
    )


def annotation_models(arguments: argparse.Namespace) -> "dict[Role, ChatConfig]":
    """The judge is the writer, but for what its own flags say."""
    judge = writer = chat_config(arguments, "writer")
    if arguments.judge:
        judge = replace(judge, model=arguments.judge, reasoning_effort=None)
    if url := arguments.judge_endpoint:
        judge = replace(judge, endpoint=url, key_variable=_key_variable("judge"))
    effort = arguments.judge_effort or judge.reasoning_effort
    return {"writer": writer, "judge": replace(judge, reasoning_effort=effort)}


def read_captioner(
    arguments: argparse.Namespace,
) -> tuple["ChatConfig", "Prompting", dict[str, str]]:
    """Whom to ask, how, and the record of how for the results."""
    from changewise.tools.judge.captioner import Prompting
    from changewise.tools.judge.prompts import read_context

    chat = chat_config(arguments, "captioner")
    context, order = arguments.context or "auto", arguments.order or "forward"
    text = read_context("satellite" if context == "auto" else context)
    prompting = Prompting(text, "backward" in order, "tagged" in order)
    return chat, prompting, {"context": context, "order": order}
