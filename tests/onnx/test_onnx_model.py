"""Loading ONNX files, calling models, and what goes wrong in either."""

import ast
import gc
import importlib
import itertools
import os
import pickle
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import coopml as cm
from coopml.onnx._model import _PICKLE_FORMAT
from coopml.onnx._values import NARROW
from onnx_graphs import assert_close, build, check, encoder, normal, runtime, tokens, weight
from processes import environment

ENCODER = encoder(1)
SCALED = (
    "(float[n, 3] x, int32[n, 1] k) => (float[n, 3] y) { f = Cast <to = 1> (k)  y = Mul(x, f) }"
)


@pytest.fixture(scope="module")
def model():
    return cm.onnx.load(ENCODER)


@pytest.fixture
def external(tmp_path):
    """The path of a model whose weights are in a file beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    copy = onnx.load_from_string(ENCODER.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    return path


def assert_is_the_encoder(loaded):
    inputs = tokens(3, 6)
    assert_close(loaded(inputs), runtime(ENCODER)(**inputs), 1e-5)


def test_a_path_bytes_and_a_proto_load_alike(tmp_path):
    data = ENCODER.SerializeToString()
    (path := tmp_path / "modèle.onnx").write_bytes(data)
    for source in path, str(path), data, memoryview(data), ENCODER:
        assert_is_the_encoder(cm.onnx.load(source))
    assert ENCODER.SerializeToString() == data


def test_a_model_describes_itself(model):
    assert model.inputs["ids"] == cm.onnx.Tensor(np.dtype(np.int64), ("batch", "tokens"))
    assert model.outputs["x1"].shape == ("batch", "tokens", 32)
    assert repr(model).startswith(
        "<Model (ids: int64[batch, tokens], mask: int64[batch, tokens]) -> "
        "(x1: float32[batch, tokens, 32]); 0.1"
    )


def test_a_model_of_many_inputs_fits_on_a_screen():
    kind = "float[batch_size, 3, past_sequence_length, 64]"
    inputs = ", ".join(f"{kind} past_key_values_{n}" for n in range(63))
    outputs = ", ".join(f"{kind} present_{n}" for n in range(61))
    nodes = " ".join(f"present_{n} = Neg(past_key_values_{n})" for n in range(61))
    text = repr(cm.onnx.load(build(f"({inputs}) => ({outputs}) {{ {nodes} }}")))
    assert len(text) < 800
    assert "and 59 more) -> (present_0: " in text


def test_metadata_and_types_are_onnxruntimes_and_survive_a_pickle():
    proto = build("""(float[n, 2] x, seq(int8[2]) s, optional(seq(double[2])) o, string[1] w)
        => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 5]> (x) }""")
    proto.graph.output[0].type.sequence_type.elem_type.map_type.value_type.tensor_type.ClearField(
        "shape"
    )
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "p", "d", "text", 3
    proto.metadata_props.add(key="rate", value="22050")
    model = pickle.loads(pickle.dumps(cm.onnx.load(proto)))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    assert model.metadata == {key: getattr(session.get_modelmeta(), key) for key in model.metadata}
    assert {name: x.type for name, x in (model.inputs | model.outputs).items()} == {
        x.name: x.type for x in session.get_inputs() + session.get_outputs()
    }


def test_strings_that_the_model_lacks_match_only_themselves():
    text = """(string[n] a, string[n] b) => (bool[n] known, bool[n] same, string[n] y) {
        known = Equal(a, word)  same = Equal(a, b)  y = Where(known, b, a) }"""
    model = cm.onnx.load(build(text, 19, word=np.array("cat", object)))
    outputs = model(a=["cat", "dög", "eel"], b=np.array(["ant", "dög", "fox"], object))
    assert [y.tolist() for y in outputs.values()] == [
        [True, False, False],
        [False, True, False],
        ["ant", "dög", "eel"],
    ]
    with pytest.raises(TypeError, match="'a' must be strings, not int"):
        model(a=[1], b=["cat"])


@pytest.mark.parametrize("narrow", NARROW, ids=str)
def test_narrow_dtypes_keep_every_value(narrow):
    bits = (ml_dtypes.iinfo if "int" in narrow.name else ml_dtypes.finfo)(narrow).bits
    x = np.arange(2**bits, dtype=np.uint8).view(narrow)
    proto = build("(float[n] x) => (float[n] y) { y = Identity(x) }", 25)
    for value in *proto.graph.input, *proto.graph.output:
        value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(narrow)
    proto.graph.ClearField("node")
    proto.graph.output[0].name = "x"
    np.testing.assert_array_equal(cm.onnx.load(proto)(x=x)["x"], x.astype(float))


def test_external_weights_load_from_any_directory_and_through_a_caches_links(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    assert_is_the_encoder(cm.onnx.load(external.name))
    (blobs := external.parents[1] / "blobs").mkdir()
    for number, path in enumerate(list(external.parent.iterdir())):
        path.rename(blobs / str(number))
        path.symlink_to(f"../blobs/{number}")
    monkeypatch.chdir(blobs)
    assert_is_the_encoder(cm.onnx.load(external))


@pytest.mark.parametrize("way", ["up", "absolute", "link"])
def test_external_weights_outside_the_folder_are_refused(external, way):
    outside = (external.parent / "weights.bin").rename(external.parents[1] / "weights.bin")
    location = {"up": "../weights.bin", "absolute": str(outside), "link": "link"}[way]
    (external.parent / "link").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    for tensor in proto.graph.initializer:
        for entry in tensor.external_data:
            entry.value = location if entry.key == "location" else entry.value
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(ValueError, match="outside the folder"):
        cm.onnx.load(external)


def test_external_weights_that_are_short_missing_or_unreachable(external):
    with pytest.raises(ValueError, match=r"'weights\.bin': load it by its path"):
        cm.onnx.load(external.read_bytes())
    os.truncate(weights := external.with_name("weights.bin"), 5000)
    with pytest.raises(ValueError, match=r"weights\.bin is truncated"):
        cm.onnx.load(external)
    weights.unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        cm.onnx.load(external)


@pytest.mark.parametrize("field", ["offset", "length"])
@pytest.mark.parametrize("value", ["-4", "four"])
def test_external_weights_with_a_bad_place(external, field, value):
    proto = onnx.load(external, load_external_data=False)
    proto.graph.initializer[0].external_data.add(key=field, value=value)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(ValueError, match="'words' is damaged"):
        cm.onnx.load(external)


def test_a_file_with_a_flipped_bit_loads_or_is_a_value_error():
    text = "(float[n, 2] x) => (float[n, 2] y) { a = Add(x, b)  y = Cast <to = 1> (a) }"
    data, refused = build(text, b=normal(2)).SerializeToString(), 0
    for place, bit in itertools.product(range(len(data)), (1, 32, 128)):
        altered = bytearray(data)
        altered[place] ^= bit
        try:
            cm.onnx.load(altered)
        except ValueError:
            refused += 1
    assert refused > len(data)


def test_a_file_cut_anywhere_is_refused():
    text = "(float[n, 2] x) => (float[n, 2] y) { a = MatMul(x, w)  y = ai.onnx.ml.Normalizer(a) }"
    model = build(text, w=weight(2, 2))
    del model.opset_import[2:]  # A file is whole without the opsets that it does not use.
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="truncated"):
            cm.onnx.load(data[:length])


def test_bad_arguments_and_graphs(tmp_path):
    with pytest.raises(FileNotFoundError):
        cm.onnx.load(tmp_path / "none.onnx")
    with pytest.raises(ValueError, match="not an ONNX model"):
        cm.onnx.load(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(TypeError, match="not int"):
        cm.onnx.load(3)
    with pytest.raises(ValueError, match="dtype must be"):
        cm.onnx.load(ENCODER, cm.int8)
    with pytest.raises(ValueError, match="needs 'z', which nothing gives"):
        cm.onnx.load(build("(float[2] x) => (float[2] y) { y = Add(x, z) }"))
    with pytest.raises(ValueError, match="not valid: Add"):
        cm.onnx.load(build("(float[2] x) => (float[2] y) { y = Add(x) }"))


def test_one_error_names_all_that_is_unsupported():
    text = """(float[2, 2] x, bool c) => (float y) {
        a = Guess(x)  b = Guess(x)  d = com.example.Relu(x)  e = Cast <to = 14> (x)
        f = Relu <up = 1> (x)  g = Resize <mode = "area"> (x, , x)
        y = If(c) <
            then_branch = t () => (float r) { r = linear(x) },
            else_branch = e () => (float r) { r = ScatterND <reduction = "or"> (x, x, x) }> }"""
    with pytest.raises(ValueError, match="does not support") as caught:
        cm.onnx.load(build(text))
    listing, _, advice = str(caught.value).partition(": ")[2].partition(". ")
    assert "coopml.onnx.register_operator" in advice
    assert listing.split("; ") == [
        "Guess (2 times)",
        "Relu with the attribute up",
        "Resize with mode=area",
        "ScatterND with reduction=or",
        "com.example.Relu",
        "linear",
        "the dtype COMPLEX64",
    ]
    with pytest.raises(ValueError, match="Clip of opset 5"):
        cm.onnx.load(build("(float[2] x) => (float[2] y) { y = Clip(x) }", 5))


def test_nodes_may_be_out_of_order_but_not_in_a_circle():
    text = "(float[3] x) => (float[3] y) {{ y = Neg(a)  a = Abs({}) }}"
    check(build(text.format("x")), x=normal(3))
    with pytest.raises(ValueError, match="cycle"):
        cm.onnx.load(build(text.format("y")))


def test_tensors_of_pytorch_are_taken():
    torch = pytest.importorskip("torch")
    x, k = torch.ones(2, 3, dtype=torch.bfloat16), torch.tensor([[2], [3]])
    assert cm.onnx.load(build(SCALED))(x=x, k=k)["y"].tolist() == [[2] * 3, [3] * 3]


def branches(taken, other, outputs="y", condition="c"):
    return f"""If({condition}) <then_branch = t () => ({outputs}) {{ {taken} }},
        else_branch = e () => ({outputs}) {{ {other} }}>"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y, z = " + branches("y = Neg(x)  z = Abs(y)", "z = Exp(x)  y = Neg(z)", "y, z"),
        f"z = {branches('a = Cast <to = 6> (x)  y = Cast <to = 1> (a)', 'y = Neg(x)')}  "
        "a = Exp(z)  y = Neg(a)",
        "y = Neg(a)  z = Abs(y)  a = " + branches("y = Exp(b)", "y = Abs(b)") + "  b = Neg(x)",
        "z = Neg(y)  y = " + branches(f"y = {branches('y = Neg(x)', 'y = Abs(x)')}", "y = Exp(x)"),
    ],
)
def test_a_branch_has_names_of_its_own(nodes):
    model = build(f"(float[3] x, bool c) => (float[3] y, float[3] z) {{ {nodes} }}")
    for c in True, False:
        check(model, x=normal(3), c=np.array(c))


