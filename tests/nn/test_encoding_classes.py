"""Encodings as objects: their sizes, arguments, copies and files."""

import copy
import json
import pickle
from functools import partial

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import coopml as cm
from coopml import nn
from training import POINTS, TARGET


def small_grid(**options):
    return nn.HashGrid(2, 3, 2, 5, 2, 2, **options)


def composite():
    return nn.Composite(
        small_grid(interpolation="smoothstep"),
        nn.Frequency(1, 3),
        nn.TriangleWave(2),
        nn.OneBlob(1, 5),
        nn.SphericalHarmonics(3, unit_cube=True),
        nn.Identity(2, 2, -1),
        nn.DenseGrid(1, 2, 3, seed=1, bounds=(-0.1, 3)),
        nn.TiledGrid(2, 2, 1, 4, seed=2, bounds=(-1, [2, 3])),
    )


def saved(encoding, folder):
    encoding.save(folder / "encoding.safetensors")
    return cm.load(folder / "encoding.safetensors")


def test_sizes():
    parts = composite().parts
    assert [part.dims for part in parts] == [2, 1, 2, 1, 3, 2, 1, 2]
    assert [part.width for part in parts] == [6, 6, 24, 5, 9, 2, 6, 2]
    assert (composite().dims, composite().width) == (14, 60)
    assert [parts[i].resolutions for i in (0, 6, 7)] == [(2, 4, 8), (16, 24), (4, 6)]
    assert [parts[i].table().shape for i in (0, 6, 7)] == [(9 + 25 + 32, 2), (17 + 25, 3), (50, 1)]
    assert nn.Composite(nn.Identity(1)).table() is None


@pytest.mark.parametrize("finest", [512, 1000, 2048, 4096, 2**19])
def test_a_scale_reaches_the_resolution_it_was_chosen_for(finest):
    scale = np.exp(np.log(finest / 16) / 15)
    assert nn.HashGrid(1, log2_size=4, scale=scale).resolutions[-1] == finest


def test_first_values_are_small_and_seeded():
    table = nn.DenseGrid(2, 2, seed=0).table()
    assert table.dtype == np.float32
    assert -1e-4 <= table.min() < -0.9e-4 < 0.9e-4 < table.max() <= 1e-4
    np.testing.assert_array_equal(table, nn.DenseGrid(2, 2, seed=0).table())
    assert not np.array_equal(table, nn.DenseGrid(2, 2, seed=1).table())


def test_tables_are_copied_in_and_out():
    given = np.ones((66, 2), np.float32)
    grid = small_grid(table=given)
    given[:] = grid.table()[:] = 0
    assert grid.table().all()


def test_a_repr_is_the_constructors_call():
    assert repr(small_grid()) == (
        "HashGrid(dims=2, levels=3, features=2, log2_size=5, base_resolution=2, scale=2.0, "
        "interpolation='linear')"
    )
    assert eval(repr(composite()), vars(nn))._layout() == composite()._layout()


@pytest.mark.parametrize("how", ["pickle", "copy", "deepcopy", "file"])
def test_a_copy_keeps_the_trained_table_and_goes_its_own_way(how, tmp_path):
    original = composite()
    table = original._parameters.train_on(cm.get_device())
    table[...] = values = np.arange(table.size, dtype=np.float32)
    other = {
        "pickle": lambda encoding: pickle.loads(pickle.dumps(encoding)),
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "file": lambda encoding: saved(encoding, tmp_path),
    }[how](original)
    table[...] = 0
    assert repr(other) == repr(original)
    assert other._layout() == original._layout()
    np.testing.assert_array_equal(other.table(), values)
    np.testing.assert_array_equal(other.parts[-1].table().ravel(), values[-50:])
    assert not original.table().any()


def test_a_used_grid_pickles_without_private_names_and_follows_its_table():
    grid, x = small_grid(table=np.ones((66, 2))), [0.5, 0.25]
    assert grid(x).tolist() == [1] * 6
    assert b"coopml.nn._" not in pickle.dumps(nn.Composite(grid))
    unpickled = pickle.loads(pickle.dumps(grid))
    grid._parameters.train_on(cm.get_device())[...] = 2
    assert grid(x).tolist() == [2] * 6
    assert unpickled(x).tolist() == [1] * 6


@pytest.mark.parametrize(
    "bounds",
    [(-1, (2, 3)), [[-1, -1], [2, 3]], np.int8([[-1, -1], [2, 3]]), (np.float16(-1), [2, 3])],
)
def test_bounds_are_numbers_or_one_for_each_axis(bounds):
    grid = small_grid(bounds=bounds)
    assert grid.bounds == ((-1, -1), (2, 3))
    assert repr(grid).endswith("bounds=(-1.0, (2.0, 3.0)))")
    assert small_grid().bounds == ((0, 0), (1, 1))


@pytest.mark.long
def test_a_network_and_a_bank_learn_all_of_their_box():
    x = 4 * POINTS - 2
    for make, ids in (nn.MLP, None), (partial(nn.MLPBank.random, 2), np.arange(64) % 2):
        histories = []
        for bounds, points in ((-2, 2), x), ((0, 1), (x + 2) / 4):
            net = make([6, 16, 3], encoding=small_grid(bounds=bounds, seed=0), seed=0)
            trainer = nn.Trainer(net, deterministic=True)
            histories.append(trainer.fit(points, TARGET, 5, ids=ids, progress=False))
        assert histories[0] == histories[1]


