"""Fourier transforms against NumPy's in float64."""

import numpy as np
import pytest

import coopml as cm
from differences import assert_derivatives
from launches import dirty_the_pool, more_on_a_gpu, running
from layouts import scatter
from processes import run_isolated
from reference import normal

ONE_AXIS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
SEVERAL_AXES = "fftn", "ifftn", "rfftn", "irfftn", "fft2", "ifft2", "rfft2", "irfft2"


def signal(name, shape, dtype=np.float32):
    x = normal(shape, dtype)
    return x if name.startswith(("rfft", "ihfft")) else x + 1j * normal(shape, dtype, seed=1)


def assert_close(found, host, name, *args):
    """The error of the whole is a few roundings, which grow as the root of the stages' number."""
    function = getattr(np.fft, name)
    exact = function(host.astype(np.promote_types(host.dtype, np.float64)), *args)
    assert isinstance(found, cm.Array)
    assert (found.shape, found.dtype) == (exact.shape, function(host, *args).dtype)
    bound = np.finfo(found.dtype).eps * (2 + np.log2(exact.size + 1) ** 0.5)
    error = np.linalg.norm(found.numpy() - exact)
    assert error <= bound * np.linalg.norm(exact), (name, host.shape, args)


def check(name, shape, *args, dtype=np.float32):
    host = signal(name, shape, dtype)
    assert_close(getattr(cm.fft, name)(cm.asarray(host), *args), host, name, *args)


@pytest.mark.parametrize(
    "length",
    more_on_a_gpu([1, 60, 1001, 4096], [2, 8, 512, 1000, 8192, 3**8, 10_007, 2**20, 2**23]),
)
def test_lengths(length):
    check("fft", (3, length))


def test_a_large_prime_factor():
    dirty_the_pool()
    check("ifft", (3, 2 * 53))
    check("fft", (3, 127))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
@pytest.mark.parametrize(("shape", "axis"), [((2, 301, 4099), 2), ((1031, 2401), 0)])
def test_a_batch_with_a_large_prime_factor_takes_little_scratch(name, shape, axis):
    host = signal(name, shape)
    x = cm.asarray(host)
    x.device._take_peak()
    found = getattr(cm.fft, name)(x, shape[axis], axis)
    assert x.device._take_peak() - x.device.memory().in_use <= 3 * x.nbytes
    assert_close(found, host, name, shape[axis], axis)


def test_a_long_row_takes_several_passes():
    check("fft", (2, 2**15))


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ONE_AXIS)
def test_norms_and_cutting(name, norm):
    check(name, (70, 20), 16, -1, norm)


@pytest.mark.parametrize("name", ["ifft", "rfft", "irfft"])
def test_padding_along_columns(name):
    check(name, (5, 70), 15, 0)


@pytest.mark.parametrize("name", SEVERAL_AXES)
def test_several_axes(name):
    check(name, (16, 9 if name.startswith("ir") else 16))
    check(name, (3, 20, 16), (16, -1), (1, 2), "ortho")
    check(name, (16, 16), (16, 16, 16), (0, 0, 1))


def test_columns_that_share_a_workgroups_memory():
    check("fft", (4096, 5), None, 0)


@pytest.mark.needs("float64")
def test_float64():
    check("fft", (3, 60), dtype=np.float64)
    assert cm.fft.rfft(cm.arange(2)).dtype == np.complex128


def test_views():
    host = signal("fft", (16, 16))
    x = cm.asarray(host)
    for view in (
        lambda z: z[::-1, ::-1],
        lambda z: z.T,
        lambda z: z.imag,
        lambda z: np.broadcast_to(z[1], (3, 16)),
    ):
        assert_close(cm.fft.fft(view(x)), view(host), "fft")
    np.testing.assert_array_equal(x.numpy(), host)


def test_a_row_is_one_kernel():
    x = cm.zeros((3, 1001), cm.complex64)
    with running("fft", "portable", alone=True):
        cm.fft.ifft(x, norm="ortho")


def test_a_real_signals_spectrum_is_real_at_both_ends():
    spectrum = cm.fft.rfft(cm.asarray(normal((3, 16)))).numpy()
    assert not spectrum[:, [0, -1]].imag.any()
    spoilt = spectrum.copy()
    spoilt.imag[:, [0, -1]] = np.nan
    np.testing.assert_array_equal(cm.fft.irfft(spoilt).numpy(), cm.fft.irfft(spectrum).numpy())


def test_nan_stays_in_its_row():
    host = normal((4, 16))
    host[1, 3] = np.nan
    assert np.isnan(cm.fft.rfft(host).numpy()).all(1).tolist() == [False, True, False, False]
    assert np.isfinite(cm.fft.rfft(host).numpy()[[0, 2, 3]]).all()


def test_empty_arrays():
    assert cm.fft.rfft(cm.zeros((0, 6), cm.float32)).shape == (0, 4)
    assert cm.fft.fft(cm.zeros((2, 0), cm.float32), 1).tolist() == [[0], [0]]


