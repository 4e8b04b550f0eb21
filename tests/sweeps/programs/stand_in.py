"""Takes the place of `python -m changewise train resume=RUN`, with scores by formula.

A seed of 13 fails. While a file `hold` lies in the sweep's folder, a trial's first attempt waits
to be stopped.
"""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import yaml

folder = Path(sys.argv[2].removeprefix("resume="))
config = yaml.load((folder / "config.yaml").read_text(), yaml.CSafeLoader)


def note(event):
    with (folder.parent / "events").open("a") as file:
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
        print(json.dumps({"event": event, "trial": folder.name, "gpus": gpus}), file=file)


def save(*_):
    time.sleep(0.1)
    (folder / "saved").touch()
    note("saved")
    sys.exit(143)


signal.signal(signal.SIGTERM, save)
note("resumed" if (folder / "saved").exists() else "started")
if config["seed"] == 13:
    sys.exit("Error: There are problems:\n- 13 is unlucky.\nTry again.")
while (folder.parent / "hold").exists() and not (folder / "saved").exists():
    time.sleep(0.02)

weights = config["loss"]["weights"]
keys = {"mask": "mask/iou", "caption": "caption/rouge_l", "qa": "qa/accuracy"}
metrics = {
    key: 40 + 20 * math.sqrt(weights[task] / sum(weights.values())) + config["seed"]
    for task, key in keys.items()
    if weights[task] and config["model"].get(task)
}
summary = {"format_version": 1, "data": "none", "split": "val", "pairs": 1, "metrics": metrics}
(folder / "metrics.json").write_text(json.dumps(summary))
note("finished")
