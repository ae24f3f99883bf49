"""What the loader recognises becomes few kernels, and what only looks like it stays right."""

import math

import numpy as np
import pytest

import coopml as cm
from onnx_graphs import build, check, count, encoder, normal, tokens, weight

LOWEST = np.finfo(np.float32).min
NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "eps": 1e-5}
NUMBERS |= {"root": math.sqrt(2), "gain": math.sqrt(2 / math.pi), "cubic": 0.044715}


def rows(nodes, outputs="float[n, m] y", opset=17, **constants):
    return build(f"(float[n, 24] x) => ({outputs}) {{ {nodes} }}", opset, **NUMBERS, **constants)


@pytest.mark.parametrize("dtype", [None, cm.float16])
def test_a_transformer_layer_is_seven_kernels(tier, dtype):
    # The last row is all padding, which the graph answers with the mean of the values.
    kernels = check(encoder(2), dtype, **tokens(3, 6))
    assert (count(kernels, "attention"), count(kernels, "matmul")) == (2, 8)
    assert len(kernels) == 2 * 7 + 3  # The lookup, the first norm and the mask.


ERF = "a = Div(h, root)  b = Erf(a)  c = Add(b, one)"
TANH = "p = Mul(cube, cubic)  q = Add(h, p)  a = Mul(q, gain)  b = Tanh(a)  c = Add(one, b)"


@pytest.mark.parametrize(
    ("activation", "nodes"),
    [
        ("gelu", f"{ERF}  d = Mul(h, c)  y = Mul(d, half)"),
        ("gelu", f"{ERF}  d = Mul(half, c)  y = Mul(d, h)"),
        ("gelu", "y = Gelu(h)"),
        ("gelu_tanh", f"cube = Pow(h, three)  {TANH}  d = Mul(h, half)  y = Mul(d, c)"),
        ("gelu_tanh", f"s = Mul(h, h)  cube = Mul(h, s)  {TANH}  d = Mul(h, c)  y = Div(d, two)"),
        ("silu", "s = Sigmoid(h)  y = Mul(s, h)"),
        (None, "a = Div(h, two)  b = Erf(a)  c = Add(b, one)  d = Mul(h, c)  y = Mul(d, half)"),
        (None, f"{ERF}  e = Neg(h)  d = Mul(e, c)  y = Mul(d, half)"),
        (None, f"cube = Pow(h, two)  {TANH}  d = Mul(h, half)  y = Mul(d, c)"),
        (None, "y = LeakyRelu <alpha = 0.2> (h)"),
    ],
)
def test_activations_join_their_layer(activation, nodes, monkeypatch):
    asked, linear = [], cm.linear
    monkeypatch.setattr(cm, "linear", lambda *x, **named: asked.append(x[3]) or linear(*x, **named))
    layer = {"w": weight(24, 16), "bias": normal(16)}
    model = rows(f"g = MatMul(x, w)  h = Add(g, bias)  {nodes}", opset=20, **layer)
    kernels = check(model, x=normal(5, 24))
    assert asked == [activation]
    assert len(kernels) == 1


def test_a_layer_takes_in_its_scale_batch_norm_and_residual():
    nodes = """a = Gemm <transB = 1> (x, w, bias)
               b = BatchNormalization(a, scale, bias, bias, spread)
               c = Mul(b, scale)  d = Div(c, three)  e = Relu(d)  y = Add(e, x)"""
    vectors = {"bias": normal(24), "scale": normal(24), "spread": 1 + normal(24) ** 2}
    assert len(check(rows(nodes, w=weight(24, 24), **vectors), x=normal(5, 24))) == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "t = MatMul(x, w)  y = Add(t, column)",
        "a = MatMul(x, w)  t = Add(a, bias)  y = Relu(t)",
        "a = MatMul(x, w)  t = Relu(a)  y = Add(t, bias)",
        "t = MatMul(x, w)  y = Gemm <alpha = 2.0, transA = 1> (t, w, bias)",
    ],
)
def test_what_is_no_bias_or_is_read_twice_stays_apart(nodes):
    constants = {"w": weight(24, 24), "bias": normal(24), "column": normal(24, 1)}
    check(rows(nodes, "float[n, m] y, float[n, m] t", **constants), x=normal(24, 24))


