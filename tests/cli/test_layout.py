import pytest

from changewise.config.detection import detect_layout, list_paths

CC = ["LevirCCcaptions.json", "images/train/A/train_000001.png"]
LAYOUTS = [
    ("folder", "mine", ["train/A/1.png", "train/B/1.png", "train/label/1.png"]),
    ("jl1", "JL1-CD", ["train/A/1.png", "train/B/1.png", "train/label/1.png", "test/A/2.png"]),
    ("levir_cd", "LEVIR-CD", ["train/A/train_1.png"]),
    ("folder", "levir-mine", ["A/1.png", "manifest.jsonl"]),
    ("folder", "x", ["OmbriaS2/train/BEFORE/S2_before_0001.png", "Manifest.csv"]),
    ("jl1", "x", ["train/A/1.png", "generated.json", "manifest.jsonl"]),
    ("levir_cc", "x", CC),
    ("levir_mci", "x", [*CC, "images/train/label/train_000001.png"]),
    ("ombria", "x", ["OmbriaS2/train/BEFORE/S2_before_0001.png"]),
    ("sztaki", "x", ["wrapper/Szada/1/im1.BMP", "wrapper/Tiszadob/1/im1.bmp"]),
    ("folder", "x", ["Szada/1/im1.bmp"]),
    ("cdvqa", "x", [f"Val_{part}.json" for part in ("images", "questions", "answers")]),
]


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(("layout", "name", "files"), LAYOUTS)
def test_the_most_specific_signature_wins(tmp_path, layout, name, files):
    assert detect_layout(touch(tmp_path / name, files)) == layout


def test_a_table_of_pairs_under_any_name_is_a_manifest(tmp_path):
    root = touch(tmp_path / "levir", ["A/1.png", "B/1.png"])
    (root / "pairs.csv").write_text("before,after\nA/1.png,B/1.png")
    assert detect_layout(root) == "folder"


def test_a_file_is_judged_by_its_own_name(tmp_path):
    touch(tmp_path, [*CC, "jl1/train/A/1.png", "jl1/pairs.csv"])
    assert detect_layout(tmp_path / "LevirCCcaptions.json") == "levir_cc"
    assert detect_layout(tmp_path / "jl1/pairs.csv") == "folder"


def test_the_listing_is_short_and_shallow(tmp_path):
    files = [*(f"A/{n}.png" for n in range(30)), "A/z.json", ".git/x", "1/2/3/4/5/6.png"]
    paths = list(list_paths(touch(tmp_path / "root", files)))
    assert {"root/A", "root/A/z.json", "root/1/2/3/4/5"} <= set(paths)
    assert 0 < sum(path.endswith(".png") for path in paths) < 10
    assert not any(".git" in path or path.endswith("5/6.png") for path in paths)
