"""Several threads share one device."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import coopml as cm
from coopml import nn
from processes import run_isolated
from reference import assert_same


def in_threads(work, count=8):
    start = threading.Barrier(count)

    def run(index):
        start.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def multiply(index, repeats=200):
    for _ in range(repeats):
        product = cm.full((33, 33), index, cm.float32) @ cm.ones((33, 33), cm.float32)
        assert_same(product, np.full((33, 33), 33 * index, np.float32))


def test_each_thread_gets_its_own_products():
    in_threads(multiply)


def start_together():
    in_threads(lambda index: multiply(index, repeats=2))


def test_threads_may_race_to_open_the_device_and_compile(empty_cache_dir):
    run_isolated(start_together, COOPML_CACHE_DIR=empty_cache_dir)


def transfer_together():
    def transfer(index):
        for size in [10, 3_000_000, 1000] * 4:
            host = np.arange(index, index + size, dtype=np.int32)
            assert np.array_equal(cm.asarray(host).numpy(), host)
            if index == 0:
                cm.empty_cache()

    in_threads(transfer, count=4)


def test_transfers_do_not_mix():
    transfer_together()
    run_isolated(transfer_together, debug="staging=1")


def test_threads_share_a_network_and_an_array():
    net = nn.MLP.from_weights([(np.ones((2, 3)), np.zeros(2))], dtype=cm.float16)
    rows, tiers = cm.zeros((8, 2), cm.float16), cm.get_device().tiers

    def accumulate(index):
        with cm.max_tier(tiers[index % len(tiers)]):
            for _ in range(50):
                rows[index] += net(np.full(3, index, np.float16))

    in_threads(accumulate)
    assert rows.tolist() == [[150 * index] * 2 for index in range(8)]


def compile_on_a_small_stack():
    # The name keeps it out of the disk cache.
    name, result = f"v{uuid.uuid4().hex}", cm.empty(3, cm.float32)
    condition = "(" * 4900 + "1" + ")" * 4900
    source = f"#if {condition}\nfloat {name} = i; y[i] = {'+'.join([name] * 1900)};\n#endif"
    threading.stack_size(512 * 1024)
    in_threads(lambda _: cm.Kernel(source)(3, y=result), count=1)
    assert_same(result, np.float32([0, 1900, 3800]))


def compute_on_the_smallest_stack():
    x = cm.asarray(np.float32([0]))
    threading.stack_size(128 * 1024)
    assert in_threads(lambda _: cm.sinh(x).tolist(), count=1) == [[0]]


def test_no_kernel_is_compiled_on_its_threads_stack(empty_cache_dir, tmp_path):
    variables = {"COOPML_CACHE_DIR": empty_cache_dir, "COOPML_MAX_TIER": "portable"}
    run_isolated(compute_on_the_smallest_stack, POCL_CACHE_DIR=tmp_path, **variables)


def test_a_deeply_nested_kernel_does_not_need_its_threads_stack():
    run_isolated(compile_on_a_small_stack)
