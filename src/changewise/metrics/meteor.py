"""METEOR 1.5 (Denkowski and Lavie 2014), by the Java program that pycocoevalcap ships.

Other formulas share the name and give other numbers, so there is no fallback.
"""

import atexit
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue

from changewise.errors import ChangewiseError
from changewise.metrics.tokens import scored_words

#: The longest wait for one reply. The first includes loading the paraphrase table.
_PATIENCE_SECONDS = 300.0
_JAVA_OPTIONS = ("-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_lock = threading.Lock()


def why_no_meteor() -> str | None:
    """What is missing and how to install it, or None if METEOR can be computed."""
    if _find_jar() is None:
        return 'It needs an extra. In the changewise clone, run: pip install ".[meteor]"'
    if shutil.which("java") is None:
        return (
            "It needs Java. Install it with: apt install default-jre-headless "
            "(or: conda install -c conda-forge openjdk)"
        )
    return None


def meteor(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The corpus score of raw texts, from pooled counts. Java stays up for later calls."""
    if not predictions or any(isinstance(texts, str) or not texts for texts in references):
        raise ValueError("METEOR needs predictions, each with a list of one or more references.")
    if reason := why_no_meteor():
        raise ChangewiseError(reason)
    # Tokens hold no line break and no "|||", which are the protocol's separators.
    plain = cache(lambda text: " ".join(scored_words(text)))
    requests = [
        " ||| ".join(["SCORE", *map(plain, texts), plain(prediction)])
        for prediction, texts in zip(predictions, references, strict=True)
    ]
    with _lock:
        scorer = _scorer()
        try:
            return 100 * scorer.score(requests)
        except BaseException:
            # Unread replies would be taken for those of the next call.
            scorer.close()
            _scorer.cache_clear()
            raise


def _find_jar() -> Path | None:
    package = find_spec("pycocoevalcap")
    folders = (package and package.submodule_search_locations) or []
    jars = (Path(folder, "meteor", "meteor-1.5.jar") for folder in folders)
    return next((jar for jar in jars if jar.is_file()), None)


def _command() -> list[str]:
    jar = str(_find_jar())
    return ["java", *_JAVA_OPTIONS, "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]


class _Scorer:
    """One Java process. Threads do its reading and writing, so that every wait has a limit."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                _command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
            )
        except OSError as error:
            raise ChangewiseError(f"Cannot start Java for METEOR: {error}.") from error
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        atexit.register(self.close)

    def score(self, requests: Sequence[str]) -> float:
        distinct = list(dict.fromkeys(requests))
        counts = dict(zip(distinct, self._ask(distinct, len(distinct)), strict=True))
        pooled = " ||| ".join(["EVAL", *(counts[request] for request in requests)])
        return float(self._ask([pooled], len(requests) + 1)[-1])

    def close(self) -> None:
        atexit.unregister(self.close)
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        self._errors.close()

    def _ask(self, lines: Sequence[str], replies: int) -> list[str]:
        threading.Thread(target=self._send, args=(lines,), daemon=True).start()
        return [self._reply() for _ in range(replies)]

    def _send(self, lines: Sequence[str]) -> None:
        assert self._process.stdin
        with suppress(OSError, ValueError):  # The listener reports a dead process.
            self._process.stdin.write("\n".join([*lines, ""]).encode(errors="replace"))
            self._process.stdin.flush()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._replies.put(line)
        self._replies.put(b"")

    def _reply(self) -> str:
        try:
            reply = self._replies.get(timeout=_PATIENCE_SECONDS).decode(errors="replace").strip()
        except Empty:
            reply = f"no reply in {_PATIENCE_SECONDS:g} s"
        if reply[:1].isdigit():
            return reply
        self._errors.seek(0)
        cause = reply or self._errors.readline(300).decode(errors="replace").strip()
        raise ChangewiseError(
            f"Java failed to compute METEOR ({cause or 'it stopped'}). Check that `java -version` "
            "works, and that 2 GB of memory are free."
        )


_scorer = cache(_Scorer)
