"""`coopml selftest`."""

import argparse
import os
import warnings

import coopml as cm

from ..bench._contenders._coopml import Coopml
from ..bench._works._matmul import Matmul
from ..bench._works._work import Chain, Download, Network, RowSum, Upload, Work
from ._machine import device_json, device_text, versions_text
from ._options import add_device_option, use_device

# Sizes that fill whole tiles, and sizes that leave an edge on every axis.
_ON_EVERY_TIER = (
    Matmul(256, 256, 256, dtype="float16"),
    Matmul(131, 77, 45, dtype="float16"),
    Matmul(131, 77, 45, dtype="float32"),
    Network(1024, (64, 64, 64, 16), dtype="float16"),
    Network(257, (6, 21, 21, 3), dtype="float16"),
    Network(257, (6, 21, 21, 3), dtype="float32"),
    Network(131, (77, 150, 45), dtype="float16"),
)
_ON_THE_FIRST_TIER = (Upload(1025), Download(1025), Chain(257, steps=10), RowSum(67, 1001))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> int:
    print(versions_text())
    for name, value in sorted(os.environ.items()):
        if name.startswith(("COOPML_", "_COOPML_", "VK_", "OCL_")):
            print(f"{name}={value}")
    # A tier that fails its own self-test is dropped with a RuntimeWarning. Results stay right,
    # which is why nothing else here would notice.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            failures = _check_device(use_device(arguments))
        finally:
            for warning in caught:
                label = "FAILED" if warning.category is RuntimeWarning else "note"
                print(f"{label}: {warning.message}")
    failures += sum(warning.category is RuntimeWarning for warning in caught)
    print(f"FAILED: {failures} of the checks above" if failures else "All checks passed.")
    return 1 if failures else 0


def _check_device(device: cm.Device) -> int:
    """Print a line for each check, and count the failures."""
    print(f"\n{device_text(device_json(device))}\n")
    failures = 0
    for index, tier in enumerate(device.tiers):
        print(f"up to tier {tier}:")
        works = _ON_EVERY_TIER if index else _ON_THE_FIRST_TIER + _ON_EVERY_TIER
        passes, used = zip(*(_check(Coopml(device, tier), work) for work in works), strict=True)
        failures += passes.count(False)
        if tier not in used:
            print(f"  FAILED  no check ran on {tier}")
            failures += 1
        print()
    return failures


def _check(contender: Coopml, work: Work) -> tuple[bool, str | None]:
    """Whether the work came out right, and the tier that it ran on."""
    inputs = work.inputs()
    try:
        with contender.settings():
            check = contender.check(contender.prepare(work, inputs), work, inputs)
    except (cm.CoopmlError, MemoryError) as error:
        print(f"  FAILED  {work}: {type(error).__name__}: {error}")
        return False, None
    print(
        f"  {'ok' if check.passed else 'FAILED':<8}{work!s:<42}{check.tier or '-':<10}"
        f"error {check.errors.largest:.1e}, bound {check.bound:.1e}"
    )
    return check.passed, check.tier
