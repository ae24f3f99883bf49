"""Plain safetensors files of arrays: our own, and other programs'."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import coopml as cm
from processes import run_script
from reference import DTYPES, assert_same, normal, sample

# Assembled byte by byte from the format's description, with PyTorch's metadata.
STORED = Path(__file__).parents[1] / "data" / "arrays.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.safetensors"


def test_a_foreign_file_loads_and_keeps_its_bfloat16_bits(path):
    arrays = cm.load(STORED, device=cm.get_device())
    assert {name: (x.dtype.name, x.tolist()) for name, x in arrays.items()} == {
        "layer.weight": ("bfloat16", [1, -2.5, 70144]),
        "mask": ("bool", [[True, False]]),
        "steps": ("int32", 7),
    }
    cm.save(path, arrays)
    saved = dict(safetensors.deserialize(path.read_bytes()))["layer.weight"]
    assert (saved["dtype"], bytes(saved["data"])) == ("BF16", bytes.fromhex("803F 20C0 8947"))


def test_a_new_process_on_a_narrow_device(path):
    cm.save(path, {"count": np.uint64([1])})
    source = f"""
        import coopml
        # Nothing has imported bfloat16 yet.
        print(coopml.load({str(STORED)!r})["layer.weight"].dtype)
        try:
            coopml.load({str(path)!r})
        except ValueError as error:
            print(error)
    """
    dtype, refusal = run_script(source, debug="no_int64=1").stdout.splitlines()
    assert dtype == "bfloat16"
    assert "'count' is U64, and the device has no int64" in refusal


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.needs_dtype_of("dtype")
def test_every_dtype_comes_back(dtype, path):
    host = sample((2, 3), dtype)
    cm.save(path, {"device": cm.asarray(host), "hôte": host})
    loaded = cm.load(path)
    assert loaded.keys() == {"device", "hôte"}
    for x in loaded.values():
        assert isinstance(x, cm.Array)
        assert_same(x, host)


def test_the_same_arrays_give_the_same_bytes(path):
    arrays = {f'{k}"\\\n\x7fé😀{d}': sample((k, 3), d) for d in DTYPES for k in (2, 0, 1)}
    cm.save(path, arrays)
    first = path.read_bytes()
    cm.save(path, dict(reversed(arrays.items())))
    assert path.read_bytes() == first


def test_any_layout_gives_a_plain_file(path):
    host = normal((3, 4))
    x = cm.asarray(host)
    arrays = {"a": x.T, "b": host[::-1, ::2], "c": host.astype(">f4"), "d": x[:0], "": host[1, 2]}
    cm.save(path, arrays)
    with safetensors.safe_open(path, "numpy") as file:
        assert [*file.metadata()] == ["coopml"]
        for name, array in arrays.items():
            assert_same(file.get_tensor(name), np.asarray(array, np.float32))
    assert cm.load(path)["d"].shape == (0, 4)
    cm.save(path, {})
    assert cm.load(path) == {}


def test_pytorch_reads_and_writes_the_same_files(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    tensors = {"w": torch.tensor([[1, -2.5]]).bfloat16(), "n": torch.tensor(3).int()}
    save_file(tensors, path, {"format": "pt"})
    cm.save(path, {name: -x for name, x in cm.load(path).items()})
    torch.testing.assert_close(load_file(path), {name: -x for name, x in tensors.items()})


@pytest.mark.parametrize(
    ("arrays", "error", "message"),
    [
        (np.ones(2), TypeError, "a dict of arrays, not ndarray"),
        (cm.nn.Linear(2, 2), TypeError, r"its own save\(path\)"),
        ({1: np.ones(2)}, TypeError, "1: .*must be a string"),
        ({"__metadata__": np.ones(2)}, ValueError, "keeps that name"),
        ({"a": {"b": np.ones(2)}}, TypeError, "'a': expected an array, not dict"),
        ({"a": np.ones(2, object)}, TypeError, "'a': .*no dtype object"),
        ({"a": np.ma.masked_all(2)}, TypeError, r"'a': .*filled"),
    ],
)
def test_what_cannot_be_saved_is_named(arrays, error, message, path):
    with pytest.raises(error, match=message):
        cm.save(path, arrays)
    assert not path.exists()


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=f"No space.*{path.name}"):
        cm.save(path, {"a": np.ones(2)})
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_damaged_file_is_named(path):
    for data in STORED.read_bytes()[:-1], STORED.read_bytes().replace(b"[3]", b"[4]"):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"{path.name}: it is cut short, or is not"):
            cm.load(path)


def test_a_tensor_of_a_missing_dtype_is_named(path):
    header = b'{"scale":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]}}'
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(ValueError, match=f"{path.name}: the tensor 'scale' is F8_E4M3"):
        cm.load(path)