MEAN = "ReduceMean <axes = [-1]>"
SPREAD = f"p = Mul(d, d)  v = {MEAN} (p)  e = Add(v, eps)  s = Sqrt(e)"


@pytest.mark.parametrize(
    ("fuses", "nodes"),
    [
        (True, f"m = {MEAN} (x)  d = Sub(x, m)  {SPREAD}  z = Div(d, s)  y = Mul(z, gamma)"),
        (True, f"d = Identity(x)  {SPREAD}  r = Div(one, s)  z = Mul(d, r)  y = Mul(gamma, z)"),
        (True, "y = LayerNormalization(x, gamma, gamma)"),
        (False, f"m = ReduceMean <axes = [0]> (x)  d = Sub(x, m)  {SPREAD}  y = Div(d, s)"),
        (False, f"m = {MEAN} (x)  d = Sub(x, m)  {SPREAD}  y = Div(x, s)"),
        (False, f"d = Identity(x)  {SPREAD}  r = Div(two, s)  y = Mul(d, r)"),
    ],
)
def test_norms(fuses, nodes):
    kernels = check(rows(nodes, gamma=normal(24)), x=3 + normal(5, 24))
    assert len(kernels) == 1 or not fuses


@pytest.mark.parametrize("dtype", [None, cm.float16])
def test_a_narrow_network_is_one_kernel(dtype):
    nodes = """a = Gemm(x, w0, b0)  b = Relu(a)  c = MatMul(b, w1)  d = Tanh(c)
               e = MatMul(d, w2)  y = Softmax(e)"""
    layers = {"w0": weight(24, 40), "b0": normal(40), "w1": weight(40, 9), "w2": weight(9, 3)}
    kernels = check(rows(nodes, **layers), dtype, x=normal(50, 24))
    assert (count(kernels, "mlp"), count(kernels, "matmul")) == (1, 0)


def attention(nodes, opset=17, **constants):
    """`nodes` make `p` from the product `s`."""
    return build(
        f"""(float[2, 2, 5, 16] q, float[2, 2, 16, 5] k, float[2, 2, 5, 16] v,
             bool[2, 1, 5, 5] seen) => (float[2, 2, 5, 16] y) {{
            s = MatMul(q, k)  {nodes}  y = MatMul(p, v) }}""",
        opset,
        **NUMBERS,
        **constants,
        lowest=LOWEST,
        never=-math.inf,
        small=-1e4,
        mild=-2.0,
        slopes=normal(2, 1, 1),
        bias=normal(2, 5, 5),
    )


ADDED = "d = Mul(s, half)  m = Where(seen, zero, {})  t = Add(m, d)"


@pytest.mark.parametrize(
    ("fuses", "nodes"),
    [
        (True, "p = Softmax(s)"),
        (True, f"{ADDED.format('lowest')}  p = Softmax(t)"),
        (True, f"{ADDED.format('never')}  p = Softmax(t)"),
        (True, f"{ADDED.format('never')}  w = Softmax(t)  n = IsNaN(w)  p = Where(n, zero, w)"),
        (True, "d = Div(s, two)  t = Where(seen, d, small)  p = Softmax(t)"),
        (True, "n = Not(seen)  b = Add(s, bias)  t = Where(n, lowest, b)  p = Softmax(t)"),
        (False, "t = Where(seen, s, mild)  p = Softmax(t)"),
        (False, "w = Where(seen, s, small)  t = Add(w, bias)  p = Softmax(t)"),
        (False, "p = Softmax <axis = 2> (s)"),
        (False, f"{ADDED.format('never')}  p = Softmax <axis = 2> (t)"),
        (False, "h = Cast <to = 10> (s)  t = Cast <to = 1> (h)  p = Softmax(t)"),
        (False, "t = Mul(s, slopes)  p = Softmax(t)"),
        (False, "t = Mul(s, mild)  p = Softmax(t)"),
        (False, "b = Add(s, bias)  t = Mul(b, half)  p = Softmax(t)"),
    ],
)
def test_attention_gives_what_the_graph_does_even_for_a_row_that_sees_nothing(fuses, nodes):
    seen = normal(2, 1, 5, 5) > -0.5
    seen[1, 0, 2] = False
    inputs = {"q": normal(2, 2, 5, 16), "k": normal(2, 2, 16, 5), "v": normal(2, 2, 5, 16)}
    # Scores are then exact in any order of summing, so both runtimes round them to float16 alike.
    inputs = {name: np.round(x * 64) / 64 for name, x in inputs.items()}
    kernels = check(attention(nodes), seen=seen, **inputs)
    assert count(kernels, "attention") == fuses


