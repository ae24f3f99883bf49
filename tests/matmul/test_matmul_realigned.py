"""Large int8 products, whose operands are first copied so that they are aligned and lie along K."""

import numpy as np
import pytest

import coopml as cm
from launches import dirty_the_pool
from layouts import embed
from reference import assert_same, sample, wide

pytestmark = pytest.mark.skipif(
    "coopmat" not in cm.get_device().tiers
    or not any(shape.operand == "int8" for shape in cm.get_device().matrix_shapes),
    reason="needs cooperative matrices of int8",
)

# Each places an operand of (..., rows, k).
PLACES = {
    "ready": cm.asarray,
    "offset": lambda x: embed(x, before=1, after=2),
    "across": lambda x: cm.asarray(x.mT.copy()).mT,
}


@pytest.mark.parametrize(
    ("shape_a", "place_a", "shape_b", "place_b", "copies"),
    [
        ((1024, 128), "ready", (1024, 128), "ready", 0),
        ((1024, 128), "across", (1024, 128), "across", 2),
        ((1025, 131), "offset", (1027, 131), "across", 2),
        ((1024, 144), "ready", (2, 1030, 144), "offset", 1),
    ],
)
def test_the_product_is_exact(shape_a, place_a, shape_b, place_b, copies):
    a, b = sample(shape_a, np.int8, seed=0), sample(shape_b, np.int8, seed=1)
    x, y = PLACES[place_a](a), PLACES[place_b](b)
    dirty_the_pool()
    with cm.profile() as profile:
        result = cm.matmul(x, y.mT, dtype=cm.int32)
    assert [kernel.name for kernel in profile.kernels].count("matmul_pack") == copies
    assert_same(result, np.int32(wide(a) @ wide(b).mT))
