"""`coopml bench`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._core import Device
from .._runtime import _settings
from ..bench import _report
from ..bench._cases import LLM_GROUP, Case, on_material, runnable_cases, select_cases
from ..bench._contenders._contender import Result, UnavailableError
from ..bench._contenders._coopml import Coopml
from ..bench._contenders._ggml import ggml_peers
from ..bench._contenders._llama_cpp import llama_cpp_peers
from ..bench._contenders._peers import PEERS, find_peers
from ..bench._runner import run_case
from ..bench._summary import summarise
from ..bench._timing import Schedule
from ..bench._tuning import tunable_products, tune
from ..bench._works._texture import Material
from ..graphics import read_maps
from ._machine import device_json, versions_text
from ._options import add_device_option, add_json_option, use_device
from ._report_file import reporting

_SCHEDULE = Schedule()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="CASE",
        help="run only this case, or those with this text in their names, such as model/ or int8",
    )
    parser.add_argument("--list", action="store_true", help="list the cases, and run nothing")
    parser.add_argument(
        "--peers",
        type=lambda text: [name for name in text.split(",") if name != "none"],
        help=f"any of {','.join(PEERS)}, or none (default: all that can run here)",
    )
    parser.add_argument(
        "--ggml",
        type=Path,
        metavar="DIR",
        help="also run the model/ cases with the Vulkan back end of the ggml installed here",
    )
    parser.add_argument(
        "--llama-bench",
        metavar="PROGRAM",
        help="run the llm/ cases with this llama-bench too (default: the one on PATH)",
    )
    parser.add_argument(
        "--material",
        type=Path,
        metavar="DIR",
        help="run the texture/ cases on the maps in this folder (default: a synthetic material)",
    )
    parser.add_argument(
        "--tune",
        action="store_true",
        help="time every kernel for each product, and keep the winners for later use",
    )
    parser.add_argument(
        "--small", action="store_true", help="use small sizes, as on a CPU device always"
    )
    add_device_option(parser)
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = select_cases(arguments.filters)
    if folder := arguments.material:
        material = Material(folder.resolve().name, read_maps(folder))
        cases = [on_material(case, material) for case in cases]
    if arguments.list:
        listing = {case.name: str(case.work(arguments.small)) for case in cases}
        lines = (f"{name:<32}{work}" for name, work in listing.items())
        print(json.dumps(listing, indent=2) if arguments.json else "\n".join(lines))
        return 0
    if not arguments.filters:
        # These write a file of several GB, which not every device or temporary folder can hold.
        cases = [case for case in cases if case.group != LLM_GROUP]

    with reporting("bench", sys.stderr if arguments.json else sys.stdout) as report:
        device = use_device(arguments)
        small = arguments.small or device.kind == "cpu"
        report |= {"device": device_json(device), "small": small, "schedule": _SCHEDULE._asdict()}
        action = _tune if arguments.tune else _compare
        failed = action(arguments, runnable_cases(cases, device), device, report)
        report["passed"] = not failed
    if arguments.json:
        print(json.dumps(report, indent=2))
    if failed:
        print(f"coopml: error: wrong results in {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _compare(
    arguments: argparse.Namespace, cases: Sequence[Case], device: Device, report: dict[str, Any]
) -> list[str]:
    """Adds each case to the report as it ends, and returns the names of the wrong results."""
    small = report["small"]
    peers, absent = find_peers(arguments.peers)
    if arguments.ggml:
        peers += ggml_peers(arguments.ggml, device)
    if arguments.llama_bench:
        peers += llama_cpp_peers(arguments.llama_bench, device)
    elif arguments.peers is None and any(case.group == LLM_GROUP for case in cases):
        try:
            peers += llama_cpp_peers(None, device)
        except UnavailableError as error:
            absent["llama.cpp"] = str(error)
    contenders = {each.name: each.describe() for each in (Coopml(device), *peers)}
    left_out = {name: f"left out: {reason}" for name, reason in absent.items()}
    _say(arguments, _heading(contenders | left_out, small), _report.LEGEND, "", _report.HEADING)

    report |= {"contenders": contenders, "absent": absent, "cases": []}
    measured: dict[str, list[Result]] = {}
    for case in cases:
        measured[case.name] = run_case(case, device, peers, small, _SCHEDULE)
        report["cases"] = [_report.case_json(each, measured) for each in cases[: len(measured)]]
        _say(arguments, _report.case_text(case, measured))
    if summaries := summarise(cases, measured):
        _say(arguments, _report.summaries_text(summaries))
    report["summaries"] = [summary._asdict() for summary in summaries]
    return [
        f"{name} ({each.contender.name})"
        for name, results in measured.items()
        for each in results
        if not each.check.passed
    ]


def _tune(
    arguments: argparse.Namespace, cases: Sequence[Case], device: Device, report: dict[str, Any]
) -> list[str]:
    """Fills the report and returns names, as `_compare` does."""
    small = report["small"]
    if arguments.peers or arguments.ggml or arguments.llama_bench:
        raise ValueError("--tune times only coopml, so it takes no peers")
    products = tunable_products(cases, small)
    _say(arguments, _heading({"coopml": Coopml(device).describe()}, small), "")
    tunings, report["cases"] = [], []
    for name, work in products.items():
        tunings.append(tune(name, work, device, _SCHEDULE))
        report["cases"].append(_report.tuning_json(tunings[-1]))
        _say(arguments, _report.tuning_text(tunings[-1]))
    folder = _settings.cache_dir() / "kernels"
    _say(arguments, "", f"The results are kept in {folder}. Delete that folder to forget them.")
    report["cache"] = str(folder)
    return [each.name for each in tunings if not each.passed]


def _heading(descriptions: dict[str, str], small: bool) -> str:
    width = max(map(len, descriptions)) + 2
    lines = [versions_text(), *(f"  {name:<{width}}{text}" for name, text in descriptions.items())]
    if small:
        lines.append("SMALL SIZES: these figures say little about a GPU's speed")
    return "\n".join(lines)


def _say(arguments: argparse.Namespace, *lines: str) -> None:
    if not arguments.json:
        print(*lines, sep="\n")
