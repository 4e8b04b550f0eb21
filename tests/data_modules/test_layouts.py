"""How the folder reader finds dates, labels and splits."""

import re
import shlex

import pytest
from listings import expand, faults, ids, pairs, read, touch

from changewise.config.overrides import parse_value, split_overrides
from changewise.errors import ChangewiseError


@pytest.mark.parametrize(
    "names",
    ["A B label", "t1 T2 GT", "Before AFTER masks", "pre post OUT", "im1 im2 change",
     "time1 time2 cm", "Image_1 Image_2 targets", "2019 2021-05-03 labels",
     "pre-event post-event Ground_Truth", "Before_2018 After_2021 Change_Masks",
     "2018-pre 2018-post gt", "prev curr label"],
)  # fmt: skip
def test_the_usual_folder_names(tmp_path, names):
    before, after, mask = names.split()
    touch(tmp_path, f"{before}/x_{{2,10}}.JPG", f"{after}/x_{{2,10}}.tif", f"{mask}/x_{{2,10}}.png")
    touch(tmp_path, f"{before}/._x_2.png", f"{after}/Thumbs.db", f"__MACOSX/{mask}/y.png")
    corpus = read(tmp_path)
    assert (corpus.name, ids(corpus), faults(corpus)) == ("folder", {"train": ["x_2", "x_10"]}, [])
    first = pairs(corpus)[0]
    assert [p.parent.name for p in (first.before, first.after, first.mask)] == names.split()


@pytest.mark.parametrize(
    "patterns",
    [
        "{train,test}/{A,B,label}/1.png",
        "{A,B,label}/{Training,TEST}/1.png",
        "set/set/{train,test}/{A,B,label}/1.png",
        "train/train/{A,B,label}/1.png test/part/{A,B,label}/1.png",
        "images/{train,test}/{A,B}/1.png masks/{train,test}/1.png",
        "change/{train,test}/{A,B,label}/1.png",
        "{train,test}/images/1_{pre,post}.png {train,test}/masks/1.png",
        "{train,test}/1_{t1,t2,mask}.png",
        "{train,test}_set/{A,B,label}/1.png",
        "{Train,Test}Data/{A,B,label}/1.png",
        "{A,B,label}/{trainset,testset}/1.png",
        "{train,test1}/{A,B,label}/1.png",
    ],
)
def test_split_folders_lie_anywhere(tmp_path, patterns):
    corpus = read(touch(tmp_path, *patterns.split()))
    assert (ids(corpus), faults(corpus)) == ({"train": ["train/1"], "test": ["test/1"]}, [])
    for split, (pair,) in corpus.splits.items():
        assert all(split in str(p.relative_to(tmp_path)).lower() for p in (pair.after, pair.mask))


@pytest.mark.parametrize("files", ["before,after,change", "im1,im2,gt", "A,B,label"])
def test_a_folder_a_scene(tmp_path, files):
    touch(tmp_path, f"{{lyon,nice}}/{{{files}}}.tif")
    assert ids(read(tmp_path)) == {"train": ["lyon", "nice"]}
    (pair,) = pairs(read(tmp_path / "lyon"))
    assert pair.id == "lyon"
    assert [p.stem for p in (pair.before, pair.after, pair.mask)] == files.split(",")


def test_names_that_only_look_like_roles(tmp_path):
    assert ids(read(touch(tmp_path / "1", "{a,b}/{before,after}.tif"))) == {"train": ["a", "b"]}
    assert ids(read(touch(tmp_path / "2", "{A,B}/{a,b}.tif"))) == {"train": ["a", "b"]}
    with pytest.raises(ChangewiseError, match=r"spring, winter.*data\.folders\.before=spring"):
        read(touch(tmp_path / "3", "{spring,winter}/img{1,2,3}.tif"))


@pytest.mark.parametrize("files", ["im1,im2,gt", "t1,t2", "20190503,20210503,mask"])
def test_scenes_may_be_called_like_roles(tmp_path, files):
    corpus = read(touch(tmp_path, f"{{a,b,lyon,new,old,ref}}/{{{files}}}.png"))
    assert (ids(corpus), faults(corpus)) == ({"train": expand("{a,b,lyon,new,old,ref}")}, [])
    assert {
        ",".join(f.stem for f in (p.before, p.after, *p.label_files)) for p in pairs(corpus)
    } == {files}


