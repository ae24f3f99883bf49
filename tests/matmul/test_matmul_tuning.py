"""Tuning: its winner is used from then on, in later processes too."""

import numpy as np

import coopml as cm
from coopml import _core
from processes import run_isolated
from reference import assert_same, whole


def kernel_of_product():
    a = whole((96, 200), np.float16)
    with cm.profile() as profile:
        c = cm.matmul(a, a.T, dtype=cm.float32)
    assert_same(c, a.astype(np.float32) @ a.T.astype(np.float32))
    return profile.kernels[0].name


def tune():
    a = whole((96, 200), np.float16)
    kernel_of_product()
    times = _core.tune_matmul(a, a.T, cm.float32, "highest")
    assert {tier for _, tier, _, _ in times} == set(cm.get_device().tiers) - {"coopvec"}
    assert kernel_of_product() == times[0][0]
    with cm.max_tier("portable"):
        assert kernel_of_product() == next(name for name, tier, _, _ in times if tier == "portable")
    return times[0][0]


def test_the_winner_is_kept(empty_cache_dir):
    winner = run_isolated(tune, COOPML_CACHE_DIR=empty_cache_dir)
    assert run_isolated(kernel_of_product, COOPML_CACHE_DIR=empty_cache_dir) == winner
