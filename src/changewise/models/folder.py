"""A model folder has what is needed to rebuild a trained model.

A folder holds `config.json`, `model.safetensors`, `fingerprints.json`, a model card and, where a
head learned one, `vocabulary.json`. Frozen pretrained weights are named in the config, and are
copied under `bases/` only in a bundle.

The folder keeps its run's `evaluation.beams`, `evaluation.views` and `evaluation.threshold`. A
tuned threshold is stored at the end of the run. Until then, and for a checkpoint, it is 0.5.
Validation during training always takes one view.
"""

import json
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError
from torch import Tensor

from changewise.errors import ChangewiseError, check_format_version
from changewise.files import atomic_path, hash_whole, read_json, write_json, write_text
from changewise.models.base import ChangeModel
from changewise.models.blueprint import Blueprint, Decoding
from changewise.models.card import model_card
from changewise.models.configs import parse_model_config
from changewise.models.precision import Hardware
from changewise.models.pretrained import model_files, pretrained_sources, with_bases_in
from changewise.models.tensor_files import read_tensors, serialise

#: Version 2 adds optional keys. Without them, a model is built as in version 1.
FORMAT_VERSION = 2
CONFIG, WEIGHTS, VOCABULARY = "config.json", "model.safetensors", "vocabulary.json"
SEEN, CARD, BASES = "fingerprints.json", "README.md", "bases"
_CHECKSUMS = "checksums.json"


@dataclass(frozen=True)
class StoredModel:
    """A blueprint, its trained tensors, and what it was trained on.

    `trained_on` has the run's `data` and `mix` sections and its `origins`, and `seen` its pairs'
    fingerprints.
    """

    blueprint: Blueprint
    state: dict[str, Tensor]
    trained_on: dict[str, Any]
    seen: dict[str, Any] = field(default_factory=dict)
    decoding: Decoding = field(default_factory=Decoding)

    @property
    def origins(self) -> dict[str, Any]:
        """What every result must tell of the training. An earlier model may record neither."""
        return {key: self.trained_on.get(key) for key in ("start", "used_unlabelled")}

    def build(
        self, hardware: Hardware | None, source: Path, without: Collection[str] = ()
    ) -> ChangeModel:
        """`source` is where the weights were read from. Base models bundled there come first.

        The heads of the tasks in `without` are left out.
        """
        _check_bases(source / BASES)
        config = self.blueprint.config.model_copy(update=dict.fromkeys(without))
        model = replace(self.blueprint, config=with_bases_in(config, source / BASES)).build(
            hardware
        )
        model.views = self.decoding.views
        names = self.state.keys() & model.state_dict() if without else self.state
        model.load_trained_state({name: self.state[name] for name in names}, source)
        return model.eval()

    def save(self, folder: Path) -> None:
        if self.blueprint.vocabulary:
            write_text(folder / VOCABULARY, self.blueprint.vocabulary.serialised)
        write_text(folder / SEEN, json.dumps(self.seen))
        self.write_description(folder)
        # Within a run only this file changes, so replacing it alone keeps the folder whole.
        with atomic_path(folder / WEIGHTS) as scratch:
            scratch.write_bytes(serialise(self.state))

    def write_description(self, folder: Path, summary: Mapping[str, Any] | None = None) -> None:
        """Write the card and the config. Both take the threshold that `summary` was scored at."""
        decoding = self.decoding.model_dump()
        decoding |= {key: summary[key] for key in decoding} if summary else {}
        plain = {key: x for key, x in self.blueprint.to_plain().items() if key != "vocabulary"}
        plain |= {"decoding": decoding, "trained_on": self.trained_on}
        write_json(folder / CONFIG, {"format_version": FORMAT_VERSION, **plain})
        card = model_card(self.blueprint, self.trained_on, decoding, summary)
        write_text(folder / CARD, card)

    def bundle(self, folder: Path, source: Path) -> None:
        """Save with a copy of every base model, so that the folder loads with no connection."""
        self.save(folder)
        if (source / CARD).is_file():  # It may have scores, or its owner's edits.
            shutil.copyfile(source / CARD, folder / CARD)
        for part, base in pretrained_sources(self.blueprint.config).items():
            bundled = source / BASES / part
            (folder / BASES / part).mkdir(parents=True)
            for file in model_files(bundled if bundled.is_dir() else base.folder()):
                shutil.copyfile(file, folder / BASES / part / file.name)
        if copies := sorted((folder / BASES).glob("*/*")):
            hashes = {f"{file.parent.name}/{file.name}": hash_whole(file) for file in copies}
            write_json(folder / BASES / _CHECKSUMS, hashes)

    @classmethod
    def load(cls, folder: Path) -> Self:
        plain = read_json(folder / CONFIG)
        version = plain.get("format_version") if isinstance(plain, dict) else None
        check_format_version(version, FORMAT_VERSION, folder / CONFIG)
        try:
            needed = parse_model_config(plain["model"]).needs_vocabulary
            vocabulary = (folder / VOCABULARY).read_text(encoding="utf-8") if needed else None
            blueprint = Blueprint.from_plain({**plain, "vocabulary": vocabulary})
            seen, state = read_json(folder / SEEN), read_tensors(folder / WEIGHTS)
            decoding = Decoding.parse(plain["decoding"], "decoding")
            return cls(blueprint, state, plain["trained_on"], seen, decoding)
        except (OSError, KeyError, ValueError, SafetensorError) as error:
            raise ChangewiseError(
                f"The model folder {folder} is damaged: {error}. Restore it from a copy."
            ) from error


def _check_bases(bases: Path) -> None:
    """A bundle of version 1 has no checksums."""
    stored = read_json(bases / _CHECKSUMS) if (bases / _CHECKSUMS).is_file() else {}
    for file in bases.glob("*/*"):
        if (own := stored.get(f"{file.parent.name}/{file.name}")) and own != hash_whole(file):
            raise ChangewiseError(f"{file} does not match its checksum. Restore it from a copy.")
