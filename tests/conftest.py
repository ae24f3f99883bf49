"""Chooses the suite's device, runs tests on each tier, and watches the validation layers."""

import gc
import itertools
import json
import logging
import logging.handlers
import os
import subprocess
import sys

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import _core
from coopml._runtime import _cpu_driver, _settings
from processes import environment

_PROBE = "import coopml; print([len(device.matrix_shapes) for device in coopml.devices()])"
_validation_records = logging.handlers.BufferingHandler(capacity=sys.maxsize)


def pytest_configure(config):
    config.addinivalue_line("markers", "one_tier_on_a_cpu: slow to compile, and alike on all tiers")
    config.addinivalue_line("markers", "needs(*features): skipped without these, or this API")
    config.addinivalue_line("markers", "needs_dtype_of(*parameters): skipped without their dtypes")
    # Most kernels run once, so lavapipe spends more on LLVM's optimiser than that saves.
    os.environ.setdefault("GALLIVM_PERF", "nopt")
    # Every core has a worker already, and idle BLAS threads spin.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    logging.getLogger("coopml.vulkan").addHandler(_validation_records)
    uses_vulkan = _settings.apis() >> _core.APIS.index("vulkan") & 1
    # pytest-xdist's workers start after this has run.
    if uses_vulkan and not hasattr(config, "workerinput"):
        _provide_driver()
    if not (found := cm.devices()):
        raise pytest.UsageError("the tests need a device; `coopml info` says what is missing")
    best = next((device for device in found if device.matrix_shapes), found[0])
    cm.set_device(_settings.device() or best)
    reference.narrow_results(cm.get_device().features)


def _provide_driver():
    # Vulkan looks for drivers once in a process, so another process has to look first.
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE],
        env=environment(),
        capture_output=True,
        text=True,
        check=False,
    )
    if probe.returncode != 0:
        raise pytest.UsageError(f"coopml cannot list the devices:\n{probe.stderr}")
    shape_counts = json.loads(probe.stdout.splitlines()[-1])
    portable_only = _settings.max_tier() == 0
    if any(shape_counts) or (shape_counts and portable_only) or _cpu_driver.manifest():
        return
    print("No device has cooperative matrices: installing the CPU driver.", file=sys.stderr)
    try:
        _cpu_driver.install()
    except (cm.CoopmlError, OSError, ImportError) as error:
        print(f"The CPU driver could not be installed: {error}", file=sys.stderr)


def pytest_report_header():
    device = cm.get_device()
    return f"coopml: {device.name} ({device.driver}), tiers: {', '.join(device.tiers)}"


def pytest_generate_tests(metafunc):
    if "tier" in metafunc.fixturenames:
        device = cm.get_device()
        once = device.kind == "cpu" and metafunc.definition.get_closest_marker("one_tier_on_a_cpu")
        metafunc.parametrize("tier", device.tiers[-1:] if once else device.tiers, indirect=True)


def pytest_collection_finish():
    # The tests and their imports live to the end, so no later collection need walk them.
    gc.freeze()


def _features_for(value):
    """What a device must have to hold this dtype, or this NumPy array."""
    dtype = value.dtype if isinstance(value, np.ndarray | np.generic) else value
    if not isinstance(dtype, type | np.dtype | str):
        return set()
    return {np.dtype(dtype).name.removeprefix("u")} & {"int64", "float64"}


def pytest_runtest_setup(item):
    needed = {feature for marker in item.iter_markers("needs") for feature in marker.args}
    for marker in item.iter_markers("needs_dtype_of"):
        needed.update(*(_features_for(item.callspec.params[name]) for name in marker.args))
    device = cm.get_device()
    if missing := needed - {*device.features, device.api}:
        pytest.skip(f"the device has no {' or '.join(sorted(missing))}")


@pytest.fixture
def tier(request):
    """Runs the test once for each tier of the device, with that tier as the cap."""
    with cm.max_tier(request.param):
        yield request.param


@pytest.fixture
def empty_cache_dir(tmp_path):
    """A value for COOPML_CACHE_DIR with no kernels in it, but with the CPU driver if installed."""
    folder = tmp_path / "cache"
    folder.mkdir()
    for entry in _settings.cache_dir().glob("*"):
        if entry.name != "kernels":
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.fixture(autouse=True)
def _restart_automatic_seeds():
    """A test's layers must not depend on which tests ran before it."""
    cm.nn._modules._layers._automatic_seeds = itertools.count()


@pytest.fixture(autouse=True)
def _fail_on_validation_messages():
    yield
    cm.synchronize()
    messages = [record.getMessage() for record in _validation_records.buffer]
    _validation_records.flush()
    if messages:
        pytest.fail("the validation layers reported:\n" + "\n".join(messages[:10]), pytrace=False)
