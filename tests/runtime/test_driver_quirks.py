"""What coopml does about particular Vulkan drivers, which lavapipe poses as."""

import json
from dataclasses import replace

import numpy as np
import pytest

import coopml as cm
from coopml._runtime import _settings
from drivers import lavapipe, lavapipe_twin, only_drivers
from faults import failing
from processes import run_isolated, run_script
from vendors import DEVICES

pytestmark = pytest.mark.needs("vulkan")

# From the specifications of Vulkan and SPIR-V.
AMD_PROPRIETARY, AMDVLK, RADV, MOLTENVK, DOZEN, HONEYKRISP = 1, 2, 3, 14, 23, 26
OP_DECORATE, NO_CONTRACTION, OP_FADD, OP_FSUB, OP_FMUL = 71, 42, 129, 131, 133

on_lavapipe = pytest.mark.skipif(
    cm.get_device().vendor != "Mesa", reason="it poses as other drivers"
)


def mimicking(name, /, driver=0, **changes):
    changes["drivers"] = int(f"{driver:02}" * 8)  # on every device
    return replace(DEVICES[name], facts=DEVICES[name].facts | changes).debug()


@on_lavapipe
@pytest.mark.skipif(not cm.get_device().matrix_shapes, reason="tells drivers apart by matrices")
@pytest.mark.parametrize(
    ("drivers", "has_matrices"),
    [
        ((AMDVLK, RADV), [True]),
        ((RADV, AMD_PROPRIETARY), [True]),
        ((DOZEN, AMD_PROPRIETARY), [False]),
        ((MOLTENVK, MOLTENVK), [True, True]),
    ],
)
def test_a_gpu_is_listed_once_with_its_best_driver(drivers, has_matrices, tmp_path):
    # Under AMD's own drivers, lavapipe's matrices count as a false claim.
    variables = only_drivers([lavapipe(), lavapipe_twin(tmp_path)], tmp_path)
    source = "import coopml as cm; print([len(d.matrix_shapes) for d in cm.devices()])"
    debug = "drivers={1}{0:02}".format(*drivers)
    counts = json.loads(run_script(source, debug, COOPML_MAX_TIER=None, **variables).stdout)
    assert [count > 0 for count in counts] == has_matrices


def test_amds_own_driver_keeps_the_matrices_of_rdna_3():
    dot_products = {"integerDotProduct4x8BitPackedMixedSignednessAccelerated": 1}
    debug = mimicking("amd-proprietary", driver=AMD_PROPRIETARY, **dot_products)
    source = "import coopml as cm; print(bool(cm.devices()[0].matrix_shapes))"
    assert run_script(source, debug, COOPML_MAX_TIER=None).stdout == "True\n"


@pytest.mark.parametrize(
    ("facts", "vendor", "units"),
    [
        ({"driver": HONEYKRISP, "name": "1:Apple M1 Max (G13C C0)"}, "Apple", 24),
        ({"vendorID": 0x8086, "name": "1:Intel(R) Arc(tm) A310 Graphics (DG2)"}, "Intel", 6),
    ],
)
def test_compute_units_follow_the_models_name(facts, vendor, units):
    source = "import coopml as cm; d = cm.devices()[0]; print(d.vendor, d.limits['compute_units'])"
    assert run_script(source, mimicking("minimal", **facts)).stdout == f"{vendor} {units}\n"


def precise_operations(path):
    """The opcodes of the instructions that a file of SPIR-V marks as `precise`."""
    words, at = np.fromfile(path, np.uint32).tolist(), 5
    marked, opcodes = set(), set()
    while at < len(words):
        opcode = words[at] & 0xFFFF
        if opcode == OP_DECORATE and words[at + 2] == NO_CONTRACTION:
            marked.add(words[at + 1])
        if opcode in (OP_FADD, OP_FSUB, OP_FMUL) and words[at + 2] in marked:
            opcodes.add(opcode)
        at += words[at] >> 16
    return opcodes


def compile_for_metal():
    x = cm.empty(4, cm.float32)
    kernels = _settings.cache_dir() / "kernels"
    found = []
    for run in (
        lambda: cm.exp(x),
        lambda: cm.Kernel("precise float v = x[i] * x[i] + 1; y[i] = v - x[i];")(4, x=x, y=x),
    ):
        before = set(kernels.glob("*.spv"))
        run()
        (path,) = set(kernels.glob("*.spv")) - before
        found.append(sorted(precise_operations(path)))
    return found


@pytest.mark.parametrize(
    ("version", "expected"),
    [(10400, [[], [OP_FMUL]]), (10300, [[OP_FADD, OP_FSUB, OP_FMUL]] * 2)],
)
def test_metal_gets_precise_only_where_it_needs_it(version, expected, empty_cache_dir):
    debug = mimicking(
        "minimal", driver=MOLTENVK, driverVersion=version, shaderSignedZeroInfNanPreserveFloat32=1
    )
    found = run_isolated(compile_for_metal, debug=debug, COOPML_CACHE_DIR=empty_cache_dir)
    assert found == expected


def last_failure_of_download():
    """It may be of an earlier call, since the number of waits varies."""
    x = cm.empty(9, cm.int8)
    for spared in reversed(range(20)):
        try:
            with failing("driver", spared):
                x.numpy()
        except (MemoryError, cm.DeviceLostError) as error:
            return str(error)
    return ""


def use_two_heaps():
    # The local heap has 32 MiB, so the second array lies in the other.
    assert cm.get_device().memory().total == 160 << 20
    hosts = [np.arange(size, dtype=np.int32) for size in (1025, (40 << 18) + 1)]
    for host in hosts:
        assert np.array_equal(cm.asarray(host).numpy(), host)

    # lavapipe has no caches to flush, so only a failure shows that it is asked to.
    cm.synchronize()
    with failing("driver"), pytest.raises(MemoryError, match="vkFlushMappedMemoryRanges"):
        cm.asarray(hosts[0])
    assert any("vkInvalidateMappedMemoryRanges" in last_failure_of_download() for _ in range(20))


@on_lavapipe
def test_an_integrated_gpu_uses_both_heaps_and_incoherent_staging():
    run_isolated(use_two_heaps, debug="two_heaps=1", COOPML_MAX_TIER="portable")
