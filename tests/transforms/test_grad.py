"""What grad promises: its arguments, what it saves and frees, 16 bits, and what it refuses."""

import dataclasses
import math
import threading

import numpy as np
import pytest

import coopml as cm
from reference import assert_same, bfloat16, epsilon, normal, wide

X = normal((3, 4))
both_ways = pytest.mark.parametrize("way", [lambda f: f, cm.jit], ids=["eager", "jit"])


def assert_close(found, expected, dtype=np.float32, roundings=4):
    error = np.abs(wide(found) - expected).max()
    assert error <= roundings * epsilon(dtype) * np.abs(expected).max()


def peak_of(call):
    device = cm.get_device()
    before = device.memory().in_use
    device._take_peak()
    call()
    return device._take_peak() - before


@dataclasses.dataclass
class Pair:
    first: object
    second: object


@both_ways
def test_gradients_are_shaped_like_their_arguments(way):
    def f(tree, scale, unused):
        return (tree["a"] * tree["b"].first[0]).sum() * scale, "aux"

    tree = {"a": X, "b": Pair([X.astype(np.float16)], None)}
    (value, aux), (dtree, dunused) = way(cm.value_and_grad(f, (0, -1), has_aux=True))(tree, 2, X)
    assert_close(value, 2 * (X * tree["b"].first[0]).sum(), roundings=12)
    assert_same(dtree["a"], 2 * tree["b"].first[0].astype(np.float32))
    assert_same(dtree["b"].first[0], (2 * X).astype(np.float16))
    assert_same(dunused, 0 * X + 0)
    assert (aux, dtree["b"].second) == ("aux", None)


def test_any_order():
    f = cm.sin
    for order in range(1, 5):
        f = cm.grad(f)
        assert_close(f(np.float32(0.5)), math.sin(0.5 + order * math.pi / 2))


def test_a_closure_is_constant_to_its_own_grad_but_not_to_an_outer_one():
    x = cm.asarray(X)
    assert_same(cm.grad(lambda y: (x * y).sum())(x), X)
    assert_same(cm.grad(lambda x: (x * cm.grad(lambda y: (x * y).sum())(x)).sum())(x), 2 * X)


def test_jit_inside_grad_and_a_replay_with_new_values():
    cube = cm.jit(lambda x: (x * x * x).sum())
    slope = cm.jit(cm.grad(cube))
    for x in X, X + 1:
        assert_close(cm.grad(cube)(x), 3 * wide(x) ** 2)
        assert_close(slope(x), 3 * wide(x) ** 2)


def test_a_norm_has_the_gradient_zero_at_zero():
    assert cm.grad(np.linalg.norm)(cm.zeros(2, cm.float32)).tolist() == [0, 0]


def test_ties_share_the_gradient():
    x = np.float32([1, 3, 3, 0])
    assert cm.grad(cm.max)(x).tolist() == [0, 0.5, 0.5, 0]
    assert cm.grad(lambda x: (cm.maximum(x, 3) + cm.relu(x)).sum())(x).tolist() == [1, 1.5, 1.5, 0]


@both_ways
def test_a_later_write_changes_no_gradient(way):
    def run(x, gain, rows):
        kept = []

        def f(x):
            kept.append(x * gain)
            return cm.exp(cm.take(kept[0] * kept[0], rows, 0, mode="clip"))

        y, backward = cm.vjp(f, x)
        for array in x, gain, y, kept[0], rows:
            array[...] = 1
        return backward(cm.ones_like(y))[0], backward(cm.ones_like(y), keep=False)[0]

    for found in way(run)(cm.asarray(X), cm.full(4, 0.5, cm.float32), cm.asarray([0, 2, 0])):
        assert_close(found, np.exp(wide(X) ** 2 / 4) * X / 2 * [[2], [0], [1]])


def test_nor_does_a_write_by_a_kernel_or_on_the_host():
    gain, host = cm.full(4, 2, cm.float32), np.full(4, 3, np.float32)

    def f(x):
        y = x * gain * host
        cm.Kernel("gain[i] = 7;")(4, gain=gain)
        host[...] = 7
        return y.sum()

    assert_same(cm.grad(f)(X), np.full_like(X, 6))


def test_saved_values_are_freed_as_the_backward_pass_goes():
    x, device, seen = cm.zeros(2**16, cm.float32), cm.get_device(), []

    @cm.custom_vjp
    def probe(x):
        return x

    probe.defvjp(lambda x: (x, None), lambda _, dy: (seen.append(device.memory().in_use) or dy,))

    def f(x):
        x = probe(x)
        for _ in range(20):
            x = cm.sin(x + 1) * 2  # Only the sine needs a value.
        return x.sum()

    before = device.memory().in_use
    assert 20 < peak_of(lambda: cm.grad(f)(x)) / x.nbytes < 26
    assert seen[0] - before < 4 * x.nbytes
    assert device.memory().in_use == before


@pytest.mark.long
def test_attention_keeps_no_score_matrix():
    q = cm.asarray(normal((4096, 8)))
    gradient = cm.grad(lambda q: cm.attention(q, q, q).sum())
    assert peak_of(lambda: gradient(q)) < 4096 * 4096 * 4 / 6


def test_sums_at_repeated_positions_are_exact_and_repeat():
    ids, terms = np.arange(40000) ** 2 % 7, normal(40000)
    gradient = cm.grad(lambda x, terms: (x[ids] * terms).sum())
    assert_same(gradient(X[0, :1].repeat(7), 1), np.bincount(ids, minlength=7).astype(np.float32))
    assert_same(gradient(X.ravel(), terms), gradient(X.ravel(), terms).numpy())


