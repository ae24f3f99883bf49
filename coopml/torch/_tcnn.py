"""tiny-cuda-nn's PyTorch modules, with its arguments, attributes and vector of parameters."""

import gc
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch

from .. import nn
from .._core import Device
from .._runtime._devices import empty_cache
from ._functional import Functional
from ._layout import read_layout


class Module(torch.nn.Module):
    """The base of tiny-cuda-nn's three modules. `params` holds all the weights, in its order.

    tiny-cuda-nn 1 and 2 index some grids differently. To load such a grid from a state_dict that
    coopml did not save, set `checkpoint_version` to 1 or 2, on the module or on this class.
    """

    checkpoint_version: int | None = None
    _indexing = 2  # the version whose indexing `params` has

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int | None,
        sections: Mapping[str, Any],
        seed: int,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        super().__init__()
        self.n_input_dims, self.seed, self.dtype = n_input_dims, seed, dtype
        self.loss_scale = 128.0 if dtype == torch.float16 else 1.0  # Gradients here need none.
        self.jit_fusion = False
        # A script may go on to change its dicts, for its next module.
        self._sections = deepcopy(sections)
        first = self._build(n_output_dims)
        # Scripts count on finding the weights on the GPU without moving them there.
        device = "cuda" if torch.cuda.is_available() else torch.get_default_device()
        self.params = torch.nn.Parameter(first.to(device))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Maps (..., n_input_dims) to (..., n_output_dims), in `dtype` on the device of `x`."""
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"{type(self).__name__} takes a tensor, not {type(x).__name__}")
        if x.shape[-1:] != (self.n_input_dims,) or x.is_complex():
            raise ValueError(
                f"{type(self).__name__} takes real numbers of shape (..., {self.n_input_dims}), "
                f"not {x.dtype} of shape {tuple(x.shape)}"
            )
        y = self._functional(self._weights(), x.float())
        if not len(self.params):  # DistributedDataParallel waits for an empty gradient too.
            y = y + self.params.sum().to(y.device)
        return self._layout.result(y, self.jit_fusion).to(self.dtype)

    def unwrap(self) -> nn.Module:
        """A coopml network or encoding with the present weights, to save or to export."""
        if reason := self._layout.difference():
            raise ValueError(f"no coopml Module gives this one's results: {reason}")
        return self._functional.copy_with(self._weights())

    def extra_repr(self) -> str:
        """The arguments, for `repr`."""
        names = "n_input_dims", "n_output_dims", "seed", "dtype"
        shown = {name: getattr(self, name) for name in names} | dict(self._sections)
        return ", ".join(f"{name}={value}" for name, value in shown.items())

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: x for name, x in state.items() if name not in ("_layout", "_functional")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._build(self.n_output_dims)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # It is no key, so that tiny-cuda-nn loads the state_dict too.
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["tcnn_version"] = self._indexing

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *rest: Any, **options: Any
    ) -> None:
        shape = getattr(state_dict.get(f"{prefix}params"), "shape", None)
        if shape == self.params.shape and self._layout.depends_on_version():
            version = local_metadata.get("tcnn_version", self.checkpoint_version)
            if version not in (1, 2):
                raise ValueError(
                    f"tiny-cuda-nn 1 and 2 index the grid in {prefix}params differently, and the "
                    "state_dict does not say which wrote it. Before loading, set "
                    f"checkpoint_version, now {version!r}, on the module or on "
                    "coopml.torch.Module: 1 for a tiny-cuda-nn from before 24 June 2025, "
                    "or 2 for a later one"
                )
            if version != self._indexing:
                self._indexing = int(version)
                self._build(self.n_output_dims, self._functional._device)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **options)

    def _build(self, outputs: int | None, device: Device | None = None) -> torch.Tensor:
        """Makes the coopml Module, and gives the first parameters."""
        self._layout, module, first = read_layout(
            type(self).__name__,
            self.n_input_dims,
            outputs,
            self._sections,
            self.seed,
            self._indexing,
        )
        module._device = device  # A network's `device` has no setter.
        self._functional, self.n_output_dims = Functional(module), self._layout.outputs
        return first

    def _weights(self) -> list[torch.Tensor]:
        return self._layout.weights(self.params.float(), self.jit_fusion)


class NetworkWithInputEncoding(Module):
    """An encoding and then a float16 network, each configured as in tiny-cuda-nn."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        encoding_config: Mapping[str, Any],
        network_config: Mapping[str, Any],
        seed: int = 1337,
    ) -> None:
        sections = {"encoding": encoding_config, "network": network_config}
        super().__init__(n_input_dims, n_output_dims, sections, seed)
        self.encoding_config, self.network_config = encoding_config, network_config


class Network(Module):
    """A float16 network, configured as in tiny-cuda-nn. Its input is padded with ones."""

    def __init__(
        self,
        n_input_dims: int,
        n_output_dims: int,
        network_config: Mapping[str, Any],
        seed: int = 1337,
    ) -> None:
        sections = {"encoding": {"otype": "Identity"}, "network": network_config}
        super().__init__(n_input_dims, n_output_dims, sections, seed)
        self.network_config = network_config


class Encoding(Module):
    """An encoding, configured as in tiny-cuda-nn. `dtype` is float16 by default, or float32."""

    def __init__(
        self,
        n_input_dims: int,
        encoding_config: Mapping[str, Any],
        seed: int = 1337,
        dtype: torch.dtype | None = None,
    ) -> None:
        if dtype not in (None, torch.float16, torch.float32):
            raise ValueError(f"an Encoding is torch.float16 or torch.float32, not {dtype}")
        sections = {"encoding": encoding_config}
        super().__init__(n_input_dims, None, sections, seed, dtype or torch.float16)
        self.encoding_config = encoding_config


def supports_jit_fusion() -> bool:
    """True: coopml always compiles its kernels for the model at hand."""
    return True


def free_temporary_memory() -> None:
    """Collects garbage, and returns the device memory that is not in use to the driver."""
    gc.collect()
    empty_cache()
