"""Asking many things of one model: cached, in parallel, and each distinct request once."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, Self

from changewise.errors import ChangewiseError
from changewise.tools.chat.cache import ReplyCache
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.messages import Declined, NoReply, Reply, Request, S, read_reply

#: After this many failed requests in a row, the rest would only fail slowly too.
MAX_FAILURES = 20
#: Requests taken ahead for each worker: enough to work past a slow one, few enough for images.
_AHEAD = 16


class Backend(Protocol):
    identity: dict[str, Any]

    def complete(self, request: Request[Any]) -> str:
        """Raises `NoReply` if this request fails, and `ChangewiseError` if all would."""


class ChatClient:
    """Use it in a `with` block. Leaving the block abandons whatever is still being asked."""

    def __init__(self, config: ChatConfig) -> None:
        self.config = config
        self._stopped = threading.Event()
        self._backend = _open_backend(config, self._stopped)
        self._cache = ReplyCache(self._backend.identity)
        self._workers = config.concurrency if config.endpoint else 1
        self._pool = ThreadPoolExecutor(self._workers, "chat")
        self._lock = threading.Lock()
        self._asking: dict[str, Future[Reply[Any]]] = {}
        self._failures = 0
        self._fatal: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._pool.shutdown(cancel_futures=True)

    @property
    def identity(self) -> dict[str, Any]:
        """The model, with its endpoint or revision. It holds no key."""
        return self._backend.identity

    def recall(self, request: Request[S]) -> Reply[S] | None:
        """The cached reply, if there is one. Nothing is asked."""
        stored = self._cache.get(self._cache.key(request))
        return None if stored is None else read_reply(stored, request.form)

    def ask(self, request: Request[S]) -> Reply[S]:
        return self._wait(self._submit(request))

    def ask_all(self, requests: Iterable[Request[S]]) -> Iterator[Reply[S]]:
        """A reply for each request, in order. `requests` is read lazily."""
        waiting: deque[Future[Reply[S]]] = deque()
        for request in requests:
            waiting.append(self._submit(request))
            if len(waiting) >= _AHEAD * self._workers:
                yield self._wait(waiting.popleft())
        while waiting:
            yield self._wait(waiting.popleft())

    def _submit(self, request: Request[S]) -> Future[Reply[S]]:
        key = self._cache.key(request)
        with self._lock:
            if key not in self._asking:
                self._asking[key] = self._pool.submit(self._work, key, request)
            return self._asking[key]

    def _wait(self, future: Future[Reply[S]]) -> Reply[S]:
        reply = future.result()
        if self._fatal:
            raise self._fatal
        return reply

    def _work(self, key: str, request: Request[S]) -> Reply[S]:
        try:
            return self._answer(key, request)
        except Declined as error:
            return Reply("unreadable", str(error))
        except NoReply as error:
            self._count_failure(error)
            return Reply("failed", str(error))
        except Exception as error:  # raised again in the caller's thread
            self._stop(error)
            return Reply("failed", "stopped")
        finally:
            with self._lock:
                del self._asking[key]

    def _answer(self, key: str, request: Request[S]) -> Reply[S]:
        if self._stopped.is_set():
            raise NoReply("stopped")
        if reply := self.recall(request):
            return reply
        text = self._backend.complete(request).encode(errors="replace").decode()
        self._cache.put(key, text)
        self._failures = 0
        return read_reply(text, request.form)

    def _count_failure(self, error: NoReply) -> None:
        with self._lock:
            self._failures += 1
        if self._failures >= MAX_FAILURES:
            message = (
                f"{MAX_FAILURES} requests in a row to {self.config.model} failed, the last with: "
                f"{error}\nMend that and run again: the replies so far are cached."
            )
            self._stop(ChangewiseError(message))

    def _stop(self, error: Exception) -> None:
        with self._lock:
            self._fatal = self._fatal or error
        self._stopped.set()


def _open_backend(config: ChatConfig, stopped: threading.Event) -> Backend:
    if config.endpoint:
        from changewise.tools.chat.endpoint import Endpoint

        return Endpoint(config, stopped)
    from changewise.tools.chat.local import LocalModel

    return LocalModel(config.model, stopped, config.max_tokens)
