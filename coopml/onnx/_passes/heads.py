"""What decoders do to their heads before attention: rotating them, and repeating shared ones."""

from .._graph import Graph, Node
from .._values import integers
from .formulas import orders

_END = 2**31 - 1  # Exporters write this or more for the end of a slice.


def find_rotation(graph: Graph, node: Node) -> list[Node]:
    """If an Add is `x * cos + rotate_half(x) * sin`, makes it one node. Returns those before it."""
    for straight, turned in orders(node):
        for x, cos in orders(graph.source(straight, "Mul")):
            for halves, sin in orders(graph.source(turned, "Mul")):
                if not (middle := _middle(graph, halves, x)):
                    continue
                shape, *tables = (graph.new_name("rotation") for _ in range(3))
                node.become("rotate_halves", [x, *tables, middle])
                made = [("Shape", [x], shape)]
                made += zip(["Expand"] * 2, ([cos, shape], [sin, shape]), tables, strict=True)
                return [Node(op, given, [y], {}, node.name, node.when) for op, given, y in made]
    return []


def _middle(graph: Graph, name: str, x: str) -> str:
    """The `n` of a value that is `concat([-x[..., n:], x[..., :n]], -1)`."""
    last = [-1], [graph.ranks.get(x, 0) - 1]
    joined = graph.source(name, "Concat")
    if not joined or len(joined.inputs) != 2 or [joined.attributes["axis"]] not in last:
        return ""
    negated = graph.source(joined.inputs[0], "Neg")
    high = graph.source(negated.inputs[0], "Slice") if negated else None
    low = graph.source(joined.inputs[1], "Slice")
    if not low or not high or not low.inputs[0] == high.inputs[0] == x:
        return ""
    for part in low, high:
        step = _numbers(graph, part.input(4)) if part.input(4) else [1]
        if _numbers(graph, part.input(3)) not in last or step != [1]:
            return ""
    start, cut, resume, (end, *_) = (_numbers(graph, n) for n in low.inputs[1:3] + high.inputs[1:3])
    is_whole = start == [0] and cut == resume and isinstance(end, int) and end >= _END
    return high.inputs[1] if is_whole else ""


def before_repeating(graph: Graph, name: str) -> str:
    """The keys or values whose heads a value repeats, as `repeat_kv` of `transformers` does."""
    merged = graph.source(name, "Reshape")
    spread = graph.source(merged.inputs[0], "Expand") if merged else None
    opened = graph.source(spread.inputs[0], "Unsqueeze") if spread else None
    if not (merged and spread and opened and _numbers(graph, opened.input(1)) == [2]):
        return name
    x, shape = opened.inputs[0], spread.inputs[1]
    # PyTorch puts 1 for each -1, which leaves that axis as it is.
    where = graph.source(shape, "Where")
    ones = graph.source(where.inputs[1], "ConstantOfShape") if where else None
    if where and ones and ones.attributes.get("value") == 1:
        shape = where.inputs[2]
    own = [(x, axis) for axis in range(4)]
    five, four = _numbers(graph, shape), _numbers(graph, merged.inputs[1])
    return x if five[:2] + five[3:] == own and four[:1] + four[2:] == own[:1] + own[2:] else name


def _numbers(graph: Graph, name: str, depth: int = 6) -> list[object]:
    """The elements of a short vector: numbers, the lengths `(value, axis)`, or opaque names."""
    if name in graph.constants and graph.constants[name].size <= 8:
        return [*integers(graph.constants[name])]
    node = graph.source(name) if depth else None
    if node and node.op in ("Unsqueeze", "Reshape"):
        return _numbers(graph, node.inputs[0], depth - 1)
    if node and node.op == "Concat" and len(node.inputs) <= 8:
        return [n for part in node.inputs for n in _numbers(graph, part, min(depth - 1, 2))]
    shape = graph.source(node.inputs[0], "Shape") if node and node.op == "Gather" else None
    if node and shape and not shape.attributes:
        return [(shape.inputs[0], axis) for axis in _numbers(graph, node.inputs[1], 0)]
    return [name]
