"""A scene's light, learnt from a renderer's samples as it runs."""

from __future__ import annotations

import math
import operator
from copy import deepcopy
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

import coopml as cm
from coopml import nn, optim
from coopml.storage import Description, Reader, Storable, Tensors, describe, fields

from ._common import Values
from ._radiance_kernels import INPUTS, Kernels

_LEVELS, _FEATURES, _COARSEST, _LOG2_SIZE = 3, 2, 8, 17
_HIDDEN = (64, 64)
_FINEST = 65536
_LOSS: Final = "l2"
_ONE_A_ROW = ("roughness", "mask")


class RadianceCache(Storable, kind="RadianceCache"):
    """A small network that learns the mean of noisy radiance samples, after Müller et al., 2021.

    `bounds` is the scene's lower and upper corner. The finest grid has `resolution` cells along
    the longest side. A higher `lr` follows changes sooner, and a lower one flickers less. In a
    `Kernel`, it is the function `vec3 name(position, normal, direction[, roughness, albedo])`.
    """

    def __init__(
        self,
        bounds: Values,
        *,
        resolution: int = 64,
        lr: float = 0.002,
        seed: int | None = 0,
        device: cm.Device | int | str | None = None,
    ) -> None:
        corners, chosen = _checked_bounds(bounds), cm.get_device(device)
        if not _COARSEST <= operator.index(resolution) <= _FINEST:
            raise ValueError(f"resolution must be {_COARSEST} to {_FINEST}, not {resolution}")
        # Little momentum, so that it settles soon after a change. A long memory of the gradients'
        # size, so that Adam does not damp the rare large ones.
        adam = optim.Adam(lr, betas=(0.8, 0.999), eps=1e-15)
        trainer = nn.Trainer(_new_network(resolution, seed, chosen), _LOSS, adam)
        self._hold(corners, trainer, np.zeros(3, np.float32), np.zeros(2, np.uint32), chosen)

    @property
    def bounds(self) -> NDArray[np.float32]:
        """The lower and the upper corner, as (2, 3)."""
        return self._bounds.copy()

    @property
    def device(self) -> cm.Device:
        """Where it lives, and where Arrays for it must be."""
        return self._state.device

    @property
    def lr(self) -> Any:
        """The learning rate, or a schedule. It may be changed between updates."""
        return self._trainer.optimizer.lr

    @lr.setter
    def lr(self, lr: Any) -> None:
        self._trainer.optimizer.lr = lr

    @property
    def dropped(self) -> int:
        """How many samples were left out because they held a NaN or an infinity. It waits."""
        low, high = self._dropped.tolist()
        return int(high << 32 | low)

    def update(
        self,
        position: Values,
        normal: Values,
        direction: Values,
        radiance: Values,
        *,
        roughness: Values | None = None,
        albedo: Values | None = None,
        mask: Values | None = None,
    ) -> None:
        """Take one training step on these samples of linear RGB `radiance`. It does not wait.

        The other arguments are those of `query`. Rows where `mask` is False are ignored, whatever
        they hold. Any other row with a NaN or an infinity is dropped and counted.
        """
        rows = self._rows(
            position=position,
            normal=normal,
            direction=direction,
            radiance=radiance,
            roughness=roughness,
            albedo=albedo,
            mask=mask,
        )
        samples = rows.pop("radiance")
        if samples.size:
            inputs, targets, weights = self._kernels.batch(rows, samples, self._dropped)
            self._trainer.step(inputs, targets, sample_weight=weights)

    def query(
        self,
        position: Values,
        normal: Values,
        direction: Values,
        *,
        roughness: Values | None = None,
        albedo: Values | None = None,
        mask: Values | None = None,
    ) -> cm.Array:
        """The mean radiance that it has learnt, as (..., 3) float32. It does not wait.

        `roughness` and `mask` are (...), the others (..., 3), and all broadcast. `roughness` and
        `albedo` lie in [0, 1], and are 1 if left out. Rows where `mask` is False give 0.
        """
        rows = self._rows(
            position=position,
            normal=normal,
            direction=direction,
            roughness=roughness,
            albedo=albedo,
            mask=mask,
        )
        return self._kernels.query(rows)

    def __coopml_function__(self) -> cm.KernelFunction:
        return self._kernels.function()

    def __repr__(self) -> str:
        corners = [[float(str(x)) for x in corner] for corner in self._bounds]
        return f"{type(self).__name__}({corners}, lr={self.lr!r})"

    def __copy__(self) -> Self:
        # Two caches that shared a network would each keep a scale of their own for it.
        return deepcopy(self)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._bounds, self._trainer, self._state.numpy(), self._dropped.numpy()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        bounds, trainer, values, dropped = state
        self._hold(bounds, trainer, values, dropped, trainer.net.device)

    def _hold(
        self,
        bounds: NDArray[np.float32],
        trainer: nn.Trainer[Any],
        state: NDArray[np.float32],
        dropped: NDArray[np.uint32],
        device: cm.Device | None,
    ) -> None:
        self._bounds, self._trainer = bounds, trainer
        self._state = cm.asarray(state, device=device)  # as radiance.glsl describes it
        self._dropped = cm.asarray(dropped, device=device)  # the low and the high word
        self._absent = {
            name: cm.empty(0, _dtype_of(name), device=device) for name in ("albedo", *_ONE_A_ROW)
        }
        lower, upper = map(tuple, bounds.tolist())
        self._kernels = Kernels(trainer.net, lower=lower, upper=upper, state=self._state)

    def _rows(self, **given: Values | None) -> dict[str, cm.Array]:
        """Arrays with the same leading axes, and empty ones for the options that are left out."""
        arrays = {
            name: _as_array(name, values, self.device)
            for name, values in given.items()
            if values is not None or name not in self._absent
        }
        leading = {x.shape if name in _ONE_A_ROW else x.shape[:-1] for name, x in arrays.items()}
        if len(leading) > 1:
            _refuse_columns(arrays)
            try:
                shape = np.broadcast_shapes(*leading)
            except ValueError:
                shapes = ", ".join(f"{name} is {x.shape}" for name, x in arrays.items())
                raise ValueError(f"the leading axes do not broadcast: {shapes}") from None
            for name, x in arrays.items():
                arrays[name] = cm.broadcast_to(x, shape if name in _ONE_A_ROW else (*shape, 3))
        return self._absent | arrays

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        tensors[f"{prefix}bounds"] = self._bounds
        tensors[f"{prefix}state"] = self._state.numpy()
        tensors[f"{prefix}dropped"] = self._dropped.numpy()
        return {"trainer": describe(self._trainer, tensors, f"{prefix}trainer.")}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        (stored,) = fields(description, trainer=dict)
        trainer = reader.restore(stored, f"{prefix}trainer.")
        if not isinstance(trainer, nn.Trainer) or not _fits(trainer.net):
            raise ValueError(f"it needs a trainer of an MLP from {INPUTS} inputs to 3 outputs")
        if stored["loss"] != _LOSS:
            raise ValueError(f"its trainer's loss must be {_LOSS!r}, not {stored['loss']!r}")
        bounds = _checked_bounds(reader.tensor(f"{prefix}bounds", (2, 3)))
        state = reader.tensor(f"{prefix}state", (3,))
        if not np.isfinite(state).all() or min(state[0], state[2]) < 0:
            raise ValueError(f"its brightness is negative or not finite: {state.tolist()}")
        dropped = reader.tensor(f"{prefix}dropped", (2,), np.uint32)
        self = cls.__new__(cls)
        self._hold(bounds, trainer, state, dropped, reader.device)
        return self


