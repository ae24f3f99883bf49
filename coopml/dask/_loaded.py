"""The models that this process has loaded, and running them for any of its threads."""

import logging
import pickle
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import coopml as cm

from .._files._inference import Model, Named, files_of, open_model, run_rows

_MOST_MODELS = 4
_log = logging.getLogger("coopml.dask")


@dataclass(frozen=True)
class File:
    """A model that each worker reads for itself."""

    path: str
    dtype: str | None

    def key(self) -> Hashable:
        return self

    def files(self) -> list[Path]:
        return files_of(self.path)

    def load(self) -> Model:
        _log.info("loading %s on %r", self.path, cm.get_device())
        return open_model(self.path, self.dtype)


@dataclass(frozen=True)
class Pickled:
    """A model that travels in the graph, and that only `load` puts on a device."""

    digest: str
    data: bytes = field(repr=False)

    def key(self) -> Hashable:
        return self.digest

    def files(self) -> list[Path]:
        return []

    def load(self) -> Model:
        _log.info("loading a pickled model on %r", cm.get_device())
        model: Model = pickle.loads(self.data)
        return model


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.model: Model | None = None
        self.stamps: dict[Path, Hashable] = {}

    def refresh(self, source: File | Pickled) -> Model:
        if self.model is None or any(_stamp(path) != old for path, old in self.stamps.items()):
            self.model = None  # The device need not hold both.
            # Taken first, so that a change during the load is seen by the next call.
            self.stamps = {path: _stamp(path) for path in source.files()}
            self.model = source.load()
        return self.model


def _stamp(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return None  # The load will say what is missing.
    # A copy may keep the time of modification, but not that of the last change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


_lock = threading.Lock()
_slots: OrderedDict[Hashable, _Slot] = OrderedDict()


def run(source: File | Pickled, inputs: Named, batch_size: int | None) -> Named:
    key = source.key(), cm.get_device()
    with _lock:
        slot = _slots.setdefault(key, _Slot())
        _slots.move_to_end(key)
        if len(_slots) > _MOST_MODELS:
            _slots.popitem(last=False)
    # One call at a time: any model is then safe, and the device holds a single batch. It has one
    # queue, so more calls would gain little.
    with slot.lock:
        return run_rows(slot.refresh(source), inputs, batch_size)
