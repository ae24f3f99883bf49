"""GGUF's block formats, against the `gguf` package's own dequantisation."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import coopml as cm
from coopml import nn
from launches import more_on_a_gpu
from reference import bfloat16, normal, wide

gguf = pytest.importorskip("gguf")

DATA = Path(__file__).parents[1] / "data"
from_blocks = nn.QuantizedLinear.from_blocks
each_format = pytest.mark.parametrize("format", nn.QuantizedLinear.FORMATS)


def random_blocks(format, outputs, inputs):
    """Blocks of random bytes whose largest weight is of a usual size, and those weights."""
    kind = gguf.GGMLQuantizationType[format]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (20_000, size), np.uint8)
    with np.errstate(all="ignore"):
        peaks = abs(gguf.dequantize(blocks, kind)).max(1)
    blocks = np.resize(blocks[(peaks > 0.05) & (peaks < 2)], (outputs, inputs // block * size))
    return blocks, gguf.dequantize(blocks, kind)


def check_product(layer, weight, rows):
    x = normal((rows, layer.in_features), layer.dtype)
    error = wide(layer(x, dtype=cm.float32)) - wide(x) @ wide(weight).T
    # Kernels round each weight, or its scale and offset, to the dtype; sums are float32.
    unit = max(float(cm.finfo(layer.dtype).eps), 2.0**-20)
    assert (abs(error) <= 3 * unit * np.sqrt(wide(x) ** 2 @ wide(weight).T ** 2)).all()


@each_format
def test_blocks_keep_their_values_and_their_size(format):
    blocks, weight = random_blocks(format, 37, 768)
    layer = from_blocks([blocks[:20], blocks[20:]], format)
    np.testing.assert_array_equal(layer.weights()[0][0], weight)
    assert blocks.nbytes <= layer.nbytes < blocks.nbytes + 16 * 37
    assert (layer.format, layer.in_features, layer.out_features) == (format, 768, 37)


# Formats share their kernels, and differ only in what `weights()` has checked.
@pytest.mark.parametrize(
    "format",
    [
        name if name == "Q6_K" else pytest.param(name, marks=pytest.mark.slow)
        for name in nn.QuantizedLinear.FORMATS
    ],
)
@pytest.mark.parametrize("rows", [2, 40])
def test_products(tier, format, rows):
    inputs = 768 if "_K" in format or format == "IQ4_XS" else 608
    for outputs, times, counts in more_on_a_gpu(
        [(37, 1, [rows])], [(531, 8, [rows // 2, 7 * rows])]
    ):
        blocks, weight = random_blocks(format, outputs, times * inputs)
        for count in counts:
            check_product(from_blocks(blocks, format), weight, count)


def test_many_rows_unpack_the_weight_first():
    if not re.search("NVIDIA H[12]00", cm.get_device().name):
        pytest.skip("it pays only where the matrix units outrun their feeding")
    blocks, weight = random_blocks("Q6_K", 4100, 1024)
    layer = from_blocks(blocks, "Q6_K")
    with cm.profile() as profile:
        check_product(layer, weight, 2050)
    assert "unpack" in [kernel.name for kernel in profile.kernels]


@pytest.mark.slow
@each_format
@pytest.mark.parametrize("rows", [1, 256])
def test_float32_products_are_exact(format, rows):
    blocks, weight = random_blocks(format, 37, 256)
    layer = from_blocks(blocks, format, dtype=cm.float32)
    columns = [np.asarray(layer(part)) for part in np.eye(256).reshape(-1, rows, 256)]
    np.testing.assert_array_equal(np.concatenate(columns).T, weight)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 300])
def test_bfloat16(tier, rows):
    blocks, weight = random_blocks("Q5_K", 531, 768)
    check_product(from_blocks(blocks, "Q5_K", dtype=bfloat16), weight, rows)


def test_rows_are_an_embedding():
    blocks, weight = random_blocks("Q6_K", 37, 768)
    layer, ids = (
        from_blocks(cm.asarray(blocks.T.copy()).T, gguf.GGMLQuantizationType.Q6_K),
        np.array([[3, 36], [0, 3]], np.int32),
    )
    np.testing.assert_array_equal(layer.rows(ids), weight[ids].astype(np.float16))
    np.testing.assert_array_equal(layer.rows(99, dtype=cm.float32, mode="clip"), weight[-1])
    with pytest.raises(IndexError, match="37"):
        layer.rows([37])


@pytest.mark.parametrize("format", ["Q5_0", "Q6_K"])
def test_copies_are_exact(format, tmp_path):
    blocks, weight = random_blocks(format, 37, 768)
    layer = from_blocks(np.asfortranarray(blocks), format, np.arange(37), activation="relu")
    layer.save(tmp_path / "layer")
    for other in cm.load(tmp_path / "layer"), pickle.loads(pickle.dumps(layer)), copy.copy(layer):
        assert repr(other) == repr(layer)
        np.testing.assert_equal(other.weights(), [(weight, np.arange(37))])


def test_stored_layers_open():
    path = DATA / "quantized-blocks-v1.safetensors"
    weight = gguf.dequantize(load_file(path)["blocks"], gguf.GGMLQuantizationType.Q4_K)[:, :300]
    for layer in cm.load(path), pickle.loads(path.with_suffix(".pickle").read_bytes()):
        np.testing.assert_array_equal(layer.weights()[0][0], weight)


@pytest.mark.parametrize(
    ("blocks", "format", "error", "message"),
    [
        (np.zeros((2, 18), np.uint8), "IQ2_XS", ValueError, "'IQ2_XS' is none of Q4_0"),
        (np.zeros((2, 18), np.int8), "Q4_0", TypeError, "uint8, not int8"),
        (bytes(18), "Q4_0", TypeError, "uint8, not bytes"),
        (np.zeros((2, 20), np.uint8), "Q4_0", ValueError, r"multiple of 18\), not \(2, 20\)"),
        ([np.zeros((2, n), np.uint8) for n in (18, 36)], "Q4_0", ValueError, "one length"),
        (np.zeros((0, 18), np.uint8), "Q4_0", ValueError, r"not \(0, 18\)"),
    ],
)
def test_bad_blocks(blocks, format, error, message):
    with pytest.raises(error, match=message):
        from_blocks(blocks, format)