PRODUCTS = {
    "linear": (lambda x, w: cm.linear(x, w, activation="tanh"), (40, 48), (24, 48)),
    "conv2d": (lambda x, w: cm.conv2d(x, w, padding=1), (2, 8, 5, 5), (8, 8, 3, 3)),
    "attention": (lambda q, k: cm.attention(q, k, k, causal=True), (2, 20, 16), (2, 20, 16)),
}


@pytest.mark.one_tier_on_a_cpu
@pytest.mark.parametrize(
    ("name", "dtype"), [*((name, np.float16) for name in PRODUCTS), ("linear", bfloat16)]
)
def test_gradients_of_any_size_pass_through_16_bits(tier, name, dtype):
    function, *shapes = PRODUCTS[name]
    arrays = [
        (normal(shape, seed=len(shape) + k) / 4).astype(dtype) for k, shape in enumerate(shapes)
    ]
    arrays = [x.astype(np.float32) for x in arrays]

    def gradients(dtype, factor):
        y, backward = cm.vjp(lambda *xs: function(*(x.astype(dtype) for x in xs)), *arrays)
        return backward(factor * normal(y.shape, seed=9))

    expected = gradients(np.float32, 1)  # as test_gradient_rules.py checks them
    for factor in 1e-12, 1e12:
        for found, wanted in zip(gradients(dtype, factor), expected, strict=True):
            assert_close(found, factor * wide(wanted), dtype)


@cm.custom_vjp
def cube(x, gain):
    y = cm.empty_like(x)
    cm.Kernel("y[i] = x[i] * x[i] * x[i] * gain;")(x.size, x=x, y=y, gain=gain)
    return y


cube.defvjp(
    lambda x, gain: (cube(x, gain), (x, gain)), lambda s, dy: (3 * s[1] * s[0] ** 2 * dy, None)
)


@both_ways
def test_a_custom_gradient_wraps_a_kernel_to_any_order(way):
    first = cm.grad(lambda x: cm.square(cube(x, 2.0)).sum())
    assert_close(way(first)(X), 24 * wide(X) ** 5)
    assert_close(way(cm.grad(lambda x: first(x).sum()))(X), 120 * wide(X) ** 4)


def test_a_custom_gradient_keeps_that_of_its_closure():
    def f(x, gain):
        @cm.custom_vjp
        def scaled(x):
            return {"y": x * gain, "count": 3}

        scaled.defvjp(lambda x: (scaled(x), None), lambda _, dy: (-dy["y"],))
        return scaled(x)["y"].sum()

    dx, dgain = cm.grad(f, (0, 1))(X, 2 * X)
    assert_same(dx, -np.ones_like(X))
    assert_same(dgain, X)


def with_rule(backward):
    function = cm.custom_vjp(cm.sum)
    function.defvjp(lambda x: (x.sum(), None), backward)
    return function


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: cm.grad(cm.sum)(np.arange(3, dtype=np.int32)), TypeError, "argument 0.*int32"),
        (lambda: cm.grad(len, 1)(X, {"n": 3}), TypeError, r"argument 1\['n'\] has no gradient"),
        (lambda: cm.grad(cm.sum, 1)(X), ValueError, "argnums=1"),
        (lambda: cm.grad(cm.sin)(X), ValueError, r"scalar result, not shape \(3, 4\)"),
        (lambda: cm.grad(cm.argmax)(X), TypeError, "result has no gradient: it is int"),
        (lambda: cm.grad(cm.sum, has_aux=True)(X), TypeError, "a pair"),
        (lambda: cm.grad(lambda x: x[0, 0] * float(x.max()))(X), TypeError, "back to the host"),
        (lambda: cm.grad(lambda x: cm.asarray(x.numpy()).sum())(X), TypeError, "back to the host"),
        (lambda: cm.grad(lambda x: cm.asarray([x.sum()])[0])(X), TypeError, "back to the host"),
        (lambda: cm.grad(lambda x: x.view(cm.int32) + 1)(X), TypeError, "view of float32"),
        (lambda: cm.grad(lambda x: cm.Kernel("", name="k")(1, x=x))(X), TypeError, "Kernel 'k'"),
        (lambda: cm.grad(cm.custom_vjp(cm.sum))(X), TypeError, "call its defvjp"),
        (lambda: cm.grad(with_rule(lambda _, dy: dy))(X), TypeError, "return 1 gradients"),
        (lambda: cm.grad(with_rule(lambda _, dy: (dy,)))(X), ValueError, r"shape \(3, 4\)"),
        (lambda: cm.vjp(cm.sin, X)[1](X[0]), ValueError, r"dy must have the shape \(3, 4\)"),
    ],
)
def test_what_has_no_gradient_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()
    assert_same(cm.asarray(X) + 0, X)  # No tape is left behind.


def test_values_may_be_printed_compared_and_read_once_stopped():
    def f(x):
        assert str(x) == str(X)
        return x.sum() * (float(cm.stop_gradient(x).max()) if x.max() > 0 else 0)

    assert_same(cm.grad(f)(X), np.full_like(X, X.max()))


def test_other_threads_are_not_recorded():
    x, results = cm.asarray(X), []

    def f(y):
        thread = threading.Thread(
            target=lambda: results.append(cm.grad(lambda z: (z * z).sum())(x))
        )
        thread.start()
        thread.join()
        return (3 * y).sum()

    assert_same(cm.grad(f)(x), np.full_like(X, 3))
    assert_same(results[0], 2 * X)
