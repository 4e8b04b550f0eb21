import pytest

from changewise.data_modules.files import folders
from changewise.errors import ChangewiseError


def test_strays_are_not_listed(tmp_path):
    for name in ("x.PNG", "._x.png", "~$x.png", "x.png.aux.xml", "Thumbs.db"):
        (tmp_path / name).touch()
    (tmp_path / "__MACOSX").mkdir()
    assert folders.list_files(tmp_path, folders.IMAGE_SUFFIXES) == [tmp_path / "x.PNG"]
    assert folders.subfolders(tmp_path) == []


def test_a_link_back_to_the_root_is_walked_once(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(folders.walk(tmp_path)) == [tmp_path, tmp_path / "train"]


def test_two_folders_for_one_part_are_refused(tmp_path):
    (tmp_path / "Label").mkdir()
    assert folders.subfolder(tmp_path, ("label", "labels")) == tmp_path / "Label"
    (tmp_path / "labels").mkdir()
    with pytest.raises(ChangewiseError, match="same part"):
        folders.subfolder(tmp_path, ("label", "labels"))


def test_names_sort_by_number_and_are_cut_short():
    names = sorted(["x_10", "x_2", "x_1"], key=folders.natural_order)
    assert folders.name_some(names, limit=2) == "x_1, x_2 and 1 more"
