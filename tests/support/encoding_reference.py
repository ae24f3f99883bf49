"""The encodings and their gradients in float64, straight from their definitions.

An encoding's settings are read from its repr. Derivatives by x are complex steps: the imaginary
part of f(x + ih) is h f'(x), with no cancellation. So a definition branches on real parts only.
"""

import ast
import itertools
import math

import numpy as np

from coopml import nn

PRIMES = 1, 2654435761, 805459861, 3674653429
_STEP = 1e-30


def _modulo(x, period):
    return x.real % period + (x - x.real)


def _clamped(x, low, high):
    """NaN becomes `low`."""
    return np.where(x.real > high, high, np.where(x.real >= low, x, low))


def identity(x, scale, offset):
    return x * scale + offset


def ones(x, width):
    return np.ones((len(x), width))


def frequency(x, frequencies):
    # Whole turns go first, or float64 itself would be too coarse for the high octaves.
    angles = _modulo(x[..., None] * 2.0 ** np.arange(frequencies), 2) * math.pi
    return np.stack([np.sin(angles), np.cos(angles)], -1)


def triangle_wave(x, frequencies):
    k = np.arange(frequencies)
    phase = _modulo(_modulo(x[..., None] * 2.0 ** (k - 1), 1) + k / 4, 1)
    return np.where(phase.real < 0.5, 1 - 4 * phase, 4 * phase - 3)


def one_blob(x, bins):
    edges = np.arange(bins + 1) / bins
    below = 0
    for turn in (-1, 0, 1):
        u = (edges + turn - _modulo(x[..., None], 1)) * bins
        u = np.where(np.abs(u.real) > 1, np.sign(u.real), u)
        below = below + 15 / 16 * (u - 2 * u**3 / 3 + u**5 / 5)
    return np.diff(below)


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
    return np.stack(columns, 1)


def _aligned_levels(grid, options, x):
    """Each level's vertices an axis, its size, and every row's cell and place in that."""
    x = _clamped(x, 0, 1)
    for cells in grid.resolutions:
        side = (grid.resolutions[0] if isinstance(grid, nn.TiledGrid) else cells) + 1
        size = min(side**grid.dims, 2 ** options.get("log2_size", math.inf))
        cell = np.minimum(np.floor(x.real * cells), cells - 1).astype(np.int64)
        yield side, size, cell, x * cells - cell


def _tcnn_levels(grid, options, x):
    """The same as tiny-cuda-nn defines them, with each level's scale in float32."""
    base = options["base_resolution"]
    most = 2 ** options.get("log2_size", math.inf)
    for level in range(options["levels"]):
        exponent = np.float32(level) * np.float32(math.log2(np.float32(options["scale"])))
        scale = float(np.float32(math.exp2(exponent)) * np.float32(base) - np.float32(1))
        side = math.ceil(scale) + 1
        size = 8 * math.ceil(side**grid.dims / 8)
        size = min(size, base**grid.dims if isinstance(grid, nn.TiledGrid) else most)
        cell = np.floor(x.real * scale + 0.5).astype(np.int64)
        yield side, size, cell, x * scale + 0.5 - cell


def _corners(grid, x):
    """For each corner of each level's cell: the level, and every row's entry and weight."""
    options, dims, start = _options(grid), grid.dims, 0
    low, high = map(np.array, options.get("bounds", (0, 1)))
    tcnn = options.get("layout") == "tcnn"
    levels = (_tcnn_levels if tcnn else _aligned_levels)(grid, options, (x - low) / (high - low))
    for level, (side, size, cell, t) in enumerate(levels):
        if options["interpolation"] == "nearest":
            t = (t.real >= (1 if tcnn else 0.5)) * 1.0
        elif options["interpolation"] == "smoothstep":
            t = 3 * t**2 - 2 * t**3
        for corner in itertools.product((0, 1), repeat=dims):
            entry = 0
            for axis, vertex in enumerate((cell + corner).T):
                if isinstance(grid, nn.HashGrid) and size < side**dims:
                    entry = entry ^ vertex * PRIMES[axis]
                else:
                    entry = entry + (vertex if tcnn else vertex % side) * side**axis
            entry = entry % 2**32 % size
            yield level, start + entry, np.where(corner, t, 1 - t).prod(1, keepdims=True)
        start += size
    assert start == len(grid.table())


_FIXED = {
    nn.Identity: identity,
    nn.Ones: ones,
    nn.Frequency: frequency,
    nn.TriangleWave: triangle_wave,
    nn.OneBlob: one_blob,
    nn.SphericalHarmonics: spherical_harmonics,
}


def _options(encoding):
    keywords = ast.parse(repr(encoding), mode="eval").body.keywords
    return {each.arg: ast.literal_eval(each.value) for each in keywords if each.arg != "dims"}


def _split(columns, sizes):
    return np.split(columns, np.cumsum(sizes)[:-1], axis=1)


def encode(encoding, x):
    """The features of (rows, dims)."""
    x = np.asarray(x, np.result_type(x, np.float64))
    if isinstance(encoding, nn.Composite):
        inputs = _split(x, [part.dims for part in encoding.parts])
        return np.concatenate(list(map(encode, encoding.parts, inputs)), 1)
    if type(encoding) in _FIXED:
        with np.errstate(invalid="ignore"):
            features = _FIXED[type(encoding)](x, **_options(encoding))
    else:
        table = encoding.table()
        features = np.zeros((len(x), len(encoding.resolutions), table.shape[1]), x.dtype)
        for level, entry, weight in _corners(encoding, x):
            features[:, level] += weight * table[entry]
    return features.reshape(len(x), encoding.width)


def input_gradient(encoding, x, dfeatures):
    steps = 1j * _STEP * np.eye(encoding.dims)
    columns = [(encode(encoding, x + step).imag / _STEP * dfeatures).sum(1) for step in steps]
    return np.stack(columns, 1)


def table_gradient(encoding, x, dfeatures):
    """Shaped like `encoding.table()`, and empty if there is none."""
    if type(encoding) in _FIXED:
        return np.zeros(0)
    if isinstance(encoding, nn.Composite):
        parts = encoding.parts
        inputs = _split(x, [part.dims for part in parts])
        upstream = _split(dfeatures, [part.width for part in parts])
        return np.concatenate(list(map(table_gradient, parts, inputs, upstream)), axis=None)
    gradient = np.zeros(encoding.table().shape)
    by_level = np.split(dfeatures, len(encoding.resolutions), axis=1)
    for level, entry, weight in _corners(encoding, np.asarray(x, np.float64)):
        np.add.at(gradient, entry, weight * by_level[level])
    return gradient
