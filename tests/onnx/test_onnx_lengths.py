"""Lengths that change: padded traces, and the stages around a value that decides a shape."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml.onnx import _runner
from coopml.onnx._padding import tensors, traces
from onnx_graphs import assert_close, build, normal, runtime

pytestmark = pytest.mark.one_tier_on_a_cpu

CONSTANTS = {
    **{name: [n] for n, name in enumerate(["zero", "one", "two", "three", "four"])},
    "last": [-1],
    "far": [2**63 - 1],
    "back": [-(2**63)],
    "i0": 0,
    "i1": 1,
    "end": -1,
    "f0": 0.0,
    "f1": 1.0,
    "w": normal(4, 4),
    "v": normal(4),
    "table": normal(70, 4),
    "filters": normal(4, 4, 3),
    "sides": [0, 2, 0, 0, 1, 0],
    "flat": [0, -1],
    "halves": [0, -1, 2],
    "gates": normal(2, 12, 4),
    "state": normal(2, 12, 3),
}
# Each has x of (2, n, 4), its transpose t, and n as a vector and as the number `count`.
GRAPHS = {
    "layer": "a = MatMul(x, w)  b = LayerNormalization(a, v)  y = Add(b, x)",
    "softmax": "y = Softmax <axis = 1> (x)",
    "mean": "y = ReduceMean(x, one)",
    "maximum": "y = ReduceMax <keepdims = 0> (x)",
    "norm": "y = ReduceL2(t, last)",
    "argmax": "y = ArgMax <axis = 2, keepdims = 0> (x)",
    "cumsum": "y = CumSum <reverse = 1, exclusive = 1> (x, i1)",
    "instance norm": "y = InstanceNormalization(t, v, v)",
    "contraction": "y = MatMul(t, x)",
    "attention": "a = MatMul(x, t)  b = Softmax(a)  y = MatMul(b, x)",
    "causal attention": """a = MatMul(x, t)  b = Shape(a)  c = Expand(f1, b)  d = Trilu(c, i1)
        e = Mul(d, huge)  f = Add(a, e)  g = Softmax(f)  y = MatMul(g, x)""",
    "shared queries": """a = Slice(x, zero, one, zero)  b = MatMul(a, t)  c = Softmax(b)
        y = MatMul(c, x)""",
    "padded values": "a = MatMul(x, t)  b = Softmax(a)  c = MatMul(x, t)  y = MatMul(b, c)",
    "FusedMatMul": """a = Transpose <perm = [1, 0, 2]> (x)
        y = com.microsoft.FusedMatMul <transB = 1, transBatchA = 1, transBatchB = 1> (a, a)""",
    "MultiHeadAttention": """a = Concat <axis = 0> (v, v, v)
        y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x, a)""",
    "rotation from a position": """a = Slice(table, zero, two, one)  b = Cos(a)  c = Sin(a)
        y = com.microsoft.RotaryEmbedding(x, three, b, c)""",
    "a diagonal by a length": "a = Sub(i1, count)  b = Add(a, i1)  y = Trilu(x, b)",
    "a sequence beside": """a = ReduceSum(x, one)  b = SequenceConstruct(a, a)
        c = SequenceAt(b, i1)  y = Add(x, c)""",
    "the Attention operator": """a = Unsqueeze(x, one)  y = Attention <is_causal = 1> (a, a, a)""",
    "a cache in the Attention operator": """a = Unsqueeze(x, one)  b, c, d = Attention
        <is_causal = 1, q_num_heads = 1, kv_num_heads = 1> (x, x, x, , a, a)
        e = ReduceSum(d, two)  y = Add(b, e)""",
    "rotation": """a = Slice(x, zero, two, two)  b = Cos(a)  c = Sin(a)
        y = RotaryEmbedding <num_heads = 1> (x, b, c)""",
    "convolution": "y = Conv <pads = [2, 2], strides = [2], dilations = [2]> (t, filters, v)",
    "valid convolution": "y = Conv(t, filters)",
    "transposed convolution": "y = ConvTranspose <pads = [1, 0], strides = [3]> (t, filters)",
    "merged axes": "a = Reshape(x, flat)  y = Reshape(a, halves)",
    "merged inner axis": "y = Flatten(t)",
    "split inner axis": "a = Concat <axis = 0> (last, n)  y = Reshape(x, a)",
    "concat": "y = Concat <axis = 1> (x, x, x)",
    "concat across": "y = Concat <axis = 2> (x, x)",
    "concat of fixed lengths": "a = ReduceSum(x, one)  y = Concat <axis = 2> (a, a)",
    "slice": "y = Slice(x, two, last, one, two)",
    "reversal": "y = Slice(x, last, back, one, last)",
    "second half": "a = Div(n, two)  y = Slice(x, a, far, one)",
    "pad": "y = Pad(x, sides, f1)",
    "pad by a length": "a = Concat <axis = 0> (n, last)  y = Pad(x, a, , one)",
    "reflection": 'y = Pad <mode = "reflect"> (x, sides)',
    "last row": "y = Gather <axis = 1> (x, end)",
    "positions": "a = Range(i0, count, i1)  b = Sub(end, a)  y = Gather <axis = 1> (x, b)",
    "float range": "a = Cast <to = 1> (count)  b = Range(f0, a, f1)  c = Div(b, a)  y = Add(t, c)",
    "shape": "a = Shape(x)  y = Mul(a, a)",
    "selection": "a = Greater(x, f0)  b = NonZero(a)  c = Transpose(b)  y = GatherND(x, c)",
    "masked assignment": """a = Less(x, f0)  b = NonZero(a)  c = Transpose(b)  d = GatherND(x, c)
        e = Exp(d)  y = ScatterND(x, c, e)""",
    "rows by a ramp": """a = Range(i0, count, i1)  b = Unsqueeze(a, one)
        c = Transpose <perm = [1, 0, 2]> (x)  d = Neg(c)  e = ScatterND(c, b, d)
        y = Gather(e, a)""",
    "part of a table by a ramp": """a = Range(i0, count, i1)  b = Unsqueeze(a, one)
        c = Gather(x, i0)  y = ScatterND(table, b, c)""",
    "elements": "a = ArgMax <axis = 2> (x)  y = GatherElements <axis = 1> (x, a)",
    "a length from values": """a = Greater(x, f1)  b = Cast <to = 7> (a)
        c = ReduceSum <keepdims = 0> (b)  d = Range(i0, c, i1)  y = CumSum(d, i0)""",
    "quantisation": "a, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(a, s, z)",
    "lstm": """a = Transpose <perm = [1, 0, 2]> (x)
        b, h = LSTM <direction = "bidirectional", hidden_size = 3> (a, gates, state)
        y = Add(b, h)""",
}
QUICK = "attention", "masked assignment"


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    """Pads the smallest graphs too, and with values that would spoil any result."""
    with_room = traces._with_room

    def poisoned(x, shape, device):
        array = with_room(x, shape, device)
        for axis, n in enumerate(x.shape):
            if n < shape[axis]:
                spoiler = np.nan if array.dtype.kind == "f" else array.dtype == bool or 99
                array[(*[slice(None)] * axis, slice(n, None))] = spoiler
        return array

    monkeypatch.setattr(_runner, "_LEAST_NODES_TO_PAD", 0)
    monkeypatch.setattr(traces, "_with_room", poisoned)


def graph(nodes):
    text = f"""(float[2, length, 4] x) => (y) {{ t = Transpose <perm = [0, 2, 1]> (x)
        n = Shape <start = 1, end = 2> (x)  count = Squeeze(n)  {nodes} }}"""
    return build(text, 23, huge=-1e4, **CONSTANTS)


def padded_traces(model):
    kept = (each.padded._variants.values() for each in model._runner._stages if each.padded)
    return sum(bool(variant.scope) for each in kept for variants in each for variant in variants)


@pytest.mark.parametrize(
    "name",
    [each if each in QUICK else pytest.param(each, marks=pytest.mark.slow) for each in GRAPHS],
)
def test_padding_reaches_no_result(name):
    proto = graph(GRAPHS[name])
    model, reference = cm.onnx.load(proto), runtime(proto)
    for n in 9, 10, 13, 11, 12, 7, *([] if name in QUICK else [5, 63, 64, 65, 4]):
        x = normal(2, n, 4)
        assert_close(model(x=x), reference(x=x), 2e-5)
        if n == 7:
            assert 0 < padded_traces(model) <= 3 * len(model._runner._stages) - 2
    assert not model._runner.obstacles


@pytest.mark.slow
def test_attributes_of_older_opsets_stand_for_inputs():
    proto = build(
        """(float[2, n, 4] x) => (y) { a = Unsqueeze <axes = [0]> (x)
        b, c = Split <axis = 3, split = [1, 3]> (a)  d = ReduceSum <axes = [2]> (c)
        y = Squeeze <axes = [0]> (d) }""",
        11,
    )
    model = cm.onnx.load(proto)
    for n in 5, 6, 7:
        x = normal(2, n, 4)
        assert_close(model(x=x), runtime(proto)(x=x), 1e-6)
    assert padded_traces(model) == 1


def test_an_operator_without_a_rule_is_traced_for_each_length():
    proto = graph("y, z = TopK <axis = 1> (x, two)")
    model = cm.onnx.load(proto)
    for n in 9, 10, 11:
        x = normal(2, n, 4)
        assert_close(model(x=x), runtime(proto)(x=x), 0)
    assert "TopK" in repr(model)


@pytest.mark.slow
def test_a_trace_that_fails_on_valid_inputs_is_not_tried_again(monkeypatch):
    def fails(*_):
        tries.append(1)
        raise ValueError("no good")

    monkeypatch.setitem(tensors.RULES, "Neg", fails)
    model, tries = cm.onnx.load(graph("y = Neg(x)")), []
    for n in 5, 6, 7, 8:
        model(x=normal(2, n, 4))
    assert len(tries) == 1
    assert "no good" in repr(model)


@pytest.mark.slow
def test_a_signal_that_is_too_short_is_refused_and_is_no_obstacle():
    model = cm.onnx.load(graph("y = Conv <dilations = [3]> (t, filters)"))
    for n in 9, 10:
        model(x=normal(2, n, 4))
    for n in 6, 5:
        with pytest.raises(ValueError, match="window"):
            model(x=normal(2, n, 4))
    assert not model._runner.obstacles


@pytest.mark.slow
def test_other_strides_do_not_change_what_a_trace_holds_for():
    """A trace at a length of 61 to 63 would take the slice's 16 rows for a constant."""
    proto = graph("""a = Slice(x, zero, far, one, four)  b = ReduceSum(a, one)  c = Add(x, b)
        y = Concat <axis = 1> (c, c)""")
    model, reference = cm.onnx.load(proto), runtime(proto)
    for n in 40, 41:
        model(x=normal(2, n, 4))
    whole = cm.asarray(normal(2, 4, 64)).mT
    for n in 62, 42, 63:
        x = traces.tightened(traces.Loose(whole, (2, n, 4)), True)
        assert_close(model(x=x), reference(x=x.numpy()), 1e-5)


