"""Runs that differ only in their seed are one setting, named by how it differs from the rest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from changewise.errors import ChangewiseError
from changewise.records import TASKS
from changewise.storage.run_folder import RunFolder
from changewise.sweeps import keys
from changewise.sweeps.comparison.entries import RECORD, Entry
from changewise.sweeps.comparison.splits import split_of
from changewise.sweeps.keys import INCIDENTAL, JOINT, Config, Overrides, digest
from changewise.sweeps.synthetic import RATIO, ROOT, own_set

Groups = Mapping[str, Sequence[Entry]]

_MAX_NAME = 70
_TASK_WEIGHTS = tuple(f"loss.weights.{task}" for task in TASKS)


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


def labelled(groups: Groups, labels: Sequence[Sequence[str]]) -> Groups:
    """Rename each setting that a label names, as it is or by a run's folder. Those come first."""
    names = {}
    for old, new in labels:
        folder = Path(old).expanduser().resolve()
        found = [old] * (old in groups) or [
            name
            for name, runs in groups.items()
            if any(
                (run.run or run.path).resolve().is_relative_to(folder)
                or run.path.resolve() == folder
                for run in runs
            )
        ]
        if len(found) != 1:
            cause = f"holds {len(found)} rows" if found else "is not a row's name or folder"
            raise ChangewiseError(f"--label: {old} {cause}. The rows are: {'; '.join(groups)}.")
        names[found[0]] = new.strip()
    names |= {name: name for name in groups if name not in names}
    if "" in names.values() or len(set(names.values())) < len(names):
        raise ChangewiseError("--label leaves a row with no name or with another's. Change it.")
    return {new: groups[old] for old, new in names.items()}


def setting_config(entry: Entry) -> Config:
    """What decides a run's result beside its seed, by dotted keys."""
    config = keys.without(entry.config, "seed", *INCIDENTAL)
    if name := own_set(config.get(ROOT)):
        config[ROOT] = name
    if entry.data_ids:  # Its content stands for its place.
        return {key: x for key, x in config.items() if key == ROOT or not keys.is_data_path(key)}
    return config


def trained_alike(one: Entry, other: Entry, task: str) -> bool:
    """Whether two runs differ only in the tasks that they train beside `task`, and in weights."""

    def rest(entry: Entry) -> str:
        other_heads = (f"model.{name}" for name in TASKS if name != task)
        config = keys.without(setting_config(entry), *JOINT, *other_heads)
        met = {key: x for key, x in entry.data_ids.items() if key.endswith(("/images", f"/{task}"))}
        return digest([config, entry.variant, entry.code, met, entry.provenance.get("sampling_id")])

    return "sampling_id" in one.provenance and rest(one) == rest(other)


def lost_seeds(groups: Groups, missing: Iterable[Path]) -> set[str]:
    """The settings of which a run with no scores would have been another seed."""

    def decisive(overrides: Overrides) -> Overrides:
        return keys.without(_as_typed(overrides), *INCIDENTAL)

    trained = {n: runs for n, runs in groups.items() if runs[0].config and not runs[0].baseline}
    lost = set()
    for folder in missing:
        with suppress(ChangewiseError):
            config, provenance = RunFolder(folder).read_config()
            lost |= {
                name
                for name, runs in trained.items()
                if decisive(runs[0].overrides) == decisive(provenance.get("overrides", {}))
                and all(entry.config.get("seed") != config.get("seed") for entry in runs)
            }
    return lost


def setting_of(overrides: Overrides) -> Overrides:
    """The overrides that train this setting again, with any seed and in any folder."""
    return keys.without(overrides, "seed", "run_dir", "resume")


def _as_typed(overrides: Overrides) -> Overrides:
    """A setting without the set that its sweep has made, whose path says nothing to a reader."""
    return {k: v for k, v in setting_of(overrides).items() if k != ROOT or not own_set(v)}


def _names(groups: Sequence[list[Entry]]) -> list[str]:
    """The first kind of name that tells each setting from the others."""
    firsts = [entries[0] for entries in groups]
    homes = [entry.run or entry.path for entry in firsts]
    candidates = [[home.resolve().name for home in homes], [str(entry.path) for entry in firsts]]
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
    model, weights = entry.config.get("model", {}), entry.config.get("loss", {}).get("weights", {})
    parts = {"model": entry.overrides.get("model", str(model.get("architecture")))}
    if keys.under(entry.overrides, *_TASK_WEIGHTS):
        heads = keys.heads_of(entry.config)
        ratio = ":".join(f"{weights[task]:g}" for task in TASKS)
        is_alone = len(heads) == 1 and weights[heads[0]] == 1
        parts["loss.weights"] = f"{heads[0]} only" if is_alone else f"weights {ratio}"
    setting = keys.without(_as_typed(entry.overrides), "logger", *_TASK_WEIGHTS)
    shorts = Counter(["seed", *map(_short, setting)])
    for key, value in setting.items():
        if key != "model":
            parts[key] = f"{_short(key) if shorts[_short(key)] == 1 else key}={value}"
    return parts


def _short(key: str) -> str:
    return key.split(".", 1)[-1].removeprefix("synthetic.")
