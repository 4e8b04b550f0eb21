import hashlib
import json
import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate

import numpy as np
import pytest
from pydantic import Field

from changewise.errors import ChangewiseError
from changewise.tools.chat import ChatClient, ChatConfig, Image, Request, Structured
from changewise.tools.chat.messages import read_reply
from changewise.tools.chat.transport import MAX_BYTES

KEY = "sk-test/0123456789"


class Score(Structured):
    score: int = Field(ge=1, le=10)


class Other(Structured):
    other: int


HELLO = Request(("Hello?",), Score)


def ask(server, *requests, model="m", **settings):
    with ChatClient(ChatConfig(model, server.url, **settings)) as client:
        return list(client.ask_all(requests or [HELLO]))


def numbered(count):
    return [Request((str(i),), Score) for i in range(count)]


def completion(content, ending="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": ending}
    return 200, json.dumps({"choices": [choice]})


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ('Here it is:\n```json\n{"score": 10, "why": "{x}"}\n```', 10),
        ('<think>{"score": 1}</think>{"score": 7}', 7),
        ('<think>perhaps {"score": 1}', None),
        ('It says {"score": 10}, but I say {"score": 2}', None),
        *((f'{{"score": {bad}}}', None) for bad in (0, 11, 7.5, "true", "null", "NaN")),
        *((text, None) for text in ("", "7", '{"score": 7', '{"a":' * 1500)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_a_valid_reply_is_a_score(text, score):
    reply = read_reply(text, Score)
    assert (reply.value and reply.value.score) == score
    assert reply.status == ("ok" if score else "unreadable")


@pytest.mark.parametrize(
    "fault",
    [(429,), (503,), "hang up", (200, "<html>"), (200, '{"choices": []}'), (200, "[1]")],
    ids=str,
)
def test_passing_faults_are_retried(server, fault):
    server.script = [fault, fault]
    assert (ask(server)[0].text, len(server.bodies)) == ("Hello", 3)


@pytest.mark.parametrize("fault", ["stall", "trickle", "trickle headers"])
def test_a_slow_server_meets_the_deadline_and_the_failure_is_not_cached(server, fault):
    server.answer = lambda body: fault
    [reply] = ask(server, timeout=0.15, attempts=1)
    assert (reply.status, reply.text) == ("failed", "no complete reply within 0.15 s")
    server.answer = lambda body: {"score": 3}
    assert ask(server)[0].status == "ok"


def test_a_huge_reply_is_dropped(server):
    server.script = ["x" * MAX_BYTES]
    assert ask(server, attempts=1)[0].status == "failed"


def test_waits_double_and_honour_retry_after_within_reason(server, waits):
    later = formatdate(time.time() + 100, usegmt=True)
    server.script = [(500,), (500,), *((429, "", {"Retry-After": s}) for s in ("30", later))]
    assert ask(server)[0].text == "Hello"
    assert 0.3 < waits[0] <= 0.5 < waits[1] <= 1
    assert waits[2:] == [pytest.approx(30, abs=1), pytest.approx(100, abs=20)]
    server.script = [(429, "", {"Retry-After": "9999"})]
    assert (ask(server, *numbered(1))[0].status, len(waits)) == ("failed", 4)


def test_leaving_the_client_abandons_a_request_that_stalls(server):
    server.answer = lambda body: "stall" if body["messages"][0]["content"] == "1" else "Hello"
    started = time.monotonic()
    with ChatClient(ChatConfig("m", server.url)) as client:
        assert next(client.ask_all(numbered(2))).text == "Hello"
    assert time.monotonic() - started < 30


def test_nothing_that_is_meant_for_openai_goes_to_the_endpoint(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "SECRET")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: SECRET")
    assert ask(server)[0].text == "Hello"
    assert server.keys == [None]
    assert "SECRET" not in server.headers[0]


def test_the_users_own_limit_is_never_dropped(server):
    def answer(body):
        asked = body.get("max_tokens") or body.get("max_completion_tokens")
        return (400, "At most 4096 tokens.") if asked else "Hello"

    server.answer = answer
    [reply] = ask(server, max_tokens=5000)
    assert (reply.status, reply.text) == ("failed", "HTTP 400 At most 4096 tokens.")


def test_refused_fields_are_left_out_from_then_on(server):
    def answer(body):
        refused = {"temperature", "max_tokens"} & body.keys()
        return (400, f"no {refused}") if refused or "response_format" in body else {"score": 3}

    server.answer = answer
    replies = ask(server, *numbered(2), concurrency=1, max_tokens=9)
    assert [reply.value.score for reply in replies] == [3, 3]
    first, *_, last = server.bodies
    assert first["response_format"]["json_schema"]["schema"]["additionalProperties"] is False
    assert (len(server.bodies), last["max_completion_tokens"]) == (5, 9)
    assert '"maximum": 10' in last["messages"][0]["content"]


@pytest.mark.parametrize(
    ("reply", "status", "cause", "sent"),
    [
        (completion(""), "failed", "empty", 6),
        (completion(None, reasoning_content="Hm."), "failed", "empty", 6),
        (completion('{"score": 1}', "abort"), "failed", "broken off", 6),
        (completion("", "length"), "failed", "--max-tokens", 1),
        (completion('Perhaps {"score": 1}, or rather', "length"), "failed", "--max-tokens", 1),
        (completion(None, refusal="Not \x1b[1mthat."), "unreadable", "declined: Not that.", 1),
        (completion('{"score": 1}', "content_filter"), "unreadable", "content_filter", 1),
    ],
)
def test_a_reply_that_is_not_whole_is_neither_read_nor_cached(server, reply, status, cause, sent):
    server.answer = lambda body: reply
    [found] = ask(server)
    assert (found.status, len(server.bodies)) == (status, sent)
    assert cause in found.text
    server.answer = lambda body: completion('{"score": 3}')
    assert ask(server)[0].value.score == 3


def test_a_stored_reply_is_found_by_its_first_key_unless_it_is_empty(server, cache):
    identity = {"model": "m", "endpoint": server.url}
    content = json.dumps([1, identity, ["Hello?"], [Score.model_json_schema(), 0.0, None, 0]])
    key = hashlib.sha256(content.encode()).hexdigest()
    (path := cache / "chat" / key[:2] / f"{key}.json").parent.mkdir(parents=True)
    server.answer = lambda body: {"score": 3}
    for stored, score in (('{"score": 7}', 7), (" \n", 3)):
        path.write_text(json.dumps({"format_version": 1, **identity, "text": stored}))
        assert ask(server)[0].value == Score(score=score)


def test_every_request_has_a_limit_unless_the_context_is_shorter(server):
    def answer(body):
        asked = body.get("max_tokens") or body.get("max_completion_tokens")
        return (400, "This model's maximum context length is 4096 tokens.") if asked else "Hello"

    server.answer = answer
    assert [reply.text for reply in ask(server, *numbered(2), concurrency=1)] == ["Hello"] * 2
    assert (server.bodies[0].get("max_tokens"), len(server.bodies)) == (8192, 4)
    assert "response_format" in server.bodies[-1]


def test_a_reasoning_effort_is_sent_cached_apart_and_never_dropped(server):
    for effort in (None, "low", "high", "low"):
        ask(server, reasoning_effort=effort)
    assert [body.get("reasoning_effort", "") for body in server.bodies] == ["", "low", "high"]
    server.script = [(400, "Unsupported parameter: 'reasoning_effort'")]
    with pytest.raises(ChangewiseError, match="another reasoning effort"):
        ask(server, reasoning_effort="some")
    with pytest.raises(ChangewiseError, match="only a server"):
        ChatConfig("m", reasoning_effort="low")


def test_an_account_with_no_credit_is_not_asked_again(server):
    server.answer = lambda body: (429, json.dumps({"error": {"code": "insufficient_quota"}}))
    with pytest.raises(ChangewiseError, match="no credit"):
        ask(server, *numbered(3), concurrency=1)
    assert len(server.bodies) == 1


def test_one_bad_request_is_not_retried_and_keeps_the_schema_for_the_rest(server):
    server.script = [(400, "too long"), (400, "too long"), {"score": 3}]
    replies = ask(server, Request(("a",), Score), Request(("b",), Score), concurrency=1)
    assert [reply.status for reply in replies] == ["failed", "ok"]
    assert "response_format" in server.bodies[-1]


@pytest.mark.parametrize(("status", "advice"), [(401, "_API_KEY"), (404, "/v1"), (307, "final")])
def test_a_hopeless_status_stops_everything(server, status, advice):
    server.answer = lambda body: (status, "", {"Location": f"{server.url}/elsewhere"})
    with pytest.raises(ChangewiseError, match=f"HTTP {status}.*{advice}"):
        ask(server, *numbered(50), concurrency=1)
    assert len(server.bodies) == 1


def test_a_server_that_always_fails_is_given_up_on(server):
    server.answer = lambda body: (500, "out of memory")
    with pytest.raises(ChangewiseError, match=r"in a row.*out of memory"):
        ask(server, *numbered(200), attempts=1)
    assert len(server.bodies) < 30


def test_an_unreachable_server_stops_everything():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = ChatConfig("m", f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        with ChatClient(config) as client, pytest.raises(ChangewiseError, match="Cannot reach"):
            client.ask(HELLO)


def test_requests_run_together_up_to_the_limit_and_keep_their_order(server):
    together, running, seen = threading.Barrier(3, timeout=30), [], []

    def answer(body):
        running.append(body)
        seen.append(len(running))
        together.wait()
        running.remove(body)
        return body["messages"][0]["content"]

    server.answer = answer
    assert [reply.text for reply in ask(server, *numbered(9), concurrency=3)] == list("012345678")
    assert max(seen) == 3


def test_nothing_is_paid_for_twice(server):
    black, white = (Image.from_array(np.full((2, 2, 3), v, np.uint8)) for v in (0, 255))
    base = Request(("a", black), Score)
    changes = {"parts": ("a", white), "form": Other, "temperature": 1, "repeat": 1}
    distinct = [base, *(replace(base, **{name: value}) for name, value in changes.items())]
    ask(server, base, base, *distinct, *distinct)
    ask(server, *distinct)
    assert len(server.bodies) == len(distinct)
    image = server.bodies[0]["messages"][0]["content"][1]
    assert image["image_url"]["url"].startswith("data:image/png;base64,")
    ask(server, base, model="other")
    server.url += "/other"
    ask(server, base)
    assert len(server.bodies) == len(distinct) + 2


@pytest.mark.parametrize("damage", ['{"format_ver', "[]", '{"format_version": 99, "text": "x"}'])
def test_a_damaged_cache_entry_is_asked_again(server, cache, damage):
    ask(server)
    next(cache.rglob("*.json")).write_text(damage)
    assert (ask(server)[0].text, len(server.bodies)) == ("Hello", 2)


def test_an_echoed_key_goes_nowhere(server, cache, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv("CHANGEWISE_API_KEY", f"{KEY}\n")
    escaped = json.dumps({"key": KEY}).replace("/", "\\/")
    server.script = [KEY, escaped, (413, escaped), (413, KEY.replace("/", "%2F")), (401, KEY)]
    replies = ask(server, *numbered(4), concurrency=1)
    with pytest.raises(ChangewiseError) as refusal:
        ask(server)
    assert set(server.keys) == {f"Bearer {KEY}"}
    stored = [file.read_text() for file in cache.rglob("*.json")]
    assert "0123456789" not in repr([replies, stored, refusal.value, caplog.text])


@pytest.mark.parametrize(
    "url", ["http://me:SECRET@{}", "http://{}?key=SECRET", "{}/SECRET", "ftp://{}", ""]
)
def test_a_bad_endpoint_is_refused_without_quoting_it(server, url):
    with pytest.raises(ChangewiseError, match="endpoint") as refusal:
        ChatConfig("m", url.format(server.url.removeprefix("http://")))
    assert "SECRET" not in str(refusal.value)
