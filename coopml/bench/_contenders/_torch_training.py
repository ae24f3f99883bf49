"""A training step in eager PyTorch."""

import warnings
from typing import Any

import numpy as np

from .._works._inputs import Inputs
from .._works._training import BETAS, EPS, HASH_PRIMES, Grid, Training

FORMS = "float16 parameters", "autocast"
# Fixed, which spares the kernels of a GradScaler. Without it, float16 gradients of a mean over 10⁸
# values are 0. Adam undoes it, given an eps as many times larger.
_LOSS_SCALE = 1024.0


class TorchStep:
    """A model of its own, in one of `FORMS`. A call trains it, and returns the loss before."""

    def __init__(self, torch: Any, device: Any, work: Training, inputs: Inputs, form: str) -> None:
        self._torch, self._device, self._autocast = torch, device, form == "autocast"
        self._graph: Any = None
        replayed = work.replayed and device.type == "cuda"
        self.note = f"{form}, CUDA graph" if replayed else form
        with torch.inference_mode(False):
            self._x, self._target, *parameters = (torch.tensor(x, device=device) for x in inputs)
            if not self._autocast:
                # A table stays float32: float16 sums lose most of the rows that share an entry.
                count = 2 * (len(work.widths) - 1)
                parameters[:count] = [each.half() for each in parameters[:count]]
            self._parameters = [each.requires_grad_() for each in parameters]
            self._layers = work.layers(parameters)
            self._grid = _HashGrid(torch, work.grid, parameters[-1]) if work.grid else None
            self._optimizer = torch.optim.Adam(
                parameters, work.lr, BETAS, EPS * _LOSS_SCALE, fused=True, capturable=replayed
            )
            if replayed:
                self._capture()

    def __call__(self) -> Any:
        if self._graph is None:
            with self._torch.inference_mode(False):
                return self._step()
        self._graph.replay()
        return self._loss

    def _step(self) -> Any:
        torch = self._torch
        self._optimizer.zero_grad()
        y = self._grid(self._x).half() if self._grid else self._x
        with torch.autocast(self._device.type, torch.float16, self._autocast, cache_enabled=False):
            for count, layer in enumerate(self._layers, 1):
                y = torch.nn.functional.linear(y, *layer)
                if not self._grid or count < len(self._layers):
                    y = y.relu_()
        # mse_loss moves more memory than this. In float16 its factor 2 / n also rounds to 0.
        error = y.detach() - self._target
        loss = torch.linalg.vector_norm(error, dtype=torch.float32).square() / error.numel()
        y.backward(error.mul_(2 * _LOSS_SCALE / error.numel()))
        self._optimizer.step()
        return loss

    def _capture(self) -> None:
        cuda = self._torch.cuda
        start = [each.detach().clone() for each in self._parameters]
        # Workspaces and Adam's state must exist before the capture, which takes real steps.
        stream = cuda.Stream()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            for _ in range(3):
                self._step()
        cuda.current_stream().wait_stream(stream)
        self._optimizer.zero_grad()
        self._graph = cuda.CUDAGraph()
        with cuda.graph(self._graph, stream=stream):
            self._loss = self._step()
        for parameter, values in zip(self._parameters, start, strict=True):
            parameter.detach().copy_(values)
            for state in self._optimizer.state[parameter].values():
                state.zero_()


class _HashGrid:
    """All levels and corners in one gather, whose gradient is one `index_add_`."""

    def __init__(self, torch: Any, grid: Grid, table: Any) -> None:
        self._torch, self._table, self._mask = torch, table, (1 << grid.log2_size) - 1
        cells, sizes = np.array(grid.resolutions), np.array(grid.sizes)
        dense = (cells + 1) ** grid.dims <= sizes
        pitches = (cells[:, None] + 1) ** np.arange(grid.dims)
        factors = np.where(dense[:, None], pitches, HASH_PRIMES[: grid.dims])
        self._dense_levels = int(dense.sum())
        # Rows come last, so that every operation runs along a long axis.
        self._cells, self._factors, self._firsts = (
            torch.tensor(each.astype(np.int32), device=table.device)[..., None]
            for each in (cells[:, None], factors[..., None], (sizes.cumsum() - sizes)[:, None])
        )

    def __call__(self, x: Any) -> Any:
        torch, rows, split = self._torch, len(x), self._dense_levels
        position = x.T.contiguous() * self._cells
        near, fraction = position.int(), position.frac()
        # Each is (levels, axes, sides, rows). The products wrap, as the hash wants.
        terms = torch.stack((near, near + 1), 2) * self._factors
        blends = torch.stack((1 - fraction, fraction), 2)
        dense, hashed = (
            _corners(torch.add, terms[:split]),
            _corners(torch.bitwise_xor, terms[split:]),
        )
        entries = torch.cat((dense, hashed & self._mask)) + self._firsts
        values = self._table.index_select(0, entries.view(-1)).view(*entries.shape, -1)
        features = (values * _corners(torch.mul, blends)[..., None]).sum(1)
        return features.transpose(0, 1).reshape(rows, -1)


def _corners(combine: Any, sides: Any) -> Any:
    """(levels, corners, rows), by combining one side of each axis in every way."""
    result, *others = sides.unbind(1)
    for other in others:
        result = combine(result[:, :, None], other[:, None]).flatten(1, 2)
    return result
