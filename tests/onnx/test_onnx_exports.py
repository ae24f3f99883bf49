"""Real models, as PyTorch's exporters write them, against onnxruntime."""

import numpy as np
import pytest

import coopml as cm
from onnx_graphs import assert_close, count, normal, runtime

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"hidden_size": 64, "intermediate_size": 160, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2}
SENTENCES = [
    "A cat.",
    "Matrix cores multiply small tiles in one instruction.",
    "Rain, and then snow",
]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture
def export(torch, tmp_path):
    class FirstOutput(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x, mask=None):
            y = self.inner(x) if mask is None else self.inner(input_ids=x, attention_mask=mask)
            return y if torch.is_tensor(y) else y[0]

    def save(module, inputs, dynamo=False, opset=17):
        axes = {0: "batch", 1: "tokens"} if "mask" in inputs else {0: "batch"}
        options = {"dynamic_axes": dict.fromkeys(inputs, axes)}
        if dynamo:
            pytest.importorskip("onnxscript")
            options = {"dynamic_shapes": [axes] * len(inputs), "verbose": False}
        path, arguments = tmp_path / "model.onnx", tuple(map(torch.from_numpy, inputs.values()))
        options |= {"input_names": list(inputs), "output_names": ["y"], "opset_version": opset}
        torch.onnx.export(FirstOutput(module).eval(), arguments, path, dynamo=dynamo, **options)
        return path

    return save


def padded(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[0, length // 2 :] = mask[-1, :2] = 0
    return {"x": np.random.default_rng(0).integers(0, 99, (batch, length)), "mask": mask}


def compare(path, inputs, float16_error=1e-2):
    """Check both dtypes, and return the kernels of float16."""
    right = runtime(path)(**inputs)
    for dtype in None, cm.float16:
        model = cm.onnx.load(path, dtype)
        model(inputs)
        with cm.profile() as profile:
            outputs = model(inputs)
        found, expected = (np.asarray(next(iter(y.values())), float) for y in (outputs, right))
        norms = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
        error, cosine = abs(found - expected).max(), (np.vecdot(found, expected) / norms).min()
        print(
            f"{model.dtype}: error {error:.1e}, 1 - cosine {1 - cosine:.1e}", len(profile.kernels)
        )
        assert error < 1e-4 * max(abs(expected).max() / 10, 1) if dtype is None else cosine > 0.999
        assert_close(outputs, right, 1e-4 if dtype is None else float16_error)
    return [kernel.name for kernel in profile.kernels]


def small_model(transformers, family, attention):
    text = {"vocab_size": 99, "use_cache": False, **SMALL}
    audio = {"d_model": 64, "encoder_layers": 2, "encoder_ffn_dim": 160, "decoder_layers": 0}
    audio |= {"encoder_attention_heads": 2, "max_source_positions": 20, "num_mel_bins": 8}
    sizes, inputs = {
        "bert": (text, padded),
        "distilbert": ({**text, "hidden_dim": 160}, padded),
        "gpt2": (text, padded),
        "llama": ({**text, "num_attention_heads": 4, "num_key_value_heads": 2}, padded),
        "vit": (
            {"image_size": 32, "patch_size": 8, **SMALL},
            lambda n, _: {"x": normal(n, 3, 32, 32)},
        ),
        "whisper": (audio, lambda n, _: {"x": normal(n, 8, 40)}),
    }[family]
    config = transformers.AutoConfig.for_model(family, **sizes)
    module = transformers.AutoModel.from_config(config, attn_implementation=attention)
    for parameter in module.parameters():  # Biases start as zeros, which exporters leave out.
        parameter.data += 0.05 * parameter.data.clone().normal_()
    return module.encoder if family == "whisper" else module, inputs


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2", "llama", "vit", "whisper"])
@pytest.mark.parametrize(
    ("attention", "dynamo", "opset"),
    [
        ("eager", False, 14),
        ("sdpa", False, 17),
        ("eager", True, 18),
        ("sdpa", True, 20),
        ("sdpa", True, 23),
    ],
)
def test_every_exporters_transformers_fuse(transformers, export, family, attention, dynamo, opset):
    module, inputs = small_model(transformers, family, attention)
    path = export(module, inputs(2, 7), dynamo, opset)
    # onnxruntime's RotaryEmbedding does not broadcast over the batch, as this export needs.
    kernels = compare(path, inputs(1 if (family, opset) == ("llama", 23) else 3, 9))
    assert count(kernels, "attention") == 2
    assert len(kernels) <= 2 * (16 if family == "llama" else 7) + 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "kind"), [("bert", "bert"), ("gpt2", "gpt2"), ("llama", "gpt2"), ("whisper", "bart")]
)
@pytest.mark.parametrize("level", [0, 2])
def test_onnxruntimes_optimiser_keeps_the_fusions(transformers, export, family, kind, level):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    module, inputs = small_model(transformers, family, "eager")
    path, given = export(module, inputs(2, 7), opset=14), inputs(3, 9)
    plain = compare(path, given)
    fused = optimizer.optimize_model(str(path), kind, opt_level=level)
    assert any(node.domain == "com.microsoft" for node in fused.nodes())
    fused.save_model_to_file(str(path))
    dtypes = {name: x.dtype for name, x in cm.onnx.load(path).inputs.items()}
    kernels = compare(path, {name: x.astype(dtypes[name]) for name, x in given.items()})
    assert count(kernels, "attention") == 2
    # Llama's rotations come to look their angles up in tables.
    assert len(kernels) <= len(plain) + (6 if family == "llama" else 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "mobilenet_v3_small"])
