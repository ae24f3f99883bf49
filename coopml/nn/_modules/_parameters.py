"""Values that start on the host, and that a device may come to train."""

from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._core import Array, Device
from ..._transforms._tracing import depends_on, thread

_LAPSES = attrgetter("_lapses")


class Parameters:
    """A float32 vector. Once a device trains it, that device's copy is the true one."""

    def __init__(self, values: NDArray[np.float32], lead: int = 0) -> None:
        """On a device, the values start `lead` places into their memory."""
        self.size, self._lead = values.size, lead
        self.home: Device | None = None
        self.version = 0  # How often it has been handed out for writing.
        self.is_shared = False  # with the user, who may write to it at any time
        self._host = values
        # The devices that traces read it on, None for the host, and how often those fell behind.
        self._traced: set[Device | None] = set()
        self._lapses = 0
        self._copies: dict[Device, Array] = {}

    def numpy(self) -> NDArray[np.float32]:
        """The values, which the caller must not change. It waits for training to catch up."""
        self.note_use(None)
        return self.for_upload()

    def for_upload(self) -> NDArray[np.float32]:
        """The same, for a copy on a device that `note_use` is told of."""
        return self._host if self.home is None else self._copies[self.home].numpy()

    def note_use(self, device: Device | None) -> None:
        """Notes that a trace reads the values on this device.

        The trace holds until they are trained elsewhere, or shared.
        """
        if _core.is_tracing():
            self._traced.add(device)
            depends_on(self, _LAPSES, "a network that trains elsewhere")

    def part(self, where: slice) -> NDArray[np.float32]:
        """`numpy()[where]`, without reading the rest from a device."""
        self.note_use(None)
        return self._host[where] if self.home is None else self._copies[self.home][where].numpy()

    def is_current_on(self, device: Device) -> bool:
        """Whether a copy on this device stays current. Any other has to be made for each use."""
        return self.home in (None, device)

    def on(self, device: Device) -> Array:
        """The values on a device, for reading."""
        self.note_use(device)
        if not self.is_current_on(device):
            return self._upload(self.for_upload(), device)
        if device not in self._copies:
            self._copies.setdefault(device, self._upload(self._host, device))
        return self._copies[device]

    def share(self) -> None:
        if _core.is_tracing() and self._traced and not self.is_shared:
            # Its earlier uses did not repack the weights, which is right only this once.
            thread.notes.unwatchable = "a network's parameters()"
        self._lapses += not self.is_shared
        self.is_shared = True

    def train_on(self, device: Device, writes: bool = True) -> Array:
        """The values on a device, as the one true copy."""
        self.version += writes
        if len(self._traced) > (device in self._traced):
            self._traced &= {device}
            self._lapses += 1
        if self.home != device:
            self._copies, self.home = {device: self.on(device)}, device
        return self._copies[device]

    def _upload(self, values: NDArray[np.float32], device: Device) -> Array:
        if not self._lead:
            return _core.upload(values, device)
        return _core.upload(np.pad(values, (self._lead, 0)), device)[self._lead :]

    def __reduce__(self) -> tuple[type["Parameters"], tuple[NDArray[np.float32]]]:
        return Parameters, (self.numpy(),)
