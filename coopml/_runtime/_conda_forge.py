"""Installs conda-forge packages into a folder, without conda and without root.

The build loads this file before coopml can be imported, so it must not import the package.
"""

import asyncio
import fcntl
import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

CHANNEL = "conda-forge"
_REQUEST = "request.json"


def install(prefix: Path, specs: Sequence[str]) -> None:
    """Make `prefix` hold these packages and their dependencies, or raise OSError with the cause.

    The folder appears whole or not at all, and may be moved afterwards. One that is already
    complete is left alone; anything else there is replaced.
    """
    if _is_complete(prefix, specs):
        return
    if importlib.util.find_spec("rattler") is None:
        command = shlex.join([sys.executable, "-m", "pip", "install", "py-rattler"])
        raise OSError(f"the download needs py-rattler; run `{command}` and try again")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_complete(prefix, specs):
            return
        staging = prefix.with_name(f"{prefix.name}.partial")
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _download_in_child(staging, specs, lock.fileno())
            _make_manifests_relative(staging)
            (staging / _REQUEST).write_text(json.dumps(list(specs)))
            shutil.rmtree(prefix, ignore_errors=True)
            staging.rename(prefix)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _is_complete(prefix: Path, specs: Sequence[str]) -> bool:
    # Every file is checked, because cache cleaners delete files one at a time.
    try:
        records = [json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")]
        return (
            json.loads((prefix / _REQUEST).read_bytes()) == list(specs)
            and bool(records)
            and all(os.path.lexists(prefix / name) for each in records for name in each["files"])
        )
    except (OSError, ValueError):
        return False


def _download_in_child(prefix: Path, specs: Sequence[str], lock: int) -> None:
    # A child can be interrupted cleanly, and keeps rattler's threads and event loop out of a
    # notebook's kernel. It shares the lock, so that it holds it even if this process is killed.
    child = subprocess.run(
        [sys.executable, "-P", __file__, CHANNEL, str(prefix), *specs],
        pass_fds=[lock],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if child.returncode != 0:
        cause = child.stderr.strip() or f"exit status {child.returncode}"
        raise OSError(f"could not get {', '.join(specs)} from {CHANNEL}: {cause}")


def _make_manifests_relative(prefix: Path) -> None:
    """Point each Vulkan driver and layer manifest at its library, wherever the prefix is."""
    for path in prefix.glob("share/vulkan/*.d/*.json"):
        manifest = json.loads(path.read_bytes())
        entry = manifest.get("ICD") or manifest["layer"]
        entry["library_path"] = f"../../../lib/{Path(entry['library_path']).name}"
        path.write_text(json.dumps(manifest, indent=4))


async def _download(channel: str, prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    prefix.mkdir()
    with tempfile.TemporaryDirectory(dir=prefix) as index:
        records = await rattler.solve(
            [channel],
            specs,
            gateway=rattler.Gateway(cache_dir=Path(index)),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
    await rattler.install(
        records,
        prefix,
        # Hard links make this copy nearly free, and only it has the licences.
        cache_dir=prefix / "pkgs",
        # Binaries have their prefix written into them. The Vulkan loader looks for drivers there,
        # so it must not be a temporary folder that anyone could create again.
        alternative_target_prefix="/usr/local",
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    # Leaves through os._exit, since rattler's threads can abort an interpreter that shuts down.
    try:
        asyncio.run(_download(sys.argv[1], Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors have no common base
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
