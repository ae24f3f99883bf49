"""Complex arrays as storage: transfers, views, casts, indexing and files; and who refuses them."""

import pickle

import numpy as np
import pytest
from numpy.exceptions import ComplexWarning

import coopml as cm
from coopml import nn
from reference import assert_same, complex_normal

Z = complex_normal((3, 4))
AT = np.array([[2, 0, 2, -1], [1, 1, 1, 0], [0, 1, -2, 2]], np.int32)


def written(z, key, value):
    z[key] = value
    return z


def set_part(z, name, value):
    setattr(z, name, value)
    return z


EXACT = """
z, z.T, z[::-1, 1::2], z[1, 2], z[1, 2, ...], z[:0], z.T.reshape(-1), z.T.copy(), z[0, 0][None]
z.real, z.imag, z.T.imag, z[0, 0].real, z.view(z.real.dtype), z.real.copy().view(z.dtype)
z.conj(), np.conj(z[0, 0]), z.real.astype(z.dtype), (z * (AT > 0)).astype(bool)
written(z, 0, 2 - 1j), written(z, 1, z.real[2]), written(z, (2, 1), 3), written(z, ..., z[::-1])
set_part(z, "real", 1), set_part(z, "imag", z.real[0]), written(z.imag, 0, 7), z
z[AT[0]], z[:, AT], z[[0, 2], [1, 1]], z[z.real > 0], np.take_along_axis(z, AT, 1)
written(z, [0, 2, 0], z[::-1] * 2), written(z, z.real > 0, 1j)
np.where(z.real > 0, z, 1j), np.concatenate([z, z.real]), np.roll(z, 1), np.tril(z), np.diag(z[0])
""".strip().splitlines()
MORE_EXACT = """
np.pad(z, 1, constant_values=2j), np.pad(z, 2, "reflect"), np.tile(z, 2), np.repeat(z, 2, 0)
np.where(z * (AT > 0), 1, 2) > 1, np.where(True, z, 0), *np.nonzero(z * (AT > 0)), np.flip(z)
np.zeros_like(z), np.full_like(z, 1 + 2j), np.eye(3, dtype=z.dtype, like=z), np.diff(z)
np.rint(z * 4), np.iscomplexobj(z), np.nan_to_num(written(z, 0, complex(np.nan, np.inf)))
np.arange(4, dtype=z.dtype, like=z), written(z, 0, [1, 2j, 3, 4]), written(z, 1, np.complex64(1j))
""".strip().splitlines()


@pytest.mark.parametrize(
    "dtype",
    [
        np.complex64,
        pytest.param(np.complex128, marks=[pytest.mark.slow, pytest.mark.needs("float64")]),
    ],
)
@pytest.mark.parametrize(
    "line", [*EXACT, *(pytest.param(line, marks=pytest.mark.slow) for line in MORE_EXACT)]
)
def test_values_move_as_in_numpy(line, dtype):
    found, expected = (
        eval(f"[{line}]", globals() | {"z": f(Z, dtype)}) for f in (cm.array, np.array)
    )
    for n, pair in enumerate(zip(found, expected, strict=True)):
        assert_same(*pair, f"item {n}")


@pytest.mark.needs("float64", "int64")
def test_promotion_is_numpys():
    dtypes = [np.dtype(code) for code in "?bBhHiIqQefdFD"]
    for a in dtypes:
        for b in np.complex64, np.complex128, 1j:
            assert cm.result_type(a, b) == cm.result_type(b, a) == np.result_type(a, b), (a, b)
    assert cm.result_type(np.complex64, 1.0) == cm.result_type("bfloat16", 1j) == np.complex64
    assert cm.asarray([1, 2j]).dtype == cm.full(0, 1j).dtype == np.complex128
    assert cm.finfo(cm.complex64) == cm.finfo(cm.float32)


