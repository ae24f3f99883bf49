"""Checking and packing decision trees at load, and running them.

The two children of a branch lie side by side, and a tree's pairs lie together, level by level. So
one load gives all that a step needs, and threads that are near the root share cache lines.

A node is two words. A branch has its threshold, or where its set starts, and then from the lowest
bit its flags, its feature and its jump. A leaf has its number, or its only value, and then 0.

The jump is from the node's own pair to that of its children. Where those do not fit, a node has
four words: the third is the jump, and the fourth the high half of a threshold in float64.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ..._values import Value, cast
from ..glsl import kernel

# In the order of TreeEnsemble's numbers for them.
MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
_IF_LESS, _IF_EQUAL, _IF_NAN, _IF_MEMBER, _FLAG_BITS = 1, 2, 4, 8, 4
# When each mode takes the first child. Three of them are another's with the children exchanged.
_FLAGS = np.array([3, _IF_LESS, _IF_LESS, 3, _IF_EQUAL, _IF_EQUAL, _IF_MEMBER], np.int32)
_EXCHANGES = np.array([mode in ("GTE", "GT", "NEQ") for mode in MODES])

_MOST_DEPTH, _MOST_TARGETS, _MOST_FEATURES = 4096, 2**20, 2**27
_MOST_DENSE_TARGETS = 16  # A thread keeps so many sums in registers.
_IN_FLIGHT = 4  # The trees that a thread walks at once.
_THREADS_A_UNIT = 2048  # With fewer rows than fill the device, threads share a row's trees.
_MOST_VISITS = 2**14  # Of one thread, which the device cannot interrupt.

Array = NDArray[Any]


class Trees(NamedTuple):
    """Branches and leaves are numbered apart. A child or a root that is negative is `~leaf`."""

    roots: Array
    # For each branch.
    modes: Array
    features: Array
    thresholds: Array
    nan_is_true: Array
    true_children: Array
    false_children: Array
    members: Array  # The sets of the branches that have one, with a NaN after each.
    leaf_count: int
    # For each weight.
    leaves: Array
    targets: Array
    weights: Array


def check_range(what: str, numbers: Array, stop: int) -> None:
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < stop:
        wrong = numbers.min() if numbers.min() < 0 else numbers.max()
        raise ValueError(f"{what} {wrong} is out of range")


def pack(trees: Trees, targets: int, aggregate: str) -> tuple[dict[str, Any], list[Value]]:
    """The attributes and the weights that `scores` takes."""
    if not 0 < targets <= _MOST_TARGETS:
        raise ValueError(f"it has {targets} targets, and the limit is {_MOST_TARGETS:,}")
    if not trees.roots.size:
        raise ValueError("it has no trees")
    check_range("the mode", trees.modes, len(MODES))
    check_range("the feature", trees.features, _MOST_FEATURES)
    check_range("the target", trees.targets, targets)
    values, entries, target_of = _leaf_values(trees, targets, aggregate)
    is_inline = values.dtype == np.float32 and targets == 1
    leaf_words = values.view(np.int32)[:, 0] if is_inline else np.arange(trees.leaf_count)

    # Each tree starts at a branch of its own, whose children are both its root.
    exchanges, branches = _EXCHANGES[trees.modes], len(trees.modes)
    children = np.stack([trees.true_children, trees.false_children], 1)
    children[exchanges] = children[exchanges, ::-1]
    children = np.concatenate([children, np.repeat(trees.roots[:, None], 2, 1)])
    order, depth = _order(children)
    pair_of = np.empty(len(order), np.int32)
    pair_of[order] = np.arange(len(order))
    children = children[order].ravel()

    # With the leaves reversed after the branches, `~leaf` is an index too.
    tests, members, longest_set = _tests(trees, exchanges)
    leaves = np.zeros((trees.leaf_count, 4), np.int32)
    leaves[:, 0] = leaf_words[::-1]
    nodes = np.take(np.concatenate([tests, leaves]), children, 0)
    (inner,) = np.nonzero(children >= 0)
    nodes[inner, 2] = pair_of[children[inner]] - inner // 2

    features = int(trees.features.max(initial=-1)) + 1
    feature_bits = max(features - 1, 0).bit_length()
    has_doubles = _narrowed(trees.thresholds).dtype == np.float64
    jump_bits = int(abs(nodes[:, 2]).max()).bit_length() + 1
    if _FLAG_BITS + feature_bits + jump_bits <= 32 and not has_doubles:
        nodes = np.stack([nodes[:, 0], nodes[:, 1] | nodes[:, 2] << _FLAG_BITS + feature_bits], 1)
    attributes = {
        "targets": targets,
        "aggregate": aggregate,
        "features": features,
        "depth": depth,
        "longest_set": longest_set,
        "has_doubles": has_doubles,
    }
    roots = 2 * pair_of[branches:]
    return attributes, [nodes, roots, None if is_inline else values, entries, target_of, members]


def _narrowed(x: Array) -> Array:
    """In float32, unless that changes a value."""
    with np.errstate(over="ignore"):
        narrow = x.astype(np.float32)
    return narrow if x.itemsize <= 4 or np.array_equal(x, narrow, equal_nan=True) else x


def _tests(trees: Trees, exchanges: Array) -> tuple[Array, Array | None, int]:
    """Four words for each branch, without its jump; the sets; and the length of the longest."""
    thresholds, modes = _narrowed(trees.thresholds), trees.modes
    flags = np.where(np.isnan(thresholds), _FLAGS[modes] & _IF_MEMBER, _FLAGS[modes])
    # Nothing is greater than a NaN, and so the exchanged child must not be taken.
    never = np.isnan(thresholds) & exchanges & (modes != MODES.index("NEQ"))
    thresholds, flags = np.where(never, np.inf, thresholds), np.where(never, 3, flags)
    nan_is_true = (trees.nan_is_true != 0) | (modes == MODES.index("NEQ"))
    words = np.zeros((len(modes), 4), np.int32)
    halves = thresholds.view(np.int32).reshape(len(modes), thresholds.itemsize // 4)
    words[:, 0], words[:, 3] = halves[:, 0], halves[:, -1]
    words[:, 1] = flags | _IF_NAN * (nan_is_true != exchanges) | trees.features << _FLAG_BITS

    (with_sets,) = np.nonzero(modes == MODES.index("MEMBER"))
    if not with_sets.size:
        return words, None, 0
    members = _narrowed(trees.members)
    if not (members.size and np.isnan(members[-1])):
        members = np.append(members, members.dtype.type(np.nan))
    (ends,) = np.nonzero(np.isnan(members))
    if len(ends) != len(with_sets):
        raise ValueError(f"{len(with_sets)} of its nodes need a set, but it has {len(ends)}")
    lengths = np.diff(ends, prepend=-1) - 1
    words[with_sets, 0] = ends - lengths
    return words, members, int(lengths.max())


def _order(children: Array) -> tuple[Array, int]:
    """The branches by tree and then by level, and the number of levels.

    Branches may share a child, so this is a topological sort, a level at a time.
    """
    parents = np.bincount(children[children >= 0], minlength=len(children))
    tree_of = np.arange(len(children))
    levels = [np.flatnonzero(parents == 0)]
    while (level := levels[-1]).size:
        if len(levels) > _MOST_DEPTH + 1:
            raise ValueError(f"a tree is more than {_MOST_DEPTH:,} levels deep")
        below = children[level].ravel()
        tree_of[below[below >= 0]] = np.repeat(tree_of[level], 2)[below >= 0]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        levels.append(below[parents[below] == 0])
    if parents.any():
        raise ValueError("the nodes of a tree form a cycle")
    order = np.concatenate(levels)
    return order[np.argsort(tree_of[order], kind="stable")], len(levels) - 1


def _leaf_values(trees: Trees, targets: int, aggregate: str) -> tuple[Array, Value, Value]:
    """A row for each leaf. Or with many targets: a list, each leaf's start in it, and targets."""
    # The greatest is found as the least of the negatives.
    weights = _narrowed(-trees.weights if aggregate == "MAX" else trees.weights)
    if targets > _MOST_DENSE_TARGETS:
        order = np.argsort(trees.leaves, kind="stable")
        entries = np.searchsorted(trees.leaves[order], np.arange(trees.leaf_count + 1))
        return weights[order], entries.astype(np.int32), trees.targets[order].astype(np.int32)
    width = targets if targets <= 2 else -(-targets // 4) * 4  # For wide loads.
    join, start = (np.minimum, np.inf) if aggregate in ("MIN", "MAX") else (np.add, 0)
    values = np.full(trees.leaf_count * width, start, weights.dtype)
    join.at(values, trees.leaves * width + trees.targets, weights)
    return values.reshape(-1, width), None, None


def scores(
    x: Value,
    nodes: Value,
    roots: Value,
    values: Value,
    entries: Value,
    target_of: Value,
    members: Value,
    *,
    targets: int,
    aggregate: str,
    features: int,
    depth: int,
    longest_set: int,
    has_doubles: bool,
) -> Value:
    """What the trees give for each row of a matrix and each target, in float32 or float64."""
    rows, device, is_least = len(x), x.device, aggregate in ("MIN", "MAX")
    if x.shape[1] < features:
        raise ValueError(f"the trees read {features} features")
    optional = {"values": values, "entries": entries, "target_of": target_of, "members": members}
    floats = (each for each in (x, values, members) if each is not None)
    is_double = has_doubles or any(each.dtype == np.float64 for each in floats)
    real = np.dtype(np.float64 if is_double else np.float32)
    width = 1 if values is None else 0 if entries is not None else values.shape[1]
    run = kernel(
        "ml/forest",
        "score(i % rows, i / rows);",
        real="double" if is_double else "float",
        IS_DOUBLE=int(is_double),
        IN_FLIGHT=_IN_FLIGHT,
        WORDS=nodes.shape[1],
        FEATURE_BITS=max(features - 1, 0).bit_length(),
        TARGETS=targets,
        WIDTH=width,
        HELD=max(width, 1),
        IS_INLINE=values is None,
        IS_LEAST=is_least,
        HAS_DOUBLES=has_doubles,
        HAS_SETS=members is not None,
    )
    # A range of trees takes a thread so many turns.
    all_turns = -(-len(roots) // _IN_FLIGHT)
    sharing = -(-_THREADS_A_UNIT * device.limits["compute_units"] // max(rows, 1))
    turns = max(min(all_turns // sharing, _MOST_VISITS // (_IN_FLIGHT * depth)), 1)
    ranges = -(-all_turns // turns)
    parts = cm.empty((ranges, targets, rows), real, device=device)
    nothing = cm.empty(0, cm.int32, device=device)
    run(
        ranges * rows,
        x=cm.ascontiguousarray(cast(x[:, :features].T, real)),
        nodes=nodes,
        roots=roots,
        scores=parts,
        rows=rows,
        turns=turns,
        depth=depth,
        longest_set=longest_set,
        **{name: nothing if each is None else each for name, each in optional.items()},
    )
    if not is_least:
        return cm.sum(parts, 0).T / (len(roots) if aggregate == "AVERAGE" else 1)
    least = cm.min(parts, 0).T
    return cm.where(least == np.inf, 0, -least if aggregate == "MAX" else least)
