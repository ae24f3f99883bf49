"""NumPy's `linalg`, given Arrays, answers as it does on the host. Its gradients are checked too."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy import linalg as la  # noqa: F401

import coopml as cm
from differences import assert_derivatives
from factorisations import adjoint, gaussian


def operands(dtype):
    a, t = gaussian((2, 4, 4), dtype), gaussian((6, 4), dtype, 1)
    return {"a": a, "t": t, "v": t[0] + 1, "p": a @ adjoint(a) + np.eye(4, dtype=dtype)}


def product(u, s, vh):
    return (u[..., : s.shape[-1]] * s[..., None, :]) @ vh[..., : s.shape[-1], :]


QUICK = ["la.solve(a, v), la.slogdet(a), la.det(p[0]), la.inv(a)", "la.lstsq(t, t[:, 0] ** 2)"]
# These have gradients too.
SMOOTH = """
la.solve(a, v), la.solve(a[0], a), la.solve(a, t.T), la.inv(a)
la.det(a), la.det(a[0]), la.slogdet(a)
la.cholesky(p), la.cholesky(p + np.tril(a, -1), upper=True)
la.qr(t), la.qr(t.T), la.qr(a, "r"), la.qr(a, mode="complete")
la.eigvalsh(a), la.eigvalsh(a, UPLO="U"), abs(la.eigh(a).eigenvectors)
la.svdvals(t), la.svd(t.T, compute_uv=False), la.svd(p, compute_uv=False, hermitian=True)
product(*la.svd(t, False)), abs(la.svd(a).U), abs(la.svd(t.T, full_matrices=False).Vh)
la.pinv(t), la.pinv(a, rtol=None), la.pinv(p, 1e-5, True), la.lstsq(t, t[:, :2] ** 2)
(la.norm(a, order, (2, 1), True) for order in ("fro", "nuc", 1, 2, -2, -np.inf))
la.norm(t), la.matrix_norm(t, ord=2), la.vector_norm(a, axis=(0, 2), ord=3), la.norm(v, -1)
(la.cond(p, order) for order in (None, -2, 1, "fro", "nuc", np.inf))
(la.matrix_power(p, n) for n in (-2, 0, 1, 5))
la.multi_dot([v, t.T, t, a[0], v]), la.multi_dot([t, a[0], v]), la.multi_dot([t, t.T])
la.tensorsolve(a[0].reshape(2, 4, 2), v, (0, 2)), la.tensorinv(a[0].reshape(4, 2, 2), 1)
la.cross(t[:3], t[3:, :1], axis=0), la.outer(v, v), la.trace(a, offset=1), la.diagonal(a)
la.matmul(a, v), la.vecdot(a, v), la.tensordot(a, t.T, axes=1), la.matrix_transpose(a)
""".strip().splitlines()
OTHERS = """
la.qr(t, "complete"), la.qr(t, "raw"), la.qr(t.T, "raw"), abs(la.svd(t).U[:, :4])
product(*la.svd(t)), product(*la.svd(t.T)), la.svd(t).U @ la.svd(t).U.conj().T
la.matrix_rank(t), la.matrix_rank(a[..., :2] @ a[:, :2]), la.matrix_rank(v), la.matrix_rank(t * 0)
la.matrix_rank(a, [0.1, 1]), la.matrix_rank(p, rtol=0.3, hermitian=True), la.pinv(a, [0.1, 0.5])
la.lstsq(t.T, v), la.lstsq(t[:, [0, 1, 1]], t[:, 2], 1e-5), la.lstsq(t, t[:, 0], rcond=0.5)
la.det(a * 0), la.slogdet(a * 0), la.cond(a * 0), la.cond(a * 0, 1), la.pinv(t * 0)
(f(x) for f in (la.inv, la.det, la.slogdet, la.cholesky, la.eigh) for x in (a[:0], a[:, :0, :0]))
(f(x) for f in (la.qr, la.svd, la.svdvals, la.pinv) for x in (t[:0], t[:, :0], a[:0]))
la.qr(t[:, :0], "complete"), la.qr(t[:0], "raw"), la.svd(t[:0], False), la.solve(a, a[..., :0])
la.lstsq(t[:0], v[:0]), la.lstsq(t[:, :0], t[:, 0]), la.solve(a[:0], v), la.norm(v[:0])
""".strip().splitlines()


def flat(result):
    if inspect.isgenerator(result) or isinstance(result, tuple):
        return [leaf for part in result for leaf in flat(part)]
    return [result]


def evaluate(call, arrays):
    return flat(eval(call, globals() | arrays))


def check(call, dtype, transform=lambda f: f):
    host = operands(dtype)
    results = transform(evaluate)(call, {name: cm.asarray(x) for name, x in host.items()})
    for found, exact in zip(results, map(np.asarray, evaluate(call, host)), strict=True):
        assert (type(found), found.shape) == (cm.Array, exact.shape)
        assert found.dtype == exact.dtype or found.dtype.kind == exact.dtype.kind == "i"
        size = np.max(abs(exact), initial=1, where=np.isfinite(exact))
        np.testing.assert_allclose(found, exact, 0, 300 * np.finfo(dtype).eps * size)


@pytest.mark.parametrize("call", QUICK)
def test_systems(call):
    check(call, np.float32)


@pytest.mark.slow
@pytest.mark.needs_dtype_of("dtype")
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("call", SMOOTH + OTHERS)
def test_answers_are_numpys(call, dtype):
    check(call, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("call", SMOOTH)
def test_answers_under_jit(call):
    check(call, np.float32, cm.jit)


@pytest.mark.slow
@pytest.mark.needs("float64", "int64")
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("call", SMOOTH)
def test_two_derivatives(call, dtype):
    host = operands(dtype)

    def function(*parts):
        arrays = (x[0] + 1j * x[1] if dtype is np.complex128 else x[0] for x in parts)
        results = evaluate(call, dict(zip(host, arrays, strict=True)))
        return [x.real + x.imag / 2 if x.dtype.kind == "c" else x for x in results]

    assert_derivatives(function, *(np.stack([x.real, x.imag]) for x in host.values()))


def test_the_gradient_of_a_logarithmic_determinant():
    a = operands(np.float32)["a"]
    gradient = cm.jit(cm.grad(lambda a: cm.linalg.slogdet(a).logabsdet.sum()))(a)
    np.testing.assert_allclose(gradient, np.linalg.inv(a).mT, atol=1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, cm.jit], ids=["plain", "jit"])
def test_a_failure_raises_numpys_error(transform):
    a = operands(np.float32)["a"]
    a[1, 3] = a[1, 0]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        transform(cm.linalg.inv)(a)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        transform(cm.linalg.cholesky)(-np.eye(7, dtype=np.float32))


@pytest.mark.parametrize(
    "call",
    [
        *(f"la.{name}(t)" for name in ("inv", "det", "slogdet", "cholesky", "eigh", "tensorinv")),
        *(f"la.{name}(v)" for name in ("qr", "svd", "pinv", "cond", "matrix_norm")),
        *("la.solve(a, v[:3])", "la.lstsq(t, v)", "la.qr(t, 'x')", "la.eigh(a, 'x')"),
        *("la.norm(t, 3)", "la.norm(v, 'fro')", "la.cross(v, v)", "la.outer(t, v)"),
        *("la.matrix_power(t, 2)", "la.matrix_power(a, 0.5)", "la.multi_dot([t])"),
        *("la.pinv(t, 1, rtol=1)", "la.matrix_rank(t, 1, rtol=1)", "la.tensorsolve(t, v)"),
    ],
)
def test_bad_arguments_raise_as_in_numpy(call):
    host = operands(np.float32)
    with pytest.raises((ValueError, TypeError)) as error:
        evaluate(call, host)
    with pytest.raises(error.type):
        evaluate(call, {name: cm.asarray(x) for name, x in host.items()})


def test_general_eigenvalues_are_refused():
    for name in "eig", "eigvals":
        with pytest.raises(AttributeError, match="use eigh"):
            getattr(cm.linalg, name)
        with pytest.raises(TypeError, match=f"does not have numpy.linalg.{name}.*np.asarray"):
            getattr(np.linalg, name)(cm.empty((2, 2), cm.float32))


def test_it_has_all_of_numpys_names_and_is_loaded_on_first_use():
    assert set(np.linalg.__all__) - set(cm.linalg.__all__) == {"eig", "eigvals"}
    script = "import sys, coopml; sys.exit('coopml.linalg' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
