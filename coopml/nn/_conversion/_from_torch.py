"""Reading a PyTorch Sequential of Linear layers and activations."""

import sys
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from .._modules._layers import WeightsLike

_ACTIVATIONS = {
    "ReLU": "relu",
    "LeakyReLU": "leaky_relu",
    "GELU": "gelu",
    "SiLU": "silu",
    "Hardswish": "hardswish",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Softplus": "softplus",
    "Softmax": "softmax",
}
_NO_EFFECT = ("Identity", "Dropout", "Dropout1d", "AlphaDropout")
_KNOWN = ("Sequential", "Linear", "Flatten", *_ACTIVATIONS, *_NO_EFFECT)


def read_torch(model: Any) -> tuple[WeightsLike, list[str]]:
    """A model's weights, and each layer's activation."""
    # Whoever has such a model has imported PyTorch, so coopml never needs to.
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Sequential, not {type(model).__name__}")
    weights: list[tuple[NDArray[Any], NDArray[Any] | None]] = []
    names: list[str] = []
    for path, kind, module in _leaves(torch.nn, model, "model"):
        if names[-1:] == ["softmax"]:
            raise _refusal(path, module, "nothing can follow a Softmax")
        if kind == "Linear":
            weight, bias = module.weight, module.bias
            if weight.is_meta or weight.is_complex():
                raise _refusal(path, module, "its weights are complex or on the meta device")
            weights.append((_to_numpy(weight), None if bias is None else _to_numpy(bias)))
            names.append("none")
        elif kind == "Flatten":
            if weights or (module.start_dim, module.end_dim) != (1, -1):
                raise _refusal(path, module, "only a plain Flatten() at the start is supported")
        elif names[-1:] == ["none"]:
            names[-1] = _activation(path, kind, module)
        else:
            raise _refusal(path, module, "an activation must follow a Linear")
    if not weights:
        raise ValueError("from_torch: the model has no Linear layer")
    return weights, names


def _leaves(nn: Any, module: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """The modules that do something, in the order they run, each with its path and its class."""
    kind = next((name for name in _KNOWN if isinstance(module, getattr(nn, name))), None)
    if kind is None:
        raise _refusal(path, module, f"the supported modules are {', '.join(_KNOWN)}")
    if getattr(module.forward, "__func__", None) is not getattr(nn, kind).forward:
        raise _refusal(path, module, f"it replaces {kind}'s forward method")
    if any(map(nn.parameter.is_lazy, module.parameters(recurse=False))):
        raise _refusal(path, module, "it has no weights until the model has run once")
    if module._forward_hooks or module._forward_pre_hooks:
        raise _refusal(path, module, "it has forward hooks, which may change its result")
    if kind == "Sequential":
        # Not children(), which lists a module once however often it is used.
        for index, child in enumerate(module):
            yield from _leaves(nn, child, f"{path}[{index}]")
    elif kind not in _NO_EFFECT:
        yield path, kind, module


def _activation(path: str, kind: str, module: Any) -> str:
    if kind == "LeakyReLU" and module.negative_slope != 0.01:
        raise _refusal(path, module, "coopml's leaky_relu has negative_slope=0.01")
    # From 20 on, PyTorch's switch to a straight line is lost in float32's rounding.
    if kind == "Softplus" and (module.beta != 1 or module.threshold < 20):
        raise _refusal(path, module, "coopml's softplus has beta=1 and no threshold")
    # For a (batch, features) input, these all mean the last axis.
    if kind == "Softmax" and module.dim not in (-1, 1, None):
        raise _refusal(path, module, "coopml's softmax runs along the last axis")
    if kind == "GELU" and module.approximate == "tanh":
        return "gelu_tanh"
    return _ACTIVATIONS[kind]


def _to_numpy(tensor: Any) -> NDArray[Any]:
    # float64 holds every torch float exactly, those that NumPy lacks too.
    values: NDArray[Any] = tensor.detach().cpu().to_dense().double().numpy()
    return values


def _refusal(path: str, module: Any, reason: str) -> ValueError:
    name = "None" if module is None else f"{type(module).__name__}({module.extra_repr()})"
    return ValueError(f"from_torch cannot reproduce {name} at {path}: {reason}")
