"""Every notebook runs from top to bottom."""

import json
from pathlib import Path

import pytest

import coopml as cm
from processes import environment

ROOT = Path(__file__).parents[2]
each_notebook = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


@each_notebook
def test_notebook_runs(path, tmp_path):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    client = nbclient.NotebookClient(
        nbformat.read(path, as_version=4), timeout=300, resources={"metadata": {"path": tmp_path}}
    )
    client.execute(env=environment(COOPML_DEVICE=cm.get_device().index))


@each_notebook
def test_notebook_is_stored_without_outputs(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") for cell in cells)
