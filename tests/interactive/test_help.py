"""What `help` shows."""

import inspect
import pydoc
import re

import pytest

import coopml as cm


def signatures(module):
    for value in (getattr(module, name) for name in module.__all__):
        members = inspect.getmembers(value) if inspect.isclass(value) else ()
        for each in (value, *(member for name, member in members if not re.match("_[^_]", name))):
            if inspect.isfunction(each) and each.__module__.startswith("coopml"):
                yield f"{each.__qualname__}{inspect.signature(each)}"


@pytest.mark.parametrize(
    "part", ["", ".fft", ".graphics", ".linalg", ".llm", ".nn", ".onnx", ".optim", ".random"]
)
def test_signatures_keep_their_aliases(part):
    """Without `from __future__ import annotations`, `ArrayLike` is 300 characters long."""
    found = [*signatures(pytest.importorskip(f"coopml{part}"))]
    assert found
    assert [each for each in found if re.search(r"numpy\._typing|coopml\.\S*\b_", each)] == []


def test_the_signature_of_sum_is_short():
    assert len(str(inspect.signature(cm.sum))) < 220


def test_a_ufuncs_methods_have_their_own_help():
    assert "numpy.add.at" in pydoc.render_doc(cm.add.at)
