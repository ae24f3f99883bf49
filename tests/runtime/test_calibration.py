"""Measuring an unknown GPU, and the self-tests of single kernels."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import coopml as cm
import reference
from coopml import _core, nn
from coopml._core import TIERS
from coopml._runtime import _settings
from launches import running
from processes import run_isolated
from reference import assert_same, assert_within, normal, random_layers, whole, wide

pytestmark = pytest.mark.skipif(
    "coopmat" not in cm.get_device().tiers, reason="needs cooperative matrices"
)
SMALL, LARGE = 64, 320


def calibrations():
    files = (_settings.cache_dir() / "kernels").glob("coopml-" + "?" * 16)
    return [data for file in files if b"calibration with" in (data := file.read_bytes())]


def multiply(side, tier, product=lambda a: a @ a.T):
    a = whole((side, side), np.float16, limit=1)
    with running("matmul", tier, alone=True):
        c = product(cm.asarray(a))
    assert_same(c, np.float16(wide(a) @ wide(a).T))


def attend(tokens, tier):
    q = normal((tokens, 32), np.float16, scale=0.5)
    with running("attention", tier):
        y = cm.attention(q, q, q)
    weights = np.exp(wide(q) @ wide(q).T / 32**0.5)
    assert_within(y, weights / weights.sum(axis=1, keepdims=True) @ wide(q), 0.01)


def evaluate(rows, tier):
    layers, x = random_layers([32, 32, 16]), normal((rows, 32), np.float16)
    net = nn.MLP.from_weights(layers, dtype=cm.float16)
    with running("mlp", tier, alone=True):
        y = net(x)
    bound = reference.mlp_bound(x, layers, dtype=np.float16)
    assert_within(y, reference.mlp(x, layers, dtype=np.float16), bound)


def pass_over_slow_matrices():
    multiply(SMALL, "coopmat")
    assert not calibrations()
    multiply(LARGE, "portable", cm.jit(lambda a: a @ a.T))
    assert len(calibrations()) == 1
    multiply(SMALL, "coopmat")
    attend(700, "portable")
    evaluate(20_000, "portable")

    a = cm.asarray(whole((LARGE, LARGE)))
    with running("matmul", "portable"):
        cm.matmul(a, a.T, precision="half")
    # At this precision, only the matrix units' tiles are tuned.
    _core.tune_matmul(a[:SMALL], a[:SMALL].T, cm.float32, "half")
    with running("matmul", "coopmat"):
        cm.matmul(a, a.T, precision="half")


def test_slow_matrix_units_lose_large_work_until_it_is_tuned(empty_cache_dir):
    variables = {"COOPML_CACHE_DIR": empty_cache_dir, "COOPML_MAX_TIER": "coopmat"}
    run_isolated(pass_over_slow_matrices, debug="calibrate=1,slow_matrices=100000", **variables)


def multiply_in_threads():
    a = cm.asarray(whole((LARGE, LARGE), np.float16))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda a: a @ a.T, [a, a]))
    multiply(LARGE, TIERS[-1])
    return [data.hex() for data in calibrations()]


def test_processes_and_threads_share_one_measurement(empty_cache_dir):
    def run(_):
        debug = "calibrate=1,slow_plain=100000"
        return run_isolated(multiply_in_threads, debug=debug, COOPML_CACHE_DIR=empty_cache_dir)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, range(2))
    assert len(first) == 1
    assert first == second


def wait_for_the_lock():
    import fcntl

    a = cm.asarray(whole((LARGE, LARGE), np.float16))
    lock = _settings.cache_dir() / "kernels" / "lock"
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2), a @ a.T
    # As in a read-only folder, which root could still write to.
    lock.unlink()
    lock.mkdir()
    multiply(LARGE, TIERS[-1])
    assert not calibrations()


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs POSIX")
def test_a_wait_can_be_interrupted_and_no_lock_means_no_measurement(empty_cache_dir):
    debug = "calibrate=1,slow_matrices=100000"
    run_isolated(wait_for_the_lock, debug=debug, COOPML_CACHE_DIR=empty_cache_dir)


@contextmanager
def failing(name):
    with pytest.warns(RuntimeWarning, match=f"{name}.* fails its self-test") as warnings:
        yield
    assert len(warnings) == 1


def lose_single_kernels():
    with failing("attention"):
        attend(40, "portable")
        attend(40, "portable")
    with failing("the fused network"):
        evaluate(40, "portable")
    multiply(SMALL, "coopmat")


def test_a_kernel_that_fails_its_self_test_is_replaced_alone():
    run_isolated(lose_single_kernels, debug="wrong_kernels=-1", COOPML_MAX_TIER="coopmat")


def differentiate():
    q = cm.asarray(normal((40, 32), np.float16, scale=0.5))
    gradient = cm.grad(lambda q: cm.sum(cm.attention(q, q, q)))
    with failing("attention's gradient"), cm.profile() as profile:
        dq = cm.jit(gradient)(q)
    attend(40, "coopmat")
    assert not any(kernel.name.startswith("attention_gradient") for kernel in profile.kernels)
    assert_within(dq, wide(gradient(q.astype(cm.float32))), 0.02)


@pytest.mark.long
def test_a_wrong_gradient_kernel_leaves_the_forward_one():
    run_isolated(differentiate, debug="wrong_kernels=4", COOPML_MAX_TIER="coopmat")


def use_other_operations():
    x = whole((1, 32, 60, 60), np.float16, limit=1)
    with running("conv2d", "portable"):
        y = cm.conv2d(x, np.ones((32, 32, 3, 3), np.float16))
    assert y[0, 0, 0, 0] == x[0, :, :3, :3].sum()

    # Only the wider family has enough work to leave the matrix units.
    nets = [nn.MLP([16, width, 16], seed=width) for width in (16, 128)]
    x, ids = normal((8000, 16), np.float16), np.arange(8000, dtype=np.int32) % 2
    with cm.profile() as profile:
        y = nn.MLPBank(nets)(x, ids).numpy()
    assert {k.tier for k in profile.kernels if k.name == "mlp"} == {"portable", "coopmat"}
    for i, net in enumerate(nets):
        assert_within(y[i::2], wide(net(x[i::2])), 0.02)
    with running("train", "portable"):
        nn.Trainer(nets[1]).step(x, x)
    with running("kernel", "portable"):
        source = (
            "float x[16], y[16]; for (int k = 0; k < 16; k++) x[k] = k; net(x, y); z[i] = y[0];"
        )
        cm.Kernel(source, {"net": nets[0]})(64, z=cm.empty(64))


@pytest.mark.long
def test_convolutions_banks_training_and_kernels_leave_slow_matrix_units():
    debug = "calibrate=1,slow_matrices=100000"
    run_isolated(use_other_operations, debug=debug, COOPML_MAX_TIER="coopmat")