def test_full_size_image_models(torch, export, name):
    module = pytest.importorskip("torchvision").models.get_model(name)
    with torch.no_grad():  # Without statistics of its own, a random network's signal dies out.
        for layer in module.modules():
            layer.momentum = 1
        module.train()(torch.randn(4, 3, 224, 224))
    inputs = {"x": normal(2, 3, 224, 224)}
    # MobileNet's fifty random layers magnify each rounding, in PyTorch's float16 too.
    kernels = compare(export(module, inputs), inputs, 1e-2 if name == "resnet18" else 5e-2)
    assert name != "resnet18" or len(kernels) <= 20 + 16


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "distilbert"])
def test_full_size_text_models(transformers, export, name):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    config = (
        transformers.BertConfig(**sizes) if name == "minilm" else transformers.DistilBertConfig()
    )
    path = export(transformers.AutoModel.from_config(config), padded(2, 7))
    assert count(compare(path, padded(3, 19)), "attention") == 6


@pytest.mark.download
def test_minilm():
    hub, tokenizers = pytest.importorskip("huggingface_hub"), pytest.importorskip("tokenizers")
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = tokenizers.Tokenizer.from_file(hub.hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(SENTENCES)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    inputs = {
        name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()
    }
    kernels = compare(hub.hf_hub_download(name, "onnx/model.onnx"), inputs)
    assert count(kernels, "attention") == 6


@pytest.mark.download
def test_pretrained_distilbert(transformers, export):
    name = "distilbert/distilbert-base-uncased"
    rows = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True)
    path = export(transformers.AutoModel.from_pretrained(name), padded(2, 7), True, 18)
    compare(path, {"x": np.array(rows["input_ids"]), "mask": np.array(rows["attention_mask"])})


@pytest.mark.download
def test_pretrained_resnet(torch, export):
    from safetensors.torch import load_file
    from skimage import data

    hub, module = (
        pytest.importorskip("huggingface_hub"),
        pytest.importorskip("torchvision").models.resnet18(),
    )
    module.load_state_dict(
        load_file(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    )
    photos = np.stack([data.chelsea()[40:264, 100:324], data.astronaut()[32:480:2, 32:480:2]])
    inputs = {"x": ((photos.transpose(0, 3, 1, 2) / 255 - 0.45) / 0.225).astype(np.float32, "C")}
    compare(export(module, inputs, True, 18), inputs)
