"""PyTorch on whole models: transformers' and torchvision's own modules, in float16."""

from copy import deepcopy
from functools import cached_property
from typing import Any

from .._works._inputs import Inputs
from .._works._models import Decoding, ExportedWork, ModelWork, ResNet
from ._contender import Call, Check
from ._memory import settled, with_peak


class TorchModel:
    """A call that runs the model, on inputs that are on the device."""

    def __init__(self, torch: Any, device: Any, work: ModelWork, inputs: Inputs) -> None:
        self._torch, self._device, self._work = torch, device, work
        if device.type == "cuda":
            # cuBLAS keeps workspaces from its first use on. Only the first case would pay for them.
            x = torch.ones(64, 64, dtype=torch.float16, device=device)
            torch.nn.functional.linear(x @ x, x, x[0])
            del x
            self._before = settled(lambda: torch.cuda.memory_allocated(device))
        self._module = deepcopy(work.module()).half().to(device)
        self._inputs = [torch.from_numpy(each).to(device) for each in inputs]
        if isinstance(work, ResNet):
            self._module.to(memory_format=torch.channels_last)
            self._inputs = [self._inputs[0].half().contiguous(memory_format=torch.channels_last)]

    def __call__(self) -> Any:
        work = self._work
        if isinstance(work, ExportedWork):
            named = dict(zip(work.arguments, self._inputs, strict=True))
            return work.result_of(self._module(**named))
        assert isinstance(work, Decoding)
        ids, cache, tokens = self._inputs[0][None], None, []
        for _ in range(work.rows):
            # By position, because the cache's name depends on the version.
            logits, cache = self._module(ids, cache, use_cache=True).to_tuple()
            ids = logits[:, -1:].argmax(-1)
            tokens.append(ids.item())
        return self._torch.tensor(tokens)

    def ways(self) -> dict[str, Call]:
        graph = {"CUDA graph": self._replay} if self._device.type == "cuda" else {}
        return {"eager": self, **graph}

    def _replay(self) -> Any:
        graph, result = self._captured
        graph.replay()
        return result

    @cached_property
    def _captured(self) -> tuple[Any, Any]:
        """A graph, and the tensor that each replay fills."""
        torch, cuda = self._torch, self._torch.cuda
        graph, stream = cuda.CUDAGraph(), cuda.Stream()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream):
            self()  # Libraries set themselves up for each stream, which a capture forbids.
        # A capture makes the generator's state, which later ones change outside inference mode.
        with torch.inference_mode(False), cuda.graph(graph, stream=stream), torch.inference_mode():
            return graph, self()

    def describe(self, check: Check) -> Check:
        """Adds the peak memory of a call. cuDNN's trials, in the first call, do not count."""
        if self._device.type != "cuda":
            return check
        cuda = self._torch.cuda
        cuda.reset_peak_memory_stats(self._device)
        self()
        return with_peak(check, cuda.max_memory_allocated(self._device) - self._before)
