"""Kernels ask the driver to keep NaN and subnormals, and to round to even, at every width."""

import struct
from dataclasses import replace

import numpy as np
import pytest

import coopml as cm
from processes import run_script
from reference import assert_same
from vendors import DEVICES

# From the specifications of SPIR-V and Vulkan.
MAGIC, OP_EXECUTION_MODE, OP_FUNCTION = struct.pack("=I", 0x07230203), 16, 54
KEEP_NAN, KEEP_DENORMALS, ROUND_TO_EVEN = 4461, 4459, 4462
ONLY_32_INDEPENDENT, NONE_INDEPENDENT = {"independence": 0}, {"independence": 2}

ALL = {16, 32, 64}
ADD = "import coopml as cm; cm.empty(4, cm.float32) + 1"


def modes_in(folder):
    """For each kernel there, the widths with each of the three modes."""
    for path in (folder / "kernels").iterdir():
        _, found, code = path.read_bytes().partition(MAGIC)
        if not found:
            continue
        widths, at = {KEEP_NAN: set(), KEEP_DENORMALS: set(), ROUND_TO_EVEN: set()}, 4
        words = np.frombuffer(code, np.uint32, len(code) // 4).tolist()
        while words[at] & 0xFFFF != OP_FUNCTION:
            if words[at] & 0xFFFF == OP_EXECUTION_MODE and words[at + 2] in widths:
                widths[words[at + 2]].add(words[at + 3])
            at += words[at] >> 16
        yield list(widths.values())


@pytest.mark.needs("vulkan")
@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("nvidia", {}, [ALL, {16}, {16, 64}]),
        ("nvidia", ONLY_32_INDEPENDENT, [ALL, set(), {16, 64}]),
        ("nvidia", {"shaderDenormPreserveFloat32": 1}, [ALL, {16}, {16, 64}]),
        ("radv-rdna3", ONLY_32_INDEPENDENT, [ALL, {16, 64}, ALL]),
        ("radv-rdna3", NONE_INDEPENDENT, [ALL, ALL, ALL]),
        ("radv-rdna3", NONE_INDEPENDENT | {"shaderRoundingModeRTEFloat64": 0}, [ALL, ALL, set()]),
        ("anv-alchemist", {}, [{16, 32}] * 3),
        ("anv-xe2", {}, [ALL] * 3),
        ("minimal", {}, [set()] * 3),
    ],
)
def test_other_devices_get_their_modes(name, changes, expected, empty_cache_dir):
    device = replace(DEVICES[name], facts=DEVICES[name].facts | changes)
    run_script(ADD, debug=device.debug(), COOPML_CACHE_DIR=empty_cache_dir)
    kernels = list(modes_in(empty_cache_dir))
    assert kernels
    assert kernels == [expected] * len(kernels)


@pytest.mark.needs("vulkan")
def test_this_device_keeps_nan_and_rounds_to_even_at_every_width(empty_cache_dir):
    device = cm.get_device()
    if device.vendor not in ("Mesa", "NVIDIA", "AMD", "Intel"):
        pytest.skip("its driver need not offer these modes")
    run_script(ADD, COOPML_CACHE_DIR=empty_cache_dir, COOPML_MAX_TIER="portable")
    used = {32} | {bits for bits in (16, 64) if f"float{bits}" in device.features}
    kernels = [(nan, even) for nan, _, even in modes_in(empty_cache_dir)]
    assert kernels
    assert kernels == [(used, used - {32} if device.vendor == "NVIDIA" else used)] * len(kernels)


def test_float32_rounds_ties_to_even():
    x = np.float32([1, 1 + 2**-23, -1, -1 - 2**-23])
    tie = np.float32(2**-24) * np.sign(x)
    assert_same(cm.asarray(x) + tie, x + tie)
    assert_same(cm.asarray(x) * np.float32(1.5), x * np.float32(1.5))
    whole = np.int32([2**24 + 1, 2**24 + 3])
    assert_same(cm.asarray(whole).astype(cm.float32), whole.astype(np.float32))


def test_a_kernel_is_not_simplified_as_if_there_were_no_nan():
    formulas = ["v * 0.0", "v - v", "v + 0.0", "-v + v", "v + 1e20 - 1e20", "v * v - v * v"]
    stores = (f"y[{4 * row} + i] = {formula};" for row, formula in enumerate(formulas))
    x, y = np.float32([np.inf, np.nan, -1, -0.0]), cm.empty((len(formulas), 4), cm.float32)
    cm.Kernel("float v = x[i];" + "".join(stores))(4, x=x, y=y)
    with np.errstate(invalid="ignore"):
        expected = np.stack([eval(formula, {"v": x}) for formula in formulas])
    assert_same(y, expected)
    assert np.array_equal(np.signbit(y.numpy()[:, 2:]), np.signbit(expected[:, 2:]))
