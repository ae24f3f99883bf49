"""LSTM, GRU and RNN against onnxruntime and PyTorch."""

import io
import itertools
import pickle

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import coopml as cm
import coopml.onnx
from coopml.onnx._operators import recurrent
from onnx_graphs import assert_close, check, count, normal, runtime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
slow = pytest.mark.slow


def model_of(op, inputs, weights, **attributes):
    """`inputs` and `weights` are by name, and the node takes them in the standard's order."""
    order = ["x", "w", "r", "b", "lengths", "h", "c", "p", "ws", "wz", "rs", "rz"]
    names = [name if name in inputs or name in weights else "" for name in order]
    while not names[-1]:
        names.pop()
    outputs = ["y", "last", "cell"][: 3 if "LSTM" in op else 2]
    domain = "" if op in GATES else "com.microsoft"
    kind = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in inputs.items()}
    graph = helper.make_graph(
        [helper.make_node(op, names, outputs, domain=domain, **attributes)],
        "layer",
        [helper.make_tensor_value_info(n, kind[n], [None] * x.ndim) for n, x in inputs.items()],
        [helper.make_tensor_value_info(name, kind["x"], None) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def parts(op, direction="bidirectional", hidden=12, steps=5, batch=3, width=7):
    directions, rows = 1 + (direction == "bidirectional"), GATES[op] * hidden
    inputs = {"x": normal(steps, batch, width), "h": normal(directions, batch, hidden)}
    weights = {
        "w": normal(directions, rows, width, scale=width**-0.5),
        "r": normal(directions, rows, hidden, scale=0.7 * hidden**-0.5),
        "b": normal(directions, 2 * rows, scale=0.3),
    }
    if op == "LSTM":
        inputs["c"] = normal(directions, batch, hidden)
        weights["p"] = normal(directions, 3 * hidden, scale=0.3)
    return inputs, weights, {"direction": direction, "hidden_size": hidden}


@pytest.fixture
def path(request, monkeypatch):
    """Forces one of the ways to run the steps."""
    for name, value in {
        "split": {"_splits": lambda hidden, _: min(2 ** (hidden // 8).bit_length(), 32)},
        "whole": {"_splits": lambda *_: 1},
        "matmul": {"_MATMUL_BATCH": 1, "_MATMUL_WORK": 1},
    }[request.param].items():
        monkeypatch.setattr(recurrent, name, value)


CELLS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]


@pytest.mark.parametrize(
    ("op", "options", "path", "direction", "hidden"),
    [
        ("LSTM", {}, "split", "bidirectional", 12),
        pytest.param("GRU", {}, "matmul", "reverse", 5, marks=pytest.mark.long),
        pytest.param("RNN", {}, "whole", "forward", 5, marks=pytest.mark.long),
        *(
            pytest.param(*cell, path, *rest, marks=slow)
            for cell, path, rest in itertools.product(
                CELLS,
                ["split", "whole", "matmul"],
                [("forward", 1), ("reverse", 37), ("bidirectional", 72)],
            )
        ),
        pytest.param("LSTM", {}, "split", "forward", 512, marks=slow),
        pytest.param("GRU", {}, "split", "forward", 656, marks=slow),
    ],
    indirect=["path"],
)
def test_padded_steps_do_not_count(op, options, path, direction, hidden):
    inputs, weights, attributes = parts(op, direction, hidden)
    inputs["lengths"] = np.int32([5, 0, 2])
    model = model_of(op, inputs, weights, **attributes, **options)
    expected = runtime(model)(**inputs)
    inputs["x"][np.arange(5)[:, None] >= inputs["lengths"]] = np.nan
    assert_close(cm.onnx.load(model)(inputs), expected, 1e-5)


@slow
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"clip": 0.4, "linear_before_reset": 1}),
        ("RNN", {"clip": 0.4}),
        ("RNN", {"activations": ["Relu", "Softplus"]}),
        ("GRU", {"activations": ["HardSigmoid", "Elu", "Sigmoid", "LeakyRelu"]}),
        (
            "LSTM",
            {
                "activations": [
                    *("HardSigmoid", "Softsign", "Affine"),
                    *("Sigmoid", "ThresholdedRelu", "ScaledTanh"),
                ],
                "activation_alpha": [0.3, 0.5, 0.1, 1.5],
                "activation_beta": [0.4, 0.2, 0.7],
            },
        ),
    ],
)
def test_attributes(op, options):
    inputs, weights, attributes = parts(op)
    check(model_of(op, inputs, weights, **attributes, **options), **inputs)


