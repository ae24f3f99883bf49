"""cl_khr_cooperative_matrix, on the mock of khronos_driver.c."""

import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from processes import run_isolated
from reference import assert_same, assert_within, normal, whole


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


def run(*command):
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def on_mock(tmp_path_factory):
    """Calls a function on the mock, and returns its result and the modules that the mock saw."""
    if cm.get_device().vendor != "PoCL" or not shutil.which("cc"):
        pytest.skip("needs PoCL and a C compiler")
    layer = tmp_path_factory.mktemp("layer") / "mock.so"
    run("cc", "-shared", "-fPIC", Path(__file__).with_name("khronos_driver.c"), "-o", layer)

    def call(function, *arguments, shape="8 16 16 16", fault=None, cache=None):
        folder = tmp_path_factory.mktemp("modules")
        variables = {"MOCK_SHAPE": shape, "MOCK_FAULT": fault, "MOCK_FOLDER": folder}
        result = run_isolated(
            function,
            *arguments,
            _COOPML_DEBUG=None,
            COOPML_MAX_TIER=None,
            COOPML_CACHE_DIR=cache or folder,
            OPENCL_LAYERS=layer,
            **variables,
        )
        return result, sorted(folder.glob("*.spv"))

    return call


def describe():
    return next(device for device in cm.devices() if device.vendor == "PoCL").matrix_shapes


@pytest.mark.parametrize(
    ("shape", "fault", "usable"),
    [
        ("8 16 16 16", None, True),
        ("16 16 16 64", None, True),
        ("8 8 8 64", None, False),
        ("8 12 16 16", None, False),
        ("8 16 16 16", "alignment", False),
        ("8 16 16 16", "name", False),
    ],
)
def test_only_shapes_that_the_kernels_can_use_are_listed(on_mock, shape, fault, usable):
    shapes, _ = on_mock(describe, shape=shape, fault=fault)
    assert shapes == [[*map(int, shape.split()[:3]), "float16", "float32"]] * usable


def vendors():
    return [device.vendor for device in cm.devices()]


def test_a_pocl_that_miscomputes_is_not_listed(on_mock):
    assert "PoCL" in on_mock(vendors)[0]
    assert "PoCL" not in on_mock(vendors, fault="version")[0]


def tiers_of(profile, name):
    return sorted({kernel.tier for kernel in profile.kernels if kernel.name.startswith(name)})


def multiply(a_transposed, b_transposed):
    a, b = whole((70, 88), np.float16, seed=1), whole((88, 40), np.float16, seed=2)
    left = cm.asarray(a.T.copy()).T if a_transposed else a
    right = cm.asarray(b.T.copy()).T if b_transposed else b
    with cm.profile() as profile:
        c = cm.matmul(left, right, dtype=np.float32)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32))
    return tiers_of(profile, "matmul")


def multiply_in_every_way():
    assert multiply(False, True) == multiply(True, False) == ["coopmat"]
    a = normal((70, 90))
    with cm.profile() as profile:
        c = cm.matmul(a, a.T, precision="high")
    assert tiers_of(profile, "matmul_packed") == ["coopmat"]
    assert_within(c, a.astype(float) @ a.T, reference.product_bound(a, a.T, np.float32))


@pytest.fixture(scope="module")
def modules(on_mock):
    return on_mock(multiply_in_every_way)[1]


def test_products_are_right_and_their_kernels_are_cached(on_mock, modules):
    assert on_mock(multiply_in_every_way, cache=modules[0].parent) == (None, [])


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["4 8 8 8", "8 8 16 8", "16 16 16 32", "16 8 16 64"])
def test_products_are_right_in_other_shapes(on_mock, shape):
    on_mock(multiply_in_every_way, shape=shape)


@needs("spirv-val", "spirv-dis")
def test_the_modules_are_valid(modules, tmp_path):
    for module in modules:
        run("spirv-val", "--target-env", "spv1.3", module)
        # The extension needs SPIR-V 1.3, but spirv-val's rules for OpenCL end at 1.2.
        words = np.fromfile(module, np.uint32)
        words[1] = 0x10200
        words.tofile(tmp_path / "older.spv")
        run("spirv-val", "--target-env", "opencl2.2", tmp_path / "older.spv")
    text = run("spirv-dis", modules[0])
    for line in "Capability Kernel", "MemoryModel Physical64 OpenCL", "CooperativeMatrixMulAddKHR":
        assert f"Op{line}" in text


@needs("ocloc", "spirv-link")
def test_intels_compiler_makes_matrix_instructions_of_a_product(modules, tmp_path):
    """ocloc itself can link only for a GPU without matrix units."""
    ocloc = "ocloc", "compile", "-device", "bmg", "-out_dir", tmp_path, "-output_no_suffix"
    source = "-file", modules[0].with_suffix(".cl"), "-options", "-cl-std=CL3.0"
    run(*ocloc, *source, "-spv_only", "-output", "kernel")
    parts = tmp_path / "kernel.spv", modules[0], "-o", tmp_path / "both.spv"
    run("spirv-link", "--use-highest-version", "--allow-pointer-mismatch", *parts)
    run(*ocloc, "-file", tmp_path / "both.spv", "-spirv_input", "-output", "both")
    run("ocloc", "disasm", "-file", tmp_path / "both.bin", "-dump", tmp_path / "text")
    assert "dpas.8x8" in (tmp_path / "text" / ".text.run.asm").read_text()


def run_the_rest():
    a = whole((40, 48), np.int8)
    layers = reference.random_layers([16, 32, 4])
    x, q = normal((64, 16), np.float16), normal((1, 64, 32), np.float16)
    with cm.profile() as profile:
        c = cm.matmul(a, a.T, dtype=np.int32)
        y = nn.MLP.from_weights(layers, dtype=np.float16)(x)
        cm.attention(q, q, q)
    assert_same(c, a.astype(np.int32) @ a.T)
    assert_within(y, reference.mlp(x, layers), reference.mlp_bound(x, layers, dtype=np.float16))
    return cm.get_device().tiers, tiers_of(profile, "")


def test_all_else_runs_on_the_portable_tier(on_mock):
    # With this shape, a device that ran networks would probe its layout.
    (tiers, used), modules = on_mock(run_the_rest, shape="8 8 8 8")
    assert (tiers, used, len(modules)) == (["portable", "coopmat"], ["portable"], 1)


def multiply_with_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        assert multiply(True, False) == multiply(False, True) == ["portable"]
    assert cm.get_device().tiers == ("portable",)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("fault", "verdict", "cause"),
    [
        ("module", "fails its self-test", "clCreateProgramWithIL"),
        ("sums", "fails its self-test", "a product gave"),
        ("subgroup", "fails its self-test", "subgroups of 32, not 16"),
        ("load_local_1_0", "is no longer used", "clLinkProgram"),  # of a column-major A
    ],
)
def test_a_faulty_driver_leaves_the_portable_tier(on_mock, fault, verdict, cause):
    (message,), _ = on_mock(multiply_with_warnings, fault=fault)
    assert f"the coopmat tier {verdict}" in message
    assert cause in message
