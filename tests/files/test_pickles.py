"""One pickle of everything: what it names, and that it opens on another process's device."""

import copy
import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import coopml as cm
from coopml import nn
from coopml.graphics import TextureSampler
from drivers import two_devices
from processes import run_script
from reference import assert_same, normal
from training import assert_saves_as

DATA = Path(__file__).parents[1] / "data"


@cm.jit
def doubled(x):
    return 2 * x


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not re.match(r"coopml.*\._(?!_)", f"{module}.{name}")
        return super().find_class(module, name)


def everything():
    paths = {*DATA.glob("*-v1.safetensors")} - {DATA / "module-v1.safetensors"}  # needs its class
    stored = {path.stem: cm.load(path) for path in sorted(paths)}
    view = cm.asarray(np.arange(12).reshape(3, 4).astype(cm.bfloat16))[::-1, 1::2]
    return {
        **stored,
        "view": view,
        "device": view.device,
        "chain": nn.Sequential(stored["embedding-v1"], cm.abs, cm.cumsum),
        "jitted": cm.jit(stored["layer-norm-v1"]),
        "sampler": TextureSampler(stored["neural-texture-v1"]),
        "generator": cm.random.default_rng(0),
    }


@pytest.mark.parametrize("library", ["pickle", "cloudpickle"])
def test_everything_opens_on_the_default_device_of_another_process(library, tmp_path):
    objects = everything()
    objects["jitted"](objects["chain"]([2, 0])[:2])  # Used, they hold traces and device memory.
    data = pytest.importorskip(library).dumps(objects)
    assert not re.findall(rb"coopml[.\w]*\._\w+", data)
    (tmp_path / "pickle").write_bytes(data)
    source = f"""
        import pathlib, pickle
        import coopml as cm
        folder = pathlib.Path({str(tmp_path)!r})
        it = pickle.loads((folder / "pickle").read_bytes())
        assert it["device"] is it["view"].device is cm.devices()[1]
        assert (it["view"].dtype, it["view"].tolist()) == (cm.bfloat16, [[9, 11], [5, 7], [1, 3]])
        row = it["embedding-v1"](1)
        assert (row.device, row.tolist()) == (it["device"], [3, -4.5])
        for name in it:
            if name.endswith("-v1"):
                it[name].save(folder / name)
    """
    run_script(source, **two_devices(tmp_path) | {"COOPML_DEVICE": 1})
    for name in (name for name in objects if name.endswith("-v1")):
        objects[name].save(tmp_path / "original")
        assert (tmp_path / name).read_bytes() == (tmp_path / "original").read_bytes(), name


def test_a_deep_copy_of_everything_keeps_the_device_and_shares_no_array():
    objects = everything()
    twins = copy.deepcopy(objects)
    assert twins["device"] is copy.copy(objects["device"]) is objects["device"]
    objects["view"][...] = 0
    objects["layer-norm-v1"].weight[...] = 0
    assert twins["view"].tolist() == [[9, 11], [5, 7], [1, 3]]
    assert twins["jitted"](np.float32([1, 5])).tolist() == [-1.5, 2]


def test_a_deep_copy_of_a_layer_stays_where_its_weights_went(tmp_path):
    source = """
        import copy
        import coopml as cm
        layer, other = cm.nn.Embedding.from_weights([[1], [2]]), cm.devices()[1]
        layer(cm.asarray([0], device=other))
        row = copy.deepcopy(layer)(1)
        assert (row.device, row.tolist()) == (other, [2])
    """
    run_script(source, **two_devices(tmp_path) | {"COOPML_DEVICE": 0})


def test_stored_pickles_of_layers_and_an_array_still_open(tmp_path):
    """The file is never written again."""
    held = PublicOnly(io.BytesIO((DATA / "layers-v1.pickle").read_bytes())).load()
    for name in "embedding", "layer-norm", "quantized-linear":
        assert_saves_as(held[name], DATA / f"{name}-v1.safetensors", tmp_path)
    assert (held["array"].dtype, held["array"].tolist()) == (cm.bfloat16, [[1, -2.5], [3, 4]])


def test_a_quantised_layer_pickles_the_tensors_of_its_file():
    stored = DATA / "quantized-linear-v1.safetensors"
    data = pickle.dumps(cm.load(stored))
    assert all(tensor.tobytes() in data for tensor in load_file(stored).values())
    assert b"words" not in data


def test_public_functions_pickle_by_their_public_names():
    for name in cm.__all__:
        if callable(function := getattr(cm, name)):
            data = pickle.dumps(function)
            assert b"coopml._" not in data, name
            assert pickle.loads(data) is function


def through_a_pickle(value):
    return PublicOnly(io.BytesIO(pickle.dumps(value))).load()


def test_result_tuples_keep_their_types():
    x = np.float32([3, 1, 3])
    for result in cm.topk(x, 2), cm.unique_all(x), cm.unique_counts(x), cm.unique_inverse(x):
        twin = through_a_pickle(result)
        assert type(twin) is type(result)
        assert [each.tolist() for each in twin] == [each.tolist() for each in result]
    assert through_a_pickle(cm.random.default_rng) is cm.random.default_rng


def test_descriptions_name_only_public_modules():
    device = cm.get_device()
    with cm.profile() as profile:
        cm.ones(2, cm.float32)
    limits = cm.finfo(cm.bfloat16), cm.finfo(cm.float32)
    maps = cm.load(DATA / "neural-texture-v1.safetensors").maps
    for value in *limits, maps, device.memory(), *device.matrix_shapes:
        twin = through_a_pickle(value)
        assert (type(twin), twin) == (type(value), value)
    assert through_a_pickle(cm.iinfo(cm.int8)).max == 127
    assert through_a_pickle(profile).kernels[0].name == profile.kernels[0].name
    assert through_a_pickle(cm.__array_namespace_info__()).default_device() is device


def test_gradients_name_only_public_modules():
    net, x, dy = nn.Linear(2, 1, dtype=cm.float32), np.float32([[2, 3]]), np.float32([[5]])
    own = through_a_pickle(net.vjp(x)[1](dy)[1])
    of_bank = through_a_pickle(nn.MLPBank([net, net]).vjp(x, [1])[1](dy)[1])
    assert (type(own), type(of_bank)) == (nn.Gradients, nn.BankGradients)
    assert own[0][0].tolist() == of_bank[1][0][0].tolist() == [[10, 15]]


def test_a_jitted_function_pickles_as_any_function_does():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    x, shift = normal(5), cm.asarray(normal(5, seed=1))
    local = cm.jit(lambda x: x + shift)
    local(x)
    data = pytest.importorskip("cloudpickle").dumps(local)
    assert_same(PublicOnly(io.BytesIO(data)).load()(x), x + shift.numpy())


def test_a_jitted_method_is_bound():
    class Scaler:
        factor = 2

        @cm.jit
        def scale(self, x):
            return self.factor * x

    assert Scaler().scale(np.float32([3])).tolist() == [6]
