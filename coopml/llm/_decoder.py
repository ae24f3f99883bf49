"""Running a transformer on token ids: caches, prompts in pieces, and the loop of generation."""

import contextlib
import time
from collections import deque
from collections.abc import Collection, Generator, Iterator

import numpy as np

import coopml as cm

from ._attention import cache_shape, cache_sizes
from ._memory import check_room
from ._sampling import NOT_FINITE, Sampler, Sampling
from ._transformer import Transformer

# A prompt is read in pieces that are padded to these lengths, so there are only so many traces.
_PIECES = 32, 128, 512
# Attention over at most this many keys takes a kernel fewer, which is worth one more trace.
_SHORT = 1024
# A download waits for all that is queued, and leaves the device idle until more is. So steps are
# queued for about this long, and their tokens read together.
_BURST_SECONDS, _LONGEST_BURST = 0.02, 8

Step = list[int | None]


class Cache:
    """Keys and values. `ids` has the tokens that they belong to, for each item of the batch."""

    def __init__(self, network: Transformer, batch: int, capacity: int) -> None:
        shape = cache_shape(network.config, batch, capacity)
        self.layers = [
            cm.empty(shape, network.dtype, device=network.device) for _ in network.blocks
        ]
        self.ids: list[list[int]] = [[] for _ in range(batch)]
        self.capacity = capacity


