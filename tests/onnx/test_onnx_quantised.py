"""Quantised models against onnxruntime: their values, their kernels and their memory.

A value near a tie may round either way, and each later layer amplifies that. So single layers are
held to one step, and whole models to the noise that quantising adds.
"""

import gc
import pickle
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import coopml as cm
import coopml.onnx
from coopml.onnx._operators.quantised.narrow import rounded
from coopml.onnx._values import NARROW
from onnx_graphs import assert_close, build, check, encoder, normal, runtime, tokens, weight

rng = np.random.default_rng(0)
long, slow = pytest.mark.long, pytest.mark.slow


def slowly(*values):
    return pytest.param(*values, marks=slow)


def codes(dtype, *shape):
    """Of 8 bits, only 7 are used: without VNNI, onnxruntime's sums of two products saturate."""
    info = ml_dtypes.iinfo(dtype)
    low, high = max(int(info.min), -64), min(int(info.max), 127 if info.min == 0 else 63)
    return rng.integers(low, high, shape, endpoint=True).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.02, shape).astype(np.float32)


def model_of(text, inputs, output="float", **constants):
    """Its output is `y`, of any shape."""
    declared = ", ".join(
        f"{x.dtype.name.replace('float32', 'float')}{list(x.shape) or ''} {name}"
        for name, x in inputs.items()
    )
    model = build(f"({declared}) => ({output}[] y) {{ {text} }}", 21, **constants)
    model.ir_version = 10
    return model


def ran(model, inputs):
    """The result, and the names of the kernels."""
    model(inputs)
    with cm.profile() as profile:
        (y,) = model(inputs).values()
    return y.numpy(), [kernel.name for kernel in profile.kernels]


def operators(model):
    return Counter(planned.node.op for planned in model._plan.traced)


def products(names):
    return sum(name.startswith(("matmul", "conv2d")) and "combine" not in name for name in names)


def relative(found, right):
    return np.linalg.norm(found - right) / np.linalg.norm(right)


