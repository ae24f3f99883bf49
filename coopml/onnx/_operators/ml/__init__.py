"""The domain ai.onnx.ml."""

from . import linear  # noqa: F401
