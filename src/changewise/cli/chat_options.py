"""The flags of the commands that prompt a chat model, and what they turn into."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from changewise.evaluation.judge.captioner import Prompting
    from changewise.language.chat import ChatConfig

_ORDERS = ("forward", "backward", "forward-tagged", "backward-tagged")


def add_request_flags(add: Callable[..., Any]) -> None:
    add("--limit", type=count, metavar="N", help="take a fixed sample of N pairs")
    add("--concurrency", type=count, default=4, metavar="N", help="requests at once (default: 4)")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="an attempt (default: 120)")


def add_captioner_flags(add: Callable[..., Any], required: bool = False) -> None:
    add("--captioner", required=required, metavar="MODEL", help="the vision-language model")
    add("--captioner-endpoint", metavar="URL", help="without it, the captioner runs here")
    add("--context", metavar="NAME|FILE", help="what to report and ignore (default: auto)")
    add("--order", choices=_ORDERS, help="how the dates are shown (default: forward)")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def chat_config(
    arguments: argparse.Namespace, role: str, model: str, endpoint: str | None
) -> "ChatConfig":
    from changewise.language.chat import ChatConfig

    # A variable for each role, so that one provider's key never goes to the other.
    variable = f"CHANGEWISE_{role.upper()}_API_KEY"
    return ChatConfig(model, endpoint, variable, arguments.concurrency, arguments.timeout)


def read_captioner(
    arguments: argparse.Namespace,
) -> tuple["ChatConfig", "Prompting", dict[str, str]]:
    """Whom to ask, how, and the record of how for the results."""
    from changewise.evaluation.judge.captioner import Prompting
    from changewise.evaluation.judge.prompts import read_context

    chat = chat_config(arguments, "captioner", arguments.captioner, arguments.captioner_endpoint)
    context, order = arguments.context or "auto", arguments.order or "forward"
    text = read_context("satellite" if context == "auto" else context)
    prompting = Prompting(text, "backward" in order, "tagged" in order)
    return chat, prompting, {"context": context, "order": order}
