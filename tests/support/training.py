"""The small networks and data that the tests of training share, so that few kernels compile."""

import re

import numpy as np

from coopml import nn

_rng = np.random.default_rng(0)
X = _rng.normal(size=(64, 4)).astype(np.float32)
POINTS = _rng.random((64, 2), np.float32)
TARGET = np.tanh(X[:, :3] + X[:, 1:])
LABELS = TARGET.argmax(1).astype(np.int32)


def grid():
    return nn.HashGrid(2, levels=2, features=2, log2_size=6, base_resolution=4, scale=4, seed=0)


def network(encoded=False, seed=0, **options):
    """It takes POINTS if it is encoded, and X otherwise."""
    return nn.MLP([4, 16, 3], encoding=grid() if encoded else None, seed=seed, **options)


def values(net):
    """The weights, the biases and the table in one vector."""
    parts = [part for pair in net.weights() for part in pair if part is not None]
    return np.concatenate(parts + ([net.encoding.table()] if net.encoding else []), axis=None)


def without_checksum(data):
    """A file's header and tensors, as they were before files had a checksum."""
    end = 8 + int.from_bytes(data[:8], "little")
    return re.sub(rb'\\"crc32\\": \\"\w+\\", ', b"", data[8:end]).rstrip(), data[end:]


def assert_saves_as(saved, stored, folder):
    assert without_checksum(file_of(saved, folder)) == without_checksum(stored.read_bytes())


def file_of(saved, folder):
    """All that a network or a trainer holds, as bytes."""
    saved.save(folder / "snapshot.safetensors")
    return (folder / "snapshot.safetensors").read_bytes()
