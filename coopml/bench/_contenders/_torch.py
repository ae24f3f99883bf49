"""PyTorch, eager or as CUDA graphs, as a peer."""

import importlib
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._timing import Schedule
from .._works._attention import Attention
from .._works._bank import Bank, BankTraining
from .._works._decoding import ExportedLlama
from .._works._differentiated import Differentiated
from .._works._formula import Factoring, Formula
from .._works._inputs import Inputs
from .._works._matmul import Linear, Matmul
from .._works._models import ModelWork
from .._works._onnx_files import OnnxFile
from .._works._quantized import StreamedWeights, in_turn
from .._works._texture import Sampling, TextureWork
from .._works._torch_grid import TorchGrid
from .._works._training import Training
from .._works._work import Chain, Download, Network, Upload, Work
from ._contender import Call, Check, Contender, UnavailableError
from ._memory import settled, with_peak
from ._torch_bank import BFLOAT16_WAY, TorchBank
from ._torch_models import TorchModel
from ._torch_texture import TorchTexture
from ._torch_training import TorchStep, forms_of, run_layers


@dataclass
class _Forms:
    """Ways to do the same work. Each is timed, and the fastest counts."""

    calls: dict[str, Call]
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    texture: TorchTexture | None = None
    peak: int | None = None

    def __call__(self) -> None:
        for call in self.calls.values():
            call()

    def ranking(self) -> list[str]:
        return sorted(self.seconds, key=self.seconds.__getitem__)

    def note(self, winner: str) -> str:
        """How the others fared beside the fastest, which `winner` describes."""
        best, *others = self.ranking()
        slower = (f"{n}: {self.seconds[n] / self.seconds[best]:.2f}x the time" for n in others)
        skipped = (f"{name}: skipped after {error}" for name, error in self.failures.items())
        return "; ".join([winner, *slower, *skipped])