def with_functions(nodes, *functions, opsets='"": 18'):
    head = f'<domain: "own", opset_import: [{opsets}, "own": 1]>'
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18, "own": 1]>
        main (float[3] x, bool c) => (float[3] y) {{ {nodes} }}
        {" ".join(head + function for function in functions)}""")


LEAKY = "F <a: float = 0.5> (p) => (q) { q = LeakyRelu <alpha: float = @a> (p) }"
PASSING = "G <b> (p) => (q) { q = own.F <a: float = @b> (p) }"
BRANCHING = branches("x = Neg(p)  y = Add(x, x)", "y = Abs(p)", condition="k")


@pytest.mark.parametrize(
    "model",
    [
        with_functions("y = own.F(x)", LEAKY),
        with_functions("t = own.G(x)  y = own.G <b = 0.25> (t)", LEAKY, PASSING),
        with_functions("y = own.F(x)", LEAKY.replace(": float = 0.5", "")),
        with_functions("y = own.F(x)", "F (y, low) => (x) { c = Clip(y, low)  x = Exp(c) }"),
        with_functions(
            "t = own.F(x, c)  y = own.F(t, c)", f"F (p, k) => (q) {{ q = {BRANCHING} }}"
        ),
        with_functions(
            "y = own.F(x)",
            "F (p) => (q) { a = Neg(p)  q = ai.onnx.ml.Binarizer(a) }",
            opsets='"": 13, "ai.onnx.ml": 1',
        ),
    ],
)
def test_functions_have_their_own_names_defaults_and_opsets(model):
    check(model, x=np.float32([1, -2, 3]), c=np.array(True))


def test_a_function_sees_no_outer_name_and_no_other_version_of_an_operator():
    with pytest.raises(ValueError, match="needs 'x', which nothing gives"):
        cm.onnx.load(with_functions("y = own.F(x)", "F (p) => (q) { q = Add(p, x) }"))
    old = with_functions("y = own.F(x)", "F (p) => (q) { q = Softmax(p) }", opsets='"": 12')
    with pytest.raises(ValueError, match="opset 12, where Softmax is different"):
        cm.onnx.load(old)


def test_an_onnx_older_than_the_extra_asks_for_is_refused(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    (requirement,) = project["project"]["optional-dependencies"]["onnx"]
    major, minor = map(int, requirement.removeprefix("onnx>=").split("."))
    monkeypatch.setattr(onnx, "__version__", f"{major}.{minor - 1}.9")
    with pytest.raises(ImportError, match=f'--upgrade "{requirement}"'):
        importlib.reload(cm.onnx)
    monkeypatch.setattr(onnx, "__version__", f"{major}.{minor}.0rc1")
    importlib.reload(cm.onnx)


def test_inputs_are_taken_as_users_have_them():
    model, x = cm.onnx.load(build(SCALED)), np.arange(6.0).reshape(2, 3)
    given = (
        x,
        x.astype(">f4"),
        np.asfortranarray(x),
        x.astype(int).tolist(),
        cm.asarray(x, cm.float16),
    )
    for each, k in zip(
        given, ([[2], [2]], np.full((2, 1), 2, "u1"), cm.full((2, 1), 2)) * 2, strict=False
    ):
        assert_close(model({"x": each}, k=k), {"y": 2 * x.astype(np.float32)}, 0)
    assert model(x=np.empty((0, 3)), k=np.empty((0, 1), int))["y"].shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"X": 0, "k": 0}, ValueError, "inputs are x, k: 'X' is not one of them; 'x' is missing"),
        (
            {"x": np.ones((2, 4))},
            ValueError,
            r"'x' must be float32\[n, 3\], but has shape \(2, 4\)",
        ),
        ({"x": np.ones(3)}, ValueError, r"'x' must be float32\[n, 3\], but has shape \(3,\)"),
        ({"x": np.ones((2, 3), "u1")}, TypeError, "'x' must be float32, not uint8"),
        ({"x": "text"}, TypeError, "'x' must be float32"),
        ({"x": [[1], [2, 3]]}, ValueError, "'x' is not an array"),
        ({"k": np.ones((2, 1))}, TypeError, "'k' must be int32, not float64"),
        ({"k": [[2**40], [1]]}, ValueError, "'k' must be int32, and has values that do not fit"),
        (
            {"k": [[1]] * 5},
            ValueError,
            r"Mul node 'y' cannot take float32\[2, 3\], float32\[5, 1\]",
        ),
    ],
)
def test_wrong_inputs_are_named(inputs, error, message):
    good = {} if "X" in inputs else {"x": np.ones((2, 3)), "k": [[1], [2]]}
    with pytest.raises(error, match=message):
        cm.onnx.load(build(SCALED))(good | inputs)


def test_inputs_need_names(model):
    with pytest.raises(TypeError, match="by name"):
        model(np.ones((1, 2)))


@pytest.mark.parametrize(
    "place", [np.asarray, pytest.param(cm.asarray, marks=pytest.mark.needs("int64"))]
)
def test_token_ids_are_checked(model, place):
    inputs = tokens(3, 6)
    for bad in 600, -601, 2**40:
        inputs["ids"][1, 2] = bad
        with pytest.raises(IndexError, match=f"'ids' holds {bad}, but .* 600 entries"):
            model(ids=place(inputs["ids"]), mask=inputs["mask"])
    inputs["ids"][1, 2] = -1
    outputs = model(ids=place(inputs["ids"]), mask=inputs["mask"])
    assert_close(outputs, runtime(ENCODER)(**inputs), 1e-5)


def test_a_sequence_longer_than_the_positions_is_an_error(model):
    with pytest.raises(
        ValueError, match=r"Add node .* float32\[1, 201, 32\], float32\[1, 200, 32\]"
    ):
        model(tokens(1, 201))


def test_new_lengths_compile_nothing(model):
    for length in 33, 34, 36, 40, 48:
        model(tokens(2, length))
    with cm.profile() as profile:
        for length in 35, 37, 38, 44, 47:
            inputs = tokens(2, length)
            assert_close(model(inputs), runtime(ENCODER)(**inputs), 1e-5)
    assert profile.compiled == 0


def test_outputs_share_no_memory_with_weights_or_inputs():
    text = "(float[9] x) => (float[9] a, float[9] b) { a = Identity(x)  b = Identity(w) }"
    model, x = cm.onnx.load(build(text, w=np.ones(9, np.float32))), cm.ones(9, cm.float32)
    for output in model(x=x).values():
        output[...] = 7
    assert [output.tolist() for output in model(x=x).values()] == [[1] * 9] * 2


def test_two_names_for_a_networks_result_share_no_memory():
    text = """(float[n, 4] x) => (float[n, 4] y, float[n, 4] z) {
        a = MatMul(x, w)  y = MatMul(a, w)  z = Identity(y) }"""
    y, z = cm.onnx.load(build(text, w=np.eye(4, dtype=np.float32)))(x=np.ones((1, 4))).values()
    y[...] = 7
    assert z.tolist() == [[1] * 4]


def test_dropping_a_model_frees_its_weights():
    gc.collect()
    gc.disable()
    try:
        before = cm.get_device().memory().in_use
        cm.onnx.load(ENCODER)(tokens(3, 6))
        assert cm.get_device().memory().in_use - before < 10_000
    finally:
        gc.enable()


class TestValuesThatDecideShapes:
    def test_a_small_input_is_part_of_the_signature(self):
        text = (
            "(float[6] x, int64[2] shape) => (float[a, b] y) { r = Reshape(x, shape)  y = Neg(r) }"
        )
        model = cm.onnx.load(build(text))
        for shape in [2, 3], cm.asarray([3, 2]), [2, 3]:
            y = model(x=np.ones(6), shape=shape)["y"]
            assert y.tolist() == np.full(np.asarray(shape), -1).tolist()
        assert len(model._runner._stages) == 1

    def test_a_shape_may_follow_from_nonzero(self):
        text = """(float[n] x) => (float[m] y, float[n] a) {
            a = Relu(x)  i = NonZero(a)  g = Gather(x, i)  s = Shape <start = 1> (g)
            y = Reshape <allowzero = 1> (g, s) }"""
        for x in normal(9), normal(9), -np.ones(9, np.float32):
            check(build(text), x=x)

    @pytest.mark.parametrize("dtype", [None, cm.float16])
    @pytest.mark.parametrize(
        "test", ["c = Identity(flag)", "m = ReduceMax <keepdims = 0> (x)  c = Less(m, zero)"]
    )
    def test_only_the_branch_that_is_taken_runs(self, test, dtype):
        text = f"""(float[1, 8, n] x, bool flag) => (float[1, 8, m] y) {{ {test}
            y = If(c) <
                then_branch = a () => (float[1, 8, m] r) {{ r = Conv(x, w) }},
                else_branch = b () => (float[1, 8, m] r) {{ r = If(yes) <
                    then_branch = c () => (float[1, 8, m] t) {{ t = Reshape(x, pair) }},
                    else_branch = d () => (float[1, 8, m] t) {{ t = Reshape(w, pair) }}> }}> }}"""
        model = build(text, w=normal(8, 8, 3), pair=[1, 8, 2], yes=True, zero=0.0)
        check(model, dtype, x=-1 - normal(1, 8, 5) ** 2, flag=np.array(True))
        check(model, dtype, x=1 + normal(1, 8, 2) ** 2, flag=np.array(False))


def test_a_model_runs_inside_a_callers_jit(model):
    inputs = tokens(3, 6)
    first = cm.jit(lambda ids, mask: model(ids=ids, mask=mask)["x1"][:, 0])(
        *map(np.int32, inputs.values())
    )
    assert_close({"y": first}, {"y": runtime(ENCODER)(**inputs)["x1"][:, 0]}, 1e-5)


def test_threads_share_a_model():
    model, right = cm.onnx.load(ENCODER), runtime(ENCODER)
    batches = [tokens(3, 6) if i % 2 else tokens(2, 33 + i % 3) for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        for inputs, outputs in zip(batches, pool.map(model, batches), strict=True):
            assert_close(outputs, right(**inputs), 1e-5)


@pytest.mark.long
def test_a_pickle_needs_no_files_and_runs_on_a_device_without_int64(external, tmp_path):
    inputs = tokens(3, 6)
    data = pickle.dumps((cm.onnx.load(external), inputs))
    assert b"coopml.onnx._" not in data
    for path in list(external.parent.iterdir()):
        path.unlink()
    script = """if True:
        import pickle, sys
        model, inputs = pickle.load(sys.stdin.buffer)
        assert "int64" not in model.device.features
        pickle.dump({name: y.numpy() for name, y in model(inputs).items()}, sys.stdout.buffer)"""
    settings = environment(_COOPML_DEBUG="no_int64=1,no_float64=1")
    done = subprocess.run(
        [sys.executable, "-c", script], input=data, env=settings, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert_close(pickle.loads(done.stdout), runtime(ENCODER)(**inputs), 1e-5)


@pytest.mark.needs("int64")
@pytest.mark.parametrize("version", range(1, _PICKLE_FORMAT + 1))
def test_stored_pickles_give_what_they_gave(version):
    """The files are never written again. They hold the kinds of node that each format added."""
    path = Path(__file__).parents[1] / "data" / f"onnx-v{version}.pickle"
    for model, inputs, outputs in pickle.loads(path.read_bytes()):
        assert_close(model(inputs), outputs, 1e-5 if model.dtype is None else 4e-3)


def test_a_pickle_from_a_later_release_says_so(model):
    with pytest.raises(ValueError, match="later release"):
        cm.onnx.Model.__new__(cm.onnx.Model).__setstate__(model.__getstate__() | {"format": 99})


def test_the_loader_uses_only_the_public_api():
    package = Path(cm.onnx.__file__).parent
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= len(path.relative_to(package).parts), path
                assert not (node.module or "").startswith("coopml"), path
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "cm":
                assert not node.attr.startswith("_"), path


def test_an_axis_beyond_int32_names_its_node():
    model = build(f"(float[n] x) => (float[m] y) {{ y = Concat <axis = {2**40}> (x, x) }}")
    with pytest.raises(ValueError, match="Concat node 'y'"):
        cm.onnx.load(model)(x=[1])


def test_a_constant_without_a_value_is_named():
    with pytest.raises(ValueError, match=r"Constant .* needs one value"):
        cm.onnx.load(build("() => (float y) { y = Constant() }"))
