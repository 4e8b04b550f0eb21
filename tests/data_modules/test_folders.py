import pytest

from changewise.data_modules import folders
from changewise.errors import ChangewiseError

LAYOUT = folders.Layout(before=("a",), after=("b",), mask=("label",))


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def write_split(folder, names=("1.png",), parts=("A", "B", "label")):
    touch(folder, *(f"{part}/{name}" for part in parts for name in names))


@pytest.mark.parametrize("place", ["train", "Train", "set/set/TRAINING", "train/train", "train/x"])
def test_a_split_is_found_in_any_case_through_wrappers(tmp_path, place):
    write_split(tmp_path / place, parts=("a", "B", "Label"))
    write_split(tmp_path / "__MACOSX" / place)
    assert folders.find_splits(tmp_path, LAYOUT) == {"train": tmp_path / place}


def test_the_root_may_be_one_split(tmp_path):
    write_split(tmp_path / "test")
    assert folders.find_splits(tmp_path / "test", LAYOUT) == {"test": tmp_path / "test"}


def test_a_link_back_to_the_root_is_not_a_second_copy(tmp_path):
    write_split(tmp_path / "train")
    (tmp_path / "again").symlink_to(tmp_path)
    assert folders.find_splits(tmp_path, LAYOUT) == {"train": tmp_path / "train"}


def test_two_copies_of_a_split_are_refused(tmp_path):
    write_split(tmp_path / "one/train")
    write_split(tmp_path / "two/train")
    with pytest.raises(ChangewiseError, match=r"one/train and .*two/train.*data\.root"):
        folders.find_splits(tmp_path, LAYOUT)


def test_images_pair_by_name_across_extensions_and_strays(tmp_path):
    touch(tmp_path, "A/x_10.jpg", "A/x_2.JPG", "B/x_10.tif", "B/x_2.png")
    touch(tmp_path, "label/x_10.png", "label/x_2.png", "A/._x_2.png", "B/Thumbs.db", "A/x.aux.xml")
    pairs = folders.read_pairs("train", tmp_path, LAYOUT)
    assert [pair.id for pair in pairs] == ["train/x_2", "train/x_10"]
    assert all(pair.before.stem == pair.after.stem == pair.mask.stem for pair in pairs)


def test_equal_counts_do_not_hide_missing_partners(tmp_path):
    touch(tmp_path, "A/1.png", "A/2.png", "B/1.png", "B/3.png", "label/1.png", "label/2.png")
    with pytest.raises(ChangewiseError) as error:
        folders.read_pairs("train", tmp_path, LAYOUT)
    assert "A has no partner for B/3.png" in str(error.value)
    assert "B has no partner for A/2.png" in str(error.value)


def test_masks_are_optional_only_on_request(tmp_path):
    write_split(tmp_path, parts=("A", "B"))
    assert folders.read_pairs("train", tmp_path, LAYOUT, need_masks=False)[0].mask is None
    with pytest.raises(ChangewiseError, match="no folder called label"):
        folders.read_pairs("train", tmp_path, LAYOUT)


def test_one_name_with_two_extensions_is_refused(tmp_path):
    write_split(tmp_path, names=("1.png", "1.jpg"))
    with pytest.raises(ChangewiseError, match="name the same pair"):
        folders.read_pairs("train", tmp_path, LAYOUT)


def test_an_empty_split_is_refused(tmp_path):
    write_split(tmp_path, names=("Thumbs.db",))
    with pytest.raises(ChangewiseError, match="holds no images"):
        folders.read_pairs("train", tmp_path, LAYOUT)
