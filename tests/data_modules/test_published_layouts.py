"""The layouts of published mask datasets, on miniatures and on the real files."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from listings import defaults, expand, faults, ids, pairs, read, touch
from PIL import Image

from changewise.config.detection import detect_layout
from changewise.data_modules.config import parse_data_config
from changewise.data_modules.plan import is_as_published
from changewise.errors import ChangewiseError
from changewise.records import Window


def test_the_whu_mosaic(tmp_path):
    top = tmp_path / "1. The two-period image data"
    touch(top, "before/before.tif", "after/after.tif", "change label/change_label.tif")
    corpus = read(tmp_path, "whu_cd")
    assert (corpus.name, faults(corpus)) == ("whu_cd", [])
    assert [pair.mask.name for pair in pairs(corpus)] == ["change_label.tif"]


def test_whu_buildings_are_not_taken_for_images(tmp_path):
    touch(tmp_path, "before/before{,_label}.tif", "after/after{,_label}.tif")
    (pair,) = pairs(read(touch(tmp_path, "change label/change_label.tif"), "whu_cd"))
    files = (pair.before, pair.after, *pair.label_files)
    assert [path.stem for path in files] == ["before", "after", "change_label"]


def test_whu_as_published(tmp_path, cli):
    top = tmp_path / "Building change detection dataset_add/1. The two-period image data"
    touch(top, "{2012,2016}/splited_images/{train,test}/{image,label}/0_{0,1}.tif")
    for seed, (split, width) in enumerate({"train": 200, "test": 100}.items()):
        touch(top, f"change_label/{split}/change_label.tif")
        changed = np.zeros((150, width), bool)
        changed[:30, :50] = True
        Image.fromarray(changed).save(top / f"change_label/{split}/change_label.tif")
        for year in (2012, 2016):
            touch(top, f"{year}/whole_image/{split}/{{image,label}}/{year}_{split}.tif")
            noise = np.random.default_rng([seed, year]).integers(256, size=(150, width, 3))
            path = top / f"{year}/whole_image/{split}/image/{year}_{split}.tif"
            Image.fromarray(noise.astype(np.uint8)).save(path)
    found = json.loads(cli("data", "check", top.parent, "--json", "--out", tmp_path / "out"))
    assert (found["layout"], found["pairs"], found["problems"]) == ("whu_cd", 2, [])
    assert {name: x["change_ratio"] for name, x in found["splits"].items()} == {
        "train": pytest.approx(0.05),
        "test": pytest.approx(0.1),
    }
    dates = [(p.before.name, p.after.name) for p in pairs(read(top, "whu_cd"))]
    assert dates == [("2012_train.tif", "2016_train.tif"), ("2012_test.tif", "2016_test.tif")]


@pytest.mark.parametrize("covers", ["label1,label2", "labels/T1,labels/T2"])
def test_land_cover_of_each_date(tmp_path, covers):
    touch(tmp_path, f"{{im1,im2,{covers}}}/02180.png")
    (pair,) = pairs(read(tmp_path, "second"))
    assert pair.cover == tuple(tmp_path / name / "02180.png" for name in covers.split(","))
    assert pair.mask is None
    assert pairs(read(touch(tmp_path, "change/02180.png"), "second"))[0].mask


def test_xbd_takes_the_later_target_or_else_its_polygons(tmp_path):
    for number, split in enumerate(("train", "tier3", "hold", "test")):
        stem = f"some-flood_0000000{number}_{{pre,post}}_disaster"
        touch(tmp_path / split, f"images/{stem}.png", f"labels/{stem}.json")
        touch(tmp_path / split, *[f"targets/{stem}_target.png"] * (split != "tier3"))
    corpus = read(tmp_path, "xbd")
    assert ([len(split) for split in corpus.splits.values()], faults(corpus)) == ([2, 1, 1], [])
    assert [(pair.scene, pair.mask.name) for pair in corpus.splits["train"]] == [
        ("some-flood_00000000", "some-flood_00000000_post_disaster_target.png"),
        ("some-flood_00000001", "some-flood_00000001_post_disaster.json"),
    ]


def test_sztaki_never_trains_on_a_test_window(tmp_path):
    touch(tmp_path, "set/{szada/1,szada/2,Tiszadob/3,Archieve}/{im1.bmp,IM2.BMP,gt.bmp}")
    with pytest.raises(ChangewiseError, match=r"Cannot read .*im1\.bmp"):
        read(tmp_path, "sztaki")
    for scene in ("szada/1", "Tiszadob/3"):
        Image.new("1", (952, 640)).save(tmp_path / "set" / scene / "im1.bmp")
    corpus = read(tmp_path, "sztaki")
    splits = corpus.splits
    assert splits["test_szada"] + splits["test_tiszadob"] == splits["test"]
    assert {pair.window for pair in splits["test"]} == {Window(0, 0, 448, 784)}
    rest = [pair.window for pair in splits["train"] if pair.scene == "Szada/1"]
    assert rest == [Window(0, 784, 448, 168), Window(448, 0, 192, 952)]
    assert (len(splits["train"]), faults(corpus)) == (6, [])
    assert faults(read(tmp_path / "set/szada", "sztaki")) == [("absent_pair", False)]


def test_oscd(tmp_path):
    top = "Onera Satellite Change Detection dataset - "
    touch(tmp_path, top + "Images/{paris,rio,pisa}/imgs_{1,2}{,_rect}/B01.tif")
    touch(tmp_path, top + "{Train Labels/paris,Test Labels/rio}/cm/{cm.png,x-cm.tif}")
    touch(tmp_path, top + "Images/nantes/imgs_1_rect/B01.tif")
    corpus = read(tmp_path, "oscd")
    assert ids(corpus) == {"train": ["paris", "pisa"], "test": ["rio"]}
    (rio,) = corpus.splits["test"]
    assert [p.name for p in (rio.before, rio.after, rio.mask)] == expand(
        "{imgs_1_rect,imgs_2_rect,cm.png}"
    )
    assert [problem.pairs for problem in corpus.problems] == [("pisa",), ()]
    touch(tmp_path, top + "Train Labels/mumbai/cm/cm.png")
    assert faults(read(tmp_path, "oscd"))[2:] == [("absent_pair", False)]


@pytest.mark.parametrize("root", ["copy", "copy/dataset"])
def test_clcd_keeps_its_published_split_from_its_folder_or_the_parent(tmp_path, root):
    numbers = {"train": range(360), "val": range(360, 480), "test": range(480, 600)}
    expected = {split: [f"{split}/{n:05}" for n in own] for split, own in numbers.items()}
    for split, own in numbers.items():
        touch(
            tmp_path / "copy/dataset" / split, *(f"{{time1,time2,label}}/{n:05}.png" for n in own)
        )
    corpus = read(tmp_path / root, detect_layout(tmp_path / root))
    assert (corpus.name, ids(corpus), faults(corpus)) == ("clcd", expected, [])
    assert {(p.before.parent.name, p.after.parent.name) for p in pairs(corpus)} == {
        ("time1", "time2")
    }
    config = parse_data_config(defaults("clcd"))
    assert is_as_published(corpus, config)
    assert not is_as_published(replace(corpus, splits={"train": pairs(corpus)[1:]}), config)


@pytest.mark.parametrize(
    ("data", "listing"),
    [
        ("levir_cd", "LEVIR-CD256/{A,B,label}/train_1_7.png"),
        ("levir_cd", "levir_cd/train/{t1,t2,label}/train_1.png"),
        ("whu_cd", "WHU-CD-256/{A,B,label}/1.png"),
        ("clcd", "CLCD-256/Train/{t1,t2,label}/00000_1.png"),
        ("clcd", "dataset/{val/time1/00360.png,test/time2/00480.png}"),
        (None, "SYSU-CD/{train,val,test}/{time1,time2,label}/00000.png"),
        ("second", "x/{im1,im2,label1,label2}/02180.png"),
        ("xbd", "x/train/images/some-flood_00000001_pre_disaster.png"),
        ("oscd", "x/Images/rio/imgs_1_rect/B01.tif"),
        ("sztaki", "x/{Szada,Tiszadob}/1/im1.bmp"),
        ("ombria", "OmbriaS1/train/BEFORE/S1_before_0001.png"),
        ("jl1", "JL1-CD/train/A/image_1.png"),
        ("jl1", "x/{train/A/image_1.png,generated.json,manifest.jsonl}"),
        ("jl1", "x/{train/A/image_1.png,captions.json}"),
        (None, "x/{train/A/train_1.png,train/label/train_1.png,manifest.csv}"),
        (None, "Levir-CC-dataset/{images/train/A/train_000001.png,LevirCCcaptions.json}"),
        (None, "x/{A,B,label1,label2}/00001.png"),
        (None, "second_try/{A,B,label1,label2}/1.png"),
    ],
)
def test_signatures_know_their_own_layout_only(data, listing):
    def fits(name):
        patterns = defaults(name)["signature"]
        return all(any(re.search(p, path, re.I) for path in expand(listing)) for p in patterns)

    names = ["levir_cd", "whu_cd", "clcd", "second", "xbd", "oscd", "sztaki", "ombria", "jl1"]
    assert list(filter(fits, names)) == ([data] if data else [])


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("data", "folder", "counts"),
    [
        ("folder", "ombria/OmbriaS2", {"train": 624, "test": 70}),
        ("folder", "ombria/OmbriaS1", {"train": 12, "test": 6}),
        ("folder", "ombria", {"train": 636, "test": 76}),
        ("folder", "sztaki", {"train": 13}),
        ("sztaki", "sztaki", {"train": 15, "test": 2, "test_szada": 1, "test_tiszadob": 1}),
        ("folder", "levir-cd-1024", {"train": 2}),
        ("levir_cd", "levir-cd-1024", {"test": 2}),
        ("folder", "xbd-samples", {"train": 1}),
        ("xbd", "xbd-samples", {"train": 1}),
        ("folder", "geotiff", {"train": 3}),
        *(
            ("folder", f"geotiff/{city}", {"train": 1})
            for city in ("beirut", "hongkong", "taizhou")
        ),
    ],
)
def test_real_folders_list_with_no_edit(real_data, data, folder, counts):
    corpus = read(real_data / folder, data)
    assert {split: len(found) for split, found in corpus.splits.items()} == counts
    assert all(pair.mask and "pre_" not in pair.mask.name for pair in pairs(corpus))
    assert not any(problem.serious for problem in corpus.problems)


@pytest.mark.real_data
@pytest.mark.parametrize("data", ["folder", "levir_cd"])
def test_the_odd_levir_sample_is_named(real_data, data):
    corpus = read(real_data / "levir-cd-samples", data)
    assert len(pairs(corpus)) == 12
    assert [problem.pairs for problem in corpus.problems] == [("test_113_0256",)]
    assert [pair.scene for pair in pairs(corpus)].count("test_2") == 2
