"""Training steps that coopml differentiates itself. The reference is PyTorch in float64."""

import importlib
import math
from abc import abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ._inputs import Inputs
from ._torch_grid import TorchGrid
from ._training import BETAS, CHECKED_STEPS, EPS, Doubles, Training

EIKONAL_WEIGHT = 0.1


@dataclass(frozen=True)
class Differentiated(Training):
    """PyTorch runs it eagerly and as a CUDA graph."""

    libraries = ("torch",)

    @property
    def lr(self) -> float:
        return 1e-4

    @abstractmethod
    def torch_loss(self, torch: Any, x: Any, target: Any, parameters: Any, encode: Any) -> Any: ...

    def exact(self, *inputs: Doubles, share: float = 1.0) -> Doubles:
        torch = importlib.import_module("torch")
        with torch.inference_mode(False):
            x, target, *parameters = map(torch.tensor, inputs)
            optimizer = torch.optim.Adam(
                [p.requires_grad_() for p in parameters], self.lr, BETAS, EPS
            )
            encode = self.grid and TorchGrid(torch, self.grid, parameters[-1])
            losses = []
            for _ in range(CHECKED_STEPS):
                optimizer.zero_grad()
                loss = self.torch_loss(torch, x, target, parameters, encode)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
        return np.array(losses)


@dataclass(frozen=True)
class Eikonal(Differentiated):
    """The squared error of a distance field, and that of the length of its gradient from 1."""

    def __str__(self) -> str:
        return f"{super().__str__()}, eikonal loss"

    @property
    def bound(self) -> float:
        return 2 * super().bound  # It passes through the layers twice.

    def inputs(self) -> Inputs:
        *rest, table = super().inputs()
        return [*rest, table / 100]  # The finest cells then make slopes of about 1.

    def torch_loss(self, torch: Any, x: Any, target: Any, parameters: Any, encode: Any) -> Any:
        x = x.detach().requires_grad_()
        y = encode(x).to(parameters[0].dtype)
        for count, layer in enumerate(self.layers(parameters)):
            y = torch.nn.functional.linear(y.relu() if count else y, *layer)
        y = y.to(x.dtype)
        (normal,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        eikonal = (normal.norm(dim=1) - 1).square().mean()
        return (y - target).square().mean() + EIKONAL_WEIGHT * eikonal


@dataclass(frozen=True, kw_only=True)
class Transformer(Differentiated):
    """A causal transformer as GPT-2 has it, on `rows` texts. `widths` are those of its MLPs."""

    tokens: int
    depth: int
    heads: int
    vocabulary: int = 128

    unit = "texts/s"
    checked_rows = 2

    def __str__(self) -> str:
        size = f"{self.depth} layers of {self.widths[0]}"
        return f"Adam step of a {self.dtype} transformer, {size}, {self.rows}x{self.tokens} tokens"

    @property
    def amount(self) -> float:
        return self.rows

    @property
    def bound(self) -> float:
        return 2 * math.sqrt(self.depth + 1) * super().bound  # Errors of either sign add up.

    def inputs(self) -> Inputs:
        """After the tokens and their labels come two tables, and then (weight, bias) pairs."""
        rng, width = np.random.default_rng(0), self.widths[0]
        layer = [(width,), (3 * width, width), (width, width), (width,)]
        layer += [(b, a) for a, b in pairwise(self.widths)]
        parameters = [rng.standard_normal((n, width)) / 2 for n in (self.vocabulary, self.tokens)]
        for shape in [*layer * self.depth, (width,), (self.vocabulary, width)]:
            weight = rng.standard_normal(shape) / math.sqrt(shape[-1]) + (len(shape) == 1)
            parameters += [weight, rng.standard_normal(shape[0]) / 10]
        batch = rng.integers(self.vocabulary, size=(2, self.rows, self.tokens), dtype=np.int32)
        return [*batch, *(each.astype(np.float16).astype(np.float32) for each in parameters)]

    def torch_loss(self, torch: Any, x: Any, target: Any, parameters: Any, encode: Any) -> Any:
        f, (words, places, *rest) = torch.nn.functional, parameters
        pairs = iter(self.layers(rest))

        def norm(y: Any) -> Any:
            return f.layer_norm(y, y.shape[-1:], *next(pairs))

        y = f.embedding(x.long(), words) + places
        for _ in range(self.depth):
            qkv = f.linear(norm(y), *next(pairs)).view(*x.shape, 3, self.heads, -1)
            mixed = f.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
            y = y + f.linear(mixed.transpose(1, 2).flatten(2), *next(pairs))
            y = y + f.linear(f.gelu(f.linear(norm(y), *next(pairs))), *next(pairs))
        logits = f.linear(norm(y), *next(pairs)).flatten(0, 1)
        wide = logits.float() if logits.dtype == torch.float16 else logits
        return f.cross_entropy(wide, target.long().flatten())
