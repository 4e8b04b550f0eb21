import gc
import subprocess
import sys

#: Holds a scratch folder with a draft, as a prediction or an export does, until its input ends.
HOLDER = """
import pathlib, sys
from changewise.scratch import make_scratch
(make_scratch(pathlib.Path(sys.argv[1])) / "draft").touch()
print(flush=True)
sys.stdin.read()
"""


def kill_in(folder, meanwhile=lambda: None):
    """Leave in a folder what a killed process does, after `meanwhile` ran beside it."""
    command = [sys.executable, "-c", HOLDER, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        meanwhile()
        process.kill()
    assert len(list(folder.glob("*/draft"))) == 1


def test_a_killed_process_s_drafts_go_and_a_living_one_s_stay(plain, noise, tmp_path, monkeypatch):
    def predict():
        plain.predict(*noise(8, 8))
        gc.collect()

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (own := tmp_path / "changewise-mine.old.partial").mkdir()
    kill_in(tmp_path, meanwhile=predict)
    predict()
    assert list(tmp_path.iterdir()) == [own]


def test_a_killed_export_s_drafts_go(cli, store, tmp_path):
    kill_in(tmp_path)
    cli("export", store("model=fc_siam_diff_tiny"), "--out", tmp_path, "--format", "bundle")
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_the_copies_of_a_killed_save_go(plain, noise, tmp_path):
    for name in (".mask.png.7.partial", "..result.json.7.partial.7.partial", ".notes.7.partial"):
        (tmp_path / name).touch()
    plain.predict(*noise(8, 8)).save(tmp_path)
    assert [path.name for path in tmp_path.glob(".*")] == [".notes.7.partial"]


def test_results_that_are_kept_share_one_lock(plain, noise, tmp_path, monkeypatch):
    """One open file each would end a long list of results at the system's limit."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    results = [plain.predict(*noise(8, 8)) for _ in range(3)]
    assert len(list(tmp_path.glob("*.lock"))) == 1
    assert all(result.mask.shape == (8, 8) for result in results)
