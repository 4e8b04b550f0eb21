"""How often the rules that mark answers agree with the model-labelled verdicts in verdicts.jsonl.

    python benchmarks/verdicts.py LEVIR_TEXT/manifest.jsonl

A line holds an answer and whether it is `right`, with the `id` of a levir-text question or with a
question and reference of its own. For the rule `whether`, it holds a caption and whether that
reports change; a caption that levir-text also has is named as PAIR/INDEX. `takes_back` marks an
answer that is wrong because its sentence contradicts its own yes or no. Each verdict was given by
reading, before any rule had been run on the line, and no rule was fitted to these lines.
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from changewise.language.claims import read_whether
from changewise.metrics.text_tallies import is_correct
from changewise.records import Question


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def judged(manifest: Path) -> Iterator[tuple[dict[str, Any], bool | None]]:
    """Each line, and whether the rules agree with it. None is an open question."""
    pairs = read_lines(manifest)
    questions = {q["id"]: Question(**q) for pair in pairs for q in pair["questions"]}
    captions = {f"{p['id']}/{n}": c["text"] for p in pairs for n, c in enumerate(p["captions"])}
    for line in read_lines(Path(__file__).with_suffix(".jsonl")):
        if line["rule"] == "whether":
            verdict = read_whether(line.get("answer") or captions[line["caption"]])
        elif "id" in line:
            verdict = is_correct(questions[line["id"]], line["answer"])
        else:
            question = Question("", line["question"], line["reference"], origin=line["origin"])
            verdict = is_correct(question, line["answer"])
        yield line, None if verdict is None else verdict == line["right"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("manifest", type=Path)
    groups: dict[tuple[str, str], Counter[bool | None]] = defaultdict(Counter)
    for line, agrees in judged(parser.parse_args().manifest):
        groups[line["rule"], line["source"]][agrees] += 1
    for (rule, source), n in sorted(groups.items()):
        print(f"{rule:15}{source:18}{n[True]:3} agree {n[False]:3} differ {n[None]:3} open")
