"""Gradients of complex functions: PyTorch's convention, d/d(real) + 1j * d/d(imag)."""

import numpy as np
import pytest

import coopml as cm
from differences import assert_derivatives
from reference import complex_normal

Z, W = complex_normal((2, 3, 4), np.complex128)
Z[0, :2] = 0.5, 0.25j  # The definitions have branches for the axes.

CALLS = """
z * w, z + w.real, z - 1j, z / w, w.imag / z, z * w.real, 1 / z, -z, z * z, z**3, z**w, 2**z, z**0.5
xp.exp(z), xp.expm1(z), xp.exp2(z), xp.log(z), xp.log2(z), xp.log10(z), xp.log1p(z), xp.sqrt(z)
xp.sin(z), xp.cos(z), xp.tan(z), xp.sinh(z), xp.cosh(z), xp.tanh(z)
xp.asin(z), xp.acos(z), xp.atan(z), xp.asinh(z), xp.acosh(z + 2), xp.atanh(z)
abs(z), xp.angle(z), z.real, z.imag * w, xp.conj(z) * w, sign(z)
z.sum(), z.mean(0), xp.prod(z), xp.cumsum(z, 1), xp.cumprod(z, 1), xp.var(z, correction=1)
z @ w.T, z[0] @ w.T, z.T @ w[:, 0], xp.einsum("ij,kj->ik", z, w)
z[[0, 0, 2]], z.T.reshape(-1)[::2], xp.where(w.real > 0, z, w), xp.concat([z, w])
""".strip().splitlines()


def test_the_gradient_of_a_squared_length():
    z = Z.astype(np.complex64)
    gradient = cm.jit(cm.grad(lambda z: (z * z.conj()).real.sum()))(z)
    assert gradient.dtype == np.complex64
    np.testing.assert_allclose(gradient, 2 * z, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.needs("float64", "int64")
@pytest.mark.parametrize("transform", [lambda f: f, cm.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("call", [*CALLS, "abs(z - z * (w.real > 0)), xp.angle(z * (w.real > 9))"])
def test_gradients_are_pytorchs(call, transform):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in (Z, W)]
    results = eval(call, {"xp": torch, "sign": torch.sgn, "z": tensors[0], "w": tensors[1]})
    for n, y in enumerate(results):
        dy = complex_normal(y.shape, np.complex128, n)
        dy = dy if y.is_complex() else dy.real
        expected = torch.autograd.grad(y, tensors, torch.tensor(dy), True, materialize_grads=True)

        def function(z, w, n=n):
            return eval(call, {"xp": cm, "sign": cm.sign, "z": z, "w": w})[n]

        found = transform(lambda z, w, dy: cm.vjp(function, z, w)[1](dy))(Z, W, dy)
        for actual, wanted in zip(found, expected, strict=True):
            wanted = wanted.detach().resolve_conj().numpy()
            np.testing.assert_allclose(actual, wanted, 1e-11, 1e-13, err_msg=f"item {n}")


@pytest.mark.slow
@pytest.mark.needs("float64", "int64")
@pytest.mark.parametrize(
    "call",
    [
        "xp.exp(z) / w, abs(z), xp.angle(w), z @ w.T, z.real @ w.T, z @ w.real.T",
        "xp.sort(w), w.max(0), updated(z, w)",
    ],
)
def test_two_derivatives(call):
    def updated(z, w):
        y = cm.exp(z)
        y.imag[0] = w.real[1]
        y[[1, 2]] *= y[:2]
        return y

    def function(x, y):
        z, w = x.view(cm.complex128), y[:, ::2] + 1j * y[:, 1::2]
        results = eval(call, {"xp": cm, "z": z, "w": w, "updated": updated})
        return [part for each in results for part in (each.real, each.imag)]

    assert_derivatives(function, Z.view(float), W.view(float))
