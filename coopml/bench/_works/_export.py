"""A model's ONNX file, from PyTorch's exporter."""

import functools
import importlib
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from ._decoding import ExportedLlama
from ._models import Bert, ExportedWork
from ._work import checked_places

_paths: dict[tuple[Any, ...], Path] = {}


def exported(work: ExportedWork | ExportedLlama) -> Path:
    """One file serves all batch sizes and lengths. It lasts as long as the process."""
    quantised = work if isinstance(work, Bert) and work.bits else None
    source = quantised and exported(replace(quantised, bits=None))
    if (key := (*work.architecture, quantised and quantised.dynamic)) not in _paths:
        path = Path(_folder().name, f"{len(_paths)}.onnx")
        # These tools' remarks are about their own insides.
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore"):
                if quantised and source:
                    _quantize(quantised, source, path)
                else:
                    work.export(importlib.import_module("torch"), path)
        finally:
            logging.disable(logging.NOTSET)
        _paths[key] = path
    return _paths[key]


@functools.cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="coopml-bench-")


def _quantize(work: Bert, source: Path, path: Path) -> None:
    model = importlib.import_module("onnx").load(source)
    quantizer = importlib.import_module("onnxruntime.quantization")
    if work.dynamic:
        quantizer.quantize_dynamic(model, path)
        return
    # Calibrated on the texts that are checked, so that nothing in those is clipped.
    rows = checked_places(work.rows, 2)
    texts = iter([{name: x[rows] for name, x in zip(work.arguments, work.inputs(), strict=True)}])
    reader = SimpleNamespace(get_next=lambda: next(texts, None))
    # The same products as the dynamic quantiser's: those with a weight, whose results stay floats.
    only = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
    quantizer.quantize_static(
        model, path, reader, op_types_to_quantize=["MatMul"], per_channel=True, extra_options=only
    )
