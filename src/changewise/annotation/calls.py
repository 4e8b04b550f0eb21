"""The writer and the judge of a job, and the cap on what they may be asked."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from changewise.language.chat import ChatClient, ChatConfig, Reply, Request
from changewise.language.chat.messages import S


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


@dataclass(frozen=True)
class Speaker:
    client: ChatClient
    meter: Meter

    @property
    def name(self) -> str:
        identity = self.client.identity
        return "@".join(identity[key] for key in ("model", "revision") if key in identity)

    def ask(self, request: Request[S]) -> Reply[S]:
        """A reply that is "ok" or "unreadable"."""
        if reply := self.client.recall(request):
            return reply
        self.meter.take()
        if (reply := self.client.ask(request)).status == "failed":
            raise Unanswered(f"{self.client.config.model} failed with: {reply.text}")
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
