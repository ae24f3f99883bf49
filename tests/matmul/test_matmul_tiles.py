"""Every tile of the table, whether or not the estimate would pick it on this device."""

import re
from contextlib import contextmanager
from itertools import product

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import _core
from launches import forcing_tile
from layouts import embed, scatter
from processes import run_isolated
from reference import assert_same, assert_within, normal, whole

DEVICE = cm.get_device()
ON_CPU = DEVICE.kind == "cpu"
INDEX = {name: i for i, (name, tier) in enumerate(_core.matmul_tiles()) if tier in DEVICE.tiers}
TILES = [name for name in INDEX if "split" not in name and "scaled" not in name]
ON_WARPGROUPS = [name for name in TILES if "warpgroup" in name]
if DEVICE.limits["max_workgroup_size"] < 256:
    TILES.remove("matmul_plain_128x128")
# A CPU driver takes seconds to compile each variant, so it gets one case a tile.
on_gpu = pytest.mark.skipif(ON_CPU, reason="too slow to compile for a CPU")


@contextmanager
def forced(name, splits=1):
    with forcing_tile(INDEX[name], splits), cm.profile() as profile:
        yield
    assert name in {kernel.name for kernel in profile.kernels}


def aligned(values, transposed):
    """A view whose lines start on 16 bytes and end in padding that must not leak."""
    order = [*range(values.ndim)]
    if transposed:
        order[-2:] = order[-1], order[-2]
    after = [0] * values.ndim
    after[order[-1]] = 16 + -values.shape[order[-1]] % 16
    return embed(values, after=after, order=order)


def check(name, shape, dtype=np.float16, transposed=(False, True), splits=1, result=np.float32):
    m, n, k = shape
    a, b = whole((m, k), dtype, seed=m), whole((k, n), dtype, seed=n + 1)
    with forced(name, splits):
        c = cm.matmul(aligned(a, transposed[0]), aligned(b, transposed[1]), dtype=result)
    assert_same(c, (a.astype(float) @ b.astype(float)).astype(result), f"{shape} {transposed}")


@pytest.mark.parametrize("name", TILES)
def test_ragged_product(name):
    check(name, (131, 140, 203))


@pytest.mark.parametrize(("dtype", "result"), [(np.float16, np.float32), (np.int8, np.int32)])
def test_the_direct_kernel_reads_across_the_depth(dtype, result):
    check("matmul_direct_4_by_8", (7, 29, 203), dtype, (False, False), result=result)


@pytest.mark.parametrize("name", [name for name in TILES if name.endswith("96")])
def test_lines_that_do_not_share_out_evenly(name):
    check(name, (136, 200, 203), transposed=(True, False))


