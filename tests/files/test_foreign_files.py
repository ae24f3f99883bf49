"""What `cm.load` makes of other programs' files: tied weights, shards, and other formats."""

import gzip
import json
import pickle

import numpy as np
import pytest
from safetensors.numpy import save_file

import coopml as cm
from reference import assert_same, normal

INDEX = "model.safetensors.index.json"
TENSORS = {name: normal(3, seed=seed) for seed, name in enumerate("abc")}


def write_index(folder, places, **metadata):
    fields = {"metadata": {"total_size": 36, **metadata}, "weight_map": places}
    (folder / INDEX).write_text(json.dumps(fields, indent=2))
    return folder / INDEX


def assert_arrays(found, expected):
    assert [*found] == sorted(expected)
    for name, array in found.items():
        assert isinstance(array, cm.Array)
        assert_same(array, expected[name])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file({name: TENSORS[name] for name in "ac"}, folder / "1.safetensors")
    cm.save(folder / "2.safetensors", {"b": TENSORS["b"]})
    write_index(folder, {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"})
    return folder


def test_tied_weights_are_one_array_under_each_name(tmp_path):
    tensors = TENSORS | {"pt": normal(2)}
    save_file(tensors, tmp_path / "file", {"format": "pt", "head": "a", "b": "a", "note": "d"})
    arrays = cm.load(tmp_path / "file")
    assert_arrays(arrays, tensors | {"head": TENSORS["a"]})
    assert arrays["head"] is arrays["a"]


def test_pytorchs_files(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_model

    model, path = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3))), tmp_path / "file"
    model[2].weight = model[1].weight = model[0].weight
    save_model(model, path)
    assert_arrays(cm.load(path), model.state_dict())
    for as_zip in True, False:
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=as_zip)
        with pytest.raises(ValueError, match=r"a PyTorch file; open it with torch\.load"):
            cm.load(path)


def test_an_index_gives_all_its_shards(folder):
    assert_arrays(cm.load(folder / INDEX), TENSORS)
    # It decides between two copies, may leave a tensor out, and has the ties of all shards.
    save_file({"a": -TENSORS["a"], "b": TENSORS["b"]}, folder / "2.safetensors")
    places = [("a", "1.safetensors"), ("b", "2.safetensors")]
    for order in places, places[::-1]:
        index = write_index(folder, dict(order), head="b")
        assert_arrays(cm.load(str(index)), TENSORS | {"head": TENSORS["b"]})


def test_shards_may_be_links_in_a_download_cache(folder, tmp_path):
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for path in folder.iterdir():
        (snapshot / path.name).symlink_to(f"../../model/{path.name}")
    # Hugging Face's cache keeps large files in a further folder, which its models share.
    (folder / "1.safetensors").symlink_to((folder / "1.safetensors").rename(tmp_path / "shared"))
    assert_arrays(cm.load(snapshot / INDEX), TENSORS)


@pytest.mark.parametrize("name", ["../other", "{}/other", "link", "up/other", "up/model/../other"])
def test_an_index_stays_inside_its_folder(name, folder, tmp_path):
    save_file(TENSORS, tmp_path / "other")
    (folder / "link").symlink_to("../other")
    (folder / "up").symlink_to("..")
    with pytest.raises(ValueError, match=f"{INDEX}: its shard .* leads outside its folder"):
        cm.load(write_index(folder, {"a": name.format(tmp_path)}))


@pytest.mark.parametrize(
    ("places", "error", "message"),
    [
        ({"a": "3.safetensors"}, FileNotFoundError, r"needs the file .*3\.safetensors"),
        ({"a": "2.safetensors"}, ValueError, r"2\.safetensors: it lacks the tensor 'a'"),
        ({"a": "pointer"}, ValueError, "pointer: .*Git LFS"),
        ({"a": INDEX}, ValueError, "not a safetensors file"),
        ({"a": "nul\0"}, ValueError, INDEX),
        ({"a": 1}, ValueError, f"{INDEX}: .*no 'weight_map'"),
        (None, ValueError, f"{INDEX}: it is JSON, which json.load opens"),
    ],
)
def test_a_wrong_index_is_named(places, error, message, folder):
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(error, match=message):
        cm.load(write_index(folder, places))


def test_a_folder_is_told_which_file_to_give(folder):
    with pytest.raises(IsADirectoryError, match=f"such as {INDEX}, not a folder"):
        cm.load(folder)


def onnx_model():
    helper = pytest.importorskip("onnx").helper
    return helper.make_model(helper.make_graph([], "empty", [], [])).SerializeToString()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda file: file.write(b"<!DOCTYPE html>\n<html>"), "a web page"),
        (lambda file: file.write(b"GGUF\3\0\0\0" + bytes(16)), "a GGUF file; .* coopml.llm.load"),
        (lambda file: file.write(b'{"weight_map": {"a'), "cut short, or is not JSON"),
        (lambda file: file.write(gzip.compress(b"weights")), "unpack it"),
        (lambda file: file.write(onnx_model()), r"an ONNX model; open it with coopml\.onnx\.load"),
        (lambda file: np.save(file, np.ones(2)), r"\.npy file; open it with numpy\.load"),
        (lambda file: np.savez(file, **TENSORS), r"\.npz archive; open it with numpy\.load"),
        (lambda file: pickle.dump(TENSORS, file), r"pickle\.load"),
    ],
)
def test_another_kind_of_file_is_told_by_its_contents(write, message, tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match=rf"model\.safetensors: .*{message}"):
        cm.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize("start", [b"{", b"\x80\2", b"\x08\x08\x12"])
def test_a_headers_length_is_not_taken_for_another_format(start, tmp_path):
    header = b'{"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    padded = header.ljust(int.from_bytes(start, "little"))
    (tmp_path / "file").write_bytes(start.ljust(8, b"\0") + padded + b"\7")
    assert cm.load(tmp_path / "file")["a"].tolist() == [7]
