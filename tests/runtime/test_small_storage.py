"""8- and 16-bit arrays on a device that loads and stores only whole words."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from layouts import embed
from processes import run_isolated
from reference import assert_same, assert_within, normal, random_layers, whole, wide


def run_without_small_storage(function, *arguments):
    features, tiers = run_isolated(function, *arguments, debug="no_small_storage=1")
    assert not {"storage8", "storage16"} & set(features)
    assert tiers == ["portable"]


def work_on_arrays(dtype):
    host = whole((37, 41), dtype, limit=9)
    x = cm.asarray(host)
    assert_same(x[::-1, 1:] * x[:, :-1], host[::-1, 1:] * host[:, :-1])
    assert_same(x.T > 0, host.T > 0)
    assert_same(cm.max(x, axis=1), host.max(axis=1))
    # The elements between these share their words, and must keep their values.
    x[1:, 1::3] = host[1:, 1::3] = -1
    assert_same(x, host)

    a, b = whole((35, 19), dtype, seed=1, limit=2), whole((19, 33), dtype, seed=2, limit=2)
    cm.matmul(embed(a, before=1), b, out=x[1:36, 3:36])
    host[1:36, 3:36] = wide(a) @ wide(b)
    assert_same(x, host)
    return x.device.features, x.device.tiers


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_arrays(dtype):
    run_without_small_storage(work_on_arrays, dtype)


def evaluate_network():
    layers, x = random_layers([5, 11, 3]), normal((71, 5), np.float16)
    result = nn.MLP.from_weights(layers, dtype=cm.float16)(x)
    bound = reference.mlp_bound(x, layers, dtype=np.float16)
    assert_within(result, reference.mlp(x, layers, dtype=np.float16), bound)
    return result.device.features, result.device.tiers


def test_networks():
    run_without_small_storage(evaluate_network)
