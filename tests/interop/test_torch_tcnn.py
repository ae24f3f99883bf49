"""tiny-cuda-nn's PyTorch modules, against a transcription of its formulas."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tcnn_reference as reference

torch = pytest.importorskip("torch")
tcnn = pytest.importorskip("coopml.torch")

long = pytest.mark.long
slow = pytest.mark.slow
# The first level is dense, with 27 of its 32 entries in use, and the second is hashed.
GRID = {
    "otype": "HashGrid",
    "n_levels": 2,
    "n_features_per_level": 2,
    "log2_hashmap_size": 6,
    "base_resolution": 3,
    "per_level_scale": 2.3,
}
SMOOTH = GRID | {"interpolation": "Smoothstep"}
MLP = {"otype": "FullyFusedMLP", "n_neurons": 16, "n_hidden_layers": 1}
SOFT = MLP | {"activation": "Softplus"}
IDENTITY = {"otype": "Identity"}
HARMONICS = {"otype": "SphericalHarmonics", "degree": 3}
# A few roundings to float16, each by up to 2**-11.
HALF = 4e-3


def composite(*parts):
    return {"otype": "Composite", "nested": [x | {"n_dims_to_encode": n} for n, x in parts]}


WIDE = GRID | {"n_features_per_level": 4, "n_levels": 1}
# Zeros follow the first grid, ones go with the harmonics, and the inner one is padded as a whole.
MIXED = composite(
    (2, GRID | {"n_levels": 1}),
    (2, WIDE),
    (3, HARMONICS),
    (3, composite((2, WIDE), (1, IDENTITY))),
    (1, {"otype": "Frequency", "n_frequencies": 2}),
)


def points(dims, rows=37):
    return torch.from_numpy(np.random.default_rng(0).random((rows, dims), np.float32))


def loaded(model):
    """Gives it random parameters through a state_dict, and returns them."""
    params = np.random.default_rng(1).uniform(-0.5, 0.5, len(model.params)).astype(np.float32)
    model.load_state_dict({"params": torch.from_numpy(params)})
    return params.astype(float)


def error(found, expected):
    found = found.detach().double().numpy()
    assert found.shape == np.shape(expected)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def derivatives(function, x, step):
    """Central differences of a function of rows, by each input."""
    steps = step * np.eye(x.shape[1])
    return np.stack([function(x + h) - function(x - h) for h in steps], 1) / (2 * step)


def gradient(function, params, step):
    return derivatives(lambda rows: np.array([function(rows[0])]), params[None], step)[0]


@pytest.mark.parametrize(
    ("dims", "config"),
    [
        (3, GRID),
        pytest.param(11, MIXED, marks=slow),
        pytest.param(3, GRID | {"otype": "DenseGrid", "interpolation": "Nearest"}, marks=slow),
        pytest.param(2, SMOOTH | {"otype": "TiledGrid"}, marks=slow),
        pytest.param(4, GRID | {"n_levels": 6, "n_features_per_level": 1}, marks=slow),
        pytest.param(2, GRID | {"log2_hashmap_size": 19, "base_resolution": 400}, marks=slow),
        pytest.param(2, {"otype": "TriangleWave", "n_frequencies": 5}, marks=slow),
        pytest.param(2, {"otype": "OneBlob", "n_bins": 8}, marks=slow),
        pytest.param(2, IDENTITY | {"scale": 2, "offset": -1}, marks=slow),
    ],
)
def test_an_encoding_gives_tcnns_features(dims, config):
    model, x = tcnn.Encoding(dims, config, dtype=torch.float32), points(dims)
    if config["otype"] != "OneBlob":
        x = 1.5 * x - 0.25  # A grid has no edge.
    params = loaded(model)
    for model.jit_fusion in False, True:
        expected = reference.encoding(config, x, params, model.jit_fusion)
        # float32 places a point within a cell to about 2**-24 of the resolution.
        assert error(model(x), expected) < 2e-6 * config.get("base_resolution", 3)
    assert model.n_output_dims == expected.shape[1]
    assert model(x).requires_grad


@pytest.mark.parametrize(
    ("dims", "encoding", "network"),
    [
        (3, GRID, MLP),
        pytest.param(11, MIXED, MLP, marks=long),
        pytest.param(3, None, SOFT | {"output_activation": "Squareplus"}, marks=long),
        pytest.param(3, HARMONICS, MLP | {"n_hidden_layers": 0}, marks=slow),
        pytest.param(32, None, {"n_neurons": 256, "n_hidden_layers": 2}, marks=slow),
        *(
            pytest.param(3, None, MLP | {"activation": name, "n_hidden_layers": 2}, marks=slow)
            for name in reference.ACTIVATIONS
        ),
    ],
)
def test_a_state_dict_gives_tcnns_outputs(dims, encoding, network):
    if encoding:
        model = tcnn.NetworkWithInputEncoding(dims, 3, encoding, network)
    else:
        model = tcnn.Network(dims, 3, network)
    x, params = points(dims), loaded(model)
    for model.jit_fusion in False, True:
        expected = reference.network(encoding or IDENTITY, network, 3, x, params, model.jit_fusion)
        assert error(model(x), expected) < HALF


def test_attributes_and_first_parameters():
    model = tcnn.NetworkWithInputEncoding(3, 2, encoding_config=GRID, network_config=MLP)
    assert (model.n_input_dims, model.n_output_dims, model.seed) == (3, 2, 1337)
    assert (model.encoding_config, model.network_config) == (GRID, MLP)
    assert (model.dtype, model.loss_scale, model.params.dtype) == (torch.half, 128, torch.float)
    assert [*model.state_dict()] == ["params"]
    matrices, table = model.params.detach().cpu().split([2 * 16 * 16, (32 + 64) * 2])
    assert matrices.abs().max() == pytest.approx((6 / 32) ** 0.5, rel=0.05)
    assert table.abs().max() == pytest.approx(1e-4, rel=0.05)
    assert "n_output_dims=2" in repr(model)
    same, other = (tcnn.NetworkWithInputEncoding(3, 2, GRID, MLP, seed) for seed in (1337, 1))
    assert torch.equal(same.params, model.params)
    assert not torch.equal(other.params, model.params)
    assert tcnn.Encoding(3, HARMONICS).params.shape == (0,)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_tensors_get_what_the_hosts_get():
    model, found = tcnn.NetworkWithInputEncoding(3, 1, SMOOTH, SOFT), []
    loaded(model)
    for device in "cpu", "cuda":
        x, params = points(3).to(device).requires_grad_(), model.to(device).params
        y = model(x)
        (normal,) = torch.autograd.grad(y.float().sum(), x, create_graph=True)
        results = y, normal, *torch.autograd.grad(normal.square().sum(), params)
        assert {each.device.type for each in results} == {device}
        found.append([each.detach().cpu() for each in results])
    torch.testing.assert_close(*found, rtol=HALF, atol=1e-5)


def test_any_batch_and_any_write_to_the_parameters():
    model, x = tcnn.NetworkWithInputEncoding(3, 3, GRID, MLP), points(3, 36)
    loaded(model)
    y = model(x)
    assert (y.dtype, model(x[:0]).shape) == (torch.half, (0, 3))
    assert torch.equal(model(x.double().T.contiguous().T.view(4, 9, 3)), y.view(4, 9, 3))
    assert np.array_equal(model.unwrap()(x.numpy()), y.detach())
    file = io.BytesIO()
    torch.save(model, file)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert b"coopml.torch._" not in pickle.dumps(model)
    model.params.data[-64:] += 1  # This leaves the tensor's version as it was.
    assert not torch.equal(model(x), y)
    assert all(torch.equal(each(x), y) for each in copies)


def test_a_tiled_level_too_fine_to_index_has_one_entry():
    config = {"otype": "TiledGrid", "n_levels": 2, "base_resolution": 2, "per_level_scale": 1024}
    model = tcnn.Encoding(3, config)
    model.params.data = torch.arange(32.0)
    assert model.unwrap().table().ravel().tolist() == [*range(16), *[16, 17] * 8]


@pytest.mark.parametrize(
    "config",
    [
        GRID | {"log2_hashmap_size": 17, "base_resolution": 2**15, "per_level_scale": 2},
        GRID | {"otype": "TiledGrid"},
    ],
)
def test_a_grid_that_versions_index_differently_needs_its_version(config):
    model, x = tcnn.Encoding(3, config, dtype=torch.float32), (points(3) * 256).round() / 256
    with pytest.raises(ValueError, match="checkpoint_version, now None"):
        loaded(model)
    for model.checkpoint_version in 2, 1:
        params = loaded(model)
        expected = reference.encoding(config | {"version": model.checkpoint_version}, x, params)
        assert error(model(x), expected) < 1e-5
    file, other = io.BytesIO(), torch.nn.Sequential(tcnn.Encoding(3, config, dtype=torch.float32))
    torch.save(torch.nn.Sequential(model).state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(copy.deepcopy(other)(x), model(x))
    assert "tcnn1" in repr(other[0].unwrap())


def test_a_network_loads_a_checkpoint_of_version_1():
    config, x = GRID | {"otype": "TiledGrid"}, points(3)
    model = tcnn.NetworkWithInputEncoding(3, 1, config, MLP)
    model.checkpoint_version = 1
    loaded(model)
    grid = model.unwrap().encoding
    expected = reference.encoding(config | {"version": 1}, x, torch.tensor(grid.table()).ravel())
    assert error(torch.tensor(grid(x.numpy()).numpy()), expected) < HALF


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"encoding\.hash: 'Rng'.*\n.*network\.activation: 'Elu'"):
        tcnn.NetworkWithInputEncoding(3, 1, GRID | {"hash": "Rng"}, {"activation": "Elu"})
    with pytest.warns(UserWarning, match=r"ignores .*\n  network\.n_layers$") as caught:
        model = tcnn.Network(3, 1, MLP | {"n_layers": 2})
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match=r"ignores .*\n  encoding\.n_levels$"):
        tcnn.Encoding(2, {"n_levels": 2})
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 3\), not .* \(37, 2\)"):
        model(points(2))
    with pytest.raises(TypeError, match="takes a tensor, not ndarray"):
        model(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="n_output_dims"):
        tcnn.Network(3, 0, MLP)
    with pytest.raises(ValueError, match="bfloat16"):
        tcnn.Encoding(3, GRID, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="padding"):
        tcnn.Encoding(11, MIXED).unwrap()
    model.params.data = torch.zeros(5)
    with pytest.raises(ValueError, match=r"params must have shape \(512,\), not \(5,\)"):
        model(points(3))


@pytest.mark.parametrize(
    ("encoding", "network"),
    [
        pytest.param(IDENTITY, SOFT, marks=long),
        pytest.param(SMOOTH, SOFT, marks=slow),
        pytest.param(SMOOTH, None, marks=slow),
    ],
)
def test_first_and_second_derivatives(encoding, network):
    """An eikonal loss, whose gradient needs every second derivative that tiny-cuda-nn has."""
    if network:
        model, bound = tcnn.NetworkWithInputEncoding(3, 1, encoding, network), 2 * HALF
    else:
        model, bound = tcnn.Encoding(3, encoding, dtype=torch.float32), 1e-4
    x, params = points(3).requires_grad_(), loaded(model)
    at = x.detach().double().numpy()

    def field(x, params):
        if network:
            return reference.network(encoding, network, 1, x, params)[:, 0] ** 2
        return (reference.encoding(encoding, x, params) ** 2).sum(1)

    def eikonal(x, params):
        normals = derivatives(lambda x: field(x, params), x, 1e-5)
        return (np.linalg.norm(normals, axis=1) - 1) ** 2

    total = model(x).float().square().sum()
    normals, dparams = torch.autograd.grad(total, (x, model.params), create_graph=True)
    assert error(normals, derivatives(lambda x: field(x, params), at, 1e-5)) < bound
    assert error(dparams, gradient(lambda p: field(at, p).sum(), params, 1e-5)) < bound
    (normals.norm(dim=1) - 1).square().sum().backward()
    assert error(x.grad, derivatives(lambda x: eikonal(x, params), at, 1e-5)) < bound
    assert error(model.params.grad, gradient(lambda p: eikonal(at, p).sum(), params, 1e-5)) < bound


@long
def test_adam_trains_it():
    model, x = tcnn.NetworkWithInputEncoding(3, 3, GRID, MLP), points(3)
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-2), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append((model(x) - torch.sin(5 * x)).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.2 * losses[0]


@long
def test_only_coopml_torch_imports_torch():
    code = """
import sys, coopml
assert "torch" not in sys.modules
sys.modules["torch"] = None
coopml.torch
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "coopml.torch needs PyTorch" in done.stderr.splitlines()[-1]
