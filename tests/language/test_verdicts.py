from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pytest


@pytest.mark.real_data
def test_the_rules_agree_with_95_percent_of_the_model_labelled_verdicts(real_data, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.verdicts import judged

    lines = list(judged(real_data / "levir-text/manifest.jsonl"))
    closed = [(line, agrees) for line, agrees in lines if line["rule"] != "free_sentence"]
    assert len(closed) >= 200
    assert fmean(agrees for _, agrees in closed) >= 0.95
    rules = defaultdict(list)
    for line, agrees in closed:
        if not line.get("takes_back"):  # Accuracy marks the yes or no, and not what follows it.
            rules[line["rule"]].append(agrees)
    assert {rule: fmean(each) for rule, each in rules.items() if fmean(each) < 0.95} == {}
    assert {agrees for line, agrees in lines if line["rule"] == "free_sentence"} == {None}
