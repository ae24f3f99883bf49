"""A model's ONNX file, from PyTorch's exporter."""

import functools
import importlib
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._decoding import ExportedLlama
from ._models import Bert, ExportedWork

_paths: dict[tuple[Any, ...], Path] = {}


def exported(work: ExportedWork | ExportedLlama) -> Path:
    """One file serves all batch sizes and lengths. It lasts as long as the process."""
    source = exported(replace(work, bits=None)) if isinstance(work, Bert) and work.bits else None
    if (key := (*work.architecture, source)) not in _paths:
        path = Path(_folder().name, f"{len(_paths)}.onnx")
        # These tools' remarks are about their own insides.
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"):
                if source:
                    _quantize(source, path)
                else:
                    work.export(importlib.import_module("torch"), path)
        finally:
            logging.disable(logging.NOTSET)
        _paths[key] = path
    return _paths[key]


@functools.cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="coopml-bench-")


def _quantize(source: Path, path: Path) -> None:
    model = importlib.import_module("onnx").load(source)
    importlib.import_module("onnxruntime.quantization").quantize_dynamic(model, path)
