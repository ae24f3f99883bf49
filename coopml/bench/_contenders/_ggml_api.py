"""The part of ggml's C API that multiplies matrices on its Vulkan back end, through ctypes."""

import ctypes
import re
import sys
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._contender import UnavailableError

_TYPES = {"float32": 0, "float16": 1}
_PREC_F32 = 10
_LOG_LEVEL_WARN = 3
_MOST_NODES = 16384
_CONTEXT_BYTES = 16 << 20  # Ample for three tensors' descriptions and a graph of _MOST_NODES.

_LogCallback = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


# By library and name without "ggml_": the result's type, then the arguments'.
_FUNCTIONS: dict[str, dict[str, tuple[Any, ...]]] = {
    "base": {
        "version": (c_char_p,),
        "log_set": (None, _LogCallback, c_void_p),
        "init": (c_void_p, _InitParams),
        "free": (None, c_void_p),
        "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
        "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
        "mul_mat_set_prec": (None, c_void_p, c_int),
        "new_graph_custom": (c_void_p, c_void_p, c_size_t, c_bool),
        "build_forward_expand": (None, c_void_p, c_void_p),
        "graph_add_node": (None, c_void_p, c_void_p),
        "graph_clear": (None, c_void_p),
        "graph_n_nodes": (c_int, c_void_p),
        "backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
        "backend_buffer_free": (None, c_void_p),
        "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
        "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
        "backend_graph_compute": (c_int, c_void_p, c_void_p),
    },
    "vulkan": {
        "backend_vk_get_device_count": (c_int,),
        "backend_vk_get_device_description": (None, c_int, c_char_p, c_size_t),
        "backend_vk_init": (c_void_p, c_size_t),
    },
}


class Backend:
    """ggml's Vulkan back end on the named device. It lasts as long as the process."""

    def __init__(self, folder: Path, device_name: str) -> None:
        self.api = _load(folder)
        self.version: str = self.api.version().decode()
        self.matrix_cores = "unknown"
        self._wanted = device_name
        self._log_callback = _LogCallback(self._log)  # ggml keeps only a pointer to it.
        self.api.log_set(self._log_callback, None)
        names = [self._device_name(i) for i in range(self.api.backend_vk_get_device_count())]
        if device_name not in names:
            raise UnavailableError(
                f"ggml does not offer {device_name}; GGML_VK_VISIBLE_DEVICES chooses its devices"
            )
        self.handle = self.api.backend_vk_init(names.index(device_name))

    def _device_name(self, index: int) -> str:
        name = ctypes.create_string_buffer(256)
        self.api.backend_vk_get_device_description(index, name, len(name))
        return name.value.decode(errors="replace")

    def _log(self, level: int, message: bytes, _: object) -> None:
        text = message.decode(errors="replace")
        if level >= _LOG_LEVEL_WARN or "WARNING" in text:
            print(text, end="", file=sys.stderr)
        # Only the log tells which matrix extension ggml found.
        if self._wanted in text and (found := re.search(r"matrix cores: (\w+)", text)):
            self.matrix_cores = found[1]


class Graph:
    """`x @ weight.T` in float32 sums, repeated as the nodes of one graph.

    The nodes share their result, so ggml puts a barrier between them. So does coopml, whose
    products reuse the memory of the last result.
    """

    def __init__(self, backend: Backend, x: NDArray[Any], weight: NDArray[Any]) -> None:
        api = self._api = backend.api
        self._backend = backend.handle
        self._shape = len(x), len(weight)
        self._queued = 0
        self._context = api.init(_InitParams(_CONTEXT_BYTES, None, no_alloc=True))
        tensors = [
            api.new_tensor_2d(self._context, _TYPES[each.dtype.name], *reversed(each.shape))
            for each in (weight, x)
        ]
        self._product = api.mul_mat(self._context, *tensors)
        api.mul_mat_set_prec(self._product, _PREC_F32)
        self._graph = api.new_graph_custom(self._context, _MOST_NODES, False)
        self._buffer = api.backend_alloc_ctx_tensors(self._context, self._backend)
        if not self._buffer:
            api.free(self._context)
            raise MemoryError(f"ggml cannot allocate {x.shape} @ {weight.shape}.T")
        for tensor, each in zip(tensors, (weight, x), strict=True):
            api.backend_tensor_set(tensor, each.ctypes.data, 0, each.nbytes)

    def queue(self) -> None:
        """Add one product to the next `run`."""
        self._queued += 1
        if self._queued == _MOST_NODES:
            self.run()

    def run(self) -> None:
        """Compute the queued products, and wait for them."""
        api, count, self._queued = self._api, self._queued, 0
        if count == 0:
            return
        # Timed rounds are all of one size, so they reuse the graph, as a model would.
        if api.graph_n_nodes(self._graph) != count:
            api.graph_clear(self._graph)
            api.build_forward_expand(self._graph, self._product)
            for _ in range(count - 1):
                api.graph_add_node(self._graph, self._product)
        if status := api.backend_graph_compute(self._backend, self._graph):
            raise UnavailableError(f"ggml failed to compute a graph, with status {status}")

    def result(self) -> NDArray[np.float32]:
        result = np.empty(self._shape, np.float32)
        self._api.backend_tensor_get(self._product, result.ctypes.data, 0, result.nbytes)
        return result

    def free(self) -> None:
        self._api.backend_buffer_free(self._buffer)
        self._api.free(self._context)


def _load(folder: Path) -> SimpleNamespace:
    api = SimpleNamespace()
    for part, functions in _FUNCTIONS.items():
        path = _find_library(folder, part)
        try:
            library = ctypes.CDLL(str(path))
            for name, (result, *arguments) in functions.items():
                function = getattr(library, f"ggml_{name}")
                function.restype, function.argtypes = result, arguments
                setattr(api, name, function)
        except (OSError, AttributeError) as error:
            raise UnavailableError(f"ggml cannot be loaded: {error}") from None
    return api


def _find_library(folder: Path, part: str) -> Path:
    pattern = f"ggml-{part}.dll" if sys.platform == "win32" else f"libggml-{part}.so*"
    for place in (folder, folder / "lib", folder / "bin"):
        if found := sorted(place.glob(pattern)):
            return found[0].absolute()
    raise UnavailableError(f"there is no {pattern} in {folder}, or in its lib or bin")