@slow
@pytest.mark.parametrize("dtype", [x for x in NARROW if "e8m0" not in x.name], ids=str)
def test_narrow_dtypes_round_as_ml_dtypes_does(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    is_integer = "int" in dtype.name
    x = np.arange(-300, 300, dtype=np.int16) if is_integer else x[~np.isnan(x)].astype(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(NARROW[dtype])
    np.testing.assert_array_equal(rounded(cm.asarray(x), dtype, False).numpy(), expected)


def nbits(bits, size, zeros, inputs=200, outputs=24, dtype=np.float32):
    """The constants of a MatMulNBits, its attributes and the weight that it stands for."""
    groups = -(-inputs // size)

    def packed(x):
        x = np.pad(x, ((0, 0), (0, -x.shape[1] % (8 // bits)))).reshape(outputs, -1, 8 // bits)
        return (x << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)

    levels, points = (rng.integers(0, 2**bits, (outputs, n)) for n in (groups * size, groups))
    given = {"w": packed(levels).reshape(outputs, groups, -1)}
    given["s"] = (scales(outputs, groups) * 2.0 ** (4 - bits)).astype(dtype)
    if zeros == "float":
        points = given["z"] = (points + rng.uniform(-0.5, 0.5, points.shape)).astype(dtype)
    elif zeros:
        given["z"] = packed(points)
    else:
        points[:] = 2 ** (bits - 1)
    values = (levels - points.repeat(size, 1).astype(float)) * given["s"].repeat(size, 1)
    options = f"K = {inputs}, N = {outputs}, bits = {bits}, block_size = {size}"
    return given, f"com.microsoft.MatMulNBits <{options}>", values[:, :inputs]


@pytest.mark.parametrize(
    ("bits", "size", "zeros", "dtype"),
    [
        (4, 32, "packed", np.float32),
        pytest.param(2, 16, "packed", np.float32, marks=long),
        *(
            slowly(bits, size, zeros, dtype)
            for bits, size in [(4, 16), (4, 32), (4, 128), (8, 64), (8, 256), (2, 32)]
            for zeros in (None, "packed", "float")
            for dtype in (np.float32, np.float16)
        ),
    ],
)
def test_matmulnbits(bits, size, zeros, dtype):
    given, op, values = nbits(bits, size, zeros, dtype=dtype)
    x, bias = normal(2, 3, 200).astype(dtype), normal(24).astype(dtype)
    text = f'y = {op} (x, w, s, {"z" if zeros else chr(34) * 2}, "", b)'
    model = model_of(text, {"x": x}, "float" if dtype == np.float32 else "float16", **given, b=bias)
    loaded = cm.onnx.load(model)
    assert operators(loaded)["block_linear"] == (bits > 2 and size > 16)
    expected = {"y": (x.astype(float) @ values.T + bias).astype(dtype)}
    tolerance = 1e-6 if dtype == np.float32 else 3e-3
    assert_close(loaded(x=x), expected, tolerance)
    assert_close(pickle.loads(pickle.dumps(loaded))(x=x), expected, tolerance)
    if bits == 4 or (bits == 8 and zeros != "float"):
        assert_close(runtime(model)(x=x), expected, tolerance)


@pytest.mark.parametrize(
    ("rest", "change", "message"),
    [
        ("", {"w": np.zeros((24, 7, 15), np.uint8)}, "not valid"),
        ("", {"s": scales(24, 6)}, "not valid"),
        (', "", g', {"g": np.zeros(200, np.int32)}, "g_idx"),
    ],
)
def test_a_damaged_or_reordered_matmulnbits_is_refused(rest, change, message):
    given, op, _ = nbits(4, 32, None)
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(model_of(f"y = {op} (x, w, s{rest})", {"x": normal(1, 200)}, **given | change))


def memory_of(model, inputs, dtype=None):
    """A loaded model that has run, and the bytes that it holds on the device."""
    gc.collect()
    before = cm.get_device().memory().in_use
    loaded = cm.onnx.load(model, dtype)
    for y in loaded(inputs).values():
        y.numpy()
    del y
    return loaded, cm.get_device().memory().in_use - before


@long
def test_a_tied_table_is_held_once():
    given, op, _ = nbits(4, 32, None, inputs=512, outputs=2000)
    inputs = {"ids": np.array([[5, -1, 1999]])}
    text = f"""t = Reshape(w, rows)
        e = com.microsoft.GatherBlockQuantized <block_size = 32> (t, ids, s)  y = {op} (e, w, s)"""
    model = model_of(text, inputs, **given, rows=[2000, -1])
    loaded, size = memory_of(model, inputs)
    assert_close(loaded(inputs), runtime(model)(**inputs), 1e-5)
    assert max(size, len(pickle.dumps(loaded))) < 1.1 * model.ByteSize()
    assert "0.648 MB" in repr(loaded)
    with pytest.raises(IndexError, match="2000"):
        loaded(ids=np.array([[5, 2000, 1]]))


@slow
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("size", "picked", "axis"), [(32, 0, 1), (16, 0, 1), (16, 1, 1), (16, 1, 0), (16, 0, 0)]
)
def test_gather_block_quantized(zeros, dtype, size, picked, axis):
    shape = [40, 70]
    table, shape[axis] = codes(dtype, *shape), -(-shape[axis] // size)
    inputs = {"ids": np.array([[3, 39], [-2, 17]])}
    options = f"block_size = {size}, gather_axis = {picked}, quantize_axis = {axis}"
    text = f"y = com.microsoft.GatherBlockQuantized <{options}> (w, ids, s{', z' * zeros})"
    check(model_of(text, inputs, w=table, s=scales(*shape), z=codes(dtype, *shape)), **inputs)


@pytest.mark.parametrize(
    ("dtype", "options", "shape", "is_layer"),
    [
        pytest.param(ml_dtypes.int4, "axis = 0, block_size = 32", (3, 40), True, marks=long),
        slowly(ml_dtypes.uint4, "axis = 0, block_size = 64", (2, 40), True),
        slowly(np.int8, "axis = 1", (40,), True),
        slowly(np.uint8, "axis = 1", (), True),
        slowly(np.int8, "axis = 0", (70,), False),
        slowly(ml_dtypes.int4, "axis = 0, block_size = 16", (5, 40), False),
    ],
)
def test_weights_behind_dequantize_linear(dtype, options, shape, is_layer):
    """Three layers of one input are one product."""
    inputs, given, text = {"x": normal(5, 70)}, {}, "y = Concat <axis = 1> (q, k, v)"
    for n in "qkv":
        given |= {f"{n}w": codes(dtype, 70, 40), f"{n}z": codes(dtype, *shape)}
        given |= {f"{n}s": scales(*shape), f"{n}b": normal(40)}
        text = f"""{n}d = DequantizeLinear <{options}> ({n}w, {n}s, {n}z)
            {n}p = MatMul(x, {n}d)  {n} = Add({n}p, {n}b)  {text}"""
    model = model_of(text, inputs, **given)
    assert products(check(model, **inputs)) == (1 if is_layer else 3)
    check(model, cm.float16, **inputs)


def integer_model(op, given, constant, text="y = {op} (x, w, xz, wz)", output="int32"):
    inputs = {name: x for name, x in given.items() if name == "x" or not constant}
    fixed = {name: x for name, x in given.items() if name not in inputs}
    return model_of(text.format(op=op), inputs, output, **fixed), inputs


@pytest.mark.parametrize("constant", [True, slowly(False)])
@pytest.mark.parametrize(
    ("first", "second"), [(np.uint8, np.int8), slowly(np.uint8, np.uint8), slowly(np.int8, np.int8)]
)
def test_matmul_integer_is_exact(constant, first, second):
    given = {"x": codes(first, 2, 37, 70) * 2, "w": codes(second, 70, 40)}
    given |= {"xz": codes(first), "wz": codes(second, 40)}
    for text in "y = {op} (x, w, xz, wz)", "y = {op} (x, w)":
        model, inputs = integer_model("MatMulInteger", given, constant, text)
        check(model, **inputs)


@pytest.mark.parametrize("constant", [pytest.param(True, marks=long), slowly(False)])
@pytest.mark.parametrize(
    ("options", "x", "w"),
    [
        ("pads = [1, 2, 0, 1], strides = [2, 1]", (2, 12, 9, 8), (20, 12, 3, 3)),
        slowly('auto_pad = "SAME_LOWER", group = 6', (1, 6, 7, 7), (6, 1, 2, 3)),
        slowly("group = 2, dilations = [3], pads = [4, 4]", (3, 10, 30), (32, 5, 4)),
        slowly("pads = [1, 1, 1, 1, 1, 1]", (1, 3, 4, 5, 6), (8, 3, 2, 3, 3)),
        slowly("group = 1", (2, 32, 5, 5), (16, 32, 1, 1)),
    ],
)
def test_conv_integer_is_exact(constant, options, x, w):
    given = {"x": codes(np.uint8, *x) * 2, "w": codes(np.uint8, *w)}
    given |= {"xz": codes(np.uint8), "wz": codes(np.uint8)}
    model, inputs = integer_model(f"ConvInteger <{options}>", given, constant)
    check(model, **inputs)


@pytest.mark.parametrize(
    ("text", "op"),
    [
        ("y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)", "dynamic_linear"),
        slowly("y = com.microsoft.DynamicQuantizeMatMul(x, w, s)", "dynamic_linear"),
        slowly(
            """q, t, u = DynamicQuantizeLinear(x)
            y = com.microsoft.MatMulIntegerToFloat(q, w, t, s, u, z, b)""",
            "dynamic_linear",
        ),
        slowly(
            """q, t, u = DynamicQuantizeLinear(x)  p = ConvInteger <pads = [2, 1]> (q, f, u, fz)
            c = Cast <to = 1> (p)  m = Mul(t, fs)  y = Mul(c, m)""",
            "dynamic_conv",
        ),
    ],
)
def test_dynamic_layers(text, op):
    inputs = {"x": normal(2, 9, 70) + 1}
    given = {"w": codes(np.int8, 70, 40), "s": scales(40), "z": codes(np.int8, 40), "b": normal(40)}
    given |= {"f": codes(np.uint8, 12, 9, 3), "fz": codes(np.uint8), "fs": scales()}
    model = model_of(text, inputs, **given)
    assert operators(cm.onnx.load(model)) == {op: 1}
    check(model, **inputs)
    for x in 0 * inputs["x"], np.where(inputs["x"] > 3, np.nan, inputs["x"]):
        assert not np.isnan(cm.onnx.load(model)(x=x)["y"].numpy()).any()


X, Y = "x, s, z", "t, u"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(f"QLinearMatMul({X}, w, ws, wz, {Y})", marks=long),
        pytest.param(f"QLinearConv <pads = [1, 1, 1, 1]> ({X}, f, ws, wz, {Y}, b)", marks=long),
        *(
            slowly(f"com.microsoft.{text}")
            for text in [
                f"QGemm <transB = 1> (m, s, z, w, ws, wz, b, {Y})",
                f"QGemm <alpha = 0.5> (m, s, z, w, ws, wz, b, {Y})",
                f"QLinearAdd({X}, m, t, z, {Y})",
                f"QLinearAdd({X}, m, s, z, t)",
                f"QLinearMul({X}, m, t, z, {Y})",
                f"QLinearSigmoid({X}, s, u)",
                f"QLinearLeakyRelu <alpha = 0.3> ({X}, {Y})",
                f"QLinearAveragePool <kernel_shape = [3, 2], pads = [1, 0, 1, 0]> ({X}, {Y})",
                f"QLinearGlobalAveragePool <channels_last = 0> ({X}, s, u)",
                f"QLinearSoftmax <axis = -1, opset = 13> ({X}, fine, zero)",
                f"QLinearConcat <axis = 1> ({Y}, {X}, x, t, z)",
                f"QLinearWhere(c, {X}, m, t, z, {Y})",
            ]
        ),
    ],
)
def test_the_qlinear_family(text):
    inputs = {"x": codes(np.uint8, 2, 5, 16, 16) * 2, "m": codes(np.uint8, 16, 16)}
    given = {"s": 0.021, "z": np.uint8(100), "t": 0.0517, "u": np.uint8(120)}
    given |= {"fine": 2.0**-8, "zero": np.uint8(0), "c": normal(16) > 0}
    given |= {"w": codes(np.int8, 16, 16), "f": codes(np.int8, 16, 5, 3, 3)}
    given |= {"ws": scales(16), "wz": np.zeros(16, np.int8), "b": codes(np.int8, 16) * np.int32(50)}
    model = model_of(f"y = {text}", inputs, "uint8", **given)
    found, right = cm.onnx.load(model)(inputs)["y"].numpy(), runtime(model)(**inputs)["y"]
    assert (found.dtype, found.shape) == (right.dtype, right.shape)
    assert abs(found.astype(int) - right).max() <= 1
    assert (found != right).mean() < 0.02


def quantised(model, how, inputs, folder, **options):
    """What onnxruntime's quantiser makes of a model."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(model, source := folder / "float.onnx")
    path, options = folder / "quantised.onnx", options | {"reduce_range": True}
    if how == "dynamic":
        quantization.quantize_dynamic(source, path, **options)
    else:
        quantization.quantize_static(
            source, path, Reader(), quantization.QuantFormat[how], **options
        )
    return onnx.load(path)


WEIGHTS_ONLY = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}


@slow
@pytest.mark.parametrize("dtype", [None, cm.float16])
@pytest.mark.parametrize(
    ("how", "options", "layer", "count", "kernels"),
    [
        ("dynamic", {}, "dynamic_linear", 4, 19),
        ("QDQ", {"extra_options": WEIGHTS_ONLY}, "integer_linear", 4, 8),
        ("QDQ", {"activation_type": quantization.QuantType.QUInt8}, "integer_linear", 6, 10),
        ("QOperator", {"activation_type": quantization.QuantType.QUInt8}, "integer_linear", 6, 14),
    ],
)
def test_an_encoder_after_onnxruntimes_quantiser(
    tmp_path, dtype, how, options, layer, count, kernels
):
    inputs, counts = tokens(2, 24), []
    for layers in 1, 2:
        source = encoder(layers, 64)
        model = quantised(source, how, inputs, tmp_path, op_types_to_quantize=["MatMul"], **options)
        loaded = cm.onnx.load(model, dtype)
        found, names = ran(loaded, inputs)
        (right,), (exact,) = (runtime(each)(**inputs).values() for each in (model, source))
        assert relative(found, exact) < 1.1 * relative(right, exact)
        assert relative(found, right) < 1.1 * relative(right, exact)
        assert operators(loaded)[layer] == count * layers
        counts.append(sum("combine" not in name for name in names))
    if dtype:
        assert sum(name.startswith("attention") for name in names) == 2
        assert counts[1] - counts[0] <= kernels, names


@slow
@pytest.mark.download
def test_a_published_minilm_takes_no_more_memory_than_its_file():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = np.array([[101, 2023, 2003, 2019, 2742, 6251, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    loaded, size = memory_of(path, inputs)
    assert size < 1.1 * Path(path).stat().st_size
    (found,), (right,) = loaded(inputs).values(), runtime(path)(**inputs).values()
    assert relative(found.numpy(), right) < 0.15  # It is 0.18 from the float model.


def residual_network(width):
    given, text = {}, ""

    def convolve(x, y, inputs, size, stride=1):
        given[f"{y}w"] = normal(width, inputs, size, size, scale=(inputs * size * size) ** -0.5)
        given[f"{y}b"] = normal(width, scale=0.1)
        options = f"pads = {[size // 2] * 4}, strides = {[stride] * 2}"
        return f" {y} = Conv <{options}> ({x}, {y}w, {y}b)"

    text = f"""{convolve("x", "c", 3, 7, 2)}  r = Relu(c)
        x0 = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)"""
    for i in range(2):
        text += f"""{convolve(f"x{i}", f"a{i}", width, 3)}  r{i} = Relu(a{i})
            {convolve(f"r{i}", f"b{i}", width, 3 - 2 * i)}  s{i} = Add(b{i}, x{i})
            x{i + 1} = Relu(s{i})"""
    text += " p = GlobalAveragePool(x2)  f = Flatten(p)  y = Gemm <transB = 1> (f, w, b)"
    text = f"(float[n, 3, 32, 32] x) => (float[n, 100] y) {{ {text} }}"
    return build(text, **given, w=weight(100, width), b=normal(100))


@pytest.mark.parametrize(
    ("how", "dtype"),
    [
        pytest.param("QDQ", None, marks=long),
        slowly("QDQ", cm.float16),
        slowly("QOperator", None),
        slowly("dynamic", None),
        slowly("dynamic", cm.float16),
    ],
)
def test_a_resnet_after_onnxruntimes_quantiser(tmp_path, how, dtype):
    source, inputs = residual_network(128), {"x": normal(2, 3, 32, 32)}
    unsigned = quantization.QuantType.QUInt8
    options = {"activation_type": unsigned, "per_channel": True}
    options = {"weight_type": unsigned} if how == "dynamic" else options
    model = quantised(source, how, inputs, tmp_path, **options)
    loaded, size = memory_of(model, inputs, dtype)
    assert size < 1.1 * model.ByteSize()
    counts = operators(loaded)
    assert counts["dynamic_conv" if how == "dynamic" else "integer_conv"] == 5
    assert not counts["Conv"] + counts["Gemm"] + counts["expand_weight"]
    right, exact = (runtime(each)(**inputs)["y"] for each in (model, source))
    assert relative(loaded(inputs)["y"].numpy(), right) < relative(right, exact) / 2


@slow
@pytest.mark.parametrize("dtype", [None, cm.float16])
def test_filters_alone_stay_small(dtype):
    inputs = {"x": normal(1, 128, 6, 6)}
    text = "d = DequantizeLinear <axis = 0> (w, s)  y = Conv(x, d)"
    model = model_of(text, inputs, w=codes(np.int8, 128, 128, 3, 3), s=scales(128))
    assert memory_of(model, inputs, dtype)[1] < 1.1 * model.ByteSize()
    check(model, dtype, **inputs)


@pytest.mark.parametrize("rest", ["y = Add(h, r)", "g = Gelu(h)  y = QuantizeLinear(g, t, z)"])
def test_a_large_layer_and_its_epilogue_are_one_kernel_on_warpgroups(rest):
    if "warpgroup" not in cm.get_device().tiers:
        pytest.skip("the device has no warpgroup tier")
    inputs = {"x": codes(np.int8, 4096, 768), "r": normal(4096, 1536)}
    text = f"""a = DequantizeLinear(x, s, z)  d = DequantizeLinear(w, ws)  p = MatMul(a, d)
        q = QuantizeLinear(p, t, z)  e = DequantizeLinear(q, t, z)  h = Add(e, b)  {rest}"""
    given = {"w": codes(np.int8, 768, 1536), "ws": scales(1536), "b": normal(1536)}
    output = "int8" if "Gelu" in rest else "float"
    model = model_of(text, inputs, output, **given, s=0.003, t=0.04, z=np.int8(-9))
    found, names = ran(cm.onnx.load(model, cm.float16), inputs)
    assert [name[:16] for name in names] == ["matmul_warpgroup"]
    differences = abs(found.astype(float) - runtime(model)(**inputs)["y"])
    assert (differences > 1e-4).mean() < 0.01
    assert differences.max() <= (2 if output == "int8" else 0.041)