@pytest.mark.parametrize("pattern", ["my_test/{A,B}/{1,2}.png", "test_{1,2}/{before,after}.png"])
def test_a_split_word_that_leaves_nothing_to_train_on_is_a_name(tmp_path, pattern):
    corpus = read(touch(tmp_path / "test_run", pattern))
    assert (list(corpus.splits), faults(corpus)) == (["train"], [])


@pytest.mark.parametrize("name", ["{}_ids.txt", "{}.csv"])
def test_lists_under_other_names(tmp_path, name):
    touch(tmp_path, "{A,B}/{1,2}.png")
    (tmp_path / name.format("train")).write_text("1.png")
    (tmp_path / name.format("test")).write_text("image_id\n2.png")
    (tmp_path / "train_log.txt").write_text("It ran.")
    corpus = read(tmp_path)
    assert (ids(corpus), faults(corpus)) == ({"train": ["1"], "test": ["2"]}, [])


def test_formats_that_are_not_read_are_named(tmp_path):
    with pytest.raises(ChangewiseError, match=r"A/2\.heic.*Convert"):
        read(touch(tmp_path, "{A,B}/2.heic"))
    assert faults(read(touch(tmp_path, "{A,B}/1.png"))) == [("unsupported_format", True)]
    assert faults(read(touch(tmp_path, "{A,B}/2.tif", "demo.gif"))) == []


def test_other_names_can_be_set(tmp_path):
    touch(tmp_path, "{spring,winter,flooded}/1.png")
    corpus = read(tmp_path, folders={"before": "winter", "after": "spring"})
    assert (pairs(corpus)[0].mask, faults(corpus)) == (None, [("unread_file", False)])
    assert "flooded/1.png" in corpus.problems[0].message
    (pair,) = pairs(
        read(tmp_path, folders={"before": "winter", "after": "spring", "mask": "flooded"})
    )
    assert (pair.before.parent.name, pair.mask.parent.name) == ("winter", "flooded")


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{dry,wet,label}/1.png", "dry,wet"),
        ("{train,test}/{lyon,nice}/{dry,wet}/1.png", "dry,wet"),
        ("set/{dry,wet}/{train,test}/images/1.png", "dry,wet"),
        ("{A,later}/1.png", "A,later"),
        ("{01,02,masks}/1.png", "01,02"),
        ("{May's flight,$(next),masks}/1.png", "$(next),May's flight"),
        ("{前时相,后时相,标签}/1.png", "前时相,后时相"),
    ],
)
def test_the_refusal_of_other_names_spells_out_keys_that_work(tmp_path, pattern, names):
    with pytest.raises(ChangewiseError) as refusal:
        read(touch(tmp_path, pattern))
    words = shlex.split(re.search("add: (.*)", str(refusal.value))[1])
    given = {key.split(".")[-1]: parse_value(key, x) for key, x in split_overrides(words).items()}
    earlier, later = names.split(",")
    corpus = read(tmp_path, folders=given)
    assert all(earlier in p.before.parts and later in p.after.parts for p in pairs(corpus))
    assert not any(problem.serious for problem in corpus.problems)


def polygon_files(root, *patterns):
    """Every .json among them starts as LabelMe's does."""
    for path in touch(root, *patterns).rglob("*.json"):
        path.write_text('{"version": "5.4.1", "flags": {}, "shapes": []}')
    return root


@pytest.mark.parametrize(
    ("patterns", "masks"),
    [
        ("{A,B}/{1,2}.tif label/{1,2}.{shp,shx,dbf,prj}", "label/{1,2}.shp"),
        ("{A,B}/{1,2}.png B/{1,2}.json", "B/{1,2}.json"),
        ("{A,B}/{1,2}.png A/1.json B/2.json", "{A/1,B/2}.json"),
        ("{1,2}_{pre,post}.png {1,2}_post.json", "{1,2}_post.json"),
        ("{1,2}_{pre,post}.tif {1,2}_mask.gpkg", "{1,2}_mask.gpkg"),
        ("{1,2}/{before,after}.tif {1,2}/change.geojson", "{1,2}/change.geojson"),
        ("{A,B}/{1,2}.tif labels.gpkg", "labels{,}.gpkg"),
        ("{A,B}/{1,2}.tif label/flood.shp", "label/flood{,}.shp"),
        ("{train,test}/{A,B}/1.tif changes.geojson", "changes{,}.geojson"),
        ("{train,test}/{A,B}/1.tif {.,test}/labels.gpkg", "{.,test}/labels.gpkg"),
        ("{train,test}/{A,B}/1.tif labels.gpkg test/label/1.png", "{labels.gpkg,test/label/1.png}"),
    ],
)
def test_polygons_stand_in_for_masks(tmp_path, patterns, masks):
    corpus = read(polygon_files(tmp_path, *patterns.split()))
    assert [pair.mask for pair in pairs(corpus)] == [tmp_path / name for name in expand(masks)]
    assert corpus.problems == ()


