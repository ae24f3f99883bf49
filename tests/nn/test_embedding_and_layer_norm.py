"""nn.Embedding and nn.LayerNorm."""

import copy
import pickle

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from reference import assert_same, assert_within, epsilon, normal, wide

TABLE = normal((300, 6))


def layer_norm(x, weight, bias, eps, axes):
    centred = wide(x) - wide(x).mean(axes, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + eps) * weight + bias


@pytest.mark.parametrize("dtype", [cm.float16, cm.bfloat16, cm.float32])
def test_ids_from_the_host_give_their_rows_in_one_kernel(dtype):
    layer = nn.Embedding.from_weights(np.asfortranarray(TABLE).astype(">f8"), dtype=dtype)
    for ids in (np.array([[299, 0, 7], [7, 1, 2]], ">u2"), 5, np.zeros((2, 0), int)):
        assert_same(layer(ids), TABLE.astype(dtype)[ids])
    assert layer([]).shape == (0, 6)
    with cm.profile() as profile:
        layer([1, 2, 3])
    assert len(profile.kernels) == 1


@pytest.mark.parametrize("bad", [-1, 300, 2**32 + 1])
def test_a_bad_id_from_the_host_raises(bad):
    with pytest.raises(IndexError, match=f"id {bad} is out of range.*0 to 299"):
        nn.Embedding(300, 6)([0, bad])


@pytest.mark.needs_dtype_of("ids")
@pytest.mark.parametrize(
    "ids", [np.int64([3, -1, 300, 2**32 + 1, 299]), np.int8([-128, 127]), np.uint32([2**32 - 1, 0])]
)
def test_a_bad_id_on_the_device_raises_at_the_next_wait(ids):
    known = (ids >= 0) & (ids < 300)
    expected = np.where(known[:, None], TABLE[np.where(known, ids, 0)], np.float32("nan"))
    rows = nn.Embedding.from_weights(TABLE)(cm.asarray(ids))
    with pytest.raises(IndexError, match=f"id ({'|'.join(map(str, ids[~known]))}) is out"):
        rows.numpy()
    assert_same(rows, expected)


def test_weight_is_the_table_itself_even_if_jit_came_first(tmp_path):
    layer = nn.Embedding.from_weights(cm.asarray(TABLE))
    step = cm.jit(lambda ids: layer(ids) + 1)
    assert_same(step(np.int32([4])), TABLE[[4]] + 1)
    layer.weight[4] = 2
    with cm.profile() as profile:
        assert step(np.int32([4])).tolist() == [[3] * 6]
    assert len(profile.kernels) == 3
    layer.save(tmp_path / "table")
    twin = copy.deepcopy(layer)
    for other in (twin, cm.load(tmp_path / "table"), pickle.loads(pickle.dumps(layer))):
        assert other.weights()[0][0][4].tolist() == [2] * 6
    twin.weight[4] = 0
    assert layer([4]).tolist() == [[2] * 6]


def test_a_new_embedding_is_standard_normal_but_for_its_padding():
    [(table, bias)] = nn.Embedding(500, 40, padding_idx=-1, seed=3).weights()
    assert (bias, table[-1].any()) == (None, False)
    assert abs(table.mean()) < 0.03
    assert abs(table.std() - 1) < 0.03


@pytest.mark.parametrize(("shape", "dtype"), [((70,), cm.float16), ((3, 5), cm.float32)])
def test_layer_norm_rounds_once_in_one_kernel(shape, dtype):
    weight, bias = normal(shape, seed=1), normal(shape, seed=2)
    layer = nn.LayerNorm.from_weights(weight, bias, eps=0.5e10, dtype=dtype)
    x = normal((4, *shape), scale=1e5)  # Beyond float16, as a residual stream may be.
    with cm.profile() as profile:
        y = layer(x)
    assert (y.dtype, len(profile.kernels)) == (dtype, 1)
    expected = layer_norm(x, weight, bias, 0.5e10, (*range(-len(shape), 0),))
    assert_within(y, expected, epsilon(dtype) * np.abs(expected) + 16 * epsilon(np.float32))


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"elementwise_affine": False}])
def test_a_sequential_of_them_runs_under_jit_and_saves(options, tmp_path):
    table, norm = nn.Embedding.from_weights(TABLE), nn.LayerNorm(6, dtype=cm.float32, **options)
    nn.Sequential(table, norm).save(tmp_path / "net")
    net = cm.load(tmp_path / "net")
    assert repr(net[1]) == repr(norm)
    assert all(f"{name}=False" in repr(norm) for name in options)
    assert len(net.weights()) == 2 - ("elementwise_affine" in options)
    expected = layer_norm(TABLE[[9, 2]], 1, 0, 1e-5, -1)
    assert_within(cm.jit(net)(np.int32([9, 2])), expected, 16 * epsilon(np.float32))
    with pytest.raises(IndexError, match="id 300"):
        net([300])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Embedding(0, 4), ValueError, "num_embeddings"),
        (lambda: nn.Embedding(4, 4, 4), ValueError, "padding_idx"),
        (lambda: nn.Embedding(4, 4, dtype=cm.int8), TypeError, "not int8"),
        (lambda: nn.Embedding(4, 4)([1.0]), TypeError, "integers, not float64"),
        (lambda: nn.Embedding(4, 4)([True]), TypeError, "integers, not bool"),
        (lambda: nn.Embedding.from_weights([1, 2]), ValueError, r"matrix, not \(2,\)"),
        (lambda: nn.Embedding.from_weights([[1e6]], dtype=cm.float16), ValueError, "overflows"),
        (lambda: nn.LayerNorm(()), ValueError, "one axis"),
        (lambda: nn.LayerNorm(4, eps=-1), ValueError, "eps"),
        (lambda: nn.LayerNorm((2, 4))(np.ones(4)), ValueError, r"\(\.\.\., 2, 4\), but x is"),
        (lambda: nn.LayerNorm.from_weights([1, 2], [1]), ValueError, "does not match"),
        (lambda: nn.Sequential(nn.Embedding(9, 4), nn.LayerNorm(5)), ValueError, "4 .* takes 5"),
        (lambda: nn.Sequential(nn.Linear(9, 4), nn.Embedding(4, 4)), ValueError, "takes ids"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
