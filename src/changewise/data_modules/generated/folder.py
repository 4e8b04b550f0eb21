"""Writing scenes to a folder in JL1's layout: once, safely, and never over anything else."""

from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from changewise.console import track
from changewise.data_modules.files.folders import MANIFEST_NAME
from changewise.data_modules.generated.scene import Scene, make_scene
from changewise.data_modules.manifests.table import write_manifest
from changewise.errors import ChangewiseError
from changewise.files import read_json, write_json
from changewise.records import Caption, Pair, Question

#: Goes up whenever the same settings would give other pixels or text.
GENERATOR_VERSION = 1
#: Holds the settings, and exists only once the folder is complete.
MARKER = "generated.json"
#: Below this size the smallest changes would be under a pixel or two wide.
MIN_SIZE = 32

_PENDING = "generated.pending.json"
_LOCK = ".generated.lock"
_CONTENT = {"train", "test", "captions.json", "questions.json", MANIFEST_NAME}
_PNG_END = b"IEND\xaeB`\x82"


def write_scenes(root: Path, *, train: int, test: int, size: int, seed: int) -> None:
    """Make `root` hold these scenes, finishing an interrupted attempt if there was one."""
    counts = {"train": train, "test": test}
    settings = {"format_version": 1, "generator_version": GENERATOR_VERSION}
    settings |= counts | {"size": size, "seed": seed}
    for key, least in {"train": 0, "test": 0, "seed": 0, "size": MIN_SIZE}.items():
        if settings[key] < least:
            raise ChangewiseError(
                f"Cannot generate scenes with {key}={settings[key]}. Use {least} or more."
            )
    try:
        if _has_record(root / MARKER, settings):
            return
        _refuse_other_files(root)  # Before the lock, whose file would be left among them.
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / _LOCK):
            if _has_record(root / MARKER, settings):
                return
            # The settings come first, so that a later attempt knows whose files these are.
            if not _has_record(root / _PENDING, settings):
                write_json(root / _PENDING, settings)
            _write_content(root, counts, size, seed)
            (root / _PENDING).replace(root / MARKER)
    except OSError as error:
        raise ChangewiseError(
            f"Cannot write generated scenes to {root}: {error}. "
            "Set data.root to a writable folder with free space."
        ) from error


def _has_record(record: Path, settings: dict[str, int]) -> bool:
    """Whether the file exists. One that holds other settings is refused."""
    if not record.exists():
        return False
    content = read_json(record)
    found = content if isinstance(content, dict) else {}
    other = [key for key in settings if found.get(key) != settings[key]]
    if differences := "; ".join(f"{x} is {found.get(x)}, not {settings[x]}" for x in other):
        raise ChangewiseError(
            f"{record.parent} holds scenes generated with other settings ({differences}). "
            "Delete it, or set data.root to a new folder."
        )
    return True


def _refuse_other_files(root: Path) -> None:
    names = {path.name for path in root.iterdir()} if root.exists() else set()
    names = {name for name in names if name != _LOCK and not name.endswith(".partial")}
    if names & {_PENDING, MARKER}:
        names -= {_PENDING, MARKER, *_CONTENT}
    if names:
        raise ChangewiseError(
            f"{root} holds files that are not generated scenes, such as {min(names)}. "
            "Set data.root to a new or empty folder."
        )


def _write_content(root: Path, counts: dict[str, int], size: int, seed: int) -> None:
    numbered = [(split, index + 1) for split, count in counts.items() for index in range(count)]
    captions, questions = [], []
    splits: dict[str, list[Pair]] = {split: [] for split in counts}
    for split, number in track(numbered, "Generating scenes"):
        scene = make_scene(seed, split, number, size)
        name = f"image_{number}.png"
        paths = [root / split / part / name for part in ("A", "B", "label")]
        _write_images(scene, paths)
        splits[split].append(_pair(f"{split}/image_{number}", scene, paths))
        entry = {"split": split, "image": name, "origin": "rule"}
        captions.append({**entry, "captions": scene.captions})
        questions.append({**entry, "qa": scene.questions})
    write_json(root / "captions.json", captions)
    write_json(root / "questions.json", questions)
    write_manifest(root / MANIFEST_NAME, splits)


def _pair(name: str, scene: Scene, paths: list[Path]) -> Pair:
    before, after, mask = paths
    captions = tuple(Caption(text, "rule") for text in scene.captions)
    questions = tuple(
        Question(f"{name}/q{number}", asked["question"], asked["answer"], asked["type"], "rule")
        for number, asked in enumerate(scene.questions, start=1)
    )
    return Pair(name, name, before, after, mask, captions, questions)


def _write_images(scene: Scene, paths: list[Path]) -> None:
    # Spotting a cut-off file on resumption is far cheaper than syncing thousands to disk.
    if all(path.exists() and path.read_bytes().endswith(_PNG_END) for path in paths):
        return
    dates = [cv2.cvtColor(image, cv2.COLOR_RGB2BGR) for image in scene.images()]
    for path, pixels in zip(paths, [*dates, scene.mask.astype(np.uint8) * 255], strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
