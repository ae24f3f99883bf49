"""The few shapes that the tests of banks share, so that few kernels compile, and their answers."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from reference import assert_within, random_layers

# Widths, hidden activation, output activation, and whether there are biases.
PLAIN = [4, 21, 3], "relu", None, True
SINGLE = [4, 3], None, None, False
SOFTMAX = [4, 9, 17, 3], "tanh", "softmax", True
SEVERAL = [PLAIN, SINGLE, PLAIN, SOFTMAX, SINGLE, PLAIN, SOFTMAX]


def members(shapes, dtype=np.float16, encoding=None):
    """A network of each shape, all with different weights."""
    return [
        nn.MLP.from_weights(
            random_layers(widths, seed, bias), hidden, output, dtype, encoding=encoding
        )
        for seed, (widths, hidden, output, bias) in enumerate(shapes)
    ]


def scattered(rows, count, seed=0):
    return np.random.default_rng(seed).integers(count, size=rows, dtype=np.int32)


def values(bank):
    """Each network's weights and biases as a vector."""
    return [
        np.concatenate([part for pair in net.weights() for part in pair if part is not None], None)
        for net in bank
    ]


def assert_rows(result, nets, x, ids, tier):
    """Each row is what the network with its id gives in float64, and NaN without one."""
    dtype, x = nets[0].dtype, np.asarray(x)
    ids = np.broadcast_to(ids, x.shape[:-1])
    if ((ids.astype(float) < -1) | (ids >= len(nets))).any():
        with pytest.raises(IndexError, match="out of range"):
            cm.synchronize()
    expected = np.full((*ids.shape, nets[0].out_features), np.nan)
    bound = np.zeros_like(expected)
    for number in np.unique(ids).tolist():
        if 0 <= number < len(nets):
            net, rows = nets[number], ids == number
            arguments = net.weights(), net.activation, net.output_activation, dtype
            with np.errstate(all="ignore"):
                expected[rows] = reference.mlp(x[rows], *arguments)
                finite = np.nan_to_num(x[rows], posinf=10, neginf=-10)
                bound[rows] = reference.mlp_bound(finite, *arguments, tier == "coopvec")
    assert result.dtype == dtype
    assert_within(result, expected, bound)
