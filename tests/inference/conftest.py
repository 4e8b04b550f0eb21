import json
import runpy
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import torch
from rasterio.warp import transform_geom

import changewise
from changewise.models.base import Normalisation, Outputs
from changewise.models.blueprint import Blueprint, Imagery
from changewise.models.folder import StoredModel
from changewise.models.precision import Hardware
from changewise.models.text.vocabulary import Vocabulary

TEXT = ["Where is the change? In the upper left.", "A road was built. Yes, no, top, bottom."] * 2
SHORT = ("model.caption.max_tokens=5", "model.qa.max_tokens=5")


@pytest.fixture(scope="session")
def store(configure, tmp_path_factory):
    """Save an untrained model whose mask is about half on, as if trained on 32 px at 10 m."""

    @cache
    def store(*overrides, legend=None, bands=3, resolution=10, scaling=None, dark=None):
        overrides = overrides or ("model=tiny", *SHORT)
        config = configure(*overrides, "data=generated", "data.crop=64")
        vocabulary = Vocabulary.learn(TEXT, 300) if config.model.needs_vocabulary else None
        normalisation = Normalisation(mean=[0.5] * bands, std=[0.25] * bands)
        declared = (
            {"scales": [scaling[0]] * bands, "offsets": [scaling[1]] * bands} if scaling else {}
        )
        imagery = Imagery(side=32, resolution=resolution, dark=dark, **declared)
        plan = Blueprint(config.model, normalisation, vocabulary, legend, imagery)
        torch.manual_seed(0)
        network = plan.build(Hardware.choose("cpu", "fp32")).eval()
        for name, parameter in network.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.05)
        if getattr(network, "mask_head", None):
            logits = network(*torch.rand(2, 1, bands, 64, 64)).mask_logits
            network.mask_head.classify.bias.data -= logits.detach().median()
        trained_on = config.model_dump(mode="json", include={"data", "mix"})
        folder = tmp_path_factory.mktemp("model")
        StoredModel(plan, network.trained_state(), trained_on).save(folder)
        return folder

    return store


@pytest.fixture(scope="session")
def folder(store):
    return store()


@pytest.fixture(scope="session")
def model(folder):
    return changewise.load(folder, "cpu", "fp32")


@pytest.fixture(scope="session")
def by_pixel(store):
    """A model that looks at each pixel alone: it changed if its first band grew by a fifth.

    With a legend, the second band of each date says which class it is.
    """

    def by_pixel(legend=None, *overrides, **training):
        folder = store("model=fc_siam_diff_tiny", *overrides, legend=legend, **training)
        model = changewise.load(folder, "cpu", "fp32")

        def encode(before, after, for_text):
            outputs = Outputs(20 * ((after - before)[:, 0] - 0.2).nan_to_num(0))
            if legend:
                green = torch.stack([before[:, 1], after[:, 1]], dim=1)[:, -legend.maps :]
                outputs.class_logits = torch.stack([0.5 - green, green - 0.5], 1).nan_to_num(0)
            return outputs, None

        model.network.encode = encode
        return model

    return by_pixel


@pytest.fixture(scope="session")
def plain(by_pixel):
    return by_pixel()


@pytest.fixture
def run_plain(cli, plain, monkeypatch):
    """`changewise predict`, with the model that looks at each pixel alone."""
    monkeypatch.setattr("changewise.inference.engine.Engine", lambda *_: plain._engine)
    return lambda *words, status=0: cli("predict", "RUN", *words, status=status)


@pytest.fixture
def geojson(tmp_path):
    """Save shapes, given in metres east and south of the usual corner, in WGS 84."""

    def geojson(name, *shapes):
        on_map = (shapely.transform(x, lambda at: at * (1, -1) + (500_000, 5e6)) for x in shapes)
        outlines = (transform_geom("EPSG:32633", "EPSG:4326", shape) for shape in on_map)
        features = [{"type": "Feature", "properties": {}, "geometry": x} for x in outlines]
        (tmp_path / name).write_text(
            json.dumps({"type": "FeatureCollection", "features": features})
        )
        return tmp_path / name

    return geojson


@pytest.fixture
def noise():
    def noise(height, width, bands=3):
        return np.random.default_rng(0).integers(1, 255, (2, height, width, bands), np.uint8)

    return noise


@pytest.fixture
def geotiff(tmp_path):
    def geotiff(name, values, crs="EPSG:32633", at=(500_000, 5e6), size=10, **profile):
        bands = np.atleast_3d(values).transpose(2, 0, 1)
        profile = {"transform": rasterio.Affine(size, 0, at[0], 0, -size, at[1]), **profile}
        shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.open(
                tmp_path / name, "w", "GTiff", dtype=bands.dtype, crs=crs, **shape, **profile
            ) as file,
        ):
            file.write(bands)
        return tmp_path / name

    return geotiff


@pytest.fixture
def painted(geotiff):
    """Two GeoTIFFs that differ exactly on a boolean mask."""

    def painted(mask, **place):
        before = np.full((*mask.shape, 3), 100, np.uint8)
        after = before + np.uint8(150) * mask[..., None]
        return geotiff("before.tif", before, **place), geotiff("after.tif", after, **place)

    return painted


#: The models' tests make small base models in folders, and these need them too.
pretrained = runpy.run_path(str(Path(__file__).parents[1] / "models" / "conftest.py"))["pretrained"]
