"""Listing devices, choosing one, and having none."""

import os
import sys
import warnings

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from drivers import lavapipe, lavapipe_twin, only_drivers, two_devices
from processes import run_isolated, run_script
from reference import assert_same

KINDS = ["discrete", "integrated", "virtual", "cpu", "other"]


def test_devices_describe_themselves():
    for index, device in enumerate(cm.devices()):
        assert device.index == index
        assert device.name in repr(device)
        assert all([device.name, device.vendor, device.driver])
        assert device.kind in KINDS
        assert [int(part) for part in device.api_version.split(".")] >= [1, 2]
        assert device.vulkan_version == {"vulkan": device.api_version, "opencl": None}[device.api]
        assert {type(limit) for limit in device.limits.values()} == {int}


def test_a_gpu_comes_before_a_cpu_driver():
    kinds = [device.kind for device in cm.devices()]
    if "cpu" not in kinds or set(kinds) == {"cpu"}:
        pytest.skip("needs both a GPU and a CPU driver")
    assert kinds[0] != "cpu"
    variables = {"COOPML_API": os.getenv("COOPML_API"), "COOPML_DEVICE": None}
    assert run_isolated(default_device_and_warnings, **variables) == [0, []]


def test_devices_are_found_by_index_or_name():
    first = cm.devices()[0]
    for which in [first, 0, np.int64(0), "0", first.name, first.name[1:5].swapcase()]:
        assert cm.get_device(which) is first
    assert cm.asarray(np.float32(1), device=cm.get_device()._label).device is cm.get_device()


@pytest.mark.parametrize("which", [99, -1, "no such card", ""])
def test_an_unknown_device_lists_the_known_ones(which):
    default = cm.get_device()
    with pytest.raises(ValueError, match="no device matches") as error:
        cm.set_device(which)
    assert default.name in str(error.value)
    assert cm.get_device() is default


@pytest.mark.parametrize("which", [0.0, True, [0]])
def test_other_objects_do_not_name_a_device(which):
    with pytest.raises(TypeError, match="device"):
        cm.zeros(1, device=which)


def default_device_and_warnings(choose=False):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if choose:
            cm.set_device(0)
        arrays = [cm.asarray(np.float32([1])) for _ in range(3)]
    return arrays[0].device.index, [f"{w.category.__name__}: {w.message}" for w in caught]


def test_a_cpu_driver_warns_once_unless_it_was_chosen(tmp_path):
    variables = only_drivers([lavapipe()], tmp_path)
    _, (warning,) = run_isolated(default_device_and_warnings, **variables)
    assert warning.startswith("SoftwareDeviceWarning")
    assert "llvmpipe" in warning
    assert run_isolated(default_device_and_warnings, True, **variables) == [0, []]
    variables["COOPML_DEVICE"] = "LLVMpipe"
    assert run_isolated(default_device_and_warnings, **variables) == [0, []]


def test_a_portability_driver_like_moltenvk_is_found(tmp_path):
    variables = only_drivers([lavapipe_twin(tmp_path, is_portability_driver=True)], tmp_path)
    assert "llvmpipe" in run_script("import coopml; print(coopml.devices())", **variables).stdout


def find_no_device():
    assert cm.devices() == []
    for use in [cm.get_device, lambda: cm.zeros(1), lambda: cm.matmul([1], [1])]:
        with pytest.raises(cm.NoDeviceError, match="coopml install-cpu-driver"):
            use()
    cm.synchronize()


def test_without_a_driver_the_error_says_what_to_install(tmp_path):
    run_isolated(find_no_device, **only_drivers([tmp_path / "missing.json"], tmp_path))


def test_errors_share_a_base():
    for error in [cm.NoDeviceError, cm.DeviceLostError, cm.CompileError]:
        assert issubclass(error, cm.CoopmlError)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_loads_no_driver_and_no_compiler():
    source = """
        import coopml
        print(open("/proc/self/maps").read())
    """
    loaded = run_script(source).stdout
    assert "_core" in loaded
    assert "libvulkan" not in loaded
    assert "libOpenCL" not in loaded
    assert "glslang" not in loaded


def use_two_devices():
    if len(cm.devices()) < 2:
        return False
    first, second = cm.devices()[:2]
    host = np.float32([[1, 2], [3, 4]])
    a, b = cm.asarray(host, device=first), cm.asarray(host, device=second)
    cm.set_device(second)
    assert cm.zeros(1).device is second
    net = nn.MLP.from_weights([(host, None)], dtype=cm.float32)
    for x in [a, b]:
        for result, expected in [(x @ host, host @ host), (host - x.T, host - host.T)]:
            assert result.device is x.device
            assert_same(result, expected)
        assert cm.asarray(x).device is cm.sum(x).device is net(x).device is x.device
    moved = cm.asarray(a.T, device=second)
    assert moved.device is second
    assert_same(moved, host.T)
    for mix in [cm.add, cm.matmul, cm.linear]:
        with pytest.raises(ValueError, match="device"):
            mix(a, b)
    with pytest.raises(ValueError, match="device"):
        cm.linear(a, a, b[0])
    with pytest.raises(ValueError, match="device"):
        cm.matmul(a, a, out=b)
    return True


def test_two_devices_work_side_by_side(tmp_path):
    if not run_isolated(use_two_devices, **two_devices(tmp_path)):
        pytest.skip("needs two devices")