@slow
@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout(op):
    inputs, weights, attributes = parts(op)
    right = runtime(model_of(op, inputs, weights, **attributes))(**inputs)
    right = {name: np.moveaxis(x, -2, 0) for name, x in right.items()}
    inputs = {name: x.swapaxes(0, 1) for name, x in inputs.items()}
    model = cm.onnx.load(model_of(op, inputs, weights, **attributes, layout=1))
    assert_close(pickle.loads(pickle.dumps(model))(inputs), right, 1e-5)


@slow
@pytest.mark.parametrize("path", ["split", "matmul"], indirect=True)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-13)])
def test_other_floats(dtype, tolerance, path):
    if dtype == np.float64 and "float64" not in cm.get_device().features:
        pytest.skip("the device has no float64")
    *arrays, attributes = parts("LSTM", "forward")
    inputs, weights = ({name: x.astype(dtype) for name, x in each.items()} for each in arrays)
    wide = [{name: x.astype(float) for name, x in each.items()} for each in (inputs, weights)]
    (right,) = ReferenceEvaluator(model_of("LSTM", *wide, **attributes)).run(["y"], wide[0])
    y = cm.onnx.load(model_of("LSTM", inputs, weights, **attributes))(inputs)["y"]
    assert_close({"y": y}, {"y": right.astype(dtype)}, tolerance)


@slow
@pytest.mark.parametrize("path", ["split", "whole"], indirect=True)
@pytest.mark.parametrize(("dtype", "columns"), [(np.int8, ()), (np.uint8, ()), (np.int8, (64,))])
def test_quantised_lstm(dtype, columns, path):
    inputs, weights, attributes = parts("LSTM", hidden=16, batch=1)
    zero = 0 if dtype == np.int8 else 70
    for name in "wr":
        # Larger levels saturate onnxruntime's sums on some processors.
        levels = np.clip(np.rint(weights[name].mT * 64), -63, 63)
        weights[name] = (levels + zero).astype(dtype)
        weights[name + "s"] = (1 + abs(normal(2, *columns))) / 128
        weights[name + "z"] = np.full((2, *columns), zero, dtype)
    check(model_of("DynamicQuantizeLSTM", inputs, weights, **attributes), **inputs)


@slow
def test_a_step_is_one_launch():
    inputs, weights, attributes = parts("LSTM", steps=40)
    kernels = check(model_of("LSTM", inputs, weights, **attributes), **inputs)
    assert count(kernels, "recurrent") == 40
    assert len(kernels) < 50


@slow
def test_a_sequence_longer_than_a_trace():
    inputs, weights, attributes = parts("LSTM", hidden=8, steps=100_000, batch=1)
    check(model_of("LSTM", inputs, weights, **attributes), **inputs)


@slow
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_no_steps_or_no_rows(steps, batch):
    inputs, weights, attributes = parts("GRU", steps=steps, batch=batch)
    outputs = cm.onnx.load(model_of("GRU", inputs, weights, **attributes))(inputs)
    assert outputs["y"].shape == (steps, 2, batch, 12)
    np.testing.assert_array_equal(outputs["last"], inputs["h"])


@slow
@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_pytorch_exports(name):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, file = getattr(torch.nn, name)(10, 32, 2, bidirectional=True), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "dynamo": False}
    with pytest.warns():
        torch.onnx.export(layer, (torch.zeros(4, 2, 10),), file, **options)
    x = normal(9, 2, 10)
    y = next(iter(cm.onnx.load(file.getvalue())(x=x).values()))
    assert_close({"y": y}, {"y": layer(torch.from_numpy(x))[0].detach().numpy()}, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["Tanh", "v; }"]}, "activation 'v; }'"),
        ({"activations": ["Tanh"] * 3}, "2 activations"),
        ({"direction": "up"}, "direction=up"),
        ({"clip": -1.0}, "clip"),
    ],
)
def test_bad_attributes_are_refused_at_load(options, message):
    inputs, weights, attributes = parts("RNN")
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(model_of("RNN", inputs, weights, **attributes | options))


@slow
def test_bad_inputs():
    inputs, weights, attributes = parts("RNN")
    inputs["lengths"] = np.int32([5, 1, 2])
    model = cm.onnx.load(model_of("RNN", inputs, weights, **attributes))
    with pytest.raises(ValueError, match="initial_h"):
        model(inputs | {"h": inputs["h"][:, :2]})
    for length in 6, -1:
        with pytest.raises(IndexError):
            model(inputs | {"lengths": np.int32([5, length, 2])})["y"].numpy()
