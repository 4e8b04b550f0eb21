"""Runs that differ only in their seed are one setting, named by how it differs from the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from changewise.console import counted
from changewise.errors import ChangewiseError
from changewise.records import TASKS
from changewise.storage.run_folder import RunFolder
from changewise.sweeps.entries import RECORD, Entry, Missing, Summary
from changewise.sweeps.synthetic import RATIO, ROOT, own_set
from changewise.sweeps.trials import (
    JOINT,
    Config,
    Overrides,
    digest,
    essentials,
    portable,
    with_incidentals,
)

Groups = Mapping[str, Sequence[Entry]]

_MAX_NAME = 70


def group(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Runs with other code or data are no sample of the seed noise, and nor is a repeated seed."""
    groups: dict[tuple[str, int], list[Entry]] = {}
    seen: Counter[tuple[str, object]] = Counter()
    for entry in entries:
        config = setting_config(entry)
        pairs = entry.summary.get("split_id") or split_of(entry.summary)
        evaluation = entry.variant and entry.path.name
        trained = [config, entry.code, entry.data_ids] if entry.run else entry.path
        key = digest([trained, entry.variant, evaluation, pairs])
        seen[key, entry.config.get("seed")] += 1
        groups.setdefault((key, seen[key, entry.config.get("seed")]), []).append(entry)
    return dict(zip(_names(list(groups.values())), groups.values(), strict=True))


def setting_config(entry: Entry) -> Config:
    config: Config = with_incidentals(entry.config, {}) | {"seed": None}
    synthetic = config.get("data", {}).get("synthetic") or {}
    if name := own_set(synthetic.get("root")):
        synthetic["root"] = name
    if entry.data_ids:  # Its content stands for its place.
        config["data"] |= portable({k: x for k, x in config["data"].items() if k != "synthetic"})
        config["mix"] = portable(config.get("mix") or {})
    return config


def trained_alike(one: Entry, other: Entry, task: str) -> bool:
    """Whether two runs differ only in the tasks that they train beside `task`, and in weights."""

    def rest(entry: Entry) -> str:
        config = setting_config(entry)
        loss = {k: v for k, v in config.get("loss", {}).items() if f"loss.{k}" not in JOINT}
        model = {k: v for k, v in config.get("model", {}).items() if k == task or k not in TASKS}
        met = {key: x for key, x in entry.data_ids.items() if key.endswith(("/images", f"/{task}"))}
        origins = [entry.code, met, entry.provenance.get("sampling_id")]
        return digest([config | {"loss": loss, "model": model}, entry.variant, origins])

    return "sampling_id" in one.provenance and rest(one) == rest(other)


def lost_seeds(groups: Groups, missing: Missing) -> set[str]:
    """The settings of which a run with no scores would have been another seed."""
    lost = []
    for folder in missing:
        with suppress(ChangewiseError):
            config, provenance = RunFolder(folder).read_config()
            lost.append((_as_typed(provenance.get("overrides", {})), config.get("seed")))
    return {
        name
        for name, runs in groups.items()
        for setting, seed in lost
        if runs[0].config
        and not runs[0].baseline
        and essentials(setting) == essentials(_as_typed(runs[0].overrides))
        and all(entry.config.get("seed") != seed for entry in runs)
    }


def other_splits(scored: Sequence[tuple[Path, Summary]]) -> str:
    """A line for each different set of pairs, or of one task's labels, if there are several."""
    has_labels = all(summary.get("label_ids") for _, summary in scored)
    lines: dict[str, dict[str, str]] = {}
    for path, summary in scored:
        # Scores of files have no images to hash. Their labels vouch for them, if all have some.
        pairs = summary.get("split_id") or (None if has_labels else split_of(summary))
        labels = {f"{task} labels": mark for task, mark in summary.get("label_ids", {}).items()}
        for what, mark in ({"images": pairs} | labels if pairs else labels).items():
            line = f"  {path}: {split_of(summary)}; {what} {mark}"
            lines.setdefault(what, {}).setdefault(mark, line)
    return next(("\n".join(found.values()) for found in lines.values() if len(found) > 1), "")


