"""Converted models give what PyTorch gives, or are refused by name."""

import re

import numpy as np
import pytest

from coopml import nn
from reference import assert_same, assert_within, normal

torch = pytest.importorskip("torch")
T = torch.nn
X = normal((9, 4), scale=3)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def assert_converts(model):
    net = nn.MLP.from_torch(model)
    assert net.dtype == np.float32
    assert_within(net(X), model.eval().double()(torch.from_numpy(X).double()).detach(), 1e-5)


@pytest.mark.parametrize(
    "activations",
    [
        [T.GELU(), T.GELU("tanh"), T.LeakyReLU()],
        [T.ReLU(inplace=True), T.SiLU(), T.Softplus()],
        [T.Tanh(), T.Identity(), T.Sigmoid(), T.Softmax(dim=1)],
    ],
    ids=["first", "second", "third"],
)
def test_mixed_activations(activations):
    assert_converts(T.Sequential(*(m for each in activations for m in (T.Linear(4, 4), each))))


def test_nested_repeated_and_idle_modules():
    shared, relu = T.Linear(4, 4), T.ReLU()
    block = T.Sequential(shared, T.Dropout(0.5), relu, shared, relu)
    assert_converts(T.Sequential(T.Flatten(), block, T.Sequential(), T.Linear(4, 2, bias=False)))


def test_a_lone_parametrised_linear():
    assert_converts(T.utils.parametrizations.weight_norm(T.Linear(4, 2)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_weights_of_any_dtype_are_copied(dtype):
    layer = T.Linear(4, 2, dtype=dtype)
    expected = layer.weight.detach().float().numpy().copy()
    net = nn.MLP.from_torch(layer)
    T.init.zeros_(layer.weight)
    assert_same(net.weights()[0][0], expected)


class Residual(T.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def hooked():
    layer = T.Linear(4, 4)
    layer.register_forward_hook(lambda _module, _inputs, output: 2 * output)
    return layer


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([T.LeakyReLU(0.2)], "LeakyReLU(negative_slope=0.2) at model[1]"),
        ([T.Softplus(beta=2)], "Softplus(beta=2"),
        ([T.Softplus(threshold=5)], "threshold=5"),
        ([T.Softmax(dim=0)], "Softmax(dim=0)"),
        ([T.Softmax(dim=-1), T.Linear(4, 4)], "nothing can follow a Softmax"),
        ([T.Sequential(T.ReLU(), T.BatchNorm1d(4))], "at model[1][1]: the supported modules"),
        ([T.ReLU6()], "ReLU6()"),
        ([T.ReLU(), T.Tanh()], "Tanh() at model[2]: an activation must follow a Linear"),
        ([T.Flatten(0)], "Flatten(start_dim=0"),
        ([Residual(T.Linear(4, 4))], "Residual() at model[1]: it replaces Sequential's forward"),
        ([hooked()], "forward hooks"),
        ([T.LazyLinear(4)], "until the model has run"),
        ([T.Linear(4, 4, device="meta")], "meta device"),
        ([T.Linear(4, 4, dtype=torch.complex64)], "complex"),
    ],
)
def test_what_cannot_be_reproduced_is_named(modules, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        nn.MLP.from_torch(T.Sequential(T.Linear(4, 4), *modules))


def test_other_objects_are_refused():
    with pytest.raises(ValueError, match="no Linear layer"):
        nn.MLP.from_torch(T.Sequential())
    with pytest.raises(TypeError, match="not OrderedDict"):
        nn.MLP.from_torch(T.Linear(4, 4).state_dict())
