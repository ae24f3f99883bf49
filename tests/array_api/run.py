"""Runs data-apis/array-api-tests against coopml, and counts the results.

    python tests/array_api/run.py PATH/TO/array-api-tests [-n 4] [--max-examples 100] [-k NAME]

The checkout needs its submodule, and its requirements.txt installed; commit 55fcc60 is known to
work. Nothing is fetched, and the checkout is not changed. Other options go to pytest.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

XFAILS = Path(__file__).with_name("xfails.txt").resolve()

ENVIRONMENT = {"ARRAY_API_TESTS_MODULE": "coopml", "ARRAY_API_TESTS_VERSION": "2025.12"}


def run(checkout, options):
    """The report of each test, or None if pytest did not get through them."""
    with tempfile.TemporaryDirectory() as temporary:
        suite, report = Path(temporary, "suite"), Path(temporary, "report.json")
        shutil.copytree(checkout, suite, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        command = [sys.executable, "-m", "pytest", "array_api_tests", "-q", "--tb=no", "-rE"]
        command += ["--disable-warnings", "--disable-deadline", "--derandomize"]
        command += ["--json-report", f"--json-report-file={report}", f"--xfails-file={XFAILS}"]
        command += options
        process = subprocess.run(command, cwd=suite, env=os.environ | ENVIRONMENT, check=False)
        finished = process.returncode in (0, 1) and report.exists()
        return json.loads(report.read_text("utf-8"))["tests"] if finished else None


def verdict(test):
    return {
        "passed": "passed",
        "xpassed": "passed",
        "xfailed": "failed, as listed in xfails.txt",
        "skipped": "skipped by the suite",
    }.get(test["outcome"], "failed")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("checkout", type=Path)
    arguments, options = parser.parse_known_args()
    if not (arguments.checkout / "array_api_tests").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of array-api-tests")
    tests = run(arguments.checkout, options)
    if not tests:
        return "pytest did not finish"

    for test in tests:
        if verdict(test) in ("failed", "skipped by the suite"):
            stages = (test.get(stage, {}) for stage in ("call", "setup", "teardown"))
            cause = next((stage for stage in stages if "longrepr" in stage), {})
            detail = cause.get("crash", {}).get("message") or cause.get("longrepr", "")
            print(f"\n{verdict(test)}: {test['nodeid']}", *detail.splitlines()[:8], sep="\n")
    counts = Counter(map(verdict, tests))
    print()
    for name, count in sorted(counts.items()):
        print(f"{count:5} {name}")
    print(f"{counts['passed']} of {len(tests)} tests pass")
    return int(counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
