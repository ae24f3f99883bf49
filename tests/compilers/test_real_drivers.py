"""The kernels that the planners pick, through the compilers of RADV, ANV and NVK."""

import os

import pytest
from mesa import CHIPS, compile_for
from workloads import ON_MATRICES, describe

from processes import run_isolated
from vendors import DEVICES

pytestmark = pytest.mark.skipif("COOPML_TEST_MESA" not in os.environ, reason="needs Mesa unpacked")

MOST_SPILLS, MOST_SECONDS = 32, 5
DESCRIPTIONS = {
    "rdna3": "radv-rdna3",
    "rdna4": "radv-rdna4",
    "alchemist": "anv-alchemist",
    "battlemage": "anv-xe2",
}
XE2 = "battlemage", "lunar-lake"
# What docs/install.md admits to: the most spills, and the most of those in the main loop.
SPILLS = {
    ("alchemist", "network 128"): (64, 0),
    ("meteor-lake", "network in a kernel"): (MOST_SPILLS, 8),
    ("alchemist", "attention 32"): (MOST_SPILLS, 16),
    ("alchemist", "attention gradient 32"): (MOST_SPILLS, 4),
    **{(chip, "attention 128"): (MOST_SPILLS, 12) for chip in XE2},
    **{(chip, "attention gradient 128"): (8, 8) for chip in XE2},
    **{(chip, "bank training 32"): (10, 10) for chip in ("alchemist", *XE2)},
    **{(chip, "training 8 layers"): (MOST_SPILLS, 40) for chip in ("alchemist", *XE2)},
}
PLAIN_ATTENTION = {("alchemist", f"attention {size}") for size in (64, 80, 128)}


@pytest.mark.parametrize("chip", CHIPS)
def test_kernels_fit_the_registers_and_reach_the_matrix_units(chip, tmp_path, empty_cache_dir):
    report, kernels = compile_for(chip, tmp_path / "real")
    faults = []
    for name, own in kernels.items():
        most, most_in_loop = SPILLS.get((chip, name), (MOST_SPILLS, 0))
        faults += [
            f"{name}: {k.file} spills {k.spills} ({k.spills_in_main_loop} looped), {k.seconds} s"
            for k in own
            if k.spills > most or k.spills_in_main_loop > most_in_loop or k.seconds > MOST_SECONDS
        ]
        # A workload that adds no kernel shares those of an earlier one.
        wanted = "coopmat" in report[0] and (chip, name) not in PLAIN_ATTENTION
        if own and name in ON_MATRICES and any(k.has_matrices for k in own) != wanted:
            faults.append(f"{name}: matrix instructions were {'' if wanted else 'not '}expected")
    assert not faults, "\n".join(faults)
    assert sum(map(bool, kernels.values())) > 0.8 * len(kernels)

    if chip in DESCRIPTIONS:
        debug = DEVICES[DESCRIPTIONS[chip]].debug()
        mimic = run_isolated(describe, debug=debug, COOPML_CACHE_DIR=empty_cache_dir)
        assert mimic == report


@pytest.mark.parametrize("chip", ["rdna3", "battlemage"])
def test_a_product_that_spills_is_planned_again(chip, tmp_path):
    """NVIDIA's budget stands for one that is too generous for the driver's compiler."""
    name = "layer with GELU"
    # With room for one kernel, the one that runs is the last to be compiled.
    kernels = compile_for(chip, tmp_path, [name], ",registers=256,max_kernels=1")[1][name]
    *rejected, chosen = (k for k in kernels if k.has_matrices)
    assert rejected
    assert min(k.spills for k in rejected) > MOST_SPILLS >= chosen.spills
