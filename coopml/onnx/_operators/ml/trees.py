"""The three operators for ensembles of trees, which differ in how they write the trees down."""

from typing import Any

import numpy as np

import coopml as cm

from ..._values import FLOAT32, Value, cast
from ..table import Prepared, operator
from . import forest
from .forest import MODES, Array, Trees, check_range
from .scores import CLASSIFIES, TRANSFORMS, best_labels, class_labels, rows_of

_AGGREGATES = "AVERAGE", "SUM", "MIN", "MAX"  # In the order of TreeEnsemble's numbers.
_LEAF = -1
_MODE_NUMBERS = {f"BRANCH_{mode}": n for n, mode in enumerate(MODES[:-1])} | {"LEAF": _LEAF}


class _Lists:
    """Takes lists out of a node's attributes, as arrays."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._left = {k: v for k, v in attributes.items() if not k.startswith("nodes_hitrates")}

    def integers(self, name: str, like: Array | None = None) -> Array:
        return self._sized(name, np.asarray(self._left.pop(name, ()), np.int64), like)

    def floats(self, name: str, like: Array | None = None) -> Array:
        x = self._left.pop(name, ())
        x = self._left.pop(f"{name}_as_tensor", x)
        is_double = isinstance(x, np.ndarray) and x.dtype == np.float64
        return self._sized(name, np.asarray(x, np.float64 if is_double else np.float32), like)

    def nan_is_true(self, like: Array) -> Array:
        name = "nodes_missing_value_tracks_true"
        return self.integers(name, like) if name in self._left else np.zeros_like(like)

    def check_all_taken(self) -> None:
        if self._left:
            raise ValueError(f"coopml does not support the attribute {min(self._left)}")

    @staticmethod
    def _sized(name: str, x: Array, like: Array | None) -> Array:
        if like is not None and x.size != like.size:
            raise ValueError(f"{name} has {x.size} entries, but needs {like.size}")
        return x.ravel()


def _trees_by_id(lists: _Lists, mode_names: tuple[str, ...], prefix: str) -> Trees:
    """From the older form, where a node is named by its tree's id and its own."""
    try:
        modes = np.fromiter(map(_MODE_NUMBERS.__getitem__, mode_names), np.int8, len(mode_names))
    except KeyError as error:
        raise ValueError(f"coopml does not support the mode {error}") from None
    trees, ids = (lists.integers(f"nodes_{name}ids", modes) for name in ("tree", "node"))

    def keys_of(trees: Array, ids: Array) -> Array:
        check_range("the tree", trees, 2**31)
        check_range("the node", ids, 2**31)
        return np.asarray(trees << 31 | ids)

    order = np.argsort(keys := keys_of(trees, ids), kind="stable")
    keys, is_branch = keys[order], modes != _LEAF
    if not keys.size or (keys[1:] == keys[:-1]).any():
        raise ValueError("two nodes of a tree have one id" if keys.size else "it has no trees")
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))

    def find(trees: Array, ids: Array) -> Array:
        wanted = keys_of(trees, ids)
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        if (missing := keys[places] != wanted).any():
            raise ValueError(f"tree {trees[missing][0]} has no node {ids[missing][0]}")
        return np.asarray(numbers[order[places]])

    true_children, false_children = (
        find(trees[is_branch], lists.integers(f"nodes_{side}nodeids", modes)[is_branch])
        for side in ("true", "false")
    )
    weights = lists.floats(f"{prefix}_weights")
    owners = find(*(lists.integers(f"{prefix}_{name}ids", weights) for name in ("tree", "node")))
    # Some converters also give weights to branches, which never count.
    on_leaf = owners < 0
    return Trees(
        roots=numbers[np.sort(np.unique(trees, return_index=True)[1])],
        modes=modes[is_branch],
        features=lists.integers("nodes_featureids", modes)[is_branch],
        thresholds=lists.floats("nodes_values", modes)[is_branch],
        nan_is_true=lists.nan_is_true(modes)[is_branch],
        true_children=true_children,
        false_children=false_children,
        members=np.empty(0, np.float32),
        leaf_count=len(modes) - len(true_children),
        leaves=~owners[on_leaf],
        targets=lists.integers(f"{prefix}_ids", weights)[on_leaf],
        weights=weights[on_leaf],
    )


def _base(lists: _Lists, targets: int) -> Array | None:
    base = lists.floats("base_values")
    lists.check_all_taken()
    if base.size not in (0, targets) and (base.size, targets) != (1, 2):
        raise ValueError(f"it has {base.size} base values for {targets} targets")
    return base if base.size else None


