"""The gradients of networks and losses, and optimisers' steps, in float64, and bounds on them."""

import copy
import math

import numpy as np
import pytest
from numpy.linalg import norm

import encoding_reference
from coopml import nn, optim
from launches import more_on_a_gpu as more_on_a_gpu
from reference import ACTIVATIONS, epsilon, linear, normal, random_layers, rounded, wide

_sigmoid, _softmax = ACTIVATIONS["sigmoid"], ACTIVATIONS["softmax"]
_erfc = np.vectorize(math.erfc, otypes=[float])


def _gelu_tanh_derivative(z):
    scale = math.sqrt(2 / math.pi)
    t = np.tanh(scale * (z + 0.044715 * z**3))
    return (1 + t) / 2 + z / 2 * (1 - t**2) * scale * (1 + 3 * 0.044715 * z**2)


_DERIVATIVES = {
    "none": np.ones_like,
    "relu": lambda z: z > 0,
    "leaky_relu": lambda z: np.where(z > 0, 1, 0.01),
    "gelu": lambda z: _erfc(-z / math.sqrt(2)) / 2 + z * np.exp(-z * z / 2) / math.sqrt(math.tau),
    "gelu_tanh": _gelu_tanh_derivative,
    "silu": lambda z: _sigmoid(z) * (1 + z * _sigmoid(-z)),
    "sigmoid": lambda z: _sigmoid(z) * _sigmoid(-z),
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "exp": np.exp,
    "softplus": _sigmoid,
    "hardswish": lambda z: np.where(np.abs(z) < 3, z / 3 + 0.5, z > 0),
    "squareplus": lambda z: (1 + z / np.hypot(z, 2)) / 2,
    "sine": np.cos,
}


def _through_activation(name, z, dy):
    """The gradient of z, from that of its activation."""
    if name != "softmax":
        return dy * _DERIVATIVES[name](z)
    y = _softmax(z)
    return y * (dy - (dy * y).sum(1, keepdims=True))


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
    error, size = norm(actual - expected), norm(expected)
    assert error <= bound, f"{note}: off by {error:.3g} in {size:.3g}; the bound is {bound:.3g}"


class Twin:
    """A network's forward pass on `x`, rounded where the network rounds.

    `backward` and `loss` set `dx` and `gradients`, which is in the order of `parameters`.
    """

    def __init__(self, net, x):
        self.dtype, self._encoding = net.dtype, copy.deepcopy(net.encoding)
        self.x = rounded(x, np.float32 if net.encoding else net.dtype)
        hidden = net.activation
        if not isinstance(hidden, tuple | list):
            hidden = [hidden] * (len(net.widths) - 2)
        self._names = [name or "none" for name in (*hidden, net.output_activation)]
        self._layers = [(rounded(weight, net.dtype), bias) for weight, bias in net.weights()]
        self._inputs, self._sums = [], []

        y = encoding_reference.encode(net.encoding, self.x) if net.encoding else self.x
        for name, (weight, bias) in zip(self._names, self._layers, strict=True):
            self._inputs.append(rounded(y, net.dtype))
            self._sums.append(linear(self._inputs[-1], weight, bias))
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
        smooth = np.ones(len(self.x), bool)
        for name, z in zip(self._names, self._sums, strict=True):
            if name.endswith("relu"):
                smooth &= (np.abs(z) > max(epsilon(self.dtype), 1e-5)).all(1)
            if name == "hardswish":
                smooth &= (np.abs(np.abs(z) - 3) > 16 * max(epsilon(self.dtype), 1e-5)).all(1)
        return smooth

    def backward(self, dy, of_logits=False):
        """Takes the gradient of `y`, or of `logits`, back through the network."""
        names = [*self._names[:-1], "none"] if of_logits else self._names
        stages = zip(names, self._layers, self._inputs, self._sums, strict=True)
        dy, self.gradients, self._spreads = wide(dy), [], []
        for name, (weight, bias), x, z in reversed(list(stages)):
            dz, count = _through_activation(name, z, dy), 1 if bias is None else 2
            self.gradients[:0] = [dz.T @ x, dz.sum(0)][:count]
            self._spreads[:0] = [norm(dz * norm(x, axis=1, keepdims=True)), norm(dz)][:count]
            dy = dz @ weight
        self.dx = (
            encoding_reference.input_gradient(self._encoding, self.x, dy) if self._encoding else dy
        )
        if hasattr(self._encoding, "table"):
            self.gradients.append(encoding_reference.table_gradient(self._encoding, self.x, dy))
            self._spreads.append(0)

    def loss(self, name, target, sample_weight=1.0, huber_delta=1.0):
        """The mean of the weighted terms, whose gradient it takes back through the network."""
        of_logits = name.endswith("cross_entropy")
        terms, derivatives = _loss_terms(
            name, self.logits if of_logits else self.y, wide(target), huber_delta
        )
        shares = wide(sample_weight).reshape(-1, 1) / terms.size
        self.backward(derivatives * shares, of_logits)
        return float((terms * shares).sum())

    def assert_gradients(self, found, slack=1):
        """The rows' errors add as squares even where their terms cancel, so a bound follows the
        larger of a gradient and the root of its rows' squares.
        """
        tolerance = slack * self.tolerance + math.sqrt(len(self.x)) * epsilon(np.float32) / 2
        for index, (actual, expected, spread) in enumerate(
            zip(found, self.gradients, self._spreads, strict=True)
        ):
            bound = tolerance * max(norm(expected), spread)
            assert_near(actual, expected, bound, f"parameter {index}")

    def assert_input_gradient(self, found):
        assert_near(found, self.dx, self.tolerance * norm(self.dx), "dx")