class Decoder:
    """Each call has a cache to itself while it runs, and the last one is kept for the next."""

    def __init__(self, network: Transformer, context: int, vocabulary: int) -> None:
        self.network, self.context, self.vocabulary = network, context, vocabulary
        self._idle = deque([Cache(network, 1, context)], maxlen=1)

        # The ids and positions are in range, and a check would make the host wait at every step.
        # These are closures, since jit would compare all of a method's attributes at each call.
        @cm.jit(checks=False)
        def read(ids: cm.Array, positions: cm.Array, *caches: cm.Array) -> cm.Array:
            return network(ids, positions, list(caches))[0]

        @cm.jit
        def head(hidden: cm.Array) -> cm.Array:
            return network.logits(hidden)

        @cm.jit(checks=False)
        def step(ids: cm.Array, positions: cm.Array, *caches: cm.Array) -> cm.Array:
            # An item that has finished keeps running beside the others, and must stay inside.
            positions[...] = cm.minimum(positions + 1, caches[0].shape[-2] - 1)
            return network.logits(network(ids, positions, list(caches))[:, 0])

        self._read, self._head, self._step = read, head, step

    def logits(self, ids: list[int]) -> cm.Array:
        logits = cm.empty((len(ids), self.vocabulary), cm.float32, device=self.network.device)
        with self._cache(1, self.context) as cache:
            for start, end, hidden in self._pieces(cache, 0, ids, 0):
                logits[start:end] = self._head(hidden)[: end - start]
        return logits

    def generate(
        self,
        prompts: list[list[int]],
        max_tokens: int,
        sampling: Sampling,
        stop_ids: Collection[int],
    ) -> Generator[Step, None, None]:
        capacity = self._batch_capacity(prompts, max_tokens) if len(prompts) > 1 else self.context
        return self._steps(prompts, capacity, max_tokens, sampling, stop_ids)

    def _batch_capacity(self, prompts: list[list[int]], max_tokens: int) -> int:
        """The tokens that the cache needs for each prompt. Raises if the device lacks the room."""
        needed = max(max(map(len, prompts)) + max_tokens, _SHORT)
        capacity, network = min(self.context, 1 << (needed - 1).bit_length()), self.network
        check_room(
            network.device,
            f"a batch of {len(prompts)} prompts, with room for {capacity} tokens each,",
            {"cache": cache_sizes(network.config, len(prompts), capacity, network.dtype.itemsize)},
            "Use a smaller batch, or a smaller max_tokens",
            released=sum(layer.nbytes for idle in self._idle.copy() for layer in idle.layers),
        )
        return capacity

    def _steps(
        self,
        prompts: list[list[int]],
        capacity: int,
        max_tokens: int,
        sampling: Sampling,
        stop_ids: Collection[int],
    ) -> Generator[Step, None, None]:
        room = [min(max_tokens, self.context - len(prompt)) for prompt in prompts]
        if not any(room):
            return
        with self._cache(len(prompts), capacity) as cache:
            last: Step = [None] * len(prompts)
            for drawn in self._draws(cache, prompts, max(room), sampling):
                for n, token in enumerate(drawn):
                    if room[n] and token == NOT_FINITE:
                        cache.ids[n].clear()
                        raise FloatingPointError(
                            "the model's logits are not finite: its weights are damaged, or an "
                            "activation has overflowed float16"
                        )
                    if (fed := last[n]) is not None:
                        cache.ids[n].append(fed)
                    goes_on = room[n] and token not in stop_ids
                    last[n], room[n] = (token, room[n] - 1) if goes_on else (None, 0)
                if all(token is None for token in last):
                    return
                yield last.copy()

    def _draws(
        self, cache: Cache, prompts: list[list[int]], count: int, sampling: Sampling
    ) -> Iterator[list[int]]:
        """The next `count` tokens of every prompt."""
        network = self.network
        states = cm.empty(
            (len(prompts), network.config.width), network.dtype, device=network.device
        )
        for n, prompt in enumerate(prompts):
            # The last token is read even if it is cached, for its hidden state.
            known = _common_length(cache.ids[n], prompt[:-1])
            ((start, end, hidden),) = deque(self._pieces(cache, n, prompt, known), maxlen=1)
            states[n] = hidden[end - start - 1]
        draw = Sampler(sampling, prompts, self.vocabulary, network.device)
        yield draw(self._head(states)).tolist()

        positions = self._upload([[len(prompt) - 1] for prompt in prompts])
        short = [layer[:, :, :_SHORT] for layer in cache.layers]
        length, count, burst = max(map(len, prompts)), count - 1, 1
        while burst := min(burst, count):
            began = time.perf_counter()
            queued = []
            for _ in range(burst):
                length += 1
                layers = short if length <= _SHORT else cache.layers
                queued.append(draw(self._step(draw.tokens, positions, *layers)))
            steps = cm.stack(queued).tolist()
            fitting = int(burst * _BURST_SECONDS / (time.perf_counter() - began))
            count, burst = count - burst, max(1, min(fitting, _LONGEST_BURST))
            yield from steps

    def _pieces(
        self, cache: Cache, item: int, ids: list[int], start: int
    ) -> Iterator[tuple[int, int, cm.Array]]:
        """Reads `ids[start:]`, and gives each piece's start, end and padded hidden states."""
        layers, cached = [layer[item : item + 1] for layer in cache.layers], cache.ids[item]
        del cached[start:]
        while start < len(ids):
            # Two pieces cost less than one of the next length.
            length = next((n for n in _PIECES if len(ids) - start <= 2 * n), _PIECES[-1])
            length = min(length, cache.capacity)
            # Where the padding would not fit the cache, earlier tokens are read again instead.
            start = min(start, cache.capacity - length)
            piece = ids[start : start + length]
            padded = self._upload([piece + piece[-1:] * (length - len(piece))])
            hidden = self._read(padded, self._upload([range(start, start + length)]), *layers)
            cached[start:] = piece
            yield start, start + len(piece), hidden
            start += len(piece)

    @contextlib.contextmanager
    def _cache(self, batch: int, capacity: int) -> Iterator[Cache]:
        try:
            cache = self._idle.pop()  # It is atomic, so no two threads get the same.
        except IndexError:
            cache = None
        if cache is None or len(cache.ids) != batch or cache.capacity < capacity:
            del cache  # Its memory may be needed.
            cache = Cache(self.network, batch, capacity)
        try:
            yield cache
        finally:
            self._idle.append(cache)

    def _upload(self, integers: object) -> cm.Array:
        return cm.asarray(np.array(integers, np.int32), device=self.network.device)


def _common_length(a: list[int], b: list[int]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (x, y) in pairs if x != y), min(len(a), len(b)))
