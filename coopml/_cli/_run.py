"""`coopml run`."""

import argparse
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._files._inference import Named, input_names, open_model, run_model
from ._numpy_files import read_arrays, write_arrays
from ._options import add_device_option, check_output, use_device

_ONLY_OUTPUT = "output"


class _Source(NamedTuple):
    name: str | None  # The model's input.
    path: Path
    array: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or one that coopml saved")
    parser.add_argument(
        "-i",
        "--input",
        metavar="NAME=FILE[:ARRAY]",
        action="append",
        default=[],
        help="a .npy file, or a .npz file and one of its arrays; the only input needs no NAME=, "
        "nor does a .npz of named inputs",
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE.npz", required=True, help="or FILE.npy, for the only output"
    )
    parser.add_argument(
        "--dtype",
        choices=["float16", "float32"],
        help="run an ONNX model's float32 steps in this dtype (default: as the file says)",
    )
    parser.add_argument(
        "--batch-size",
        type=_positive,
        metavar="ROWS",
        help="run so many rows of the inputs at a time (default: all at once)",
    )
    add_device_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.output.lower().endswith((".npy", ".npz")):
        raise ValueError(f"the output {arguments.output} must be a .npy or .npz file")
    files = [_source(text) for text in arguments.input]
    inputs = _inputs(files)
    Path(arguments.model).open("rb").close()
    check_output(arguments.output, [Path(arguments.model), *(x.path for x in files)], "inputs")
    use_device(arguments)
    try:
        model = open_model(arguments.model, arguments.dtype)
        if len(inputs) > len(files) and inputs.keys() - (names := input_names(model)):
            raise ValueError(
                f"the model takes {', '.join(names)}, but was given {', '.join(map(str, inputs))}; "
                "pick an array with -i NAME=FILE.npz:ARRAY"
            )
        outputs = _outputs(model, inputs, arguments.batch_size)
    except (TypeError, IndexError, NotImplementedError) as error:
        # Here these come from the user's files, and not from a fault in the command.
        raise ValueError(error) from None
    write_arrays(arguments.output, outputs)
    for name, y in outputs.items():
        print(f"{name}: {y.dtype} {y.shape}")
        # Nobody sees these values.
        if y.dtype.kind == "f" and (count := y.size - np.count_nonzero(np.isfinite(y))):
            message = f"{name} has NaN or infinity in {count:,} of {y.size:,} places"
            warnings.warn(message, stacklevel=1)
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
    return int(text)


def _source(text: str) -> _Source:
    """Parses `[name=]file[:array]`. A file's own name may hold = and : too."""
    name, equals, rest = text.partition("=")
    if not equals or Path(text).exists() or Path(text.rpartition(":")[0]).is_file():
        name, rest = "", text
    path = Path(rest).expanduser()
    # The names that TensorFlow gives to arrays hold a colon themselves.
    for colon in (place for place, letter in enumerate(rest) if letter == ":"):
        if not path.exists() and (archive := Path(rest[:colon]).expanduser()).is_file():
            return _Source(name or None, archive, rest[colon + 1 :])
    return _Source(name or None, path, None)


def _inputs(files: list[_Source]) -> Named:
    inputs: Named = {}
    for given, path, array in files:
        arrays = read_arrays(path, given, array)
        if given is None and len(files) == len(arrays) == 1:
            return {None: arrays.popitem()[1]}  # numpy.savez may have called it arr_0.
        for name in arrays.keys() & inputs.keys():
            raise ValueError(
                f"the input {name} is given twice" if name else "two inputs lack NAME="
            )
        inputs |= arrays
    return inputs


def _outputs(model: Any, inputs: Named, batch_size: int | None) -> dict[str, NDArray[Any]]:
    try:
        outputs = run_model(model, inputs, batch_size)
    except MemoryError as error:
        advice = "a smaller --batch-size" if batch_size else "--batch-size"
        raise MemoryError(f"{error}; try {advice}") from None
    # A .npy file cannot name bfloat16.
    return {
        _ONLY_OUTPUT if name is None else name: y.astype(np.float32) if y.dtype.kind == "V" else y
        for name, y in outputs.items()
    }
