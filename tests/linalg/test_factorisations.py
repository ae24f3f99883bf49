"""Residuals and orthogonality, beside LAPACK's in the same dtype."""

import numpy as np
import pytest

import coopml as cm
from factorisations import ERRORS, KINDS, SINGULAR, gaussian, hard, lapack
from processes import run_isolated

pytest.importorskip("scipy")

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def check(name, m, n, dtype, kinds=KINDS):
    for kind in kinds:
        if kind in SINGULAR and name in ("cholesky", "solve"):
            continue
        a = hard(kind, m, n, dtype, hermitian=name in ("cholesky", "eigh"))
        bounds = 10 * np.maximum(ERRORS[name](lapack(), a), np.finfo(dtype).eps)
        assert (ERRORS[name](cm.linalg, a) <= bounds).all(), (name, kind)


@pytest.mark.parametrize("name", ERRORS)
def test_small_matrices(name):
    check(name, 7, 7, np.float32)


@pytest.mark.parametrize("name", ["cholesky", "solve", "qr", "eigh"])
def test_matrices_of_several_blocks(name):
    n = 70 if name == "cholesky" else 40
    check(name, n, n, np.float32, ["ill-conditioned", "ones"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qr", "svd"])
def test_a_large_batch_takes_less_than_three_times_its_size_in_scratch(name, monkeypatch):
    monkeypatch.setattr("coopml.linalg._primitives._LARGEST_WHOLE", 0)
    host = np.random.default_rng(0).normal(size=(100, 24, 24)).astype(np.float32)
    a, factor = cm.asarray(host), getattr(cm.linalg, name)
    a.device._take_peak()
    eager = factor(a)
    assert a.device._take_peak() - a.device.memory().in_use <= 3 * a.nbytes
    for found in eager, cm.jit(factor)(a):
        left, *values, right = (np.asarray(x, np.float64) for x in found)
        product = left * (values[0][:, None] if values else 1) @ right
        np.testing.assert_allclose(product, host, atol=10 * 24 * np.finfo(np.float32).eps)


@pytest.mark.slow
def test_an_inverse_takes_three_matrices_of_scratch():
    host = hard("plain", 256, 256, np.float32)
    a = cm.asarray(host)
    a.device._take_peak()
    x = cm.linalg.inv(a)
    assert a.device._take_peak() - a.device.memory().in_use < 3.25 * a.nbytes
    np.testing.assert_allclose(host @ np.asarray(x), np.eye(256), atol=1e-2)


@pytest.mark.slow
@pytest.mark.needs_dtype_of("dtype")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ERRORS)
def test_every_dtype(name, dtype):
    for n in 5, 24, 130:
        check(name, n, n, dtype, KINDS if n < 100 else ["ill-conditioned", "rank-deficient"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("shape", [(8, 3), (5, 70), (70, 40), (4500, 36), (1100, 70)])
def test_rectangles(shape, dtype):
    for name in "qr", "svd":
        check(name, *shape, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("condition", [10, 300, 1000, 3000, 10_000])
def test_a_tall_svd_is_as_exact_on_either_side_of_the_gram_matrixs_limit(condition, dtype):
    u, _, vh = np.linalg.svd(gaussian((2000, 40), dtype), full_matrices=False)
    a = (u * np.geomspace(1, 1 / condition, 40) @ vh).astype(dtype)
    bounds = 10 * np.maximum(ERRORS["svd"](lapack(), a), np.finfo(dtype).eps)
    assert (ERRORS["svd"](cm.linalg, a) <= bounds).all()
    first_vector = lambda x: cm.linalg.svd(x, full_matrices=False).U[:, 0]  # noqa: E731
    np.testing.assert_allclose(first_vector(a), cm.jit(first_vector)(a), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ERRORS)
def test_large_matrices(name):
    n = 1100 if name in ("cholesky", "solve") or cm.get_device().kind != "cpu" else 200
    check(name, n, n, np.float32, ["plain", "ill-conditioned", "clustered"])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(37, 8, 8), (2, 3, 40, 40), (3, 2100, 5)])
def test_a_batch_is_like_its_matrices(shape):
    a = gaussian(shape, np.float32)
    calls = [cm.linalg.qr, lambda x: [cm.linalg.svdvals(x)]]
    if shape[-2] == shape[-1]:
        a = a @ a.mT + 10 * np.eye(shape[-1], dtype=np.float32)
        singles = cm.linalg.cholesky, cm.linalg.inv, cm.linalg.eigvalsh
        calls += [cm.linalg.slogdet, lambda x: [f(x) for f in singles]]
    for call in calls:
        together = [np.asarray(x) for x in cm.jit(call)(a)]
        for at in np.ndindex(shape[:-2]):
            for whole, part in zip(together, call(a[at]), strict=True):
                np.testing.assert_allclose(whole[at], part, atol=1e-5 * abs(whole).max())


def check_each_kernel():
    for name in ERRORS:
        for n in 6, 36:
            check(name, n, n, np.complex64, ["ill-conditioned"])


@pytest.mark.slow
@pytest.mark.needs("vulkan", "int64")
@pytest.mark.parametrize("debug", ["minimal=1", "wide_index=1", "reverse=1"])
def test_other_devices(debug):
    run_isolated(check_each_kernel, debug=debug)


@pytest.mark.parametrize("n", [7, 40])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_reach_the_result(n, bad):
    a = hard("plain", n, n, np.float32, hermitian=True)
    a[2, 1] = a[1, 2] = bad
    for result in *cm.linalg.eigh(a), cm.linalg.qr(a).R:
        assert not np.isfinite(np.asarray(result)).all()
    if np.isnan(bad):
        assert np.isnan(np.asarray(cm.linalg.solve(a, a[:, :3]))).any()
    if n < 8:
        with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
            cm.linalg.svd(a, full_matrices=False)
