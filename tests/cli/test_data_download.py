"""`changewise data download`, against a stand-in for the hub on this machine."""

import hashlib
import io
import json
import random
import re
import shutil
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlparse

import pytest
from filelock import FileLock
from huggingface_hub import close_session, constants

from changewise.data_modules.files import download
from changewise.errors import ChangewiseError
from changewise.language.hub import checked_folder

IMAGE = random.Random(0).randbytes(300_000)
RETRIES, FIRST_WAIT = download.RETRIES, download.FIRST_WAIT
RATE_LIMIT = "RateLimit", '"resolvers";r=0;t=280'


def describe(name, content):
    blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": blob}
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 9}
    return entry | ({"lfs": lfs} if name.endswith(".zip") else {})


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        if hub.limit and hub.limit[0] in path and hub.clock < 280:
            self.reply(429, b"", headers=hub.limit[1])
        elif hub.refusal and hub.refusal[0] in path:
            self.reply(hub.refusal[1], b"", hub.refusal[2])
        elif "/tree/" in path:
            self.reply(200, json.dumps([describe(*file) for file in hub.files.items()]).encode())
        elif path.startswith("/api/"):
            self.reply(200, json.dumps({"id": "some/set", "sha": "abc"}).encode())
        else:
            self.send_file(path.partition("/resolve/abc/")[2])

    def send_file(self, name):
        hub, asked = self.server, self.headers.get("Range", "bytes=0-")
        start = int(asked[6:-1]) if hub.honours_ranges else 0
        hub.starts.setdefault(name, []).append(start)
        content = hub.files[name][start:]
        self.reply(206 if start else 200, content[::-1] if hub.garbles else content, cut=hub.cut)

    def reply(self, status, content, error=None, cut=None, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content)))
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(content[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("images/train/A/1.png", IMAGE)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    files = {"all images.zip": buffer.getvalue(), "text/a.json": b"[1]", "empty.txt": b""}
    vars(server).update(files=files, starts={}, refusal=None, cut=None)
    vars(server).update(honours_ranges=True, garbles=False, limit=None, clock=0)
    # The client reads its environment once, on import.
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(download, "RETRIES", 1)
    monkeypatch.setattr(download, "FIRST_WAIT", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("CHANGEWISE_DATA", str(tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="module", autouse=True)
def own_session():
    close_session()
    yield
    close_session()


@pytest.fixture
def fetch(hub, tmp_path):
    source = download.DownloadConfig(repo="some/set", licence="CC BY 4.0")
    return lambda: download.download(source, tmp_path)


def test_the_command_fetches_unpacks_and_says_what_is_next(hub, cli, tmp_path):
    hub.files |= {"../outside.txt": b"x"}
    printed = cli("data", "download", "jl1")
    assert printed.endswith(f"changewise data check {tmp_path / 'jl1'}\n")
    assert cli.printed.err.startswith("Licence of circleLZY/JL1-CD")
    assert (tmp_path / "jl1/images/train/A/1.png").read_bytes() == IMAGE
    assert (tmp_path / "jl1/text/a.json").read_bytes() == b"[1]"
    assert [path.name for path in tmp_path.iterdir()] == ["jl1"]


def test_a_set_that_is_left_partly_packed_is_no_success(hub, fetch, tmp_path):
    hub.files |= {"more.rar": b"x"}
    with pytest.raises(ChangewiseError, match=r"more\.rar\. Unpack each"):
        fetch()
    assert (tmp_path / "images/train/A/1.png").exists()


@pytest.mark.parametrize(
    ("where", "headers", "waits"),
    [
        ("/resolve/", [RATE_LIMIT], 1),
        ("/resolve/", [("Retry-After", "280")], 1),
        ("/resolve/", [], 6),
        ("/api/", [RATE_LIMIT], 1),
    ],
)
def test_a_rate_limit_is_waited_out(hub, fetch, tmp_path, monkeypatch, where, headers, waits):
    def wait(seconds):
        waited.append(seconds)
        hub.clock += seconds

    hub.files, hub.limit, waited = {"a.json": b"[1]"}, (where, headers), []
    monkeypatch.setattr(download, "RETRIES", RETRIES)
    monkeypatch.setattr(download, "FIRST_WAIT", FIRST_WAIT)
    monkeypatch.setattr(time, "sleep", wait)
    fetch()
    assert ((tmp_path / "a.json").read_bytes(), len(waited)) == (b"[1]", waits)


def test_a_rate_limit_on_a_model_is_named(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(time, "sleep", lambda _: None)
    hub.limit = "/api/", [RATE_LIMIT]
    with pytest.raises(ChangewiseError, match=r"rate limit\. Retry after 280 seconds"):
        checked_folder("some/model", "")


def test_a_second_run_fetches_nothing_even_without_the_archive(hub, fetch, tmp_path):
    fetch()
    (tmp_path / "all images.zip").unlink()
    fetch()
    assert hub.starts == {"all images.zip": [0], "text/a.json": [0]}
    shutil.rmtree(tmp_path / "images")
    fetch()
    assert (tmp_path / "images/train/A/1.png").exists()


def test_a_cut_transfer_goes_on_by_itself(hub, fetch, tmp_path):
    hub.cut = 100_000
    fetch()
    assert hub.starts["all images.zip"] == [0, 100_000, 200_000, 300_000]
    assert (tmp_path / "images/train/A/1.png").read_bytes() == IMAGE


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_the_next_run_resumes_inside_a_file(hub, fetch, tmp_path, monkeypatch, honours_ranges):
    monkeypatch.setattr(download, "RETRIES", 0)
    hub.cut = 100_000
    with pytest.raises(ChangewiseError, match="goes on from where it stopped"):
        fetch()
    assert not (tmp_path / "all images.zip").exists()
    hub.cut, hub.honours_ranges = None, honours_ranges
    fetch()
    assert hub.starts["all images.zip"] == [0, 100_000 if honours_ranges else 0]
    assert (tmp_path / "images/train/A/1.png").read_bytes() == IMAGE


def test_no_thread_writes_after_ctrl_c(hub, fetch, tmp_path, monkeypatch):
    threads, ended = [], threading.Event()

    def interrupted(pool, work, files, chunksize):
        threads.append(threading.Thread(target=lambda: ended.wait() and work(files[0])))
        threads[0].start()
        raise KeyboardInterrupt

    monkeypatch.setattr(download.ThreadPool, "map", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fetch()
    ended.set()
    threads[0].join()
    assert (hub.starts, [*tmp_path.glob("*.zip")]) == ({}, [])


def test_damaged_bytes_are_not_kept(hub, fetch, tmp_path):
    hub.garbles = True
    with pytest.raises(ChangewiseError, match="arrived damaged"):
        fetch()
    assert not [*tmp_path.rglob("*.zip"), *tmp_path.rglob("*.json")]


@pytest.mark.parametrize(
    ("refusal", "message"),
    [
        (("/api/", 404, "RepoNotFound"), "is not at http://127.0.0.1"),
        (("/resolve/", 401, "GatedRepo"), "Accept the terms"),
        (("/resolve/", 429, None), "status 429"),
    ],
)
def test_a_refusal_gets_one_message(hub, fetch, refusal, message):
    hub.refusal = refusal
    with pytest.raises(ChangewiseError, match=message):
        fetch()


def test_no_network_and_offline_mode(hub, fetch, monkeypatch):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ChangewiseError, match="Check the network"):
        fetch()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ChangewiseError, match="HF_HUB_OFFLINE is set"):
        fetch()


def test_nothing_starts_without_room_or_over_other_work(hub, fetch, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400_000))
    with pytest.raises(ChangewiseError, match=r"needs 600\.\d kB.*400\.0 kB"):
        fetch()
    with FileLock(tmp_path / ".changewise/lock"), pytest.raises(ChangewiseError, match="Another"):
        fetch()
    (tmp_path / "empty.txt").write_text("mine")
    with pytest.raises(ChangewiseError, match="nothing is overwritten"):
        fetch()
    assert hub.starts == {}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CDVQA", "github.com/YZHJessica/CDVQA"),
        ("levir-c", "Did you mean levir_c"),
        ("folder", "These do: .*jl1, levir_cc, levir_mci"),
    ],
)
def test_a_dataset_that_is_not_on_the_hub(hub, cli, name, message):
    assert re.search(message, cli("data", "download", name, status=2))
