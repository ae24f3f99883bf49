"""Choosing the next tokens, on the device."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

import coopml as cm

NOT_FINITE = -1
# A top_k up to this selects so many candidates, which is far quicker than sorting them all.
_FEW = 64

_ACCEPT = cm.Kernel(
    """
    int token = int(chosen[i]);
    tokens[i] = token;
    seen[i * vocabulary + token] = true;
    result[i] = isnan(best[i]) || isinf(best[i]) ? not_finite : token;
    """,
    name="accept_token",
)


@dataclass(frozen=True)
class Sampling:
    """How tokens are drawn. The options apply in this order, as in transformers.

    The defaults are llama.cpp's.
    """

    repetition_penalty: float = 1.0
    temperature: float = 0.8
    top_k: int = 40  # Some models' files say -1 for 0.
    top_p: float = 0.95
    min_p: float = 0.05
    seed: int | None = None

    @classmethod
    def from_options(cls, *sources: Mapping[str, Any]) -> Self:
        """Each option is the last value other than None that the sources have for it."""
        known = [field.name for field in fields(cls)]
        options = [option for source in sources for option in source.items()]
        for name, _ in options:
            if name not in known:
                raise TypeError(
                    f"there is no option {name!r}: the length is max_tokens, and the options of "
                    f"sampling are {', '.join(known)}"
                )
        return cls(**{name: value for name, value in options if value is not None})

    def __post_init__(self) -> None:
        for name, is_valid, rule in [
            ("repetition_penalty", 0 < self.repetition_penalty < math.inf, "positive"),
            ("temperature", 0 <= self.temperature < math.inf, "0 or more"),
            ("top_k", operator.index(self.top_k) >= -1, "positive, or 0 for all tokens"),
            ("top_p", 0 <= self.top_p <= 1, "from 0 to 1"),
            ("min_p", 0 <= self.min_p <= 1, "from 0 to 1"),
            ("seed", operator.index(self.seed or 0) >= 0, "0 or more"),
        ]:
            if not is_valid:
                raise ValueError(f"{name} must be {rule}, not {getattr(self, name)!r}")


class Sampler:
    """Draws a token for each prompt at each call. `tokens` holds the last ones, as (batch, 1)."""

    def __init__(
        self, options: Sampling, prompts: Sequence[list[int]], vocabulary: int, device: cm.Device
    ) -> None:
        top_k = options.top_k if 0 < options.top_k < vocabulary else vocabulary
        self._candidates = None
        if options.temperature and (top_k < vocabulary or options.top_p < 1):
            self._candidates = min(_FEW, vocabulary) if top_k <= _FEW else vocabulary
        self._noise_shape = len(prompts), self._candidates or vocabulary
        self._generator = cm.random.default_rng(options.seed, device=device)

        # The options are values on the device, so that changing them traces nothing.
        top_p = options.top_p if options.top_p < 1 else 2  # Rounded sums may pass 1.
        gap = options.temperature * math.log(options.min_p) if options.min_p else -math.inf
        values = options.repetition_penalty, options.temperature, top_k, top_p, gap
        self._options = cm.asarray(values, cm.float32, device=device)

        seen = np.zeros((len(prompts), vocabulary), bool)
        for row, prompt in zip(seen, prompts, strict=True):
            row[prompt] = True
        self._seen = cm.asarray(seen, device=device)
        self.tokens = cm.empty((len(prompts), 1), cm.int32, device=device)

    def __call__(self, logits: cm.Array) -> cm.Array:
        """A new array of the tokens, with NOT_FINITE where a row of logits is broken."""
        noise = self._generator.random(self._noise_shape, cm.float32)
        return _draw(logits, noise, self._options, self._seen, self.tokens, self._candidates)


@cm.jit
def _draw(
    logits: cm.Array,
    noise: cm.Array,
    options: cm.Array,
    seen: cm.Array,
    tokens: cm.Array,
    candidates: int | None,
) -> cm.Array:
    penalty, temperature, top_k, top_p, gap = (options[n, None] for n in range(5))
    batch, vocabulary = logits.shape
    logits = cm.where(seen, cm.where(logits > 0, logits / penalty, logits * penalty), logits)
    if candidates:
        logits, ids = cm.topk(logits, candidates)
        best, rank = logits[:, :1], cm.arange(candidates, dtype=cm.float32, device=logits.device)
        shares = cm.softmax(cm.where(rank < top_k, (logits - best) / temperature, -cm.inf))
        is_kept = (rank < top_k) & (cm.cumsum(shares, axis=1) - shares < top_p)
        logits = cm.where(is_kept | (rank == 0), logits, -cm.inf)
    else:
        best = cm.max(logits, axis=1, keepdims=True)

    # With Gumbel noise, the largest is a draw from the softmax, and at temperature 0 the best.
    gumbel = -cm.log(-cm.log1p(-cm.maximum(noise, 2.0**-25)))
    scores = cm.where(logits - best >= gap, logits - best + temperature * gumbel, -cm.inf)
    chosen = cm.argmax(scores, axis=1)
    if candidates:
        firsts = candidates * cm.arange(batch, dtype=chosen.dtype, device=logits.device)
        chosen = cm.take(ids, firsts + chosen, mode="clip")

    result = cm.empty(batch, cm.int32, device=logits.device)
    arrays = {"chosen": chosen, "best": best, "tokens": tokens, "seen": seen, "result": result}
    _ACCEPT(batch, vocabulary=vocabulary, not_finite=NOT_FINITE, **arrays)
    return result
