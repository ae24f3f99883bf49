"""ONNX files that are damaged, invalid, or small and describing something huge."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import helper

import coopml as cm
from fuzzing import allocating_less_than, rounds
from onnx_graphs import assert_close, build, check, encoder, normal, runtime, weight

VECTOR = "(float[2] x) => (float[2] y)"


def small_models():
    image = """(float[1, 2, 4, 4] x) => (float[n, k] y) {
        p = Pad <mode = "edge"> (x, pads)  c = Conv <auto_pad = "SAME_UPPER"> (p, filters, bias)
        b = BatchNormalization <epsilon = 0.1> (c, bias, bias, bias, bias)  r = Relu(b)
        m = MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 1, 1]> (r)
        f = Flatten <axis = 1> (m)  g = Gemm <transB = 1> (f, w)  y = Softmax <axis = 1> (g) }"""
    shapes = """(float[2, 3] x) => (float[n, k] y, int64[2] s) {
        r = Range(zero, three, one)  t = Tile(r, two)  c = Cast <to = 1> (t)  s = Shape(x)
        v = Reshape(c, s)  g = Gather <axis = 1> (x, r)  a, b = Split <num_outputs = 2> (g)
        j = Concat <axis = 0> (b, a)  z = ConstantOfShape(s)  e = Transpose <perm = [0, 1]> (j)
        y = If(yes) <then_branch = t () => (float[n, k] q) { q = Sum(e, v, z) },
                     else_branch = e () => (float[n, k] u) { u = Neg(x) }> }"""
    filters = {"filters": normal(2, 2, 3, 3), "bias": np.float32([1, 2]), "w": weight(3, 18)}
    return [
        build(image, pads=[0, 0, 1, 1, 0, 0, 0, 0], **filters),
        build(shapes, zero=0, one=1, three=3, two=[2], yes=True),
    ]


def controlling_models():
    loop = """(float[2, 3] x) => (float[n, k] y, float[a, b] rows) {
        empty = SequenceEmpty <dtype = 1> ()
        count, state, all, rows = Loop(two, yes, zero, x, empty) <body = b
            (int64 i, bool c, int64 k, float[2, 3] s, seq(float[3]) list)
            => (bool more, int64 l, float[2, 3] t, seq(float[3]) longer, float[3] row) {
            l = Add(k, one)  more = Less(l, two)  row = Gather(x, i)  t = MatMul(s, w)
            longer = SequenceInsert(list, row) }>
        joined = ConcatFromSequence <axis = 0, new_axis = 1> (all)  y = Add(joined, state) }"""
    functions = """(float[2, 3] x) => (float[n, k] y, float loss) {
        parts = SplitToSequence <axis = 1, keepdims = 0> (x)
        mapped = SequenceMap <body = f (float[2] p) => (float[2] q) { q = Neg(p) }> (parts)
        maybe = Optional(mapped)  sure = OptionalGetElement(maybe)  first = SequenceAt(sure, one)
        total, sums = Scan <num_scan_inputs = 1, scan_input_axes = [1], body = g
            (float[2] s, float[2] r) => (float[2] t, float[2] u) { t = Add(s, r)  u = Abs(t) }>
            (first, x)
        cropped = CenterCropPad <axes = [0]> (sums, size)  window = HannWindow(two)
        y = Add(cropped, window)  loss = SoftmaxCrossEntropyLoss <reduction = "sum"> (x, k) }"""
    old = """(float[2, 3] x) => (float[n, k] y) {
        c = Clip <min = -0.5> (x)  p = Pad <pads = [0, 1, 1, 0], value = 2.0> (c)
        s = Slice <starts = [1], ends = [3], axes = [1]> (p)  y, i = TopK <k = 1> (s) }"""
    numbers = {"zero": 0, "one": 1, "two": 2}
    return [
        build(loop, yes=True, w=weight(3, 3), **numbers),
        build(functions, k=[2, 0], size=[2], **numbers),
        build(old, 9),
    ]


def scalars(message):
    """Each field that is set, in a message and all below it."""
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from scalars(each)


def altered(original, rng):
    model = onnx.ModelProto()
    model.CopyFrom(original)
    found = list(scalars(model))
    words = [word for each in found if isinstance(word := getattr(*each), str)]
    numbers = [-(2**31), -2, -1, 0, 1, 2, 3, 4, 6, 7, 9, 10, 11, 2**31 - 1]

    def other(value):
        if isinstance(value, bytes):
            fill = np.int64(rng.choice(numbers)).tobytes()
            return rng.choice([value[:-1], (fill * len(value))[: len(value)], fill + value[8:]])
        return rng.choice([*words, ""] if isinstance(value, str) else numbers)

    message, name = rng.choice(found)
    value = getattr(message, name)
    if rng.random() < 0.15 or hasattr(value, "ListFields"):
        message.ClearField(name)
    elif isinstance(value, bytes | str | int | float):
        try:
            setattr(message, name, other(value))
        except ValueError:  # An enumeration takes only its own numbers.
            message.ClearField(name)
    elif rng.random() < 0.5 or hasattr(value[0], "ListFields"):
        place = rng.randrange(len(value))
        value.append(value[place]) if rng.random() < 0.5 else value.pop(place)
    else:
        value[rng.randrange(len(value))] = other(value[0])
    return model


@rounds(25, 2500)
def test_an_altered_model_loads_or_its_file_is_named(count, tmp_path):
    rng, path, refusals = random.Random(0), tmp_path / "victim.onnx", []
    for original in *small_models(), *controlling_models(), encoder(1):
        for _ in range(count):
            path.write_bytes(altered(original, rng).SerializeToString())
            try:
                cm.onnx.load(path, rng.choice([None, cm.float16]))
            except ValueError as error:
                refusals.append(str(error))
    assert len(refusals) > count
    assert [each for each in refusals if str(path) not in each] == []


def ends_soon(model):
    """Whether the loop still has its count of two."""
    original = controlling_models()[0].graph
    loops = [node for node in model.graph.node if node.op_type == "Loop"]
    has_count = all(node.input[:1] == ["two"] for node in loops)
    return has_count and model.graph.initializer == original.initializer


@pytest.mark.slow
def test_an_altered_model_that_runs_agrees_with_onnxruntime():
    rng, agreed = random.Random(1), 0
    for number, original in enumerate(small_models() + controlling_models()):
        x = normal(2, 3) if number else normal(1, 2, 4, 4)
        for _ in range(1000):
            model = altered(original, rng)
            if number == 2 and not ends_soon(model):
                continue
            try:
                outputs = cm.onnx.load(model)(x=x)
            except (ValueError, TypeError, IndexError, MemoryError):
                continue
            try:
                onnx.checker.check_model(model, full_check=True)  # Some would abort onnxruntime.
                expected = runtime(model)(x=x)
            except Exception:  # It asks more of a model, such as true declarations of shapes.
                continue
            assert_close(outputs, expected, 1e-4)
            agreed += 1
    assert agreed > 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VECTOR + '{ y = Gelu <approximate = "fast"> (x) }', "Gelu with approximate=fast"),
        (VECTOR + '{ y = Pad <mode = "empty"> (x, n) }', "Pad with mode=empty"),
        (VECTOR + '{ y = Conv <auto_pad = "SAME"> (x, x) }', "Conv with auto_pad=SAME"),
        (VECTOR + '{ y = Conv <activation = "relu"> (x, x) }', "no attribute activation"),
        (VECTOR + "{ y = Add(x, n) }", "Add.*inconsistent type"),
        (VECTOR + "{ y = Not(x) }", "Not.*unsupported type"),
        (VECTOR + "{ y = Add(, x) }", "Add 'y' lacks its input A"),
        (VECTOR + "{ y = Softmax <axis = 0.5> (x) }", "needs INT for its attribute axis"),
        (VECTOR + "{ y = Softmax <axis = 0, axis = 1> (x) }", "an attribute twice"),
        (VECTOR + "{ y, z = Split <num_outputs = 1> (x) }", "2 outputs, but num_outputs=1"),
        (
            VECTOR
            + """{ y = If(n) <then_branch = t () => (float a, float b) { a = Neg(x) b = Abs(x) },
                else_branch = e () => (float c) { c = Neg(x) }> }""",
            "then_branch with no inputs and 1 outputs",
        ),
        (
            VECTOR + "{ y = Loop(n, , x) <body = b (int64 i) => (bool c) { c = Not(i) }> }",
            "body with 3 inputs and 2 outputs",
        ),
        (
            VECTOR + "{ y = Scan <num_scan_inputs = 2, body = b (p) => (q) { q = Neg(p) }> (x) }",
            "carries -1 values",
        ),
        (VECTOR + "{ y = Neg(x)  y = Abs(x) }", "2 of its values are named 'y'"),
        ("(float[2] x) => (float[2] y, float[2] y) { y = Neg(x) }", "2 of its outputs are named"),
    ],
)
def test_invalid_models_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(build(text, 20, n=[1, 1]))


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Range(zero, huge, one)",
        "a = Tile(pair, long)",
        "a = Pad(pair, square)",
        "b = ConstantOfShape <value = int64[1] {1}> (square)  a = Add(b, b)",
        "b = Expand(one, long)  a = CumSum(b, zero)",
        "b = Range(zero, side, one)  c = Unsqueeze(b, last)  a = Mul(b, c)",
        "b = Range(zero, side, one)  c = Unsqueeze(b, first)  z = Mul(b, zero)  a = Gather(c, z)",
    ],
)
def test_loading_does_not_compute_a_huge_constant(nodes):
    numbers = {"zero": 0, "one": 1, "side": 2**14, "huge": 2**28, "first": [0], "last": [1]}
    text = f"(int64 x) => (int64 y) {{ {nodes}  m = ReduceMax <keepdims = 0> (a)  y = Add(m, x) }}"
    pads = [2**27] * 2 if "Pad" in nodes else [2**14] * 2
    model = build(text, **numbers, pair=[1, 2], long=[2**27], square=pads)
    load = cm.onnx.load
    with allocating_less_than(2**22):
        load(model)


@pytest.mark.parametrize(
    ("node", "q", "s", "message"),
    [
        ("DequantizeLinear <axis = 0, block_size = 67108864>", (2,), (2,), "of shape \\(1,\\)"),
        ("DequantizeLinear <axis = 0, block_size = 67108864>", (2, 2), (1, 2), None),
        ("DequantizeLinear <axis = 1>", (4096, 1), (4096,), "needs 1 or 1 scales"),
        ("GatherND <batch_dims = 1>", (2**26, 0, 1), (2**26, 0, 1), None),
    ],
)
def test_small_weights_do_not_grow_as_they_load(node, q, s, message):
    text = f"(float x) => (float y) {{ a = {node} (q, s)  m = ReduceMax(a)  y = Add(m, x) }}"
    dtypes = ("f4", "i8") if "Gather" in node else ("i1", "f4")
    model = build(text, 21, q=np.ones(q, dtypes[0]), s=np.ones(s, dtypes[1]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    load = cm.onnx.load
    refusal = pytest.raises(ValueError, match=message) if message else contextlib.nullcontext()
    with allocating_less_than(2**22), refusal:
        load(model)


@pytest.mark.parametrize("what", ["IR version", "opset", "ai.onnx.ml opset"])
def test_a_version_from_the_future_says_so(what, tmp_path):
    model = build(VECTOR + "{ a = Relu(x)  y = ai.onnx.ml.Binarizer(a) }")
    if what == "IR version":
        model.ir_version = 999
    else:
        model.opset_import[what != "opset"].version = 999
    (tmp_path / "new.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=rf"new\.onnx: the model has {what} 999, .* upgrade"):
        cm.onnx.load(tmp_path / "new.onnx")


@pytest.mark.needs("int64")
def test_constants_that_are_left_for_the_call_give_the_same(monkeypatch):
    monkeypatch.setattr("coopml.onnx._passes.constants._ELEMENTS", -(10**9))
    check(small_models()[1], x=normal(2, 3))


def test_a_layer_norm_from_before_its_opset_runs_as_in_onnxruntime():
    text = "(float[2, 3] x) => (float[2, 3] y) { y = LayerNormalization(x, w) }"
    check(build(text, 12, w=normal(3)), x=normal(2, 3))


def with_functions(count, calls, last="Neg"):
    """Each function calls the next so many times."""
    model = build(VECTOR + "{ y = own.f0(x) }")
    model.opset_import.append(helper.make_opsetid("own", 1))
    for n in range(count):
        op = f"f{n + 1}" if n + 1 < count else last
        domain = "" if op == "Neg" else "own"
        nodes = [
            helper.make_node(op, [f"v{k}"], [f"v{k + 1}"], domain=domain) for k in range(calls)
        ]
        model.functions.append(
            helper.make_function("own", f"f{n}", ["v0"], [f"v{calls}"], nodes, model.opset_import)
        )
    return model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((40, 2), "the limit is 100,000"), ((65, 1), "more than 64 deep"), ((2, 1, "f0"), "itself")],
)
def test_functions_without_end_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(with_functions(*arguments))


@pytest.mark.long
def test_a_graph_that_functions_pass_on_and_double_is_refused():
    twice = "If(c) <then_branch: graph = @g, else_branch: graph = @g>"
    head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    wide = " ".join(f"v{n} = Not(c)" for n in range(50))
    functions = [
        f"{head} f{n} <g> (c) => (y) {{ y = own.f{n + 1} <g = b () => (r) {{ r = {twice} }}> (c) }}"
        for n in range(25)
    ]
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "own": 1]>
        main (bool c) => (bool y) {{ y = own.f0 <g = b () => (v0) {{ {wide} }}> (c) }}
        {" ".join(functions)} {head} f25 <g> (c) => (y) {{ y = {twice} }}""")
    with pytest.raises(ValueError, match="the limit is 100,000"):
        cm.onnx.load(model)


