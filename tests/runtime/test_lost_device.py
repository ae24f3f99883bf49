"""What was on a lost device raises DeviceLostError, and new work opens the device again."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml import _core, nn
from faults import JOBS, assert_alike, failing, holdings, lose_device, results_of
from processes import run_isolated, run_script
from reference import assert_same, whole


def use_old_arrays():
    host = whole(4)
    old, device = cm.asarray(host), cm.get_device()
    double, shift = cm.jit(lambda x: x + x), cm.jit(lambda x: x + old)
    closed, copy = cm.jit(lambda: old + old), cm.Kernel("y[i] = x[i];")
    double(old), shift(old), closed(), copy(4, x=old, y=cm.empty_like(old))
    lose_device()

    # The first round finds the device lost, and the second finds it closed.
    for make in (np.asarray, cm.asarray):
        x = make(host)
        for use in [
            old.numpy,
            lambda: repr(old),
            lambda: old + old,
            lambda: double(old),
            lambda: cm.zeros_like(old),
            lambda: cm.zeros(1, device=device),
            lambda: cm.synchronize(device),
            lambda x=x: old.__setitem__(..., x),
            lambda x=x: x + old,
            lambda x=x: x @ old,
            lambda x=x: copy(4, x=x, y=old),
            lambda x=x: shift(x),
            lambda: cm.asarray(old, device=device.index),
            closed,
        ]:
            with pytest.raises(cm.DeviceLostError, match="was lost"):
                use()

    assert "lost" in repr(device)
    assert x.device is cm.get_device() is cm.devices()[device.index] is not device
    assert_same(double(x), 2 * host)
    copy(4, x=double(x), y=x)
    assert_same(x, 2 * host)
    cm.synchronize()


def use_old_networks():
    x = whole((8, 3))
    untrained, trainer = nn.MLP([3, 2]), nn.Trainer(nn.MLP([3, 3]))
    norm, rng = nn.LayerNorm(3), cm.random.default_rng(0)
    expected, old = untrained(x).numpy(), norm(x)
    trainer.step(x, x)
    lose_device()
    for use in [
        lambda: trainer.net(x),
        lambda: trainer.net(cm.asarray(x)),
        lambda: trainer.step(x, x),
        lambda: trainer.step(cm.asarray(x), x),
        trainer.net.weights,
        lambda: norm(x),
        lambda: rng.random(3),
        lambda: untrained(old),
        lambda: nn.Trainer(nn.MLP([3, 3])).step(old, x),
    ]:
        with pytest.raises(cm.DeviceLostError):
            use()
    assert_same(untrained(x), expected)  # The host still has its weights.


@pytest.mark.slow
def test_trained_weights_are_lost_and_never_replaced_by_stale_ones():
    run_isolated(use_old_networks)


def lose_repeatedly():
    def outlive_the_device():
        x = cm.ones(2**20, cm.float32)
        double = cm.jit(lambda: x + x)
        double()
        lose_device()
        assert cm.get_device() is not x.device
        return x.device

    def round_of_losing():
        device = outlive_the_device()
        gc.collect()
        assert device.memory()[:2] == (0, 0)
        return holdings()

    _core.plan_faults(0, 0, 0)
    first, second = round_of_losing(), round_of_losing()
    assert second == first | {"host": first["host"] + 1}  # the lost device's own record


def lose_after_the_work_seemed_done():
    # A reset may complete the batches that it drops, so the driver is asked before any read.
    for read in [cm.Array.numpy, lambda x: cm.synchronize(x.device)]:
        x = cm.ones(4, cm.float32)
        cm.synchronize()
        with failing("loss"), pytest.raises(cm.DeviceLostError):
            read(x)


def use_old_arrays_and_lose_again():
    use_old_arrays()
    lose_after_the_work_seemed_done()
    lose_repeatedly()


def test_old_arrays_raise_new_ones_work_and_nothing_leaks():
    run_isolated(use_old_arrays_and_lose_again)


def lose_under_threads(losses):
    done = threading.Event()

    def work(index):
        host, lost, right = np.full(200_000, index, np.float32), 0, 0
        while not done.is_set():
            try:
                x = cm.asarray(host)
                assert np.array_equal((x + x).numpy(), 2 * host)
                right += 1
            except cm.DeviceLostError:
                lost += 1
        return lost, right

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(work, index) for index in range(4)]
        try:
            for loss in range(losses):
                device = cm.get_device()
                with failing("loss", spared=30 + loss):
                    while cm.get_device() is device and not any(f.done() for f in futures):
                        time.sleep(0.001)
        finally:
            done.set()
        lost, right = np.sum([future.result() for future in futures], axis=0)
    assert lost >= losses
    assert right > 0


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["", "staging=1"])
def test_threads_may_be_anywhere_when_the_device_is_replaced(debug):
    run_isolated(lose_under_threads, 60, debug=debug)


def repeat_every_job():
    expected = [results_of(job) for job in JOBS.values()]
    lose_device()
    for (name, job), results in zip(JOBS.items(), expected, strict=True):
        assert_alike(results_of(job), results, name)


@pytest.mark.slow
def test_every_part_works_on_the_next_device():
    run_isolated(repeat_every_job)


@pytest.mark.slow
@pytest.mark.parametrize("afterwards", ["pass", "cm.ones(3)"])
def test_exit_is_clean_after_a_loss(afterwards):
    run_script(f"""
        import coopml as cm, faults
        x = cm.ones((256, 256), cm.float32)
        pending = x @ x
        faults.lose_device()
        {afterwards}
    """)
