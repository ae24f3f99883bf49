"""Random keys and subscripts, most of them wrong: the result or the refusal is NumPy's."""

import random

import numpy as np
import pytest

import coopml as cm
from fuzzing import rounds


def outcome(function, *arguments):
    try:
        result = np.asarray(function(*arguments))
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        return error
    return result.shape, result.tolist()


def assert_agree(found, expected, case):
    if isinstance(expected, Exception):
        assert isinstance(found, Exception), (case, expected)
    else:
        assert found == expected, case


def random_item(rng, arrays):
    def bound():
        return rng.choice([None, None, *range(-4, 5), 2**31, -(2**63), 2**70, np.int8(1)])

    plain = [None, ..., rng.randint(-3, 3), np.int16(1), np.uint64(0), 2**32, -(2**63), 2**64]
    wrong = [1.0, "a", slice(0.5), slice("a", None), {}, np.float32(1), b"", 1j]
    lists = [True, False, np.True_, [], [[]], [0, -1], [[1], [0]], (0, 0), [2], [2**40], range(2)]
    lists += [[True, False], [True, 0], np.eye(2, 3, dtype=bool), np.array(1), [0.0], [[0], []]]
    lists += [np.uint64([2**64 - 1]), np.zeros((0, 1), int), np.zeros(0), [None], np.uint8([1])]
    how = rng.random()
    if how < 0.35:
        return slice(bound(), bound(), bound())
    return rng.choice(wrong if how < 0.4 else lists if arrays and how < 0.7 else plain)


def assigned(x, key):
    x = x.copy()
    x[key] = -1
    return x


def compare_indexing(count, arrays):
    rng, valid = random.Random(0), 0
    hosts = [
        np.arange(np.prod(s), dtype=np.int32).reshape(s) for s in [(2, 3, 2), (2,), (2, 0), ()]
    ]
    for _ in range(count):
        host = rng.choice([hosts[0], *hosts])
        key = tuple(random_item(rng, arrays) for _ in range(rng.randint(0, host.ndim + 1)))
        key = key[0] if len(key) == 1 and rng.random() < 0.5 else key
        for act in [lambda x, key: x[key], assigned][: 1 + arrays]:
            expected = outcome(act, host, key)
            # NumPy wraps this one round to -1.
            if str(2**64 - 1) not in repr(key):
                assert_agree(outcome(act, cm.asarray(host), key), expected, (host.shape, key))
        valid += not isinstance(expected, Exception)
    assert count / 4 < valid < count


@rounds(500, 20_000)
def test_basic_keys(count):
    compare_indexing(count, arrays=False)


@rounds(40, 6000)
def test_keys_with_lists_and_masks(count):
    compare_indexing(count, arrays=True)


def test_a_numpy_integer_is_checked_beside_an_empty_list():
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        cm.zeros((2, 3))[[], np.int32(3)]


@rounds(400, 30_000)
def test_einsum_subscripts(count):
    rng, valid = random.Random(0), 0
    pieces = [*"iiijjjkI", "...", "...", " "]

    def word(length):
        return "".join(
            rng.choices(pieces, k=rng.choice([length, length, length, rng.randint(0, 3)]))
        )

    for _ in range(count):
        shapes = [
            rng.choices([2, 2, 2, 1, 3], k=rng.randint(0, 2)) for _ in range(rng.randint(1, 2))
        ]
        hosts = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
        text = ",".join(word(x.ndim) for x in hosts) + rng.choice(
            ["", "->" + word(rng.randint(0, 2))]
        )
        if rng.random() < 0.2:
            place = rng.randint(0, len(text))
            text = text[:place] + rng.choice(".->,1é\t ") + text[place:]
        # NumPy refuses a space inside "..." or "->" only without `optimize`.
        expected = outcome(np.einsum, text.replace(" ", ""), *hosts)
        assert_agree(outcome(cm.einsum, text, *hosts), expected, (text, shapes))
        valid += not isinstance(expected, Exception)
    assert count / 10 < valid < count
