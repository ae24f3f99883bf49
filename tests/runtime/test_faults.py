"""Whichever allocation or driver's call fails, the result is right or there is an exception."""

import gc
import itertools
import uuid

import pytest

import coopml as cm
from faults import FOR_GOOD, JOBS, KINDS, assert_alike, failing, holdings, lose_device, results_of
from processes import run_isolated

# A submission that fails takes the device with it.
ERRORS = {
    "host": MemoryError,
    "driver": (MemoryError, cm.DeviceLostError),
    "loss": cm.DeviceLostError,
}


def sweep(job, kind, count=1, prepare=cm.empty_cache):
    """Fails each call of the job in turn. Returns how many of those runs raised."""
    with failing(kind, count=0):  # This starts the count of allocations.
        expected, raised, before = results_of(job), 0, {}
    gc.freeze()  # so that collecting is quick
    for spared in itertools.count():
        where = f"{job.__name__}: {kind} fault after {spared} calls"
        if (device := cm.get_device()) not in before:
            before[device] = holdings()
        prepare()
        try:
            with failing(kind, spared, count) as plan:
                assert_alike(results_of(job), expected, where)
        except ERRORS[kind]:
            raised += 1
        else:
            assert kind != "loss" or not plan.struck, where
        assert_alike(results_of(job), expected, where)
        after = holdings()
        if cm.get_device() is device:
            assert after == before[device], f"{where}: {before[device]} became {after}"
        if not plan.struck:
            return raised
    return None


def sweep_jobs(names, kinds):
    for name, kind in itertools.product(names, kinds):
        for count in (1, FOR_GOOD) if kind != "loss" else (1,):
            raised = sweep(JOBS[name], kind, count)
        assert raised, (name, kind)


def sweep_briefly():
    assert start_despite_faults("driver")[0]
    sweep_jobs(["traces"], ["host"])
    assert sweep(JOBS["arrays"], "driver")


def test_starting_tracing_and_computing_may_fail_anywhere():
    run_isolated(sweep_briefly)


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["", "staging=1,max_push=16"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", JOBS)
def test_any_call_of_any_job_may_fail(name, kind, debug):
    run_isolated(sweep_jobs, [name], [kind], debug=debug)


def sweep_reopening(kind):
    assert sweep(JOBS["arrays"], kind, prepare=lose_device)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_call_may_fail_as_a_lost_device_is_opened_again(kind):
    run_isolated(sweep_reopening, kind)


def sweep_compiling(kind):
    def compiling():
        cm.synchronize()  # A kernel that is still running cannot make way.
        result = cm.empty(3, cm.float32)
        cm.Kernel(f"float x{uuid.uuid4().hex} = i; result[i] = 2;")(3, result=result)
        return [result]

    # With room for one kernel, each new one takes the place of the last.
    assert sweep(compiling, kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_call_may_fail_as_a_kernel_is_built(kind, empty_cache_dir):
    run_isolated(sweep_compiling, kind, debug="max_kernels=1", COOPML_CACHE_DIR=empty_cache_dir)


def sweep_building_together(kind):
    # With room for one kernel, each trace builds both of its own again.
    assert sweep(JOBS["traces"], kind, FOR_GOOD if kind != "loss" else 1, cm.synchronize)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_call_may_fail_as_kernels_are_built_together(kind):
    run_isolated(sweep_building_together, kind, debug="max_kernels=1")


def start_despite_faults(kind):
    """Any warning that a tier was dropped is an error here."""
    for spared in itertools.count():
        try:
            with failing(kind, spared, FOR_GOOD):
                return spared, cm.get_device().tiers
        except ERRORS[kind]:
            pass
    return None


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["host", "driver"])
@pytest.mark.parametrize("cache", ["usual", "empty"])
def test_a_failed_start_can_be_tried_again(kind, cache, empty_cache_dir):
    variables = {"COOPML_CACHE_DIR": empty_cache_dir} if cache == "empty" else {}
    failures, tiers = run_isolated(start_despite_faults, kind, **variables)
    assert failures > 0
    assert tuple(tiers) == cm.get_device().tiers
