import json
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

pytestmark = pytest.mark.real_data

#: A folder, its layout, its pairs and its serious problems.
SETS = [
    ("ombria", "ombria", 694, set()),
    ("ombria/OmbriaS1", "ombria", 18, set()),
    ("sztaki", "sztaki", 17, set()),
    ("levir-cd-samples", "levir_cd", 12, {"missing_partner", "size_mismatch"}),
    ("levir-cd-1024", "levir_cd", 2, set()),
    ("xbd-samples", "xbd", 1, set()),
    ("levir-cc", "levir_cc", 10_077, set()),
    ("cdvqa", "cdvqa", 400, {"missing_file"}),
    ("geotiff/beirut", "folder", 1, set()),
    ("geotiff/hongkong", "folder", 1, {"grid_mismatch"}),
    ("geotiff/taizhou", "folder", 1, set()),
]
FACTS = {
    "levir-cc": {"captions": 50_385},
    "cdvqa": {"questions": 16_441},
    "geotiff/taizhou": {"change_ratio": pytest.approx(4_227 / (4_227 + 17_163))},
}


@pytest.fixture
def check(cli, tmp_path):
    def check(root, status=0):
        cli("data", "check", root, "--json", "--out", tmp_path / "out", status=status)
        return json.loads(cli.printed.out)

    return check


@pytest.mark.parametrize(("folder", "layout", "pairs", "serious"), SETS)
def test_published_sets_check_with_no_edit(real_data, check, folder, layout, pairs, serious):
    result = check(real_data / folder, status=2 if serious else 0)
    assert (result["layout"], result["pairs"]) == (layout, pairs)
    assert {problem["kind"] for problem in result["problems"] if problem["serious"]} == serious
    assert all(result[key] == value for key, value in FACTS.get(folder, {}).items())


@pytest.fixture(scope="module")
def tiles(real_data):
    folder = real_data / "ombria/OmbriaS2/train"
    parts = [sorted((folder / part).iterdir())[::80] for part in ("BEFORE", "AFTER", "MASK")]
    return [
        (Image.open(a), Image.open(b), np.asarray(Image.open(mask).convert("L")) > 0)
        for a, b, mask in zip(*parts, strict=True)
    ]


def palette(mask):
    image = Image.fromarray(mask.astype(np.uint8))
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


MASKS = {
    "0/1": lambda mask: Image.fromarray(mask.astype(np.uint8)),
    "0/255": lambda mask: Image.fromarray(mask * np.uint8(255)),
    "one bit": Image.fromarray,
    "palette": palette,
    "rgb": lambda mask: Image.fromarray(mask[..., None] * np.uint8([255, 255, 255])),
    "16-bit": lambda mask: Image.fromarray(mask * np.uint16(65535)),
}
#: The mask's encoding, the three files' names, and the manifest if there is one.
WAYS = [
    ("0/255", "A/{}.png", "B/{}.png", "label/{}.png", None),
    ("0/1", "T1/{}.bmp", "T2/{}.bmp", "GT/{}.bmp", None),
    ("palette", "before/{}.jpg", "after/{}.jpg", "mask/{}.png", None),
    ("rgb", "pre/{}.tif", "post/{}.tif", "masks/{}.tif", None),
    ("16-bit", "im1/{}.PNG", "im2/{}.JPG", "Labels/{}.png", None),
    ("0/1", "Before/{}.geo.tif", "After/{}.geo.tif", "Mask/{}.geo.tif", None),
    ("one bit", "A/2019-05-01_{}.png", "B/2021-06-02_{}.png", "label/{}.png", None),
    ("0/255", "x/{}.png", "y/{}.png", "z/{}.png", "pairs.csv"),
    ("0/1", "x/{}.jpg", "y/{}.jpg", "z/{}.png", "manifest.json"),
    ("palette", "x/{}.tif", "y/{}.tif", "z/{}.tif", "manifest.jsonl"),
]


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.name.endswith(".geo.tif"):
        image.save(path)
        return
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    grid = {"crs": "EPSG:32634", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open(path, "w", "GTiff", *image.size, len(bands), dtype="uint8", **grid) as file:
        file.write(bands)


def manifest_text(name, rows):
    if name.endswith(".csv"):
        lines = ["Flood tiles;;", "Before;After;Mask", ";;", *(";".join(row) for row in rows)]
        return "\ufeff" + "\r\n".join(lines).replace("/", "\\") + "\r\n\r\n"
    entries = [dict(zip(("before", "after", "mask"), row, strict=True)) for row in rows]
    return json.dumps(entries) if name.endswith(".json") else "\n".join(map(json.dumps, entries))


@pytest.mark.parametrize("way", WAYS, ids=lambda way: f"{way[0]} {way[4] or way[1]}")
def test_one_set_saved_in_ten_ways_reads_the_same(tiles, check, tmp_path, way):
    encoding, *names, manifest = way
    root = tmp_path / "set"
    rows = [[name.format(f"tile{number}") for name in names] for number in range(len(tiles))]
    for (before, after, mask), row in zip(tiles, rows, strict=True):
        for image, name in zip((before, after, MASKS[encoding](mask)), row, strict=True):
            save(image, root / name)
    if manifest:
        (root / manifest).write_bytes(manifest_text(manifest, rows).encode())
    result = check(root)
    assert result["pairs"] == len(tiles) == 8
    assert result["change_ratio"] == pytest.approx(np.mean([mask for *_, mask in tiles]))


@pytest.mark.parametrize("quality", [60, 95])
def test_a_renamed_jpeg_copy_leaks_and_look_alikes_do_not(real_data, check, tmp_path, quality):
    source, root = real_data / "ombria/OmbriaS2", tmp_path / "set"
    # Tiles 2 and 19 share a coarse layout, and so do 1 and 18.
    for split, numbers in {"train": (1, 2, 3), "test": (18, 19)}.items():
        for part in ("before", "after", "mask"):
            (root / split / part).mkdir(parents=True)
            Image.new("RGB", (256, 256)).save(root / split / part / f"blank_{split}.png")
            for number in numbers:
                file = source / split / part.upper() / f"S2_{part}_{number:04d}.png"
                shutil.copyfile(file, root / split / part / f"{number}.png")
    assert check(root)["problems"] == []

    shutil.copyfile(root / "train/mask/3.png", root / "test/mask/new.png")
    for part in ("before", "after"):
        copy = root / "test" / part / "new.jpg"
        Image.open(root / "train" / part / "3.png").save(copy, quality=quality)
    [problem] = check(root, status=2)["problems"]
    assert (problem["kind"], problem["pairs"]) == ("leakage", ["train/3"])
    assert "new.jpg" in problem["message"]
