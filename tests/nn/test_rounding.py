"""Rounding to Q4_K, read back by `gguf`'s own dequantisation."""

import numpy as np
import pytest

import coopml as cm
from coopml.nn._modules import _rounding
from reference import normal

gguf = pytest.importorskip("gguf")

SHAPE = 64, 1024


def blocks_of(weight):
    return _rounding.round_to_q4_k(weight, cm.get_device()).numpy()


def rounded(weight):
    return gguf.dequantize(blocks_of(weight), gguf.GGMLQuantizationType.Q4_K)


def rms_error(weight):
    exact = weight.astype(float)
    return np.linalg.norm(rounded(weight) - exact) / np.linalg.norm(exact)


# Each bound is the error of llama.cpp b9222's quantize_row_q4_K_ref on the same weights.
@pytest.mark.parametrize(
    ("draw", "bound"),
    [
        pytest.param(lambda rng: rng.normal(0, 1, SHAPE), 0.07147, id="normal"),
        pytest.param(lambda rng: rng.normal(0, 1e-4, SHAPE), 0.08029, id="subnormal-scales"),
        pytest.param(lambda rng: rng.standard_t(3, SHAPE), 0.09354, id="heavy-tailed"),
        pytest.param(lambda rng: rng.exponential(1, SHAPE), 0.0544, id="positive"),
        pytest.param(lambda rng: rng.uniform(-11, -10, SHAPE), 0.001937, id="negative"),
        pytest.param(lambda rng: rng.uniform(-(2**15), 2**15, SHAPE), 0.05486, id="largest"),
    ],
)
def test_the_error_is_no_worse_than_llama_cpps(draw, bound):
    assert rms_error(draw(np.random.default_rng(0))) <= bound


@pytest.mark.download
def test_a_real_models_error_is_no_worse_than_llama_cpps():
    hub = pytest.importorskip("huggingface_hub")
    safetensors = pytest.importorskip("safetensors")
    path = hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    with safetensors.safe_open(path, "np") as file:
        weight = file.get_tensor("model.layers.11.mlp.down_proj.weight")
    assert rms_error(weight) <= 0.0743


def test_constant_and_ternary_blocks_lose_only_the_rounding_of_their_scales():
    ternary = np.random.default_rng(0).integers(-1, 2, 256)
    weight = np.float32([*(np.full(256, x) for x in (0, 1e-30, 0.3, -0.3, 2**15)), ternary])
    found = rounded(weight)
    assert not found[0].any()
    # `d` and `dmin` are each within one float16 step, and a level is their difference.
    bound = 3 * 2.0**-10 * np.abs(weight).max(axis=1, keepdims=True) + 2.0**-24
    assert (np.abs(found - weight) <= bound).all()


def test_a_group_of_zeros_stays_zero_beside_others():
    weight = normal((4, 256))
    weight[:, 160:192] = 0
    assert not rounded(weight)[:, 160:192].any()


def test_no_level_overflows_float16():
    rng = np.random.default_rng(0)
    ends = rng.choice([-1, -0.97, -0.9, 0, 0.9, 0.97, 1], (2, 512, 1))
    weight = 2**15 * rng.uniform(ends.min(0), ends.max(0), (512, 32)).reshape(-1, 256)
    blocks = blocks_of(weight)
    for codes in 0x00, 0xFF:
        blocks[:, 16:] = codes
        levels = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_K)
        assert np.abs(levels).max() < np.finfo(np.float16).max


def test_rows_are_padded_with_zeros():
    weight = normal((3, 300))
    np.testing.assert_array_equal(blocks_of(weight), blocks_of(np.pad(weight, [(0, 0), (0, 212)])))


@pytest.mark.parametrize(
    "dtype", [np.float16, pytest.param(cm.bfloat16, marks=pytest.mark.slow), np.float64]
)
def test_every_dtype_and_place_gives_the_same_blocks(dtype, tmp_path):
    weight = normal((5, 300), dtype)
    expected = blocks_of(weight.astype(np.float32))
    weight.tofile(tmp_path / "weight")
    mapped = np.memmap(tmp_path / "weight", dtype, "r", shape=weight.shape)
    for source in mapped, np.asfortranarray(weight), cm.asarray(weight.astype(np.float32)):
        np.testing.assert_array_equal(blocks_of(source), expected)


def test_pieces_and_new_shapes_change_nothing_and_compile_nothing(monkeypatch):
    weight = normal((7, 512))
    whole = blocks_of(weight)
    monkeypatch.setattr(_rounding, "_PIECE", 3 * 512)
    with cm.profile() as profile:
        np.testing.assert_array_equal(blocks_of(weight), whole)
        np.testing.assert_array_equal(blocks_of(cm.asarray(weight)), whole)
        for shape in (1, 1), (2, 2000), (9, 33):
            blocks_of(normal(shape))
    assert profile.compiled == 0
