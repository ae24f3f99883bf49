"""Running code in a new interpreter, for whatever is settled when the drivers start."""

import inspect
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import coopml as cm
from coopml._runtime._devices import known_devices

_VALIDATION_MARK = "validation layers: "
_PRELUDE = f"""\
import logging, signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
_handler = logging.StreamHandler()
_handler.setFormatter(logging.Formatter("{_VALIDATION_MARK}%(message)s"))
logging.getLogger("coopml.vulkan").addHandler(_handler)
"""


def environment(**changes):
    """This process's variables and device, with these changes; None removes a variable."""
    folders = [Path(__file__).parent, Path(cm.__file__).parents[1], os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    variables = {**os.environ, "PYTHONPATH": path}
    if known_devices():
        # With one API, debug options cannot change the order of the two APIs' devices.
        device = cm.get_device()
        variables["COOPML_API"] = device.api
        variables["COOPML_DEVICE"] = cm.devices(device.api).index(device)
    variables |= changes
    return {name: str(value) for name, value in variables.items() if value is not None}


def run_script(source, debug=None, timeout=300, **variables):
    """Run Python source on the suite's device, and return the finished process.

    It must exit with status 0 and no message from the validation layers. `debug` is the text of
    _COOPML_DEBUG; other keywords are environment variables.
    """
    defaults = {"_COOPML_DEBUG": debug} if debug else {}
    process = subprocess.run(
        [sys.executable, "-P", "-c", _PRELUDE + textwrap.dedent(source)],
        env=environment(**defaults | variables),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        check=False,
    )
    assert process.returncode == 0, f"status {process.returncode}\n{process.stderr}"
    assert _VALIDATION_MARK not in process.stderr, process.stderr
    return process


def run_isolated(function, *arguments, **settings):
    """Call a test module's function as `run_script` would, passing values as JSON both ways.

    Any warning that the function does not expect is an error.
    """
    source = f"""
        import json, runpy, warnings
        import coopml
        function = runpy.run_path({inspect.getfile(function)!r})[{function.__name__!r}]
        warnings.simplefilter("error")
        result = function(*json.loads({json.dumps(arguments)!r}))
        print()
        print(json.dumps(result))
    """
    return json.loads(run_script(source, **settings).stdout.splitlines()[-1])
