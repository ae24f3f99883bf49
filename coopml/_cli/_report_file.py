"""The file that `selftest` and `bench` leave, to attach to a bug report."""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import coopml as cm

from .._files._atomic_write import replacing
from .._runtime import _settings
from .._runtime._devices import known_devices, missing_apis
from ._machine import device_json, variables, versions

# An absolute path, up to a quote or the end of its line, since it may hold spaces.
_PATH = re.compile(r"""(?<![\w)])(?:[A-Za-z]:|~|\.{1,2})?[\\/]+[^\s\\/][^'"\n]*""")


@contextmanager
def reporting(command: str, notices: TextIO) -> Iterator[dict[str, Any]]:
    """A report to fill in, which is then saved. It is saved after a failure or Ctrl-C too."""
    report: dict[str, Any] = {**versions()}
    try:
        yield report
    except (cm.CoopmlError, MemoryError, KeyboardInterrupt) as error:
        report |= {"error": f"{type(error).__name__}: {error}", "passed": False}
        if "device" not in report:
            report["devices"] = [device_json(device) for device in known_devices()]
            report["missing_apis"] = missing_apis()
        _save(command, report, notices)
        raise
    _save(command, report, notices)


def _save(command: str, report: dict[str, Any], notices: TextIO) -> None:
    settings = {name: _shareable(name, value) for name, value in variables().items()}
    whole = _without_paths({"command": command, **report, "variables": settings})
    text = json.dumps(whole, indent=2) + "\n"
    for make_folder in (_cache_folder, lambda: Path(tempfile.mkdtemp(prefix="coopml-"))):
        try:
            path = make_folder() / f"coopml-{command}.json"
            with replacing(path) as file:
                file.write(text.encode())
        except OSError as error:
            problem = error
        else:
            print(f"To report this result, attach {path}", file=notices)
            return
    print(f"coopml: warning: cannot save this report ({problem}):\n{text}", end="", file=sys.stderr)


def _cache_folder() -> Path:
    folder = _settings.cache_dir() / "reports"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _shareable(name: str, value: str) -> str:
    """The loaders' variables mostly name files, and may do so by a relative path."""
    return value if "COOPML_" in name and not name.endswith("_DIR") else "<set>"


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return _PATH.sub("<path>", value) if isinstance(value, str) else value
