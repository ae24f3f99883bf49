"""A model as a flat list of nodes, and what the passes ask of it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ._interface import Tensor
from ._operators import OPERATORS, Operator
from ._values import DType, compact, is_float


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]  # "" stands for one that is left out.
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    when: str = ""  # In a branch of an If: the value that says whether it runs.
    also_static: tuple[int, ...] = ()  # The inputs of a loop that its body needs on the host.

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    @property
    def needs(self) -> list[str]:
        return [name for name in (*self.inputs, self.when) if name]

    @property
    def static(self) -> tuple[int, ...]:
        """The places of the inputs that arrive on the host."""
        return self.operator.static + self.also_static

    @property
    def static_needs(self) -> list[str]:
        """The inputs whose values the host must have."""
        static = map(self.input, self.static)
        return [name for name in (*static, self.when) if name]

    def input(self, number: int) -> str:
        return self.inputs[number] if number < len(self.inputs) else ""

    def become(self, op: str, inputs: list[str], **attributes: Any) -> None:
        """Compute the same outputs in another way. `Graph.tidy` drops what that leaves unused."""
        self.op, self.inputs, self.attributes = op, inputs, attributes


@dataclass
class Graph:
    opset: int
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)
    # As far as they are known before a run.
    dtypes: dict[str, DType] = field(default_factory=dict)
    ranks: dict[str, int] = field(default_factory=dict)
    # The elements "read" from the file and "made" by folding. All graphs of a model share it.
    elements: Counter[str] = field(default_factory=Counter)

    _producers: dict[str, Node] = field(default_factory=dict)
    _reads: Counter[str] = field(default_factory=Counter)
    _names: int = 0

    def tidy(self) -> None:
        """Drop what no output needs, and bring `source` and `only_source` up to date."""
        self._reads, kept = Counter(self.outputs), []
        for node in reversed(self.nodes):
            if any(name in self._reads for name in node.outputs):
                self._reads.update(node.needs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: x for name, x in self.constants.items() if name in self._reads}
        self._producers = {name: node for node in kept for name in node.outputs if name}

    def replace(self, replacements: dict[Node, list[Node]]) -> None:
        self.nodes = [new for node in self.nodes for new in replacements.get(node, [node])]

    def source(self, name: str, *ops: str) -> Node | None:
        """The node that computes a value, if it is one of these, or any if none is given."""
        node = self._producers.get(name)
        return node if node and (not ops or node.op in ops) else None

    def only_source(self, name: str, *ops: str) -> Node | None:
        """`source`, if the value is read only once."""
        return self.source(name, *ops) if self._reads[name] == 1 else None

    def number(self, name: str) -> float | None:
        """The value of a constant that is one float, and adds no axes to a matrix."""
        x = self.constants.get(name)
        if x is None or x.size != 1 or x.ndim > 1 or not is_float(x.dtype):
            return None
        return float(x.item())

    def new_name(self, like: str) -> str:
        self._names += 1
        return f"{like}\0{self._names}"

    def add_constant(self, x: NDArray[Any]) -> str:
        name = self.new_name("constant")
        self.constants[name], self.dtypes[name] = x, x.dtype
        return name

    def is_weight(self, name: str, *ranks: int) -> bool:
        x = self.constants.get(name)
        return x is not None and x.ndim in ranks and is_float(x.dtype) and compact(x).size > 0


class Program(NamedTuple):
    """A model's graph or a loop's body, with what it takes and gives."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


LOOPS = "Loop", "Scan"
