"""Variables under which another process sees chosen drivers."""

import json
import os
from pathlib import Path

import pytest

import coopml as cm
from coopml._runtime import _cpu_driver


def only_drivers(manifests, tmp_path):
    """Variables under which these Vulkan drivers are the only ones, and no device is chosen."""
    listed = os.pathsep.join(map(str, manifests))
    return {
        "VK_DRIVER_FILES": listed,
        "VK_ICD_FILENAMES": listed,
        "OCL_ICD_VENDORS": tmp_path,
        "OCL_ICD_FILENAMES": "",
        "COOPML_API": "",
        "COOPML_CACHE_DIR": tmp_path,
        "COOPML_DEVICE": None,
    }


def lavapipe():
    """Its manifest. Skips the test if there is none."""
    listed = [Path(entry) for entry in os.environ.get("VK_DRIVER_FILES", "").split(os.pathsep)]
    for path in [_cpu_driver.manifest(), *listed, *Path("/usr/share/vulkan/icd.d").glob("*64*")]:
        if path and path.name.startswith("lvp_icd") and path.is_file():
            return path
    pytest.skip("lavapipe is not installed")


def two_devices(tmp_path):
    """Variables for at least two devices: this machine's, or else a CPU driver's twice."""
    device = cm.get_device()
    if len(cm.devices(device.api)) >= 2:
        return {}
    if device.vendor == "PoCL":
        return {"POCL_DEVICES": "cpu cpu"}
    return only_drivers([lavapipe(), lavapipe_twin(tmp_path)], tmp_path)


def lavapipe_twin(tmp_path, **changes):
    """Another manifest for lavapipe, with these changes to the driver's entry."""
    original = lavapipe()
    manifest = json.loads(original.read_text())
    manifest["ICD"] |= changes
    manifest["file_format_version"] = "1.0.1"
    if os.sep in (library := manifest["ICD"]["library_path"]):
        manifest["ICD"]["library_path"] = str(original.parent / library)
    (tmp_path / "twin.json").write_text(json.dumps(manifest))
    return tmp_path / "twin.json"
