"""Printing follows NumPy's layout, and fetches only what it prints."""

import tracemalloc

import numpy as np
import pytest

import coopml as cm
from coopml._array import _format
from reference import bfloat16, normal


def assert_prints_like_numpy(host):
    theirs = repr(host).removeprefix("array")
    assert repr(cm.asarray(host)).startswith("Array" + theirs[: theirs.rindex("]") + 1] + ", ")


@pytest.mark.parametrize(
    ("host", "text"),
    [
        (np.float32(1.5), "Array(1.5, dtype=float32)"),
        (np.int8([1, -2]), "Array([ 1, -2], dtype=int8)"),
        (np.array([True, False]), "Array([ True, False], dtype=bool)"),
        (np.float16([np.nan, np.inf]), "Array([nan, inf], dtype=float16)"),
        (np.bool(True), "Array(True, dtype=bool)"),
        (np.array([1, -2.5], bfloat16), "Array([ 1. , -2.5], dtype=bfloat16)"),
        (np.float32([]), "Array([], dtype=float32)"),
        (np.zeros((0, 3), np.float32), "Array([], shape=(0, 3), dtype=float32)"),
        (np.zeros(2000, np.uint8), "Array([0, 0, 0, ..., 0, 0, 0], shape=(2000,), dtype=uint8)"),
    ],
)
def test_exact_text(host, text):
    assert repr(cm.asarray(host)) == text


@pytest.mark.parametrize("shape", [(40,), (3, 4), (1000,), (1001,), (7, 200), (9, 2, 8, 30)])
def test_layout_is_numpys(shape):
    assert_prints_like_numpy(normal(shape))


@pytest.mark.parametrize("shape", [(), (0, 3), (40,), (3, 4), (7, 200)])
def test_str_is_numpys(shape):
    host = normal(shape)
    assert str(cm.asarray(host)) == str(host)


def test_a_device_other_than_the_default_is_shown(monkeypatch):
    x, other = cm.ones((), cm.float32), object()
    monkeypatch.setattr(_format, "known_devices", lambda: [x.device, other])
    assert repr(x) == "Array(1., dtype=float32)"
    monkeypatch.setattr(_format, "get_device", lambda: other)
    assert repr(x) == f"Array(1., dtype=float32, device={x.device._label!r})"


@pytest.mark.parametrize("length", [3, 2000])
def test_a_traced_array_prints_without_values(length):
    seen = []

    @cm.jit
    def double(x):
        seen.extend([repr(x + x), str(x)])
        return x + x

    double(cm.ones(length, cm.float32))
    assert seen == [f"Array(<traced>, shape=({length},), dtype=float32)"] * 2


def test_lines_wrap_where_numpy_wraps_them():
    for width in range(20, 30):
        with np.printoptions(linewidth=width):
            assert_prints_like_numpy(np.arange(30, dtype=np.int32))


@pytest.mark.parametrize("edgeitems", [1, 4])
def test_print_options_apply(edgeitems):
    with np.printoptions(threshold=10, edgeitems=edgeitems, precision=2):
        assert_prints_like_numpy(normal((12, 9)))


def test_a_huge_array_is_not_downloaded():
    x = cm.zeros((2048, 2048), cm.float32)
    x[-1, -1] = 7
    tracemalloc.start()
    try:
        text = repr(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert text.endswith("0., 7.]], shape=(2048, 2048), dtype=float32)")
    assert peak < x.nbytes / 100
