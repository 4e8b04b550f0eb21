"""Fetching a dataset from the Hugging Face hub.

The hub's client lists the files and signs the requests. The transfer is done here, because the
client drops a partial file when it stops, and one archive can be tens of gigabytes.
"""

import hashlib
import logging
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from threading import Event
from urllib.parse import quote

from huggingface_hub import HfApi, errors, get_session, hf_raise_for_status
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, http_backoff, httpx, parse_ratelimit_headers
from rich.filesize import decimal

from changewise.console import progress_bar
from changewise.data_modules.config import DownloadConfig
from changewise.data_modules.files import unpacking
from changewise.data_modules.files.folders import is_stray, name_some
from changewise.errors import ChangewiseError
from changewise.files import locked

log = logging.getLogger(__name__)

#: Seconds before each new try, which outlast the five minutes over which the hub counts requests.
#: A try that brings bytes starts the list again.
RETRY_WAITS = (1.0, 3.0, 10.0, 30.0, 90.0, 180.0)
_LONGEST_WAIT = 600
_TIMEOUT = 30
_WORKERS = 4
_PASSING = (408, 429, 500, 502, 503, 504)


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
    about = http_backoff(
        "GET",
        f"{api.endpoint}/api/datasets/{repo}?expand=sha",
        headers=build_hf_headers(),
        timeout=_TIMEOUT,
        retry_on_exceptions=(),
    )
    hf_raise_for_status(about)
    revision = about.json().get("sha")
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
    """Images barely compress, so an archive needs its own size again."""
    unpacked = sum(file.size for file in files if unpacking.archive_of(file.path))
    needed = sum(file.size - file.received for file in files) + unpacked
    if needed > (free := shutil.disk_usage(out).free):
        raise ChangewiseError(
            f"Downloading and unpacking needs {decimal(needed)}, and {out} has {decimal(free)} "
            "free. Free some space, or choose another disk with --out."
        )


def _fetch_all(files: list[_File], out: Path) -> None:
    left, stop = sum(file.size - file.received for file in files), Event()
    verb = "Resuming" if any(file.received for file in files) else "Downloading"
    log.info("%s %s file(s) into %s, with %s to go.", verb, f"{len(files):,}", out, decimal(left))
    with progress_bar("Downloading", left) as advance, ThreadPoolExecutor(_WORKERS) as pool:
        try:
            for job in as_completed([pool.submit(_fetch, f, advance, stop) for f in files]):
                job.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _fetch(file: _File, advance: Callable[[int], None], stop: Event) -> None:
    file.partial.touch()
    waits, most = list(RETRY_WAITS), file.received
    while file.received < file.size and not stop.is_set():
        try:
            _receive(file, advance, stop)
        except httpx.HTTPError as error:
            if file.received > most:
                waits, most = list(RETRY_WAITS), file.received
            if not waits or _status(error) not in (None, *_PASSING):
                raise
            if (wait := max(waits.pop(0), _asked_wait(error))) > _TIMEOUT:
                cause = "The rate limit is reached" if _status(error) == 429 else "The hub fails"
                log.info("%s, so %s waits %d s.", cause, file.path.name, wait)
            stop.wait(wait)
    if file.received >= file.size:
        _verify(file)
        file.path.parent.mkdir(parents=True, exist_ok=True)
        file.partial.rename(file.path)


def _receive(file: _File, advance: Callable[[int], None], stop: Event) -> None:
    """Append the rest of a file to what has arrived."""
    start = file.received
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={start}-"} if start else {}
    with get_session().stream("GET", file.url, headers=headers, timeout=_TIMEOUT) as response:
        hf_raise_for_status(response)
        resumed = response.status_code == 206  # a server may ignore the range, and send it all
        advance(0 if resumed else -start)
        with file.partial.open("ab" if resumed else "wb") as sink:
            for chunk in response.iter_bytes():
                advance(sink.write(chunk))
                if stop.is_set() or sink.tell() > file.size:
                    return
    if file.received < file.size:
        raise httpx.ReadError(f"{file.path.name} ended early")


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


def _asked_wait(error: Exception) -> float:
    headers = getattr(getattr(error, "response", None), "headers", {})
    limit = parse_ratelimit_headers(headers)
    # The hub rounds its seconds down.
    reset = limit.reset_in_seconds + 1 if limit and not limit.remaining else 0
    return min(max(reset, retry_after(headers.get("Retry-After", ""))), _LONGEST_WAIT)


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, errors.OfflineModeIsEnabled, ValueError) as error:
        raise ChangewiseError(f"Cannot download {repo}: {_explain(error, repo)}") from error


def _explain(error: Exception, repo: str) -> str:
    endpoint, status = HfApi().endpoint, _status(error)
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


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or a date; 0 if unreadable."""
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", header):
        return float(header)
    try:
        return max(0, parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0
