"""Where NumPy gives a scalar, the 0-d Array is a value too."""

import pickle

import numpy as np
import pytest

import coopml as cm
from reference import assert_same


def swap(xp, x):
    x[0], x[1] = x[1], x[0]
    return ()


def add_to_an_element(xp, x):
    t = x[0]
    t += 1
    x[1] += 1
    return (t,)


def add_to_one_of_two_names(xp, x):
    t = dt = x.sum()
    t += dt
    u = du = x @ x
    u *= du
    return t, dt, u, du


def keep_elements(xp, x):
    kept = x[0], x[x.argmax()], *x, x[::-1][0]
    x[...] = 0
    return kept


def promote_in_place(xp, x):
    count = x.astype(np.int8)[0]
    count += np.float32(0.5)
    spread = x[0]
    spread += x
    return count, spread


def write_to_views_of_a_scalar(xp, x):
    t = x[0]
    views = t[...], t[None], t.reshape(1, 1), t.ravel(), xp.asarray(t), xp.atleast_1d(t)
    for view in views:
        view += 1
    return t, *views


def write_to_0d_arrays(xp, x):
    element, zero = x[0, ...], xp.zeros((), np.float32)
    same, before = zero, zero[()]
    element += 1
    zero += element
    x[0] = 9
    return element, same, before


@pytest.mark.parametrize("wrap", [lambda f: f, cm.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "program",
    [
        swap,
        add_to_an_element,
        add_to_one_of_two_names,
        keep_elements,
        promote_in_place,
        write_to_views_of_a_scalar,
        write_to_0d_arrays,
    ],
)
def test_programs_give_what_numpy_gives(program, wrap):
    host = np.float32([1, 5, 2])
    x, run = cm.asarray(host), wrap(lambda x: program(cm, x))
    for _ in range(2):
        expected, results = program(np, host), run(x)
        for found, right in zip((x, *results), (host, *expected), strict=True):
            assert_same(found, np.asarray(right))
            assert found._is_scalar == np.isscalar(right)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("dtype", [np.bool, np.int8, np.float16, np.uint32])
def test_an_element_is_taken_in_order_with_the_writes_around_it(dtype, busy):
    host = np.array([0, 1, 0, 3, 0], dtype)
    x = cm.zeros(5, dtype)
    x[...] = host
    if not busy:
        cm.synchronize()
    elements = list(x[1:])
    x[...] = 0
    assert [each.item() for each in elements] == host[1:].tolist()


def test_an_element_neither_waits_nor_keeps_its_array():
    device = cm.get_device()
    cm.synchronize()
    before, submissions = device.memory().in_use, device._submissions()
    element = cm.ones(4096, cm.float32)[7]
    assert device._submissions() == submissions
    assert device.memory().in_use - before < 4096
    assert element.item() == 1


def test_jit_tells_a_scalar_from_a_0d_array():
    @cm.jit
    def increment(t):
        t += 1
        return t

    scalar, array = cm.ones(2, cm.float32)[0], cm.ones((), cm.float32)
    for expected in 2, 3:
        assert (increment(scalar).item(), scalar.item()) == (2, 1)
        assert (increment(array).item(), array.item()) == (expected, expected)


def test_scipy_alone_may_correct_a_scalar():
    x = cm.ones(2, cm.float32)
    t = x[0]
    exec("t[t > 0] = 5", {"__name__": "scipy.stats", "t": t})
    assert (t.item(), x.tolist()) == (5, [1, 1])


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.__setitem__(..., 0),
        lambda t: t.__setitem__(t > 0, 0),
        lambda t: t.fill(0),
        lambda t: cm.add(t, t, out=t),
        lambda t: cm.clip(t, 2, 3, out=t),
        lambda t: cm.matmul(t[None], t[None], out=t),
        lambda t: np.sum(t[None], out=t),
        lambda t: np.copyto(t, 0),
        lambda t: cm.Kernel("y[0] = 0.0;")(1, y=t),
    ],
)
def test_nothing_else_writes_to_a_scalar(write):
    t = cm.ones(2, cm.float32)[0]
    with pytest.raises(TypeError, match=r"x\[0, \.\.\.\]"):
        write(t)
    assert t.item() == 1


def test_a_scalar_repeats_a_list():
    count = cm.asarray([1, 2], cm.int32)[1]
    assert [7] * count == count * [7] == [7, 7]


def test_pickles_keep_scalars_and_0d_arrays_apart():
    x = cm.asarray([1, 2], cm.float32)
    scalar, array = pickle.loads(pickle.dumps([x[1], x[1, ...]]))
    assert (scalar._is_scalar, array._is_scalar) == (True, False)
    assert scalar.item() == array.item() == 2


def test_a_scalar_index_selects_a_view_and_jit_loses_no_write_to_it():
    def through_view(a):
        a[a[:, 0].argmax()][1] = 9

    def in_one_step(a):
        a[a[:, 0].argmax()] += 1

    a = cm.asarray([[0, 0], [1, 0]], cm.int32)
    through_view(a)
    cm.jit(in_one_step)(a)
    with pytest.raises(TypeError, match="only a copy"):
        cm.jit(through_view)(a)
    assert a.tolist() == [[0, 0], [2, 10]]
