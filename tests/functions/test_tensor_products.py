"""dot, inner, outer, tensordot, vecdot and einsum, on whole numbers, whose sums are exact."""

import numpy as np
import pytest

import coopml as cm
from coopml import _core
from reference import assert_same, bfloat16, whole


def operands(*shapes, dtype=np.float32):
    return [whole(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def check_einsum(subscripts, *hosts):
    result = cm.einsum(subscripts, *map(cm.asarray, hosts))
    assert_same(result, np.einsum(subscripts, *hosts), (subscripts, [h.shape for h in hosts]))


@pytest.fixture
def matmuls(monkeypatch):
    """The operands of each matmul that the test causes."""
    calls, matmul = [], _core.matmul

    def record(a, b, *options):
        calls.append((a, b))
        return matmul(a, b, *options)

    monkeypatch.setattr(_core, "matmul", record)
    return calls


@pytest.mark.parametrize(
    ("name", "first", "second", "options"),
    [
        ("dot", (), (), {}),
        ("dot", (), (2, 3), {}),
        ("dot", (5,), (5,), {}),
        ("dot", (2, 3, 5), (5,), {}),
        ("dot", (5,), (2, 5, 3), {}),
        ("dot", (2, 3, 5), (4, 5, 2), {}),
        ("dot", (2, 0), (0, 3), {}),
        ("dot", (2, 1), (1, 3), {}),
        ("inner", (2, 3), (), {}),
        ("inner", (2, 3, 5), (4, 5), {}),
        ("outer", (2, 3), (4,), {}),
        ("outer", (), (0,), {}),
        ("tensordot", (2, 3, 4), (3, 4, 5), {}),
        ("tensordot", (2, 3), (4,), {"axes": 0}),
        ("tensordot", (2, 3, 4), (4, 5, 3), {"axes": ([1, -1], [2, 0])}),
        ("tensordot", (2, 3), (4, 2), {"axes": (0, 1)}),
        ("vecdot", (4, 5), (4, 5), {}),
        ("vecdot", (4, 1, 5), (3, 5), {}),
        ("vecdot", (5, 4, 3), (5, 3), {"axis": 0}),
        ("vecdot", (4, 5, 1), (5, 3), {"axis": -2}),
    ],
)
def test_products_follow_numpy(name, first, second, options):
    a, b = operands(first, second)
    result = getattr(cm, name)(cm.asarray(a), b, **options)
    assert_same(result, getattr(np, name)(a, b, **options))


@pytest.mark.parametrize(
    ("name", "first", "second", "options", "message"),
    [
        ("dot", (2, 3), (4, 2), {}, r"dot: .*\(2, 3\).*\(4, 2\)"),
        ("dot", (2, 1), (4, 2), {}, "do not match"),
        ("inner", (3,), (1,), {}, "inner: .*do not match"),
        ("tensordot", (2,), (2,), {}, "cannot sum over 2 axes"),
        ("tensordot", (2, 2), (2, 2), {"axes": ([0, 1], [0])}, "do not match"),
        ("tensordot", (2, 2), (2, 2), {"axes": ([0, 0], [0, 1])}, "repeated axis"),
        ("vecdot", (3,), (1,), {}, "lengths differ"),
        ("vecdot", (2, 3), (4, 3), {}, "cannot be broadcast"),
        ("vecdot", (), (3,), {}, "out of bounds"),
    ],
)
def test_shapes_that_do_not_fit_are_named(name, first, second, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(cm, name)(*operands(first, second), **options)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        (" i j , j k -> k i ", [(2, 3), (3, 4)]),
        (",i,->i", [(), (3,), ()]),
        ("...ij,...jk", [(2, 1, 2, 3), (4, 3, 2)]),
        ("i...,...i->i...", [(3, 2), (4, 1, 3)]),
        ("ij...,j->i", [(2, 3), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,jk->ik", [(2, 1), (0, 3)]),
        ("ij,j->i", [(0, 3), (3,)]),
        ("ai,bi,ci,abc->i", [(2, 3), (4, 3), (2, 3), (2, 4, 2)]),
    ],
)
def test_einsum_notation(subscripts, shapes):
    check_einsum(subscripts, *operands(*shapes))


def random_einsum(rng):
    lengths = dict(zip("abcdE", rng.integers(2, 5, 5).tolist(), strict=True))
    parts, shapes = [], []
    for _ in range(rng.integers(1, 5)):
        letters = rng.choice(list(lengths), rng.integers(4)).tolist()
        own = {letter: 1 if rng.random() < 0.1 else n for letter, n in lengths.items()}
        shape = [own[letter] for letter in letters]
        if rng.random() < 0.3:
            at = rng.integers(len(letters) + 1)
            letters.insert(at, "...")
            shape[at:at] = [(), (2,), (3, 1), (3, 2)][rng.integers(4)]
        parts.append("".join(letters))
        shapes.append(shape)
    text = ",".join(parts)
    if rng.random() < 0.7:
        kept = [letter for letter in lengths if letter in text and rng.random() < 0.5]
        text += "->" + "".join(rng.permutation([*kept, "..."]))
    return text, shapes


@pytest.mark.parametrize("seed", range(20))
def test_random_einsums(seed):
    text, shapes = random_einsum(np.random.default_rng(seed))
    check_einsum(text, *operands(*shapes))


def test_einsum_takes_lists_of_labels():
    a, b = operands((2, 3), (3, 4))
    for arguments in [(a, [30, 1], b, [1, 2]), (a, [..., 1], b, [1, 2], [2, ...])]:
        assert_same(cm.einsum(*arguments, optimize=False), np.einsum(*arguments))


@pytest.mark.parametrize("subscripts", ["ij,jk->i", "ij,ij->i"])
@pytest.mark.parametrize("dtype", [np.bool, np.int8])
def test_einsum_wraps_in_the_operands_dtype(subscripts, dtype):
    a, b = (whole((3, 3), seed=seed, limit=100).clip(0).astype(dtype) for seed in (0, 1))
    check_einsum(subscripts, a, b)


def test_half_precision_products_are_summed_in_float32():
    a = np.float16([300, 300, 1])
    assert_same(cm.vecdot(a, np.float16([300, -300, 2])), np.float16(2))
    wide = cm.einsum("ij,kj", np.stack([a, a]), np.stack([a, a]), dtype=cm.float32)
    assert_same(wide, np.full((2, 2), 180_001, np.float32))
    assert_same(cm.dot(a.astype(bfloat16), a), np.float32(180_001))
    with pytest.raises(TypeError, match="float16 cannot hold every float32"):
        cm.einsum("i", np.float32([1]), dtype=cm.float16)


def test_a_diagonal_is_a_view():
    x = cm.zeros((3, 3), cm.float32)
    cm.einsum("ii->i", x[::-1])[...] = 1
    assert_same(x, np.eye(3, dtype=np.float32)[::-1])


def test_the_cheap_pair_goes_first(matmuls):
    check_einsum("ij,jk,k", *operands((5, 5), (5, 4), (4,)))
    assert [b.shape for _, b in matmuls] == [(4, 1), (5, 1)]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqhd,bkhd->bhqk", [(2, 5, 3, 4), (2, 6, 3, 4)]),
        ("kji,kjl->il", [(2, 3, 4), (2, 3, 5)]),
        ("bcx,oc->box", [(2, 3, 40), (4, 3)]),
    ],
)
def test_contractions_read_the_operands_in_place(subscripts, shapes, matmuls):
    hosts = operands(*shapes)
    arrays = [cm.asarray(host) for host in hosts]
    assert_same(cm.einsum(subscripts, *arrays), np.einsum(subscripts, *hosts))
    for x in arrays:
        x[...] = 0
    [pair] = matmuls
    assert not any(x.numpy().any() for x in pair)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("i,j", [(2,)], r"2 operand\(s\), not 1"),
        ("i1", [(2, 2)], "stray '1'"),
        ("i..", [(2, 2)], r"stray '\.'"),
        ("...i...", [(2, 2)], r"stray '\.'"),
        ("i->i->i", [(2,)], "stray '-'"),
        ("i", [(2, 2)], r"'i' do not fit .*\(2, 2\)"),
        ("ij...", [(2,)], "do not fit"),
        ("ii", [(1, 2)], "'i' .*not square"),
        ("ij,jk", [(2, 3), (4, 2)], "'j' has the lengths 3 and 4"),
        ("...,...", [(2,), (3,)], "'...' has the lengths 2 and 3"),
        ("i->j", [(2,)], "'j' is in no operand"),
        ("i->ii", [(2,)], "repeats the label 'i'"),
        ("...i->i", [(2, 2)], "output 'i' lacks it"),
    ],
)
def test_bad_subscripts_name_their_cause(subscripts, shapes, message):
    with pytest.raises(ValueError, match=message):
        cm.einsum(subscripts, *operands(*shapes))
