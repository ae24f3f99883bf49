"""The table of cases. Each is both checked and timed."""

import importlib.util
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._core import Device
from ._works._array_cases import FORMULAS
from ._works._attention import Attention
from ._works._bank import Bank, BankTraining
from ._works._decoding import Decoding, ExportedLlama
from ._works._differentiated import Eikonal, Transformer
from ._works._formula import Factoring, Formula
from ._works._grid import Grid
from ._works._language import Generation, LanguageWork, Start
from ._works._matmul import Linear, Matmul
from ._works._models import Bert, Lstm, ResNet
from ._works._onnx_files import VOICE, Forest, Speech
from ._works._quantized import StreamedWeights
from ._works._radiance import RadianceFrame
from ._works._random_llama import Llama
from ._works._texture import Compression, Material, Sampling, TextureWork
from ._works._training import Training
from ._works._work import Chain, Download, Network, Product, Upload, Work


class Case(NamedTuple):
    """`small` stands in for `full` on a slow device.

    coopml also runs capped at each tier in `caps`, and is compared with itself, under the same cap,
    in the case `baseline`, which comes earlier in the table.
    """

    name: str
    full: Work
    small: Work
    caps: tuple[str, ...] = ()
    baseline: str | None = None

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    def work(self, small: bool) -> Work:
        return self.small if small else self.full


def _product(
    name: str, work: Matmul, caps: tuple[str, ...] = (), baseline: str | None = None
) -> Case:
    # Remainders are kept, so that a ragged size stays ragged.
    rows, inner, columns = (min(n, 256 + n % 16) for n in (work.rows, work.inner, work.columns))
    batch = (min(work.batch[0], 4),) if work.batch else ()
    small = replace(work, rows=rows, inner=inner, columns=columns, batch=batch)
    return Case(name, work, small, caps, baseline)


def _beside_float16(name: str, work: Matmul) -> Case:
    return _product(name, work, baseline="matmul/float16")


def _network(name: str, work: Network, baseline: str | None = None) -> Case:
    small = replace(work, rows=2**10)
    if isinstance(work, BankTraining):
        small = replace(work, rows=2**9, networks=8)
    return Case(name, work, small, _CAPS if work.in_kernel else ("coopmat",), baseline)


def _beside_one_network(name: str, work: Network) -> Case:
    width, single = work.widths[0], "train" if isinstance(work, Training) else "mlp"
    return _network(f"{name}-{width}", work, f"{single}/{width}")


def _four_layers(kind: type[Network], width: int, **options: Any) -> Network:
    return kind(2**20, (width,) * 5, dtype="float16", **options)


def _training(name: str, work: Network, caps: tuple[str, ...] = (), group: str = "train") -> Case:
    grid = work.grid and work.grid._replace(log2_size=13)
    return Case(f"{group}/{name}", work, replace(work, rows=2**9, grid=grid), caps)


def _like_tiny_cuda_nn(name: str, rows: int, widths: tuple[int, ...], dims: int = 0) -> list[Case]:
    """Inference and a training step of a network as that library has it: without biases."""
    shape = rows, widths, _GRID._replace(dims=dims) if dims else None
    step = Training(*shape, replayed=rows < 2**16, biases=False, **_LINEAR_OUTPUT)
    works = {"infer": Network(*shape, **_LINEAR_OUTPUT), "train": step}
    return [_training(f"{kind}-{name}", work, group="tcnn") for kind, work in works.items()]


def _radiance(name: str, scattered: bool) -> Case:
    work = RadianceFrame(1920 * 1080, width=1920, samples=2**16, scattered=scattered)
    return Case(f"radiance/{name}", work, replace(work, rows=32 * 18, width=32, samples=128))


