"""The writer and the judge of a job, and the cap on what they may be asked."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from changewise.errors import ChangewiseError
from changewise.tools.chat import ChatClient, ChatConfig, Reply, Request
from changewise.tools.chat.messages import S

#: An unreadable reply is paid for too. This many in a row mean that the rest would be wasted.
MAX_UNREADABLE = 20


class Unanswered(Exception):
    """A call failed. Its pair is left for another try, never half done."""


class OutOfCalls(Unanswered):
    """The cap is reached."""


class Call(NamedTuple):
    """A call that a pipeline would make, and about how many tokens the reply has."""

    role: Literal["writer", "judge"]
    request: Request[Any]
    reply_tokens: int


class Meter:
    """Counts the calls that the cache cannot answer. A call's retries are part of it."""

    def __init__(self, cap: int | None) -> None:
        self.calls, self._cap, self._lock = 0, cap, threading.Lock()

    def take(self) -> None:
        with self._lock:
            if self.calls == self._cap:
                raise OutOfCalls(f"--max-calls {self._cap} is reached.")
            self.calls += 1


@dataclass
class Speaker:
    client: ChatClient
    meter: Meter
    _unreadable: int = field(default=0, init=False)

    @property
    def name(self) -> str:
        identity = self.client.identity
        return "@".join(value for key, value in identity.items() if key != "endpoint")

    def ask(self, request: Request[S]) -> Reply[S]:
        """A reply that is "ok" or "unreadable"."""
        if reply := self.client.recall(request):
            return reply
        self.meter.take()
        if (reply := self.client.ask(request)).status == "failed":
            raise Unanswered(f"{self.client.config.model} failed with: {reply.text}")
        self._unreadable = self._unreadable + 1 if reply.status == "unreadable" else 0
        if self._unreadable >= MAX_UNREADABLE:
            raise ChangewiseError(
                f"{MAX_UNREADABLE} replies in a row from {self.client.config.model} were not the "
                f"JSON asked for. The last was {reply.text[:200]!r}. Check the server and the "
                "prompts, or choose another model."
            )
        return reply


class Speakers(NamedTuple):
    writer: Speaker
    judge: Speaker


@contextmanager
def open_speakers(writer: ChatConfig, judge: ChatConfig, meter: Meter) -> Iterator[Speakers]:
    """One model in both roles is loaded once."""
    with ExitStack() as stack:
        clients = {c: stack.enter_context(ChatClient(c)) for c in dict.fromkeys((writer, judge))}
        yield Speakers(Speaker(clients[writer], meter), Speaker(clients[judge], meter))
