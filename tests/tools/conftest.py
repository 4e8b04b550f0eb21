"""An OpenAI-compatible server on loopback, which behaves as badly as a test asks."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.keys.append(self.headers["Authorization"])
        self.server.headers.append(str(self.headers))
        action = self.server.script.pop(0) if self.server.script else self.server.answer(body)
        with suppress(OSError):
            self.act(action)

    def act(self, action):
        if action == "stall":
            self.server.closing.wait()
        elif action in ("trickle", "trickle headers"):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + (b"\r\n" if action == "trickle" else b"X: "))
            while not self.server.closing.wait(0.01):
                self.wfile.write(b"x")
        elif isinstance(action, tuple):
            self.send(*action)
        elif action != "hang up":
            text = action if isinstance(action, str) else json.dumps(action)
            self.send(200, json.dumps({"choices": [{"message": {"content": text}}]}))

    def send(self, status, text="", headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """It plays `script`, then `answer(body)`: a reply, (status, text, headers), or a fault."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.script, server.bodies, server.keys, server.headers = [], [], [], []
        server.answer, server.closing = lambda body: "Hello", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that the client would have slept between attempts."""
    found, sleep = [], anyio.sleep

    async def record(seconds):
        found.append(seconds)
        await sleep(0)

    monkeypatch.setattr(anyio, "sleep", record)
    return found


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    for role in ("", "JUDGE_", "CAPTIONER_"):
        monkeypatch.delenv(f"CHANGEWISE_{role}API_KEY", raising=False)
    monkeypatch.setenv("CHANGEWISE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
