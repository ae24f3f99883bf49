"""A plain neural texture in PyTorch, at 5 bits a texel and without mips.

Two grids, at 1/4 and 1/8 of the resolution, hold 16 features of 4 bits in each cell. A decoder with
two GELU layers of 64 reads the four nearest fine cells side by side, a blend of the four nearest
coarse ones, and a code for the texel's place in its 8x8 tile.
"""

import math
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# (table, indices) -> the table's row for each index
_Gather: TypeAlias = Callable[[Any, Any], Any]

_FEATURES, _LEVELS = 16, 16
_FINE, _TILE = 4, 8
# 12 of the position code's values are in use. Zeros round the inputs up for the matrix units.
_CODE = 16
_WIDTHS = 5 * _FEATURES + _CODE, 64, 64
_GRID_RATE, _DECODER_RATE = 0.04, 0.01
# Features are the middles of _LEVELS equal parts of [-1, 1].
_SPACING = 2 / _LEVELS
_LIMIT = 1 - _SPACING / 2
_DECODED_AT_ONCE = 2**20


class TorchTexture:
    """Learns `image`, which is (height, width, channels) in [0, 1]."""

    def __init__(self, torch: Any, device: Any, image: NDArray[np.float32]) -> None:
        self._torch, self._device, self._shape = torch, device, image.shape
        self.note = ", as a CUDA graph with TF32" if device.type == "cuda" else ""
        height, width, channels = image.shape
        self._target = self._tensor(image.reshape(-1, channels))
        self._size = self._tensor(np.array([width, height], np.float32))
        self._fine, self._coarse = (
            tuple(map(self._tensor, _neighbours(width, height, cell))) for cell in (_FINE, _TILE)
        )
        self._blends, self._codes = map(self._tensor, _tile_tables())
        generator = np.random.default_rng(0)
        cells = (math.ceil(width / cell) * math.ceil(height / cell) for cell in (_FINE, _TILE))
        self._grids = [self._parameter(generator.normal(0, 0.02, (n, _FEATURES))) for n in cells]
        self._decoder = []
        for inputs, outputs in pairwise((*_WIDTHS, channels)):
            weight = generator.uniform(-1, 1, (outputs, inputs)) / math.sqrt(inputs)
            self._decoder += [self._parameter(weight), self._parameter(np.zeros(outputs))]
        self._decoder[-1].detach().copy_(self._target.mean(0))

    def train(self, steps: int, batch: int) -> None:
        """Takes the steps, as a CUDA graph where there is CUDA, and then rounds the grids."""
        torch, replayed = self._torch, self._device.type == "cuda"
        torch.manual_seed(0)
        # A graph reads the rates from tensors, and moves them along the cosine by itself.
        peaks = self._tensor(np.array([_GRID_RATE, _DECODER_RATE], np.float32))
        rates, angle = peaks.clone(), torch.zeros_like(peaks)
        groups = [
            {"params": self._grids, "lr": rates[0]},
            {"params": self._decoder, "lr": rates[1]},
        ]
        optimizer = torch.optim.Adam(
            groups, betas=(0.9, 0.99), eps=1e-15, fused=True, capturable=replayed
        )

        def step() -> None:
            optimizer.zero_grad()
            self._loss(batch).backward()
            with torch.no_grad():
                torch.mul(peaks, angle.cos().square_(), out=rates)
                angle.add_(math.pi / 2 / steps)
                optimizer.step()
                for grid in self._grids:
                    grid.clamp_(-_LIMIT, _LIMIT)

        flags = torch.backends.cuda.matmul
        before, flags.allow_tf32 = flags.allow_tf32, True
        try:
            (self._replay if replayed else _repeat)(step, steps)
        finally:
            flags.allow_tf32 = before
        for grid in self._grids:
            grid.detach().add_(_LIMIT).div_(_SPACING).round_().mul_(_SPACING).sub_(_LIMIT)

    def decode(self) -> NDArray[np.float32]:
        """The whole image, computed in float32."""
        torch, width = self._torch, self._shape[1]
        texels = torch.arange(len(self._target), device=self._device).split(_DECODED_AT_ONCE)
        with torch.no_grad():
            parts = [self._texels(self._parts(), at % width, at // width, _rows) for at in texels]
        return np.asarray(torch.cat(parts).cpu()).reshape(self._shape)

    def samplers(self, uv: Any) -> dict[str, Callable[[], Any]]:
        """Ways to get the texel under each (u, v) of [0, 1), from float16 grids and weights."""
        parts = [each.detach().half() for each in self._parts()]

        def sample(rows: _Gather) -> Any:
            x, y = (uv * self._size).int().T.contiguous()
            return self._texels(parts, x, y, rows)

        ways: dict[str, _Gather] = {
            "gathers of wide elements": partial(_wide_rows, self._torch),
            "index_select by columns": _rows_by_columns,
            "plain index_select": _rows,
        }
        return {name: partial(sample, rows) for name, rows in ways.items()}

    def _parts(self) -> list[Any]:
        return [*self._grids, self._blends, self._codes, *self._decoder]

    def _loss(self, batch: int) -> Any:
        torch, width = self._torch, self._shape[1]
        at = torch.randint(len(self._target), (batch,), dtype=torch.int32, device=self._device)
        parts = self._parts()
        # Noise as wide as a level stands in for the rounding, which has no gradient.
        parts[:2] = [
            x + torch.empty_like(x).uniform_(-_SPACING / 2, _SPACING / 2) for x in parts[:2]
        ]
        found = self._texels(parts, at % width, at // width, _rows_by_columns)
        return torch.nn.functional.mse_loss(found, _rows(self._target, at))

    def _texels(self, parts: list[Any], x: Any, y: Any, rows: _Gather) -> Any:
        torch = self._torch
        fine, coarse, blends, codes, *decoder = parts
        near, far = (rows(across, x) + rows(down, y) for across, down in (self._fine, self._coarse))
        place = y % _TILE * _TILE + x % _TILE
        blended = (rows(coarse, far) * rows(blends, place)[..., None]).sum(1)
        values = torch.cat((rows(fine, near).flatten(1), blended, rows(codes, place)), 1)
        for first in range(0, len(decoder), 2):
            values = torch.nn.functional.gelu(values) if first else values
            values = torch.nn.functional.linear(values, *decoder[first : first + 2])
        return values

    def _replay(self, step: Callable[[], None], steps: int) -> None:
        cuda, eager = self._torch.cuda, min(steps, 3)
        # Workspaces and Adam's state must exist before the capture, which takes real steps.
        stream = cuda.Stream()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            _repeat(step, eager)
        cuda.current_stream().wait_stream(stream)
        graph = cuda.CUDAGraph()
        with cuda.graph(graph, stream=stream):
            step()
        _repeat(graph.replay, steps - eager)
        cuda.synchronize()

    def _tensor(self, array: NDArray[Any]) -> Any:
        return self._torch.tensor(array, device=self._device)

    def _parameter(self, array: NDArray[Any]) -> Any:
        return self._tensor(array.astype(np.float32)).requires_grad_()


def _rows(table: Any, indices: Any) -> Any:
    """Its gradient is one `index_add_`, where that of `table[indices]` sorts."""
    return table.index_select(0, indices.view(-1)).view(*indices.shape, -1)


def _rows_by_columns(table: Any, indices: Any) -> Any:
    """On CUDA, `index_select` is several times slower for short rows that are contiguous."""
    return _rows(table.T.contiguous().T, indices)


def _wide_rows(torch: Any, table: Any, indices: Any) -> Any:
    """Moves up to 16 bytes as one element, and so has no gradient."""
    wide = table.view(torch.int64 if table[0].nbytes % 16 else torch.complex128)
    places = indices[..., None]
    if (count := wide.shape[1]) > 1:
        places = torch.arange(count, dtype=places.dtype, device=places.device).add(
            places, alpha=count
        )
    return wide.view(-1)[places].view(table.dtype)


def _repeat(step: Callable[[], None], steps: int) -> None:
    for _ in range(steps):
        step()


def _neighbours(width: int, height: int, cell: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """`across[x] + down[y]` are the four cells whose middles surround a texel. They wrap."""
    across, down = (
        ((np.arange(size)[:, None] - cell // 2) // cell + sides) % math.ceil(size / cell)
        for size, sides in ((width, (0, 1, 0, 1)), (height, (0, 0, 1, 1)))
    )
    return across.astype(np.int32), (down * math.ceil(width / cell)).astype(np.int32)


def _tile_tables() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For each place in a tile, the four coarse cells' bilinear weights, and the position code."""
    v, u = ((np.indices((_TILE, _TILE)).reshape(2, -1, 1) + 0.5) / _TILE + 0.5) % 1
    blends = np.hstack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v])
    angles = 2 * np.pi * np.hstack([u * (1, 2, 4), v * (1, 2, 4)])
    codes = np.hstack([np.sin(angles), np.cos(angles), np.zeros((_TILE**2, _CODE - 12))])
    return blends.astype(np.float32), codes.astype(np.float32)
