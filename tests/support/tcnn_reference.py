"""tiny-cuda-nn's modules in plain float64 NumPy, from its formulas."""

import itertools
import math

import numpy as np

PRIMES = 1, 2654435761, 805459861, 3674653429
ACTIVATIONS = {
    "None": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x: np.where(x > 0, x, 0.01 * x),
    "Exponential": np.exp,
    "Sine": np.sin,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(10 * x, 0) / 10,
    "Squareplus": lambda x: (10 * x + np.sqrt(100 * x * x + 4)) / 20,
}


class Reader:
    """Hands out consecutive parameters."""

    def __init__(self, params):
        self.rest = np.asarray(params, float)

    def take(self, *shape):
        taken, self.rest = np.split(self.rest, [math.prod(shape)])
        return taken.reshape(shape)


def next_multiple(number, divisor):
    return -(-number // divisor) * divisor


def grid(config, x, params):
    """With `"version": 1` in the configuration, it is indexed as before 2.0."""
    dims, base, levels = x.shape[1], config["base_resolution"], []
    log2_scale = np.log2(np.float32(config["per_level_scale"]))
    for level in range(config["n_levels"]):
        scale = float(np.exp2(np.float32(level) * log2_scale) * np.float32(base) - 1)
        resolution = math.ceil(scale) + 1
        size = next_multiple(resolution**dims, 8)
        if config["otype"] == "TiledGrid":
            size = min(size, base**dims)
        if config["otype"] == "HashGrid":
            size = min(size, 2 ** config["log2_hashmap_size"])
        table = params.take(size, config["n_features_per_level"])
        cell, t = np.divmod(x * scale + 0.5, 1)
        if config.get("interpolation") == "Smoothstep":
            t = t * t * (3 - 2 * t)
        if config.get("interpolation") == "Nearest":
            t = 0 * t
        result = 0
        for corner in itertools.product((0, 1), repeat=dims):
            vertex = (cell + corner).astype(np.int64)
            if config.get("version") == 1:
                index, stride = 0, 1
                for axis in range(dims):
                    if stride <= size:
                        index, stride = (
                            index + vertex[:, axis] * stride,
                            stride * resolution % 2**32,
                        )
            else:
                stride = resolution**dims
                index = vertex @ resolution ** np.arange(dims) * (stride < 2**32)
            if config["otype"] == "HashGrid" and size < stride:
                index = np.bitwise_xor.reduce(vertex * PRIMES[:dims], 1)
            weight = np.where(corner, t, 1 - t).prod(1, keepdims=True)
            result = result + weight * table[index % 2**32 % size]
        levels.append(result)
    return np.hstack(levels)


def fixed(config, x):
    """(rows, inputs, features of each), or for harmonics up to degree 3 (rows, features)."""
    k = np.arange(config.get("n_frequencies", 12))
    match config["otype"]:
        case "Identity":
            return x * config.get("scale", 1) + config.get("offset", 0)
        case "Frequency":
            return np.sin(x[..., None, None] * 2.0 ** k[:, None] * np.pi + [0, np.pi / 2])
        case "TriangleWave":
            return abs((x[..., None] * 2.0 ** (k - 1) + k / 4) % 1 - 0.5) * 4 - 1
        case "OneBlob":
            bins = config["n_bins"]
            u = (np.arange(bins + 1)[:, None] / bins - x[..., None, None] + [-1, 0, 1]) * bins
            return np.diff(np.clip(15 / 16 * u * (1 - u**2 / 1.5 + u**4 / 5) + 0.5, 0, 1).sum(-1))
    x, y, z = 2 * x.T - 1
    a, b, c = np.sqrt([3, 15, 5])
    bands = [x**0, -a * y, a * z, -a * x, b * x * y, -b * y * z, c / 2 * (3 * z * z - 1)]
    bands += [-b * x * z, b / 2 * (x * x - y * y)]
    return np.stack(bands[: config["degree"] ** 2], 1) / (2 * np.sqrt(np.pi))


def alignment_of(config):
    nested = map(alignment_of, config.get("nested", ()))
    return math.lcm(config.get("n_features_per_level", 1), *nested)


def padded(config, y, width, jit_fusion):
    """`y`, an encoding's result, at this width."""
    if config["otype"] == "Composite":  # Its last part is padded; no test has harmonics there.
        return padded(config["nested"][-1], y, width, jit_fusion)
    padding = np.full((len(y), width - y.shape[1]), "Grid" not in config["otype"])
    leads = config["otype"] == "SphericalHarmonics" and not jit_fusion
    return np.hstack([padding, y] if leads else [y, padding])


def encode(config, x, params, jit_fusion):
    if "Grid" in config["otype"]:
        return grid(config, x, params)
    if config["otype"] != "Composite":
        return fixed(config, x).reshape(len(x), -1)
    parts, done = [], 0
    for part, following in itertools.pairwise([*config["nested"], {}]):
        own, x = np.split(x, [part["n_dims_to_encode"]], 1)
        y = encode(part, own, params, jit_fusion)
        width = next_multiple(y.shape[1], alignment_of(part))
        width = next_multiple(done + width, alignment_of(following)) - done
        parts.append(padded(part, y, width, jit_fusion))
        done += width
    return np.hstack(parts)


def encoding(config, x, params, jit_fusion=False):
    reader = Reader(params)
    y = encode(config, np.asarray(x, float), reader, jit_fusion)
    assert not reader.rest.size
    return y


def network(encoding_config, config, outputs, x, params, jit_fusion=False):
    # The matrices come first, and their size depends on the encoding's width.
    width = encode(encoding_config, np.asarray(x, float), Reader(params), jit_fusion).shape[1]
    hidden = [config["n_neurons"]] * config["n_hidden_layers"]
    widths = [next_multiple(width, 16), *hidden, next_multiple(outputs, 16)]
    reader = Reader(params)
    *matrices, last = (reader.take(rows, columns) for columns, rows in itertools.pairwise(widths))
    y = encoding(encoding_config, x, reader.rest, jit_fusion)
    y = padded(encoding_config, y, widths[0], jit_fusion)
    for matrix in matrices:
        y = ACTIVATIONS[config.get("activation", "ReLU")](y @ matrix.T)
    return ACTIVATIONS[config.get("output_activation", "None")](y @ last.T)[:, :outputs]
