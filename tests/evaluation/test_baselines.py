import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from changewise.data_modules.mixture import load_mixture
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.evaluation.baselines.nearest import Nearest
from changewise.evaluation.baselines.question_only import Vote
from changewise.language.generation.answers import answer, describe
from changewise.metrics.controls import Majority
from changewise.metrics.results import read_results
from changewise.metrics.text_tallies import is_correct
from changewise.records import TASKS, Pair, Question


@pytest.fixture(scope="module")
def run(finished_run, tmp_path_factory):
    return shutil.copytree(finished_run, tmp_path_factory.mktemp("baselines") / "seed=0")


@pytest.fixture
def baseline(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: json.loads(cli("baseline", *words, "--json"))


def test_the_vote_reads_the_wording_and_pools_a_claims_sentences():
    rows = [
        *[("Did the trees grow?", text) for text in ("Yes, a lot.", "Yes.", "Yes, a little.")],
        *[("Did the trees grow?", "No.")] * 2,
        *[("Did the lake grow?", "No.")] * 9,
        ("Where is the lake?", "In the north."),
    ]
    vote = Vote(Question("", *row) for row in rows)
    assert vote.answer("did the TREES grow, then?").startswith("Yes")
    assert vote.answer("Did the lake grow?") == "No."
    assert vote.answer("Where is the pond?") == "In the north."
    assert vote.answer("") == "No."


def test_question_only_is_blind_and_stands_beside_the_model(baseline, cli, run):
    result, out = baseline("question_only", run), run / "evaluations/test-question_only"
    assert result["report"] == str(out / "report.html")
    assert json.loads((out / "metrics.json").read_text())["baseline"] == "question_only"
    metrics = result["metrics"]
    assert metrics["qa/accuracy"] == metrics["qa/accuracy_shuffled"] > 0
    assert result["parameters"] is metrics["mask/iou"] is metrics["caption/bleu4"] is None
    assert result["overlap"] == {"train": 0}
    assert "weights" not in result
    assert any("written by rule" in note for note in result["notes"])
    saved = json.loads(cli("score", "saved", out, "--json"))
    assert saved["metrics"] == metrics
    assert set(result["notes"]) >= set(saved["notes"])


def test_rules_put_the_models_own_mask_into_words(baseline, cli, run):
    words = run, "split=val", "evaluation.threshold=tune"
    model = json.loads(cli("evaluate", *words, "out=model", "--json"))
    result = baseline("rules", *words, "out=rules")
    assert (result["threshold"], result["weights"]) == (model["threshold"], model["weights"])
    assert result["parameters"] is result["metrics"]["mask/iou"] is None
    assert result["overlap"] == model["overlap"] == {"train": 0, "val": 3}
    for own, ruled in zip(*(read_results(Path(n)).items for n in ("model", "rules")), strict=True):
        assert own.own_facts.changed
        assert ruled.said.caption == describe(own.own_facts, "change")
        assert ruled.said.answers == [
            answer(q.text, own.own_facts, "change") for q in own.questions
        ]
    assert "qa/accuracy" in cli("score", "saved", "model", "rules", "--json")


def test_nearest_needs_no_run_and_says_when_it_is_not_held_out(baseline, quick):
    data = [word for word in quick if word.startswith("data")]
    result = baseline("nearest", *data, "split=train")
    assert result["report"].startswith("runs/language-baselines/evaluations/train-nearest-")
    assert result["metrics"]["qa/accuracy"] == result["metrics"]["caption/rouge_l"] == 100
    assert any(note.startswith("NOT HELD OUT") for note in result["notes"])


def test_nearest_finds_a_noisy_copy_and_answers_the_sort_that_was_asked(configure, quick):
    config = configure(*quick).data
    data = load_mixture(config, {}, TASKS)
    train = data.main.splits["train"]
    train[0] = replace(train[0], questions=(Question("", "Is it how it was?", "No."),))
    train[1] = replace(train[1], questions=(Question("", "How many ponds?", "Seven."),))
    [batch] = next(iter(evaluation_loader(train, config)))
    noise = 0.02 * torch.randn(batch.after.shape, generator=torch.Generator().manual_seed(0))
    asked = [["Has it changed?", "How many is it?"]] * len(batch.ids)
    said = Nearest(data, TASKS).predict(batch.before, batch.after + noise, asked)
    assert [found.caption for found in said] == [tile.captions[0].text for tile in train]
    assert said[0].answers == ["No.", "Seven."]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rules data=generated", "Give its RUN"),
        ("nearest split=val", "or else data=NAME"),
        ("nearest nowhere", "nowhere does not exist"),
        ("nearest data=generated evaluation.beams=2", "no effect on the nearest baseline"),
        ("nearest data=generated evaluation.views=2", "no effect on the nearest baseline"),
    ],
)
def test_bad_usage(cli, words, message):
    assert message in cli("baseline", *words.split(), status=2)


@pytest.mark.real_data
def test_the_vote_beats_the_majority_control_on_cdvqa(real_data):
    def rows(name):
        return json.loads((real_data / f"cdvqa/Val_{name}.json").read_text())[name]

    answers = {row["question_id"]: row["answer"] for row in rows("answers")}
    questions = [
        Question("", row["question"], answers[row["id"]], row["type"]) for row in rows("questions")
    ]
    fitted, scored = questions[: len(questions) // 2], questions[len(questions) // 2 :]
    train, held = (Pair("", "", None, None, questions=tuple(own)) for own in (fitted, scored))
    vote = Vote(fitted)
    voted, majority = (
        100 * sum(map(is_correct, scored, said)) / len(scored)
        for said in ([vote.answer(q.text) for q in scored], Majority([train]).said(held).answers)
    )
    print(f"{len(scored)} questions: vote {voted:.1f}, majority {majority:.1f}")
    assert voted > majority + 3