def test_a_cast_to_reals_warns():
    z = cm.asarray(Z)
    with pytest.warns(ComplexWarning) as caught:
        assert_same(z.astype(cm.float32), Z.real)
    assert caught[0].filename == __file__
    x = cm.asarray(Z.imag)
    with pytest.warns(ComplexWarning):
        x[...] = z
    assert_same(x, Z.real)
    for write in (lambda: x.fill(1j), lambda: x.__iadd__(z), lambda: float(z[0, 0])):
        with pytest.raises(TypeError, match="complex"):
            write()


def test_the_host_gets_complex_values(tmp_path):
    z = cm.asarray(Z)
    assert complex(z[1, 2]) == z[1, 2].item() == Z[1, 2]
    assert (z.tolist(), str(z)) == (Z.tolist(), str(Z))
    assert repr(z[0, :1] * 0) == "Array([0.-0.j], dtype=complex64)"
    cm.save(tmp_path / "z.safetensors", {"z": z})
    loaded = cm.load(tmp_path / "z.safetensors")["z"]
    for copy in loaded, pickle.loads(pickle.dumps(z)), np.from_dlpack(z), cm.from_dlpack(Z):
        assert_same(copy, Z)


@pytest.mark.slow
def test_pytorchs_tensors_are_operands():
    tensor = pytest.importorskip("torch").tensor(Z)
    assert_same(cm.asarray(tensor.conj()), Z.conj())
    assert_same(cm.ones(4, cm.float32) * tensor, Z)


@pytest.mark.needs("float64")
def test_a_file_holds_complex128_as_pairs(tmp_path):
    arrays = {"z": Z.T.astype(complex), "one": np.array(1j), "none": np.zeros((0, 2), complex)}
    cm.save(tmp_path / "z.safetensors", arrays)
    for name, loaded in cm.load(tmp_path / "z.safetensors").items():
        assert_same(loaded, arrays[name])


def test_errors_name_the_shapes_that_the_user_gave():
    z = cm.asarray(Z)
    for call in (lambda: z + z.T, lambda: z @ z, lambda: written(z, ..., z.T)):
        with pytest.raises(ValueError, match=r"\(3, 4\)"):
            call()


REFUSALS = (
    """
z // 2; z % z; cm.floor(z); cm.hypot(z, 1); cm.relu(z); ~z; cm.signbit(z); cm.arange(1j)
cm.softmax(z); cm.log_softmax(z); cm.softmax(x, dtype=z.dtype); cm.layer_norm(z); cm.rms_norm(x, z)
cm.layer_norm(x, None, Z); cm.rotary(z, 1, x[0, :2]); cm.rotary(x, 1, z[0, :2])
cm.linear(z, x); cm.linear(x, x, Z[:, 0]); cm.linear(x, x, dtype=z.dtype); cm.attention(x, x, z)
cm.conv2d(z[None, None], x[None, None]); cm.max_pool2d(z[None, None], 2); cm.matmul(z, z.T, out=x)
cm.random.default_rng(0).random(2, z.dtype); cm.grad(cm.sum)(z)
cm.frexp(z); cm.heaviside(x, z); cm.isposinf(z)
cm.random.default_rng(0).normal(z); cm.random.default_rng(0).uniform(0, z)
nn.MLP([4, 4])(z); nn.MLP([4, 4])(Z); nn.Linear(4, 4)(z); nn.LayerNorm(4)(z); nn.Frequency(4, 2)(z)
nn.Frequency(4, 2)(Z); nn.HashGrid(2)(z[:, :2]); nn.Linear.from_weights(z)
nn.MLP([4, 4], dtype=z.dtype); nn.Trainer(nn.MLP([4, 4])).step(x, z)
nn.Trainer(nn.MLP([4, 4])).step(z, x); cm.Kernel("y[i] = 1;")(1, y=z)
""".strip()
    .replace("\n", "; ")
    .split("; ")
)


@pytest.mark.parametrize("call", REFUSALS)
def test_what_takes_no_complex_values_says_so(call):
    with pytest.raises(TypeError, match="complex"):
        eval(call, globals() | {"z": cm.asarray(Z), "x": cm.asarray(Z.real), "nn": nn})
