"""The encodings in plain array functions, from which their higher derivatives follow."""

import math
from typing import Any

import numpy as np

from ..._array._indexing import take
from ..._core import Array, cos, floor, rint, sin, where
from ..._functions._creation import asarray, full, ones
from ..._functions._manipulation import concat, stack
from ._parts import TCNN1, Kind, Part, tcnn1_strides

_PRIMES = 1, 2654435761, 805459861, 3674653429


def features(parts: tuple[Part, ...], x: Array, table: Array | None) -> Array:
    columns, first = [], 0
    for part in parts:
        own, first = x[:, first : first + part.inputs], first + part.inputs
        y = _grid(part, own, table) if part.kind >= Kind.GRID else _fixed(part, own)
        columns.append(y.reshape(len(x), math.prod(y.shape[1:])))
    return concat(columns, 1)


def _fraction(x: Array) -> Array:
    return x - rint(x)


def _fixed(part: Part, x: Array) -> Array:
    if part.kind == Kind.ONES:
        return ones((len(x), part.number), np.float32, device=x.device)
    if part.kind in (Kind.IDENTITY, Kind.HARMONICS):
        x = x * part.scale + part.offset
        return x if part.kind == Kind.IDENTITY else _harmonics(x, part.number)
    numbers = np.arange(part.number, dtype=np.float32)
    if part.kind == Kind.ONE_BLOB:
        # Each bin's nearest copy on the circle, and with few bins its neighbours.
        edge = _fraction(-x[..., None] + (numbers + 0.5) / part.number) * part.number - 0.5
        copies = [edge + part.number * k for k in (-1, 0, 1)]
        return stack([_quartic(each + 1) - _quartic(each) for each in copies]).sum(0)
    turns = _fraction(_fraction(x / 2)[..., None] * 2**numbers)
    if part.kind == Kind.FREQUENCY:
        return stack([wave(2 * math.pi * turns) for wave in (sin, cos)], -1)
    return 1 - 4 * abs(_fraction(turns + numbers % 4 / 4))


def _quartic(u: Array) -> Array:
    """The kernel's integral from 0."""
    u = u.clip(-1, 1)
    return u * (0.9375 + u * u * (0.1875 * u * u - 0.625))


def _harmonics(direction: Array, degree: int) -> Array:
    """As `spherical_harmonic` in shaders/encoding/fixed.glsl."""
    x, y, z = direction.T
    found: dict[int, Array] = {}
    real, imaginary = (full(x.shape, value, x.dtype, device=x.device) for value in (1, 0))
    start = 0.5 / math.sqrt(math.pi)
    for m in range(degree):
        legendre: Any = start * (math.sqrt(2) if m else 1)
        before: Any = 0
        for band in range(m, degree):
            if band > m:
                factor = math.sqrt((4 * band * band - 1) / (band * band - m * m))
                legendre, before = factor * (legendre * z - before), legendre / factor
            found[band * (band + 1) - m] = legendre * imaginary
            found[band * (band + 1) + m] = legendre * real
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
        start *= -math.sqrt(1 + 0.5 / (m + 1))
    return stack([found[number] for number in sorted(found)], 1)


def _grid(part: Part, x: Array, table: Array | None) -> Array:
    """As shaders/encoding/grid.glsl, with axes for the rows, the levels and a cell's corners."""
    assert table is not None
    tiled = part.kind == Kind.TILED_GRID
    cells, entries = (np.array(column)[:, None] for column in zip(*part.levels, strict=True))
    sides = np.ceil(cells[:1] if tiled and not part.staggered else cells).astype(np.uint32) + 1
    vertices = sides.astype(float) ** part.inputs
    hashed = (vertices > entries) & (not tiled) if part.staggered else vertices != entries
    strides = sides ** np.arange(part.inputs, dtype=np.uint32)
    if part.staggered == TCNN1:
        for level, (side, size) in enumerate(np.hstack([sides, entries]).tolist()):
            strides[level], exceeds = tcnn1_strides(side, part.inputs, size)
            hashed[level] &= exceeds
    cells = cells.astype(np.float32)
    corners = np.arange(2**part.inputs if part.interpolation else 1, dtype=np.uint32)

    weights: Any = np.float32(1)
    dense_index: Any = np.uint32(0)
    hashes: Any = np.uint32(0)
    for axis, (low, high) in enumerate(part.box[: part.inputs]):
        share = (x[:, axis, None, None] - low) * (1 / (high - low))
        if part.staggered:
            near = floor(position := share * cells + 0.5)
        else:
            position = where(share >= 0, where(share <= 1, share, 1), 0) * cells
            near = floor(position).clip(None, cells - 1)
        t, far = position - near, corners >> axis & 1
        if part.interpolation:
            t = t * t * (3 - 2 * t) if part.interpolation == 2 else t
            weights = weights * where(far == 1, t, 1 - t)
        elif not part.staggered:
            near = near + (t >= 0.5)
        vertex = near.astype(np.int32).astype(np.uint32) + far
        vertex = vertex % sides if tiled and not part.staggered else vertex
        dense_index = dense_index + vertex * strides[:, [axis]]
        hashes = hashes ^ vertex * np.uint32(_PRIMES[axis])
    entry = where(hashed, hashes, dense_index) % entries.astype(np.uint32)
    starts = asarray(entries.cumsum(0) - entries, np.uint32, device=x.device)
    own = table[part.first_value :][: int(entries.sum()) * part.features]
    values = take(own.reshape(-1, part.features), entry + starts, 0, mode="clip")
    return (values * weights[..., None] if part.interpolation else values).sum(2)
