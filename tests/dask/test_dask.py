"""coopml.dask: on threads, and on a cluster of two worker processes."""

import logging
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import coopml as cm
from coopml import nn
from coopml.dask import DevicePlugin, _plugin, map_model
from drivers import two_devices
from lookup_model import write_lookup
from reference import assert_same, whole

# Whole numbers, so that every device gives the exact answer.
X, WEIGHT = whole((50, 4)), whole((3, 4), seed=1)
NET = nn.Linear.from_weights(WEIGHT)


class Diarist:
    """NET, which writes down each load and call, and can kill its process once."""

    def __init__(self, folder, fatal_row=None):
        self.folder, self.fatal_row, self.net, self.busy = folder, fatal_row, NET, False

    def __setstate__(self, state):
        vars(self).update(state)
        self.write("loads")

    def __call__(self, x, row):
        assert not self.busy
        self.busy = True
        self.write("calls")
        if self.fatal_row in row and not self.read("deaths"):
            self.write("deaths")
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.02)  # Long enough for other threads and workers to want a share.
        y = self.net(x)
        self.busy = False
        return {"y": y, "row": row, "place": np.tile([os.getpid(), y.device.index], (len(x), 1))}

    def write(self, name):
        with Path(self.folder, name).open("a") as file:
            print(os.getpid(), file=file)

    def read(self, name):
        path = Path(self.folder, name)
        return [int(line) for line in path.read_text().split()] if path.exists() else []


@pytest.mark.long
def test_a_cluster_shares_out_devices_loads_once_and_survives_a_death(tmp_path):
    variables = {k: str(v) for k, v in two_devices(tmp_path).items() if v is not None}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path,
            env=variables,
        ) as cluster,
        Client(cluster) as client,
    ):

        def devices():
            return sorted(client.run(lambda: cm.get_device().index).values())

        client.register_plugin(DevicePlugin([0, 1]))
        assert devices() == [0, 1]
        model, x = Diarist(tmp_path, fatal_row=700), np.tile(X, (20, 1))
        inputs = {"x": da.from_array(x, (10, 4)), "row": da.arange(1000, chunks=10)}
        (outputs,) = dask.compute(map_model(model, inputs))

        assert_same(outputs["y"], x @ WEIGHT.T)
        assert_same(outputs["row"], np.arange(1000))
        (dead,), loads, calls = map(model.read, ["deaths", "loads", "calls"])
        assert len({*calls} - {dead}) >= 1
        assert sorted(loads) == sorted({*calls})
        assert os.getpid() not in loads
        places = np.unique(outputs["place"], axis=0)
        assert len(places) == len({*places[:, 0]})  # Each process kept to one device.

        # The nanny starts a new worker, which gets the dead one's device.
        client.wait_for_workers(2, timeout=60)
        assert devices() == [0, 1]
        assert dead not in client.run(os.getpid).values()
        write_lookup(tmp_path / "model.onnx", X)
        ids = np.arange(50)[:, None]
        inputs = {"ids": da.from_array(ids, 10), "shift": X[ids]}
        assert_same(map_model(tmp_path / "model.onnx", inputs)["y"].compute(), 2 * X[ids])


def test_devices_are_shared_evenly_on_each_host():
    workers = {}

    def join(name, host, indices):
        workers[name] = SimpleNamespace(host=host, extra={})
        return _plugin._claim(name, indices, SimpleNamespace(workers=workers))

    assert [join(name, "one", [0, 1, 2]) for name in "abcde"] == [0, 1, 2, 0, 1]
    assert [join(name, "two", [0, 1]) for name in "fgh"] == [0, 1, 0]
    del workers["b"], workers["e"]
    assert [join(name, "one", [0, 1, 2]) for name in "ijk"] == [1, 1, 2]


def test_a_cpu_driver_is_the_last_resort(monkeypatch):
    found = [SimpleNamespace(kind=kind, name=kind) for kind in ("discrete", "integrated", "cpu")]
    monkeypatch.setattr(cm, "devices", lambda: found)
    monkeypatch.setattr(cm, "get_device", lambda index: found[index])
    assert _plugin._candidates(None) == found[:2]
    del found[:2]
    with pytest.warns(cm.SoftwareDeviceWarning, match="no GPU"):
        assert _plugin._candidates(None) == found


def test_threads_share_one_load_and_outputs_share_one_call(tmp_path):
    model = Diarist(tmp_path)
    x = da.from_array(X, ((20, 0, 29, 1), (1, 3)))
    outputs = map_model(model, {"row": np.arange(50), "x": x}, batch_size=16)
    assert (outputs["y"].chunks, outputs["y"].dtype) == (((20, 0, 29, 1), (3,)), np.float32)
    assert (outputs["row"].shape, len(model.read("calls"))) == ((50,), 1)
    y, row = dask.compute(outputs["y"], outputs["row"], scheduler="threads", num_workers=4)
    assert_same(y, X @ WEIGHT.T)
    assert_same(row, np.arange(50))
    assert (len(model.read("loads")), len(model.read("calls"))) == (1, 1 + 5)


