"""Layers of 4 and 8 bits: the rounding, and the kernels against the rounded weights in float64."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import coopml as cm
from coopml import _core, nn
from launches import forcing_tile, more_on_a_gpu
from reference import ACTIVATIONS, bfloat16, normal, wide

STORED = Path(__file__).parents[1] / "data" / "quantized-linear-v1.safetensors"
# Tiles round the weights to the layer's dtype, and each kernel rounds the result.
BOUNDS = {np.float16: 2e-3, bfloat16: 2e-2, np.float32: 4e-6}
quantized = nn.QuantizedLinear.from_weights
each_width = pytest.mark.parametrize("bits", [4, 8])


def layer_of(inputs, outputs, **options):
    weight = normal((outputs, inputs), seed=1, scale=inputs**-0.5)
    return quantized(weight, normal(outputs, seed=2), **options)


def check(layer, *batch):
    x = normal((*batch, layer.in_features), layer.dtype)
    ((weight, bias),) = layer.weights()
    expected = ACTIVATIONS[layer.activation or "none"](wide(x) @ wide(weight).T + bias)
    result, bound = layer(x), BOUNDS[layer.dtype.type]
    assert (result.shape, result.dtype) == (expected.shape, layer.dtype)
    np.testing.assert_allclose(wide(result), expected, rtol=bound, atol=bound)


@each_width
@pytest.mark.parametrize("group_size", [32, 96])
def test_weights_round_to_the_nearest_level_of_their_group(bits, group_size):
    weight = normal((700, 200)) * np.logspace(-20, 3, 700, dtype=np.float32)[:, None]
    weight[1], weight[2], weight[3], weight[:, 7] = abs(weight[1]), -1, 0, 0
    ((rounded, bias),) = quantized(weight, bits=bits, group_size=group_size).weights()
    assert bias is None
    assert not rounded[weight == 0].any()
    for start in range(0, 200, group_size):
        before, after = (
            weight[:, start : start + group_size],
            rounded[:, start : start + group_size],
        )
        step = (before.max(1, initial=0) - before.min(1, initial=0)) / (2**bits - 1)
        assert (abs(after - before).max(1) <= 0.501 * step).all()
        assert max(len(np.unique(row)) for row in after) <= 2**bits


@pytest.mark.slow
@each_width
@pytest.mark.parametrize(
    ("scale_dtype", "zeros", "head"),
    [
        (np.float16, "middle", 2),
        (np.float16, "whole", 4),
        (np.float32, "middle", 4),
        (np.float32, "whole", 6),
        (np.float32, "fractional", 8),
    ],
)
def test_given_codes_keep_their_exact_values(tier, bits, scale_dtype, zeros, head, tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2**bits, (37, 256), np.uint8)
    scales = (rng.uniform(-0.2, 0.2, (37, 8)) / 2**bits).astype(scale_dtype)
    points = np.float32(rng.uniform(0, 2**bits - 1, (37, 8)))
    points = {"middle": 0 * points + 2 ** (bits - 1), "whole": points.round()}.get(zeros, points)
    expected = ((codes - wide(points).repeat(32, 1)) * scales.repeat(32, 1))[:, :250]
    layer = nn.QuantizedLinear.from_codes(
        codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4,
        *(scales, points, normal(37)),
        bits=bits,
        group_size=32,
        in_features=250,
    )
    assert layer.nbytes == 37 * (32 * bits + 8 * head + 4)
    layer.save(tmp_path / "layer")
    for each in layer, cm.load(tmp_path / "layer"), pickle.loads(pickle.dumps(layer)):
        slack = 2**-25 * (zeros == "fractional")
        np.testing.assert_allclose(each.weights()[0][0], expected, 2**-24, slack)
    check(layer, 1)
    check(layer, 40)


def test_codes_must_fit_their_scales():
    codes, scales = np.zeros((2, 32), np.uint8), np.ones((2, 2))
    for change, error in [
        ({"codes": codes[:, 1:]}, ValueError),
        ({"codes": codes.view(np.int8)}, TypeError),
        ({"in_features": 32}, ValueError),
        ({"zero_points": np.nan}, ValueError),
        ({"zero_points": [1, 2, 3]}, ValueError),
    ]:
        given = {"codes": codes, "scales": scales, "zero_points": 8} | change
        with pytest.raises(error):
            nn.QuantizedLinear.from_codes(**given, bits=4, group_size=32)


@each_width
@pytest.mark.parametrize("rows", [1, 40])
def test_edges_of_groups_and_tiles(tier, bits, rows):
    for inputs, outputs in more_on_a_gpu([(1001, 37)], [(1, 1), (31, 5), (65, 33), (200, 70)]):
        check(layer_of(inputs, outputs, bits=bits), rows)


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize(("dtype", "bits"), [(bfloat16, 8), (np.float32, 4)])
@pytest.mark.one_tier_on_a_cpu
def test_dtypes_and_group_sizes(tier, rows, dtype, bits):
    check(layer_of(300, 40, bits=bits, group_size=96, dtype=dtype), rows)


@each_width
@pytest.mark.parametrize("group_size", [None, 32, 192])
def test_few_rows_on_a_gpu(tier, bits, group_size):
    if cm.get_device().kind == "cpu":
        pytest.skip("few rows have a kernel of their own only on NVIDIA's matrix units")
    for inputs, outputs in (4800, 50), (2501, 4403):
        layer = layer_of(inputs, outputs, bits=bits, group_size=group_size)
        for rows in 1, 3, 8, 13, 29:
            check(layer, rows)


@pytest.mark.parametrize(("scale", "format"), [(0.02, "Q4_K"), (1e-20, None), (1e10, None)])
def test_four_bits_are_q4_k_where_its_scales_reach(scale, format):
    weight = normal((16, 576), scale=scale)
    layer = quantized(weight, dtype=cm.float32)
    error = np.linalg.norm(wide(layer.weights()[0][0]) - weight) / np.linalg.norm(wide(weight))
    assert (layer.format, layer.bits) == (format, 4)
    assert error < (0.073 if format else 0.095)
    assert layer.nbytes <= weight.size * 4.7 / 8


def test_several_rows_in_a_thread():
    with forcing_tile(_core.matmul_tiles().index(("matmul_direct_4_by_8", "portable"))):
        check(layer_of(1100, 29, bits=4), 7)


@pytest.mark.slow
@each_width
@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("index", range(len(_core.matmul_tiles())))
def test_every_tile(index, splits, bits):
    try:
        with forcing_tile(index, splits):
            check(layer_of(9000, 131, bits=bits), 130)
    except cm.CoopmlError as error:
        assert "no kernel fits" in str(error)  # noqa: PT017
        pytest.skip("the tile cannot unpack codes, or the device lacks it")


def test_batches_and_activations():
    layer = layer_of(64, 12, activation="gelu")
    for batch in (), (0,), (2, 3):
        check(layer, *batch)
    check(layer_of(64, 12, activation="softmax"), 2)


@pytest.mark.parametrize("rows", [1, 40])
def test_it_is_one_kernel_that_keeps_no_unpacked_copy(tier, rows):
    layer, device = layer_of(256, 512), cm.get_device()
    x, residual = cm.asarray(normal((rows, 256), np.float16)), cm.asarray(normal((rows, 512)))
    fused = cm.jit(lambda x, r: layer(x, residual=r, dtype=cm.float32) * 2)
    before = device.memory().in_use
    with cm.profile() as profile:
        result = fused(x, residual)
    assert len(profile.kernels) == 1
    assert layer.nbytes < 0.31 * 2 * 256 * 512
    assert device.memory().in_use - before <= layer.nbytes + result.nbytes + 1024
    ((weight, bias),) = layer.weights()
    expected = 2 * (wide(x) @ weight.T + bias + wide(residual))
    np.testing.assert_allclose(wide(result), expected, atol=2 * BOUNDS[np.float16])


@pytest.mark.parametrize("rows", [2, 40])
def test_padding_does_not_leak_and_nan_keeps_to_its_row(tier, rows):
    layer, stored = layer_of(65, 33), cm.full((rows, 72), np.nan, cm.float16)
    stored[1:, :65] = 1
    result = wide(layer(stored[:, :65]))
    assert np.isnan(result[0]).all()
    assert np.isfinite(result[1:]).all()


def test_a_linear_quantises_itself():
    dense = nn.Linear(256, 40, activation="relu", dtype=cm.float32)
    x, layer = normal((3, 256)), dense.quantize(8, group_size=32)
    assert repr(layer) == (
        "QuantizedLinear(256, 40, bits=8, group_size=32, activation='relu', dtype=float32)"
    )
    np.testing.assert_allclose(wide(layer(x)), wide(dense(x)), atol=0.03)
    with pytest.raises(ValueError, match="encoding"):
        nn.Linear(3, 2, encoding=nn.Identity(3)).quantize()


@each_width
def test_copies_are_exact(bits, tmp_path):
    net = nn.Sequential(layer_of(70, 9, bits=bits), quantized(normal((2, 9)), activation="tanh"))
    x = normal((2, 70))
    expected = np.asarray(net(x))
    net.save(tmp_path / "net")
    for other in cm.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        assert repr(other) == repr(net)
        np.testing.assert_array_equal(np.asarray(other(x)), expected)


@pytest.mark.parametrize("path", [STORED, STORED.with_stem("quantized-codes-v1")])
def test_the_stored_files_mean_what_the_manual_says(path):
    """The second has scales of 24 bits, and zero points between the codes."""
    stored = load_file(path)
    column = np.arange(40)
    codes = stored["codes"][:, column // 2].astype(int) >> 4 * (column % 2) & 15
    weight = stored["scales"][:, column // 32] * (codes - stored["zero_points"][:, column // 32])
    x = normal((2, 40))
    expected = np.maximum(x @ weight.T + stored["bias"], 0)
    np.testing.assert_allclose(wide(cm.load(path)(x)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("scales", np.nan, "overflows"),
        ("zero_points", 16, "over 15"),
        ("inputs", 65, "codes"),
        ("bits", 3, "4 or 8"),
    ],
)
def test_altered_files_are_refused(name, value, message, tmp_path):
    tensors = load_file(STORED)
    with safe_open(STORED, "numpy") as file:
        header = json.loads(file.metadata()["coopml"])
    if name in tensors:
        tensors[name][0, 0] = value
    else:
        header["object"][name] = value
    save_file(tensors, tmp_path / "altered", {"coopml": json.dumps(header)})
    with pytest.raises(ValueError, match=f"altered.*{message}"):
        cm.load(tmp_path / "altered")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: quantized(np.ones((2, 3)), bits=5), ValueError, "4 or 8, not 5"),
        (lambda: quantized(np.ones((2, 3)), group_size=48), ValueError, "multiple of 32"),
        (lambda: quantized(np.ones(3)), ValueError, r"\(out, in\)"),
        (lambda: quantized(np.ones((2, 3)), np.ones(3)), ValueError, "does not match"),
        (lambda: quantized([[1, np.nan]]), ValueError, "NaN"),
        (lambda: quantized([[1e5]]), ValueError, "overflows"),
        (lambda: quantized([[1j]]), TypeError, "real numbers"),
        (lambda: quantized([[1]], dtype=np.int8), TypeError, "not int8"),
        (lambda: quantized([[1]])(np.ones(2)), ValueError, r"takes \(\.\.\., 1\)"),
        (lambda: quantized([[1]])([1], dtype=np.float64), TypeError, "float32"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
