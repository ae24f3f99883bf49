"""The public names and their arguments are promises, and the reference describes them all."""

import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import coopml

pytest.importorskip("onnx")
pytest.importorskip("coopml.llm")
pytest.importorskip("distributed")
pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
PROMISED = (ROOT / "tests" / "data" / "public-api.txt").read_text("utf-8").splitlines()
reference = runpy.run_path(ROOT / "docs" / "site" / "reference.py")


def test_names_and_signatures_are_those_promised():
    """A new name or a new optional argument goes into the file by hand. Nothing leaves it."""
    found = [f"{each.module}.{each.name}{each.signature}" for each in reference["entries"]()]
    assert set(found) == set(PROMISED)


def test_every_name_but_a_field_has_a_docstring():
    assert [each.name for each in reference["entries"]() if each.doc == ""] == []


def test_the_reference_has_every_module_and_name():
    pages = reference["pages"]()
    modules = {each.name for each in pkgutil.iter_modules(coopml.__path__) if each.name[0] != "_"}
    modules.remove("bench")  # Its interface is the command.
    assert set(pages) == {"coopml", *(f"coopml.{name}" for name in modules)}
    headings = {
        f"{module}.{name}"
        for module, page in pages.items()
        for name in re.findall("^#+ `(.*)`", page, re.MULTILINE)
    }
    assert {line.partition("(")[0] for line in PROMISED} - headings == set()
