"""A set's `quality` says how much it resembles the real pairs, in labels and in features.

`change_ratio` and `real_change_ratio` are the changed shares of the pixels. `class_js_distance` is
the Jensen-Shannon distance, from 0 to 1, between `classes` and `real_classes`.
`teacher_change_ratio` is the share of the unlabelled pixels that a teacher marks.

`--fid` adds `fid`, `kid`, `kid_deviation` and `feature_network`, on up to 1,000 second dates of
each kind. It uses Inception with the `fid` extra, and otherwise a ResNet-18. FID is biased upwards
on small sets, so compare figures only for one network and equal numbers of images.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any

import cv2
import numpy as np
from scipy.spatial.distance import jensenshannon

from changewise.console import track
from changewise.errors import ChangewiseError
from changewise.tools.synthesis.material import Material

log = logging.getLogger(__name__)

INCEPTION = "inception-v3-compat"
FALLBACK = "timm/resnet18.a1_in1k"
_BATCH = 16

#: From a list of uint8 (S, S, 3) pictures to a (B, F) tensor.
Extractor = Callable[[Sequence[np.ndarray]], Any]


def label_quality(
    real: Mapping[int, int], synthetic: Mapping[int, int], material: Material
) -> dict[str, Any]:
    """From each set's pixels by kind. The distance is to base 2, so it runs from 0 to 1."""
    ratios = [1 - pixels.get(0, 0) / sum(pixels.values()) for pixels in (real, synthetic)]
    classes = [_class_shares(pixels, material) for pixels in (real, synthetic)]
    names = sorted({*classes[0], *classes[1]})
    shares = [[found.get(name, 0) for name in names] for found in classes]
    with np.errstate(invalid="ignore"):  # Equal shares can round to just below 0.
        distance = float(np.nan_to_num(jensenshannon(*shares, base=2))) if all(classes) else None
    return {
        "change_ratio": ratios[1],
        "real_change_ratio": ratios[0],
        "classes": classes[1],
        "real_classes": classes[0],
        "class_js_distance": distance,
    }


def _class_shares(pixels: Mapping[int, int], material: Material) -> dict[str, float]:
    """Changed and unchanged or, with a legend, the classes within the change on both dates."""
    counts: Counter[str] = Counter()
    for kind, count in sorted(pixels.items()):
        if material.legend is None:
            counts["changed" if kind else "unchanged"] += count
        elif kind:
            for number in material.classes_of(kind):
                counts[material.legend.names[number]] += count
    return {name: count / counts.total() for name, count in counts.items()}


def image_quality(
    real: Iterable[np.ndarray], synthetic: Iterable[np.ndarray], network: str
) -> dict[str, Any]:
    """FID and KID between two sets of uint8 (S, S, 3) pictures."""
    import torch

    name, extract = _open_network(network)
    with torch.no_grad():
        features = [torch.cat(list(_features(p, extract))) for p in (real, synthetic)]
    sizes = dict(zip(("real_images", "synthetic_images"), map(len, features), strict=True))
    return {"feature_network": name, **sizes, **distances(*features)}


def distances(real: Any, synthetic: Any) -> dict[str, float | None]:
    """Between two (N, F) tensors of features. KID takes subsets of half the smaller one."""
    import torch
    from torchmetrics.image.fid import FrechetInceptionDistance
    from torchmetrics.image.kid import KernelInceptionDistance

    if (fewest := min(len(real), len(synthetic))) < 2:
        return dict.fromkeys(("fid", "kid", "kid_deviation"))
    given: Any = torch.nn.Identity()
    given.num_features = real.shape[1]
    with warnings.catch_warnings(action="ignore", category=UserWarning), torch.random.fork_rng([]):
        torch.manual_seed(0)
        fid = FrechetInceptionDistance(given)
        kid = KernelInceptionDistance(given, subset_size=max(2, fewest // 2))
        for metric in (fid, kid):
            metric.update(real.double(), real=True)
            metric.update(synthetic.double(), real=False)
        mean, deviation = kid.compute()
        return {"fid": float(fid.compute()), "kid": float(mean), "kid_deviation": float(deviation)}


def _features(pictures: Iterable[np.ndarray], extract: Extractor) -> Iterator[Any]:
    waiting = track(pictures, "Reading features")
    while batch := list(islice(waiting, _BATCH)):
        yield extract(batch)


def _open_network(name: str) -> tuple[str, Extractor]:
    if name != "auto":
        return name, _timm_network(name)
    if not find_spec("torch_fidelity"):
        log.info('Using %s for FID. For Inception, run: pip install ".[fid]"', FALLBACK)
        return FALLBACK, _timm_network(FALLBACK)
    try:
        return INCEPTION, _inception()
    except (OSError, RuntimeError) as error:
        raise ChangewiseError(
            f"The pairs are made, but Inception's weights cannot be had for FID: {error}\n"
            f"Check the connection, or measure on another scale with --fid {FALLBACK}."
        ) from error


def _inception() -> Extractor:
    import torch
    from torchmetrics.image.fid import NoTrainInceptionV3

    network = NoTrainInceptionV3(INCEPTION, ["2048"])
    return lambda pictures: network(torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2))


def _timm_network(name: str) -> Extractor:
    import timm
    import torch

    from changewise.models.pretrained import NetworkConfig

    try:
        folder = NetworkConfig(name=name, revision=None, pretrained=True, options={}).folder()
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    except (ChangewiseError, OSError, KeyError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise ChangewiseError(
            f"The pairs are made, but {name} cannot be loaded for FID: {cause}\n"
            "Give --fid a timm model's hub id or folder."
        ) from error
    config = timm.data.resolve_model_data_config(network)

    def extract(pictures: Sequence[np.ndarray]) -> Any:
        size = config["input_size"][:0:-1]
        batch = np.stack([cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in pictures])
        batch = ((batch / 255 - config["mean"]) / config["std"]).astype(np.float32)
        return network(torch.from_numpy(batch).permute(0, 3, 1, 2))

    return extract
