"""Sharing out each host's devices among its workers."""

from __future__ import annotations

import logging
import warnings
from collections import Counter
from collections.abc import Iterable

from distributed import Client, Scheduler, Worker, WorkerPlugin

import coopml as cm

from .._runtime._devices import matching_devices

_NAME = "coopml-device"
_log = logging.getLogger("coopml.dask")


class DevicePlugin(WorkerPlugin):  # type: ignore[misc]
    """Sets each worker's default device to the GPU of its host that has the fewest workers.

    `devices` limits the choice to those that these indices, names or APIs give in `get_device`.
    Register it with `client.register_plugin`, and it also serves workers that join or restart.
    """

    name = _NAME

    def __init__(self, devices: Iterable[int | str] | int | str | None = None) -> None:
        if isinstance(devices, int | str):
            devices = [devices]
        self._devices = None if devices is None else list(devices)
        if self._devices == []:
            raise ValueError("devices must name at least one device, or be None for all GPUs")
        for which in self._devices or ():
            # A Device belongs to this process, and would arrive as the worker's default.
            if isinstance(which, bool) or not isinstance(which, int | str):
                raise TypeError(f"a worker's device is an index or a name, not {which!r}")

    async def setup(self, worker: Worker) -> None:
        # A GPU's workers are counted together, whichever API they use.
        candidates = _candidates(self._devices)
        indices = [device.index for device in candidates]
        # Only the scheduler knows which workers are alive, and it answers them one at a time.
        async with Client(
            worker.scheduler.address,
            asynchronous=True,
            set_as_default=False,
            security=worker.security,
        ) as client:
            chosen = await client.run_on_scheduler(_claim, worker.address, indices)
        cm.set_device(candidates[indices.index(chosen)])
        _log.info("worker %s runs on %r", worker.address, cm.get_device())


def _candidates(wanted: list[int | str] | None) -> list[cm.Device]:
    best = cm.get_device(0)  # With no device, this raises the error that says what to install.
    if wanted is not None:
        return [device for which in wanted for device in matching_devices(which)]
    if best.kind == "cpu":
        message = f"no GPU was found, so this worker runs on {best.name}, a far slower CPU driver"
        warnings.warn(message, cm.SoftwareDeviceWarning, stacklevel=1)
    return [device for device in cm.devices() if device.kind != "cpu"] or cm.devices()


def _claim(address: str, indices: list[int], dask_scheduler: Scheduler) -> int:
    """Picks a worker's device, on the scheduler.

    A claim lies in its worker's record, and so ends with the worker.
    """
    workers = dask_scheduler.workers
    own = workers[address]
    own.extra.pop(_NAME, None)
    users = Counter(each.extra.get(_NAME) for each in workers.values() if each.host == own.host)
    own.extra[_NAME] = chosen = min(indices, key=users.__getitem__)
    return chosen