def _loss_terms(name, p, t, huber_delta):
    """A loss's terms, and their derivatives by p, in which denominators are constants."""
    if name == "cross_entropy":
        chosen = np.arange(p.shape[1]) == t[:, None]
        return (np.logaddexp.reduce(p, axis=1) - p[chosen])[:, None], _softmax(p) - chosen
    if name == "binary_cross_entropy":
        return np.logaddexp(0, p) - t * p, _sigmoid(p) - t
    d = p - t
    if name == "huber":
        clipped = d.clip(-huber_delta, huber_delta)
        return clipped * (d - clipped / 2), clipped
    denominator = {
        "l1": lambda: 1,
        "l2": lambda: 1,
        "relative_l1": lambda: np.abs(p) + 0.01,
        "relative_l2": lambda: p**2 + 0.01,
        "relative_l2_luminance": lambda: (p[:, :3] @ [[0.299], [0.587], [0.114]]) ** 2 + 0.01,
        "relative_l2_luminance_sum": lambda: (
            ((p[:, :3] + p[:, 3:6]) @ [[0.299], [0.587], [0.114]]) ** 2 + 0.01
        ),
        "mape": lambda: np.abs(t) + 0.01,
        "smape": lambda: (np.abs(p) + np.abs(t)) / 2 + 0.01,
    }[name]()
    terms, derivatives = (d**2, 2 * d) if "l2" in name else (np.abs(d), np.sign(d))
    return terms / denominator, derivatives / denominator


class Follower:
    """An optimiser's steps on float64 copies of `values`, with PyTorch's formulas and defaults."""

    def __init__(self, values, kind, options):
        self.values, self.steps, self._kind = [wide(each) for each in values], 0, kind
        self.options = {
            "lr": 1e-2 if kind == "SGD" else 1e-3,
            "weight_decay": 1e-2 if kind == "AdamW" else 0,
            "momentum": 0,
            "nesterov": False,
            "betas": (0.9, 0.999),
            "eps": 1e-8,
        } | options
        self._moments = [np.zeros((2, *each.shape)) for each in self.values]

    def step(self, gradients, clip_norm=None, moving=None):
        """`moving` has a mask for each value. Where that is False, the value and moments stay."""
        gradients = [wide(each) for each in gradients]
        length = norm(np.concatenate(gradients, axis=None))
        scale = min(1, clip_norm / (length + 1e-6)) if clip_norm else 1
        self.steps += 1
        for value, moments, gradient, mask in zip(
            self.values, self._moments, gradients, moving or [True] * len(gradients), strict=True
        ):
            change, *new_moments = self._change(value, scale * gradient, *moments, **self.options)
            np.copyto(value, value - change, where=mask)
            np.copyto(moments, new_moments, where=mask)

    def _change(self, value, g, first, second, lr, weight_decay, momentum, nesterov, betas, eps):
        decay = weight_decay * value
        if self._kind != "AdamW":
            g, decay = g + decay, 0
        if self._kind == "SGD":
            first = momentum * first + g
            return lr * (g + momentum * first if nesterov else first), first, second
        first = betas[0] * first + (1 - betas[0]) * g
        second = betas[1] * second + (1 - betas[1]) * g**2
        mean, square = first / (1 - betas[0] ** self.steps), second / (1 - betas[1] ** self.steps)
        return lr * (mean / (np.sqrt(square) + eps) + decay), first, second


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


def assert_step(net, x, target, loss="l2", sample_weight=None, *, slack=1, **options):
    """One step's loss and gradients are the twin's. The arguments may be Arrays."""
    twin, weight = Twin(net, x), 1 if sample_weight is None else sample_weight
    exact = twin.loss(loss, target, weight, options.get("huber_delta", 1.0))
    value, found = step_gradients(
        net, x, target, twin.gradients, sample_weight, loss=loss, **options
    )
    assert value == pytest.approx(exact, rel=slack * twin.tolerance, abs=0)
    twin.assert_gradients(found, slack)
