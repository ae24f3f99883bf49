"""A texture's file decoded with NumPy, as docs/textures.md describes it, and untrained textures."""

import json
import struct
import zlib

import numpy as np
from safetensors import safe_open

import coopml as cm
import reference
from coopml import nn


def untrained(layout, prepare, device, steps, seed, progress):
    """Stands in for `fit`, whose kernels are slow to compile. Every bit affects the result."""
    rng = np.random.default_rng(seed)
    words = cm.asarray(rng.integers(0, 2**32, layout.words, np.uint32), device=device)
    (w1, b1), (w2, b2) = reference.random_layers([layout.inputs, 8, layout.channels], seed)
    decoder = nn.MLP.from_weights([(w1, b1), (w2 / 8, b2 / 32)], "hardswish")
    return prepare().channels, words, decoder


def read_file(path):
    with safe_open(path, framework="numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return json.loads(file.metadata()["coopml"]), tensors


def decode(path, mip):
    """A mip's (height, width, channels) samples, and how far a device's may be from them."""
    header, tensors = read_file(path)
    stored = header["object"]
    x = _inputs(stored["layout"], tensors["grids"], mip)
    names = [layer["activation"] for layer in stored["decoder"]]
    layers = [
        [tensors[f"decoder.{k}.{part}"].astype(float) for part in ("weight", "bias")]
        for k in range(len(names))
    ]
    network = x, layers, names[0], names[-1], np.float16
    y, error = reference.mlp(*network), reference.mlp_bound(*network, half_sums=True)
    scale, offset, knee, low, high = tensors["channels"].T

    def values(outputs):
        linear = outputs * scale + offset
        return np.clip(np.where(knee > 0, knee * np.sinh(linear * (knee > 0)), linear), low, high)

    return values(y), values(y + error) - values(y - error) + 1e-6 * abs(values(y))


def _inputs(layout, words, mip):
    depth, cell = layout["depth"], layout["cell"]
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    numbers = bits[: bits.size // depth * depth].reshape(-1, depth) @ 2 ** np.arange(depth)
    features = numbers * 2 / (2**depth - 1) - 1

    full = np.array([layout["height"], layout["width"]])
    for first in range(0, mip + 1, 2):
        fine_shape = *-(-np.maximum(full >> first, 1) // cell), layout["fine_features"]
        sides = [max(layout[f"coarse_{side}"] >> first, 1) for side in ("height", "width")]
        coarse_shape = *sides, layout["coarse_features"]
        counts = np.cumsum([np.prod(fine_shape), np.prod(coarse_shape)])
        fine, coarse, features = np.split(features, counts)
    fine, coarse = fine.reshape(fine_shape), coarse.reshape(coarse_shape)

    size = np.maximum(full >> mip, 1)
    centres = np.moveaxis(np.indices(size), 0, -1) + 0.5
    in_cells = centres * (1 + mip % 2) / cell
    inputs = [2 * each for each in _bilinear_terms(fine, in_cells)]
    inputs.append(sum(_bilinear_terms(coarse, centres / size * sides)))

    place = np.moveaxis(2 * (in_cells % 1) - 1, -1, 0)
    (v, u), (t, s) = place * cell / (cell - 1), (place % 1 * 4 - 2) * (cell > 2)
    code = np.broadcast_arrays(u, v, u * v, s, t, s * t, mip % 2, min(mip // 2, 4) / 2)
    return np.concatenate([*inputs, np.stack(code, axis=-1)], axis=-1)


def _bilinear_terms(grid, places):
    """The four weighted vertices around each (row, column). A vertex is at its cell's centre."""
    low, away = np.divmod(places - 0.5, 1)
    for corner in np.ndindex(2, 2):
        at = np.clip(low + corner, 0, np.array(grid.shape[:2]) - 1).astype(int)
        weight = np.where(corner, away, 1 - away).prod(axis=-1, keepdims=True)
        yield weight * grid[at[..., 0], at[..., 1]]


def write_png(path, image, bits=16, before=(), after=()):
    """At depths that Pillow cannot write. `before` and `after` are chunks around the pixels."""
    height, width, channels = image.shape
    header = struct.pack(">IIBB3x", width, height, bits, [0, 4, 2, 6][channels - 1])
    digits = (image[..., None] >> np.arange(bits)[::-1] & 1).reshape(height, -1)
    rows = zlib.compress(b"".join(b"\0" + np.packbits(row).tobytes() for row in digits))
    chunks = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, *before, b"IDAT" + rows, *after, b"IEND")
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
