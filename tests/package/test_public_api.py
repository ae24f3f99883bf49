"""The public names and their arguments are promises, and the reference describes them all."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("onnx")
pytest.importorskip("coopml.llm")
pytest.importorskip("distributed")
pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
reference = runpy.run_path(ROOT / "docs" / "make_api.py")


def test_names_and_signatures_are_those_promised():
    """A new name or a new optional argument goes into the file by hand. Nothing leaves it."""
    promised = (ROOT / "tests" / "data" / "public-api.txt").read_text("utf-8").splitlines()
    found = [f"{each.module}.{each.name}{each.signature}" for each in reference["entries"]()]
    assert set(found) == set(promised)


def test_whatever_is_called_has_a_docstring():
    assert [each.name for each in reference["entries"]() if each.signature and not each.doc] == []


def test_the_reference_is_up_to_date():
    stored = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert stored == reference["page"](), "run python docs/make_api.py"
