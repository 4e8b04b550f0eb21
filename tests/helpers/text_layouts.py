"""A miniature of each layout whose text files list the pairs."""

import csv
import importlib
import json
from functools import cache

from changewise.config.composition import compose
from changewise.records import TASKS

NAMES = ("levir_cc", "levir_mci", "cdvqa", "rscc", "rsrcc", "c3_bench", "conversations")


@cache
def defaults(name):
    return compose({"data": name, "data.root": "."})["data"]


def read(name, root, tasks=TASKS, **keys):
    reader = importlib.import_module(f"changewise.data_modules.readers.{defaults(name)['reader']}")
    return reader.read(reader.Config.parse({**defaults(name), "root": root, **keys}), tasks)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def save(path, content):
    touch(path.parent, path.name)
    lines = content if path.suffix == ".jsonl" else [content]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


def ids(corpus):
    return {split: [pair.id for pair in pairs] for split, pairs in corpus.splits.items()}


def problems(corpus):
    return {problem.kind: problem.message for problem in corpus.problems}


def levir_record(split, number=1):
    sentences = [{"raw": " a road appears ."}] * 4 + [{"tokens": ["no", "change"]}]
    name = f"{split}_{number:06d}.png"
    return {"filepath": split, "filename": name, "split": split, "sentences": sentences}


def levir_cc(root, *extra, parts=("A", "B")):
    splits = ("train", "val", "test")
    touch(root, *(f"images/{s}/{part}/{s}_000001.png" for s in splits for part in parts))
    return save(root / "LevirCCcaptions.json", {"images": [*map(levir_record, splits), *extra]})


def levir_mci(root):
    return levir_cc(root, parts=("A", "B", "label"))


def cdvqa(root, split="Val", questions=()):
    images = [{"id": n, "file_name": f"0000{n // 2}.png", "active": True} for n in range(4)]
    asked = [
        {"id": n, "img_id": n, "type": "change_or_not", "question": "Did the water change?"}
        for n in range(4)
    ]
    answers = [{"id": 9 - n, "question_id": n, "answer": ("no", "yes")[n % 2]} for n in range(4)]
    save(root / f"{split}_images.json", {"images": images})
    save(root / f"{split}_answers.json", {"answers": answers[::-1]})
    return save(root / f"{split}_questions.json", {"questions": [*asked, *questions]})


def rscc_record(part, event="flood_00000001", **keys):
    dates = {f"{d}_image": f"/mnt/x/{event}_{d}_disaster_part{part}.png" for d in ("pre", "post")}
    return {**dates, "change_caption": f"Part {part} is flooded.", **keys}


def rscc(root, *extra):
    for date in ("pre", "post"):
        names = [f"flood_00000001_{date}_disaster_part{n}.png" for n in (1, 2, 3)]
        touch(root / "xbd/images-w512-h512/flood", *names)
        touch(root / "xbdsubset/flood/images", names[2])
    return save(root / "captions.jsonl", [*map(rscc_record, (1, 2, 3)), *extra])


CHOICE = "**Question:** What is new?\n**A)** A road\n**B)** A pool\n**C)** Trees\n**D)** Nothing\n"


def rsrcc(root, *texts):
    texts = texts or (f"{CHOICE}**Answer:** B", "Question: Is there a new house? Answer: Yes")
    for split in ("train", "test"):
        paths = [f"images/bucket_00/7_{date}.png" for date in ("before", "after")]
        touch(root / split, *paths)
        with (root / split / "metadata.csv").open("w", newline="") as file:
            header = ["before_file_name", "after_file_name", "text"]
            csv.writer(file).writerows([header, *([*paths, text] for text in texts)])
    return root / "train/metadata.csv"


def c3_bench(root):
    records = []
    for index, domain in enumerate(("satellite_imagery", "anomaly")):
        paths = {f"image_t{n}_path": f"data/{domain}/water/t{n}.png" for n in (0, 1)}
        touch(root, *paths.values())
        records.append(
            {"index": index, **paths, "captions": ["A lake dries."] if index else "Dry."}
        )
    return save(root / "annotations.json", records)


def chat(*texts, split="train"):
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    return {"id": 1, "image": [f"{split}/A/x.png", f"{split}/B/x.png"], "conversations": turns}


def conversations(root):
    touch(root, *(f"images/{split}/{date}/x.png" for split in ("train", "test") for date in "AB"))
    test = {"image_A": "test/A/x.png", "image_B": "test/B/x.png", "captions": ["a", "a", "b"]}
    save(root / "changechat_105k_test.json", [test])
    records = [
        chat("<image> <image> Please briefly describe the changes in these two images.", "A road."),
        chat("<image>\n<image>\nHow many houses are new?", "Two.", "Where?", "Top left."),
    ]
    return save(root / "changechat_105k_train.json", records)
