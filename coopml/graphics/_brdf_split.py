"""Networks whose first layer keeps its digits in float16.

A sharp highlight is a small difference of large terms in that layer, so rounding its inputs and
weights causes most of a material's error. Each becomes a high and a low part instead. Matrix cores
take 16 inputs at a time, which leaves room for the three products that matter, and for the low part
of the bias, which cooperative vectors would round.
"""

from typing import Any

import numpy as np

from coopml import Device, nn

# The second input is always 0.
_USED = [0, 2, 3, 4, 5]


def split_bank(bank: nn.MLPBank, device: Device | None) -> nn.MLPBank:
    """The same functions, of the inputs that `split_inputs` in brdf.glsl gives."""
    try:
        layers = bank.weights()
    except ValueError:  # They have several shapes.
        networks = (nn.MLP.from_weights(*_split(net.weights(), net)) for net in bank)
        return nn.MLPBank(networks, device=device)
    return nn.MLPBank.from_weights(*_split(layers, bank[0]), device=device)


def _split(layers: list[Any], like: nn.MLP) -> tuple[Any, Any, Any, Any]:
    """The arguments of `from_weights`."""
    (weight, bias), *rest = layers
    offsets = np.zeros_like(weight[..., 0]) if bias is None else bias
    whole = np.concatenate([weight[..., _USED], offsets[..., None]], axis=-1)
    high = whole.astype(like.dtype).astype(np.float32)
    first = np.concatenate([high[..., :-1], high[..., :-1], whole - high], axis=-1)
    return [(first, high[..., -1]), *rest], like.activation, like.output_activation, like.dtype
