"""Vulkan and OpenCL in one process, each without the other, and one GPU through both."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from coopml._cli import main
from drivers import lavapipe, lavapipe_twin, only_drivers
from faults import lose_device
from processes import run_isolated, run_script
from reference import assert_same


def pocl():
    """Its library. Skips the test unless this process has started it."""
    if not any(device.vendor == "PoCL" for device in cm.devices("opencl")):
        pytest.skip("needs PoCL")
    maps = Path("/proc/self/maps").read_text().splitlines()
    return next(Path(line.split(maxsplit=5)[-1]) for line in maps if "/libpocl.so" in line)


def with_pocl(manifests, tmp_path):
    """Variables under which there are only these Vulkan drivers, and PoCL."""
    (tmp_path / "pocl.icd").write_text(str(pocl()))
    return only_drivers(manifests, tmp_path)


def info(*options):
    with redirect_stdout(StringIO()) as text:
        assert main(["info", *options]) == 0
    return text.getvalue()


def test_an_unknown_api_is_named():
    with pytest.raises(ValueError, match=r"metal.*vulkan, opencl"):
        cm.devices("metal")


def use_one_api(present, absent, reason):
    assert cm.devices() == cm.devices(present) != []
    assert cm.get_device(present) is cm.get_device(f" {present.upper()}:0") is cm.get_device(0)
    assert cm.get_device(0).api == present
    assert cm.devices(absent) == []
    with pytest.raises(ValueError, match=f"no device matches '{absent}': {reason}"):
        cm.get_device(absent)
    with pytest.raises(ValueError, match="no device matches"):
        cm.get_device(f"{present}:99")
    assert list(json.loads(info("--json"))["missing_apis"]) == [absent]
    assert f"no device through {absent}: {reason}" in info()


def test_the_variable_chooses_one_api():
    own = cm.get_device().api
    (other,) = {"vulkan", "opencl"} - {own}
    run_isolated(use_one_api, own, other, "COOPML_API chooses", COOPML_API=own)


def test_vulkan_works_without_opencl(tmp_path):
    run_isolated(
        use_one_api, "vulkan", "opencl", "found no", **only_drivers([lavapipe()], tmp_path)
    )


def test_opencl_works_without_vulkan(tmp_path):
    variables = with_pocl([tmp_path / "missing.json"], tmp_path)
    run_isolated(use_one_api, "opencl", "vulkan", "found no Vulkan driver", **variables)


def test_nvidias_driver_needs_no_loader(tmp_path):
    # PoCL takes its name, among the files that it needs. The loader is no library at all.
    library, folder = pocl(), tmp_path / "lib"
    folder.mkdir()
    for path in library.parent.iterdir():
        if not path.name.startswith("libOpenCL"):
            (folder / path.name).symlink_to(path)
    (tmp_path / "share").symlink_to(library.parents[1] / "share")
    (folder / "libnvidia-opencl.so.1").symlink_to(library)
    (folder / "libOpenCL.so.1").touch()
    variables = {"LD_LIBRARY_PATH": folder, "COOPML_API": "opencl", "COOPML_DEVICE": 0}
    source = "import coopml as cm; print(cm.devices() and (cm.asarray([1.0]) + 1).tolist())"
    assert run_script(source, OCL_ICD_VENDORS=None, **variables).stdout == "[2.0]\n"
    assert run_script(source, OCL_ICD_VENDORS=tmp_path, **variables).stdout == "[]\n"


def list_twins():
    lists = [cm.devices(), cm.devices("vulkan"), cm.devices("opencl")]
    assert [device.index for device in lists[0]] == list(range(len(lists[0])))
    assert all(cm.get_device(f"{d.api}:{d.index}") is d for each in lists for d in each)
    # PoCL's two devices have different names, and the first is the one without threads.
    order = sorted(lists[2], key=lambda device: "minimal" not in device.name)
    return [device.api for device in lists[0]], [device.index for device in order]


@pytest.mark.parametrize(
    ("debug", "apis", "opencl_indices"),
    [
        ("", ["vulkan", "vulkan", "opencl", "opencl"], [2, 3]),
        ("uuids=2121", ["vulkan", "vulkan"], [0, 1]),
        ("uuids=1221", ["vulkan", "vulkan"], [1, 0]),
        ("uuids=1321", ["vulkan", "vulkan"], [1, 0]),  # A match of UUIDs goes first.
        ("uuids=1221,preferred=1", ["opencl", "opencl"], [0, 1]),
    ],
)
def test_a_gpu_is_listed_once(debug, apis, opencl_indices, tmp_path):
    variables = with_pocl([lavapipe(), lavapipe_twin(tmp_path)], tmp_path)
    found = run_isolated(list_twins, debug=debug, POCL_DEVICES="cpu-minimal cpu", **variables)
    assert found == [apis, opencl_indices]


def use_twins(default, other):
    first, second, label = cm.get_device(0), cm.get_device(other), f"{other}:0"
    assert (cm.devices(), first.api, second.api, second.index) == ([first], default, other, 0)
    assert repr(first) != repr(second)
    cm.set_device(first)

    host = np.float32([[1, 2], [3, 4]])
    a, b = cm.asarray(host), cm.asarray(host, device=label)
    assert_same(a + b.to_device(first), 2 * host)
    assert_same(a.to_device(other) + b, 2 * host)
    assert "device" not in repr(a)
    net = nn.MLP([2, 2], device=other)
    for each in (b, net, nn.LayerNorm(2, device=other)):
        assert repr(each).endswith(f"device='{label}')")
    types = {"opencl": 4, "vulkan": 7}  # from dlpack.h
    assert [x.__dlpack_device__() for x in (a, b)] == [(types[default], 0), (types[other], 0)]
    for mix in (cm.add, lambda a, b: cm.Kernel("y[i] = x[i];")(4, x=a, y=b), nn.Trainer(net).step):
        with pytest.raises(ValueError, match=rf"devices?,? 0 .* {label}|{label} .* 0\b"):
            mix(a, b)

    devices = json.loads(info("--json"))["devices"]
    assert [(each["api"], each["label"]) for each in devices] == [(default, 0), (other, label)]
    assert f"device {label}: {second.name}" in info()

    cm.set_device(other)
    lose_device()
    assert cm.get_device() is cm.get_device(label) is not second
    assert_same(a + a, 2 * host)


@pytest.mark.parametrize("default", ["vulkan", "opencl"])
def test_twins_work_side_by_side_and_are_told_apart(default, tmp_path):
    preferred = ["vulkan", "opencl"].index(default)
    other, debug = ["opencl", "vulkan"][preferred], f"uuids=11,preferred={preferred}"
    variables = with_pocl([lavapipe()], tmp_path) | {"COOPML_MAX_TIER": "portable"}
    run_isolated(use_twins, default, other, debug=debug, **variables)


def language_model_apis():
    from coopml.llm._loading import _choose_device

    cm.set_device("opencl")
    return [_choose_device(which).api for which in (None, "opencl")]


@pytest.mark.parametrize(("debug", "api"), [("uuids=11,preferred=1", "vulkan"), ("", "opencl")])
def test_a_language_model_takes_the_default_gpu_through_vulkan(debug, api, tmp_path):
    variables = with_pocl([lavapipe()], tmp_path)
    pytest.importorskip("coopml.llm")
    assert run_isolated(language_model_apis, debug=debug, **variables) == [api, "opencl"]