def _formula(name: str, work: Formula) -> Case:
    if isinstance(work, Factoring):
        return Case(name, work, replace(work, rows=8, columns=8, count=min(work.count, 64)))
    return Case(name, work, replace(work, rows=min(work.rows, 2**16 // work.columns)))


def _attention(name: str, causal: bool) -> Case:
    work = Attention(4096, heads=16, depth=64, causal=causal)
    return Case(f"attention/{name}", work, replace(work, rows=128, heads=2), ("coopmat",))


def _streamed(name: str, bits: int | None) -> Case:
    work = StreamedWeights(14336, inner=8192, bits=bits)
    small = replace(work, rows=256, inner=512)
    return Case(f"weights/{name}", work, small, baseline="weights/float16" if bits else None)


def _bert(name: str, work: Bert) -> Case:
    small = replace(work, rows=min(work.rows, 3), layers=1, width=2 * work.head_size)
    small = replace(small, vocabulary=500, other_lengths=work.other_lengths[:2])
    name = f"onnx/{name}-{work.rows}x{work.tokens}"
    kind = "int8" + "-dynamic" * work.dynamic
    return Case(f"{name}-{kind}", work, small, (), name) if work.bits else Case(name, work, small)


def _resnet(work: ResNet) -> Case:
    small = replace(work, rows=min(work.rows, 3), side=32)
    return Case(f"onnx/resnet{work.layers}-{work.rows}", work, small)


def _smollm2(name: str, work: ExportedLlama, baseline: str | None = None) -> Case:
    small = replace(work, rows=4, prompt=min(work.prompt, 20), layers=2, heads=3, vocabulary=500)
    return Case(f"onnx/smollm2-{name}", work, small, baseline=baseline)


def _decoding(name: str, bits: int | None) -> Case:
    work = Decoding(128, bits=bits)
    small = replace(work, rows=8, layers=2, heads=2, vocabulary=500)
    return Case(f"gpt2/{name}", work, small, baseline="gpt2/float16" if bits else None)


def _language(
    name: str, work: LanguageWork, caps: tuple[str, ...] = (), baseline: str | None = None
) -> Case:
    tiny = Llama(layers=2, width=256, hidden=512, heads=4, kv_heads=2, vocabulary=512)
    small = replace(work, rows=min(work.rows, 16), depth=min(work.depth, 32), model=tiny)
    return Case(f"{LLM_GROUP}/{name}", work, small, caps, baseline)


_FLOAT16 = Matmul(4096, 4096, 4096, dtype="float16")
_FLOAT32 = replace(_FLOAT16, dtype="float32")
_CAPS = "coopmat", "portable"
_GRID = Grid(dims=3, levels=16, features=2, log2_size=19, base_resolution=16, scale=1.5)
_LINEAR_OUTPUT: dict[str, Any] = {"dtype": "float16", "linear_output": True}
_OWN_LOSS = _four_layers(Training, 64, own_loss=True)

# x @ W.T, as (rows, out, in).
_MODEL_SHAPES = {
    "bert": (
        (128, 768, 768),
        (128, 3072, 768),
        (128, 768, 3072),
        (4096, 2304, 768),
        (4096, 3072, 768),
        (4096, 768, 3072),
    ),
    "gpt2": (
        (1, 2304, 768),
        (1, 50257, 768),
        (16, 3072, 768),
        (1024, 2304, 768),
        (1024, 768, 3072),
        (1024, 50257, 768),
    ),
    "llama": (
        (1, 4096, 4096),
        (1, 14336, 4096),
        (8, 14336, 4096),
        (32, 4096, 14336),
        (128, 4096, 4096),
        (512, 14336, 4096),
        (4096, 14336, 4096),
        (4096, 4096, 14336),
    ),
}
MODEL_GROUP, LLM_GROUP = "model", "llm"

_BESIDE_ONE_NETWORK: dict[str, tuple[type[Network], dict[str, int]]] = {
    "bank/runs": (Bank, {"networks": 16, "run": 64}),
    "bank/random": (Bank, {"networks": 256}),
    "bank/train": (BankTraining, {"networks": 256}),
    "kernel/network": (Network, {"in_kernel": True}),
    "kernel/random": (Bank, {"networks": 256, "in_kernel": True}),
}

_BITS = {"float16": None, "int8": 8, "4-bit": 4}
_BERT_BASE = Bert(32, tokens=256, layers=12, width=768, head_size=64)
_OTHER_LENGTHS = 17, 45, 9, 100, 64, 23, 77, 12, 51, 128, 38, 90

_LADDER = 125, 250, 375, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 12000, 16000, 24000
_SMALL_TEXTURE: dict[str, Any] = {"side": 16, "steps": 24, "peer_steps": 12, "peer_batch": 256}

CASES = (
    _product("matmul/float16", _FLOAT16, caps=_CAPS),
    _product("matmul/float16-8192", Matmul(8192, 8192, 8192, dtype="float16"), caps=("coopmat",)),
    _beside_float16("matmul/bfloat16", replace(_FLOAT16, dtype="bfloat16")),
    _product("matmul/float32", _FLOAT32),
    _product("matmul/float32-high", replace(_FLOAT32, precision="high")),
    _product("matmul/float32-half", replace(_FLOAT32, precision="half")),
    _product("matmul/float64", Matmul(2048, 2048, 2048, dtype="float64")),
    _beside_float16("matmul/int8", replace(_FLOAT16, dtype="int8")),
    # Matrix units read bytes fastest along K, in cuBLAS as here.
    _beside_float16("matmul/int8-nt", replace(_FLOAT16, dtype="int8", layout="nt")),
    _beside_float16("matmul/nt", replace(_FLOAT16, layout="nt")),
    _beside_float16("matmul/tn", replace(_FLOAT16, layout="tn")),
    _beside_float16("matmul/tt", replace(_FLOAT16, layout="tt")),
    _beside_float16("matmul/ragged", Matmul(4095, 4093, 4097, dtype="float16")),
    _product("matmul/vector", Matmul(14336, 8192, 1, dtype="float16")),
    _product("matmul/deep", Matmul(64, 65536, 64, dtype="float16")),
    _product("matmul/batch-16", Matmul(16, 16, 16, batch=(16384,), dtype="float16")),
    _product("matmul/batch-512", Matmul(512, 64, 512, batch=(96,), dtype="float16")),
    _beside_float16("matmul/linear", Linear(4096, 4096, 4096, dtype="float16")),
    *(
        _product(
            f"{MODEL_GROUP}/{model}-{rows}x{columns}x{inner}",
            Matmul(rows, inner, columns, layout="nt", dtype="float16"),
            caps=("coopmat",),
        )
        for model, shapes in _MODEL_SHAPES.items()
        for rows, columns, inner in shapes
    ),
    _attention("plain", causal=False),
    _attention("causal", causal=True),
    *(_streamed(name, bits) for name, bits in _BITS.items()),
    _bert("minilm", Bert(1, tokens=32, other_lengths=_OTHER_LENGTHS)),
    _bert("minilm", Bert(64, tokens=128)),
    _bert("bert-base", _BERT_BASE),
    _bert("bert-base", replace(_BERT_BASE, bits=8)),
    _bert("bert-base", replace(_BERT_BASE, bits=8, dynamic=True)),
    *(_resnet(ResNet(rows, layers=layers)) for layers in (18, 50) for rows in (1, 64)),
    Case("onnx/lstm", Lstm(1), Lstm(1, steps=16, width=32)),
    Case("onnx/forest", Forest(2**20), Forest(2**10, trees=20, depth=5)),
    _smollm2("fixed", ExportedLlama(256, prompt=16 + 128, growing=False)),
    _smollm2("growing", ExportedLlama(256), baseline="onnx/smollm2-fixed"),
    Case("onnx/piper", Speech(10), Speech(4, shortest=4, longest=7)),
    *(_decoding(name, bits) for name, bits in _BITS.items()),
    _language("generate", Generation(128), caps=("portable",)),
    _language("depth-8192", Generation(128, depth=8192)),
    _language("prompt", LanguageWork(512), caps=("coopmat",)),
    _language("batch-16", Generation(128, conversations=16), baseline="llm/generate"),
    _language("start", Start(16)),
    *(_network(f"mlp/{w}", _four_layers(Network, w)) for w in (32, 64, 128)),
    *(_training(f"{w}", Training(2**20, (w,) * 5, dtype="float16"), _CAPS) for w in (32, 64, 128)),
    *(
        _training(f"{w}-4096", Training(4096, (w,) * 5, replayed=True, dtype="float16"))
        for w in (32, 64, 128)
    ),
    _training("hash-grid", Training(2**18, (32, 64, 64, 3), _GRID, **_LINEAR_OUTPUT)),
    *(
        case
        for width in (32, 64, 128)
        for name, rows in ((f"{width}", 2**20), (f"{width}-16384", 2**14))
        for case in _like_tiny_cuda_nn(name, rows, (width,) * 4 + (16,))
    ),
    *(case for n in (2, 3) for case in _like_tiny_cuda_nn(f"grid-{n}d", 2**18, (32, 64, 64, 3), n)),
    Case("grad/own-loss", _OWN_LOSS, replace(_OWN_LOSS, rows=2**9), baseline="train/64"),
    _training("eikonal", Eikonal(2**16, (32, 64, 64, 1), _GRID, **_LINEAR_OUTPUT), group="grad"),
    Case(
        "grad/transformer",
        Transformer(32, (384, 1536, 384), tokens=256, depth=6, heads=6, dtype="float16"),
        Transformer(2, (144, 160, 144), tokens=8, depth=1, heads=2, dtype="float16"),
    ),
    *(
        _beside_one_network(name, _four_layers(kind, width, **options))
        for name, (kind, options) in _BESIDE_ONE_NETWORK.items()
        for width in (32, 64)
    ),
    Case(
        "texture/compress",
        Compression(side=1024, steps=None, ladder=_LADDER, peer_steps=6000, peer_batch=2**16),
        Compression(ladder=(6, 12), **_SMALL_TEXTURE),
    ),
    Case(
        "texture/sample",
        # Training does not change the speed. It only has to make the texels differ, for the check.
        Sampling(8_000_000, side=1024, steps=250, peer_steps=250, peer_batch=2**16),
        Sampling(2**9, **_SMALL_TEXTURE),
        _CAPS,
    ),
    _radiance("frame", scattered=False),
    _radiance("scattered", scattered=True),
    *(_formula(name, work) for name, work in FORMULAS.items()),
    Case("overhead/chain", Chain(256, steps=50), Chain(256, steps=50)),
    Case("transfer/upload", Upload(256 * 1024), Upload(4 * 1024)),
    Case("transfer/download", Download(256 * 1024), Download(4 * 1024)),
)


def select_cases(filters: Sequence[str]) -> list[Case]:
    """A case's whole name selects that case, and other text every case with it in its name.

    A bank or a kernel is measured against the single network, quantised weights against float16,
    a growing cache against a fixed one, and many conversations against one, so those come along.
    """
    names = [case.name for case in CASES]
    chosen = set() if filters else set(names)
    for text in filters:
        matches = [text] if text in names else [name for name in names if text in name]
        if not matches:
            raise ValueError(f"no case matches {text!r}; `coopml bench --list` names them")
        chosen.update(matches)
    paired = [case for case in CASES if case.name in chosen and not isinstance(case.full, Matmul)]
    chosen.update(case.baseline for case in paired if case.baseline)
    return [case for case in CASES if case.name in chosen]


def on_material(case: Case, material: Material) -> Case:
    """A texture case with this material in place of the synthetic one; another case as it is."""
    if not isinstance(case.full, TextureWork) or not isinstance(case.small, TextureWork):
        return case
    if (material.image == material.image[0, 0]).all():
        raise ValueError(
            f"every map of {material.name} is constant, so there is nothing to measure"
        )
    small = replace(case.small, given=material.thinned(case.small.side))
    return case._replace(full=replace(case.full, given=material), small=small)


def runnable_cases(cases: Sequence[Case], device: Device) -> list[Case]:
    """Those that can run here, with a warning for each other one."""
    runnable = []
    for case in cases:
        if obstacle := _obstacle(case.full, device):
            warnings.warn(f"{case.name} is left out: {obstacle}", stacklevel=2)
        else:
            runnable.append(case)
    return runnable


def _obstacle(work: Work, device: Device) -> str | None:
    if isinstance(work, Product) and work.dtype == "float64" and "float64" not in device.features:
        return f"{device.name} has no float64"
    libraries = getattr(work, "libraries", ())
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        return f"its model is built with {', '.join(missing)}, which pip can install"
    if isinstance(work, Speech) and not work.file():
        return f"its voice is not in the hub's cache; `hf download {' '.join(VOICE)}` fetches it"
    return None
