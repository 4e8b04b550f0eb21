"""C3-Bench: change captions in 51 contexts, for evaluation only (arXiv 2606.25445).

A JSON list gives `index`, `domain`, `image_t0_path`, `image_t1_path` and `captions`. Images lie
in `data/<domain>/<topic>/`.
"""

import re
from collections.abc import Collection

from changewise.data_modules.config import DataConfig
from changewise.data_modules.readers._listed import Collector, Record, stem_of
from changewise.errors import ChangewiseError, suggest
from changewise.records import Caption, Corpus, Pair, Task

_DATES = ("image_t0_path", "image_t1_path")


class Config(DataConfig):
    domain: str | None


def read(config: Config, tasks: Collection[Task]) -> Corpus:
    collector = Collector(config, "JSON file with image_t0_path and image_t1_path")
    domains: set[str] = set()

    def take(record: Record) -> None:
        paths = [record.text(key) for key in _DATES]
        folder = re.search(r"(?:^|[\\/])data[\\/]+([^\\/]+)[\\/]", paths[0])
        domain = str(record.get("domain") or (folder[1] if folder else "unknown")).strip()
        domains.add(domain)
        if config.domain not in (None, domain):
            return
        name = stem_of(paths[0])
        if record.get("index") is not None:
            name = record.text("index")
            collector.claim(record, f"index {name}")
        before, after = (collector.image(path, record.file.parent) for path in paths)
        captions = tuple(map(Caption, record.texts("captions", "caption")))
        collector.add("test", Pair(f"test/{name}", f"test/{name}", before, after, None, captions))

    collector.read(collector.records_with(_DATES), take)
    return collector.corpus(_notes(config.domain, domains))


def _notes(chosen: str | None, domains: set[str]) -> list[str]:
    if chosen and domains and chosen not in domains:
        raise ChangewiseError(f"No pair has data.domain={chosen}. {suggest(chosen, domains)}")
    if chosen:
        return [f"Only C3-Bench's {chosen} pairs are read."]
    mixed = f"C3-Bench mixes the domains {', '.join(sorted(domains))}. data.domain chooses one."
    return [mixed] if len(domains) > 1 else []
