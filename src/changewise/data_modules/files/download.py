"""`changewise data download` fetches a dataset from the Hugging Face hub.

The hub's client lists the files, signs the requests and waits when the hub limits the rate.
changewise saves the bytes itself, because that client discards a partial file when it stops, and
one archive can be tens of gigabytes.

The command shows the licence, checks the free space and verifies each file's checksum. Run it again
to resume, also inside a file. `hf auth login` opens a gated dataset.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from threading import Event
from urllib.parse import quote

from huggingface_hub import HfApi, errors, hf_raise_for_status
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, httpx
from rich.filesize import decimal

from changewise.console import progress_bar
from changewise.data_modules.config import DownloadConfig
from changewise.data_modules.files import unpacking
from changewise.data_modules.files.folders import is_stray, name_some
from changewise.errors import ChangewiseError
from changewise.files import locked

log = logging.getLogger(__name__)

#: The wait doubles with each retry. Together they outlast the five minutes over which the hub
#: counts requests.
RETRIES, FIRST_WAIT = 6, 5
_TIMEOUT = 30
_WORKERS = 4


@dataclass(frozen=True, slots=True)
class _File:
    url: str
    path: Path
    #: Named after the content, so that a new release never continues an old one's bytes.
    partial: Path
    size: int
    #: SHA-256 for a large file, and git's SHA-1 for a small one.
    checksum: str

    @property
    def received(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0


def download(source: DownloadConfig, out: Path) -> None:
    """Fetch and unpack whatever `out` still lacks. It is safe to stop, and to run again."""
    log.info("Licence of %s: %s.", source.repo, source.licence.rstrip("."))
    with _explained(source.repo):
        files = list(_list_files(source.repo, out))
    (out / unpacking.STATE).mkdir(parents=True, exist_ok=True)
    busy = f"Another download is writing to {out}. Wait for it."
    with locked(out / unpacking.STATE / "lock", busy):
        wanted = _still_wanted(files, out)
        if wanted:
            _check_room(wanted, out)
            with _explained(source.repo):
                _fetch_all(wanted, out)
        else:
            log.info("Every file is already in %s.", out)
        packed = unpacking.unpack_all([file.path for file in files], out)
    if packed:
        raise ChangewiseError(
            f"The download is complete, but Python cannot unpack {name_some(packed)}. Unpack each "
            "where it is, unless you have already, for example with 7-Zip: `7z x FILE`."
        )


def _list_files(repo: str, out: Path) -> Iterator[_File]:
    api = HfApi()
    # Unlike the listing of files, the client's `dataset_info` does not wait out a rate limit.
    with _get(f"{api.endpoint}/api/datasets/{repo}?expand=sha", {}) as about:
        revision = json.loads(about.read()).get("sha")
    for entry in api.list_repo_tree(repo, recursive=True, revision=revision, repo_type="dataset"):
        parts = entry.path.replace("\\", "/").split("/")
        # The test for hidden names also drops "..", so no listed path leaves `out`.
        if isinstance(entry, RepoFile) and not any(is_stray(p) or ":" in p for p in parts):
            checksum = entry.lfs.sha256 if entry.lfs else entry.blob_id
            name = hashlib.sha256(f"{entry.path} {checksum}".encode()).hexdigest()[:32]
            url = f"{api.endpoint}/datasets/{repo}/resolve/{revision}/{quote(entry.path)}"
            partial = out / unpacking.STATE / f"{name}.partial"
            yield _File(url, out.joinpath(*parts), partial, entry.size, checksum)


def _still_wanted(files: list[_File], out: Path) -> list[_File]:
    """An archive that was unpacked and then deleted is not fetched again."""
    present = {file for file in files if file.path.exists()}
    if other := [f.path for f in files if f in present and f.path.stat().st_size != f.size]:
        raise ChangewiseError(
            f"The hub has other content for {name_some(other)}, and nothing is overwritten. "
            "Move that away, or choose another folder with --out."
        )
    return [f for f in files if f not in present and not unpacking.is_unpacked(f.path, out)]


def _check_room(files: list[_File], out: Path) -> None:
    """Images barely compress, so an archive needs its size again, and a split one once more."""
    archives = {file: unpacking.archive_of(file.path) for file in files}
    needed = sum(file.size - file.received for file in files)
    needed += sum(f.size * (1 if name == f.path else 2) for f, name in archives.items() if name)
    if needed > (free := shutil.disk_usage(out).free):
        raise ChangewiseError(
            f"Downloading and unpacking needs {decimal(needed)}, and {out} has {decimal(free)} "
            "free. Free some space, or choose another disk with --out."
        )


def _fetch_all(files: list[_File], out: Path) -> None:
    left, stop = sum(file.size - file.received for file in files), Event()
    verb = "Resuming" if any(file.received for file in files) else "Downloading"
    log.info("%s %s file(s) into %s, with %s to go.", verb, f"{len(files):,}", out, decimal(left))

    def fetch(file: _File) -> None:
        try:
            _fetch(file, advance, stop)
        except Exception:
            stop.set()
            raise

    # Unlike an executor's threads, these do not hold up Ctrl-C while they wait for the hub.
    with progress_bar("Downloading", left) as advance, ThreadPool(_WORKERS) as pool:
        try:
            pool.map(fetch, files, chunksize=1)
        finally:
            stop.set()  # A thread that outlives Ctrl-C must not write without the folder's lock.


def _fetch(file: _File, advance: Callable[[int], None], stop: Event) -> None:
    file.partial.touch()
    failures, most = 0, file.received
    while file.received < file.size and not stop.is_set():
        try:
            _receive(file, advance, stop)
        except httpx.TransportError:
            if file.received > most:  # A try that brings bytes starts the count again.
                failures, most = 0, file.received
            if failures == RETRIES:
                raise
            stop.wait(FIRST_WAIT * 2**failures)
            failures += 1
    if not stop.is_set():
        _verify(file)
        file.path.parent.mkdir(parents=True, exist_ok=True)
        file.partial.rename(file.path)


def _receive(file: _File, advance: Callable[[int], None], stop: Event) -> None:
    """Append the rest of a file to what has arrived."""
    start = file.received
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with _get(file.url, headers) as response:
        if stop.is_set():
            return
        resumed = response.status_code == 206  # a server may ignore the range, and send it all
        advance(0 if resumed else -start)
        with file.partial.open("ab" if resumed else "wb") as sink:
            for chunk in response.iter_bytes():
                if stop.is_set() or sink.tell() > file.size:
                    return
                advance(sink.write(chunk))
    if file.received < file.size:
        raise httpx.ReadError(f"{file.path.name} ended early")


@contextmanager
def _get(url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
    with http_stream_backoff(
        "GET",
        url,
        headers=build_hf_headers() | headers,
        timeout=_TIMEOUT,
        max_retries=RETRIES,
        base_wait_time=FIRST_WAIT,
        max_wait_time=FIRST_WAIT * 2**RETRIES,
        retry_on_exceptions=(),  # Its own retry would close the connections of the other threads.
    ) as response:
        hf_raise_for_status(response)
        yield response


def _verify(file: _File) -> None:
    is_git = len(file.checksum) == 40
    digest = hashlib.sha1(b"blob %d\0" % file.size) if is_git else hashlib.sha256()
    with file.partial.open("rb") as content:
        hashlib.file_digest(content, lambda: digest)
    if digest.hexdigest() != file.checksum:
        file.partial.unlink()
        raise ChangewiseError(
            f"{file.path.name} arrived damaged: its checksum is not the hub's. "
            "Run the command again to fetch it afresh."
        )


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, errors.OfflineModeIsEnabled, ValueError) as error:
        raise ChangewiseError(f"Cannot download {repo}: {_explain(error, repo)}") from error


def _explain(error: Exception, repo: str) -> str:
    endpoint = HfApi().endpoint
    status = getattr(getattr(error, "response", None), "status_code", None)
    page = f"{endpoint}/datasets/{repo}"
    again = "Run the same command again: it goes on from where it stopped."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set. Unset it and run the command again."
    if isinstance(error, errors.GatedRepoError) or status == 403:
        return f"access is restricted. Accept the terms at {page}, and run `hf auth login`."
    if status in (401, 404):
        return f"it is not at {page}. It has moved, or is private and needs `hf auth login`."
    if status == 429:
        return f"{endpoint} limits requests (status 429). `hf auth login` allows more. {again}"
    if status:
        return f"{endpoint} answered with status {status}. Wait a while. {again}"
    return (
        f"no proper answer came from {endpoint} ({error}). "
        f"Check the network, or set HF_ENDPOINT to a mirror. {again}"
    )
