"""The domain ai.onnx.ml."""

from . import encoders, linear, svm, trees  # noqa: F401