@pytest.mark.parametrize(
    "other", ["label/index.geojson", "annotations/1.gpkg", "labels.shp", "B/1.json", "A/1.shp"]
)
def test_masks_are_preferred_to_polygons(tmp_path, other):
    corpus = read(polygon_files(tmp_path, "{A,B,label}/1.png", other))
    assert (pairs(corpus)[0].mask.name, faults(corpus)) == ("1.png", [("unread_file", False)])


def test_other_polygons_and_json_are_no_labels_until_they_are_named(tmp_path):
    touch(tmp_path, "{A,B}/{1,2}.tif", "{flood,cloud_mask}.geojson", "B/1.{json,geojson}")
    corpus = read(touch(tmp_path, "annotations/captions.json"))
    assert ([pair.mask for pair in pairs(corpus)], faults(corpus)) == (
        [None, None],
        [("unread_file", False)],
    )
    corpus = read(tmp_path, folders={"mask": "flood"})
    assert {pair.mask.name for pair in pairs(corpus)} == {"flood.geojson"}
    assert corpus.notes[0].startswith("flood.geojson labels every pair")


@pytest.mark.parametrize("label", ["label/1.geojson", "B/1.json"])
def test_one_pairs_polygons_are_not_lent_to_another(tmp_path, label):
    corpus = read(polygon_files(tmp_path, "{A,B}/{1,2}.tif", "test/{A,B}/3.tif", label))
    assert [problem.pairs for problem in corpus.problems] == [("2", "test/3")]


def test_a_numbered_name_that_is_set_counts_as_an_affix(tmp_path):
    touch(tmp_path, "lyon_date_{1,2}.png")
    assert ids(read(tmp_path, folders={"before": "date_1", "after": "date_2"})) == {
        "train": ["lyon"]
    }


def test_every_problem_is_listed_in_one_go(tmp_path):
    touch(tmp_path, "A/{1,2,3,5,6}.png", "B/{1,2,4,5,6}.png", "B/5.jpg", "label/{1,7}.png")
    touch(tmp_path, "label/6.{png,tif}", "captions.json")
    corpus = read(tmp_path)
    assert [(p.id, bool(p.mask)) for p in pairs(corpus)] == [
        ("1", True),
        ("2", False),
        ("6", False),
    ]
    messages = "\n".join(problem.message for problem in corpus.problems)
    for part in ("after image for A/3.png", "before image for B/4.png", "images for label/7.png",
                 "B/5.jpg, B/5.png, label/6.png, label/6.tif fit", "captions.json"):  # fmt: skip
        assert part in messages
    assert [p.pairs for p in corpus.problems if p.pairs] == [("2", "6")]
    assert [p.kind for p in corpus.problems if not p.serious] == ["unread_file"]


def test_no_masks_at_all_is_no_problem(tmp_path):
    corpus = read(touch(tmp_path, "{A,B}/1.png"))
    assert (pairs(corpus)[0].mask, corpus.problems) == (None, ())


def test_two_mask_folders_need_a_choice(tmp_path):
    touch(tmp_path, "{A,B,label,mask}/1.png")
    assert faults(read(tmp_path)) == [("unclear_role", True)]
    assert faults(read(tmp_path, folders={"mask": "mask"})) == []


def test_a_mask_of_each_date_is_not_taken_for_the_change(tmp_path):
    touch(tmp_path, "{images,masks}/x_{pre,post}.png")
    assert faults(read(tmp_path)) == [("unclear_role", True)]
    (tmp_path / "masks/x_pre.png").unlink()
    corpus = read(tmp_path)
    assert ([pair.mask.name for pair in pairs(corpus)], faults(corpus)) == (["x_post.png"], [])


def test_one_name_in_two_folders_of_a_split(tmp_path):
    touch(tmp_path, "{val,validation}/{A,B}/1.png")
    assert faults(read(tmp_path)) == [("duplicate_id", True)]


def test_pairs_outside_the_split_folders(tmp_path):
    touch(tmp_path, "{A,B}/1.png", "test/{A,B}/1.png")
    assert ids(read(tmp_path)) == {"train": ["1"], "test": ["test/1"]}
    corpus = read(touch(tmp_path, "train/{A,B}/2.png"))
    assert (corpus.splits["train"][0].id, faults(corpus)) == ("train/2", [("unread_file", False)])


