"""Kernels are compiled rarely, and kept in memory and on disk."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml import nn
from coopml._runtime import _settings
from processes import run_isolated
from reference import assert_same, random_layers

HANDFUL = 6


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_new_batch_sizes_compile_a_handful_of_products(tier, dtype):
    x, weight = cm.ones((2000, 3), dtype), cm.ones((3, 2), dtype)
    with cm.profile() as profile:
        for rows in range(1, 2001):
            result = x[:rows] @ weight
    assert profile.compiled <= HANDFUL
    assert_same(result, np.full((2000, 2), 3, dtype))


def test_new_batch_sizes_compile_no_network(tier):
    net = nn.MLP.from_weights(random_layers([3, 2]), dtype=cm.float16)
    x = cm.ones((2000, 3), cm.float16)
    net(x[:2])
    with cm.profile() as profile:
        for rows in range(1, 2001, 37):
            net(x[:rows])
    assert profile.compiled == 0


@pytest.mark.parametrize(
    "operation",
    [lambda x: x + x[0], lambda x: x * len(x), lambda x: cm.sum(x, axis=0)],
    ids=["broadcast", "scalar", "sum"],
)
def test_new_sizes_and_scalars_compile_a_handful(operation):
    x = cm.ones((2000, 3), cm.float32)
    with cm.profile() as profile:
        for rows in range(1, 2001, 7):
            operation(x[:rows])
    assert profile.compiled <= HANDFUL


def count_builds(names=("add",)):
    """How many kernels each of two rounds of these operations builds."""
    host, counts = np.float32([1, 2, 3]), []
    x = cm.asarray(host)
    for _ in range(2):
        with cm.profile() as profile:
            results = [getattr(cm, name)(x, x).numpy() for name in names]
        counts.append(profile.compiled)
        for name, result in zip(names, results, strict=True):
            assert_same(result, getattr(np, name)(host, host))
    return counts


def run_with_cache(folder, *arguments, **settings):
    variables = {"COOPML_CACHE_DIR": folder, "COOPML_MAX_TIER": "portable"}
    return run_isolated(count_builds, *arguments, **variables, **settings)


def cached_files(folder):
    return sorted(path for path in (folder / "kernels").rglob("*") if path.is_file())


def test_a_second_process_reuses_the_files(empty_cache_dir):
    def shaders():
        files = [path for path in cached_files(empty_cache_dir) if b".comp" in path.read_bytes()]
        return {path: path.stat().st_ino for path in files}  # Those whose key names a shader.

    assert run_with_cache(empty_cache_dir) == [1, 0]
    first = shaders()
    assert first
    assert run_with_cache(empty_cache_dir) == [1, 0]
    assert shaders() == first


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "scrambled": lambda data: data[: len(data) // 2] + data[len(data) // 2 :][::-1],
}


def test_damaged_files_are_rebuilt(empty_cache_dir):
    run_with_cache(empty_cache_dir)
    for name, damage in DAMAGE.items():
        largest = max(cached_files(empty_cache_dir), key=lambda path: path.stat().st_size)
        damaged = {path: damage(path.read_bytes()) for path in cached_files(empty_cache_dir)}
        for path, data in damaged.items():
            path.write_bytes(data)
        run_with_cache(empty_cache_dir)
        assert largest.read_bytes() != damaged[largest], name


def test_a_cache_that_cannot_be_written_is_no_obstacle(empty_cache_dir):
    (empty_cache_dir / "kernels").write_text("a file in the folder's place")
    assert run_with_cache(empty_cache_dir) == [1, 0]


def build_without_storing(obstacle):
    import resource

    count_builds()
    folder = _settings.cache_dir()
    before = cached_files(folder)
    if obstacle == "full":  # Each write stops part-way.
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    else:
        (folder / "kernels").chmod(0o555)
    is_root = os.geteuid() == 0
    if is_root and obstacle == "read-only":  # Permissions do not bind root.
        os.seteuid(65534)
    assert count_builds(["multiply"]) == [1, 0]
    if is_root:
        os.seteuid(0)
    (folder / "kernels").chmod(0o755)
    assert cached_files(folder) == before


@pytest.mark.skipif(os.name != "posix", reason="needs limits and permissions")
@pytest.mark.parametrize("obstacle", ["full", pytest.param("read-only", marks=pytest.mark.slow)])
def test_a_failed_write_leaves_nothing_behind(obstacle, empty_cache_dir):
    if cm.get_device().vendor == "PoCL":
        pytest.skip("PoCL compiles through files of its own, which the obstacle stops too")
    variables = {"COOPML_CACHE_DIR": empty_cache_dir, "COOPML_MAX_TIER": "portable"}
    run_isolated(build_without_storing, obstacle, **variables)


@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.slow)])
def test_processes_can_fill_one_cache_together(count, empty_cache_dir):
    with ThreadPoolExecutor(count) as pool:
        assert list(pool.map(run_with_cache, [empty_cache_dir] * count)) == [[1, 0]] * count


@pytest.mark.slow
def test_eight_processes_can_prune_each_others_files(empty_cache_dir):
    def run(start):
        names = NAMES[start:] + NAMES[:start]
        return run_with_cache(empty_cache_dir, names, debug="max_cache_bytes=20000")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [[len(NAMES), 0]] * 8


NAMES = ["add", "subtract", "multiply", "maximum", "minimum", "less", "greater", "equal"]


def build_together():
    names, host = ["add", "multiply", "maximum", "add", "subtract"], np.float32([1, 2, 3])
    function = cm.jit(lambda *xs: [getattr(cm, n)(x, x) for n, x in zip(names, xs, strict=True)])
    with cm.profile() as profile:
        results = function(*[cm.asarray(host) for _ in names])
    for name, result in zip(names, results, strict=True):
        assert_same(result, getattr(np, name)(host, host))

    trainer = nn.Trainer(nn.MLP([3, 3], dtype=cm.float32))
    trainer.net(host)
    with cm.profile() as step:
        trainer.step(host, host)
    return profile.compiled, step.compiled, len(step.kernels)


def test_a_trace_and_a_first_step_build_only_the_kernels_that_they_run_and_each_once():
    traced, built, ran = run_isolated(build_together, COOPML_MAX_TIER="portable")
    assert traced == 4
    assert built <= ran


def test_the_memory_cache_is_bounded():
    first, second = run_isolated(count_builds, NAMES, debug="max_kernels=2")
    assert first == len(NAMES)
    assert second >= len(NAMES) - 2


def test_the_disk_cache_is_bounded(empty_cache_dir):
    def size():
        return sum(path.stat().st_size for path in cached_files(empty_cache_dir))

    run_with_cache(empty_cache_dir, NAMES)
    limit = size() // 2
    run_with_cache(empty_cache_dir, ["not_equal"], debug=f"max_cache_bytes={limit}")
    assert 0 < size() <= limit
