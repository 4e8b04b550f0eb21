import sys

import pytest

from changewise.errors import ChangewiseError
from changewise.metrics import meteor

#: Speaks METEOR's protocol, and scores a tenth for each item.
FAKE = """
import sys
for line in sys.stdin:
    kind, *parts = line.rstrip("\\n").split(" ||| ")
    assert kind == "EVAL" or len(parts) == 2, line
    print(*(["1.0"] if kind == "SCORE" else [*parts, len(parts) / 10]), sep="\\n", flush=True)
"""


@pytest.fixture
def java(monkeypatch):
    def stop():
        if meteor._scorer.cache_info().currsize:
            meteor._scorer().close()
            meteor._scorer.cache_clear()

    def java(script):
        monkeypatch.setattr(meteor, "_command", lambda: [sys.executable, "-Sc", script])

    monkeypatch.setattr(meteor, "why_no_meteor", lambda: None)
    stop()
    yield java
    stop()


def test_what_is_missing_comes_with_its_install_command(monkeypatch):
    assert "[meteor]" in meteor.why_no_meteor()
    with pytest.raises(ChangewiseError, match="pip install"):
        meteor.meteor(["a"], [["a"]])
    monkeypatch.setattr(meteor, "_find_jar", lambda: "meteor.jar")
    monkeypatch.setenv("PATH", "")
    assert "Java" in meteor.why_no_meteor()


def test_one_process_serves_calls_whose_text_holds_the_separators(java):
    java(FAKE)
    assert meteor.meteor(["a ||| b\nc", "", ""], [["x|||y\r\n"], ["z"], ["z"]]) == pytest.approx(30)
    first = meteor._scorer()
    assert meteor.meteor(["a"], [["b"]]) == pytest.approx(10)
    assert meteor._scorer() is first


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("raise SystemExit('no heap')", "no heap"),
        ("import time; print('Error: bad', flush=True); time.sleep(60)", "Error: bad"),
        ("import time; time.sleep(60)", "no reply"),
    ],
)
def test_a_failing_process_is_reaped_and_replaced(java, monkeypatch, script, cause):
    java(script)
    process = meteor._scorer()._process
    with monkeypatch.context() as patch:
        patch.setattr(meteor, "_PATIENCE_SECONDS", 0.1 if cause == "no reply" else 30)
        with pytest.raises(ChangewiseError, match=cause):
            meteor.meteor(["word " * 20_000], [["b"]])  # More than a pipe holds.
    assert process.returncode is not None
    java(FAKE)
    assert meteor.meteor(["a"], [["b"]]) == pytest.approx(10)


@pytest.mark.real_data
def test_java_scores_odd_text(with_meteor):
    assert meteor.meteor(["A café ||| was\nbuilt."], [["a café ||| was built"]]) == 100
    assert meteor.meteor(["", "road"], [["a road"], ["..."]]) == 0
    assert meteor.meteor(["houses appeared"], [["a house appears"]]) > 0
