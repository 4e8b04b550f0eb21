"""The files of a chat model, embedder or screener: fetched, and checked before any is loaded."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError

from changewise.errors import ChangewiseError
from changewise.files import read_json
from changewise.safety import check_base

#: For configs, tokenizers and processors. Weights take `safety.SAFE_LOADING`.
LOCAL_ONLY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
#: Neither pickles nor Python files are fetched, and no folder but an embedder's numbered parts.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"],
    "ignore_patterns": ["[!0-9]*/*"],
}
_PART = re.compile(r"sentence_transformers\.[\w.]+\.(Transformer|Pooling|Dense|Normalize)")
#: Under any other name, a dense layer's weights would be passed over for a pickle.
_WEIGHTS = {"Transformer": "*.safetensors", "Dense": "model.safetensors"}
#: Settings of a processor or an embedder that name another model, or go to a loader as they are.
_LOADING_KEY = re.compile(
    r"audio_tokenizer.*|tokenizer_name_or_path|(model|config|tokenizer|processor)_(args|kwargs)"
)


def checked_folder(name: str, advice: str) -> Path:
    """The folder that `name` is, or that it downloads to. `advice` follows a failed download."""
    given = Path(name).expanduser()
    folder = given.resolve() if given.is_dir() else _download(name, advice)
    for part, weights in [(folder, "*.safetensors"), *_embedder_parts(folder)]:
        if weights and not any(part.glob(weights)):
            raise ChangewiseError(
                f"{name if part == folder else part} has no .safetensors weights, and other "
                "formats can run code when loaded. Convert them with save_pretrained, or choose "
                "another model."
            )
        check_base(part)
        _check_settings(part)
    return folder


def _download(name: str, advice: str) -> Path:
    try:
        return Path(snapshot_download(name, **_FILES))
    except Exception as error:  # the hub client passes on its HTTP library's own errors
        # A rate limit or a gate is named some lines down, in the HTTP error under the client's.
        said = error.__cause__ if isinstance(error.__cause__, HfHubHTTPError) else error
        cause = " ".join(str(said).split())
        raise ChangewiseError(
            f"{name} is not a folder, and cannot be downloaded: {cause}\n{advice}"
        ) from error


def _embedder_parts(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """The folder of each module that sentence-transformers would load, with its weights' name."""
    listing = folder / "modules.json"
    modules = read_json(listing) if listing.exists() else []
    for module in modules if isinstance(modules, list) else [modules]:
        entry = module if isinstance(module, dict) else {}
        kind, path = _PART.fullmatch(str(entry.get("type"))), str(entry.get("path"))
        if not kind or not re.fullmatch(r"[\w-]*", path):
            raise _refusal(listing, f"lists {module}")
        yield folder / path, _WEIGHTS.get(kind[1])


def _check_settings(folder: Path) -> None:
    for file in sorted(folder.glob("*config.json")):
        settings = read_json(file)
        for key, value in settings.items() if isinstance(settings, dict) else ():
            # transformers takes any of its classes for a processor's.
            is_other_class = key == "processor_class" and not str(value).endswith("Processor")
            if value and (is_other_class or _LOADING_KEY.fullmatch(key)):
                raise _refusal(file, f"sets {key}")


def _refusal(file: Path, cause: str) -> ChangewiseError:
    return ChangewiseError(
        f"{file} {cause}, so loading it could fetch or run code. Choose a plain model."
    )
