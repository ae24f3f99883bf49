"""Masked arrays and PyTorch's tensors, through every way in for host data."""

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from reference import assert_same, wide

ONES = np.ones((2, 2), np.float32)


def assigned(key, values):
    x = cm.asarray(ONES)
    x[key] = values
    return x


def copied(values):
    x = cm.asarray(ONES)
    np.copyto(x, values)
    return x


def through_a_kernel(values):
    y = cm.empty((2, 2), cm.float32)
    cm.Kernel("y[i] = x[i];")(4, x=values, y=y)
    return y


def network(weight=ONES):
    return nn.MLP.from_weights([(weight, None)], dtype=cm.float32)


def bank():
    return nn.MLPBank([network()] * 2)


# Each takes values of shape (2, 2).
VALUES = {
    "asarray": cm.asarray,
    "asarray as a dtype": lambda v: cm.asarray(v, cm.float32),
    "in lists": lambda v: cm.asarray([(v,), (v,)]),
    "of elements": lambda v: cm.asarray([v[0, 0], v[0, 1]]),
    "asnumpy": cm.asnumpy,
    "upload": cm.upload,
    "from_dlpack": cm.from_dlpack,
    "operator": lambda v: cm.asarray(ONES) + v,
    "comparison": lambda v: cm.asarray(ONES) == v,
    "ufunc": lambda v: np.multiply(v, cm.asarray(ONES)),
    "product": lambda v: cm.asarray(ONES) @ v,
    "reduction": cm.sum,
    "isin": lambda v: cm.isin(v, 4.0),
    "concat": lambda v: cm.concat([cm.asarray(ONES), v]),
    "clip": lambda v: cm.clip(cm.asarray(ONES), v, 9),
    "pad": lambda v: cm.pad(ONES, 1, constant_values=v),
    "full": lambda v: cm.full((2, 2), v),
    "assignment": lambda v: assigned(..., v),
    "assignment at indices": lambda v: assigned([1, 0], v),
    "copyto": copied,
    "normal": lambda v: cm.random.default_rng(0).normal(v, 0, dtype=cm.float32),
    "jit": lambda v: cm.jit(cm.negative)(v),
    "kernel": through_a_kernel,
    "network": lambda v: network()(v),
    "weights": lambda v: network(v)(ONES),
    "trainer's input": lambda v: nn.Trainer(network()).step(v, ONES),
    "trainer's target": lambda v: nn.Trainer(network()).step(ONES, v),
    "bank": lambda v: bank()(v, [0, 1]),
    "embedding's table": lambda v: nn.Embedding.from_weights(v, dtype=cm.float32)([0, 1]),
    "layer norm": lambda v: nn.LayerNorm(2)(v),
    "encoding": lambda v: nn.Identity(2)(v),
}
# Each takes two integers from 0 to 1.
INDICES = {
    "index": lambda i: cm.asarray(ONES)[i],
    "mask": lambda i: cm.asarray(ONES)[i > 0],
    "in a list": lambda i: cm.asarray(ONES)[[i, i]],
    "assignment": lambda i: assigned(i, 0),
    "take": lambda i: cm.take(ONES, i, mode="clip"),
    "repeat": lambda i: cm.repeat(ONES, i, 0),
    "bank": lambda i: bank()(ONES, i),
    "embedding": lambda i: nn.Embedding(2, 2)(i),
    "labels": lambda i: nn.Trainer(network(), "cross_entropy").step(ONES, i),
}


@pytest.mark.parametrize("way", VALUES)
def test_masked_values_are_refused(way):
    with pytest.raises(TypeError, match="filled"):
        VALUES[way](np.ma.array(ONES, mask=[[0, 1], [0, 0]]))


@pytest.mark.parametrize("way", INDICES)
def test_masked_indices_are_refused(way):
    with pytest.raises(TypeError, match="filled"):
        INDICES[way](np.ma.array([0, 1], mask=[0, 1]))


def test_a_list_of_scalars_keeps_their_dtype():
    x = cm.asarray([1, 2], cm.bfloat16)
    assert_same(cm.asarray(list(x)), x.numpy())


def test_a_tensor_without_memory_is_refused():
    zeros = pytest.importorskip("torch")._efficientzerotensor(3)
    with pytest.raises(BufferError, match="clone"):
        cm.asarray(zeros)
    assert cm.asarray(zeros.clone()).tolist() == [0, 0, 0]


def test_a_masked_array_that_hides_nothing_is_its_values():
    assert_same(cm.asarray(ONES) + np.ma.array(ONES, mask=False), 2 * ONES)


@pytest.mark.parametrize("way", VALUES)
def test_tensors_that_numpy_cannot_read_give_their_values(way):
    torch = pytest.importorskip("torch")
    values = np.float32([[1, -2], [0.5, 4]])
    expected = wide(VALUES[way](values))
    negated_lazily = torch.tensor(-1j * values).conj().imag
    assert negated_lazily.is_neg()
    for tensor in torch.tensor(values).bfloat16(), negated_lazily:
        np.testing.assert_array_equal(wide(VALUES[way](tensor)), expected)
