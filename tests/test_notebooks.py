import json
import os
import sys
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def test_notebooks_are_stored_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in json.loads(path.read_text())["cells"]]
    assert len(NOTEBOOKS) == 4
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_notebooks_run_in_order(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        # A notebook passes over a command that fails, unless it is told not to.
        strict = "get_ipython().system_raise_on_error = True"
        notebook.cells.insert(0, nbformat.v4.new_code_cell(strict))
        nbclient.execute(notebook, cwd=tmp_path)
        nbformat.write(notebook, tmp_path / path.name)
        shown = [output.get("data", {}) for c in notebook.cells for output in c.get("outputs", [])]
        assert "image/png" in str(shown), path.name