@pytest.mark.parametrize(
    ("fill", "scores"), [(-1e4, -1e5), (-1e9, -1e10), (LOWEST, 1e33), (-math.inf, 1)]
)
@pytest.mark.parametrize("axis", [-1, 2])
def test_a_fill_takes_the_place_of_any_score(fill, scores, axis):
    model = attention(f"t = Where(seen, s, fill)  p = Softmax <axis = {axis}> (t)", fill=fill)
    seen = normal(2, 1, 5, 5) > -0.5
    seen[1, 0, 2] = seen[..., 4] = False
    q, k = scores * abs(normal(2, 2, 5, 16)), abs(normal(2, 2, 16, 5))
    k[..., 4] = np.nan
    kernels = check(model, seen=seen, q=q, k=k, v=normal(2, 2, 5, 16))
    assert count(kernels, "attention") == (axis == -1)


@pytest.mark.parametrize(
    ("size", "factor", "nodes"),
    [
        (1025, 0.2, "y = Attention(q, k, k)"),
        (1025, 0.2, "t = Transpose <perm = [0, 1, 3, 2]> (k)"),
        (2, 1e-20, "t = Transpose <perm = [0, 1, 3, 2]> (k)"),
    ],
)
def test_attention_that_the_kernel_cannot_do_runs_unfused(size, factor, nodes):
    if "Attention" not in nodes:
        nodes += " a = Mul(q, f)  b = Mul(t, f)  s = MatMul(a, b)  p = Softmax(s)  y = MatMul(p, k)"
    text = f"(float[1, 1, 3, n] q, float[1, 1, 3, n] k) => (float[1, 1, 3, n] y) {{ {nodes} }}"
    q, k = normal(2, 1, 1, 3, size, scale=size**-0.25 / factor)
    check(build(text, 23, f=factor), q=q, k=k)


@pytest.mark.parametrize(("x", "w", "scale"), [(1e-30, 1e20, 1e20), (1e30, 1e-20, 1e-25)])
def test_a_scale_stays_apart_from_a_weight_that_it_would_take_out_of_range(x, w, scale):
    model = rows("h = MatMul(x, w)  y = Mul(h, scale)", w=w * weight(24, 24), scale=scale)
    check(model, x=normal(5, 24, scale=x))


def test_a_chain_may_be_longer_than_a_network():
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, turn)" for i in range(4097))
    text = f"(float[n, 3] x0) => (float[n, 3] x4097) {{ {nodes} }}"
    model = cm.onnx.load(build(text, turn=np.roll(np.eye(3, dtype=np.float32), 1, 1)))
    assert model(x0=[[1, 2, 3]])["x4097"].tolist() == [np.roll([1, 2, 3], 4097).tolist()]


def test_biases_may_add_up_to_more_than_a_network_holds():
    text = """(float16[1, 1] x) => (float16[1, 1] y) {
        a = Gemm(x, w, b)  c = Add(a, b)  y = MatMul(c, w) }"""
    check(build(text, w=np.float16([[1]]), b=np.float16(6e4)), x=np.float16([[-6e4]]))


@pytest.mark.parametrize(("start", "step", "rows"), [(0, 1, 1), (-2, 1, 5), (0, -1, 5)])
def test_a_mask_that_is_the_same_for_all_queries_has_one_row(start, step, rows, monkeypatch):
    masks, attend = [], cm.attention
    monkeypatch.setattr(
        cm, "attention", lambda *x, **named: masks.append(x[3]) or attend(*x, **named)
    )
    text = """(float[5, 16] q, float[16, n] k, float[n, 16] v, bool[n] seen) => (float[5, 16] y) {
        shape = Shape(q)  n = Gather(shape, first)  span = Mul(n, step)  end = Add(span, start)
        r = Range(start, end, step)  c = Unsqueeze(r, last)  t = GreaterOrEqual(c, first)
        a = And(t, seen)  s = MatMul(q, k)  m = Where(a, s, lowest)  p = Softmax(m)
        y = MatMul(p, v) }"""
    model = build(text, start=start, step=step, first=0, last=[-1], lowest=LOWEST)
    check(model, q=normal(5, 16), k=normal(16, 5), v=normal(5, 16), seen=np.arange(5) < 3)
    assert (5 if masks[0].strides[0] else 1) == rows


