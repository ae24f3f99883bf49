"""A training step in eager PyTorch."""

import warnings
from typing import Any

from .._works._differentiated import Differentiated
from .._works._inputs import Inputs
from .._works._torch_grid import TorchGrid
from .._works._training import BETAS, EPS, Training
from .._works._work import Network

_FORMS, _GRAPH = ("float16 parameters", "autocast"), ", CUDA graph"
# Fixed, which spares the kernels of a GradScaler. Without it, float16 gradients of a mean over 10⁸
# values are 0. Adam undoes it, given an eps as many times larger.
_LOSS_SCALE = 1024.0


def forms_of(work: Training, device: Any) -> list[str]:
    graphs = [form + _GRAPH for form in _FORMS] if device.type == "cuda" else []
    if isinstance(work, Differentiated) or work.own_loss:
        return [*_FORMS, *graphs]
    return graphs if work.replayed and graphs else [*_FORMS]


def run_layers(torch: Any, work: Network, x: Any, layers: list[tuple[Any, Any]]) -> Any:
    for count, layer in enumerate(layers, 1):
        x = torch.nn.functional.linear(x, *layer)
        if work.has_relu(count):
            x = x.relu_()
    return x


class TorchStep:
    """A model of its own, in one of its forms. A call trains it, and returns the loss before."""

    def __init__(self, torch: Any, device: Any, work: Training, inputs: Inputs, form: str) -> None:
        self._torch, self._device, self._autocast = torch, device, "autocast" in form
        self._graph: Any = None
        self._work, replayed = work, form.endswith(_GRAPH)
        with torch.inference_mode(False):
            self._x, self._target, *parameters = (torch.tensor(x, device=device) for x in inputs)
            if not self._autocast:
                # A table stays float32: float16 sums lose most of the rows that share an entry.
                count = len(parameters) - bool(work.grid)
                parameters[:count] = [each.half() for each in parameters[:count]]
            self._parameters = [each.requires_grad_() for each in parameters]
            self._layers = work.layers(parameters)
            self._grid = TorchGrid(torch, work.grid, parameters[-1]) if work.grid else None
            self._optimizer = torch.optim.Adam(
                parameters, work.lr, BETAS, EPS * _LOSS_SCALE, fused=True, capturable=replayed
            )
            if replayed:
                self._capture()

    def __call__(self) -> Any:
        if self._graph is None:
            with self._torch.inference_mode(False):
                return self._step()
        self._graph.replay()
        return self._loss

    def _step(self) -> Any:
        torch = self._torch
        self._optimizer.zero_grad()
        cast = torch.autocast(self._device.type, torch.float16, self._autocast, cache_enabled=False)
        if isinstance(self._work, Differentiated):
            batch = self._x, self._target
            with cast:
                loss = self._work.torch_loss(torch, *batch, self._parameters, self._grid)
            (loss * _LOSS_SCALE).backward(inputs=self._parameters)
            self._optimizer.step()
            return loss.detach()
        y = self._grid(self._x).half() if self._grid else self._x
        with cast:
            y = run_layers(torch, self._work, y, self._layers)
        # mse_loss moves more memory than this. In float16 its factor 2 / n also rounds to 0.
        error = y.detach() - self._target
        loss = torch.linalg.vector_norm(error, dtype=torch.float32).square() / error.numel()
        y.backward(error.mul_(2 * _LOSS_SCALE / error.numel()))
        self._optimizer.step()
        return loss

    def _capture(self) -> None:
        cuda = self._torch.cuda
        start = [each.detach().clone() for each in self._parameters]
        # Workspaces and Adam's state must exist before the capture, which takes real steps.
        stream = cuda.Stream()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            for _ in range(3):
                self._step()
        cuda.current_stream().wait_stream(stream)
        self._optimizer.zero_grad()
        self._graph = cuda.CUDAGraph()
        with cuda.graph(self._graph, stream=stream):
            self._loss = self._step()
        for parameter, values in zip(self._parameters, start, strict=True):
            parameter.detach().copy_(values)
            for state in self._optimizer.state[parameter].values():
                state.zero_()