@on_gpu
@pytest.mark.parametrize("transposed", list(product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize("name", TILES)
def test_edges_in_every_layout(name, transposed):
    for shape in [(5, 7, 3), (127, 129, 64), (128, 128, 65), (264, 136, 3079), (256, 256, 512)]:
        check(name, shape, transposed=transposed, result=np.float16)


@on_gpu
@pytest.mark.parametrize("name", TILES)
def test_split_depth(name):
    check(name, (130, 133, 2001), splits=3)


@on_gpu
@pytest.mark.parametrize("name", TILES)
def test_other_dtypes(name):
    if any(shape.operand == "bfloat16" for shape in DEVICE.matrix_shapes):
        check(name, (131, 136, 203), cm.bfloat16, (True, False), result=cm.bfloat16)
    if name in ON_WARPGROUPS:  # They read bytes only along K.
        check(name, (131, 144, 403), np.int8, result=np.int32)
    elif "packed" not in name:
        check(name, (131, 144, 403), np.int8, (False, False), result=np.int32)
        check(name, (144, 131, 403), np.int8, (True, True), result=np.int32)


@on_gpu
@pytest.mark.parametrize(
    "name", [name for name in TILES if not re.search("tensor|warpgroup", name)]
)
def test_any_strides_and_batches(name):
    rng = np.random.default_rng(INDEX[name])
    for _ in range(2):
        m, n, k = rng.integers(1, 300, 3)
        a, b = whole((2, 1, m, k), np.float16, rng), whole((3, k, n), np.float16, rng)
        with forced(name):
            c = cm.matmul(scatter(a, rng), scatter(b, rng), dtype=cm.float32)
        assert_same(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("transposed", [(False, True), (True, False)], ids=str)
@pytest.mark.parametrize("name", ON_WARPGROUPS)
def test_a_workgroup_takes_many_tiles_of_many_matrices(name, transposed):
    a, b = whole((7, 1, 530, 300), np.float16, seed=0), whole((5, 300, 600), np.float16, seed=1)
    with forced(name):
        c = cm.matmul(aligned(a, transposed[0]), aligned(b, transposed[1]), dtype=cm.float32)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize("name", ON_WARPGROUPS)
def test_rows_of_16_bits_are_stored_whole_and_nothing_beside_them(name):
    for m, n in (1, 8), (70, 136), (300, 520), (4100, 2056):
        a, b = whole((2, m, 24), np.float16, seed=m), whole((24, n), np.float16, seed=n)
        room = cm.full((2, m + 3, n + 16), 0.5, cm.float16)
        with forced(name):
            cm.matmul(a, b, out=room[:, 1:-2, 8:-8])
        expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)
        assert_same(room, np.pad(expected, [(0, 0), (1, 2), (8, 8)], constant_values=0.5))


@pytest.mark.parametrize("name", ON_WARPGROUPS)
def test_a_long_epilogue_on_warpgroups(name):
    a, b = whole((200, 64), np.float16, seed=0), whole((64, 264), np.float16, seed=1)
    with forced(name):
        c = cm.jit(lambda a, b: abs(cm.sin(cm.matmul(a, b, dtype=cm.float32))) ** 1.5)(a, b)
    assert_within(c, np.abs(np.sin(a.astype(float) @ b.astype(float))) ** 1.5, 1e-6)


@pytest.mark.parametrize("name", [name for name in INDEX if re.search("group_s[cp]", name)])
def test_scaled_operands_in_batches(name):
    a, b = whole((3, 1, 200, 600), np.float32, seed=0), whole((2, 600, 300), np.float32, seed=1)
    for splits in 1, 2:
        with forced(name, splits):
            c = cm.matmul(a * 2.0**40, b, precision="high" if "split" in name else "half")
        assert_same(c, a * 2.0**40 @ b)


@on_gpu
@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("name", TILES)
def test_epilogue(name, splits):
    x, weight = normal((2, 75, 328), np.float16, 0), normal((136, 328), np.float16, 1, 0.05)
    bias, residual = normal(136, np.float16, 2), normal((2, 75, 136), np.float32, 3)
    with forced(name, splits):
        y = cm.linear(x, weight, bias, "gelu", residual=residual)
    expected = reference.linear(x, weight, bias, "gelu") + residual
    bound = reference.linear_bound(x, weight, bias, "gelu") + 2e-7 * np.abs(residual)
    assert_within(y, expected, bound + reference.rounding_bound(np.abs(expected), np.float16))


@pytest.mark.parametrize("name", [name for name in INDEX if "split" in name])
def test_split_operands_keep_their_low_bits(name):
    a = whole((131, 203), np.float32, seed=0, limit=2**15)
    b = whole((203, 140), np.float32, seed=1, limit=1)
    for left, right in [(a, b), (b.T, a.T)]:
        with forced(name):
            c = cm.matmul(left, right, precision="high")
        assert_same(c, (left.astype(float) @ right.astype(float)).astype(np.float32))


def check_subgroup_tiles():
    for name in TILES:
        if "shared" in name or "packed" in name:
            check(name, (131, 136, 203), transposed=(True, False))


@on_gpu
@pytest.mark.parametrize("debug", ["matrix_n=8", "matrix_n=8,matrix_k=8", "plain_fragments=1"])
def test_other_fragment_shapes(debug):
    run_isolated(check_subgroup_tiles, debug=debug)


def multiply_without_packing():
    a = normal((70, 90))
    with pytest.warns(RuntimeWarning, match="packed"), cm.profile() as profile:
        c = cm.matmul(a, a.T, precision="half")
    assert {kernel.tier for kernel in profile.kernels} == {"portable"}
    assert_within(c, a.astype(float) @ a.T, reference.product_bound(a, a.T, np.float32))


@pytest.mark.skipif("coopmat" not in DEVICE.tiers, reason="needs cooperative matrices")
def test_packing_that_fails_its_self_test_is_not_used():
    only_packing = len(_core.TIERS)
    run_isolated(multiply_without_packing, debug=f"wrong_tier={only_packing}")
