"""Volumes, sampling, detection and scatters, at sizes and in forms that ONNX's cases leave out."""

import itertools

import numpy as np
import pytest

import coopml as cm
import coopml.onnx
from onnx_graphs import assert_close, build, normal, runtime

pytestmark = pytest.mark.needs("int64")
rng = np.random.default_rng(0)
_TYPES = {"float32": "float", "float64": "double"}


def model_of(nodes, opset, inputs, **constants):
    given = (f"{_TYPES.get(x.dtype.name, x.dtype)}{list(x.shape)} {k}" for k, x in inputs.items())
    outputs = nodes.rpartition("  ")[2].partition(" = ")[0]
    return build(f"({', '.join(given)}) => ({outputs}) {{ {nodes} }}", opset, **constants)


def compare(nodes, opset=20, constants=None, **inputs):
    model = model_of(nodes, opset, inputs, **constants or {})
    assert_close(cm.onnx.load(model)(inputs), runtime(model)(**inputs), 2e-5)


def boxes(*shape, size=0.2):
    corner = rng.random((*shape, 2), np.float32)
    return np.concatenate([corner, corner + size * rng.random((*shape, 2), np.float32)], -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv <group = 2, pads = [1, 0, 2, 0, 1, 1], strides = [2, 1, 3]> (x, w, b)",
        'y = Conv <group = 2, auto_pad = "SAME_LOWER", strides = [3, 2, 1]> (x, w)',
        "t = Conv <group = 2, dilations = [2, 1, 2]> (x, w, b)  y = Relu(t)",
        "y = ConvTranspose <group = 2, strides = [2, 1, 2], pads = [1, 0, 0, 0, 1, 1]> (x, w)",
        "y, i = MaxPool <kernel_shape = [2, 3, 2], strides = [2, 2, 3], ceil_mode = 1> (x)",
        "t = Relu(x)  y, i = MaxPool <kernel_shape = [2, 2, 2], pads = [1, 0, 1, 1, 1, 0]> (t)",
        "y, i = MaxPool <kernel_shape = [2, 2, 3], dilations = [2, 1, 2], storage_order = 1> (x)",
        "t, i = MaxPool <kernel_shape = [2, 2, 2], strides = [2, 2, 2]> (x)  s = Shape(x)  "
        "y = MaxUnpool <kernel_shape = [2, 2, 2], strides = [2, 2, 2]> (t, i, s)",
        "y = AveragePool <kernel_shape = [3, 2, 3], pads = [1, 1, 0, 2, 0, 1]> (x)",
        "y = AveragePool <kernel_shape = [2, 2, 2], strides = [3, 3, 3], dilations = [2, 2, 2], "
        "ceil_mode = 1, count_include_pad = 1> (x)",
        "y = LpPool <p = 3, kernel_shape = [2, 2, 3], strides = [2, 3, 2], ceil_mode = 1> (x)",
        "y = GlobalLpPool <p = 1> (x)",
        "t = Relu(x)  y = Hardmax <axis = 2> (t)",
    ],
)
def test_volumes(nodes):
    compare(nodes, constants={"w": normal(4, 2, 3, 2, 2), "b": normal(4)}, x=normal(2, 4, 7, 6, 8))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "padding", "corners", "rank"),
    [
        *itertools.product(
            ["nearest", "linear"], ["zeros", "border", "reflection"], [0, 1], [2, 3]
        ),
        *itertools.product(["cubic"], ["zeros", "border", "reflection"], [0, 1], [2]),
    ],
)
def test_grid_sample(mode, padding, corners, rank):
    options = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}'
    x, grid = normal(2, 3, *(5, 8, 3)[:rank]), normal(2, *(9, 7, 2)[:rank], rank, scale=1.5)
    compare(f"y = GridSample <{options}> (x, grid)", x=x, grid=grid)


@pytest.mark.slow
def test_deformed_convolution():
    options = (
        "group = 2, offset_group = 3, strides = [2, 1], dilations = [1, 2], pads = [1, 1, 1, 1]"
    )
    inputs = {"x": normal(2, 6, 7, 8), "w": normal(4, 3, 3, 2), "offset": normal(2, 36, 4, 8)}
    inputs |= {"b": normal(4), "mask": normal(2, 18, 4, 8)}
    compare(f"y = DeformConv <{options}> (x, w, offset, b, mask)", **inputs)


