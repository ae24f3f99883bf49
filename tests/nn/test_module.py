"""Users' own Modules, the layers for them, and the gradients of every layer."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from coopml.nn._encodings._definitions import features
from reference import assert_same, normal, wide

DATA = Path(__file__).parents[1] / "data"
IDS = np.int32([[1, 4, 0], [2, 2, 5]])


class Model(nn.Module, kind="tests.Model"):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(6, 8, padding_idx=0, seed=0)
        self.conv, self.norm = nn.Conv2d(1, 2, 3, padding=1, seed=1), nn.RMSNorm(8)
        head = nn.Linear(8, 3, seed=2)
        self.heads = {"a": head, "b": [head, nn.Dropout(0.25, seed=3)]}
        self.gain, self._shift = cm.ones(3, cm.float32), cm.full(3, 0.5, cm.float16)
        self.options = cm.gelu, np.float16, (1, None, "x", float("inf")), np.arange(2)

    def forward(self, ids):
        x = self.norm(self.conv(self.embed(ids)[:, None]).mean((1, 2)))
        head, dropout = self.heads["b"]
        return (self.heads["a"](x) + head(dropout(self.options[0](x)))) * self.gain + self._shift


def test_parameters_have_dotted_names_and_a_shared_layer_has_one():
    shapes = {name: x.shape for name, x in Model().parameters().items()}
    assert shapes == {
        "embed.weight": (6, 8),
        "conv.weight": (2, 1, 3, 3),
        "conv.bias": (2,),
        "norm.weight": (8,),
        "heads.a.weight": (3, 8),
        "heads.a.bias": (3,),
        "gain": (3,),
    }
    grads = cm.grad(lambda model: model(IDS).sum())(Model())
    assert {name: (x.shape, x.dtype) for name, x in grads.items()} == {
        name: (shape, np.float32) for name, shape in shapes.items()
    }
    assert grads["embed.weight"].any(1).tolist() == [False, True, True, False, True, True]
    assert "    heads.b.1=Dropout(0.25),\n    gain=float32[3],\n)" in repr(Model())


def test_copies_and_files_go_on_alike(tmp_path):
    model = Model()
    model(IDS)
    model.save(tmp_path / "model")
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), cm.load(tmp_path / "model")]
    copies.append(model.to_device(cm.get_device()))
    expected = model(IDS).numpy()
    for each in copies:
        assert_same(each(IDS), expected)
        assert each.heads["a"] is each.heads["b"][0]
        assert each.options[:3] == model.options[:3]
        assert repr(each).replace(", device=0", "") == repr(model)


def test_the_stored_file_and_pickle_give_what_they_gave():
    models = (
        cm.load(DATA / "module-v1.safetensors"),
        pickle.loads((DATA / "module-v1.pickle").read_bytes()),
    )
    for model in models:
        assert repr(model) == repr(Model())
        for name, values in Model().parameters().items():
            assert_same(model.parameters()[name], values.numpy())


@pytest.mark.parametrize(
    ("make", "text"),
    [(lambda model: len, "cannot save extra"), (lambda model: model.embed.weight.T, "untie")],
)
def test_what_a_file_cannot_hold_is_named(make, text, tmp_path):
    model = Model()
    model.extra = make(model)
    with pytest.raises(TypeError, match=text):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_parameters_that_could_be_confused_are_kept_apart_or_refused():
    model = nn.Module()
    model.b, model._b = nn.Linear(2, 2, bias=False), nn.Linear(2, 1, bias=False)
    model.left, model.right = cm.ones((3, 2), cm.float32).T
    assert [*model.parameters()] == ["b.weight", "_b.weight", "left", "right"]
    model.whole = cm.ones(4, cm.float32)
    model.part = model.whole[1:3]
    with pytest.raises(TypeError, match="whole and part share"):
        model.parameters()
    model.part = {1: cm.ones(1), "1": cm.ones(1)}
    with pytest.raises(TypeError, match=r"two parameters have the name 'part\.1'"):
        model.parameters()


def test_parameters_in_place_of_their_module_give_no_silent_zeros():
    net = nn.Linear(2, 1)
    with pytest.raises(TypeError, match="pass the Module itself"):
        cm.grad(lambda _: net(normal((3, 2))).sum())(net.parameters())


def test_a_sequential_saves_its_elementwise_functions(tmp_path):
    net, x = nn.Sequential(nn.Linear(2, 3, seed=0), cm.tanh), normal((4, 2))
    net.save(tmp_path / "net")
    assert_same(cm.load(tmp_path / "net")(x), net(x).numpy())


def test_dropout_follows_training_under_jit():
    model, x = nn.Sequential(nn.Dropout(0.25)), cm.ones(4000, cm.float16)
    run = cm.jit(model)
    first, second = run(x).numpy(), run(x).numpy()
    assert {*first} == {0, np.float16(1 / 0.75)}
    assert 900 < (first == 0).sum() < 1100
    assert (first != second).any()
    y, backward = cm.vjp(model, x)
    assert_same(backward(x)[0], y.numpy())
    model.eval()
    assert_same(run(x), x.numpy())


@pytest.mark.parametrize("widths", [[4, 8, 2], [4, 130, 2]], ids=str)
@pytest.mark.long
def test_a_network_sees_writes_to_its_parameters_but_a_gradient_does_not(widths):
    net, x = nn.MLP(widths), cm.asarray(normal((5, 4)))
    run, loss = cm.jit(net), lambda net: cm.square(net(x)).sum()
    run(x)
    expected, backward = cm.grad(loss)(net), cm.vjp(loss, net)[1]
    for values in net.parameters().values():
        values *= 0.5
    for name, found in backward(1)[0].items():
        assert_same(found, expected[name].numpy())
    twin = nn.MLP.from_weights(net.weights(), dtype=cm.float16)
    assert_same(run(x), twin(x).numpy())
    assert_same(net(x), twin(x).numpy())


def grid(kind, *sizes, **options):
    table = kind(*sizes, **options).table()
    return kind(*sizes, **options, table=normal(table.shape))


ENCODINGS = {
    "fixed": lambda: nn.Composite(
        nn.Frequency(1, 2), nn.TriangleWave(1, 3), nn.OneBlob(1, 2), nn.Identity(1, 2.0), nn.Ones(1)
    ),
    "harmonics": lambda: nn.SphericalHarmonics(4, unit_cube=True),
    "hash": lambda: grid(nn.HashGrid, 2, 3, 2, 5, 3, bounds=(0, 2), interpolation="smoothstep"),
    "shared": lambda: nn.Composite(
        one := grid(nn.TiledGrid, 1, 2, 1, 3), grid(nn.DenseGrid, 2, 2, 1, 3, layout="tcnn"), one
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.long
def test_an_encodings_definition_and_second_derivatives_agree_with_its_kernels(name):
    encoding = ENCODINGS[name]()
    x = cm.asarray(np.random.default_rng(0).random((30, encoding.dims), np.float32))
    dy, direction = normal((30, encoding.width), seed=1), normal(x.shape, seed=2)

    def defined(encoding, x):
        tables = [table.reshape(-1) for table in encoding.parameters().values()]
        return features(encoding._layout(), x, cm.concat(tables) if tables else None)

    def derivatives(function):
        def slope(encoding, x):
            dx = cm.grad(lambda x: (cm.square(function(encoding, x)) * dy).sum())(x)
            return (dx * direction).sum()

        if not encoding.parameters():
            return [function(encoding, x), *cm.value_and_grad(slope, 1)(encoding, x)]
        value, (tables, dx) = cm.value_and_grad(slope, (0, 1))(encoding, x)
        return [function(encoding, x), value, dx, *tables.values()]

    kernels = derivatives(lambda encoding, x: encoding(x))
    for found, expected in zip(kernels, derivatives(defined), strict=True):
        assert np.abs(wide(found) - wide(expected)).max() < 1e-4 * np.abs(wide(expected)).max()


def test_a_first_derivative_runs_the_fused_kernels():
    encoding = ENCODINGS["hash"]()
    net, x = nn.MLP([6, 16, 1], encoding=encoding), np.abs(normal((30, 2)))
    with cm.profile() as profile:
        grads, dx = cm.grad(lambda net, x: net(x).sum(), (0, 1))(net, x)
    names = {kernel.name for kernel in profile.kernels}
    assert {"train", "table_gradient", "encoding_input_gradient"} <= names
    assert not any(name.startswith("matmul") for name in names)
    assert [*grads] == [f"layers.{k}.{kind}" for k in (0, 1) for kind in ("weight", "bias")] + [
        "encoding.table"
    ]
    assert_same(dx, net.vjp(x)[1](np.ones((30, 1)))[0].numpy())


@pytest.mark.long
def test_a_banks_second_derivatives_are_those_of_its_networks():
    shapes = [3, 8, 2], [3, 2], [3, 8, 2]
    networks = [nn.MLP(widths, "tanh", "sine", dtype=cm.float32) for widths in shapes]
    x, ids = cm.asarray(normal((12, 3))), np.arange(12) % 3

    def curvature(function):
        return wide(cm.grad(lambda x: cm.square(cm.grad(lambda x: function(x).sum())(x)).sum())(x))

    expected = np.choose(ids[:, None], [curvature(net) for net in networks])
    found = curvature(lambda x: nn.MLPBank(networks)(x, ids))
    assert np.abs(found - expected).max() < 1e-5 * np.abs(expected).max()


def test_a_gradient_passes_through_quantised_weights():
    layer = nn.QuantizedLinear.from_weights(normal((5, 64)), dtype=cm.float32)
    found = cm.grad(lambda x: layer(x).sum())(normal(64))
    np.testing.assert_allclose(found, layer.weights()[0][0].sum(0), atol=1e-5)
    assert not layer.parameters()


def test_a_network_in_a_kernel_has_no_gradient():
    def f(net):
        y = cm.zeros(1, cm.float32)
        cm.Kernel("float a[1] = {1.0}, b[1]; net(a, b); y[0] = b[0];", {"net": net})(1, y=y)
        return y[0]

    with pytest.raises(TypeError, match="inside a Kernel has no gradient"):
        cm.grad(f)(nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: nn.Module()(1), NotImplementedError, "defines no forward"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "3 input channels"),
        (lambda: nn.Conv2d(4, 3, 3, groups=2), ValueError, "2 groups"),
        (lambda: nn.Conv2d(1, 1, 3, stride=0), ValueError, "stride"),
        (lambda: nn.Conv2d.from_weights(np.ones((2, 1, 1, 1)), [1]), ValueError, "bias"),
        (lambda: nn.Dropout(1.5), ValueError, "from 0 to 1"),
        (lambda: nn.RMSNorm(4)(np.ones(3)), ValueError, r"\(\.\.\., 4\)"),
        (lambda: cm.grad(len)(nn.Dropout()), TypeError, "no parameters"),
    ],
)
def test_bad_arguments_are_named(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_a_jitted_descent_by_hand_sees_its_own_writes():
    net = nn.Linear.from_weights([[1.0]], dtype=cm.float16)

    @cm.jit
    def step(x):
        loss, grads = cm.value_and_grad(lambda net: (net(x) ** 2).sum())(net)
        net.parameters()["weight"] -= grads["weight"] / 4
        return loss

    assert [float(step(cm.ones((1, 1), cm.float32))) for _ in range(3)] == [1, 1 / 4, 1 / 16]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (
            lambda net, p, x: cm.grad(lambda p: (net(x) + p[0]).sum())([*p.values()]),
            "Module itself",
        ),
        (
            lambda net, p, x: cm.grad(lambda net: cm.stop_gradient(net)(x).sum())(net),
            "not a Module",
        ),
        (lambda net, p, x: cm.grad(cm.custom_vjp(lambda net: net(x).sum()))(net), "no Module"),
    ],
)
def test_a_module_is_never_passed_over_in_silence(function, text):
    net = nn.Linear.from_weights([[1.0]])
    with pytest.raises(TypeError, match=text):
        function(net, net.parameters(), cm.ones((1, 1), cm.float32))


def test_copies_refuse_to_untie_and_a_cycle_is_no_obstacle():
    model, part = nn.Module(), nn.Module()
    model.part, part.parent, part.weight = part, model, cm.ones((2, 3))
    assert not copy.deepcopy(model.eval()).part.training
    model.tied = part.weight.T
    for function in copy.deepcopy, pickle.dumps:
        with pytest.raises(TypeError, match="untie"):
            function(model)
