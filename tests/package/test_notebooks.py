"""Every notebook runs from top to bottom."""

import json
import os
from pathlib import Path

import pytest

import coopml as cm
from processes import environment

ROOT = Path(__file__).parents[2]
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# These keep what they showed, and name the device.
WITH_PICTURES = ("cornell_box", "distance_field", "textures")
WITH_DOWNLOADS = ("gpt2", "search", "voice")
# A last cell, which the tests add.
CHECKS = {
    # The circle that it starts from is off by 0.1 on average.
    "distance_field": """
assert np.abs(learnt - true).mean() < 0.02
assert np.abs(learnt - true).max() < 0.15
""",
    "gpt2": 'assert greedy.startswith(prompt + " the most powerful machines on the planet")',
    "search": """
for number, name in (0, "shutil.disk_usage"), (1, "shutil.rmtree"), (3, "textwrap.wrap"):
    assert name in dict(answers[number]), answers[number]
""",
    # On a GPU, Whisper must also understand the answer that Piper spoke.
    "voice": """
assert "capital of France" in question, question
assert "Paris" in answer, answer
assert cm.get_device().kind == "cpu" or "Paris" in listen(spoken, spoken_rate)
""",
}
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.long
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.download] * (path.stem in WITH_DOWNLOADS))
        for path in NOTEBOOKS
    ],
    ids=lambda path: path.stem,
)
def test_notebook_runs(path, tmp_path):
    nbclient = pytest.importorskip("nbclient")
    nbformat = pytest.importorskip("nbformat")
    if path.stem == "photograph":
        pytest.importorskip("skimage")
    if path.stem == "voice":
        pytest.importorskip("piper")
    if path.stem == "fashion_mnist" and not FASHION_MNIST.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist, or its folder in FASHION_MNIST")
    if path.stem in WITH_DOWNLOADS:
        pytest.importorskip("huggingface_hub")
        pytest.importorskip("tokenizers")
    notebook = nbformat.read(path, as_version=4)
    if path.stem in CHECKS:
        notebook.cells.append(nbformat.v4.new_code_cell(CHECKS[path.stem]))
    # Whisper's encoder takes a CPU driver minutes.
    timeout = 1200 if path.stem == "voice" else 300
    client = nbclient.NotebookClient(
        notebook, timeout=timeout, resources={"metadata": {"path": tmp_path}}
    )
    device = cm.get_device()
    # A CPU driver takes a second to compile each of its nine products for the matrix units.
    slow = path.stem == "fashion_mnist" and device.kind == "cpu"
    cap = {"COOPML_MAX_TIER": "portable"} if slow else {}
    client.execute(env=environment(**cap))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_is_stored_with_small_outputs_or_none(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    kinds = {output["output_type"] for cell in cells for output in cell.get("outputs", [])}
    assert kinds <= ({"display_data", "stream"} if path.stem in WITH_PICTURES else set())
    assert path.stat().st_size < 400_000
