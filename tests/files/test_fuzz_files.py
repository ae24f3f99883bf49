"""Every kind of stored file, with flipped bits, cut short, and with descriptions that lie."""

import copy
import json
import random
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import coopml as cm
from fuzzing import allocating_less_than, alter_json, outcome, rounds
from textures import read_file

DATA = Path(__file__).parents[1] / "data"
STORED = sorted(DATA.glob("*-v1.safetensors"))
ODD_VALUES = [
    *(
        None,
        True,
        False,
        "",
        "relu",
        "float32",
        "float64",
        "é\ud800",
        [],
        {},
        [[]],
        [0],
        [2**31, 2],
    ),
    *(-1, 0, 1, 2, 3, 64, 8192, 2**20, 2**24, 2**31 - 1, 2**31, 2**63, 10**400),
    *(-1.0, 0.0, 0.5, 1e-320, 1e308, float("nan"), float("inf")),
    *("MLP", "Linear", "Sequential", "Composite", "HashGrid", "Trainer", "Adam", "Cosine"),
    {"kind": "Identity", "dims": 2**20, "scale": 1.0, "offset": 0.0},
    {"kind": "Frequency", "dims": 1, "n_frequencies": 2},
    {"kind": "LayerNorm", "dtype": "float32", "normalized_shape": [2**30], "eps": 0.1}
    | {"weight": False, "bias": False},
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "victim.safetensors"


@rounds(30, 2000)
@pytest.mark.parametrize("stored", [*STORED, DATA / "arrays.safetensors"], ids=lambda p: p.stem)
def test_no_flipped_bit_and_no_cut_passes(stored, count, path):
    held = cm.load(stored)
    cm.save(path, held) if isinstance(held, dict) else held.save(path)
    whole, rng = path.read_bytes(), random.Random(0)
    for bit in rng.sample(range(8 * len(whole)), min(count, 8 * len(whole))):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        for data in [flipped] if bit % 8 else [flipped, whole[: bit // 8]]:
            path.write_bytes(data)
            with pytest.raises(ValueError, match=r"cannot load .*victim\.safetensors"):
                cm.load(path)


def test_a_damaged_key_does_not_turn_a_network_into_arrays(path):
    cm.nn.Linear(2, 2).save(path)
    path.write_bytes(path.read_bytes().replace(b'"coopml"', b'"coopmm"'))
    with pytest.raises(ValueError, match="has lost the key"):
        cm.load(path)


def alter(header, tensors, rng):
    how, name = rng.random(), rng.choice(sorted(tensors))
    if how < 0.85:
        alter_json(header, ODD_VALUES, rng)
    elif how < 0.9:
        tensors[name] = np.ascontiguousarray(rng.choice([np.ravel, np.transpose])(tensors[name]))
    else:
        tensors[name] = tensors[name].copy()
        tensors[name].reshape(-1).view(np.uint8)[:] = rng.choice([0, 0x7F, 0x80, 0xFF])


@rounds(40, 1500)
@pytest.mark.parametrize("stored", STORED, ids=lambda p: p.stem)
def test_a_lying_description_is_refused_or_costs_little(stored, count, path):
    cm.load(stored)  # Imports are not to be counted.
    original, rng, refused = read_file(stored), random.Random(0), 0
    original[0].pop("crc32", None)
    for _ in range(count):
        header, tensors = copy.deepcopy(original[0]), dict(original[1])
        for _ in range(rng.choice([1, 1, 2])):
            alter(header, tensors, rng)
        safetensors.numpy.save_file(tensors, path, {"coopml": json.dumps(header)})
        start = time.thread_time()
        with allocating_less_than(2**20):
            held = outcome(cm.load, path)
        assert time.thread_time() - start < 5, header
        if isinstance(held, ValueError):
            assert str(path) in str(held)
            refused += 1
        elif not isinstance(held, dict):
            held.save(path)
            assert repr(cm.load(path)) == repr(held), header
    assert refused > count / 2


@pytest.mark.parametrize(
    "shape", [[2**40], [2**62, 4], [0, 2**63], [0, 2**40, 2**40], [1] * 33, [1] * 100, [-1]]
)
def test_a_header_cannot_claim_more_than_the_file_has(shape, path):
    size = 0 if 0 in shape else 4
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    with pytest.raises(ValueError, match="victim"):
        cm.load(path)


def test_a_description_without_end_is_refused(path):
    text = '{"version": 1, "object": ' + '{"kind": "Sequential", "modules": [' * 10_000
    safetensors.numpy.save_file({"x": np.zeros(1)}, path, {"coopml": text})
    with pytest.raises(ValueError, match=r"victim.*nested too deeply"):
        cm.load(path)