def _prepare_regressor(
    nodes_modes: tuple[str, ...] = (),
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **others: Any,
) -> Prepared:
    lists = _Lists(others)
    trees = _trees_by_id(lists, nodes_modes, "target")
    attributes, weights = forest.pack(trees, n_targets, aggregate_function)
    return attributes | {"transform": post_transform}, [_base(lists, n_targets), *weights]


@operator(
    "TreeEnsembleRegressor",
    prepare=_prepare_regressor,
    choices={"post_transform": TRANSFORMS, "aggregate_function": _AGGREGATES},
)
def regressor(x: Value, base: Value, *weights: Value, transform: str, **packing: Any) -> Value:
    return cast(TRANSFORMS[transform](_scores(x, base, weights, packing)), FLOAT32)


def _scores(x: Value, base: Value, weights: tuple[Value, ...], packing: dict[str, Any]) -> Value:
    scores = forest.scores(rows_of(x), *weights, **packing)
    return scores if base is None else scores + base


def _prepare_classifier(
    nodes_modes: tuple[str, ...] = (),
    classlabels_int64s: tuple[int, ...] = (),
    classlabels_strings: tuple[int, ...] = (),
    post_transform: str = "NONE",
    **others: Any,
) -> Prepared:
    lists, labels = _Lists(others), class_labels(classlabels_int64s, classlabels_strings)
    trees, targets = _trees_by_id(lists, nodes_modes, "class"), len(labels)
    base, own = _base(lists, targets), {}
    # Of two classes, converters score only the second, and most file that under the first.
    if targets == 2 and trees.targets.size and trees.targets.min() == trees.targets.max():
        # Without a negative weight, the score is taken for a probability.
        own = {"column": int(trees.targets[0]), "border": 0.5 * bool(trees.weights.min() >= 0)}
        targets = 1 if own["column"] == 0 and (base is None or base.size == 1) else 2
    if base is not None and base.size < targets:
        base = np.pad(base, (0, 1))
    attributes, weights = forest.pack(trees, targets, "SUM")
    return attributes | own | {"transform": post_transform}, [labels, base, *weights]


@operator(
    "TreeEnsembleClassifier",
    prepare=_prepare_classifier,
    choices={"post_transform": TRANSFORMS},
    **CLASSIFIES,
)
def classifier(
    x: Value,
    labels: Value,
    base: Value,
    *weights: Value,
    transform: str,
    column: int | None = None,
    border: float = 0.0,
    **packing: Any,
) -> Value:
    scores = _scores(x, base, weights, packing)
    if column is None:
        best = best_labels(labels, scores)
    else:
        best = cm.where(scores[:, column] > border, labels[1], labels[0])
    if scores.shape[1] < len(labels):
        is_chance = border and transform != "LOGISTIC"
        scores = cm.concat([1 - scores if is_chance else -scores, scores], 1)
        transform = "NONE" if transform.startswith("SOFTMAX") else transform  # As in onnxruntime.
    return best, cast(TRANSFORMS[transform](scores), FLOAT32)


def _prepare_ensemble(
    n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **others: Any
) -> Prepared:
    lists = _Lists(others)
    modes, weights = lists.integers("nodes_modes"), lists.floats("leaf_weights")
    roots, children = lists.integers("tree_roots"), []
    check_range("the root", roots, len(modes))
    for side in "true", "false":
        ids = lists.integers(f"nodes_{side}nodeids", modes)
        is_leaf = lists.integers(f"nodes_{side}leafs", modes) != 0
        check_range("the leaf", ids[is_leaf], len(weights))
        check_range("the node", ids[~is_leaf], len(modes))
        children.append(np.where(is_leaf, ~ids, ids))
    trees = Trees(
        roots=roots,
        modes=modes,
        features=lists.integers("nodes_featureids", modes),
        thresholds=lists.floats("nodes_splits", modes),
        nan_is_true=lists.nan_is_true(modes),
        true_children=children[0],
        false_children=children[1],
        members=lists.floats("membership_values"),
        leaf_count=len(weights),
        leaves=np.arange(len(weights)),
        targets=lists.integers("leaf_targetids", weights),
        weights=weights,
    )
    lists.check_all_taken()
    attributes, packed = forest.pack(trees, n_targets, _AGGREGATES[aggregate_function])
    return attributes | {"transform": list(TRANSFORMS)[post_transform]}, packed


@operator(
    "TreeEnsemble",
    prepare=_prepare_ensemble,
    choices={"post_transform": range(len(TRANSFORMS)), "aggregate_function": range(4)},
)
def ensemble(x: Value, *weights: Value, transform: str, **packing: Any) -> Value:
    return cast(TRANSFORMS[transform](_scores(x, None, weights, packing)), x.dtype)