@pytest.mark.parametrize(
    ("shape", "most", "overlap", "floor", "centred"),
    [
        pytest.param((2, 3, 1300), 2**63 - 1, 0.3, 0.1, 0, marks=pytest.mark.long),
        pytest.param((1, 80, 8400), 100, 0.45, 0.9, 1, marks=pytest.mark.slow),
        pytest.param((1, 1, 20_000), 5000, 0.2, -1.0, 0, marks=pytest.mark.slow),
        pytest.param((2, 2, 30), 5, 0.0, 2.0, 0, marks=pytest.mark.slow),
        pytest.param((1, 2, 0), 5, 0.5, 0.0, 0, marks=pytest.mark.slow),
    ],
)
def test_suppression(shape, most, overlap, floor, centred):
    node = f"y = NonMaxSuppression <center_point_box = {centred}> (b, s, most, overlap, floor)"
    scores = rng.random(shape, np.float32).round(3)  # With ties.
    constants = {"most": most, "overlap": overlap, "floor": floor}
    compare(node, constants=constants, b=boxes(shape[0], shape[2]), s=scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opset", "mode", "ratio"), [*itertools.product([11, 16], ["avg", "max"], [0, 2])]
)
def test_roi_align(opset, mode, ratio):
    options = f'mode = "{mode}", sampling_ratio = {ratio}, spatial_scale = 0.25'
    rois = boxes(40, size=0.7) * 100 - 20
    rois[:3] = [0, 0, 48, 56], [-900, -700, 800, 600], [8, 8, 8, 8]
    node = f"y = RoiAlign <{options}, output_height = 7, output_width = 3> (x, rois, images)"
    inputs = {"x": normal(2, 5, 14, 19), "rois": rois, "images": rng.integers(0, 2, 40)}
    model = model_of(node, opset, inputs)
    # A sample's position is rounded at the size of its box, which is up to 400 pixels.
    assert_close(cm.onnx.load(model)(inputs), runtime(model)(**inputs), 400 * 2.0**-22)


@pytest.mark.slow
def test_roi_align_survives_any_box_and_checks_its_image():
    inputs = {"x": normal(1, 2, 4, 4), "images": np.int64([0, 0, 0])}
    inputs["rois"] = np.float32([[-1e30, 0, 1e30, 1e9], [np.nan] * 4, [0, 0, np.inf, np.inf]])
    model = cm.onnx.load(model_of("y = RoiAlign(x, rois, images)", 16, inputs))
    assert model(inputs)["y"].numpy().shape == (3, 2, 1, 1)
    for image in -1, 1, 2**32:
        with pytest.raises(IndexError):
            model(inputs | {"images": np.int64([0, image, 0])})["y"].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_scatters_with_repeated_indices(reduction, dtype):
    x, u, i = normal(9, 4, scale=3), normal(30, 4, scale=3), rng.integers(-9, 9, (30, 4))
    x, u, option = x.astype(dtype), u.astype(dtype), f'<reduction = "{reduction}">'
    compare(f"y = ScatterElements {option} (x, i, u)", x=x, i=i, u=u)
    compare(f"y = ScatterND {option} (x, i, u)", constants={"i": i[:, :1]}, x=x, u=u)


@pytest.mark.slow
@pytest.mark.parametrize("start", [-1, 4])
def test_a_write_outside_the_cache_raises(start):
    inputs = {"past": normal(2, 3, 5, 4), "new": normal(2, 3, 2, 4), "at": np.int64([3, 0])}
    model = cm.onnx.load(model_of("y = TensorScatter(past, new, at)", 24, inputs))
    right = inputs["past"].copy()
    right[0, :, 3:], right[1, :, :2] = inputs["new"]
    assert_close(model(inputs), {"y": right}, 0)
    with pytest.raises(IndexError):
        model(inputs | {"at": np.int64([0, start])})["y"].numpy()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_transposed_convolutions(seed):
    pick = np.random.default_rng(seed).integers
    rank, group = 1 + seed % 3, int(pick(1, 4))
    strides, dilations, size = pick(1, 5, rank), pick(1, 3, rank), pick(1, 6, rank)
    options = f"group = {group}, strides = {strides.tolist()}, dilations = {dilations.tolist()}"
    options += f", pads = {pick(0, 2, 2 * rank).tolist()}"
    options += f", output_padding = {pick(0, strides).tolist()}"
    constants = {"w": normal(2 * group, 3, *size), "b": normal(3 * group)}
    x = normal(2, 2 * group, *pick(3, 6, rank))
    compare(f"y = ConvTranspose <{options}> (x, w, b)", constants=constants, x=x)


def test_the_indices_of_a_pool_stay_integers_between_float16_layers():
    text = """(float[1, 8, 8, 8] x) => (float[1, 8, 4, 4] y, float[1, 8, 4, 4] z) {
        c = Conv(x, w)  p, i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (c)
        y = Conv(p, w)  z = Gather(table, i) }"""
    # float16 holds these inputs and their products exactly.
    x = np.float32(rng.permutation(512).reshape(1, 8, 8, 8))
    model = build(text, w=np.eye(8, dtype=np.float32)[..., None, None], table=normal(512))
    assert_close(cm.onnx.load(model, cm.float16)(x=x), runtime(model)(x=x), 0)
