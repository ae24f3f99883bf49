"""Saved files: round trips, the stored format, safe writing, and damaged input."""

import errno
import json
import os
import signal
import stat
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import coopml as cm
from coopml import nn, storage
from processes import environment
from reference import assert_same, normal, random_layers
from training import assert_saves_as

DATA = Path(__file__).parents[1] / "data"


def stored_networks():
    """What tests/data/*-v1.safetensors hold. Those files are never written again."""
    linear = nn.Linear.from_weights([[1, 2, 3], [-4, 5, -6]], [0.5, -0.5], activation="relu")
    layers = [([[1, 0], [0, 1], [1, -1]], [0, 1, 2]), (np.eye(3), None), ([[1, 2, 4]], [0.25])]
    mlp = nn.MLP.from_weights(layers, ["relu", None], dtype=cm.float16)
    return {
        "linear": linear,
        "mlp": mlp,
        "sequential": nn.Sequential(linear, nn.Sequential(mlp)),
        "embedding": nn.Embedding.from_weights([[1, 2], [3, -4.5], [5, 6]], dtype=cm.bfloat16),
        "layer-norm": nn.LayerNorm.from_weights([2, 3], [0.5, -1], eps=0, dtype=cm.float16),
    }


@pytest.fixture
def path(tmp_path):
    result = tmp_path / "réseau.safetensors"
    nn.MLP([3, 5, 2], seed=0).save(result)
    return result


@pytest.mark.parametrize(
    ("kind", "x", "y"),
    [
        ("linear", [1, 2, 3], [14.5, 0]),
        ("mlp", [1, 5], [13.25]),
        ("sequential", [1, 2, 3], [82.75]),
        ("embedding", 1, [3, -4.5]),
        ("layer-norm", [1, 5], [-1.5, 2]),
    ],
)
def test_version_1_files_stay_readable_and_are_what_save_writes(kind, x, y, tmp_path):
    stored, expected = DATA / f"{kind}-v1.safetensors", stored_networks()[kind]
    net = cm.load(stored)
    assert (type(net), repr(net)) == (type(expected), repr(expected))
    assert net(x).tolist() == y
    assert_saves_as(expected, stored, tmp_path)


def test_a_float16_network_keeps_its_float32_weights(path):
    layers = [(np.asfortranarray(w), b) for w, b in random_layers([3, 5, 2])]
    net = nn.MLP.from_weights(layers, "silu", "softmax", cm.float16)
    net.save(str(path))
    loaded = cm.load(str(path))
    path.write_bytes(b"")  # The loaded network must not lean on the file.
    for (weight, bias), (expected, expected_bias) in zip(loaded.weights(), layers, strict=True):
        assert_same(weight, expected)
        assert_same(bias, expected_bias)
    assert_same(loaded(normal((4, 3))), net(normal((4, 3))))


def test_load_gives_the_device_to_every_part():
    device = cm.get_device()
    net = cm.load(DATA / "sequential-v1.safetensors", device=device)
    assert repr(net).count(f"device={device._label!r}") == 2


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"cannot save.*lambda"):
        nn.Sequential(nn.Linear(2, 2), lambda x: x + 1).save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        nn.Linear(2, 2).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_save_leaves_the_old_file(path):
    # Past the limit on a file's size, the child gets a signal, and waits there to be killed.
    source = f"""if True:
        import resource, signal, sys
        import coopml
        def wait(*_):
            print("part-way", flush=True)
            sys.stdin.read()
        net = coopml.nn.Linear(100, 100)
        signal.signal(signal.SIGXFSZ, wait)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        net.save({str(path)!r})
    """
    before, pipes = path.read_bytes(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-B", "-c", source], env=environment(), **pipes
    ) as child:
        assert child.stdout.readline() == b"part-way\n"
        child.kill()
        assert child.wait() == -signal.SIGKILL
    assert path.read_bytes() == before
    assert [each.stat().st_size for each in path.parent.glob(".coopml-*.tmp")] == [20_000]


def test_the_checksum_is_what_the_manual_says(path):
    with safetensors.safe_open(path, "numpy") as file:
        text = file.metadata()["coopml"]
    digits = json.loads(text)["crc32"]
    covered = text.replace(digits, "00000000").encode()
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes())):
        covered += f"{name}:F32:{','.join(map(str, tensor['shape']))}:".encode() + tensor["data"]
    assert digits == f"{zlib.crc32(covered):08x}"


