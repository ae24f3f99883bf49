"""Work that exists only as an ONNX file, so that its peer is onnxruntime."""

import functools
import importlib
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._inputs import Inputs, random_inputs
from ._work import Errors, Work, epsilon

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# The voice's own defaults: the noise of the sound, the pace, and the noise of the durations.
_SCALES, _NO_NOISE = (0.667, 1, 0.333), (0, 1, 0)
# Piper's ids: a sentence's first and last, and the range of its letters. Zeros lie between them.
_BEGIN, _END, _LETTERS = 1, 2, (14, 39)


@dataclass(frozen=True)
class OnnxFile(Work):
    @abstractmethod
    def file(self) -> Any:
        """A path or bytes."""


@dataclass(frozen=True, kw_only=True)
class Forest(OnnxFile):
    """A regression forest of full, random trees, in the operator that skl2onnx writes."""

    trees: int = 500
    depth: int = 12
    features: int = 32

    unit = "M rows/s"
    libraries = ("onnx",)

    def __str__(self) -> str:
        return f"{self.trees} trees of depth {self.depth}, {self.rows}x{self.features} float32"

    @property
    def amount(self) -> float:
        return self.rows / 1e6

    @property
    def bound(self) -> float:
        return 2 * math.sqrt(self.trees) * epsilon("float32")

    def inputs(self) -> Inputs:
        return random_inputs("float32", ((self.rows, self.features), 1))

    def exact(self, *inputs: NDArray[np.float64]) -> NDArray[np.float64]:
        features, values = _nodes(self.trees, self.depth, self.features)
        x, trees = inputs[0], np.arange(self.trees)
        nodes = np.zeros((len(x), self.trees), int)
        for _ in range(self.depth):
            right = np.take_along_axis(x, features[trees, nodes], 1) > values[trees, nodes]
            nodes = 2 * nodes + 1 + right
        return np.asarray(values[trees, nodes].sum(1, np.float64, keepdims=True))

    def file(self) -> bytes:
        return _forest(self.trees, self.depth, self.features)


@dataclass(frozen=True, kw_only=True)
class Speech(OnnxFile):
    """A published Piper voice speaks `rows` sentences of different lengths, in a random order."""

    shortest: int = 30
    longest: int = 250

    unit = "sentences/s"
    libraries = "onnx", "onnxruntime", "huggingface_hub"

    def __str__(self) -> str:
        return (
            f"float32 Piper voice, {self.rows} sentences of {self.shortest} to {self.longest} ids"
        )

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def bound(self) -> float:
        """The vocoder magnifies float32's errors, but not to what float16 would give."""
        return 2 * epsilon("float16")

    def inputs(self) -> Inputs:
        rng = np.random.default_rng(0)
        lengths = rng.permutation(np.linspace(self.shortest, self.longest, self.rows, dtype=int))
        sentences = [rng.integers(*_LETTERS, size=int(length)) for length in lengths]
        for ids in sentences:
            ids[1::2], ids[0], ids[-1] = 0, _BEGIN, _END
        return sentences

    def file(self) -> str | None:
        """None unless it is in the hub's cache."""
        found = importlib.import_module("huggingface_hub").try_to_load_from_cache(*VOICE)
        return found if isinstance(found, str) else None

    @staticmethod
    def speak(session: Any, sentences: Inputs, scales: tuple[float, ...] = _SCALES) -> Inputs:
        """NumPy's arrays go in and come out, as in piper-tts."""
        shared = {"scales": np.array(scales, np.float32)}
        feeds = ({"input": x[None], "input_lengths": np.array([len(x)])} for x in sentences)
        return [session.run(None, feed | shared)[0] for feed in feeds]

    def checked(self, call: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: np.concatenate(call(_NO_NOISE), axis=None)

    def exact(self, *inputs: NDArray[Any]) -> NDArray[np.float64]:
        session = importlib.import_module("onnxruntime").InferenceSession(self.file())
        return np.concatenate(self.speak(session, list(inputs), _NO_NOISE), axis=None, dtype=float)

    def errors(self, inputs: Inputs, result: NDArray[Any]) -> Errors:
        return Errors.between(result, self.exact(*inputs))


def _nodes(trees: int, depth: int, features: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each node's feature, and its threshold or its leaf's value. Node n has 2n + 1 and 2n + 2."""
    rng, shape = np.random.default_rng(0), (trees, 2 ** (depth + 1) - 1)
    # Thresholds near the median spread the rows over the leaves, as training does.
    return rng.integers(features, size=shape), rng.standard_normal(shape, np.float32) / 2


@functools.lru_cache(maxsize=1)
def _forest(trees: int, depth: int, width: int) -> bytes:
    onnx = importlib.import_module("onnx")
    features, values = _nodes(trees, depth, width)
    tree, node = np.mgrid[:trees, : values.shape[1]]
    leaf = node >= 2**depth - 1
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": features * ~leaf,
        "nodes_values": np.where(leaf, 0, values),
        "nodes_modes": np.array([b"BRANCH_LEQ", b"LEAF"], object)[1 * leaf],
        "nodes_truenodeids": (2 * node + 1) * ~leaf,
        "nodes_falsenodeids": (2 * node + 2) * ~leaf,
        "target_treeids": tree[leaf],
        "target_nodeids": node[leaf],
        "target_ids": 0 * node[leaf],
        "target_weights": values[leaf],
    }
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        forest (float[rows, {width}] X) => (float[rows, 1] Y) {{
            Y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1>(X)
        }}""")
    # onnx.helper would test the type of each of millions of numbers.
    for name, x in lists.items():
        field = {"i": "ints", "f": "floats", "O": "strings"}[x.dtype.kind]
        model.graph.node[0].attribute.add(
            name=name, type=field.upper(), **{field: x.ravel().tolist()}
        )
    return bytes(model.SerializeToString())