def test_an_old_softmax_over_several_axes_is_not_attention():
    inputs = {"q": normal(2, 2, 5, 16), "k": normal(2, 2, 16, 5), "v": normal(2, 2, 5, 16)}
    kernels = check(attention("p = Softmax(s)", 11), seen=np.ones((2, 1, 5, 5), bool), **inputs)
    assert not count(kernels, "attention")


@pytest.mark.parametrize("dtype", [None, cm.float16])
def test_a_residual_block_is_a_kernel_for_each_convolution(dtype):
    def block(x, y):
        return f"""
            {y}a = Conv <pads = [1, 1, 1, 1]> ({x}, w)  {y}b = BatchNormalization({y}a, g, b, b, v)
            {y}c = Clip({y}b, zero, three)
            {y}d = Conv <pads = [1, 1, 1, 1], group = 16> ({y}c, deep, b)
            {y}e = Add({y}d, {x})  {y} = Relu({y}e)"""

    def kernels(nodes):
        text = f"""(float[n, 16, 6, 6] x) => (float[n, 16, 1, 1] y) {{
            s = Conv <pads = [1, 1, 1, 1]> (x, w)  {nodes}  y = GlobalAveragePool(t) }}"""
        return check(build(text, **NUMBERS, **weights), dtype, x=normal(2, 16, 6, 6))

    weights = {"w": normal(16, 16, 3, 3, scale=0.1), "deep": normal(16, 1, 3, 3, scale=0.3)}
    weights |= {"g": normal(16), "b": normal(16), "v": 1 + normal(16) ** 2}
    assert len(kernels(block("s", "r") + block("r", "t"))) == len(kernels(block("s", "t"))) + 2


SCALER = "ai.onnx.ml.Scaler <offset = [5.0], scale = [1e-6]>"


class TestFloat16:
    def test_weights_take_half_the_memory_and_tied_ones_are_stored_once(self):
        table = normal(2048, 256)
        text = (
            "(int64[n] ids) => (float[n, 2048] y) { x = Gather(table, ids)  y = MatMul(x, head) }"
        )
        model, before = (
            build(text, table=table, head=table.T.copy()),
            cm.get_device().memory().in_use,
        )
        loaded = cm.onnx.load(model, cm.float16)
        loaded(ids=[1, 2, 3])
        assert cm.get_device().memory().in_use - before <= 1.02 * table.nbytes / 2
        check(model, cm.float16, ids=np.array([5, 2047]))

    @pytest.mark.parametrize(
        "nodes",
        [
            "a = Mul(h, big)  b = Mul(a, a)  y = ReduceSum(b, last)",
            "a = Mul(h, three)  b = Add(a, twenty)  c = Sub(b, a)  y = Exp(c)",
            "a = Relu(h)  b = Mul(a, big)  c = Add(b, h)  y = LayerNormalization(c, gamma)",
            f"a = Mul(x, big)  b = {SCALER} (a)  y = MatMul(b, w)",
            "a = Mul(x, big)  b = Concat <axis = 0> (x, a)  c, d = Split(b)  e = MatMul(c, w)  "
            "y = Mul(e, d)",
            "y = MatMul(x, huge)",
            "a = MatMul(x, tiny)  y = Relu(a)",
            "a = Relu(h)  y = Gemm(a, prices, big)",
            "a = Relu(h)  b = Gemm(a, w, big)  y = Softplus(b)",
            "a = Add(h, big)  b = Tanh(a)  y = MatMul(b, w)",
            "a = Relu(h)  b = Gemm(a, w, masked)  y = Softmax(b)",
            "a = Relu(h)  b = MatMul(a, w)  c = Mul(b, eight)  d = Softmax(c)  y = Log(d)",
            "a = Relu(h)  b = Gemm(a, w, year)  y = Sub(b, year)",
        ],
    )
    def test_values_beyond_its_range_survive(self, nodes):
        w = weight(24, 24)
        constants = {"w": w, "huge": 1e6 * w, "tiny": 1e-8 * w, "prices": 3e4 * w, "big": 1e6}
        constants |= {"gamma": normal(24), "last": [-1], "twenty": 20.0}
        constants |= {"masked": np.float32([-1e9, 0] * 12), "eight": 8.0, "year": 2000.0}
        model = rows(f"h = MatMul(x, w)  {nodes}", **constants)
        check(model, cm.float16, x=normal(5, 24))

    @pytest.mark.parametrize(("scale", "bias"), [(1e-8, 0.0), (1.0, 1e6)])
    def test_a_head_is_not_rounded_with_the_layer_beside_it(self, scale, bias):
        nodes = "a = MatMul(x, w)  y = MatMul(a, wide)  z = Gemm(x, head, bias)"
        layers = {"w": weight(24, 24), "wide": weight(24, 200), "head": scale * weight(24, 24)}
        model = rows(nodes, "float[n, 200] y, float[n, 24] z", bias=bias, **layers)
        check(model, cm.float16, x=normal(5, 24))

    def test_positions_keep_their_digits(self):
        text = """(int64[n, 1] place) => (float[n, 8] y, float[8, n] z) {
            p = Cast <to = 1> (place)  a = MatMul(p, rates)  y = Cos(a)
            r = Transpose(rates)  t = Transpose(p)  b = MatMul(r, t)  z = Sin(b) }"""
        check(build(text, rates=normal(1, 8)), cm.float16, place=np.array([[2049], [4099]]))


