"""`version-1/annotated/reviewed` is a `jl1` job of the first release, with four texts reviewed.

Only the folder's own absolute path was replaced afterwards, by `/annotated`.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

from changewise.tools.annotation.folder import Folder
from changewise.tools.annotation.review import Review

STORED = Path(__file__).parent / "version-1" / "annotated"
#: The time that the pairs' files had, by which the job knows them.
MODIFIED = 1_700_000_000


def lines(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def assert_as_stored(out, summary):
    for name in ("manifest.jsonl", "texts.jsonl", "rejected.jsonl", "decisions.jsonl"):
        assert lines(out / name) == lines(STORED / "reviewed" / name), name
    stored = json.loads((STORED / "reviewed/summary.json").read_bytes())
    for key in ("pairs", "splits", "review", "text_origins", "question_types"):
        assert summary[key] == stored[key], key


@pytest.fixture
def out(tmp_path):
    root = shutil.copytree(STORED, tmp_path / "annotated")
    for path in root.glob("pairs/**/*.png"):
        os.utime(path, (MODIFIED, MODIFIED))
    job = json.loads((path := root / "reviewed/work/job.json").read_bytes())
    job["settings"]["data.root"] = str(root / "pairs")
    path.write_text(json.dumps(job))
    for name in ("manifest.jsonl", "texts.jsonl", "rejected.jsonl", "summary.json"):
        (root / "reviewed" / name).unlink()
    return root / "reviewed"


def test_a_stored_review_opens_whole(out):
    review = Review(Folder(out), 100)
    decided = [item for item in review.items() if item["action"]]
    assert sorted(item["action"] for item in decided) == ["accept", "edit", "edit", "reject"]
    edits = {(item["text"], item["answer"]) for item in decided if item["action"] == "edit"}
    assert edits == {("Une grange a été bâtie.", None), ("What was built?", "A barn.")}
    assert list(review.pictures(0)["images"]) == ["before", "after", "mask"]
    assert_as_stored(out, review.publish())


def test_a_stored_job_resumes_with_no_call(cli, out):
    words = "annotate", out.with_name("pairs"), "--out", out, "--pipeline", "jl1", "--limit", 3
    summary = json.loads(
        cli(*words, "--writer", "stand-in", "--prompts", out / "prompts", "--json")
    )
    assert summary["calls"] == 0
    assert_as_stored(out, summary)
