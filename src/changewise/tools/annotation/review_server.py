"""The review page's server, for one person on this machine."""

import json
import secrets
import socketserver
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from changewise.errors import ChangewiseError
from changewise.reports.page import fill
from changewise.tools.annotation.review import Review

_MAX_BODY = 2**18
#: Rewriting a large dataset takes seconds, in which the page cannot answer. So it waits for a
#: pause that is longer than a person takes over a text.
_PAUSE = 120


class ReviewServer(socketserver.ThreadingTCPServer):
    """The secret in its address keeps out other users, and other sites open in the browser."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, review: Review, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise ChangewiseError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another with --port."
            ) from error
        self.review, self.secret = review, secrets.token_urlsafe(16)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"
        self.decided_at: float | None = None
        self.page = fill(
            "review.html", {}, title=review.folder.path.name, nonce=secrets.token_hex()
        )

    def service_actions(self) -> None:
        if self.decided_at and time.monotonic() > self.decided_at + _PAUSE:
            self.decided_at = None
            self.review.publish()


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 60

    def do_GET(self) -> None:
        if (route := self._route()) == [""]:
            self._send(200, self.server.page, "text/html")
        else:
            self._answer(route)

    def do_POST(self) -> None:
        if self._answer(route := self._route()) == 200 and route == ["finish"]:
            self.server.shutdown()

    def _route(self) -> list[str]:
        secret, *route = self.path.removeprefix("/").split("/")
        return route if secrets.compare_digest(secret.encode(), self.server.secret.encode()) else []

    def _answer(self, route: list[str]) -> int:
        try:
            status, content = 200, self._act(route)
        except LookupError:
            status, content = 404, {"error": "Open the address that the command printed."}
        except (ChangewiseError, OSError, ValueError, TypeError, AttributeError) as error:
            status, content = 400, {"error": str(error)}
        self._send(status, json.dumps(content))
        return status

    def _act(self, route: list[str]) -> dict[str, Any]:
        review = self.server.review
        match self.command, route:
            case "GET", ["state"]:
                return {"items": review.items(), "review": review.agreement()}
            case "GET", ["pictures", index] if index.isdecimal():
                return review.pictures(int(index))
            case "POST", ["decisions", index] if index.isdecimal():
                if not 0 < (length := int(self.headers["Content-Length"])) <= _MAX_BODY:
                    raise ChangewiseError("That text is too long.")
                done = review.decide(int(index), **json.loads(self.rfile.read(length)))
                self.server.decided_at = time.monotonic()
                return done
            case "POST", ["finish"]:
                return review.publish()
        raise LookupError

    def _send(self, status: int, text: str, media_type: str = "application/json") -> None:
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", f"{media_type}; charset=utf-8")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        """Each key press is a request, and none is news."""
