"""InferenceSession, against onnxruntime's."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import coopml as cm
from coopml.onnx import InferenceSession
from onnx_graphs import build, normal

TEXT = """(float[rows, 3] x, int64[?] ids, bool flag)
    => (float[rows, 3] y, int64[?] twice, float total, bool other, float[3, rows] turned) {
    y = Neg(x)  twice = Add(ids, ids)  total = ReduceMax <keepdims = 0> (x)  other = Not(flag)
    turned = Transpose(x) }"""
FEEDS = {"x": normal(2, 3), "ids": np.arange(4), "flag": np.array(True)}


def both(model):
    data = model.SerializeToString()
    return InferenceSession(data), onnxruntime.InferenceSession(data)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.writeable
        assert found.flags.c_contiguous
    else:
        assert found == expected


def assert_alike(model, feeds):
    ours, theirs = both(model)
    for method in "get_inputs", "get_outputs":
        found, expected = (
            [(x.name, x.type, x.shape) for x in getattr(each, method)()] for each in (ours, theirs)
        )
        assert found == expected
    assert_same(ours.run(None, feeds), theirs.run(None, feeds))


def test_tensors():
    assert_alike(build(TEXT), FEEDS)


@pytest.mark.parametrize("names", [[], ["total"], ("turned", "y", "twice")])
def test_outputs_are_picked_by_name(names):
    ours, theirs = both(build(TEXT))
    assert_same(ours.run(names, FEEDS, onnxruntime.RunOptions()), theirs.run(list(names), FEEDS))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [0, 100_000])
def test_empty_and_large_outputs(rows):
    assert_alike(build(TEXT), FEEDS | {"x": normal(rows, 3)})


@pytest.mark.parametrize(
    ("kind", "labels"), [("int64", "int64s = [4, 7, 5]"), ("string", 'strings = ["a", "b", "c"]')]
)
def test_maps_of_probabilities(kind, labels):
    text = f"""(float[rows, 3] x) => (seq(map({kind}, float)) y) {{
        y = ai.onnx.ml.ZipMap <classlabels_{labels}> (x) }}"""
    assert_alike(build(text), {"x": FEEDS["x"]})


def test_strings():
    text = "(string[2] x, int64[3] i) => (string[3] y) { y = Gather(x, i) }"
    assert_alike(build(text), {"x": np.array(["no", "yes"], object), "i": np.array([1, 0, 1])})


def test_sequences():
    text = "(seq(float[?]) s, float[?] x) => (seq(float[?]) y) { y = SequenceInsert(s, x) }"
    assert_alike(build(text), {"s": [normal(2), normal(3)], "x": normal(1)})


def test_metadata():
    model = build(TEXT)
    model.producer_name, model.domain, model.model_version = "someone", "org.example", 7
    model.doc_string, model.graph.doc_string = "Of the model.", "Of the graph."
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    found, expected = (session.get_modelmeta() for session in both(model))
    for name in dir(expected):
        assert name.startswith("_") or getattr(found, name) == getattr(expected, name), name


def test_constructor_takes_what_packages_pass(tmp_path):
    onnx.save(build(TEXT), path := tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = InferenceSession(path, options, providers, disabled_optimizers=["ConstantFolding"])
    assert session.get_session_options() is options
    assert session.get_providers() == list(session.get_provider_options())

    session = InferenceSession(str(path), dtype=cm.float16, device=cm.get_device())
    session = pickle.loads(pickle.dumps(session))
    assert session.model.dtype == cm.float16
    assert_same(session.run(output_names=["y"], input_feed=FEEDS), [-FEEDS["x"]])


def test_mistakes_are_named():
    session = InferenceSession(build(TEXT).SerializeToString())
    with pytest.raises(ValueError, match="no output 'z'"):
        session.run(["z"], FEEDS)
    with pytest.raises(TypeError, match="must be a list"):
        session.run("y", FEEDS)
    with pytest.raises(ValueError, match="'ids' is missing"):
        session.run(None, {"x": FEEDS["x"]})
