"""ONNX's own tests of each operator, and the forms that those leave out."""

import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import coopml as cm
from coopml.onnx._operators import OPERATORS
from onnx_graphs import assert_close, build, check, normal, runtime

CLAIMED = {name for name in OPERATORS if name[0].isupper()} | {"Constant"}
# ONNX has no test of these. test_onnx_sklearn.py has.
UNTESTED_BY_ONNX = {
    "Imputer",
    "LinearClassifier",
    "LinearRegressor",
    "Normalizer",
    "Scaler",
    "ZipMap",
}
# A case of claimed operators may be refused, with one of these in the message, and no other.
REFUSED = {
    r"the dtype (FLOAT8|FLOAT4|U?INT[24])": "arrays have no dtype narrower than a byte, nor float8",
    r"of strings": "strings are only labels",
    r"not a tensor|Sequence|Optional|Scan": "there are no sequences and no loops",
    r"in 3 dimensions": "conv2d and the pools take images",
    r"training.mode": "models are run, not trained",
    r"MaxPool with 2 outputs": "max_pool2d gives no positions",
    r"tf_crop_and_resize": "only TensorFlow's cropping needs it",
    r"Scatter\w+ with reduction": "a scatter has no atomics",
}
# Cases that run, and differ.
EXCLUDED = {
    r"test_logsoftmax_small_log_probability.*expanded": (
        "spelled out as log(sum(exp)), the sum rounds to 1, as it does in NumPy"
    ),
}

if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    EXCLUDED[r"test_resize_downsample_scales_\w+_align_corners"] = (
        "older releases expect corners that are not aligned"
    )


@functools.cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    return [
        case
        for case in sorted(found, key=lambda case: (len(case.name), case.name))
        if all(node.op_type in CLAIMED for node in case.model.graph.node)
        and not any(re.match(pattern, case.name) for pattern in EXCLUDED)
    ]


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def passes(case):
    """True, or False if the case is refused for a known reason."""
    try:
        model = cm.onnx.load(case.model)
        runs = [
            model(dict(zip(model.inputs, map(as_array, x), strict=True))) for x, _ in case.data_sets
        ]
    except ValueError as error:
        if any(re.search(pattern, str(error)) for pattern in REFUSED):
            return False
        raise
    for outputs, (_, expected) in zip(runs, case.data_sets, strict=True):
        for output, right in zip(outputs.values(), map(as_array, expected), strict=True):
            found, tolerance = np.asarray(output), case.rtol
            assert (found.dtype, found.shape) == (right.dtype, right.shape), case.name
            if right.dtype == cm.bfloat16:  # ONNX's own runner allows this much.
                found, right, tolerance = found.astype(float), right.astype(float), 2**-6
            elif right.dtype == np.float16 and "attention" in case.name:
                tolerance = 2**-9  # The expected values were rounded to float16 at each step.
            if right.dtype.kind == "f":
                np.testing.assert_allclose(found, right, tolerance, case.atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(found, right, case.name)
    return True


@pytest.mark.needs("float64", "int64")
@pytest.mark.long
def test_each_operator_passes_one_of_onnxs_cases():
    untested, absent = set(CLAIMED), set(CLAIMED)
    for case in cases():
        ops = {node.op_type for node in case.model.graph.node}
        absent -= ops if len(ops) == 1 else set()
        if len(ops) == 1 and ops <= untested and passes(case):
            untested -= ops
    # An older onnx package lacks the newest operators.
    unknown = {op for op in absent if not onnx.defs.has(op) and not onnx.defs.has(op, "ai.onnx.ml")}
    assert untested - unknown == UNTESTED_BY_ONNX


@pytest.mark.slow
@pytest.mark.parametrize("part", range(16))
def test_all_of_onnxs_cases_pass(part):
    results = [passes(case) for case in cases()[part::16]]
    assert sum(results) > 0.7 * len(results)


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs/onnx.md").read_text("utf-8")
    table = page.partition("## Operators")[2].split("\n\n")[1]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(CLAIMED)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = -2> (x)"),
        (11, "t = Unsqueeze <axes = [0, -1]> (x)  y = Squeeze <axes = [0]> (t)"),
        (11, "t, y = Split <axis = 2, split = [1, 4]> (x)"),
        (11, "y = ReduceSum <axes = [0, 2], keepdims = 0> (x)"),
        (11, "y, t = Dropout <ratio = 0.3> (x)"),
        (13, "y = Slice(x, before, lowest, last, last)"),
        (13, "y = Gather <axis = 2> (x, run)"),
        (13, "y = Gather <axis = 2> (x, same)"),
        (13, "y = Gather <axis = 2> (x, last)"),
        (13, "y = GatherND(x, run)"),
        (13, 'y = MaxPool <kernel_shape = [2], strides = [2], ceil_mode = 1, auto_pad = ""> (x)'),
        (13, 'y = AveragePool <kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]> (x)'),
        (13, "t = Unsqueeze(x, last)  y = Squeeze(t, none)"),
        (13, "y = ReduceSum(x, twice)"),
        (13, "t = Mul(x, infinity)  y = Clip(t)"),
        (16, 'y = ScatterND <reduction = ""> (x, run, rows)'),
        (13, "y = Conv <group = 2, pads = [2, 0], dilations = [2]> (x, filters)"),
        (13, 'y = Conv <group = 4, auto_pad = "SAME_LOWER", strides = [2]> (x, depthwise)'),
        (13, "t = Conv <group = 4> (x, depthwise)  y = Concat <axis = 1> (t, t)"),
    ],
)
def test_forms_that_onnxs_cases_leave_out(opset, nodes):
    constants = {"before": [-9], "lowest": [-(2**63)], "last": [-1], "run": [[0, 1], [2, 3]]}
    constants |= {"none": np.int64([]), "twice": [1, -2], "infinity": np.inf, "rows": normal(2, 5)}
    constants |= {"same": [[3, 3]], "filters": normal(6, 2, 3), "depthwise": normal(4, 1, 2)}
    model = build(f"(float[3, 4, 5] x) => (float y) {{ {nodes} }}", opset, **constants)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    check(model, x=normal(3, 4, 5))


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 1.1])
def test_nearest_pixels_at_a_scale_that_float32_has_rounded(scale):
    text = """(float[60] x) => (float[n] y) { y = Resize
        <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, , scales) }"""
    check(build(text, scales=np.float32([scale])), x=normal(60))


