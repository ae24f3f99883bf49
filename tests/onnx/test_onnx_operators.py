"""ONNX's own tests of each operator, and the forms that those leave out."""

import functools
import re
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import coopml as cm
from coopml.onnx._operators import OPERATORS
from coopml.onnx._values import NARROW
from onnx_graphs import assert_close, build, check, normal, runtime

CLAIMED = {name for name in OPERATORS if name[0].isupper() and "." not in name} | {"Constant"}
# All that a case may be refused for, and why.
REFUSED = {
    r"ai\.onnx\.preview\.training\.\w+": "models are run, not trained",
    r"BatchNormalization with (training_mode=1|3 outputs)": "likewise",
    r"ImageDecoder": "JPEG and PNG are for the host to decode",
    r"TfIdfVectorizer": "it counts the words of texts",
    r"DequantizePacked": "coopml.llm reads GGUF's blocks",
}
# Cases that run, and differ. They count as failures.
DIFFERENT = {
    r"test_logsoftmax_small_log_probability.*expanded": (
        "spelled out as log(sum(exp)), the sum rounds to 1, as it does in NumPy"
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts what ceil_mode adds as padding, which onnxruntime and PyTorch do not"
    ),
}
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):
    DIFFERENT[r"test_resize_downsample_scales_\w+_align_corners"] = (
        "older releases expect corners that are not aligned"
    )
    DIFFERENT["test_maxunpool_export_with_output_shape"] = "they ignore the shape for the indices"
if int(np.float32(8).astype(ml_dtypes.int4)):
    DIFFERENT[r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]"] = (
        "older ml_dtypes wrap what is undefined"
    )


def has_strings(model):
    values = *model.graph.input, *model.graph.output
    return any(f"elem_type: {onnx.TensorProto.STRING}\n" in str(value.type) for value in values)


@functools.cache
def cases():
    """All that use no strings, the simplest first."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = [case for case in collect_testcases(None) if not has_strings(case.model)]
    return sorted(found, key=lambda case: (len(case.name), case.name))


def as_value(x):
    if x is None or isinstance(x, list):
        return x and [as_value(each) for each in x]
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def assert_plausible(case, x, found, right):
    """The expected values are those of NumPy's generator, so only their support can be checked."""
    if "dropout" in case.name and found.dtype != bool:
        kept = found != 0
        assert 0 < kept.mean() < 1
        np.testing.assert_allclose(found[kept], x[0][kept] / (1 - x[1]), case.rtol)
    elif "uniform" in case.name:
        ends = {each.name: each.f for each in case.model.graph.node[0].attribute}
        assert ends.get("low", 0) <= found.min() < found.max() < ends.get("high", 1)
    else:
        assert np.isin(found, right).all()


def assert_matches(case, x, output, right):
    if right is None or isinstance(right, list):
        assert type(output) is type(right)
        for pair in zip(output or (), right or (), strict=True):
            assert_matches(case, x, *pair)
        return
    found, tolerance = np.asarray(output), case.rtol
    assert (found.dtype, found.shape) == (NARROW.get(right.dtype, right.dtype), right.shape)
    if right.dtype in NARROW:
        np.testing.assert_array_equal(found, right.astype(found.dtype))
    elif re.match(r"test_(bernoulli|random_?uniform|training_dropout(?!_zero))", case.name):
        assert_plausible(case, x, found, right)
    elif right.dtype == cm.bfloat16:  # ONNX's own runner allows this much.
        np.testing.assert_allclose(found.astype(float), right.astype(float), 2**-6, case.atol)
    elif right.dtype.kind == "f":
        if right.dtype == np.float16 and "attention" in case.name:
            tolerance = 2**-9  # The expected values were rounded to float16 at each step.
        # A transform's rounding is relative to its largest value, and so is that of the expected.
        noise = 2**-22 * abs(right).max() if re.match("test_(dft|stft)", case.name) else 0
        np.testing.assert_allclose(found, right, tolerance, case.atol + noise)
    else:
        np.testing.assert_array_equal(found, right)


def passes(case):
    """True, or False if the case is refused at load, or differs, for a known reason."""
    try:
        model = cm.onnx.load(case.model)
    except ValueError as error:
        needs = str(error).partition("does not support: ")[2].partition(". ")[0].split("; ")
        if all(any(re.fullmatch(known, need) for known in REFUSED) for need in needs):
            return False
        raise
    try:
        for given, expected in case.data_sets:
            x = as_value(list(given))
            outputs = model(dict(zip(model.inputs, x, strict=True)))
            for output, right in zip(outputs.values(), as_value(list(expected)), strict=True):
                assert_matches(case, x, output, right)
    except AssertionError:
        if any(re.match(pattern, case.name) for pattern in DIFFERENT):
            return False
        raise
    return True


@pytest.mark.needs("float64", "int64")
@pytest.mark.long
def test_each_operator_passes_one_of_onnxs_cases():
    tested, passed = set(), set()
    for case in cases():
        ops = {node.op_type for node in case.model.graph.node}
        if len(ops) == 1 and ops <= CLAIMED - passed:
            tested |= ops
            passed |= ops if passes(case) else set()
    assert passed == tested


@pytest.mark.needs("float64", "int64")
@pytest.mark.slow
def test_95_percent_of_onnxs_cases_pass_and_the_rest_are_known():
    passed, failures = 0, {}
    for case in cases():
        try:
            passed += passes(case)
        except Exception as error:
            failures[case.name] = error
    print(f"{passed} of {len(cases())} cases pass")
    assert not failures
    assert passed >= 0.95 * len(cases())


def test_the_manual_lists_the_operators():
    page = (Path(__file__).parents[2] / "docs/onnx-operators.md").read_text("utf-8")
    table = page.partition("## The standard's operators")[2].split("\n\n")[1]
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
