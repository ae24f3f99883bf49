"""Forking, interrupting and ending a process that uses a device."""

import os
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest

import coopml as cm
from coopml import _core
from processes import run_isolated, run_script

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def status_of_fork(work):
    """The child leaves through the interpreter's whole exit, with its atexit handlers."""
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        work()
        sys.exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def fork_beside_the_compiler():
    # The preprocessor works in a child too, unless the fork has copied its lock while it was held.
    busy = threading.Thread(target=_core.preprocess, args=["#define A B\n" + "A\n" * 10**6])
    _core.preprocess("A")
    busy.start()
    time.sleep(0.05)
    assert status_of_fork(lambda: _core.preprocess("A")) == 0
    busy.join()


def fork_after_use():
    x = cm.ones((256, 256), cm.float32)
    pending = [x @ x, x @ x]

    def child():
        for use in [x.numpy, lambda: x + x, lambda: x @ x, lambda: cm.zeros(1), cm.synchronize]:
            with pytest.raises(cm.CoopmlError, match="spawn"):
                use()
        pending.clear()

    assert status_of_fork(child) == 0
    fork_beside_the_compiler()
    assert float((pending[0] + x)[0, 0]) == 257


@posix_only
def test_a_forked_child_is_told_to_spawn():
    run_isolated(fork_after_use)


def fork_before_use():
    def add():
        assert (cm.asarray(np.float32([1])) + 1).tolist() == [2]

    assert status_of_fork(add) == 0
    add()


@posix_only
def test_forking_before_first_use_is_fine():
    run_isolated(fork_before_use)


def timed_product(size):
    a, out = cm.ones((size, size), cm.float32), cm.empty((size, size), cm.float32)
    cm.matmul(a, a, out=out)
    cm.synchronize()
    start = time.monotonic()
    cm.matmul(a, a, out=out)
    cm.synchronize()
    return a, out, time.monotonic() - start


def interrupt_a_wait(download):
    """Seconds from the signal to the exception. The timer runs only if waiting frees the GIL."""
    for size in [256, 512, 1024, 2048, 4096]:
        a, out, seconds = timed_product(size)
        if seconds > 0.02:
            break

    def keep_waiting():
        while True:
            for _ in range(int(2.5 / seconds) + 1):
                cm.matmul(a, a, out=out)
            wait()

    wait = out.numpy if download else cm.synchronize
    due = time.monotonic() + 0.3
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        keep_waiting()
    delay = time.monotonic() - due
    assert float((out + a)[-1, -1]) == size + 1
    return delay


@posix_only
@pytest.mark.parametrize("download", [False, True], ids=["synchronize", "download"])
def test_ctrl_c_ends_a_wait_and_spares_the_device(download):
    assert run_isolated(interrupt_a_wait, download) < 1


def receive_signals():
    received, numbers = [], [signal.SIGUSR1, signal.SIGTERM, signal.SIGUSR1]
    for number in numbers:
        signal.signal(number, lambda number, _: received.append(number))
    assert (cm.asarray([1.0]) + 1).tolist() == [2]
    for number in numbers:
        signal.raise_signal(number)
    assert received == numbers


@posix_only
def test_drivers_leave_the_programs_signal_handlers_alone():
    run_isolated(receive_signals)


ENDINGS = {
    "cycle and work in flight": """
        x = cm.ones((512, 512), cm.float32)
        cycle = [x @ x, x[1:], cm.nn.MLP([3, 2])]
        cycle.append(cycle)
    """,
    "daemon thread at work": """
        import threading
        started = threading.Event()
        def work():
            x = cm.ones((256, 256), cm.float32)
            while True:
                try:
                    (x @ x).numpy()
                except cm.CoopmlError:
                    return
                started.set()
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """,
    "use by a late finaliser": """
        class Holder:
            def __del__(self, error=cm.CoopmlError):
                try:
                    self.x + self.x
                except error:
                    pass
        holder = Holder()
        holder.x = cm.ones(3, cm.float32)
    """,
}


@pytest.fixture(scope="module")
def driver_messages():
    """What the drivers themselves print as they start."""
    return run_script("import os, coopml; coopml.get_device(); os._exit(0)").stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_is_silent(ending, driver_messages):
    assert run_script("        import coopml as cm" + ENDINGS[ending]).stderr == driver_messages


def test_exit_waits_for_a_daemon_thread_that_is_compiling(empty_cache_dir):
    source = """
        import itertools, threading, time
        import coopml as cm
        from coopml import nn

        def compile_for_ever():
            for depth in itertools.count(2):
                nn.MLP([4] * depth, dtype=cm.float32)([[1, 2, 3, 4]])

        cm.get_device()
        threading.Thread(target=compile_for_ever, daemon=True).start()
        time.sleep(0.3)
    """
    assert run_script(source, COOPML_CACHE_DIR=empty_cache_dir).stderr == ""
