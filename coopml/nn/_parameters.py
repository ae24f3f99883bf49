"""Values that start on the host, and that a device may come to train."""

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._core import Array, Device


class Parameters:
    """A float32 vector. Once a device trains it, that device's copy is the true one."""

    def __init__(self, values: NDArray[np.float32]) -> None:
        self.size = values.size
        self.home: Device | None = None
        self.version = 0  # How often it has been handed out for writing.
        self._host = values
        self._copies: dict[Device, Array] = {}

    def numpy(self) -> NDArray[np.float32]:
        """The values, which the caller must not change. It waits for training to catch up."""
        return self._host if self.home is None else self._copies[self.home].numpy()

    def part(self, where: slice) -> NDArray[np.float32]:
        """`numpy()[where]`, without reading the rest from a device."""
        return self._host[where] if self.home is None else self._copies[self.home][where].numpy()

    def is_current_on(self, device: Device) -> bool:
        """Whether a copy on this device stays current. Any other has to be made for each use."""
        return self.home in (None, device)

    def on(self, device: Device) -> Array:
        """The values on a device, for reading."""
        if not self.is_current_on(device):
            return _core.upload(self.numpy(), device)
        if device not in self._copies:
            self._copies.setdefault(device, _core.upload(self._host, device))
        return self._copies[device]

    def train_on(self, device: Device) -> Array:
        """The values on a device, for writing."""
        self.version += 1
        if self.home != device:
            self._copies, self.home = {device: self.on(device)}, device
        return self._copies[device]

    def __reduce__(self) -> tuple[type["Parameters"], tuple[NDArray[np.float32]]]:
        return Parameters, (self.numpy(),)
