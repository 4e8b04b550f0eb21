import json
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
#: Runs `!changewise` in the kernel, since each new process would spend ten seconds on imports.
#: Unlike a shell's, its failure stops the notebook.
IN_KERNEL = """
def system(line):
    import shlex
    from IPython import get_ipython
    from changewise.cli import main

    program, *words = shlex.split(get_ipython().var_expand(line, depth=1))
    assert (program, main(words)) == ("changewise", 0)

get_ipython().system = system
__spec__ = None  # %reset removes this, and multiprocessing reads it.
"""


def test_notebooks_are_stored_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in json.loads(path.read_text())["cells"]]
    assert len(NOTEBOOKS) == 4
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_notebooks_run_in_order(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebooks = [nbformat.read(path, as_version=4) for path in NOTEBOOKS]
    joined = nbformat.v4.new_notebook(metadata=notebooks[0].metadata)
    for notebook in notebooks:  # One kernel, in which none sees another's names.
        joined.cells += [*map(nbformat.v4.new_code_cell, ("%reset -f", IN_KERNEL)), *notebook.cells]
    nbclient.execute(joined, cwd=tmp_path)
    for path, notebook in zip(NOTEBOOKS, notebooks, strict=True):
        shown = [output.get("data", {}) for c in notebook.cells for output in c.get("outputs", [])]
        assert "image/png" in str(shown), path.name
