"""C3-Bench: change captions in 51 contexts, for evaluation only (arXiv 2606.25445).

A JSON list gives `index`, `domain`, `image_t0_path`, `image_t1_path` and `captions`. Images lie
in `data/<domain>/<topic>/`.
"""

from collections.abc import Collection
from functools import partial
from pathlib import Path

from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers import _listed as listed
from changewise.data_modules.readers._paths import ImageIndex, parts_of, stem_of
from changewise.errors import ChangewiseError, suggest
from changewise.records import Caption, Corpus, Pair, Task

_DATES = ("image_t0_path", "image_t1_path")


class Config(DataConfig):
    domain: str | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    loaded = listed.load_those_with(listed.find_files(config, "", listed.JSON_SUFFIXES), _DATES)
    if not loaded:
        raise listed.not_found(config, "JSON file with image_t0_path and image_t1_path")
    collector, images = listed.Collector(), ImageIndex(listed.root_folder(config))
    domains: set[str] = set()

    def take(file: Path, record: listed.Record) -> None:
        written = [listed.text_in(record, key) for key in _DATES]
        domains.add(domain := _domain(record, written[0]))
        if config.domain in (None, domain):
            before, after = (images.find(path, file.parent) for path in written)
            captions = tuple(map(Caption, listed.texts_in(record, "captions", "caption")))
            name = f"test/{_name(record, written[0], file, collector)}"
            collector.add("test", Pair(name, name, before, after, captions=captions))

    for file, records in loaded.items():
        collector.read(file, records, partial(take, file))
    return collector.corpus(config, _notes(config.domain, domains))


def _domain(record: listed.Record, path: str) -> str:
    if record.get("domain"):
        return listed.text_in(record, "domain")
    *parents, _ = parts_of(path) or [""]
    below = parents[parents.index("data") + 1 :] if "data" in parents else []
    return below[0] if below else "unknown"


def _name(record: listed.Record, path: str, file: Path, collector: listed.Collector) -> str:
    if record.get("index") is None:
        return stem_of(path)
    index = listed.text_in(record, "index")
    collector.claim(file, f"index {index}")
    return index


def _notes(chosen: str | None, domains: set[str]) -> list[str]:
    if chosen and domains and chosen not in domains:
        raise ChangewiseError(f"No pair has data.domain={chosen}. {suggest(chosen, domains)}")
    if chosen:
        return [f"Only C3-Bench's {chosen} pairs are read."]
    mixed = f"C3-Bench mixes the domains {', '.join(sorted(domains))}. data.domain chooses one."
    return [mixed] if len(domains) > 1 else []
