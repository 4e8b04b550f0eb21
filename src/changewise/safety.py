"""What a base model's folder may not hold, since transformers would unpickle or fetch for it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from changewise.errors import ChangewiseError
from changewise.files import read_json

#: Left alone, transformers fetches compiled kernels from the hub.
SAFE_LOADING = {
    "trust_remote_code": False,
    "use_safetensors": True,
    "weights_only": True,
    "use_kernels": False,
    "attn_implementation": "eager",
}
#: Whatever they are told, these fetch a kernel or pass their settings to another loader.
FETCHING_TYPES = ("mra", "rwkv", "sam3_video", "timm_backbone", "timm_wrapper", "yoso")
#: Settings that name other files, other models or kernels.
_FETCHING_KEYS = (
    "backbone", "configuration_files", "experts_implementation", "gguf_file",
    "quantization_config", "transformers_weights",
)  # fmt: skip
_SHARD = re.compile(r"[\w.-]+\.safetensors")
#: transformers takes any of its classes for a tokenizer's, and RAG's loads further folders.
_TOKENIZER = re.compile(r"(?!Rag)\w*(Tokenizer(Fast)?|Backend)")


def check_base(folder: Path) -> None:
    for file, cause in _hazards(folder):
        raise ChangewiseError(
            f"{file} {cause}, so loading it could fetch or run code. Use a plain model: whole "
            "and unquantised, with .safetensors weights."
        )


def _hazards(folder: Path) -> Iterator[tuple[Path, str]]:
    if (adapter := folder / "adapter_config.json").exists():
        yield adapter, "makes this an adapter for another model"
    for index in folder.glob("*.safetensors.index.json"):
        for key, shards in _settings(index):
            for shard in shards.values() if key == "weight_map" and type(shards) is dict else ():
                if not (_SHARD.fullmatch(str(shard)) and (folder / str(shard)).is_file()):
                    yield index, f"names {shard}, which is no .safetensors file beside it"
    for file in (folder / "config.json", folder / "tokenizer_config.json"):
        yield from ((file, f"sets {k}") for k, value in _settings(file) if _fetches(k, value))


def _settings(file: Path) -> Iterator[tuple[str, Any]]:
    """Each key and value of a JSON file, at any depth."""
    waiting = [read_json(file)] if file.exists() else []
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield from value.items()
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


def _fetches(key: str, value: Any) -> bool:
    return bool(value) and (
        key in _FETCHING_KEYS
        or (key == "model_type" and value in FETCHING_TYPES)
        or (key == "tokenizer_class" and not _TOKENIZER.fullmatch(str(value)))
        or (key.endswith("_implementation") and "/" in str(value))
    )