def test_loops_that_functions_nest_too_deeply_are_refused():
    model = with_functions(40, 1)
    for function in model.functions:
        formals = [onnx.ValueInfoProto(name=name) for name in ("i", "c", "v0", "c", "v1")]
        body = helper.make_graph(function.node, "body", formals[:3], formals[3:])
        function.ClearField("node")
        function.node.append(helper.make_node("Loop", ["", "", "v0"], ["v1"], body=body))
    with pytest.raises(ValueError, match="nested too deeply"):
        cm.onnx.load(model)


def test_the_standards_functions_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("coopml.onnx._canonical.MOST_NODES", 100)
    windows = " ".join(f"w{n} = HannWindow(two)" for n in range(10))
    with pytest.raises(ValueError, match="too many nodes"):
        cm.onnx.load(build(VECTOR + f"{{ {windows}  y = Add(x, w0) }}", two=2))


def test_the_bodies_of_loops_share_one_budget_for_constants(monkeypatch):
    monkeypatch.setattr("coopml.onnx._passes.constants._ELEMENTS", 2**16)
    loops = " ".join(
        f"""y{n + 1} = Loop(one, , y{n}) <body = b (int64 i, bool c, int64[m] s)
            => (bool c, int64[m] t) {{ k = Constant <value_int = {n}> ()  end = Add(k, size)
            r = Range(k, end, one)  t = Add(s, r) }}>"""
        for n in range(40)
    )
    model = build(f"(int64[m] y0) => (int64[m] y40) {{ {loops} }}", one=1, size=60_000)
    load = cm.onnx.load
    with allocating_less_than(2**22):
        load(model)


def test_a_tensor_that_takes_no_memory_is_not_split_without_end():
    text = "(float[1] x) => (seq(float[1]) y) { e = Expand(x, long)  y = SplitToSequence(e) }"
    with pytest.raises(ValueError, match="1,073,741,824 parts"):
        cm.onnx.load(build(text, long=[2**30]))(x=[1.0])


def test_tensors_may_share_external_bytes_but_not_multiply_them(tmp_path):
    def load(offset):
        model = build(VECTOR + "{ a = Add(x, v)  y = Add(a, w) }", v=normal(2), w=normal(2))
        for tensor, start in zip(model.graph.initializer, (0, offset), strict=True):
            onnx.external_data_helper.set_external_data(tensor, "weights", start)
            tensor.ClearField("raw_data")
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return cm.onnx.load(tmp_path / "model.onnx")

    np.float32([1, 2, 3]).tofile(tmp_path / "weights")
    assert load(0)(x=np.float32([0, 1]))["y"].tolist() == [2, 5]
    with pytest.raises(ValueError, match="tensors overlap"):
        load(4)