@pytest.mark.parametrize(
    ("nodes", "empty"),
    [
        ("y = Squeeze(x)", "axes"),
        ("y = Transpose(x)", "perm"),
        ("y, z = Split <axis = 1> (x)", "split"),
        pytest.param(
            "r = Flatten(x)  y, z = ai.onnx.ml.LinearClassifier <intercepts = [0., 0.], "
            "coefficients = [1., 2., 2., 1.], classlabels_ints = [3, 4]> (r)",
            "classlabels_strings",
            marks=pytest.mark.needs("int64"),
        ),
    ],
)
def test_an_empty_list_is_an_attribute_that_is_left_out(nodes, empty):
    model, x = build(f"(float[3, 2, 1] x) => (y) {{ {nodes} }}", 11), normal(3, 2, 1)
    expected = runtime(model)(x=x)
    kind = onnx.AttributeProto.STRINGS if "strings" in empty else onnx.AttributeProto.INTS
    model.graph.node[-1].attribute.add(name=empty, type=kind)
    assert_close(cm.onnx.load(model)(x=x), expected, 0)


@pytest.mark.parametrize(
    ("opset", "mask"),
    [
        (23, np.float32([[1], [-2], [3]])),
        (23, np.array([[True], [True], [True]])),
        (23, np.arange(15, dtype=np.int32).reshape(3, 5) % 4 - 2),
        (23, np.float32(2)),
        (24, np.float32([[1], [-2], [3]])),
    ],
)
def test_masks_of_attention(opset, mask):
    text = """(float[1, 2, 3, 4] q, float[1, 2, 5, 4] k) => (float[1, 2, 3, 4] y) {
        y = Attention(q, k, k, mask) }"""
    inputs = {"q": normal(1, 2, 3, 4), "k": normal(1, 2, 5, 4)}
    # onnxruntime takes only whole masks.
    whole = np.broadcast_to(mask, (3, 5))
    whole = whole if opset == 23 else np.where(np.arange(5) < 1, whole, -np.inf)
    expected = runtime(build(text, opset, mask=whole))(**inputs)
    assert_close(cm.onnx.load(build(text, opset, mask=mask))(inputs), expected, 1e-5)


@pytest.mark.parametrize("size", [1e20, 1e-30, 0])
def test_unit_vectors_of_any_size(size):
    model = cm.onnx.load(build("(float[2] x) => (float[2] y) { y = LpNormalization(x) }"))
    right = np.float32([0.6, -0.8]) * bool(size)
    assert_close(model(x=[3 * size, -4 * size]), {"y": right}, 1e-6)
