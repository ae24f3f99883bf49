"""What an installed coopml must contain and do, however it was built.

.ci/run also runs this file alone against each kind of install, so it uses no shared fixtures.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import coopml
from coopml._runtime import _cpu_driver

PACKAGE = Path(coopml.__file__).parent
LIBRARIES = PACKAGE / "_libs"
PRINT_LOADED = """
import json
with open("/proc/self/maps") as maps:
    print(json.dumps([line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line]))
"""


def run_bare(code, folder):
    """Run Python with no programs on PATH, no SDK and no compiled kernels."""
    kept = ["PYTHONPATH", "LD_LIBRARY_PATH", "COOPML_API", "COOPML_DEVICE"]
    kept += ["VK_DRIVER_FILES", "VK_ICD_FILENAMES", "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"]
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment |= {"PATH": str(folder), "COOPML_CACHE_DIR": str(folder / "cache")}
    if driver := _cpu_driver.manifest():
        environment["VK_ADD_DRIVER_FILES"] = str(driver)
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def libraries_loaded_by(code, folder):
    result = run_bare(code + PRINT_LOADED, folder)
    assert result.returncode == 0, result.stderr
    return {Path(path) for path in json.loads(result.stdout)}


def test_matmul_needs_no_toolchain(tmp_path):
    if any(device.vendor == "PoCL" for device in coopml.devices()):  # It links its own kernels.
        (tmp_path / "ld").symlink_to(shutil.which("ld"))
    code = """
import numpy as np, coopml as cm
a = np.arange(35, dtype=np.float32).reshape(5, 7)
np.testing.assert_array_equal(np.asarray(cm.matmul(a, a.T)), a @ a.T)
"""
    loaded = libraries_loaded_by(code, tmp_path)
    assert {path.parent for path in loaded if "glslang" in path.name} == {LIBRARIES.resolve()}


def test_import_loads_no_compiler_and_no_driver(tmp_path):
    names = {path.name for path in libraries_loaded_by("import coopml", tmp_path)}
    assert not [name for name in names if re.search("glslang|libvulkan_|libOpenCL", name)]
    assert not list(tmp_path.iterdir())


def test_the_compiler_does_not_take_the_names_of_a_drivers_libraries(tmp_path):
    code = f"""
import ctypes, os
ctypes.CDLL({str(LIBRARIES / "libcoopml-glslang.so")!r})
for soname in "libSPIRV-Tools.so", "libSPIRV-Tools-opt.so", "libglslang.so.16":
    try:
        ctypes.CDLL(soname, os.RTLD_NOLOAD)
    except OSError:
        continue
    raise SystemExit(soname)
"""
    loaded = libraries_loaded_by(code, tmp_path)
    assert {path.parent for path in loaded if "SPIRV" in path.name} <= {LIBRARIES.resolve()}


@pytest.mark.parametrize(
    "project",
    [
        "glslang",
        "SPIRV-Tools",
        "SPIRV-Headers",
        "OpenCL-Headers",
        "Vulkan-Headers",
        "Vulkan-Loader",
    ],
)
def test_licences_are_shipped(project):
    assert "copyright" in (LIBRARIES / "licenses" / f"{project}.txt").read_text("utf-8").lower()


def test_type_information_is_shipped():
    assert (PACKAGE / "py.typed").is_file()
    assert (PACKAGE / "_core.pyi").is_file()


def test_an_unbuilt_source_tree_says_so(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "coopml", ignore=shutil.ignore_patterns("*.so", "_libs"))
    result = run_bare("import coopml", tmp_path)
    assert "ImportError" in result.stderr
    assert "pip install -e ." in result.stderr
