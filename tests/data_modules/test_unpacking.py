import io
import shutil
import stat
import tarfile
import zipfile

import pytest

from changewise.data_modules.files import unpacking
from changewise.data_modules.files.unpacking import unpack_all
from changewise.errors import ChangewiseError


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size, info.type, info.linkname = len(content), kind, "../other"
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


def unpack(root, archives):
    for name, content in archives.items():
        (root / name).write_bytes(content)
    return [path.name for path in unpack_all([root / name for name in archives], root)]


def listing(root):
    names = (path.relative_to(root).as_posix() for path in root.rglob("*.png"))
    return sorted(names)


def test_archives_with_several_entries_get_a_folder_each(root):
    loose = {"A/1.png": b"a", "B\\1.png": b"b", "__MACOSX/._1.png": b""}
    unpack(root, {"train.zip": zipped(loose), "x.tgz": tarred({"./test/A/1.png": b"a"})})
    assert listing(root) == ["test/A/1.png", "train/A/1.png", "train/B/1.png"]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_may_list_its_folders_too(root, tmp_path, kind):
    (tmp_path / "source/train/A").mkdir(parents=True)
    (tmp_path / "source/train/A/1.png").touch()
    unpack_all([root / shutil.make_archive(root / "x", kind, tmp_path / "source")], root)
    assert listing(root) == ["train/A/1.png"]


def test_a_zip_may_list_its_own_root(root):
    unpack(root, {"x.zip": zipped({"/": b"", "empty/": b"", "A/1.png": b"a"})})
    assert listing(root) == ["A/1.png"]


def test_shards_merge_and_are_unpacked_once(root):
    shards = {f"{n}.zip": zipped({f"images/{n}.png": b"x"}) for n in (1, 2)}
    unpack(root, shards)
    (root / "images/1.png").write_bytes(b"edited")
    unpack(root, shards)
    assert [path.read_bytes() for path in sorted(root.glob("images/*"))] == [b"edited", b"x"]


@pytest.mark.parametrize(
    ("pack", "name"), [(zipped, "x.zip.{}"), (tarred, "x.tar.gz-part-{}"), (tarred, "x.tgz.part{}")]
)
def test_split_and_nested_archives(root, pack, name):
    content = pack({"set/inner.zip": zipped({"A/1.png": bytes(range(256))}), "set/more.7z": b""})
    parts = {name.format(n): content[n * 20 : n * 20 + 20] for n in range(len(content) // 20 + 1)}
    assert unpack(root, parts) == ["more.7z"]
    assert (root / "set/A/1.png").read_bytes() == bytes(range(256))


def test_other_formats_are_named(root):
    names = ["a.rar", "b.z01", "b.zip"]
    assert unpack(root, dict.fromkeys([*names, "notes.txt"], b"")) == names


def test_a_users_file_is_never_overwritten(root):
    (root / "A").mkdir()
    (root / "A/2.png").write_bytes(b"mine")
    with pytest.raises(ChangewiseError, match=r"would overwrite .*2\.png"):
        unpack(root, {"x.zip": zipped({"A/1.png": b"a", "A/2.png": b"b"})})
    assert listing(root) == ["A/2.png"]
    unpack(root, {"x.zip": zipped({"A/1.png": b"a", "A/2.png": b"mine"})})
    assert listing(root) == ["A/1.png", "A/2.png"]


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../../../x.png", "A\\..\\..\\x.png", "{}/x.png", "C:/x.png"])
def test_paths_out_of_the_folder_are_refused(root, pack, name):
    content = pack({"A/1.png": b"a", name.format(root.parent): b"x"})
    with pytest.raises(ChangewiseError, match="points outside"):
        unpack(root, {"x.zip" if pack is zipped else "x.tar.gz": content})
    assert listing(root.parent) == []


def test_links_are_refused(root):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    archives = {f"{n}.tgz": tarred({"link": b""}, n) for n in (tarfile.SYMTYPE, tarfile.LNKTYPE)}
    for name, content in {**archives, "x.zip": zipped({link: "../other"})}.items():
        with pytest.raises(ChangewiseError, match="is a link"):
            unpack(root, {name: content})


def test_an_archive_that_grows_too_much_is_refused(root, monkeypatch):
    monkeypatch.setattr(unpacking, "FREE_GROWTH", 1000)
    with pytest.raises(ChangewiseError, match="grows far more"):
        unpack(root, {"x.zip": zipped({"1.png": bytes(2_000_000)})})


@pytest.mark.parametrize(("pack", "name"), [(zipped, "x.zip"), (tarred, "x.tar.gz")])
def test_a_cut_archive_leaves_nothing(root, pack, name):
    content = pack({f"A/{n}.png": str(3**n * 7**999).encode() for n in range(30)})
    for size in (0, len(content) // 2):
        with pytest.raises(ChangewiseError, match="damaged"):
            unpack(root, {name: content[:size]})
    assert listing(root) == []