class Torch(Contender):
    library = "torch"

    def __init__(self, device: str = "cuda") -> None:
        try:
            self._torch = importlib.import_module("torch")
        except (ImportError, OSError) as error:
            raise UnavailableError(f"PyTorch cannot be imported ({error})") from None
        self._device = self._torch.device(device)
        self._backend = getattr(self._torch, self._device.type)
        if not self._backend.is_available():
            raise UnavailableError(f"PyTorch {self._torch.__version__} has no {device} device")

    def describe(self) -> str:
        name = getattr(self._backend, "get_device_name", str)(self._device)
        return f"{self._torch.__version__} on {name} (eager, float32 sums, no TF32)"

    def adapt(self, work: Work) -> Work:
        # Every precision of ours is measured against true float32.
        return replace(work, precision="highest") if isinstance(work, Matmul) else work

    def prepare(self, work: Work, inputs: Inputs) -> Call | None:
        fixed = isinstance(work, ExportedLlama) and not work.growing
        if fixed or getattr(work, "bits", None) or isinstance(work, BankTraining | OnnxFile):
            return None
        if isinstance(work, ModelWork):
            whole = TorchModel(self._torch, self._device, work, inputs)
            return replace(self._working(whole.ways), peak=whole.peak)
        if isinstance(work, Training):
            return _Forms(
                {form: self._step(work, inputs, form) for form in forms_of(work, self._device)}
            )
        tensors = [self._from_numpy(each) for each in inputs]
        # From and to a GPU, these copies are .cuda() and .cpu().
        if isinstance(work, Upload):
            return lambda: tensors[0].to(self._device, copy=True)
        x, *rest = (tensor.to(self._device) for tensor in tensors)
        functional = self._torch.nn.functional
        match work:
            case Attention():
                attend = functional.scaled_dot_product_attention
                return partial(attend, x, *rest, is_causal=work.causal)
            case StreamedWeights():
                copies = (x.clone() for _ in range(work.copies))
                return in_turn(partial(functional.linear, *rest, weight) for weight in copies)
            case Linear():
                return lambda: functional.gelu(functional.linear(x, *rest))
            case Matmul():
                a, b = work.operands(x, *rest)
                if work.dtype == "int8":
                    return lambda: self._torch._int_mm(a, b)
                return lambda: a @ b
            case Bank():
                return self._working(TorchBank(self._torch, work, x, *rest).ways())
            case Network():
                return self._network(work, x, rest)
            case Factoring(text="svd", count=1):
                # It squares the condition number, but these inputs allow that.
                svd = partial(self._torch.linalg.svd, x, full_matrices=False)
                ways = {"default": lambda: svd()[1], "gesvda": lambda: svd(driver="gesvda")[1]}
                return self._working(ways)
            case Formula():
                namespace = self._namespace()
                return lambda: work.function(namespace, x, *rest)
            case Chain():
                return lambda: work.run(x, *rest)
            case Sampling():
                model = self.compress(work, work.peer_steps)
                return replace(self._working(model.samplers(x)), texture=model)
            case Download():
                return lambda: x.to("cpu", copy=True)
        return None

    def compress(self, work: TextureWork, steps: int) -> TorchTexture:
        """Returns when the device has finished."""
        with self._torch.inference_mode(False):
            model = TorchTexture(self._torch, self._device, work.material.image)
            model.train(steps, work.peer_batch)
        self.synchronize()
        return model

    def synchronize(self) -> None:
        self._backend.synchronize(self._device)

    @contextmanager
    def settings(self) -> Iterator[None]:
        # With these off, PyTorch does the arithmetic that coopml does: float32 sums throughout.
        flags = self._torch.backends.cuda.matmul
        names = (
            "allow_tf32",
            "allow_fp16_reduced_precision_reduction",
            "allow_bf16_reduced_precision_reduction",
        )
        before = {name: getattr(flags, name) for name in names}
        cudnn = self._torch.backends.cudnn
        cudnn_before = cudnn.benchmark, cudnn.allow_tf32
        cudnn.benchmark, cudnn.allow_tf32 = True, False
        try:
            for name in names:
                setattr(flags, name, False)
            with self._torch.inference_mode():
                yield
        finally:
            cudnn.benchmark, cudnn.allow_tf32 = cudnn_before
            for name, value in before.items():
                setattr(flags, name, value)

    def time(self, call: Call, schedule: Schedule) -> list[float]:
        if not isinstance(call, _Forms):
            return super().time(call, schedule)
        rounds = {form: self.time(each, schedule) for form, each in call.calls.items()}
        call.seconds = {form: statistics.median(each) for form, each in rounds.items()}
        return rounds[call.ranking()[0]]

    def check(self, call: Call, work: Work, inputs: Inputs) -> Check:
        if not isinstance(call, _Forms):
            return super().check(call, work, inputs)
        best = call.ranking()[0]
        if isinstance(work, Training):
            memory = self._torch.cuda
            if measures := self._device.type == "cuda" and isinstance(work, Differentiated):
                before = settled(memory.memory_allocated)
                memory.reset_peak_memory_stats()
            step = self._step(work, work.checked_inputs(inputs), best)
            check = self.check_training(step, work, inputs)._replace(note=call.note(best))
            return with_peak(check, memory.max_memory_allocated() - before) if measures else check
        if call.texture:
            inputs = [*inputs, call.texture.decode()]
        if isinstance(work, Bank) and best == BFLOAT16_WAY:
            work = replace(work, dtype="bfloat16")
        check = super().check(call.calls[best], work, inputs)._replace(note=call.note(best))
        return with_peak(check, call.peak) if call.peak else check

    def trace(self, call: Call) -> tuple[NDArray[Any], str | None]:
        result = self._torch.as_tensor(call())
        if result.dtype == self._torch.bfloat16:
            result = result.float()
        return result.cpu().numpy(), None

    def _working(self, ways: dict[str, Call]) -> _Forms:
        """Those that this version of PyTorch can run on this device."""
        forms = _Forms({})
        for name, call in ways.items():
            try:
                call()
                self.synchronize()
                forms.calls[name] = call
            except (RuntimeError, AttributeError, TypeError, ValueError) as error:
                forms.failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        if not forms.calls:
            raise UnavailableError(f"PyTorch can do this work in no way: {forms.failures}")
        return forms

    def _step(self, work: Training, inputs: Inputs, form: str) -> TorchStep:
        return TorchStep(self._torch, self._device, work, inputs, form)

    def _from_numpy(self, array: NDArray[Any]) -> Any:
        if array.dtype.name == "bfloat16":  # PyTorch does not know ml_dtypes.
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(array)

    def _namespace(self) -> SimpleNamespace:
        torch = self._torch
        # These take NumPy's `axis` and `keepdims` as they are.
        alike = "complex64", "fft", "float16", "linalg", "mean", "softmax", "sqrt", "sum", "tanh"
        return SimpleNamespace(
            **{name: getattr(torch, name) for name in alike},
            astype=torch.Tensor.to,
            layer_norm=lambda x, weight, bias: torch.layer_norm(x, x.shape[-1:], weight, bias),
            sort=lambda x: torch.sort(x, stable=False).values,
            argsort=lambda x: torch.sort(x, stable=False).indices,
            cumulative_sum=lambda x: torch.cumsum(x, 0),
            bincount=torch.bincount,
            count_bins=lambda x, bins, ends: torch.histc(x, bins, *ends),
            add_at=lambda positions, x, length: x.new_zeros(length).index_add_(0, positions, x),
        )

    def _network(self, work: Network, x: Any, weights: list[Any]) -> Call:
        grid = TorchGrid(self._torch, work.grid, weights.pop()) if work.grid else None
        layers = [(weight, None) for weight in weights]
        return lambda: run_layers(self._torch, work, grid(x).half() if grid else x, layers)
