"""coopml's Modules inside PyTorch, against the same formulas in PyTorch's own operations."""

import copy
import pickle

import numpy as np
import pytest

import coopml as cm
from coopml import nn

torch = pytest.importorskip("torch")
wrap = pytest.importorskip("coopml.torch").wrap


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def assert_close(found, expected, bound=1e-5):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        assert (a - b).norm() <= bound * b.norm()


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = cm.asarray(np.float32([1, 2, 3]))

    def forward(self, x, *, power=3):
        y = (x * self.gain) ** power
        return {"y": y, "positive": y > 0, "power": power}


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.rng = nn.Dropout(0.5), cm.random.default_rng(0)

    def forward(self, x):
        return self.dropout(x) * self.rng.random(x.shape, cm.float32)


def test_weights_are_copied_in_and_out():
    net = nn.MLP([3, 16, 2], "tanh", dtype=cm.float32)
    model, x = wrap(net), normal(5, 3)
    assert [*model.state_dict()] == [*copy.deepcopy(net).parameters()]
    before = net(x.numpy()).numpy()
    assert np.array_equal(model(x).detach(), before)
    with torch.no_grad():
        model.get_parameter("layers.1.bias").add_(1)
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(each(x).detach(), before + 1, atol=1e-6)
    np.testing.assert_allclose(model.unwrap()(x.numpy()), before + 1, atol=1e-6)
    assert np.array_equal(net(x.numpy()), before)
    with pytest.raises(TypeError, match=r"coopml\.nn\.Module, not Linear"):
        wrap(torch.nn.Linear(1, 1))


@pytest.mark.slow
def test_nested_results_and_three_orders():
    model, x = wrap(Scaled()), normal(5, 3).requires_grad_()
    result = model(x, power=4)
    assert (result["power"], result["positive"].dtype) == (4, torch.bool)

    def orders(y):
        for _ in range(3):
            y, dgain = torch.autograd.grad(y.abs().sum(), (x, model.gain), create_graph=True)
            yield from (y, dgain)

    assert_close(orders(result["y"]), orders((x * model.gain) ** 4))


@pytest.mark.long
def test_each_call_keeps_its_own_weights_and_inputs():
    model, x = wrap(Scaled()), normal(5, 3)
    gains = [torch.full((3,), value, requires_grad=True) for value in (1.0, 2.0)]
    ys = [torch.func.functional_call(model, {"gain": gain}, x)["y"] for gain in gains]
    expected = torch.autograd.grad(sum((x * gain) ** 3 for gain in gains).sum(), gains)
    assert_close(torch.autograd.grad(sum(ys).sum(), gains), expected)
    values = x.numpy().copy()
    y = model(values)["y"]
    values[...] = 0
    assert_close(torch.autograd.grad(y.sum(), model.gain), [(3 * x**3 * model.gain**2).sum(0)])
    y = model(x)["y"]
    with torch.no_grad():
        model.gain += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.long
def test_the_backward_pass_has_the_forward_ones_random_numbers():
    model, x = wrap(Noisy()), torch.ones(5, 3, requires_grad=True)
    first, second = model(x), model(x)
    model.eval()
    for y in first, second:
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert model(x).all()
    assert not first.all()
    assert not torch.equal(first, second)


@pytest.mark.slow
def test_a_networks_second_derivatives_with_a_frozen_layer():
    model, x = wrap(nn.MLP([3, 16, 2], "tanh", dtype=cm.float32)), normal(5, 3).requires_grad_()
    w0, b0, w1, b1 = model.parameters()
    b0.requires_grad_(False)

    def gradients(y):
        dx, dw = torch.autograd.grad(y.square().sum(), (x, w0), create_graph=True)
        return torch.autograd.grad(dx.square().sum() + dw.square().sum(), (x, w0, w1, b1))

    assert_close(gradients(model(x)), gradients(torch.tanh(x @ w0.T + b0) @ w1.T + b1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: nn.Embedding(7, 8), [torch.tensor([[1, 6, 1]])]),
        (lambda: nn.LayerNorm(8), [normal(5, 8)]),
        (lambda: nn.Conv2d(3, 4, 3), [normal(2, 3, 3, 3)]),
        (
            lambda: nn.MLPBank([nn.MLP([3, 2]), nn.MLP([3, 2])]),
            [normal(2, 3), torch.tensor([1, 0])],
        ),
        (lambda: nn.Composite(*(nn.DenseGrid(1, 2) for _ in range(2))), [normal(5, 2).sigmoid()]),
        (lambda: nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 2)), [normal(5, 3)]),
    ],
)
def test_every_kind_of_layer_has_coopmls_gradients(make, inputs):
    layer = make()
    model = wrap(layer)
    model(*inputs).float().square().sum().backward()
    arrays = [cm.asarray(x.numpy()) for x in inputs]
    expected = cm.grad(lambda layer: cm.square(layer(*arrays).astype(cm.float32)).sum())(layer)
    found = [model.get_parameter(name).grad for name in expected]
    assert_close(found, [torch.from_numpy(x.numpy()) for x in expected.values()], 2e-3)


def test_a_name_that_pytorch_keeps_is_refused():
    module = Scaled()
    module.type = nn.Linear(2, 1)
    with pytest.raises(ValueError, match=r"'type\.weight'.* rename"):
        wrap(module)
