"""The same answers on a device with tight limits or few features, imitated by _COOPML_DEBUG."""

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from layouts import embed
from processes import run_isolated
from reference import assert_same, assert_within, normal, random_layers, whole, wide


def run_every_kind_of_kernel():
    host = whole((301, 259), limit=9)
    x = cm.asarray(host)
    assert_same(x + x, host + host)
    assert_same(x[::-1].T - x[:, 0], host[::-1].T - host[:, 0])
    x[1:, ::2] = host[1:, ::2] = 2
    assert_same(x, host)
    for axis in [None, 0, 1]:
        assert_same(cm.sum(x, axis), host.sum(axis))
    assert cm.argmax(x, 1).tolist() == host.argmax(1).tolist()

    a, b = whole((5, 300, 70), np.float16, seed=1), whole((70, 515), np.float16, seed=2)
    bias, deep = whole(515, np.float16), whole((9, 5000), np.float16)
    layers, inputs = random_layers([5, 11, 3]), normal((5001, 5), np.float16)
    net = nn.MLP.from_weights(layers, dtype=cm.float16)
    for tier in cm.get_device().tiers:
        with cm.max_tier(tier):
            result = cm.linear(embed(a, after=(0, 1, 0)), b.T, bias, "relu")
            assert_same(result, np.float16(reference.linear(a, b.T, bias, "relu")))
            assert_same(cm.matmul(deep, deep.T, dtype="f4"), np.float32(wide(deep) @ wide(deep).T))
            bound = reference.mlp_bound(inputs, layers, "relu", None, np.float16, tier == "coopvec")
            assert_within(net(inputs), reference.mlp(inputs, layers, dtype=np.float16), bound)


@pytest.mark.parametrize(
    "debug",
    ["max_groups=3", "max_push=16", "budget=100000,staging=1", "wide_index=1,max_kernels=2"],
)
def test_tight_limits(debug):
    run_isolated(run_every_kind_of_kernel, debug=debug)


def work_on_the_minimal_device():
    device = cm.get_device()
    assert (device.tiers, set(device.features)) == (("portable",), set())
    assert device.limits["max_workgroup_size"] == 128
    assert device.limits["max_push_constants"] == {"vulkan": 128, "opencl": 512}[device.api]
    assert device.limits["max_shared_memory"] == 16 * 1024
    run_every_kind_of_kernel()
    for dtype in ["int64", "float64"]:
        with pytest.raises(TypeError, match=f"has no {dtype} arithmetic"):
            cm.zeros(1, dtype)


def test_the_least_that_vulkan_allows():
    run_isolated(work_on_the_minimal_device, debug="minimal=1")


def test_more_than_65535_rows_or_batches():
    host = whole((70_001, 2, 2))
    x = cm.asarray(host)
    assert_same(x @ x, host @ host)
    assert_same(cm.sum(x, axis=(1, 2)), host.sum(axis=(1, 2)))


def test_more_than_65535_workgroups_of_elements():
    x = cm.ones(2**26 + 5, cm.uint8)
    x += x
    assert (x.numpy() == 2).all()


def move_bytes():
    rng = np.random.default_rng(0)
    hosts = [rng.integers(0, 256, size, np.uint8) for size in [1, 70 * 2**20 + 3, *[999_999] * 80]]
    for host, x in [(host, cm.asarray(host)) for host in hosts]:
        assert np.array_equal(x.numpy(), host)
    x = cm.asarray(hosts[-1])
    x[3:10] = hosts[-1][3:10] = hosts[-2][:7]
    assert_same(x[1:12], hosts[-1][1:12])


def test_staging_takes_any_amount():
    run_isolated(move_bytes, debug="staging=1")


def work_without_float64():
    assert_same(cm.ones(1, cm.float32) * np.sqrt(4), np.float32([2]))
    assert "float64" not in cm.get_device().features
    for ask in [lambda: cm.asarray(np.ones(2)), lambda: cm.zeros(2, cm.float64)]:
        with pytest.raises(TypeError, match=r"dtype=coopml\.float32"):
            ask()
    assert_same(cm.asarray(np.ones(2), cm.float32), np.float32([1, 1]))
    assert_same(cm.ones(2), np.float32([1, 1]))
    assert_same(cm.asarray([0.5]), np.float32([0.5]))
    x, addend = np.ones((2, 2), np.float32), np.array([0.5, 0.25])
    assert_same(cm.linear(x, x, addend, residual=addend), np.float32([[3, 2.5]] * 2))
    integers = cm.asarray(np.int32([1, 4]))
    assert_same(integers / 2, np.float32([0.5, 2]))
    assert_same(integers + cm.ones(2), np.float32([2, 5]))
    with pytest.raises(TypeError, match=r"dtype=coopml\.float32"):
        integers.astype(cm.float64)


def test_without_float64():
    run_isolated(work_without_float64, debug="no_float64=1")


def work_without_int64():
    assert_same(cm.full(2, 7), np.int32([7, 7]))
    with pytest.raises(TypeError, match="int64"):
        cm.ones(1, cm.float32) + np.int64(2)
    assert "int64" not in cm.get_device().features
    host = whole((70, 69), np.int32)
    x = cm.asarray(host)
    assert_same(x[::-1] * x, host[::-1] * host)
    with pytest.raises(TypeError, match=r"dtype=coopml\.int32"):
        cm.sum(x)
    assert_same(cm.sum(x, axis=0, dtype=cm.int32), host.sum(axis=0, dtype=np.int32))
    assert cm.argmax(x, axis=1).tolist() == host.argmax(axis=1).tolist()
    assert_same(cm.matmul(np.float16(host), np.float16(host.T)), np.float16(host @ host.T))


def test_without_int64():
    run_isolated(work_without_int64, debug="no_int64=1")


def work_without_float16():
    assert cm.get_device().tiers == ("portable",)
    a, b = normal(1001, np.float16, seed=0), normal(1001, np.float16, seed=1)
    assert_same(cm.multiply(a, b), a * b)
    host = whole((70, 69), np.float16)
    assert_same(cm.matmul(host, host.T), host @ host.T)
    layers, x = random_layers([5, 11, 3]), normal((70, 5), np.float16)
    result = nn.MLP.from_weights(layers, dtype=cm.float16)(x)
    bound = reference.mlp_bound(x, layers, dtype=np.float16)
    assert_within(result, reference.mlp(x, layers, dtype=np.float16), bound)


def test_without_float16_arithmetic():
    run_isolated(work_without_float16, debug="no_float16=1")


def add_with_wider_indices_in_the_shader():
    with pytest.raises(cm.CompileError, match=r"\.comp: its `Arguments` agree with only the first"):
        cm.empty(3, cm.float32) + 1


@pytest.mark.needs("int64")
@pytest.mark.parametrize("debug", ["wrong_arguments=1", "wrong_arguments=1,max_push=16"])
def test_arguments_that_differ_from_the_shaders_are_refused(debug):
    run_isolated(add_with_wider_indices_in_the_shader, debug=debug)


def start_without_room_for_subgroups():
    with pytest.warns(RuntimeWarning, match="more subgroups"):
        return cm.get_device().tiers


@pytest.mark.slow
def test_a_kernel_with_too_many_subgroups_never_reaches_the_driver():
    if "coopmat" not in cm.get_device().tiers:
        pytest.skip("only the matrix tiers pin their subgroups")
    assert run_isolated(start_without_room_for_subgroups, debug="max_subgroups=0") == ["portable"]
