"""The operators of the domain com.microsoft, against onnxruntime."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import coopml as cm
from onnx_graphs import assert_close, build, check, count, normal, runtime, weight

slow = pytest.mark.slow


def single(op, inputs, outputs="y", constants=(), **attributes):
    """A model of one node, and its feeds. Inputs that are None are left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    fixed = {names[i]: given.pop(names[i]) for i in constants}
    outputs = outputs.split(",")
    model = build("() => () {}", **fixed)
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    model.graph.node.append(helper.make_node(op, names, outputs, domain=domain, **attributes))
    model.graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    )
    model.graph.output.extend(
        helper.make_tensor_value_info(name, 6 if name == "lengths" else 1, None)
        for name in outputs
        if name
    )
    return model, given


def compare(*arguments, dtype=None, **options):
    model, feeds = single(*arguments, **options)
    return check(model, dtype, **feeds)


def ints(*values):
    return np.array(values, np.int32)


def tables(positions, pairs):
    angles = normal(positions, pairs, scale=3)
    return np.cos(angles), np.sin(angles)


X, ROW = normal(2, 5, 32), normal(32)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("FastGelu", [X, ROW], {}),
        ("SkipLayerNormalization", [X, X[::-1], ROW, -ROW, ROW], {"outputs": "y,,,sum"}),
        pytest.param("FastGelu", [X], {}, marks=slow),
        pytest.param("Gelu", [X], {}, marks=slow),
        pytest.param("BiasGelu", [X, ROW], {}, marks=slow),
        pytest.param("QuickGelu", [X], {}, marks=slow),
        pytest.param("QuickGelu", [X], {"alpha": 1.0}, marks=slow),
        pytest.param("SkipLayerNormalization", [X, X[0], ROW], {"epsilon": 0.1}, marks=slow),
        pytest.param("SimplifiedLayerNormalization", [X, ROW], {"epsilon": 0.1}, marks=slow),
        pytest.param(
            "SkipSimplifiedLayerNormalization",
            [X, X[::-1], ROW, -ROW],
            {"outputs": "y,,,sum"},
            marks=slow,
        ),
    ],
)
def test_norms_and_gelus(op, inputs, options):
    compare(op, inputs, **options)


@slow
@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = "transA", "transB", "transBatchA", "transBatchB"
    options = {name: flags >> i & 1 for i, name in enumerate(names)}
    a, b = normal(2, 3, 4, 5), normal(2, 3, 5, 6)
    a, b = (x.mT if options[name] else x for x, name in ((a, "transA"), (b, "transB")))
    a, b = (np.moveaxis(x, -2, 0) if options[n] else x for x, n in ((a, names[2]), (b, names[3])))
    compare("FusedMatMul", [a, b], alpha=0.3, **options)


def test_fused_matmul_with_a_weight_is_one_layer():
    assert len(compare("FusedMatMul", [X, weight(7, 32)], constants=[1], transB=1, alpha=2.0)) == 1


@slow
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}),
        ("Tanh", {}),
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}),
        ("Clip", {"min": -0.5, "max": 1.0}),
    ],
)
def test_fused_activations(activation, parameters):
    inputs = [normal(2, 4, 6, 6), normal(8, 4, 3, 3, scale=0.2), normal(8), normal(2, 8, 3, 3)]
    options = {"activation_params": [*parameters.values()]} if parameters else {}
    options |= {"activation": activation, "pads": [1] * 4, "strides": [2, 2]}
    compare("FusedConv", inputs, constants=[1, 2], **options)
    if activation != "Clip":
        options = {f"activation_{name}": x for name, x in parameters.items()}
        inputs = [X[0], weight(7, 32), normal(7)]
        compare("FusedGemm", inputs, constants=[1, 2], activation=activation, transB=1, **options)


