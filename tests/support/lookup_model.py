"""A small ONNX file with two inputs and two outputs."""

import pytest

_TEXT = """
<ir_version: 8, opset_import: ["": 17]>
lookup (int64[batch, tokens] ids, float[batch, tokens, 4] shift)
    => (float[batch, tokens, 4] file, float[batch, tokens, 4] y) {
    file = Gather(table, ids)
    y = Add(file, shift)
}
"""


def write_lookup(path, table):
    """It gives `file`, which is `table[ids]`, and `y`, which is that plus `shift`."""
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(_TEXT)
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    onnx.save(model, path)