@pytest.mark.parametrize(
    ("fuses", "cut"),
    [(True, 12), (False, 7)],
)
def test_a_rotation_of_halves_is_one_kernel(fuses, cut):
    nodes = """low = Slice(x, start, cut, last)  high = Slice(x, cut, end, last)
        minus = Neg(high)  turned = Concat <axis = -1> (minus, low)
        a = Mul(x, cos)  b = Mul(sin, turned)  y = Add(a, b)"""
    bounds = {"start": 0, "cut": cut, "end": 2**63 - 1, "last": -1}
    tables = {"cos": normal(24), "sin": normal(5, 24)}
    model = rows(nodes, **tables, **{name: [n] for name, n in bounds.items()})
    assert (len(check(model, x=normal(5, 24))) == 1) == fuses


@pytest.mark.parametrize(("axis", "softmax", "kernels"), [(2, -1, 1), (1, -1, 3), (2, 2, None)])
def test_heads_that_share_their_keys_need_no_copies(axis, softmax, kernels):
    def repeated(x):
        text = f"{x}s = Shape({x})"
        for i in range(4):
            text += f" {x}g{i} = Gather({x}s, n{i})  {x}{i} = Unsqueeze({x}g{i}, first)"
        heads = f"{x}1, two" if axis == 2 else f"two, {x}1"
        return f"""{text}  {x}u = Unsqueeze({x}, axis)
            {x}w = Concat <axis = 0> ({x}0, {heads}, {x}2, {x}3)  {x}e = Expand({x}u, {x}w)
            {x}m = Concat <axis = 0> ({x}0, four, {x}2, {x}3)  {x}r = Reshape({x}e, {x}m)"""

    text = f"""(float[b, 4, 5, 16] q, float[b, 2, n, 16] k, float[b, 2, n, 16] v)
        => (float[b, 4, 5, 16] y) {{ {repeated("k")}  {repeated("v")}
        t = Transpose <perm = [0, 1, 3, 2]> (kr)  s = MatMul(q, t)
        p = Softmax <axis = {softmax}> (s)  y = MatMul(p, vr) }}"""
    numbers = {f"n{i}": i for i in range(4)}
    model = build(text, first=[0], two=[2], four=[4], axis=[axis], **numbers)
    found = check(model, q=normal(2, 4, 5, 16), k=normal(2, 2, 7, 16), v=normal(2, 2, 7, 16))
    assert kernels is None or len(found) - 1 == kernels  # The last copies the output.
