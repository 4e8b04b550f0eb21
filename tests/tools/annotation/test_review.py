import json
import subprocess
import sys
import threading
import time

import httpx2
import pytest

from changewise.data_modules.manifests.table import read_manifest
from changewise.tools.annotation.folder import Folder
from changewise.tools.annotation.publish import publish
from changewise.tools.annotation.review import Review
from changewise.tools.annotation.review_server import ReviewServer
from changewise.tools.annotation.summary import agreement
from changewise.tools.annotation.texts import Decision, Text

MARKUP = '<img src=x onerror="document.title=1"> & </script>'


def dataset(out):
    pairs = read_manifest(out / "manifest.jsonl").pairs
    return {(p.id, t.text, t.origin) for p in pairs for t in (*p.captions, *p.questions)}


def test_agreement_on_cohens_textbook_table():
    def reviewed(judge, action):
        decision = Decision(id="", of="", action=action)
        return Text(
            id="", pair="", text="", stages={"judge": judge}, scores={"a": 5}, review=decision
        )

    table = {(True, "accept"): 20, (True, "edit"): 5, (False, "accept"): 10, (False, "reject"): 15}
    found = agreement([reviewed(*key) for key, count in table.items() for _ in range(count)])
    assert (found["agreement"], found["kappa"]) == (0.7, pytest.approx(0.4))


def test_decisions_reach_the_dataset_and_outlast_a_longer_job(annotate, model, out, lines):
    annotate("jl1", *model.flags, "--limit", 4)
    earlier, review = dataset(out), Review(Folder(out), 1000)
    items = review.items()
    assert not any(key in item for item in items for key in ("scores", "stages", "reason"))
    passed = [(i["pair"], i["text"], "model") in earlier for i in items]
    restored, (edited, dropped, *_) = passed.index(False), (i for i, p in enumerate(passed) if p)
    review.decide(restored, "accept")
    review.decide(edited, "edit", " A  new\nshed? ", "Yes.")
    review.decide(dropped, "accept")
    review.decide(dropped, "reject")
    summary = annotate("jl1", *model.flags, "--limit", 6)
    now = dataset(out)
    assert {(pair, text) for pair, text, origin in now if origin == "reviewed"} == {
        (items[restored]["pair"], items[restored]["text"]),
        (items[edited]["pair"], "A new shed?"),
    }
    assert earlier - now == {
        (items[i]["pair"], items[i]["text"], "model") for i in (edited, dropped)
    }
    assert (summary["review"]["only_judge_passed"], summary["review"]["agreement"]) == (2, 0)
    assert [t["text"] for t in lines("rejected.jsonl") if t["review"]] == [items[dropped]["text"]]


def test_a_decision_on_a_text_that_has_changed_lapses_and_is_counted(annotate, out):
    annotate("rules", "--limit", 1)
    Review(folder := Folder(out), 1).decide(0, "accept")
    folder.texts.write_text(folder.texts.read_text().replace('"text":"', '"text":"Now '))
    summary = publish(folder)
    assert "reviewed" not in summary["text_origins"]
    assert any(note.startswith("1 of the review decisions") for note in summary["notes"])


def test_the_dataset_is_rewritten_at_a_pause_and_not_between_texts(annotate, out):
    annotate("rules", "--limit", 1)
    with ReviewServer(Review(Folder(out), 1), 0) as server:
        server.review.decide(0, "accept")
        for seconds_since, is_written in ((30, False), (600, True)):
            server.decided_at = time.monotonic() - seconds_since
            server.service_actions()
            assert any(origin == "reviewed" for *_, origin in dataset(out)) == is_written


def test_the_server_answers_only_at_its_own_address_and_refuses_bad_decisions(annotate, out, cli):
    annotate("rules", "--limit", 3)
    with ReviewServer(Review(Folder(out), 5), 0) as server, httpx2.Client(trust_env=False) as web:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        wrong, accept = server.url.replace(server.secret, "x"), {"action": "accept"}
        responses = [
            web.get(wrong),
            web.post(f"{wrong}decisions/0", json=accept),
            web.post(f"{server.url}decisions/5", json=accept),
            web.post(f"{server.url}decisions/0", json={"action": "edit", "text": " "}),
            web.post(f"{server.url}decisions/0", json={"action": "burn"}),
            web.post(f"{server.url}decisions/0", content=b"["),
        ]
        assert "--port" in cli("review", out, "--port", server.server_address[1], status=2)
        server.shutdown()
    assert [response.status_code for response in responses] == [404] * 3 + [400] * 3
    assert not (out / "decisions.jsonl").exists()


@pytest.mark.slow
def test_the_page_is_worked_by_keyboard(annotate, model, out, lines, tab):
    playwright, page = pytest.importorskip("playwright.sync_api"), tab
    annotate("jl1", *model.flags, "--limit", 4)
    command = [
        sys.executable,
        "-m",
        "changewise",
        "review",
        out,
        "--sample=3",
        "--port=0",
        "--json",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:

            def press(key, position):
                playwright.expect(page.locator("#item")).to_have_attribute("aria-busy", "false")
                page.keyboard.press(key)
                playwright.expect(page.locator("#position")).to_have_text(f"{position} / 3")
                playwright.expect(page.locator("#item")).to_have_attribute("aria-busy", "false")

            page.goto(process.stderr.readline().split()[1])
            press("a", 2)
            assert [d["action"] for d in lines("decisions.jsonl")] == ["accept"]
            assert page.eval_on_selector_all("img", "x => x.map(i => i.naturalWidth)") == [48] * 3
            assert "Another annotate" in annotate("jl1", *model.flags, status=2)
            page.reload()
            press("e", 2)
            page.fill("#text", "")
            page.keyboard.type(f"are {MARKUP}")
            press("Enter", 3)
            press("ArrowLeft", 2)
            assert page.input_value("#text") == f"are {MARKUP}"
            assert (page.inner_text("#verdict"), page.title()) == ("Edited", "Review of out")
            press("ArrowRight", 3)
            press("r", 3)
            playwright.expect(page.locator("#agreement")).to_contain_text("% of 3")
            page.keyboard.press("q")
            summary = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert summary["review"]["decisions"] == {"accept": 1, "edit": 1, "reject": 1}
    reviewed = [text for _, text, origin in dataset(out) if origin == "reviewed"]
    assert (len(reviewed), f"are {MARKUP}" in reviewed) == (2, True)
