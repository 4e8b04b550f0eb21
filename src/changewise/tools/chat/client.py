"""Asking many things of one model: cached, in parallel, and each distinct request once."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, Self

from changewise.errors import ChangewiseError
from changewise.tools.chat.cache import ReplyCache
from changewise.tools.chat.config import ChatConfig
from changewise.tools.chat.local import LocalModel
from changewise.tools.chat.messages import Declined, NoReply, Reply, Request, S, read_reply
from changewise.tools.parallel import lazy_map

#: After this many failed requests in a row, the rest would only fail slowly too.
MAX_FAILURES = 20
#: Requests taken ahead for each worker: enough to work past a slow one, few enough for images.
_AHEAD = 16


class Backend(Protocol):
    #: The model, with its endpoint or revision. It holds no key.
    identity: dict[str, Any]

    def complete(self, request: Request[Any]) -> str:
        """Raises `NoReply` if this request fails, and `ChangewiseError` if all would."""

    def close(self) -> None:
        """Abandon the requests under way."""


class ChatClient:
    """Any thread may ask. Leaving its `with` block abandons whatever is still being asked."""

    def __init__(self, config: ChatConfig) -> None:
        self.config, self._backend = config, _open_backend(config)
        self.identity = self._backend.identity
        self._cache = ReplyCache(self.identity)
        self._pool = ThreadPoolExecutor(config.workers, "chat")
        self._slots = threading.Semaphore(config.workers)
        self._request_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures = 0
        #: Once set, it is raised in place of every further request.
        self._fatal: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._fatal = ChangewiseError("The command was stopped.")
        self._backend.close()
        self._pool.shutdown(cancel_futures=True)

    def recall(self, request: Request[S]) -> Reply[S] | None:
        """The cached reply, if there is one. Nothing is asked."""
        stored = self._cache.get(self._cache.key(request))
        return None if stored is None else read_reply(stored, request.form)

    def ask_all(self, requests: Iterable[Request[S]]) -> Iterator[Reply[S]]:
        """A reply for each request, in order. `requests` is read lazily."""
        return lazy_map(self._pool, self.ask, requests, _AHEAD * self.config.workers)

    def ask(self, request: Request[S]) -> Reply[S]:
        key = self._cache.key(request)
        # An identical request waits here, and then finds the reply in the cache.
        with self._request_locks[key], self._slots:
            if self._fatal:
                raise self._fatal
            try:
                return self.recall(request) or self._complete(key, request)
            except Exception as error:
                self._fatal = self._fatal or error
                raise

    def _complete(self, key: str, request: Request[S]) -> Reply[S]:
        try:
            text = self._backend.complete(request).encode(errors="replace").decode()
        except Declined as error:
            return Reply("unreadable", str(error))
        except NoReply as error:
            self._failures += 1
            if self._failures < MAX_FAILURES:
                return Reply("failed", str(error))
            raise ChangewiseError(
                f"{MAX_FAILURES} requests in a row to {self.config.model} failed, the last with: "
                f"{error}\nMend that and run again: the replies so far are cached."
            ) from None
        self._cache.put(key, text)
        self._failures = 0
        return read_reply(text, request.form)


def _open_backend(config: ChatConfig) -> Backend:
    if not config.endpoint:
        return LocalModel(config)
    from changewise.tools.chat.endpoint import Endpoint  # openai takes a second to import

    return Endpoint(config)
