"""Trainers in files and pickles: resuming exactly, other tiers, and the stored format."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import coopml as cm
from coopml import nn, optim
from processes import run_isolated
from reference import assert_same
from training import POINTS, TARGET, X, assert_saves_as, file_of, network, values

DATA = Path(__file__).parents[1] / "data"


def trainer_of(encoded):
    optimizer = optim.AdamW(optim.Cosine(1e-2, 20, warmup=3), (0.8, 0.9), 1e-10)
    options = {"clip_norm": 0.5, "ema": 0.9, "deterministic": True, "seed": 5}
    return nn.Trainer(network(encoded), "l2", optimizer, **options)


def fit(trainer, steps):
    x = POINTS if trainer.net.encoding else X
    return trainer.fit(x, TARGET, steps, 32, progress=False)


@pytest.mark.parametrize("encoded", [False, True])
def test_a_checkpoint_resumes_bit_for_bit(encoded, tmp_path):
    straight, trainer = trainer_of(encoded), trainer_of(encoded)
    history = fit(straight, 20)
    assert fit(trainer, 10) == history[:10]
    trainer.save(tmp_path / "half")
    twins = cm.load(tmp_path / "half"), pickle.loads(pickle.dumps(trainer)), copy.deepcopy(trainer)
    for resumed in *twins, trainer:
        assert (resumed.steps, repr(resumed)) == (10, repr(straight))
        assert fit(resumed, 10) == history[10:]
        assert file_of(resumed, tmp_path) == file_of(straight, tmp_path)


def test_a_checkpoint_opens_on_any_tier(tier, tmp_path):
    trainer = trainer_of(encoded=True)
    fit(trainer, 3)
    trainer.save(tmp_path / "trainer")
    with cm.max_tier("portable"):
        loaded = cm.load(tmp_path / "trainer")
        assert file_of(loaded, tmp_path) == (tmp_path / "trainer").read_bytes()
        resumed = fit(loaded, 3)
    assert resumed == pytest.approx(fit(trainer, 3), rel=1e-2)


def test_the_stored_trainer_still_opens(tmp_path):
    """The file is never written again. It took one step on a gradient of ones, and skipped one."""
    trainer = cm.load(DATA / "trainer-v1.safetensors")
    assert_saves_as(trainer, DATA / "trainer-v1.safetensors", tmp_path)
    assert (trainer.steps, trainer.skipped) == (2, 1)
    assert repr(trainer.optimizer) == repr(optim.SGD(optim.Exponential(0.5, 0.5), 0.5))
    assert_same(values(trainer.net), np.float32([0.5, 1.5, 2.5, 3.5, 4.5]))
    assert_same(values(trainer.averaged()), values(trainer.net))
    _, grads = trainer.net.vjp([0.5])[1]([1])
    for gradient in *grads[0], grads.encoding:
        gradient[...] = 1
    trainer.apply(grads)  # The momentum is now 1.5, and the rate 1/8.
    assert_same(values(trainer.net), np.float32([0.5, 1.5, 2.5, 3.5, 4.5]) - 1.5 / 8)


def stored_encodings():
    """What tests/data/encodings-v1.safetensors holds. That file is never written again."""
    sizes = {"levels": 2, "features": 1, "base_resolution": 1, "scale": 3}
    return nn.Composite(
        nn.HashGrid(2, log2_size=2, table=np.arange(8)[:, None], **sizes),
        nn.DenseGrid(1, interpolation="smoothstep", table=np.arange(6)[:, None], **sizes),
        nn.TiledGrid(1, interpolation="nearest", table=np.arange(4)[:, None], **sizes),
        nn.Frequency(1, 2),
        nn.TriangleWave(1, 3),
        nn.OneBlob(1, 4),
        nn.SphericalHarmonics(2, unit_cube=True),
        nn.Identity(1, 2, -1),
    )


def test_the_stored_encodings_still_open(tmp_path):
    stored, expected = DATA / "encodings-v1.safetensors", stored_encodings()
    assert repr(cm.load(stored)) == repr(expected)
    assert_same(cm.load(stored).table(), expected.table())
    assert_saves_as(expected, stored, tmp_path)


def test_an_old_pickle_of_a_network_still_opens(tmp_path):
    net = pickle.loads((DATA / "sequential-v1.pickle").read_bytes())
    assert_saves_as(net, DATA / "sequential-v1.safetensors", tmp_path)
    assert net[0].encoding is None
    assert net[0]([1, 2, 3]).tolist() == [14.5, 0]


def copy_without_a_device(folder):
    trainer = cm.load(DATA / "trainer-v1.safetensors")
    pickle.loads(pickle.dumps(trainer)).averaged().save(Path(folder, "average"))
    trainer_of(encoded=True).save(Path(folder, "new"))
    assert not cm._runtime._devices.known_devices()


def test_checkpoints_need_no_device(tmp_path):
    run_isolated(copy_without_a_device, str(tmp_path))
    assert fit(cm.load(tmp_path / "new"), 2) == fit(trainer_of(encoded=True), 2)


def test_a_function_as_the_rate_cannot_be_saved(tmp_path):
    with pytest.raises(TypeError, match="cannot save <function"):
        nn.Trainer(network(), optimizer=optim.SGD(lambda step: 0.1)).save(tmp_path / "trainer")
    assert not list(tmp_path.iterdir())


def test_a_diverged_trainer_does_not_replace_its_checkpoint(tmp_path):
    trainer = nn.Trainer(network(), optimizer=optim.SGD(1e9))
    trainer.save(tmp_path / "trainer")
    trainer.step(X, TARGET)
    with pytest.raises(ValueError, match=r"diverged.*overflows float16"):
        trainer.save(tmp_path / "trainer")
    assert_same(values(cm.load(tmp_path / "trainer").net), values(network()))


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("trainer", {"loss": "hinge"}, "unknown loss"),
        ("trainer", {"ema": 0.0}, "leaves out the tensor 'average'"),
        ("trainer", {"ema": 1.5}, "ema must be"),
        ("trainer", {"accumulate": 2}, "unknown field 'accumulate'"),
        ("trainer", {"optimizer": {"kind": "SGD"}}, "needs a field 'lr'"),
        ("optimizer", {"kind": "Lion"}, "unknown kind 'Lion'"),
        ("optimizer", {"dampening": 0.1}, "unknown field 'dampening'"),
        ("optimizer", {"lr": "fast"}, "lr must be"),
        ("optimizer", {"lr": {"kind": "SGD"}}, "needs a field"),
        ("tensors", {"first_moment": np.zeros(4, np.float32)}, "'first_moment' is F32"),
        ("tensors", {"counters": np.int32([-1, 0, 0, 0])}, "negative"),
    ],
)
def test_inconsistent_checkpoints_are_refused(part, changes, message, tmp_path):
    with safetensors.safe_open(DATA / "trainer-v1.safetensors", "numpy") as file:
        header = json.loads(file.metadata()["coopml"])
    tensors = safetensors.numpy.load_file(DATA / "trainer-v1.safetensors")
    trainer = header["object"]
    parts = {"trainer": trainer, "optimizer": trainer["optimizer"], "tensors": tensors}
    parts[part].update(changes)
    safetensors.numpy.save_file(tensors, tmp_path / "bad", {"coopml": json.dumps(header)})
    with pytest.raises(ValueError, match=f"cannot load .*{message}"):
        cm.load(tmp_path / "bad")
