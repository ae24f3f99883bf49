"""What changes as a Trainer runs: its counters, moments and random numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._array._indexing import take
from ..._core import Array, Device
from ..._functions._creation import zeros
from ..._transforms._jit import jit
from ._update import State


class TrainerState:
    """It is kept on the host, until a step chooses the device."""

    def __init__(self, **arrays: NDArray[Any]) -> None:
        """They are `counters`, `moments`, `generator`, and `masters` if the model needs any."""
        self.device: Device | None = None
        self.has_compiled = False  # the kernels of a fused step
        self._host, self._names = arrays, tuple(arrays)
        self._state: State | None = None
        self._sampler: Sampler | None = None
        # None if only the device knows.
        self._steps: int | None = sum(arrays["counters"][:2].tolist())

    @property
    def steps(self) -> int:
        if self._steps is None:
            self._steps = sum(self.read("counters")[:2].tolist())
        return self._steps

    def begin_step(self) -> int | None:
        """The count for `end_step`. If that never comes, only the device can tell the count."""
        steps, self._steps = self._steps, None
        return None if steps is None else steps + (not _core.is_tracing())

    def end_step(self, steps: int | None) -> None:
        self._steps = steps

    def on(self, device: Device) -> State:
        if self._state is None:
            # What a trace makes would not outlast it.
            is_new = not self._host["counters"].any() and not _core.is_tracing()
            arrays = {
                name: zeros(x.shape, x.dtype, device=device) if is_new else _core.upload(x, device)
                for name, x in self._host.items()
                if name != "generator"
            }
            self._state = State(arrays["counters"], arrays["moments"], arrays.get("masters"))
            self.device, self._host = device, {"generator": self._host["generator"]}
        return _whole(self._state)

    def sampler_on(self, device: Device) -> "Sampler":
        self.on(device)
        self._sampler = self._sampler or Sampler(self._host["generator"], device)
        return self._sampler

    def read(self, name: str) -> NDArray[Any]:
        """One of the constructor's arguments, as it is now. The caller must not change it."""
        if name == "generator":
            return self._host[name] if self._sampler is None else self._sampler.state()
        if self._state is None:
            return self._host[name]
        values: Array = getattr(_whole(self._state), name)
        return values.numpy()

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: self.read(name) for name in self._names}

    def last_moment(self) -> NDArray[Any]:
        """A copy, made without reading the other moments from the device."""
        moments = self._host["moments"] if self._state is None else _whole(self._state).moments
        return np.array(moments[-1])


class Sampler:
    """Draws batches on the device, from a generator that starts in this state."""

    def __init__(self, state: NDArray[Any], device: Device) -> None:
        from ...random import Generator  # On first use, to keep `import coopml` quick.

        generator = self._generator = Generator(0, device=device)
        generator._state[...] = state

        def draw_batch(size: int, *arrays: Array | None) -> Any:
            """The same random rows of each array."""
            total = next(len(x) for x in arrays if x is not None)
            rows = generator.integers(total, size=size, dtype=np.int32 if total < 2**31 else None)
            return tuple(None if x is None else take(x, rows, 0, mode="clip") for x in arrays)

        self.draw = jit(draw_batch)

    def state(self) -> NDArray[Any]:
        return self._generator._state.numpy()


def _whole(state: State) -> State:
    if state.is_torn:
        state.counters.device._require_usable()
        raise RuntimeError(
            "an error cut this Trainer's last step short, after only some of the parameters "
            "had taken it. Load a checkpoint, or go on with a new Trainer(trainer.net)"
        )
    return state
