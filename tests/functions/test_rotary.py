"""cm.rotary against complex multiplication in float64."""

import numpy as np
import pytest

import coopml as cm
from reference import bfloat16, normal, wide

FREQUENCIES = (500000.0 ** -np.linspace(0, 1, 8, endpoint=False)).astype(np.float32)
POSITIONS = np.int32([0, 1, -7, 4097, 131071, 1000003])[:, None]


def formula(x, positions, interleaved=False, scale=1.0):
    halves = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :8], np.s_[..., 8:])
    )
    x = wide(x).copy()
    angles = np.asarray(positions)[..., None] * wide(FREQUENCIES)
    turned = (x[halves[0]] + 1j * x[halves[1]]) * np.exp(1j * angles) * scale
    x[halves[0]], x[halves[1]] = turned.real, turned.imag
    return x


@pytest.mark.parametrize(
    ("dtype", "rounding", "interleaved"),
    [(np.float16, 2**-11, True), (bfloat16, 2**-8, False), (np.float32, 2**-24, False)],
)
def test_angles_stay_precise_at_any_position(dtype, rounding, interleaved):
    x = normal((6, 3, 16), dtype)
    with cm.profile() as profile:
        result = cm.rotary(x, POSITIONS, FREQUENCIES, interleaved=interleaved, scale=1.25)
    assert (result.shape, result.dtype, len(profile.kernels)) == (x.shape, x.dtype, 1)
    expected = formula(x, POSITIONS, interleaved, 1.25)
    # An angle up to 2 pi is rounded by 2**-22, and a pair's length is up to 5.
    np.testing.assert_allclose(wide(result), expected, rtol=rounding, atol=3e-6)


def test_its_gradient_turns_back():
    x, dy = normal((2, 6, 3, 16))
    _, backward = cm.vjp(lambda x: cm.rotary(x, POSITIONS, FREQUENCIES), cm.asarray(x))
    np.testing.assert_allclose(wide(backward(dy)[0]), formula(dy, -POSITIONS), atol=3e-6)


def test_layers_share_one_table_and_later_operations_join():
    frequencies, turns = cm.asarray(FREQUENCIES), cm.asarray([[True], [True], [False]])

    @cm.jit
    def layers(xs, positions):
        return [cm.where(turns, cm.rotary(x, positions, frequencies), x) for x in xs]

    xs = normal((12, 6, 3, 16))
    with cm.profile() as profile:
        results = layers(list(xs), POSITIONS)
    assert len(profile.kernels) == 1 + len(xs)
    expected = formula(xs, POSITIONS * [1, 1, 0])
    np.testing.assert_allclose([wide(y) for y in results], expected, atol=3e-6)


@pytest.mark.parametrize(
    ("shape", "positions", "error", "message"),
    [
        ((6, 16), np.ones(6, np.float32), TypeError, "must be integers"),
        ((6, 17), 0, ValueError, "a frequency for each pair"),
        ((), 0, ValueError, "a frequency for each pair"),
        ((6, 16), POSITIONS, ValueError, r"\(6, 1\) do not broadcast to \(6,\)"),
        ((6, 16), [1, 2], ValueError, "do not broadcast"),
    ],
)
def test_bad_arguments(shape, positions, error, message):
    with pytest.raises(error, match=message):
        cm.rotary(np.ones(shape, np.float32), positions, FREQUENCIES)
