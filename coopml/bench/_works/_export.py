"""A model's ONNX file, from PyTorch's exporter with its default options."""

import functools
import importlib
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._models import ExportedWork

_paths: dict[tuple[Any, ...], Path] = {}


def exported(work: ExportedWork) -> Path:
    """One file serves all batch sizes and lengths. It lasts as long as the process."""
    if work.architecture not in _paths:
        path = Path(_folder().name, f"{len(_paths)}.onnx")
        # The exporter takes an axis of one for a constant.
        _export(replace(work, rows=2), path)
        _paths[work.architecture] = path
    return _paths[work.architecture]


@functools.cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="coopml-bench-")


def _export(work: ExportedWork, path: Path) -> None:
    torch = importlib.import_module("torch")
    examples = dict(zip(work.arguments, map(torch.from_numpy, work.inputs()), strict=True))
    # The exporter's remarks are about its own insides.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                work.module(),
                (),
                path,
                kwargs=examples,
                input_names=list(work.arguments),
                dynamic_shapes=work.arguments,
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
