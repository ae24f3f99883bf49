"""The examples in the README and the manual run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/arrays.md",
        "docs/convolution.md",
        "docs/numpy.md",
        "docs/networks.md",
        "docs/training.md",
        "docs/banks.md",
        "docs/kernels.md",
        "docs/graphics.md",
        "docs/textures.md",
        "docs/radiance.md",
        "docs/transformers.md",
        "docs/onnx.md",
        "docs/dask.md",
        "docs/files.md",
        "docs/troubleshooting.md",
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
