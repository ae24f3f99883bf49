"""MLPBank's constructors, checks, copies and files."""

import copy
import itertools
import json
import pickle
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import coopml as cm
from banks import PLAIN, SEVERAL, SINGLE, members, values
from coopml import nn
from reference import assert_same, normal
from training import assert_saves_as, file_of, grid

STORED = Path(__file__).parents[1] / "data" / "bank-v1.safetensors"
X = normal((6, 4), np.float16)


def assert_holds(bank, nets):
    assert [repr(net) for net in bank] == [repr(net) for net in nets]
    assert_same(np.concatenate(values(bank)), np.concatenate(values(nets)))


def test_a_bank_gives_back_its_networks():
    nets = members(SEVERAL)
    bank = nn.MLPBank(iter(nets))
    assert (len(bank), bank.in_features, bank.out_features) == (7, 4, 3)
    assert (bank.dtype, bank.encoding, bank.device) == (np.float16, None, cm.get_device())
    assert_holds(bank, nets)
    assert_holds([bank[i] for i in (*range(-7, 0), np.uint8(3))], [*nets, nets[3]])
    for index, error in (7, IndexError), (-8, IndexError), (1.0, TypeError), (slice(2), TypeError):
        with pytest.raises(error, match="index"):
            bank[index]
    with pytest.raises(ValueError, match="3 different shapes"):
        bank.weights()


def test_a_linear_is_an_mlp_of_one_layer():
    linear = nn.Linear(4, 3, activation="tanh")
    (net,) = nn.MLPBank([linear])
    assert (type(net), net.widths, net.output_activation) == (nn.MLP, (4, 3), "tanh")
    assert_same(values([net]), values([linear]))


def test_stacked_weights_are_exact_copies_in_and_out():
    def stacked():
        return [(normal((5, 2, 4)), normal((5, 2))), (np.asfortranarray(normal((5, 3, 2))), None)]

    given = stacked()
    bank = nn.MLPBank.from_weights(given, "silu", "exp")
    for weight, _ in *given, *bank.weights():
        weight[...] = 0
    (w1, b1), (w2, _) = stacked()
    each = [[(w1[i], b1[i]), (w2[i], None)] for i in range(5)]
    assert_holds(bank, [nn.MLP.from_weights(layers, "silu", "exp") for layers in each])
    (found1, found_bias), (found2, nothing) = bank.weights()
    assert nothing is None
    for found, expected in (found1, w1), (found_bias, b1), (found2, w2):
        assert_same(found, expected)


def test_random_networks_differ_and_are_drawn_like_one():
    bank = nn.MLPBank.random(50, [40, 30, 2], "gelu", bias=[True, False], seed=3)
    alone = nn.MLP([40, 30, 2], "gelu", bias=[True, False])
    assert repr(bank[0]) == repr(alone)
    assert len(np.unique(values(bank), axis=0)) == 50
    assert bank.weights()[0][0].std() == pytest.approx(alone.weights()[0][0].std(), rel=0.05)
    assert_holds(bank, nn.MLPBank.random(50, [40, 30, 2], "gelu", bias=[True, False], seed=3))


def test_a_bank_keeps_one_copy_of_equal_encodings():
    first = grid()
    bank = nn.MLPBank(nn.Linear(4, 3, encoding=each) for each in (first, first, grid()))
    assert bank.in_features == 2
    for one, other in itertools.combinations([first, bank.encoding, bank[0].encoding], 2):
        assert one is not other
        assert_same(one.table(), other.table())
    assert nn.MLPBank.random(2, [4, 3], encoding=first).encoding is first


def other_grid():
    return nn.HashGrid(2, 2, 2, log2_size=6, base_resolution=4, scale=4, seed=1)


def encoded(*encodings):
    return [nn.Linear(4, 3, encoding=each) for each in encodings]