def test_a_file_is_loaded_again_only_once_it_has_changed(tmp_path, caplog):
    caplog.set_level(logging.INFO, "coopml.dask")
    path, x = tmp_path / "net.safetensors", da.from_array(X, 7)
    for count, weight in enumerate([WEIGHT, -WEIGHT], 1):
        nn.Linear.from_weights(weight).save(path)
        for _ in range(2):
            assert_same(map_model(path, x).compute(), X @ weight.T)
        assert caplog.text.count(f"loading {path}") == count


@pytest.mark.parametrize("place", ["weights", "attribute"])
def test_new_external_weights_are_loaded_and_a_fixed_batch_is_filled(place, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = "(float[3, 4] x) => (float[3, 3] y) { y = MatMul(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> main {text}')
    tensor = onnx.numpy_helper.from_array(np.float32(WEIGHT.T), "w")
    onnx.external_data_helper.set_external_data(tensor, "weights")
    tensor.ClearField("raw_data")
    if place == "weights":
        model.graph.initializer.append(tensor)
    else:
        model.graph.node.append(onnx.helper.make_node("Constant", [], ["w"], value=tensor))
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    for weight in WEIGHT, -WEIGHT:
        np.float32(weight.T).tofile(tmp_path / "weights")
        os.utime(tmp_path / "weights", (0, 0))
        assert_same(map_model(path, da.from_array(X, 7))["y"].compute(), X @ weight.T)


@pytest.mark.parametrize("loaded", [False, True])
def test_an_onnx_model_maps_as_a_path_or_an_object(loaded, tmp_path):
    write_lookup(path := tmp_path / "model.onnx", X)
    ids, shift = np.arange(30).reshape(10, 3), whole((10, 3, 4), seed=2)
    inputs = {"ids": da.from_array(ids, 4), "shift": da.from_array(shift, 3)}
    if loaded:
        outputs = map_model(pytest.importorskip("coopml.onnx").load(path), inputs)
    else:
        outputs = map_model(path, inputs, dtype=cm.float16)
    assert (outputs["y"].chunks, outputs["y"].dtype) == (((4, 4, 2), (3,), (4,)), np.float32)
    assert_same(outputs["y"].compute(), X[ids] + shift)


def test_the_input_is_not_computed_and_its_length_need_not_be_known():
    def never(block):
        raise AssertionError

    x = da.from_array(X, (20, 4))
    assert map_model(NET, x.map_blocks(never, meta=X[:0])).shape == (50, 3)
    assert_same(map_model(NET, x[x[:, 0] > 0]).compute(), X[X[:, 0] > 0] @ WEIGHT.T)


def test_a_closure_takes_a_scalar_and_gives_rows_of_any_shape():
    table = nn.Embedding.from_weights(X)
    ids = np.arange(30).reshape(10, 3)
    inputs = {"ids": da.from_array(ids, 5), "gain": np.float32(2)}
    assert_same(map_model(lambda ids, gain: table(ids) * gain, inputs).compute(), 2 * X[ids])
    with pytest.raises(IndexError, match="id 59"):
        map_model(table, da.from_array(ids + 30, 5)).compute()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: map_model(NET, X[:, :3]), ValueError, r"shape \(\.\.\., 4\)"),
        (lambda: map_model(NET, {"z": X}), ValueError, "takes x, but was given z"),
        (lambda: map_model(NET, {"x": X, "z": X[1:]}), ValueError, "x has 50, z has 49"),
        (lambda: map_model(NET, np.float32(1)), ValueError, "an input with rows"),
        (lambda: map_model(NET, X, dtype="float16"), ValueError, "dtype is for"),
        (lambda: map_model(NET, X, batch_size=0), ValueError, "batch_size"),
        (lambda: map_model("absent.onnx", X), FileNotFoundError, "absent.onnx"),
        (lambda: map_model(3, X), TypeError, "a path or can be called"),
        (lambda: map_model(lambda x: (x, x), X), TypeError, "its output is a tuple"),
        (lambda: map_model(lambda x: x.sum(0), X), ValueError, r"2 rows, its output is \(4,\)"),
        (lambda: map_model(lambda x: x @ x.T, X).compute(), ValueError, r"\(2,\).*now.*\(50,\)"),
        (lambda: DevicePlugin([]), ValueError, "at least one"),
        (lambda: DevicePlugin(cm.devices()), TypeError, "an index or a name"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "last", [lambda x: {"a": x}, lambda x: {"a": x, "b": x.astype(float)}], ids=["name", "dtype"]
)
def test_every_batch_must_give_the_same_outputs(last):
    def model(x):
        return {"a": x, "b": x} if len(x) == 4 else last(x)

    with pytest.raises(ValueError, match="float32 output 'b' at first, and then"):
        map_model(model, X, batch_size=4)["b"].compute()


def test_a_batch_size_does_not_wrap_in_its_own_dtype():
    x = whole((300, 4))
    assert_same(map_model(lambda x: x, x, batch_size=np.uint8(200)).compute(), x)
