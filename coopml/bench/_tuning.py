"""Tuning one product: coopml times its kernels on the device, and keeps what it learns."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import coopml as cm

from .. import _core
from ._cases import Case
from ._contenders._contender import Call
from ._contenders._coopml import Coopml
from ._timing import Schedule
from ._works._matmul import Matmul


class Choice(NamedTuple):
    """The kernels that coopml runs for a product, and the seconds per call from Python."""

    kernels: list[str]
    seconds: float


class Candidate(NamedTuple):
    kernel: str
    tier: str
    splits: int
    seconds: float


class Tuning(NamedTuple):
    """`candidates` has the fastest first, and `passed` is the check of the tuned result."""

    name: str
    work: str
    before: Choice
    candidates: list[Candidate]
    after: Choice
    passed: bool


def tunable_products(cases: Sequence[Case], small: bool) -> dict[str, Matmul]:
    products = {case.name: work for case in cases if isinstance(work := case.work(small), Matmul)}
    if not products:
        raise ValueError("none of the chosen cases is a matrix product, so none can be tuned")
    return products


def tune(name: str, work: Matmul, device: cm.Device, schedule: Schedule) -> Tuning:
    contender, inputs = Coopml(device), work.inputs()
    call = contender.prepare(work, inputs)
    a, b = work.operands(*(cm.asarray(each, device=device) for each in inputs))
    before = _choice(contender, call, schedule)  # This also raises the clock for the tuner.
    times = _core.tune_matmul(a, b, work.result_dtype, work.precision)
    after = _choice(contender, call, schedule)
    passed = contender.check(call, work, inputs).passed
    return Tuning(name, str(work), before, [Candidate(*each) for each in times], after, passed)


def _choice(contender: Coopml, call: Call, schedule: Schedule) -> Choice:
    call()  # A tier's first use also runs its self-test, which is no part of the product.
    with cm.profile() as profile:
        call()
    kernels = [f"{kernel.name} ({kernel.tier})" for kernel in profile.kernels]
    return Choice(kernels, statistics.median(contender.time(call, schedule)))
