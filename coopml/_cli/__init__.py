"""The `coopml` command. A subcommand is a module with `run` and, for options, `add_arguments`."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

import coopml as cm

from . import _bench, _chat, _demo, _info, _install, _run, _selftest, _texture

_COMMANDS = {
    "info": (_info, "list the devices with their tiers, matrix shapes, features and limits"),
    "demo": (_demo, "train a scikit-learn network on digits, and run it through coopml"),
    "selftest": (_selftest, "check every tier against NumPy, and print a report"),
    "bench": (_bench, "time coopml beside other libraries, or tune it for this device"),
    "run": (_run, "run an ONNX file or a saved network on .npy files"),
    "chat": (_chat, "talk with a language model, in a terminal or through a pipe"),
    "texture": (_texture, "compress a folder of a material's maps, and get them back"),
    "install-cpu-driver": (_install, "download lavapipe, which runs coopml without a GPU"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names of devices and files may hold characters that the console lacks.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command is None:
        parser.print_help()
        return 0
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return int(arguments.run(arguments))
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("coopml: interrupted", file=sys.stderr)
        return 130
    except (cm.CoopmlError, ArithmeticError, IndexError, MemoryError, OSError, ValueError) as error:
        print(f"coopml: error: {error}", file=sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="coopml", description=cm.__doc__)
    parser.add_argument("--version", action="version", version=f"coopml {cm.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=module.run)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"coopml: warning: {message}", file=sys.stderr)
