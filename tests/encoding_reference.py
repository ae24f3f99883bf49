"""The encodings in float64 PyTorch, straight from their definitions, for autograd to differentiate.

`encode(encoding, x, table)` reads an encoding's settings from its repr.
"""

import itertools
import math
import re
from ast import literal_eval

import numpy as np
import torch

from coopml import nn

PRIMES = 1, 2654435761, 805459861, 3674653429


def identity(x, scale, offset):
    return x * scale + offset


def frequency(x, frequencies):
    # Whole turns go first, or float64 itself would be too coarse for the high octaves.
    angles = torch.fmod(x[..., None] * 2.0 ** torch.arange(frequencies), 2) * math.pi
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def triangle_wave(x, frequencies):
    k = torch.arange(frequencies, dtype=x.dtype)
    phase = (torch.fmod(x[..., None] * 2 ** (k - 1), 1) + k / 4) % 1
    return torch.where(phase < 0.5, 1 - 4 * phase, 4 * phase - 3).flatten(1)


def one_blob(x, bins):
    edges = torch.arange(bins + 1, dtype=x.dtype) / bins
    below = 0
    for turn in (-1, 0, 1):
        u = ((edges + turn - x[..., None] % 1) * bins).clamp(-1, 1)
        below = below + 15 / 16 * (u - 2 * u**3 / 3 + u**5 / 5)
    return below.diff().flatten(1)


def spherical_harmonics(points, degree, unit_cube):
    x, y, z = (2 * points - 1 if unit_cube else points).T
    columns = []
    for band in range(degree):
        for order in range(-band, band + 1):
            m = abs(order)
            legendre = np.polynomial.Legendre.basis(band).deriv(m)
            terms = legendre.convert(kind=np.polynomial.Polynomial).coef
            ratio = math.factorial(band - m) / math.factorial(band + m)
            norm = (-1) ** m * math.sqrt((2 if m else 1) * (2 * band + 1) / (4 * math.pi) * ratio)
            # The imaginary or the real terms of (x + iy)^m.
            around = sum(
                math.comb(m, k) * (-1) ** (k // 2) * x ** (m - k) * y**k
                for k in range(order < 0, m + 1, 2)
            )
            columns.append(norm * around * sum(c * z**k for k, c in enumerate(terms)))
    return torch.stack(columns, 1)


def grid(x, table, resolutions, interpolation, log2_size=None, tiled=False):
    dims, levels, start = x.shape[1], [], 0
    inside = (x >= 0) & (x <= 1)
    x = torch.where(inside, x, (x > 1).to(x.dtype))
    for cells in resolutions:
        side = (resolutions[0] if tiled else cells) + 1
        size = side**dims if log2_size is None else min(side**dims, 2**log2_size)
        cell = (x * cells).detach().floor().clamp(max=cells - 1)
        t = x * cells - cell
        if interpolation == "nearest":
            t = (t >= 0.5) + 0 * t
        elif interpolation == "smoothstep":
            t = 3 * t**2 - 2 * t**3
        total = 0
        for corner in map(torch.tensor, itertools.product((0, 1), repeat=dims)):
            entry = 0
            for axis, vertex in enumerate((cell.long() + corner).T):
                if size == side**dims:
                    entry = entry + vertex % side * side**axis
                else:
                    entry = entry ^ vertex * PRIMES[axis] % size
            weight = torch.where(corner == 1, t, 1 - t).prod(1, keepdim=True)
            total = total + weight * table[start + entry]
        levels.append(total)
        start += size
    assert start == len(table)
    return torch.cat(levels, 1)


_FIXED = {
    nn.Identity: identity,
    nn.Frequency: frequency,
    nn.TriangleWave: triangle_wave,
    nn.OneBlob: one_blob,
    nn.SphericalHarmonics: spherical_harmonics,
}


def encode(encoding, x, table=None):
    """The features of (rows, dims). `table` is shaped like `encoding.table()`, if there is one."""
    if isinstance(encoding, nn.Composite):
        parts, features, start = encoding.parts, [], 0
        for part, inputs in zip(parts, x.split([part.dims for part in parts], 1), strict=True):
            size = part.table().size if hasattr(part, "table") else 0
            features.append(encode(part, inputs, table[start : start + size] if size else None))
            start += size
        return torch.cat(features, 1)

    found = re.findall(r"(\w+)=([^,)]+)", repr(encoding))
    options = {name: literal_eval(text) for name, text in found if name != "dims"}
    if type(encoding) in _FIXED:
        return _FIXED[type(encoding)](x, **options)
    return grid(
        x,
        table.reshape(-1, options["features"]),
        encoding.resolutions,
        options["interpolation"],
        options.get("log2_size"),
        isinstance(encoding, nn.TiledGrid),
    )
