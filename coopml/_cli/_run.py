"""`coopml run`."""

import argparse
import io
import zipfile
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._atomic_write import write_file
from .._inference import Named, open_model, run_model
from ._common import add_device_option, check_output, use_device

_ONLY_OUTPUT = "output"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file, or one that coopml saved")
    parser.add_argument(
        "-i",
        "--input",
        metavar="NAME=FILE.npy",
        action="append",
        default=[],
        help="one of the model's inputs; its only one needs no NAME=",
    )
    parser.add_argument("-o", "--output", metavar="FILE.npz", required=True)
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
    paths = _input_paths(arguments.input)
    inputs = {name: _read(path) for name, path in paths.items()}
    Path(arguments.model).open("rb").close()
    check_output(arguments.output, [Path(arguments.model), *paths.values()], "inputs")
    use_device(arguments)
    try:
        model = open_model(arguments.model, arguments.dtype)
        outputs = _outputs(model, inputs, arguments.batch_size)
    except (TypeError, IndexError, NotImplementedError) as error:
        # Here these come from the user's files, and not from a fault in the command.
        raise ValueError(error) from None
    write_file(arguments.output, _archive(outputs))
    for name, y in outputs.items():
        print(f"{name}: {y.dtype} {y.shape}")
    return 0


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive number, not {text!r}")
    return int(text)


def _input_paths(options: list[str]) -> dict[str | None, Path]:
    paths: dict[str | None, Path] = {}
    for text in options:
        name, equals, path = text.partition("=")
        key = name if equals and not Path(text).exists() else None
        if key in paths:
            raise ValueError(f"the input {key} is given twice" if key else "two inputs lack NAME=")
        paths[key] = Path(path if key is not None else text).expanduser()
    return paths


def _read(path: Path) -> NDArray[Any]:
    """Mapped, so that only the batch at hand has to fit in memory."""
    with path.open("rb") as file:
        start = file.read(len(np.lib.format.MAGIC_PREFIX))
    if start != np.lib.format.MAGIC_PREFIX:
        advice = "; save each of its arrays with numpy.save" if start.startswith(b"PK") else ""
        raise ValueError(f"{path} is not a .npy file{advice}")
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError, TypeError) as error:
        if "Python objects" in str(error):
            raise ValueError(f"{path} holds pickled Python objects, which are never read") from None
        raise ValueError(f"{path} is cut short or damaged ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {array.dtype}, and not real numbers")
    if spare := path.stat().st_size - array.offset - array.nbytes:
        raise ValueError(
            f"{path} is damaged, or holds several arrays: {spare} bytes follow the first"
        )
    return np.asarray(array)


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


def _archive(outputs: dict[str, NDArray[Any]]) -> memoryview:
    # Not numpy.savez, whose own arguments would clash with an output named "file".
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, y in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, y, allow_pickle=False)
    return buffer.getbuffer()
