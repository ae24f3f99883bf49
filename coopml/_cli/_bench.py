"""`coopml bench`."""

import argparse
import json
import sys

from ..bench import _report
from ..bench._cases import runnable_cases, select_cases
from ..bench._coopml import Coopml
from ..bench._peers import PEERS, find_peers
from ..bench._runner import Result, run_case
from ..bench._summary import summarise
from ..bench._timing import Schedule
from ._common import (
    add_device_option,
    add_json_option,
    device_json,
    use_device,
    versions,
    versions_text,
)

_SCHEDULE = Schedule()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "filters",
        nargs="*",
        metavar="CASE",
        help="run only cases with this text in their names, such as matmul or mlp/64",
    )
    parser.add_argument("--list", action="store_true", help="list the cases, and run nothing")
    parser.add_argument(
        "--peers",
        type=lambda text: [name for name in text.split(",") if name != "none"],
        help=f"any of {','.join(PEERS)}, or none (default: all that can run here)",
    )
    parser.add_argument(
        "--small", action="store_true", help="use small sizes, as on a CPU device always"
    )
    add_device_option(parser)
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = select_cases(arguments.filters)
    if arguments.list:
        listing = {case.name: str(case.small if arguments.small else case.full) for case in cases}
        lines = (f"{name:<32}{work}" for name, work in listing.items())
        print(json.dumps(listing, indent=2) if arguments.json else "\n".join(lines))
        return 0

    device = use_device(arguments)
    cases = runnable_cases(cases, device)
    peers, absent = find_peers(arguments.peers)
    small = arguments.small or device.kind == "cpu"
    contenders = {each.name: each.describe() for each in (Coopml(device), *peers)}
    if not arguments.json:
        _print_heading(contenders, absent, small)

    measured: dict[str, list[Result]] = {}
    for case in cases:
        measured[case.name] = run_case(case, device, peers, small, _SCHEDULE)
        if not arguments.json:
            print(_report.case_text(case, measured))
    summaries = summarise(cases, measured)
    failed = [
        f"{name} ({each.contender.name})"
        for name, results in measured.items()
        for each in results
        if not each.check.passed
    ]

    if arguments.json:
        report = {
            **versions(),
            "device": device_json(device),
            "contenders": contenders,
            "absent": absent,
            "small": small,
            "schedule": _SCHEDULE._asdict(),
            "cases": [_report.case_json(case, measured) for case in cases],
            "summaries": [summary._asdict() for summary in summaries],
            "passed": not failed,
        }
        print(json.dumps(report, indent=2))
    elif summaries:
        print(_report.summaries_text(summaries))
    if failed:
        print(f"coopml: error: wrong results in {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _print_heading(contenders: dict[str, str], absent: dict[str, str], small: bool) -> None:
    print(versions_text())
    for name, description in contenders.items():
        print(f"  {name:<8}{description}")
    for name, reason in absent.items():
        print(f"  {name:<8}left out: {reason}")
    if small:
        print("SMALL SIZES: these figures say little about a GPU's speed")
    print(f"{_report.LEGEND}\n\n{_report.HEADING}")
