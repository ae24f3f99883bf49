"""Hand-made nodes of ai.onnx.ml against onnxruntime: what converters seldom write, and damage."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import coopml as cm
import coopml.onnx
from onnx_graphs import assert_close, runtime

MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
EDGES = np.float32([-np.inf, -1, -1e-45, -0.0, 0, 1e-45, 0.1, 1, 2, np.inf, np.nan])
slow = pytest.mark.slow


def model_of(op, x, result=np.float32, **attributes):
    def declared(name, dtype, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    outputs = [declared("y", np.dtype(result))]
    if "Classifier" in op:
        outputs.insert(0, declared("label", np.dtype(np.int64)))
    for name, value in attributes.items():
        is_tensor = name.endswith("tensor") or (op == "TreeEnsemble" and name in TENSORS)
        attributes[name] = numpy_helper.from_array(value) if is_tensor else np.array(value).tolist()
    node = helper.make_node(op, ["x"], [y.name for y in outputs], domain="ai.onnx.ml", **attributes)
    graph = helper.make_graph([node], "ml", [declared("x", x.dtype, [None] * x.ndim)], outputs)
    version = 5 if op in ("TreeEnsemble", "LabelEncoder") else 3
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


TENSORS = "nodes_modes", "nodes_splits", "leaf_weights", "membership_values"


def compare(op, x, result=np.float32, tolerance=1e-5, **attributes):
    if x.dtype == np.float64 and "float64" not in cm.get_device().features:
        pytest.skip("the device has no float64")
    model = model_of(op, x, result, **attributes)
    outputs, expected = cm.onnx.load(model)(x=x), runtime(model)(x=x)
    if result is object:
        assert outputs["y"].tolist() == expected["y"].tolist()
    elif "int64" in cm.get_device().features:
        assert_close(outputs, expected, tolerance)
    else:
        outputs = {name: np.asarray(y, expected[name].dtype) for name, y in outputs.items()}
        assert_close(outputs, expected, tolerance)


def full_trees(trees=7, depth=3, features=4, targets=1, prefix="target"):
    rng, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    leaf = node >= size // 2
    return {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(leaf, "LEAF", rng.choice(MODES, len(node))),
        "nodes_featureids": rng.integers(0, features, len(node)),
        "nodes_values": rng.choice(EDGES, len(node)),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(node)),
        "nodes_truenodeids": np.where(leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * node + 2),
        f"{prefix}_treeids": tree[leaf],
        f"{prefix}_nodeids": node[leaf],
        f"{prefix}_ids": rng.integers(0, targets, leaf.sum()),
        f"{prefix}_weights": rng.normal(size=leaf.sum()),
    }


def edges(rows=300, features=4):
    return np.random.default_rng(1).choice(EDGES, (rows, features))


@pytest.mark.parametrize(
    ("targets", "aggregate", "transform"),
    [
        (1, "SUM", "NONE"),
        pytest.param(1, "MAX", "NONE", marks=slow),
        pytest.param(2, "AVERAGE", "LOGISTIC", marks=slow),
        pytest.param(5, "MIN", "SOFTMAX", marks=slow),
        pytest.param(5, "SUM", "SOFTMAX_ZERO", marks=slow),
        pytest.param(40, "MAX", "NONE", marks=slow),
        pytest.param(40, "SUM", "NONE", marks=slow),
    ],
)
def test_every_mode_at_every_edge(targets, aggregate, transform):
    options = {"aggregate_function": aggregate, "post_transform": transform, "n_targets": targets}
    if targets <= 2:  # onnxruntime drops the base value of a target that a row does not score.
        options["base_values"] = np.linspace(1, 2, targets)
    compare("TreeEnsembleRegressor", edges(), **full_trees(31, targets=targets), **options)


@slow
@pytest.mark.parametrize("rows", [0, 1, 20_000])
def test_any_number_of_rows(rows):
    compare("TreeEnsembleRegressor", edges(rows), **full_trees(31), n_targets=1)


@slow
def test_nodes_too_wide_for_two_words():
    trees = full_trees(2, 10, features=2**19)
    compare("TreeEnsembleRegressor", edges(9, 2**19), **trees, n_targets=1)


@slow
def test_branches_may_share_a_child():
    trees = full_trees()
    trees["nodes_truenodeids"][::15], trees["nodes_falsenodeids"][::15] = 4, 1
    compare("TreeEnsembleRegressor", edges(), **trees, n_targets=1)


@slow
def test_probit():
    trees = full_trees() | {"target_weights": np.linspace(0.001, 0.1, 56)}
    compare("TreeEnsembleRegressor", edges(), **trees, n_targets=1, post_transform="PROBIT")


@slow
@pytest.mark.parametrize("as_tensor", [False, True])
def test_doubles_are_compared_as_doubles(as_tensor):
    trees, near = full_trees(), np.array([0.1, np.float32(0.1), 1, 1 + 1e-15, 1 - 1e-15, 1e300])
    if as_tensor:
        trees["nodes_values_as_tensor"] = np.resize(near, len(trees.pop("nodes_values")))
    x = np.random.default_rng(2).choice(near, (300, 4))
    compare("TreeEnsembleRegressor", x, **trees, n_targets=1)


@slow
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("signed", [False, True])
def test_two_classes_with_one_score(transform, column, signed):
    trees = full_trees(prefix="class")
    trees["class_ids"] += column
    trees["class_weights"] = trees["class_weights"] if signed else abs(trees["class_weights"]) / 11
    options = {"classlabels_int64s": [5, 9], "post_transform": transform}
    compare("TreeEnsembleClassifier", edges(), **trees, **options)


def ensemble(dtype=np.float32):
    """Two trees that test sets."""
    return {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_modes": np.uint8([0, 6, 3, 6]),
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_splits": np.array([0.1, 0, 1, 0], dtype),
        "nodes_missing_value_tracks_true": [0, 1, 0, 0],
        "nodes_truenodeids": [1, 0, 1, 3],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 2, 2, 4],
        "nodes_falseleafs": [0, 1, 1, 1],
        "membership_values": np.array([1, 2, np.nan, 0, 3, 2, np.nan], dtype),
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": np.array([0.1, 0.2, 0.4, 0.8, 1.6], dtype),
    }


@slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sets(dtype):
    x = np.random.default_rng(3).choice([-1, 0, 1, 2, 3, np.nan], (300, 4)).astype(dtype)
    compare("TreeEnsemble", x, dtype, 4 * np.finfo(dtype).eps, **ensemble(dtype))


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("nodes_truenodeids", 1, 0, "cycle"),
        ("nodes_falsenodeids", 2, 2, "cycle"),
        ("nodes_truenodeids", 1, 15, "tree 0 has no node 15"),
        ("nodes_truenodeids", 1, -1, "node -1"),
        ("nodes_nodeids", 1, 2, "one id"),
        ("nodes_featureids", 0, -1, "feature -1"),
        ("nodes_featureids", 0, 2**40, "feature"),
        ("nodes_modes", 0, "BRANCH", "mode 'BRANCH'"),
        ("target_ids", 0, 1, "target 1"),
        ("target_treeids", 0, 99, "tree 99"),
    ],
)
def test_a_damaged_tree_is_refused_at_load(name, place, value, message):
    trees = full_trees()
    trees[name][place] = value
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(model_of("TreeEnsembleRegressor", edges(), **trees, n_targets=1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tree_roots": [0, 4]}, "root 4"),
        ({"nodes_truenodeids": [1, 5, 1, 3]}, "leaf 5"),
        ({"nodes_falsenodeids": [0, 2, 2, 4]}, "cycle"),
        ({"membership_values": np.float32([1])}, "set"),
        ({"n_targets": 2**40}, "targets"),
    ],
)
def test_a_damaged_ensemble_is_refused_at_load(change, message):
    with pytest.raises(ValueError, match=message):
        cm.onnx.load(model_of("TreeEnsemble", edges(), **ensemble() | change))


def test_too_few_features():
    model = cm.onnx.load(model_of("TreeEnsemble", edges(), **ensemble()))
    with pytest.raises(ValueError, match="4 features"):
        model(x=edges(5, 3))


@slow
def test_support_vector_machines_without_vectors():
    x, options = np.float32([[1, 2], [-3, 1], [0, -1]]), {"rho": [0.5], "kernel_params": [0.0] * 3}
    compare("SVMRegressor", x, coefficients=[2.0, -1.0], **options)
    coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -2.0]
    compare("SVMClassifier", x, coefficients=coefficients, classlabels_ints=[3, 4, 5], **options)


WORDS = np.array([["b", "new"], ["", "a"]], object)
PAIRS = {"cats_strings": ["a", "b", ""], "cats_int64s": [7, -2, 3]}


@slow
@pytest.mark.parametrize(
    ("op", "x", "result", "attributes"),
    [
        ("OneHotEncoder", WORDS, np.float32, {"cats_strings": ["a", "b", ""]}),
        ("OneHotEncoder", np.float32([1.7, -0.5, np.nan]), np.float32, {"cats_int64s": [1, 0]}),
        ("OneHotEncoder", np.int64([4, 1]), np.float32, {"cats_int64s": [1, 4], "zeros": 0}),
        ("CategoryMapper", WORDS, np.int64, PAIRS),
        ("CategoryMapper", np.int64([3, 0, 7]), object, PAIRS),
        ("LabelEncoder", WORDS, object, {"keys_strings": ["a", "b"], "values_strings": ["b", "c"]}),
        ("LabelEncoder", WORDS, np.float32, {"keys_strings": ["a"], "values_floats": [0.5]}),
        (
            "LabelEncoder",
            EDGES[[0, 1, 3, 4, 6, 9, 10]],
            np.int64,
            {"keys_floats": [np.nan, 0.1, 0.0], "values_int64s": [1, 2, 3], "default_int64": 9},
        ),
        ("FeatureVectorizer", np.int64([[1, 2], [3, 4]]), np.float32, {"inputdimensions": [3]}),
        ("FeatureVectorizer", np.float32([1, 2]), np.float32, {"inputdimensions": [1]}),
    ],
)
def test_encoders(op, x, result, attributes):
    compare(op, x, result, **attributes)


@slow
def test_an_unknown_category_may_be_an_error():
    x = np.int64([4, 2])
    model = cm.onnx.load(model_of("OneHotEncoder", x, cats_int64s=[1, 4], zeros=0))
    with pytest.raises(IndexError):
        model(x=x)["y"].numpy()