def test_nothing_found_says_what_to_do(tmp_path):
    with pytest.raises(ChangewiseError, match=r"does not exist.*justchenhao"):
        read(tmp_path / "absent", "levir_cd")
    with pytest.raises(ChangewiseError, match=r"not unpacked: set\.zip"):
        read(touch(tmp_path, "set.zip"))
    with pytest.raises(ChangewiseError, match=r"(?s)no pair.*A/1\.png.*B/2\.png"):
        read(touch(tmp_path, "A/1.png", "B/2.png"))
    with pytest.raises(ChangewiseError, match=r"data\.scene_pattern.*not a regular expression"):
        read(tmp_path, scene_pattern="(")


@pytest.mark.parametrize(
    "line",
    ["my 1.jpg", "my 1", "A/my 1.jpg B/my 1.jpg label/my 1.png", "my 1.png,1", 'MY 1.JPG\t0',
     "\ufefffile name\r\n\r\n# note\r\nC:\\set\\A\\my 1.jpg \r\n"],
)  # fmt: skip
def test_list_files_give_the_splits(tmp_path, line):
    touch(tmp_path, "{A,B}/my {1,2}.jpg", "label/my {1,2}.png", "list/demo.txt")
    (tmp_path / "list/test.txt").write_bytes(line.encode())
    corpus = read(tmp_path)
    assert (ids(corpus), faults(corpus)) == ({"train": ["my 2"], "test": ["my 1"]}, [])


def test_faulty_lists_are_reported(tmp_path):
    touch(tmp_path, "{A,B}/{1,2,3}.png")
    (tmp_path / "train.txt").write_text("1.png\n2.png\n9.png\n")
    (tmp_path / "val_list.txt").write_text("2.png\n")
    corpus = read(tmp_path)
    assert ids(corpus) == {"train": ["1"], "val": ["2"]}
    assert faults(corpus) == [("missing_file", True), ("leakage", True), ("unlisted_pair", False)]


@pytest.mark.parametrize("text", ['["1.png", "2.png"]', '[\n"1.png",\n"2.png"\n]'])
def test_a_list_written_as_json_is_refused(tmp_path, text):
    (touch(tmp_path, "{A,B}/{1,2,3}.png") / "test.txt").write_text(text)
    (problem,) = read(tmp_path).problems
    assert problem.serious
    assert "one pair's name on each line" in problem.message


def test_a_publishers_lists_may_name_more_pairs_than_a_subset_has(tmp_path):
    touch(tmp_path, "{A,B,label}/{1,2}.png")
    (tmp_path / "train.txt").write_text("1.png\n3.png\n")
    (tmp_path / "test.txt").write_text("2.png\n4.png\n")
    corpus = read(tmp_path, "levir_cd")
    assert ids(corpus) == {"train": ["1"], "test": ["2"]}
    assert faults(corpus) == [("absent_pair", False)]
    assert ("missing_file", True) in faults(read(tmp_path))
    assert ("missing_file", True) in faults(read(touch(tmp_path, "{A,B}/x4.png"), "levir_cd"))


def test_an_empty_list_is_pointed_out(tmp_path):
    assert faults(read(touch(tmp_path, "{A,B}/1.png", "test.txt"))) == [("unread_file", False)]


def test_prefixes_give_splits_only_if_every_name_has_one(tmp_path):
    touch(tmp_path, "{A,B}/{train,test}_1.png")
    assert ids(read(tmp_path)) == {"train": ["train_1"], "test": ["test_1"]}
    corpus = read(touch(tmp_path, "{A,B}/other.png"))
    assert (list(corpus.splits), faults(corpus)) == (["train"], [("unclear_split", True)])
    assert corpus.problems[0].pairs == ("test_1",)


def test_crops_share_a_scene_only_where_names_say_so(tmp_path):
    touch(tmp_path, "train/{t1,t2}/{train_1_7,train_1_8,train_2_0000_0512,x_2019_2021}.png")
    scenes = ["train/train_1_7", "train/train_1_8", "train_2", "train/x_2019_2021"]
    assert [pair.scene for pair in pairs(read(tmp_path))] == scenes
    assert [p.scene for p in pairs(read(tmp_path, "levir_cd"))][:3] == ["train_1"] * 2 + ["train_2"]


def test_names_that_restart_in_each_split_are_other_scenes(tmp_path):
    corpus = read(touch(tmp_path, "{train,test}/{A,B}/1_0000_0000.png"))
    assert [pair.scene for pair in pairs(corpus)] == ["train/1", "test/1"]
