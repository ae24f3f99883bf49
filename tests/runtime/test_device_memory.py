"""Accounting, reuse and limits of device memory."""

import contextlib
import gc
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from faults import failing
from launches import allocation
from processes import run_isolated
from reference import assert_same

MIB = 2**20


def settled():
    gc.collect()
    cm.synchronize()
    return cm.get_device().memory()


@pytest.mark.parametrize("size", [1, 256, 257, 5 * MIB + 1])
def test_an_array_is_counted_until_its_last_view_goes(size):
    before = settled().in_use
    view = cm.empty(size, cm.uint8)[-1:]
    memory = settled()
    assert memory.in_use - before == allocation(size)
    assert memory.in_use <= memory.reserved <= memory.total
    del view
    assert settled().in_use == before


def test_operations_and_their_failures_leak_nothing():
    def work():
        x = cm.ones((9, 5000), cm.float32)
        x[...] = x[::-1]
        results = [cm.sum(x), x @ x.T, x.T.numpy(), x + np.ones(5000, np.float32)]
        results.append(nn.MLP.from_weights([(np.ones((2, 3)), None)])(x[:, :3]))
        for fail in [cm.add, cm.matmul, cm.linear]:
            with contextlib.suppress(ValueError):
                fail(np.ones((2, 3), np.float32), x)

    work()
    before = settled().in_use
    work()
    assert settled().in_use == before


def test_operations_keep_no_references_to_their_operands():
    host, x = np.ones((2, 2), np.float32), cm.ones((2, 2), cm.float32)
    watched = [host, x, x.device]
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(3):
        x[...] = cm.linear(cm.asarray(host), x @ host, x[0], residual=x + host)
        x *= host
        cm.matmul(x, host, out=x).numpy()
    assert [sys.getrefcount(each) for each in watched] == before


def test_live_arrays_never_share_memory():
    rng, live = np.random.default_rng(0), {}
    for value in range(600):
        live[value] = cm.full(int(2 ** rng.uniform(0, 17)), value, cm.int32)
        if rng.random() < 0.6:
            del live[rng.choice(list(live))]
    for value, x in live.items():
        assert (x.numpy() == value).all()


def test_thousands_of_small_arrays_share_blocks():
    before = settled().reserved
    arrays = [cm.empty(4, cm.float32) for _ in range(10_000)]
    assert settled().reserved - before <= 256 * MIB
    del arrays


def test_empty_cache_returns_only_unused_memory():
    kept = cm.asarray(np.float32([1, 2]))
    cm.empty_cache()
    before = settled().reserved
    x = cm.empty(before + MIB, cm.uint8)
    assert settled().reserved > before
    del x
    cm.empty_cache()
    assert settled().reserved <= before
    assert kept.tolist() == [1, 2]


def test_an_impossible_size_names_the_device():
    with pytest.raises(MemoryError, match=re.escape(cm.get_device().name)):
        cm.empty(2**50, cm.uint8)
    assert cm.ones(2, cm.float32).tolist() == [1, 1]