def test_the_tcnn_layout_counts_vertices(tmp_path):
    grid = nn.HashGrid(2, 3, 2, 8, 3, 2.3, layout="tcnn")
    assert (grid.resolutions, len(grid.table())) == ((2, 6, 15), 16 + 56 + 256)
    for other in saved(grid, tmp_path), eval(repr(grid), vars(nn)):
        assert other._layout() == grid._layout()


def load_edited(folder, **changes):
    path = folder / "grid.safetensors"
    small_grid(seed=0).save(path)
    with safe_open(path, "numpy") as file:
        header, table = json.loads(file.metadata()["coopml"]), file.get_tensor("table")
    header["object"].update(changes)
    del header["crc32"]
    safetensors.numpy.save_file({"table": table}, path, {"coopml": json.dumps(header)})
    return cm.load(path)


def levels(*pairs):
    return [{"resolution": resolution, "size": size} for resolution, size in pairs]


def test_levels_come_from_the_file(tmp_path):
    grid = load_edited(tmp_path, levels=levels((2, 9), (4, 25), (7, 32)))
    assert grid.resolutions == (2, 4, 7)
    np.testing.assert_array_equal(grid.table(), small_grid(seed=0).table())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"levels": levels((2, 9), (5, 25), (8, 32))}, "5 cells has 32 entries, not 25"),
        ({"levels": levels((2, 9), (4, 25))}, "the tensor 'table' is"),
        ({"levels": levels((2, 9), (4, 25), (2**40, 32))}, "a resolution must be"),
        ({"levels": []}, "number of levels"),
        ({"dims": 10**9}, "dims must be"),
        ({"log2_size": 10**12}, "log2_size must be"),
        ({"interpolation": "cubic"}, "unknown interpolation"),
        ({"bounds": [1, 0]}, "low below high"),
        ({"bounds": None}, "bounds must be"),
        ({"layout": "other"}, "unknown layout"),
        ({"kind": "DenseGrid"}, "unknown field 'log2_size'"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_edited(tmp_path, **changes)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.HashGrid(5), ValueError, "dims must be from 1 to 4"),
        (lambda: nn.HashGrid(2.0), TypeError, "dims must be an integer"),
        (lambda: nn.HashGrid(2, features=9), ValueError, "features must be from 1 to 8"),
        (lambda: nn.HashGrid(2, levels=10**9), ValueError, "levels must be"),
        (lambda: nn.HashGrid(2, scale=0.5), ValueError, "scale must be 1 or more"),
        (lambda: nn.HashGrid(2, scale=np.nan), ValueError, "scale must be finite"),
        (lambda: nn.HashGrid(2, scale=1e30), ValueError, "level 1 would have"),
        (lambda: nn.HashGrid(3, log2_size=30), ValueError, "the table would hold"),
        (lambda: nn.DenseGrid(3), ValueError, "the table would hold"),
        (lambda: small_grid(table=np.zeros(132)), ValueError, r"shape \(66, 2\), not \(132,\)"),
        (lambda: small_grid(table=np.zeros((66, 2), complex)), TypeError, "real numbers"),
        (lambda: small_grid(table=np.full((66, 2), 1e39)), ValueError, "overflows float32"),
        (lambda: small_grid(bounds=1), TypeError, r"bounds must be \(low, high\)"),
        (lambda: small_grid(bounds=("0", "1")), TypeError, r"bounds must be \(low, high\)"),
        (lambda: small_grid(bounds=(0, [1, 1, 1])), ValueError, "a number or 2 numbers"),
        (lambda: nn.HashGrid(3, bounds=[(0, 1)] * 3), ValueError, "a number or 3 numbers"),
        (lambda: small_grid(bounds=(0, [1, 0])), ValueError, "axis 1 runs from 0.0 to 0.0"),
        (lambda: small_grid(bounds=(0, np.inf)), ValueError, "bounds must be finite"),
        (lambda: small_grid(bounds=(np.nan, 1)), ValueError, "bounds must be finite"),
        (lambda: small_grid(bounds=(-3e38, 3e38)), ValueError, "low below high, by"),
        (lambda: small_grid(bounds=(1.7e9, 1.7e9 + 600)), ValueError, "only 4 steps.*origin"),
        (lambda: nn.Frequency(3, 0), ValueError, "frequencies must be"),
        (lambda: nn.OneBlob(2**20, 2), ValueError, "at most 1,048,576 features"),
        (lambda: nn.SphericalHarmonics(9), ValueError, "degree must be from 1 to 8"),
        (lambda: nn.Identity(1, "2"), TypeError, "scale must be a number"),
        (lambda: nn.Ones(2)(np.zeros((3, 0))), ValueError, "Ones takes no input"),
        (nn.Composite, ValueError, "1 to 64 encodings"),
        (lambda: nn.Composite([nn.Identity(1)]), TypeError, "encodings, not list"),
        (lambda: small_grid()(np.zeros((4, 3))), ValueError, r"\(\.\.\., 2\), not \(4, 3\)"),
        (lambda: nn.Identity(1)(0.5), ValueError, r"\(\.\.\., 1\), not \(\)"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
