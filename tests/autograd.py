"""Networks and losses in float64 PyTorch, and bounds on their gradients.

Importing this skips a test module where PyTorch is missing.
"""

import importlib
import math

import numpy as np
import pytest

from coopml import nn, optim
from launches import more_on_a_gpu as more_on_a_gpu
from reference import epsilon, normal, random_layers, rounded, wide

torch = pytest.importorskip("torch")
F = torch.nn.functional
encode = importlib.import_module("encoding_reference").encode

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "exp": torch.exp,
    "softplus": F.softplus,
    "hardswish": torch.nn.functional.hardswish,
    "squareplus": lambda x: (x + torch.sqrt(x * x + 4)) / 2,
    "sine": torch.sin,
    "softmax": lambda x: F.softmax(x, -1),
}


def tensor(values):
    return torch.from_numpy(wide(values))


def network(widths, activation="relu", output=None, *, bias=True, dtype=np.float16, encoding=None):
    layers = random_layers(widths, bias=bias)
    return nn.MLP.from_weights(layers, activation, output, dtype, encoding=encoding)


def filled(grid, *arguments, **options):
    """A grid whose values matter as much as a trained one's."""
    shape = grid(*arguments, **options).table().shape
    return grid(*arguments, **options, table=normal(shape, seed=3))


def hash_grid():
    """Four features, from one dense level and one hashed level."""
    return filled(nn.HashGrid, 2, 2, 2, log2_size=6, base_resolution=4, scale=4)


def flat(layers):
    """The weights and the biases that there are, as one list."""
    return [each for layer in layers for each in layer if each is not None]


def parameters(net):
    """Every trained value of a network, in float64. An encoding's table comes last."""
    table = net.encoding.table() if hasattr(net.encoding, "table") else None
    return [wide(each) for each in flat([*net.weights(), [table]])]


def gradient_list(grads):
    """What `vjp` gave, in the order of `parameters`."""
    return flat([*grads, [grads.encoding]])


def step_gradients(net, x, target, expected, sample_weight=None, **options):
    """One step's loss, and its gradients as plain SGD reveals them.

    The rate makes the largest `expected` value move by about 64, far above the weights' rounding.
    """
    rate = 2.0 ** round(6 - math.log2(max(np.abs(each).max() for each in expected)))
    trainer, before = nn.Trainer(net, optimizer=optim.SGD(rate), **options), parameters(net)
    loss = trainer.step(x, target, sample_weight=sample_weight)
    assert (loss.shape, loss.dtype, trainer.skipped) == ((), np.float32, 0)
    return float(loss), [
        (old - new) / rate for old, new in zip(before, parameters(net), strict=True)
    ]


def assert_near(actual, expected, bound, note=""):
    """The Euclidean distance is within the bound."""
    actual, expected = wide(actual), wide(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape} {note}"
    error, size = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    assert error <= bound, f"{note}: off by {error:.3g} in {size:.3g}; the bound is {bound:.3g}"