def live_within_64_mib():
    first = cm.empty(40 * MIB, cm.uint8)
    with pytest.raises(MemoryError, match=r"40\.0 MiB"):
        cm.empty(40 * MIB, cm.uint8)
    with pytest.raises(MemoryError):
        first + first
    del first
    for size in [50, 1, 60, 20]:  # Freed memory, even with work pending, makes room.
        assert_same(cm.ones(size * MIB // 4, cm.float32)[-1], np.float32(1))
        assert cm.get_device().memory().reserved <= 64 * MIB


def share_64_mib_between_sizes():
    def empty(mib):
        return cm.empty(int(mib * MIB), cm.uint8)

    # An array must not pin the far larger block that another has left.
    cm.empty_cache()
    empty(50)
    kept = [empty(2)]
    empty(50)

    # Nor is free space refused for being in a block of larger arrays.
    kept.clear()
    cm.empty_cache()
    empty(64)
    kept += [empty(62), empty(1), empty(0.5)]
    kept[-1][-2:] = 7
    assert kept[-1][-2:].tolist() == [7, 7]


def live_and_share_within_64_mib():
    live_within_64_mib()
    share_64_mib_between_sizes()


def test_the_memory_limit_holds_and_all_of_it_can_be_used():
    run_isolated(live_and_share_within_64_mib, COOPML_MEMORY_LIMIT=64 * MIB)


def need_what_the_pool_holds_idle():
    def leave_idle_blocks():
        hoard = []
        with pytest.raises(MemoryError):
            hoard.extend(cm.empty(8 * MIB, cm.uint8) for _ in range(100))
        hoard.clear()

    host = np.float32([1, 2])
    x = cm.asarray(host)
    cm.empty_cache()
    leave_idle_blocks()
    assert_same(x, host)  # This takes an allocation for staging.

    # With room for one kernel, the first has to be built again, from the disk's entry.
    for operation in (cm.negative, cm.square):
        operation(x, out=x)
        cm.synchronize()
    leave_idle_blocks()
    before = settled().reserved
    with failing("driver", count=2) as plan:  # and then from its source
        cm.negative(x, out=x)
    assert plan.struck == 2
    assert settled().reserved < before
    assert_same(x, -(host**2))


def test_idle_blocks_make_way_for_staging_and_for_kernels():
    # Two besides those of the check records, which OpenCL has on the host and on the device.
    limit = {"vulkan": 3, "opencl": 4}[cm.get_device().api]
    run_isolated(need_what_the_pool_holds_idle, debug=f"staging=1,max_blocks={limit},max_kernels=1")


def fill_and_recover(size):
    """How many arrays of this size there was room for."""
    kept, hoard = cm.asarray(np.float32([1, 2])), []
    assert (kept + kept).tolist() == [2, 4]
    with pytest.raises(MemoryError, match="cannot allocate"):
        hoard.extend(cm.empty(size, cm.uint8) for _ in range(10_000))
    count = len(hoard)
    hoard.clear()
    cm.empty(2 * size, cm.uint8)
    assert (kept + kept).tolist() == [2, 4]
    return count


def exhaust_the_address_space():
    import resource

    cm.ones(2, cm.float32).tolist()
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + 900 * MIB
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    return fill_and_recover(256 * MIB)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("asan" in os.getenv("LD_PRELOAD", ""), reason="ASan's heap is reserved ahead")
def test_a_cpu_driver_may_run_out():
    if cm.get_device().kind != "cpu":
        pytest.skip("a GPU's memory is not the process's")
    assert 1 <= run_isolated(exhaust_the_address_space) <= 3


@pytest.mark.slow
def test_a_gpu_may_run_out():
    if cm.get_device().kind != "discrete":
        pytest.skip("it would take the host's memory")
    assert run_isolated(fill_and_recover, 256 * MIB) > 1


@pytest.mark.slow
def test_the_number_of_allocations_stays_within_the_drivers_limit():
    assert 1 <= run_isolated(fill_and_recover, 64 * MIB, debug="max_blocks=4") <= 3


def run_a_network_of_15_mib():
    net = nn.Linear.from_weights(np.full((2800, 2800), 0.5), dtype=cm.float16)
    assert_same(net(np.ones(2800, np.float16)), np.full(2800, 1400, np.float16))


def test_packing_a_network_takes_little_more_than_it_does():
    run_isolated(run_a_network_of_15_mib, COOPML_MEMORY_LIMIT=24 * MIB)


def peaks_without_reading(steps):
    """The most host and device memory seen in each half of the run."""
    host, samples = np.ones(10**6, np.float32), []
    for _ in range(steps):
        y = cm.asarray(host) * 2
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        samples.append([resident, y.device.memory().reserved])
    return np.reshape(samples, (2, -1, 2)).max(axis=1).tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_levels_off_when_results_are_never_read():
    steps = 1000 if cm.get_device().kind == "cpu" else 10_000
    # Its one kernel runs for long enough to repay lavapipe's optimiser.
    early, late = np.array(run_isolated(peaks_without_reading, steps, GALLIVM_PERF=None))
    assert (late - early < 256 * MIB).all(), (early, late)
