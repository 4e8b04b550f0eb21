"""Does a model trained on levir-text answer its closed questions in wordings that it never saw?

    python benchmarks/questions/wordings.py RUN... [--split test]

`wordings.json` was written by a language model that had not seen the paraphrase rules. Those for
val were read while the rules were made, and those for test were not. The runs are pooled.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch

from changewise.cli.scoring_job import ScoringJob
from changewise.data_modules.sampling.loaders import evaluation_loader
from changewise.language.asking.scope import Gate
from changewise.metrics.text_tallies import is_correct


@torch.no_grad()
def measure(run: Path, split: str, outcomes: dict[str, list[bool]]) -> None:
    unseen = json.loads(Path(__file__).with_suffix(".json").read_text())[split]
    job = ScoringJob.read(run, {"split": split})
    data, model, hardware = job.load(job.tasks), job.build_model(), job.devices.hardware()
    tiles = {tile.id: tile for tile in data.split(split)}
    model.caption_head = None
    steps = evaluation_loader(list(tiles.values()), data.main.config)
    for batch in (batch for step in steps for batch in step):
        rows = [
            [
                (q, text)
                for q in tiles[key].questions
                if (topic := q.id.rpartition("/")[2]) in unseen
                for text in (q.text, *unseen[topic])
            ]
            for key in batch.ids
        ]
        dates = (date.to(hardware.device) for date in (batch.before, batch.after))
        with hardware.autocast():
            said = model.predict(*dates, [[text for _, text in row] for row in rows])
        for row, found in zip(rows, said, strict=True):
            for (q, text), answer in zip(row, found.answers, strict=True):
                wording = "own" if text == q.text else "unseen"
                outcomes[f"{q.kind}/{wording}"].append(bool(is_correct(q, answer)))
    if scope := job.stored.blueprint.scope:
        gate = Gate(scope, lambda words: model.qa_head.reader.sentences.embed(words).cpu().numpy())
        own = [q.text for tile in tiles.values() for q in tile.questions]
        new = [text for texts in unseen.values() for text in texts]
        with hardware.autocast():
            for name, texts in (("own", own), ("unseen", new)):
                outcomes[f"declined/{name}"] += [bool(gate.refusal(text)) for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="val")
    arguments, outcomes = parser.parse_args(), defaultdict(list)
    for run in arguments.runs:
        measure(run, arguments.split, outcomes)
    for name, found in sorted(outcomes.items()):
        print(f"{name:16} {100 * fmean(found):5.1f}% of {len(found):,}")


if __name__ == "__main__":
    main()
