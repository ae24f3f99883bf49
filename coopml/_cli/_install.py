"""`coopml install-cpu-driver`."""

import argparse

from .._runtime import _cpu_driver


def run(_: argparse.Namespace) -> int:
    install_cpu_driver()
    return 0


def install_cpu_driver() -> None:
    if _cpu_driver.manifest() is None:
        print("Installing lavapipe, a CPU Vulkan driver, from conda-forge into coopml's cache...")
    print(f"The CPU driver is installed: {_cpu_driver.install()}")