@slow
@pytest.mark.parametrize("given", ["", "segments mask", "positions mask"])
def test_embedding(given):
    ids, mask = ints([3, 1, 4], [1, 5, 9]), ints([1, 1, 1], [1, 1, 0])
    segment_ids, segments = (ids % 2, normal(2, 32)) if "segments" in given else (None, None)
    inputs = [ids, segment_ids, normal(10, 32), normal(6, 32), segments, ROW, -ROW]
    inputs += [mask if given else None, ids[:1] if "positions" in given else None]
    compare("EmbedLayerNormalization", inputs, "y,lengths,sum", [2, 3, 5, 6])


def masks(keys):
    return {
        "none": None,
        "ends": ints(keys, keys - 2),
        "ends and starts": ints(keys, keys - 1, 0, 0),
        "keys": (np.arange(keys) != [[1], [3]]).astype(np.int32),
        "pairs": (np.arange(10 * keys).reshape(2, 5, keys) % keys != 2).astype(np.int32),
    }


@slow
@pytest.mark.parametrize("mask", masks(5))
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (3, 0), (3, 1)])
@pytest.mark.parametrize("dtype", [None, cm.float16])
def test_attention(mask, past, causal, dtype):
    inputs = [X, weight(32, 96), normal(96), masks(5 + past)[mask]]
    inputs += [normal(2, 2, 2, past, 16), None] if past else [None, normal(1, 2, 5, 5)]
    options = {"num_heads": 2, "unidirectional": causal, "dtype": dtype}
    kernels = compare("Attention", inputs, "y,present" if past else "y", [1, 2], **options)
    assert count(kernels, "attention") == 1


@slow
def test_attention_with_wider_values_and_a_start():
    inputs = [X, weight(32, 80), normal(80), ints(5, 4, 1, 2)]
    compare("Attention", inputs, num_heads=2, qkv_hidden_sizes=[16, 16, 48], scale=0.3)


@slow
@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize(("past", "causal"), [(0, 0), (0, 1), (3, 0), (3, 1)])
def test_multi_head_attention(mask, past, causal):
    inputs = [X, normal(2, 5, 32), normal(2, 5, 32), normal(96), masks(5 + past)[mask], None]
    inputs += [normal(2, 2, past, 16) for _ in "kv" if past]
    outputs = "y,keys,values" if past else "y"
    compare("MultiHeadAttention", inputs, outputs, num_heads=2, unidirectional=causal)


@slow
@pytest.mark.parametrize("shapes", [[(2, 7, 32), (2, 7, 48)], [(2, 2, 7, 16)] * 2])
def test_cross_attention(shapes):
    k, v = (normal(*shape) for shape in shapes)
    bias = normal(112 if v.ndim == 3 else 96)
    compare("MultiHeadAttention", [X, k, v, bias, None, normal(2, 1, 5, 7)], num_heads=2)


