"""`coopml selftest`."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import coopml as cm

from ..bench._contenders._coopml import Coopml
from ..bench._works._attention import Attention
from ..bench._works._matmul import Matmul
from ..bench._works._training import Training
from ..bench._works._work import Chain, Download, Network, RowSum, Upload, Work
from ._machine import device_json, device_text, variables, versions_text
from ._options import add_device_option, use_device
from ._report_file import reporting

# Sizes that fill whole tiles, and sizes that leave an edge on every axis.
_ON_EVERY_TIER = (
    Matmul(256, 256, 256, dtype="float16"),
    Matmul(131, 77, 45, dtype="float16"),
    Matmul(131, 77, 45, dtype="float32"),
    Network(1024, (64, 64, 64, 16), dtype="float16"),
    Network(257, (6, 21, 21, 3), dtype="float16"),
    Network(257, (6, 21, 21, 3), dtype="float32"),
    Network(131, (77, 150, 45), dtype="float16"),
    Network(257, (6, 21, 21, 3), dtype="float16", in_kernel=True),
    Training(1024, (6, 21, 21, 3), dtype="float16"),
    Attention(131, heads=2, depth=64, causal=True),
)
_ON_THE_FIRST_TIER = (Upload(1025), Download(1025), Chain(257, steps=10), RowSum(67, 1001))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> int:
    print(versions_text(), *(f"{name}={value}" for name, value in variables().items()), sep="\n")
    with reporting("selftest", sys.stdout) as report:
        # A tier or kernel that fails its own self-test is dropped with a RuntimeWarning. Results
        # stay right, which is why nothing else here would notice.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            try:
                failures = _check_device(use_device(arguments), report)
            finally:
                report["warnings"] = [str(warning.message) for warning in caught]
                for warning in caught:
                    label = "FAILED" if warning.category is RuntimeWarning else "note"
                    print(f"{label}: {warning.message}")
        failures += sum(warning.category is RuntimeWarning for warning in caught)
        report["passed"] = not failures
        print(f"FAILED: {failures} of the checks above" if failures else "All checks passed.")
    return 1 if failures else 0


def _check_device(device: cm.Device, report: dict[str, Any]) -> int:
    """Print a line for each check, add it to the report, and count the failures."""
    report["device"], report["checks"] = device_json(device), {}
    print(f"\n{device_text(report['device'])}\n")
    failures = 0
    for index, tier in enumerate(device.tiers):
        print(f"up to tier {tier}:")
        works = _ON_EVERY_TIER if index else _ON_THE_FIRST_TIER + _ON_EVERY_TIER
        lines = report["checks"][tier] = []
        for passed, text in _check_tier(Coopml(device, tier), tier, works):
            lines.append(f"{'ok' if passed else 'FAILED':<8}{text}")
            print(f"  {lines[-1]}")
            failures += not passed
        print()
    # Its kernels test themselves at first use.
    q = cm.zeros((64, 32), cm.float16, device=device)
    cm.grad(lambda q: cm.attention(q, q, q).sum())(q)
    return failures


def _check_tier(contender: Coopml, tier: str, works: Iterable[Work]) -> Iterator[tuple[bool, str]]:
    """For each work, whether it came out right, and what to say of it."""
    used = set()
    for work in works:
        inputs = work.inputs()
        try:
            with contender.settings():
                check = contender.check(contender.prepare(work, inputs), work, inputs)
        except (cm.CoopmlError, MemoryError) as error:
            yield False, f"{work}: {type(error).__name__}: {error}"
            continue
        assert check.errors  # Only other programs' results go unchecked.
        used.add(check.tier)
        errors = f"error {check.errors.largest:.1e}, bound {check.bound:.1e}"
        yield check.passed, f"{work!s:<53}{check.tier or '-':<10}{errors}"
    if tier not in used:
        yield False, f"no check ran on {tier}"