@pytest.mark.parametrize(
    ("networks", "error", "message"),
    [
        ([], ValueError, "1 to 65,536 networks, not 0"),
        (itertools.repeat(nn.Linear(1, 1)), ValueError, "1 to 65,536"),
        (nn.Linear(1, 1), TypeError, "list of networks"),
        ([nn.Linear(1, 1), cm.tanh], TypeError, "network 1 must be an MLP"),
        ([nn.Linear(1, 1), nn.Linear(1, 1, dtype="f4")], TypeError, "network 1 is float32"),
        ([nn.Linear(1, 1), nn.Linear(2, 1)], ValueError, "network 1 maps 2 features to 1"),
        ([nn.Linear(1, 1), nn.Linear(1, 2)], ValueError, "network 1 maps 1 features to 2"),
        ([nn.Linear(1, 1)] * 2 + [nn.MLP([1, 129, 1])], ValueError, "network 2 is 129 wide"),
        ([nn.MLP([1] * 66)], ValueError, "network 0 has 65 layers"),
        (encoded(None, grid()), ValueError, "network 1 has HashGrid"),
        (encoded(grid(), None), ValueError, "network 1 has None"),
        (encoded(grid(), other_grid()), ValueError, "network 1 has another table"),
        (encoded(nn.Identity(4), nn.Identity(4, 2)), ValueError, "network 1 has Identity"),
    ],
)
def test_networks_that_do_not_fit_together_are_named(networks, error, message):
    with pytest.raises(error, match=message):
        nn.MLPBank(networks)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([((3, 4), (3,))], r"\(networks, out, in\) array, not \(3, 4\)"),
        ([((0, 3, 4), None)], "non-empty"),
        ([((5, 3, 4), (3,))], r"bias \(3,\) does not match"),
        ([((5, 3, 4), None), ((6, 2, 3), None)], "does not follow"),
        ([((5, 3, 4), None), ((5, 2, 4), None)], "does not follow"),
        ([((65_537, 1, 1), None)], "not 65,537"),
        ([((2, 1, 129), None)], "129 wide"),
    ],
)
def test_stacked_weights_are_checked(shapes, message):
    with pytest.raises(ValueError, match=message):
        nn.MLPBank.from_weights([(np.ones(w), b and np.ones(b)) for w, b in shapes])


def test_other_arguments_are_checked():
    with pytest.raises(ValueError, match="overflows float16"):
        nn.MLPBank.from_weights([([[[1]], [[-1e5]]], None)], dtype=cm.float16)
    with pytest.raises(ValueError, match="count must be from 1 to 65,536"):
        nn.MLPBank.random(0, [4, 3])
    with pytest.raises(ValueError, match="at most 128 wide"):
        nn.MLPBank.random(65536, [2**20, 2**20])
    with pytest.raises(ValueError, match="encoding gives 4 features"):
        nn.MLPBank.random(2, [5, 3], encoding=grid())


@pytest.mark.parametrize(
    ("x", "ids", "error", "message"),
    [
        (X, [0, 1, 2, 3, 4, 7], IndexError, "id 7 is out of range.*0 to 6"),
        (X, -1, IndexError, "id -1 is out of range"),
        (X, np.uint64([2**32]), IndexError, "id 4294967296"),
        (X, np.zeros(6), TypeError, "integers, not float64"),
        (X, np.zeros(6, bool), TypeError, "integers, not bool"),
        (X, None, TypeError, "ids"),
        (X, np.zeros(5, int), ValueError, r"ids must be \(6,\).*not \(5,\)"),
        (X, np.zeros((6, 1), int), ValueError, r"ids must be \(6,\)"),
        (X[:, :3], 0, ValueError, r"takes \(\.\.\., 4\)"),
    ],
)
def test_bad_inputs_raise_before_anything_changes(x, ids, error, message):
    bank = nn.MLPBank(members(SEVERAL))
    trainer, target = nn.Trainer(bank), np.zeros((6, 3))
    for call in (
        lambda: bank(x, ids),
        lambda: bank.vjp(x, ids),
        lambda: trainer.step(x, target, ids=ids),
        lambda: trainer.fit(x, target, ids=ids),
    ):
        with pytest.raises(error, match=message):
            call()
    assert trainer.steps == 0


def test_what_a_trainer_refuses():
    with pytest.raises(TypeError, match="ids are for an MLPBank"):
        nn.Trainer(nn.Linear(4, 3)).step(X, np.zeros((6, 3)), ids=0)
    with pytest.raises(ValueError, match="cannot follow a softmax"):
        nn.Trainer(nn.MLPBank(members(SEVERAL)), "binary_cross_entropy")
    deep = nn.MLPBank([nn.Linear(4, 4), nn.MLP([4] * 14)])
    for call in lambda: nn.Trainer(deep), lambda: deep.vjp(X, 0):
        with pytest.raises(ValueError, match="up to 12 layers, not 13"):
            call()