def test_numpys_functions_and_out():
    host = signal("fft", (16, 16))
    x = cm.asarray(host)
    assert_close(np.fft.irfft(x, n=16, norm="forward"), host, "irfft", 16, -1, "forward")
    assert_close(np.fft.fft2(x), host, "fft2")
    assert np.fft.ifft(x, out=x) is x
    assert_close(x, host, "ifft")
    with pytest.raises(TypeError, match="cannot cast complex64 to float32"):
        cm.fft.fft(x, out=cm.empty((16, 16), cm.float32))


def test_jit():
    host = signal("fft", (2, 2**15))
    function = cm.jit(lambda x: cm.fft.fft(x))
    for each in host, host[::-1]:
        assert_close(function(cm.asarray(each)), each, "fft")


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(n):
    for name in "fftfreq", "rfftfreq":
        for d in 0.1, cm.asarray(0.1, cm.float32):
            found = getattr(cm.fft, name)(n, d, dtype=cm.float32)
            assert found.dtype == np.float32
            np.testing.assert_allclose(found.numpy(), getattr(np.fft, name)(n, 0.1), rtol=3e-7)


@pytest.mark.parametrize("axes", [None, 0, (1,), (-1, 0), ()])
def test_shifts(axes):
    host = normal((3, 4))
    shifted = np.fft.fftshift(cm.asarray(host), axes)
    np.testing.assert_array_equal(shifted.numpy(), np.fft.fftshift(host, axes))
    np.testing.assert_array_equal(cm.fft.ifftshift(shifted, axes).numpy(), host)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cm.fft.fft(x, 0), ValueError, "fft: the length must be at least 1, not 0"),
        (lambda x: cm.fft.irfft(x[:, :1]), ValueError, "at least 1, not 0"),
        (lambda x: cm.fft.fft(x, 2.0), TypeError, "integer"),
        (lambda x: cm.fft.fft(x, 2**29 + 2), ValueError, "too long"),
        (lambda x: cm.fft.fft(x, axis=2), np.exceptions.AxisError, "fft: axis 2"),
        (lambda x: cm.fft.fft(x[0, 0]), IndexError, "dimension 0"),
        (lambda x: cm.fft.fft(x, norm="none"), ValueError, "norm is 'backward'"),
        (lambda x: cm.fft.rfft(x), TypeError, "rfft takes real values, not complex64"),
        (lambda x: cm.fft.fftn(x, (2,), (0, 1)), ValueError, "1 lengths, for 2 axes"),
        (lambda x: cm.fft.irfftn(x, axes=()), ValueError, "at least one axis"),
        (lambda x: cm.fft.fft(x, out=x[0]), ValueError, "out has shape"),
        (lambda x: cm.fft.fftfreq(0), ValueError, "at least 1"),
        (lambda x: cm.fft.fftfreq(4, dtype=cm.int32), TypeError, "floating-point"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(cm.empty((16, 16), cm.complex64))


def check_derivatives(name, n, **options):
    def function(x):
        real = name.startswith(("rfft", "ihfft"))
        y = getattr(cm.fft, name)(x if real else x.view(cm.complex128), n, norm="ortho")
        return y.view(cm.float64)

    assert_derivatives(function, normal((2, 8), np.float64), **options)


@pytest.mark.long
@pytest.mark.needs("float64")
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft"])
def test_two_derivatives(name):
    check_derivatives(name, 4)


@pytest.mark.slow
@pytest.mark.needs("float64")
@pytest.mark.parametrize("n", [3, 10, 17])
@pytest.mark.parametrize("name", ONE_AXIS)
def test_two_derivatives_under_jit(name, n):
    check_derivatives(name, n, transform=cm.jit)


def check_random_cases(seed, longest):
    rng = np.random.default_rng(seed)
    dtypes = [np.float32, np.float64][: 1 + ("float64" in cm.get_device().features)]
    for name in ONE_AXIS * 2:
        n = int(np.exp(rng.uniform(1, np.log(longest))))
        while rng.random() < 0.999 and 30030**20 % n:  # Mostly without a large prime factor.
            n += 1
        n += rng.random() < 0.25
        shape = [int(each) for each in rng.choice([1, 2, 5, 9], rng.integers(0, 3))]
        axis = int(rng.integers(len(shape) + 1))
        shape.insert(axis, int(rng.choice([n, n, n // 2 + 1, n // 3 + 1, n + 2])))
        host = signal(name, shape, dtypes[rng.integers(len(dtypes))])
        x = scatter(host, rng) if rng.random() < 0.5 else cm.asarray(host)
        dirty_the_pool()
        assert_close(getattr(cm.fft, name)(x, n, axis), host, name, n, axis)
    return True


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["", "fft_threads=8", "minimal=1", "wide_index=1,max_groups=3"])
def test_random_lengths_and_layouts(debug):
    assert run_isolated(check_random_cases, len(debug), 30_000, debug=debug)
