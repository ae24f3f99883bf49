"""Installing the CPU driver, from a local channel with a stand-in for lavapipe."""

import asyncio
import hashlib
import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from coopml import CoopmlError
from coopml._runtime import _conda_forge, _cpu_driver

DRIVER = b"a stand-in for the driver"
FILES = {
    "lib/libvulkan_lvp.so": DRIVER,
    "lib/libLLVM.so": b"a library that it needs",
    "share/vulkan/icd.d/lvp_icd.test.json": b'{"ICD": {"library_path": "/a/libvulkan_lvp.so"}}',
}


def publish(channel, files):
    """Write a conda channel whose only package holds these files."""
    record = {
        "name": "mesa-lavapipe",
        "version": "99",
        "build": "0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
    }
    paths = [{"_path": name, "path_type": "hardlink"} for name in files]
    info = {
        "info/index.json": json.dumps(record).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
    }
    package = channel / "noarch" / "mesa-lavapipe-99-0.tar.bz2"
    package.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, content in (info | files).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    listed = record | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: listed}}))


def driver_named_by(manifest):
    return (manifest.parent / json.loads(manifest.read_text())["ICD"]["library_path"]).read_bytes()


def folders_in(cache):
    return [path.name for path in cache.iterdir() if path.is_dir()]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "the cache"
    monkeypatch.setenv("COOPML_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    folder = tmp_path / "channel"
    publish(folder, FILES)
    monkeypatch.setattr(_conda_forge, "CHANNEL", folder.as_uri())
    return folder


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs readelf")
def test_its_llvm_shares_no_symbol_with_another(channel):
    def symbols(path):
        return subprocess.check_output(["readelf", "--wide", "--dyn-syms", path], text=True)

    # NumPy has loaded the C++ runtime, which has such symbols too.
    library = Path(re.search(r"/.*/libstdc\+\+.*", Path("/proc/self/maps").read_text())[0])
    publish(channel, FILES | {"lib/libLLVM.so": library.read_bytes()})
    before, after = symbols(library), symbols(_cpu_driver.install().parents[3] / "lib/libLLVM.so")
    assert " UNIQUE " in before
    assert after == before.replace(" UNIQUE ", " WEAK   ")


def test_looking_for_the_driver_creates_nothing(cache):
    assert _cpu_driver.manifest() is None
    assert not cache.exists()


def test_an_installed_driver_is_found(cache):
    manifest = _cpu_driver.install()
    assert manifest == _cpu_driver.manifest()
    assert manifest.is_relative_to(cache)
    assert driver_named_by(manifest) == DRIVER


def test_a_second_install_downloads_nothing(channel, monkeypatch):
    manifest = _cpu_driver.install()
    shutil.rmtree(channel)
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert _cpu_driver.install() == manifest


def test_the_cache_can_be_moved(cache, tmp_path, monkeypatch):
    _cpu_driver.install()
    monkeypatch.setenv("COOPML_CACHE_DIR", str(cache.rename(tmp_path / "moved")))
    assert driver_named_by(_cpu_driver.manifest()) == DRIVER


@pytest.mark.parametrize("name", FILES)
def test_installing_again_restores_a_deleted_file(cache, name):
    _cpu_driver.install()
    (cache / "cpu-driver" / name).unlink()
    _cpu_driver.install()
    assert (cache / "cpu-driver" / name).is_file()


def test_concurrent_installs_download_once(monkeypatch):
    downloads = []
    download = _conda_forge._download_in_child
    monkeypatch.setattr(
        _conda_forge, "_download_in_child", lambda *args: downloads.append(download(*args))
    )
    with ThreadPoolExecutor(4) as pool:
        drivers = list(pool.map(lambda _: driver_named_by(_cpu_driver.install()), range(4)))
    assert drivers == [DRIVER] * 4
    assert len(downloads) == 1


def test_an_interrupted_install_leaves_nothing(cache, monkeypatch):
    def interrupt(_):
        assert _cpu_driver.manifest() is None
        raise KeyboardInterrupt

    monkeypatch.setattr(_conda_forge, "_make_manifests_relative", interrupt)
    with pytest.raises(KeyboardInterrupt):
        _cpu_driver.install()
    assert folders_in(cache) == []


def test_what_a_killed_install_left_is_ignored_and_cleared(cache):
    _cpu_driver.install()
    (cache / "cpu-driver").rename(cache / "cpu-driver.partial")
    assert _cpu_driver.manifest() is None
    assert driver_named_by(_cpu_driver.install()) == DRIVER
    assert folders_in(cache) == ["cpu-driver"]


def test_installs_inside_an_event_loop_as_in_a_notebook():
    async def cell():
        return _cpu_driver.install()

    assert driver_named_by(asyncio.run(cell())) == DRIVER


def test_an_unreachable_channel_is_named(cache, channel):
    shutil.rmtree(channel)
    with pytest.raises(CoopmlError, match=r"could not get mesa-lavapipe .* from file:.*: \w"):
        _cpu_driver.install()
    assert folders_in(cache) == []


def test_a_damaged_download_installs_nothing(cache, channel):
    (package,) = channel.glob("noarch/*.bz2")
    package.write_bytes(package.read_bytes()[:100])
    with pytest.raises(CoopmlError, match="could not get mesa-lavapipe"):
        _cpu_driver.install()
    assert folders_in(cache) == []


def test_a_package_without_the_driver_is_an_error(channel):
    publish(channel, {"lib/other.so": b""})
    with pytest.raises(CoopmlError, match="no Vulkan driver"):
        _cpu_driver.install()


def test_an_unusable_cache_is_named(cache):
    cache.write_text("a file where the folder should be")
    assert _cpu_driver.manifest() is None
    with pytest.raises(CoopmlError, match=r"the cache.*File exists"):
        _cpu_driver.install()


def test_without_rattler_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(CoopmlError, match="-m pip install py-rattler"):
        _cpu_driver.install()
