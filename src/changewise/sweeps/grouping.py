"""Runs that differ only in their seed are one setting, named by how it differs from the rest."""

from collections import Counter
from collections.abc import Sequence

from changewise.records import TASKS
from changewise.sweeps.entries import RECORD, Entry
from changewise.sweeps.trials import Overrides, digest, with_incidentals

_MAX_NAME = 70


def group(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """A second run of one config and seed is a setting of its own: it is no sample of the noise."""
    groups: dict[tuple[str, int], list[Entry]] = {}
    seen: Counter[tuple[str, object]] = Counter()
    for entry in entries:
        config = with_incidentals(entry.config, {}) | {"seed": None}
        pairs = entry.summary.get("split_id") or split_of(entry.summary)
        evaluation = entry.variant and entry.path.name
        key = digest([config if entry.run else entry.path, entry.variant, evaluation, pairs])
        seen[key, entry.config.get("seed")] += 1
        groups.setdefault((key, seen[key, entry.config.get("seed")]), []).append(entry)
    return dict(zip(_names(list(groups.values())), groups.values(), strict=True))


def split_of(summary: dict[str, object]) -> str:
    """The scored pairs, in words."""
    parts = summary.get("data"), summary.get("split"), f"{summary.get('pairs')} pairs"
    return ", ".join(str(part) for part in parts if part)


def setting_of(entry: Entry) -> Overrides:
    """The overrides that train this setting again, with any seed and in any folder."""
    return {k: v for k, v in entry.overrides.items() if k not in ("seed", "run_dir", "resume")}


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
        candidates.insert(0, _differences(firsts))
    names = [""] * len(groups)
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


def _differences(entries: Sequence[Entry]) -> list[str]:
    parts = [_parts(entry) for entry in entries]
    known = [found for found in parts if found]

    def sets_apart(found: dict[str, str], key: str) -> bool:
        # Another model's lack of a key is no difference worth naming.
        peers = (o for o in known if not key.startswith("model.") or o["model"] == found["model"])
        return any(other.get(key) != found[key] for other in peers)

    names = [", ".join(found[key] for key in found if sets_apart(found, key)) for found in parts]
    # A setting with nothing of its own has the defaults where the others have overrides.
    names = [
        name or ("defaults" if found else "") for name, found in zip(names, parts, strict=True)
    ]
    return [name if len(name) <= _MAX_NAME else "" for name in names]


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
    for key, value in setting_of(entry).items():
        if not key.startswith(("loss.weights", "logger")) and key != "model":
            parts[key] = f"{key.split('.', 1)[-1]}={value}"
    return parts
