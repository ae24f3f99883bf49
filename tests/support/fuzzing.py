"""What the seeded fuzz tests share."""

import contextlib
import copy
import tracemalloc

import pytest


def rounds(quick, broad):
    """Runs a test with a small `count`, and with a large one under `-m slow`."""
    return pytest.mark.parametrize("count", [quick, pytest.param(broad, marks=pytest.mark.slow)])


@contextlib.contextmanager
def allocating_less_than(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except ValueError as error:
        return error


def damaged(data, rng):
    """With one bit flipped, mostly in a header, or cut short."""
    if rng.random() < 0.2:
        return data[: rng.randrange(len(data))]
    result = bytearray(data)
    result[rng.randrange(min(len(data), rng.choice([200, len(data)])))] ^= 1 << rng.randrange(8)
    return bytes(result)


def alter_json(tree, values, rng):
    """Replaces, removes or repeats one value somewhere in the tree."""
    found = list(_places(tree))
    (parent, key), (other, other_key), how = rng.choice(found), rng.choice(found), rng.random()
    if how < 0.85:
        parent[key] = copy.deepcopy(rng.choice(values) if how < 0.75 else other[other_key])
    elif how < 0.92 and isinstance(parent, list):
        parent.append(copy.deepcopy(parent[key]))
    else:
        del parent[key]


def _places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from _places(tree[key])
