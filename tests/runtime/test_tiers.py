"""Capping tiers, and dropping those that a driver only claims to have."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import nn
from coopml._core import TIERS
from launches import running
from processes import run_isolated, run_script
from reference import assert_same, assert_within, normal, random_layers, whole, wide

needs_matrices = pytest.mark.skipif(
    "coopmat" not in cm.get_device().tiers, reason="needs cooperative matrices"
)


def float16_shapes():
    shapes = cm.get_device().matrix_shapes
    return [s[:3] for s in shapes if (s.operand, s.accumulator) == ("float16", "float32")]


def multiply_on(tier, m=64, n=64, k=64):
    a, b = whole((m, k), np.float16, seed=0), whole((k, n), np.float16, seed=1)
    with running("matmul", tier):
        assert_same(cm.matmul(a, b, dtype=cm.float32), np.float32(wide(a) @ wide(b)))


def evaluate_on(tier):
    layers, x = random_layers([6, 21, 21, 3]), normal((150, 6), np.float16)
    with running("mlp", tier):
        result = nn.MLP.from_weights(layers, dtype=cm.float16)(x)
    bound = reference.mlp_bound(x, layers, dtype=np.float16, half_sums=tier == "coopvec")
    assert_within(result, reference.mlp(x, layers, dtype=np.float16), bound)


def test_tiers_are_listed_in_order():
    tiers = cm.get_device().tiers
    assert tiers[0] == "portable"
    assert list(tiers) == [tier for tier in TIERS if tier in tiers]


def test_matrix_units_pass_their_self_test():
    assert ("coopmat" in cm.get_device().tiers) == bool(float16_shapes())


@needs_matrices
def test_a_cap_nests_and_ends_with_its_block():
    with cm.max_tier("coopmat"):
        with suppress(KeyError), cm.max_tier("portable"):
            multiply_on("portable")
            raise KeyError
        multiply_on("coopmat")
    multiply_on(TIERS[-1])


@needs_matrices
def test_a_cap_belongs_to_its_thread():
    with cm.max_tier("portable"), ThreadPoolExecutor(1) as pool:
        pool.submit(multiply_on, TIERS[-1]).result()
        multiply_on("portable")


def test_an_unknown_tier_is_named():
    with pytest.raises(ValueError, match=r"warp.*portable"), cm.max_tier("warp"):
        pass


def stay_portable():
    assert cm.get_device().tiers == ("portable",)
    with cm.max_tier(TIERS[-1]):
        multiply_on("portable")
        evaluate_on("portable")
    return cm.get_device().matrix_shapes


def test_the_variable_hides_the_matrix_units():
    assert run_isolated(stay_portable, COOPML_MAX_TIER="portable") == []


# A script, because importing this module would open the device and use up the warning.
LOSE_COOPMAT = """
    import coopml as cm
    from launches import running

    x = cm.ones((64, 64), cm.float16)
    with running("matmul", "portable"):
        assert ((x @ x).numpy() == 64).all()
    assert x.device.tiers == ("portable",)
"""


@needs_matrices
@pytest.mark.parametrize("fault", ["wrong_tier=1", "broken_tier=1"])
def test_a_faulty_tier_is_dropped_with_a_warning(fault, empty_cache_dir):
    variables = {"COOPML_CACHE_DIR": empty_cache_dir, "COOPML_MAX_TIER": "coopmat"}
    for _ in range(2):  # The second process may find the verdict in the cache.
        stderr = run_script(LOSE_COOPMAT, debug=fault, PYTHONWARNINGS="always", **variables).stderr
        (warning,) = [line for line in stderr.splitlines() if "RuntimeWarning" in line]
        assert "coopmat" in warning


@needs_matrices
@pytest.mark.slow
def test_a_loss_in_a_self_test_names_the_way_round_it(empty_cache_dir):
    source = """
        import itertools, coopml as cm, faults
        for spared in itertools.count():
            try:
                with faults.failing("loss", spared):
                    cm.get_device()
                break
            except cm.DeviceLostError as error:
                print(error)
    """
    stdout = run_script(source, COOPML_CACHE_DIR=empty_cache_dir, COOPML_MAX_TIER="coopmat").stdout
    assert "coopmat tier. If that happens again, set COOPML_MAX_TIER=portable" in stdout


def use_matrix_units():
    multiply_on("coopmat", 256, 128, 96)
    multiply_on("coopmat", 70, 67, 69)
    evaluate_on("coopmat")


@pytest.mark.parametrize("shape", float16_shapes(), ids=str)
def test_every_matrix_shape_of_the_device_works(shape):
    debug = f"matrix_n={shape[1]},matrix_k={shape[2]}"
    run_isolated(use_matrix_units, debug=debug, COOPML_MAX_TIER="coopmat")


@needs_matrices
@pytest.mark.skipif("llvmpipe" not in cm.get_device().name, reason="needs lavapipe")
@pytest.mark.parametrize("bits", [128, 512])
def test_other_subgroup_sizes(bits):
    try:
        run_isolated(use_best_tier, LP_NATIVE_VECTOR_WIDTH=bits, COOPML_MAX_TIER="portable")
    except AssertionError as error:
        # Its lp_build_pack overruns an array on the stack, with or without AVX-512.
        if bits == 512 and "stack smashing detected" in str(error):
            pytest.skip("this lavapipe aborts when 16 threads each make an address of two words")
        raise
    run_isolated(use_best_tier, LP_NATIVE_VECTOR_WIDTH=bits)


def use_best_tier():
    tier = cm.get_device().tiers[-1]
    multiply_on(tier, 70, 67, 69)
    evaluate_on(tier)
    host = whole((3, 1025))
    assert_same(cm.sum(host, axis=1), host.sum(axis=1))
