"""PyTorch on whole models: its own modules, transformers' and torchvision's."""

import functools
import importlib
import inspect
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from .._works._decoding import Decoding, ExportedLlama, Reader
from .._works._inputs import Inputs
from .._works._models import ExportedWork, ModelWork, ResNet
from ._contender import Call, Staged
from ._memory import settled

_GRAPH = "CUDA graph"
# Attention copies a mask whose rows are not a multiple of this.
_MASK_ALIGNMENT = 16


class TorchModel:
    """The `ways` to run a model. `peak` is the memory of an eager call, on a GPU."""

    def __init__(self, torch: Any, device: Any, work: ModelWork, inputs: Inputs) -> None:
        self._torch, self._device, self._work = torch, device, work
        self.ways: dict[str, Call] = {}
        self.peak: int | None = None
        if on_gpu := device.type == "cuda":
            # cuBLAS keeps workspaces from its first use on. Only the first case would pay for them.
            x = torch.ones(64, 64, dtype=torch.float16, device=device)
            torch.nn.functional.linear(x @ x, x, x[0])
            del x
            before = settled(lambda: torch.cuda.memory_allocated(device))
        self._add_ways(inputs)
        if on_gpu:
            if isinstance(work, ResNet):
                self.ways["eager"]()  # cuDNN's trials do not count.
            torch.cuda.reset_peak_memory_stats(device)
            self.ways["eager"]()
            self.peak = torch.cuda.max_memory_allocated(device) - before
        if isinstance(work, ResNet):
            self._add_ways(inputs, folded=True)
        self.ways = {name: x for name, x in self.ways.items() if on_gpu or _GRAPH not in name}

    def _add_ways(self, inputs: Inputs, folded: bool = False) -> None:
        torch, work, module = self._torch, self._work, self._module(folded)
        if isinstance(work, Decoding):
            eager, replayed = (
                self._generation(work, reader, inputs[0].tolist())
                for reader in (partial(self._read, module), self._replaying_reader(work, module))
            )
        else:
            assert isinstance(work, ExportedWork)
            tensors = [torch.from_numpy(each).to(self._device) for each in inputs]
            if isinstance(work, ResNet):
                tensors = [tensors[0].half().contiguous(memory_format=torch.channels_last)]
            named = dict(zip(work.arguments, tensors, strict=True))

            def eager() -> Any:
                return work.result_of(module(**named))

            replayed = self._replayed(eager)
        suffix = ", batch norms folded" if folded else ""
        self.ways |= {f"eager{suffix}": eager, f"{_GRAPH}{suffix}": replayed}

    def _module(self, folded: bool) -> Any:
        torch, work = self._torch, self._work
        with torch.inference_mode(False), torch.no_grad():
            module = deepcopy(work.module())
            if folded:
                module = importlib.import_module("torch.fx.experimental.optimization").fuse(module)
            # Unlike .half(), this leaves rotary frequencies in float32, as transformers does.
            for values in module.state_dict(keep_vars=True).values():
                if values.is_floating_point():
                    values.data = values.data.to(getattr(torch, work.dtype))
            if isinstance(work, ResNet):
                module.to(memory_format=torch.channels_last)
            return module.to(self._device)

    @staticmethod
    def _generation(work: Decoding, read: Reader, prompt: list[int]) -> Call:
        if isinstance(work, ExportedLlama):
            return Staged(partial(work.begin, read, prompt))
        return partial(work.generate, read, prompt)

    def _read(self, module: Any, ids: list[int], cache: Any) -> tuple[int, Any]:
        cache = _new_cache() if cache is None else cache
        return _choose(module, self._torch.tensor(ids, device=self._device), cache).item(), cache

    def _replaying_reader(self, work: Decoding, module: Any) -> Reader:
        """It has one graph for each number of new tokens, and its cache is just their position.

        The keys and values stay in tensors of the final length, and a mask hides the rest.
        """
        torch, device = self._torch, self._device
        length = -(-(work.prompt + work.rows) // _MASK_ALIGNMENT) * _MASK_ALIGNMENT
        masks = torch.full((length, length), -torch.inf, dtype=torch.half, device=device).triu(1)
        stored: dict[tuple[int, int], Any] = {}

        def step(given: Any) -> Any:
            ids, positions = given

            def update(keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> Any:
                for part, x in enumerate((keys, values)):
                    if (layer, part) not in stored:
                        stored[layer, part] = x.new_zeros(1, x.shape[1], length, x.shape[3])
                    stored[layer, part].index_copy_(2, positions, x)
                return stored[layer, 0], stored[layer, 1]

            cache, mask = _new_cache(), masks.index_select(0, positions)[None, None]
            cache.update = update
            return _choose(module, ids, cache, attention_mask=mask, position_ids=positions[None])

        @functools.cache
        def graph(tokens: int) -> tuple[Any, Call]:
            given = torch.empty(2, tokens, dtype=torch.int64, device=device)
            return given, self._replayed(partial(step, given))

        def read(ids: list[int], start: int | None) -> tuple[int, int]:
            (given, replay), end = graph(len(ids)), (start or 0) + len(ids)
            given.copy_(torch.tensor([ids, range(start or 0, end)]), non_blocking=True)
            return replay().item(), end

        return read

    def _replayed(self, call: Callable[[], Any]) -> Call:
        """The call as a CUDA graph, which is captured at its first use."""
        torch, cuda = self._torch, self._torch.cuda

        @functools.cache
        def captured() -> tuple[Any, Any]:
            graph, stream = cuda.CUDAGraph(), cuda.Stream()
            stream.wait_stream(cuda.current_stream())
            with cuda.stream(stream):
                call()  # Libraries set themselves up for each stream, which a capture forbids.
            # A capture makes the generator's state, which later ones change outside inference mode.
            with (
                torch.inference_mode(False),
                cuda.graph(graph, stream=stream),
                torch.inference_mode(),
            ):
                return graph, call()

        def replay() -> Any:
            graph, result = captured()
            graph.replay()
            return result

        return replay


def _new_cache() -> Any:
    return importlib.import_module("transformers").DynamicCache()


def _choose(module: Any, ids: Any, cache: Any, **options: Any) -> Any:
    """The most likely next token, on the device."""
    options[_cache_argument(module.__class__)] = cache
    return module(ids[None], logits_to_keep=1, **options).logits.argmax()


@functools.cache
def _cache_argument(model: Any) -> str:
    """Its name depends on transformers' version."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