def _new_network(resolution: int, seed: int | None, device: cm.Device) -> nn.MLP:
    """A network that starts near 0 everywhere, which stands for the mean brightness."""
    # The half keeps the finest level from being rounded down.
    growth = ((resolution + 0.5) / _COARSEST) ** (1 / (_LEVELS - 1))
    grid = nn.HashGrid(3, _LEVELS, _FEATURES, _LOG2_SIZE, _COARSEST, growth, seed=seed)
    encoding = nn.Composite(grid, nn.SphericalHarmonics(3), nn.Identity(INPUTS - 6))
    *hidden, (last, _) = nn.MLP([encoding.width, *_HIDDEN, 3], seed=seed).weights()
    layers = [*hidden, (0.1 * last, np.zeros(3, np.float32))]
    return nn.MLP.from_weights(layers, dtype=cm.float16, encoding=encoding, device=device)


def _fits(net: object) -> bool:
    return isinstance(net, nn.MLP) and (net.in_features, net.out_features) == (INPUTS, 3)


def _checked_bounds(bounds: Values) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        corners = np.array(bounds, np.float32)
        if corners.shape != (2, 3):
            raise ValueError(f"bounds must be two corners, as (2, 3), not {corners.shape}")
        sides = corners[1] - corners[0]
    if not (sides.min() >= 0 and 1e-30 < sides.max() < 1e30):
        raise ValueError(
            "bounds must be the lower corner and then the upper one, finite and apart in float32, "
            f"not {corners.tolist()}"
        )
    return corners


def _refuse_columns(arrays: dict[str, cm.Array]) -> None:
    """Raises for an (n, 1) array where (n,) is meant.

    Beside (n, 3), an (n, 1) would broadcast to n² rows, and pair each with all the others.
    """
    triples = [x.shape[:-1] for name, x in arrays.items() if name not in _ONE_A_ROW]
    rows = max(triples, key=len)
    for name in arrays.keys() & _ONE_A_ROW:
        if math.prod(rows) > 1 and arrays[name].shape == (*rows, 1):
            raise ValueError(f"{name} has one value a row, so it must be {rows}, not {(*rows, 1)}")


def _dtype_of(name: str) -> Any:
    return cm.bool if name == "mask" else cm.float32


def _as_array(name: str, values: Values | None, device: cm.Device) -> cm.Array:
    data = values if isinstance(values, cm.Array) else cm.asnumpy(values)
    if isinstance(data, cm.Array) and data.device != device:
        for each in data.device, device:
            cm.synchronize(each)  # If one is lost, that is the better error.
        raise ValueError(f"{name} is on {data.device}, and the cache is on {device}")
    if name == "mask" and data.dtype != cm.bool:
        raise TypeError(f"mask must be booleans, not {data.dtype}")
    if data.dtype.kind in "OUSTcMm":
        found = "None" if values is None else data.dtype
        raise TypeError(f"{name} must be real numbers, not {found}")
    if name not in _ONE_A_ROW and data.shape[-1:] != (3,):
        raise ValueError(f"{name} must be (..., 3), not {data.shape}")
    return cm.asarray(data, _dtype_of(name), device=device)
