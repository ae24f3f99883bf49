"""A model as its files describe it, in one form for every source. Tensors have GGUF's names."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ._rotary import Rotary
from ._tokenizer import Tokenizer

FLOATS = "F32", "F16", "BF16"
_MOST_LAYERS = 1024


class Tensor(NamedTuple):
    """`data` is mapped from a file: floats, or for a block format the bytes of each row."""

    data: NDArray[Any]
    format: str
    shape: tuple[int, ...]


class Layer(NamedTuple):
    """What differs between the layers of a model."""

    rotary: Rotary | None
    window: int | None


def layer_numbers(count: int) -> range:
    """Refuses the count of a damaged file, which would take all the host's memory."""
    if not 0 < count <= _MOST_LAYERS:
        raise ValueError(f"no model has {count} layers")
    return range(count)


@dataclass(frozen=True)
class Config:
    """The sizes and options of a decoder."""

    family: str
    layers: tuple[Layer, ...]
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    context: int
    eps: float
    attention_scale: float
    interleaved: bool = False  # Whether a rotary pair is two neighbours.
    logit_cap: float | None = None

    def __post_init__(self) -> None:
        for name in "width", "hidden", "heads", "kv_heads", "head_size", "context":
            if type(size := getattr(self, name)) is not int or size < 1:
                raise ValueError(f"its {name} must be a positive integer, not {size!r}")
        if self.heads % self.kv_heads or self.head_size % 2:
            raise ValueError(
                f"no model has {self.heads} heads of size {self.head_size} that share "
                f"{self.kv_heads} for keys and values"
            )


@dataclass(frozen=True)
class Checkpoint:
    """It has exactly the tensors that its config needs, or raises ValueError."""

    config: Config
    tensors: dict[str, Tensor]
    tokenizer: Tokenizer
    sampling: dict[str, Any]  # What its makers recommend, with None where they do not say.

    def __post_init__(self) -> None:
        unused = set(self.tensors)
        for name, shape in self._shapes():
            if name not in self.tensors:
                if name == "output.weight" or name.endswith(".bias"):
                    continue
                raise ValueError(f"it lacks the tensor {name}")
            if (found := self.tensors[name]).shape != shape:
                raise ValueError(f"its tensor {name} is {found.shape}, where {shape} is needed")
            if len(shape) == 1 and found.format not in FLOATS:
                raise ValueError(f"its tensor {name} is {found.format}, where floats are needed")
            unused.remove(name)
        # To ignore one would give wrong results.
        if unused:
            raise ValueError(f"its tensor {min(unused)} is no part of a {self.config.family} model")

    def _shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        c, embedding = self.config, self.tensors.get("token_embd.weight")
        for name in "token_embd", "output":
            yield f"{name}.weight", (*(embedding.shape[:1] if embedding else ()), c.width)
        yield "output_norm.weight", (c.width,)

        queries, keys = c.heads * c.head_size, c.kv_heads * c.head_size
        matrices = {
            "attn_q": (queries, c.width),
            "attn_k": (keys, c.width),
            "attn_v": (keys, c.width),
            "attn_output": (c.width, queries),
            "ffn_gate": (c.hidden, c.width),
            "ffn_up": (c.hidden, c.width),
            "ffn_down": (c.width, c.hidden),
        }
        norms = {"attn_norm": c.width, "ffn_norm": c.width}
        if c.family in ("qwen3", "gemma3"):
            norms |= {"attn_q_norm": c.head_size, "attn_k_norm": c.head_size}
        if c.family == "gemma3":
            norms |= {"post_attention_norm": c.width, "post_ffw_norm": c.width}
        for n in range(len(c.layers)):
            for name, shape in matrices.items():
                yield f"blk.{n}.{name}.weight", shape
                yield f"blk.{n}.{name}.bias", shape[:1]
            for name, size in norms.items():
                yield f"blk.{n}.{name}.weight", (size,)