@slow
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([3]), np.arange(10).reshape(2, 5)[::-1]])
@pytest.mark.parametrize(
    ("shape", "pairs", "options"),
    [
        ((2, 5, 32), 8, {}),
        ((2, 3, 5, 16), 8, {}),
        ((2, 5, 32), 4, {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, pairs, options, positions, interleaved):
    inputs = [normal(*shape), positions, *tables(12, pairs)]
    compare("RotaryEmbedding", inputs, constants=[2, 3], interleaved=interleaved, **options)


def grouped(lengths, tokens, past, packed=True, pairs=16, bias=None, **options):
    """GroupQueryAttention with four heads of 32 that share two, and its feeds."""
    batch = len(lengths)
    inputs = [normal(batch, tokens, 256), None, None]
    inputs = inputs if packed else [normal(batch, tokens, n) for n in (128, 64, 64)]
    inputs += [None if past is None else normal(batch, 2, past, 32) for _ in "kv"]
    inputs += [ints(*lengths) - 1, np.array(max(lengths), np.int32)]
    inputs += [*(tables(20, pairs) if pairs else [None, None]), None, bias]
    options |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(pairs > 0)}
    return single("GroupQueryAttention", inputs, "y,keys,values", **options)


@slow
@pytest.mark.parametrize(
    ("lengths", "tokens", "past"),
    [([5, 5], 5, 0), ([5], 5, None), ([7, 4], 1, 6), ([7, 4], 1, 12), ([9], 3, 6), ([9], 3, 16)],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": False, "pairs": 0, "scale": 0.4},
        {"pairs": 8, "rotary_interleaved": 1},
        {"pairs": 8, "local_window_size": 3},
        {"softcap": 2.0},
        {"bias": True},
    ],
    ids=str,
)
def test_group_query_attention(lengths, tokens, past, options):
    if "bias" in options:
        options = {"bias": normal(len(lengths), 1, tokens, max(lengths))}
    model, feeds = grouped(lengths, tokens, past, **options)
    check(model, **feeds)


def test_a_cache_may_hold_anything_beyond_its_length():
    model, feeds = grouped([7, 4], 1, 12)
    expected = runtime(model)(**feeds)
    for name in "x3", "x4":
        feeds[name][0, :, 6:] = feeds[name][1, :, 3:] = np.nan
    loaded = pickle.loads(pickle.dumps(cm.onnx.load(model)))
    assert_close(loaded(feeds), expected, 1e-5)


@slow
def test_a_first_prompt_may_be_padded():
    model, feeds = grouped([5, 3], 5, 0)
    found, expected = cm.onnx.load(model)(feeds)["y"].numpy(), runtime(model)(**feeds)["y"]
    found[1, 3:] = expected[1, 3:] = 0
    assert_close({"y": found}, {"y": expected}, 1e-5)


@slow
def test_the_defaults_that_onnxruntime_writes_as_it_saves_are_understood(tmp_path):
    codes = np.arange(64, dtype=np.uint8).reshape(4, 1, 16)
    inputs = [normal(2, 32), codes, normal(4)]
    product = single("MatMulNBits", inputs, constants=(1, 2), K=32, N=4, bits=4, block_size=32)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    for model, feeds in product, grouped([7], 1, 6):
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        check(onnx.load(options.optimized_model_filepath), **feeds)


@slow
@pytest.mark.parametrize("last", [-1, 7, 2**31 - 1])
def test_a_length_beyond_the_cache_is_an_error(last):
    model, feeds = grouped([7], 1, 6)
    with pytest.raises(ValueError, match="length"):
        cm.onnx.load(model)(feeds | {"x5": ints(last)})["y"].numpy()


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Attention", [X, X], {"num_heads": 2, "do_rotary": 1}, "Attention with do_rotary=1"),
        ("MultiHeadAttention", [X], {"num_heads": 2}, "MultiHeadAttention with packed keys"),
        ("SkipLayerNormalization", [X, X, ROW], {"outputs": "y,mean"}, "with its output 1"),
        ("FusedGemm", [X, X], {"activation": "ScaledTanh"}, "activation=ScaledTanh"),
        ("FusedConv", [X, X], {"unheard_of": 1}, "unheard_of"),
        ("GroupQueryAttention", [X] * 12, {"num_heads": 2, "kv_num_heads": 1}, "head_sink"),
        ("GroupQueryAttention", [X] * 7, {"k_quant_type": "PER_TENSOR"}, "k_quant_type=PER_TENSOR"),
        ("GroupQueryAttention", [X] * 7, {"sliding_window_cache": 1}, "sliding_window_cache=1"),
        ("MatMulNBits", [X] * 3, {"weight_prepacked": 1}, "weight_prepacked=1"),
        ("BiasGelu", [X, None], {}, "not valid"),
        ("Gelu", [None], {}, "not valid"),
    ],
)
def test_what_is_not_supported_is_refused_at_load(op, inputs, options, message):
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(single(op, inputs, **options)[0])
