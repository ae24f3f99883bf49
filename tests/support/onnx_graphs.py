"""Small ONNX models from text, and onnxruntime's answers for them."""

import numpy as np
import onnx
import onnxruntime

import coopml as cm

_rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * _rng.normal(size=shape)).astype(np.float32)


def weight(inputs, outputs):
    return normal(inputs, outputs, scale=inputs**-0.5)


def build(text, opset=18, **constants):
    """A model from the text of its graph. Python's floats become float32."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    for name, value in constants.items():
        x = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(x, name))
    return model


def runtime(model):
    """A function of the inputs, with onnxruntime's own rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def assert_close(outputs, expected, tolerance):
    """Within `tolerance` of each output's largest value, and with the same NaNs and infinities."""
    assert list(outputs) == list(expected)
    for name, right in expected.items():
        found = np.asarray(outputs[name])
        assert (found.dtype, found.shape) == (right.dtype, right.shape), name
        if right.dtype.kind == "f":
            largest = float(abs(right[np.isfinite(right)]).max(initial=0))
            np.testing.assert_allclose(found, right, 0, tolerance * largest, err_msg=name)
        else:
            np.testing.assert_array_equal(found, right, name)


def check(model, dtype=None, **inputs):
    """Compare with onnxruntime, and return the names of the kernels that ran."""
    loaded = cm.onnx.load(model, dtype)
    loaded(inputs)  # A network is packed at its first call.
    with cm.profile() as profile:
        outputs = loaded(inputs)
    assert_close(outputs, runtime(model)(**inputs), 1e-5 if dtype is None else 4e-3)
    return [kernel.name for kernel in profile.kernels]


def count(kernels, prefix):
    return sum(name.startswith(prefix) for name in kernels)


def encoder(layers=2, width=32, vocabulary=600):
    """A BERT as PyTorch writes it at opset 11, with every norm and GELU spelled out."""

    def norm(x, y):
        return f"""
            {y}m = ReduceMean <axes = [-1]> ({x})  {y}d = Sub({x}, {y}m)  {y}p = Pow({y}d, two)
            {y}v = ReduceMean <axes = [-1]> ({y}p)  {y}e = Add({y}v, eps)  {y}s = Sqrt({y}e)
            {y}n = Div({y}d, {y}s)  {y}g = Mul({y}n, gamma)  {y} = Add({y}g, beta)"""

    def linear(x, y, inputs=width, outputs=width):
        weights.update({f"{y}w": weight(inputs, outputs), f"{y}b": normal(outputs, scale=0.1)})
        return f" {y}p = MatMul({x}, {y}w)  {y} = Add({y}b, {y}p)"

    weights = {"words": normal(vocabulary, width), "places": normal(200, width)}
    text = f"""
        m1 = Unsqueeze <axes = [1, 2]> (mask)  m2 = Cast <to = 1> (m1)  m3 = Sub(one, m2)
        hidden = Mul(m3, lowest)  shape = Shape(ids)  length = Gather(shape, second)
        positions = Slice(steps, zero, length, second)  placed = Gather(places, positions)
        looked = Gather(words, ids)  embedded = Add(looked, placed)  {norm("embedded", "x0")}
        split = Concat <axis = 0> (shape, heads)  merged = Concat <axis = 0> (shape, rest)"""
    for i in range(layers):
        for part, order in ("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]):
            text += f"""{linear(f"x{i}", f"{part}{i}")}  {part}{i}r = Reshape({part}{i}, split)
                {part}{i}t = Transpose <perm = {order}> ({part}{i}r)"""
        text += f"""
            s{i} = MatMul(q{i}t, k{i}t)  s{i}d = Div(s{i}, four)  s{i}m = Add(s{i}d, hidden)
            p{i} = Softmax <axis = 3> (s{i}m)  c{i} = MatMul(p{i}, v{i}t)
            c{i}t = Transpose <perm = [0, 2, 1, 3]> (c{i})  c{i}r = Reshape(c{i}t, merged)
            {linear(f"c{i}r", f"o{i}")}  o{i}r = Add(o{i}, x{i})  {norm(f"o{i}r", f"h{i}")}
            {linear(f"h{i}", f"u{i}", outputs=160)}  g{i}d = Div(u{i}, root)  g{i}e = Erf(g{i}d)
            g{i}a = Add(g{i}e, one)  g{i}m = Mul(u{i}, g{i}a)  g{i} = Mul(g{i}m, half)
            {linear(f"g{i}", f"d{i}", inputs=160)}  d{i}r = Add(d{i}, h{i})
            {norm(f"d{i}r", f"x{i + 1}")}"""
    return build(
        f"""(int64[batch, tokens] ids, int64[batch, tokens] mask)
            => (float[batch, tokens, {width}] x{layers}) {{ {text} }}""",
        11,
        **weights,
        gamma=1 + normal(width, scale=0.1),
        beta=normal(width, scale=0.1),
        half=0.5,
        one=1.0,
        two=2.0,
        four=4.0,
        root=2**0.5,
        eps=1e-12,
        zero=[0],
        second=[1],
        heads=[-1, 16],
        rest=[width],
        lowest=np.finfo(np.float32).min,
        steps=np.arange(200)[None],
    )


def tokens(batch, length, vocabulary=600):
    """Inputs for `encoder`. Each row has more padding than the last."""
    mask = np.arange(length) < length - 3 * np.arange(batch)[:, None]
    return {"ids": _rng.integers(0, vocabulary, (batch, length)), "mask": mask.astype(np.int64)}