class Twin:
    """A network's forward pass on `x`, rounded where the network rounds, ready to differentiate."""

    def __init__(self, net, x):
        self.dtype = net.dtype
        self.x = tensor(rounded(x, np.float32 if net.encoding else net.dtype)).requires_grad_()
        self.leaves = [tensor(each).requires_grad_() for each in parameters(net)]
        hidden = net.activation
        if not isinstance(hidden, tuple | list):
            hidden = [hidden] * (len(net.widths) - 2)
        self._names = [name or "none" for name in (*hidden, net.output_activation)]
        self._biased = [bias is not None for _, bias in net.weights()]
        self._inputs, self._sums = [], []

        y = encode(net.encoding, self.x, self.leaves[-1]) if net.encoding else self.x
        leaves = iter(self.leaves)
        for name, biased in zip(self._names, self._biased, strict=True):
            self._inputs.append(self._stored(y))
            z = F.linear(self._inputs[-1], self._stored(next(leaves)))
            self._sums.append(z + next(leaves) if biased else z)
            self._sums[-1].retain_grad()
            y = ACTIVATIONS[name](self._sums[-1])
        self.logits, self.y = self._sums[-1], y

    @property
    def tolerance(self):
        """The relative error of a row's gradient: a rounding and a sum each way in each layer."""
        terms = max(each.shape[1] for each in (*self._inputs, self.y))
        layer = epsilon(self.dtype) + (2 + math.sqrt(terms)) * epsilon(np.float32)
        return (1 + math.sqrt(len(self._sums))) * layer

    def smooth_rows(self):
        """The rows in which no rounding can take a sum across a kink."""
        smooth = torch.ones(len(self.x), dtype=torch.bool)
        for name, z in zip(self._names, self._sums, strict=True):
            if name.endswith("relu"):
                smooth &= (z.abs() > max(epsilon(self.dtype), 1e-5)).all(1)
            if name == "hardswish":
                smooth &= ((z.abs() - 3).abs() > 16 * max(epsilon(self.dtype), 1e-5)).all(1)
        return smooth.numpy()

    def backward(self, value):
        """The gradients of a scalar, in the order of `parameters`."""
        value.backward()
        return [leaf.grad.numpy() for leaf in self.leaves]

    def assert_gradients(self, found, slack=1):
        """Compares with the gradients of the last `backward`.

        The rows' errors add as squares even where their terms cancel, so a bound follows the larger
        of a gradient and the root of its rows' squares.
        """
        spreads = []
        for x, z, biased in zip(self._inputs, self._sums, self._biased, strict=True):
            spreads += [(z.grad * x.detach().norm(dim=1, keepdim=True)).norm()]
            spreads += [z.grad.norm()] * biased
        spreads += [0] * (len(self.leaves) - len(spreads))
        tolerance = slack * self.tolerance + math.sqrt(len(self.x)) * epsilon(np.float32) / 2
        for index, (actual, leaf, spread) in enumerate(
            zip(found, self.leaves, spreads, strict=True)
        ):
            bound = tolerance * float(max(leaf.grad.norm(), spread))
            assert_near(actual, leaf.grad, bound, f"parameter {index}")

    def assert_input_gradient(self, found):
        assert_near(found, self.x.grad, self.tolerance * float(self.x.grad.norm()), "dx")

    def _stored(self, values):
        """Rounded to the network's dtype, with the gradient of the identity."""
        return values + (tensor(rounded(values.detach(), self.dtype)) - values.detach())


def smooth_inputs(net, rows):
    """Random float32 rows that stay clear of the network's kinks. Coordinates lie in (0, 1)."""
    shape = 3 * rows + 30, net.in_features
    x = (
        np.random.default_rng(1).random(shape, np.float32)
        if net.encoding
        else normal(shape, seed=1)
    )
    x = x[Twin(net, x).smooth_rows()][:rows]
    assert len(x) == rows
    return x


def mean_loss(name, twin, target, sample_weight=None, huber_delta=1.0):
    """The mean of the weighted terms, whose denominators are constants in the gradient."""
    p, fixed, t = twin.y, twin.y.detach(), tensor(target)
    terms = {
        "l1": lambda: F.l1_loss(p, t, reduction="none"),
        "l2": lambda: F.mse_loss(p, t, reduction="none"),
        "relative_l1": lambda: (p - t).abs() / (fixed.abs() + 0.01),
        "relative_l2": lambda: (p - t) ** 2 / (fixed**2 + 0.01),
        "relative_l2_luminance": lambda: (
            (p - t) ** 2 / ((fixed[:, :3] @ tensor([[0.299], [0.587], [0.114]])) ** 2 + 0.01)
        ),
        "mape": lambda: (p - t).abs() / (t.abs() + 0.01),
        "smape": lambda: (p - t).abs() / ((fixed.abs() + t.abs()) / 2 + 0.01),
        "huber": lambda: F.huber_loss(p, t, reduction="none", delta=huber_delta),
        "cross_entropy": lambda: F.cross_entropy(twin.logits, t.long(), reduction="none")[:, None],
        "binary_cross_entropy": lambda: F.binary_cross_entropy_with_logits(
            twin.logits, t, reduction="none"
        ),
    }[name]()
    return (terms if sample_weight is None else terms * tensor(sample_weight)[:, None]).mean()


def assert_step(net, x, target, loss="l2", sample_weight=None, *, slack=1, **options):
    """One step's loss and gradients are PyTorch's. The arguments may be Arrays."""
    twin = Twin(net, x)
    exact = mean_loss(loss, twin, target, sample_weight, options.get("huber_delta", 1.0))
    expected = twin.backward(exact)
    value, found = step_gradients(net, x, target, expected, sample_weight, loss=loss, **options)
    assert value == pytest.approx(exact.item(), rel=slack * twin.tolerance, abs=0)
    twin.assert_gradients(found, slack)
