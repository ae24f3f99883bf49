"""Queued operations act in the order they were written, though nothing waits between them."""

import time

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated
from reference import assert_same, whole


def run_random_program(seed):
    """Reads, writes, uploads and frees of overlapping windows, mirrored in NumPy."""
    rng = np.random.default_rng(seed)
    hosts = [whole(4096, np.int32, rng) for _ in range(4)]
    arrays = [cm.asarray(host) for host in hosts]
    for step in range(1500):
        i, j = rng.integers(4, size=2)
        length = int(rng.integers(2, 4096))
        target, source = (slice(s, s + length) for s in rng.integers(4097 - length, size=2))
        action = rng.integers(5)
        for x in [hosts, arrays]:
            if action == 0:
                x[i][target] = x[j][source]
            elif action == 1:
                x[i][target] += x[j][source][::-1]
            elif action == 2:
                x[i][target] = np.arange(step, step + length, dtype=np.int32)
            elif action == 3:
                x[i] = x[i] * 3 - x[j]
            else:
                x[i][target] += x[j][source] @ x[i][source]
        if step % 250 == 0:
            assert_same(arrays[i], hosts[i], step)
    for x, host in zip(arrays, hosts, strict=True):
        assert_same(x, host)


def test_random_programs():
    run_random_program(0)


def test_random_programs_with_staging_and_short_submissions():
    run_isolated(run_random_program, 1, debug="staging=1,budget=100000")


@pytest.mark.needs("vulkan")
@pytest.mark.parametrize("staging", [0, 1])
def test_commands_between_barriers_may_run_in_any_order(staging):
    run_isolated(run_random_program, 2, debug=f"reverse=1,staging={staging}")


@pytest.mark.needs("vulkan")
def test_a_missing_barrier_is_noticed():
    with pytest.raises(AssertionError, match=r"Mismatched elements|fails the self-test"):
        run_isolated(run_random_program, 2, debug="reverse=1,no_barriers=1")


def test_a_long_chain_of_tiny_operations():
    x = cm.zeros(3, cm.int32)
    for _ in range(20_000):
        x = x + 1
    assert x.tolist() == [20_000] * 3


@pytest.mark.parametrize("reuse", ["overwrite", "free"])
def test_an_upload_waits_for_earlier_readers_of_its_memory(reuse):
    results = []
    x = cm.zeros((256, 256), cm.float32)
    for value in range(20):
        host = np.full((256, 256), value, np.float32)
        if reuse == "overwrite":
            x[...] = host
        else:
            del x
            x = cm.asarray(host)
        results.append(x @ x)
    for value, result in enumerate(results):
        assert_same(result, np.full((256, 256), 256 * value**2, np.float32))


def submit_briefly(budget, size, repeats, huge):
    device = cm.get_device()

    def submissions_of(size, repeats):
        a = cm.ones((size, size), cm.float32)
        assert float((a @ a)[-1, -1]) == size  # A compilation would submit too.
        before = device._submissions()
        for _ in range(repeats):
            product = a @ a
        assert float(product[-1, -1]) == size
        return device._submissions() - before

    assert submissions_of(size, repeats) >= 2 * size**3 * repeats / budget
    # One product is cut only between whole waves of workgroups.
    assert submissions_of(huge, 1) >= 4


def test_no_submission_is_long_enough_for_a_watchdog():
    on_cpu = cm.get_device().kind == "cpu"
    work = (10**6, 64, 40, 384) if on_cpu else (2 * 10**10, 1024, 10_000, 8192)
    run_isolated(submit_briefly, *work, debug=f"budget={work[0]}", COOPML_MAX_TIER="portable")


def submit_as_the_budget_grows():
    device, x = cm.get_device(), cm.empty(1 << 16, cm.int32)
    # The cost is the same whatever n is, as on a slow device and on a fast one.
    kernel = cm.Kernel("int v = i; for (int j = 0; j < n; j++) v = v * v + j; x[i] = v;", cost=1e4)

    def launch(n):
        before, start = device._submissions(), time.perf_counter()
        kernel(x.size, x=x, n=n)
        cm.synchronize()
        return device._submissions() - before, time.perf_counter() - start

    (first, _), (second, seconds) = launch(2000), launch(2000)
    assert first > second
    assert second > 1 or seconds < 0.25
    assert min(launch(0)[0] for _ in range(20)) == 1


def test_submissions_start_short_and_grow_with_the_devices_speed():
    debug = f"first_budget=1000,budget={10**12}"
    run_isolated(submit_as_the_budget_grows, debug=debug, COOPML_MAX_TIER="portable")
