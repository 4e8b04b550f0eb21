"""A model is exported as ONNX, as peft adapters, or as a folder that needs no download.

`mask.onnx` takes `before` and `after` as float32 (1, bands, side, side). Scale the value range to 0
to 1, and put NaN in both for nodata. Normalisation is inside the graph, and so are the model's
flips and turns. It gives `probability` (1, side, side) and, with classes, `classes` (1, maps, side,
side). The metadata key `changewise` has the bands, value range, nodata, threshold and class names
as JSON.

    session = onnxruntime.InferenceSession("exported/mask.onnx")
    probability = session.run(["probability"], {"before": before, "after": after})[0]

Each export is run in ONNX Runtime, and nothing is written if it differs from torch by 0.01.

`adapters/qa/` and `adapters/encoder/` hold each adapter that has a pretrained base, which peft can
load. The language model's adapter reads visual tokens from layers that are not part of it. Nothing
that exists is replaced.
"""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import get_peft_model_state_dict
from safetensors.torch import save
from torch import Tensor, nn

from changewise.errors import ChangewiseError
from changewise.files import atomic_path
from changewise.inference.loaded import LoadedModel
from changewise.models.base import BaseNetwork, ChangeModel
from changewise.models.pretrained import NetworkConfig
from changewise.scratch import make_scratch, remove_scratch

FORMAT_VERSION = 1
#: What each format is called in the output folder.
NAMES = {"onnx": "mask.onnx", "peft": "adapters", "bundle": "model"}

_DATES, _OPSET = ["before", "after"], 18
#: Rounding moves a probability by far less than this, and a wrong translation by more.
_TOLERANCE = 1e-2


class _MaskPath(nn.Module):
    def __init__(self, network: ChangeModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
        outputs, _ = self.network.look(before, after, for_text=False)
        assert outputs.mask_logits is not None
        probability, classes = outputs.mask_logits.sigmoid(), outputs.class_logits
        return (probability,) if classes is None else (probability, classes.argmax(1) + 1)


def export_onnx(model: LoadedModel, path: Path, side: int) -> float:
    """Write the mask path for tiles of `side`. Gives the largest gap from torch's probabilities."""
    import onnxruntime

    mask_path = _MaskPath(model.network).eval()
    shape, seeded = (1, len(model.network.mean), side, side), torch.Generator().manual_seed(0)
    traced, checked = ([torch.rand(shape, generator=seeded) for _ in _DATES] for _ in range(2))
    outputs = ["probability", "classes"][: 2 if model.network.legend else 1]
    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            mask_path,
            tuple(traced),
            input_names=_DATES,
            output_names=outputs,
            opset_version=_OPSET,
            verbose=False,
        )
        expected = mask_path(*checked)[0].numpy()
    assert program is not None
    program.model.metadata_props["changewise"] = json.dumps(_how_to_read(model))
    for node in program.model.graph.all_nodes():  # Stack traces, with this machine's paths.
        node.metadata_props.clear()
    with _staged(path) as drafted, atomic_path(drafted) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(scratch, providers=["CPUExecutionProvider"])
        given = {name: date.numpy() for name, date in zip(_DATES, checked, strict=True)}
        gap = float(np.abs(session.run(["probability"], given)[0] - expected).max())
        if not gap < _TOLERANCE:
            raise ChangewiseError(
                f"ONNX Runtime's probabilities differ from torch's by up to {gap:.2g}, so nothing "
                "was written. Try another --tile, or upgrade torch and onnxscript."
            )
    return gap


def _how_to_read(model: LoadedModel) -> dict[str, Any]:
    data, legend = model.stored.trained_on.get("data", {}), model.network.legend
    return {
        "format_version": FORMAT_VERSION,
        "bands": data.get("bands"),
        "value_range": data.get("value_range") or [0, 255],
        "nodata": data.get("nodata"),
        "threshold": model.stored.decoding.threshold,
        "classes": legend and legend.names,
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter talks on standard output, and warns of its own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ChangewiseError(f"torch cannot export this model to ONNX: {cause}") from error
    finally:
        logger.setLevel(level)


def adapted_parts(model: LoadedModel) -> dict[str, Any]:
    """The pretrained networks that have LoRA adapters, by their keys in the `model` section.

    An adapter on random weights would be wrong on any base that peft can load.
    """
    return {
        name.partition(".")[0].removesuffix("_head"): part.network
        for name, part in model.network.named_modules()
        if isinstance(part, BaseNetwork)
        and part.pretrained
        and hasattr(part.network, "peft_config")
    }


def export_adapters(model: LoadedModel, folder: Path) -> None:
    with _staged(folder) as scratch:
        for part, network in adapted_parts(model).items():
            base: NetworkConfig = getattr(model.stored.blueprint.config, part)
            config = deepcopy(network.peft_config["default"])
            config.base_model_name_or_path, config.revision = base.name, base.revision
            config.task_type, config.inference_mode = "CAUSAL_LM" if part == "qa" else None, True
            config.save_pretrained(scratch / part)
            state = get_peft_model_state_dict(network, save_embedding_layers=False)
            tensors = {f"base_model.model.{key}": x.contiguous() for key, x in state.items()}
            content = save(tensors, {"format": "pt"})
            (scratch / part / "adapter_model.safetensors").write_bytes(content)


def export_bundle(model: LoadedModel, folder: Path) -> None:
    with _staged(folder) as scratch:
        model.stored.bundle(scratch, model.source)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """Yield a place for a file or folder, which moves to `path` once the block has written it."""
    scratch = make_scratch(path.parent)
    try:
        yield scratch / path.name
        (scratch / path.name).rename(path)
    finally:
        remove_scratch(scratch)