def test_repr():
    bank = nn.MLPBank(members([PLAIN, SINGLE, PLAIN], encoding=nn.Identity(4)))
    assert repr(bank) == (
        "MLPBank(2 x MLP([4, 21, 3], activation='relu', dtype=float16), "
        "1 x MLP([4, 3], bias=False, dtype=float16), "
        "encoding=Identity(dims=4, scale=1.0, offset=0.0))"
    )
    assert repr(nn.MLPBank(nn.MLP([1, n, 1]) for n in range(1, 99))).endswith("float16), ...)")


def test_copies_hold_the_same_networks(tmp_path):
    nets, device = members(SEVERAL, encoding=grid()), cm.get_device()
    bank = nn.MLPBank(nets, device=device)
    bank.save(tmp_path / "bank")
    assert b"coopml.nn._" not in pickle.dumps(bank)
    for twin in cm.load(tmp_path / "bank"), pickle.loads(pickle.dumps(bank)):
        assert_holds(twin, nets)
        assert_same(twin.encoding.table(), bank.encoding.table())
    for twin in cm.load(tmp_path / "bank", device=device), copy.deepcopy(bank):
        assert repr(twin) == repr(bank)
        assert file_of(twin, tmp_path) == (tmp_path / "bank").read_bytes()
    assert repr(bank[0]).endswith(f"device={device._label!r})")


def stored_bank():
    """What tests/data/bank-v1.safetensors holds. That file is never written again."""
    deep = [([[1, 0], [0, 1], [1, -1]], [0, 1, 2]), ([[1, 2, 4]], None)]
    shapes = deep, [([[3, 5]], [0.5])], [deep[0], ([[-1, 0, 8]], None)]
    encoding = nn.Identity(2, 2)
    return nn.MLPBank(nn.MLP.from_weights(layers, encoding=encoding) for layers in shapes)


def test_the_stored_bank_still_opens_and_is_what_save_writes(tmp_path):
    assert_holds(cm.load(STORED), stored_bank())
    assert_saves_as(stored_bank(), STORED, tmp_path)
    tensors = safetensors.numpy.load_file(STORED)
    assert tensors["shape_of"].tolist() == [0, 1, 0]
    assert tensors["shapes.0.layers.1.weight"].tolist() == [[[1, 2, 4]], [[-1, 0, 8]]]


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("bank", {"shapes": []}, "not 0"),
        ("bank", {"dtype": "int8"}, "float16 or float32"),
        ("bank", {"names": []}, "unknown field 'names'"),
        ("shape", {"count": 3}, "'shapes.0.layers.0.weight' is F32"),
        ("shape", {"count": -2}, "not -2"),
        ("shape", {"layers": []}, "at least one layer"),
        ("layer", {"activation": "softmax"}, "only be the output"),
        ("tensors", {"shape_of": np.int32([0, 1, 1])}, "disagrees"),
        ("tensors", {"shape_of": np.int32([0, -1, 0])}, "disagrees"),
        ("tensors", {"shape_of": np.int32([0, 1])}, "'shape_of' is I32"),
    ],
)
def test_inconsistent_files_are_refused(part, changes, message, tmp_path):
    with safetensors.safe_open(STORED, "numpy") as file:
        header = json.loads(file.metadata()["coopml"])
    tensors, bank = safetensors.numpy.load_file(STORED), header["object"]
    shape = bank["shapes"][0]
    parts = {"bank": bank, "shape": shape, "layer": shape["layers"][0], "tensors": tensors}
    parts[part].update(changes)
    safetensors.numpy.save_file(tensors, tmp_path / "bad", {"coopml": json.dumps(header)})
    with pytest.raises(ValueError, match=f"cannot load .*{message}"):
        cm.load(tmp_path / "bad")


def test_a_full_bank_needs_no_device_memory_and_little_time(tmp_path):
    start, memory = time.process_time(), cm.get_device().memory().in_use
    bank = nn.MLPBank.random(65_536, [4, 5, 3])
    bank.save(tmp_path / "full")
    loaded = pickle.loads(pickle.dumps(cm.load(tmp_path / "full")))
    assert_holds([loaded[0], loaded[-1]], [bank[0], bank[65_535]])
    assert cm.get_device().memory().in_use <= memory
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.MLP([8192] * 1000),
        lambda: nn.MLPBank.random(65536, [128] * 65),
        lambda: nn.from_config({"network": {"n_neurons": 8192, "n_hidden_layers": 999}}, 2, 3),
    ],
)
def test_more_weights_than_any_memory_holds_are_refused_undrawn(make, monkeypatch):
    monkeypatch.setattr(np.random, "default_rng", lambda _: "a generator that cannot draw")
    with pytest.raises(ValueError, match="the most is 8,589,934,592"):
        make()