def split_of(summary: Summary) -> str:
    """The scored pairs, in words."""
    pairs = summary.get("pairs")
    parts = summary.get("data"), summary.get("split"), pairs and counted(pairs, "pair")
    return ", ".join(str(part) for part in parts if part)


def setting_of(overrides: Overrides) -> Overrides:
    """The overrides that train this setting again, with any seed and in any folder."""
    return {k: v for k, v in overrides.items() if k not in ("seed", "run_dir", "resume")}


def _as_typed(overrides: Overrides) -> Overrides:
    """A setting without the set that its sweep has made, whose path says nothing to a reader."""
    return {k: v for k, v in setting_of(overrides).items() if k != ROOT or not own_set(v)}


def _names(groups: Sequence[list[Entry]]) -> list[str]:
    """The first kind of name that tells each setting from the others."""
    firsts = [entries[0] for entries in groups]
    homes = [entry.run or entry.path for entry in firsts]
    candidates = [
        [home.resolve().name for home in homes],
        [f"{entry.path}" for entry in firsts],
    ]
    # Someone who compares single runs has named their folders with care.
    if any(len(g) > 1 for g in groups) or any((home.parent / RECORD).exists() for home in homes):
        candidates.insert(0, [n if len(n) <= _MAX_NAME else "" for n in differences(firsts)])
    # A baseline that reads no weights has only its data from its run.
    names = [e.variant if e.baseline and "weights" not in e.summary else "" for e in firsts]
    for candidate in candidates:
        counts = Counter(names)
        names = [
            name if name and counts[name] == 1 else _with_variant(other, entry)
            for name, other, entry in zip(names, candidate, firsts, strict=True)
        ]
    return names


def _with_variant(name: str, entry: Entry) -> str:
    if not entry.variant:
        return name
    return f"{entry.variant} ({name})" if name else entry.variant


def differences(entries: Sequence[Entry], without: str = "") -> list[str]:
    """What sets each apart from the others, in its overrides."""
    parts = [{k: v for k, v in _parts(entry).items() if k != without} for entry in entries]
    known = [found for found in parts if found]

    def sets_apart(found: dict[str, str], key: str) -> bool:
        # Another model's lack of a key is no difference worth naming.
        peers = (o for o in known if not key.startswith("model.") or o["model"] == found["model"])
        if key.startswith("data.synthetic.") and key != RATIO:  # Nor is that of a run at ratio 0.
            peers = (o for o in peers if o.get(RATIO) != "ratio=0")
        return any(other.get(key) != found[key] for other in peers)

    names = [", ".join(found[key] for key in found if sets_apart(found, key)) for found in parts]
    # A setting with nothing of its own has the defaults where the others have overrides.
    return [name or ("defaults" if found else "") for name, found in zip(names, parts, strict=True)]


def _parts(entry: Entry) -> dict[str, str]:
    if not entry.config:
        return {}
    model, loss = entry.config.get("model", {}), entry.config.get("loss", {})
    weights = {task: loss.get("weights", {}).get(task, 0) for task in TASKS}
    on = [task for task, weight in weights.items() if weight and model.get(task)]
    parts = {"model": entry.overrides.get("model", str(model.get("architecture")))}
    if any(key.startswith("loss.weights") for key in entry.overrides):
        ratio = ":".join(f"{weight:g}" for weight in weights.values())
        is_alone = len(on) == 1 and weights[on[0]] == 1
        parts["loss.weights"] = f"{on[0]} only" if is_alone else f"weights {ratio}"
    setting = _as_typed(entry.overrides)
    shorts = Counter(["seed", *map(_short, setting)])
    for key, value in setting.items():
        if not key.startswith(("loss.weights", "logger")) and key != "model":
            parts[key] = f"{_short(key) if shorts[_short(key)] == 1 else key}={value}"
    return parts


def _short(key: str) -> str:
    return key.split(".", 1)[-1].removeprefix("synthetic.")
