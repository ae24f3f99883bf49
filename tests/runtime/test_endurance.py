"""Long runs from several threads. They matter on a GPU, where a missing barrier shows.

COOPML_TEST_PROGRAMS is the number of programs, or a range of seeds such as 100:400.
COOPML_TEST_SECONDS is the length of the mixed load.
"""

import itertools
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import coopml as cm
from coopml import _core
from faults import JOBS, assert_alike, holdings, results_of
from processes import run_isolated
from programs import check
from random_programs import random_program

pytestmark = pytest.mark.slow

THREADS, MIB = 4, 2**20


def setting(name, on_cpu, on_gpu):
    return os.environ.get(name) or (on_cpu if cm.get_device().kind == "cpu" else on_gpu)


def test_random_programs_in_threads():
    device = cm.get_device()
    seeds = range(*map(int, setting("COOPML_TEST_PROGRAMS", "8", "3000").split(":")))
    # Only a kernel of many workgroups lasts long enough for the next to overtake it.
    lengths = [None, 300] if device.kind == "cpu" else [None, 3000, 100_000]

    def run(seed):
        jit = seed // len(lengths) % 2 == 1
        program = random_program(seed, device.features, lengths[seed % len(lengths)], jit)
        try:
            # A compilation submits the work before it, so only the second run is back to back.
            check(program, jit)
            check(program, jit)
        except Exception as error:
            error.add_note(program.script(jit))
            raise

    with ThreadPoolExecutor(THREADS) as pool:
        assert len(list(pool.map(run, seeds))) == len(seeds) > 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def run_mixed_load(seconds):
    _core.plan_faults(0, 0, 0)  # This starts the count of allocations.
    expected = {name: results_of(job) for name, job in JOBS.items() if name != "profiles"}
    before, seeds = holdings(), itertools.count()

    def work(end):
        """The most host and device memory seen."""
        rng, resident, reserved = random.Random(next(seeds)), 0, 0
        while not resident or time.monotonic() < end:
            name = rng.choice(list(expected))
            ballast = cm.empty(int(2 ** rng.uniform(8, 24)), cm.uint8)
            assert_alike(results_of(JOBS[name]), expected[name], name)
            resident = max(resident, resident_bytes())
            reserved = max(reserved, ballast.device.memory().reserved)
        return resident, reserved

    with ThreadPoolExecutor(THREADS) as pool:
        early, late = (
            [*map(max, *pool.map(work, [time.monotonic() + seconds / 2] * THREADS))]
            for _ in range(2)
        )
    assert late[0] - early[0] < 64 * MIB, f"host memory grew from {early[0]} to {late[0]}"
    assert late[1] - early[1] <= 64 * MIB, f"device memory grew from {early[1]} to {late[1]}"
    after = holdings()
    assert after["in use"] == before["in use"]
    # Free ranges have records too, and those depend on where the lasting arrays lie.
    assert abs(after["host"] - before["host"]) < 16, (before, after)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_under_a_mixed_load():
    seconds = float(setting("COOPML_TEST_SECONDS", 10, 300))
    run_isolated(run_mixed_load, seconds, timeout=seconds + 600)