@pytest.mark.slow
def test_padding_reaches_no_gradient():
    proto = graph(GRAPHS["attention"])
    model = cm.onnx.load(proto)
    gradient = cm.grad(lambda x, run: cm.sum(run(x=x)["y"] ** 2))
    for n in 5, 6, 7:
        x = cm.asarray(normal(2, n, 4))
        expected = gradient(x, cm.onnx.load(proto)).numpy()
        np.testing.assert_allclose(gradient(x, model), expected, 1e-5, equal_nan=False)


def test_a_length_that_repeats_is_not_padded():
    model = cm.onnx.load(graph("y = Neg(x)"))
    strides = [model(x=normal(2, n, 4))["y"].strides[0] // 16 for n in (5, 6, 6, 6, 6, 7)]
    assert strides == [5, 64, 64, 64, 6, 64]


@pytest.mark.long
def test_an_index_in_the_padding_is_out_of_range():
    model = cm.onnx.load(
        build("(float[2, n] x, int64[1, 1] i) => (y) { y = Gather <axis = 1> (x, i) }")
    )
    for n in 5, 6, 7:
        x = normal(2, n)
        assert model(x=x, i=cm.asarray([[-1]]))["y"].ravel().tolist() == x[:, -1].tolist()
    for index in 8, -9:
        with pytest.raises(IndexError, match="size 8"):
            model(x=normal(2, 8), i=cm.asarray([[index]]))


@pytest.mark.slow
def test_the_fault_of_an_earlier_call_is_not_swallowed():
    model = cm.onnx.load(
        build("(float[2, n] x, int64[1, 1] i) => (y) { y = Gather <axis = 1> (x, i) }")
    )
    embedding, i = cm.nn.Embedding(4, 2), cm.asarray([[1]])
    for n in 5, 6:
        model(x=normal(2, n), i=i)
    embedding(cm.asarray([1, 4]))
    with pytest.raises(IndexError):
        model(x=normal(2, 7), i=i)
    assert not model._runner.obstacles


@pytest.mark.long
def test_lengths_that_disagree_are_refused_and_spoil_nothing():
    model = cm.onnx.load(build("(float[2, n] a, float[2, m] b) => (y) { y = Add(a, b) }"))
    for n in 5, 6, 7:
        model(a=normal(2, n), b=normal(2, n))
    with pytest.raises(ValueError, match=r"\[2, 8\], float32\[2, 9\]"):
        model(a=normal(2, 8), b=normal(2, 9))
    assert model(a=np.ones((2, 9)), b=np.ones((2, 1)))["y"].tolist() == [[2] * 9] * 2


CACHE = """(float[1, n, 4] past, float[1, m, 4] x) => (y, present) {
    present = Concat <axis = 1> (past, x)  k = Transpose <perm = [0, 2, 1]> (present)
    s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, present) }"""


@pytest.mark.long
def test_a_growing_cache_is_traced_once_for_each_capacity():
    model, reference = cm.onnx.load(build(CACHE)), runtime(build(CACHE))
    caches = [normal(1, 55, 4)]
    for _ in range(20):
        x = normal(1, 1, 4)
        found = model(past=caches[-1], x=x)
        assert_close(found, reference(past=np.asarray(caches[-1]), x=x), 1e-5)
        caches.append(found["present"])
    assert padded_traces(model) == 2

    # Each is an array of its own: it may be continued twice, or written to.
    whole = caches[-1].numpy()
    caches[15][0, 0] = 7
    forked = model(past=caches[15], x=x)["present"].numpy()
    assert forked[0, 0, 0] == 7
    np.testing.assert_array_equal(forked[:, 1:], np.concatenate([whole[:, 1:70], x], 1))
    np.testing.assert_array_equal(caches[-1], whole)
    del caches, found
    gc.collect()
    assert not traces._behind


@pytest.mark.slow
def test_threads_share_padded_traces():
    proto = graph(GRAPHS["masked assignment"])
    model, reference = cm.onnx.load(proto), runtime(proto)
    inputs = [normal(2, n, 4) for n in range(5, 45)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(lambda x: model(x=x), inputs), strict=True):
            assert_close(found, reference(x=x), 1e-6)


@pytest.mark.slow
def test_a_callers_trace_may_have_any_lengths():
    proto = graph(GRAPHS["attention"])
    model = cm.onnx.load(proto)
    call = cm.jit(lambda x: model(x=x))
    for n in 5, 6, 7, 8:
        x = normal(2, n, 4)
        assert_close(call(x), runtime(proto)(x=x), 1e-5)
