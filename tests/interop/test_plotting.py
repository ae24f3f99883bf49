"""matplotlib draws an Array as it draws the same values on the host."""

import numpy as np
import pytest

import coopml as cm
from reference import bfloat16

pytest.importorskip("matplotlib")


def pixels(call, convert, dtype):
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    values = np.random.default_rng(0).random((6, 5, 3)) * (255 if dtype == np.uint8 else 1)
    rgb = convert(values.astype(dtype))
    canvas = FigureCanvasAgg(Figure(figsize=(1, 1), dpi=40))
    axes = canvas.figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
    eval(f"axes.{call}", {"axes": axes, "rgb": rgb, "m": rgb[..., 0], "v": rgb[:, 0, 0]})
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.uint8])
@pytest.mark.parametrize(
    "call",
    ["imshow(m)", "imshow(rgb)", "plot(v)", "plot(v, m)", "scatter(v, v[::-1], c=v)", "hist(v)"],
)
def test_arrays_are_drawn(call, dtype):
    if dtype == bfloat16 and call.startswith("imshow"):
        call = call.replace(")", ".astype('float32'))")
    expected = pixels(
        call, lambda host: host.astype(np.float32) if dtype == bfloat16 else host, dtype
    )
    assert np.ptp(expected[4:-4, 4:-4]) > 0
    np.testing.assert_array_equal(pixels(call, cm.asarray, dtype), expected)


def test_only_to_numpy_widens_bfloat16():
    x = cm.ones(2, bfloat16)
    assert np.array(x).dtype == np.asarray(x).dtype == bfloat16
    assert x.to_numpy().dtype == np.float32