def test_a_stored_file_with_a_checksum_is_what_save_writes(path):
    stored = DATA / "mlp-crc32-v1.safetensors"
    assert cm.load(stored).weights()[2][0].tolist() == [[1, 2, 4]]
    stored_networks()["mlp"].save(path)
    assert path.read_bytes() == stored.read_bytes()


def test_kinds_of_users_are_kept_apart_from_ours(path):
    with pytest.raises(ValueError, match=r"needs a dot, as in 'mypackage\.MLP'"):

        class Impostor(storage.Storable, kind="MLP"): ...

    class Tuned(nn.Linear): ...

    Tuned(2, 2).save(path)
    assert type(cm.load(path)) is nn.Linear
    header = {"version": 1, "object": {"kind": "os.system"}}
    safetensors.numpy.save_file({"a": np.ones(1)}, path, {"coopml": json.dumps(header)})
    assert_refused(path, "unknown kind 'os.system'; import the module that defines it")


def test_saving_treats_permissions_and_links_as_open_does(path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    nn.Linear(2, 2).save(link)
    assert link.is_symlink()
    assert isinstance(cm.load(path), nn.Linear)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize("act", [cm.load, nn.Linear(2, 2).save], ids=["load", "save"])
def test_bad_paths_are_named(act, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/net'"):
        act(tmp_path / "absent" / "net")
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        act(tmp_path)


def assert_refused(path, message):
    with pytest.raises(ValueError, match=message) as caught:
        cm.load(path)
    assert str(path) in str(caught.value)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in (0, 4, 8, 100, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert_refused(path, "cut short")


def test_foreign_files_are_refused(path):
    path.write_text("These are not the weights of anything.")
    assert_refused(path, "not a safetensors file")
    for text, message in [("{", "not JSON"), ("[]", "needs a field 'version'")]:
        safetensors.numpy.save_file({"a": np.ones(1)}, path, {"coopml": text})
        assert_refused(path, message)


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("header", {"version": 2, "object": None}, "format version 2.*upgrade coopml"),
        ("header", {"object": []}, "needs a field 'object'"),
        ("object", {"kind": "Transformer"}, "unknown kind 'Transformer'"),
        ("object", {"kind": "Linear"}, "one layer, not 2"),
        ("object", {"kind": "Sequential", "modules": [], "layers": None}, "unknown field"),
        ("object", {"dropout": 0.5}, "unknown field 'dropout'.*upgrade coopml"),
        ("object", {"dtype": "int8"}, "not int8"),
        ("object", {"layers": []}, "at least one layer"),
        ("object", {"layers": [3]}, "needs a field 'inputs'"),
        ("layer", {"activation": "mish"}, "unknown activation 'mish'"),
        ("layer", {"inputs": 4}, r"'layers.0.weight' is F32 \(5, 3\), not F32 \(5, 4\)"),
        ("layer", {"bias": False}, "leaves out the tensor 'layers.0.bias'"),
        ("tensors", {"layers.1.bias": None}, "'layers.1.bias' is missing"),
        ("tensors", {"layers.1.bias": np.ones(2, np.int32)}, "is I32"),
        ("tensors", {"layers.1.bias": np.float32([0, 1e6])}, "overflows float16"),
    ],
)
def test_inconsistent_and_newer_files_are_refused(path, part, changes, message):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["coopml"])
    tensors = safetensors.numpy.load(path.read_bytes())
    del header["crc32"]
    net = header["object"]
    parts = {"header": header, "object": net, "layer": net["layers"][0], "tensors": tensors}
    parts[part].update(changes)
    tensors = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    safetensors.numpy.save_file(tensors, path, {"coopml": json.dumps(header)})
    assert_refused(path, message)


def test_a_protected_file_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "net.safetensors"
    path.write_bytes(b"old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write anywhere
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="net"):
        nn.Linear(2, 2).save(path)
    assert path.read_bytes() == b"old"


def test_a_folder_name_does_not_become_a_file(tmp_path):
    with pytest.raises(IsADirectoryError):
        nn.Linear(2, 2).save(f"{tmp_path}/new/")
    assert not list(tmp_path.iterdir())


def test_a_damaged_dtype_names_the_file(tmp_path):
    path = tmp_path / "net.safetensors"
    nn.Linear(2, 2).save(path)
    path.write_bytes(path.read_bytes().replace(b"float16", b"(2,,)f4"))
    with pytest.raises(ValueError, match=r"net\.safetensors"):
        cm.load(path)
