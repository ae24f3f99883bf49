"""Models as they are published, or as the usual tools export them, against onnxruntime.

The exporters need other versions of `transformers` than the rest of the tests. So
COOPML_TEST_EXPORTS may name a folder that has the results of `EXPORTS`, each under its name.
"""

import importlib.util
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import coopml as cm
from coopml.onnx import InferenceSession
from onnx_graphs import assert_close, count, runtime

pytestmark = [pytest.mark.slow, pytest.mark.download, pytest.mark.filterwarnings("ignore")]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A module, and its arguments up to the folder that it writes.
EXPORTS = {
    "whisper": "optimum.exporters.onnx -m openai/whisper-tiny"
    " --task automatic-speech-recognition-with-past",
    "smol": f"optimum.exporters.onnx -m {SMOL} --task text-generation-with-past",
    "smol4": f"onnxruntime_genai.models.builder -m {SMOL} -p int4 -e cpu"
    " --extra_options hf_token=false -o",
}
QUESTION = "What is the capital of France?"


def download(repository, name):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, name)


def tokenizer_of(path):
    return pytest.importorskip("tokenizers").Tokenizer.from_file(str(path))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = Path(os.environ.get("COOPML_TEST_EXPORTS") or tmp_path_factory.mktemp("exports"))

    def folder(name):
        if not (root / name).exists():
            command = EXPORTS[name].split()
            if not importlib.util.find_spec(package := command[0].partition(".")[0]):
                pytest.skip(f"needs {package}, or its export in COOPML_TEST_EXPORTS")
            subprocess.run([sys.executable, "-m", *command, name], cwd=root, check=True)
        return root / name

    return folder


def ours(path):
    """A function of the inputs, like that of `runtime`."""
    session = InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def piper_voice():
    piper = pytest.importorskip("piper")
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return piper.PiperVoice.load(
        *(download("rhasspy/piper-voices", name + x) for x in ("", ".json"))
    )


def speak(voice, text, noise=0.0):
    config = pytest.importorskip("piper").SynthesisConfig(noise_scale=noise, noise_w_scale=noise)
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, config)])


def test_the_piper_package_with_one_name_changed(monkeypatch):
    theirs = piper_voice()
    monkeypatch.setattr(onnxruntime, "InferenceSession", InferenceSession)
    voice = piper_voice()
    assert isinstance(voice.session, InferenceSession)
    for text in QUESTION, "Hello. It is Paris.", "Rain, and then snow.":
        assert relative_error(speak(voice, text), speak(theirs, text)) < 1e-3
    assert not np.array_equal(speak(voice, "Yes.", 0.6), speak(voice, "Yes.", 0.6))


KOKORO = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
    "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
    "speed": np.float32([2]),
}
# What Kokoro's vocoder is given, and the phases of the harmonics that it makes from the pitch.
FEATURES, PITCH = "/decoder/decoder/decode.3/Div_4_output_0", "/encoder/F0_proj/Conv_output_0"
PHASES = "/decoder/decoder/generator/Where_1_output_0"


def kokoro(name, *outputs):
    """The model, with more outputs."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx"))
    model.graph.output.extend(onnx.ValueInfoProto(name=each) for each in outputs)
    return model


def test_kokoro():
    """Rounding decides the phase of an empty frequency, so both vocoders get the same phases."""
    model = kokoro("model", FEATURES, PITCH, PHASES)
    expected, graph = runtime(model)(**KOKORO), model.graph
    graph.node.remove(next(node for node in graph.node if PHASES in node.output))
    graph.input.append(onnx.helper.make_tensor_value_info(PHASES, onnx.TensorProto.FLOAT, None))
    found = cm.onnx.load(model)(KOKORO | {PHASES: expected[PHASES]})
    # The harmonics are sines of the pitch's running sum, which magnifies its error.
    for name, bound in (FEATURES, 2e-5), (PITCH, 2e-5), ("waveform", 5e-3):
        assert relative_error(found[name].numpy(), expected[name]) < bound


def test_kokoro_in_eight_bits():
    """One code that rounds the other way grows to the noise of quantising within a few layers.

    The text encoder has only four, and the durations come after dozens. The vocoder is chaotic.
    """
    text, durations = "/encoder/text_encoder/lstm/LSTM_output_0", "/encoder/Div_output_0"
    model = kokoro("model_quantized", text, durations)
    found, expected = ours(model.SerializeToString())(**KOKORO), runtime(model)(**KOKORO)
    assert relative_error(found[text], expected[text]) < 0.01  # The float file's is 0.02.
    assert relative_error(found[durations], expected[durations]) < 0.15
    sound = found["waveform"]
    assert sound.shape == (1, 600 * found[durations].round().clip(1).sum())
    # A made-up voice clicks loudly, which the median ignores.
    assert 0.5 < np.median(abs(sound)) / np.median(abs(expected["waveform"])) < 2


def inputs_of(path):
    return [value.name for value in onnx.load(path, load_external_data=False).graph.input]


def carry(outputs, inputs):
    """Makes the present keys and values the past. Those that a merged decoder kept are empty."""
    for name, x in outputs.items():
        if name.startswith("present") and x.size:
            inputs[name.replace("present", "past_key_values")] = x


def continuation(load, path, prompt, length):
    run, names, ids = load(path), inputs_of(path), list(prompt)
    inputs = {name: np.zeros((1, 3, 0, 64), np.float32) for name in names if "past" in name}
    for start in [0, *range(len(prompt), len(prompt) + length - 1)]:
        inputs |= {
            "input_ids": np.array([ids[start:]]),
            "attention_mask": np.array([[1] * len(ids)]),
        }
        inputs["position_ids"] = np.arange(start, len(ids))[None]
        outputs = run(**{name: inputs[name] for name in names})
        ids.append(int(outputs["logits"][0, -1].argmax()))
        carry(outputs, inputs)
    return ids[len(prompt) :]


@pytest.mark.parametrize("name", ["smol", "smol4"])
def test_smollm2_writes_onnxruntimes_text(exported, name):
    folder = exported(name)
    tokenizer = tokenizer_of(folder / "tokenizer.json")
    prompt = tokenizer.encode(f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n")
    found, expected = (
        tokenizer.decode(continuation(load, folder / "model.onnx", prompt.ids, 8))
        for load in (ours, runtime)
    )
    assert "Paris" in expected
    assert found == expected


def transcript(load, folder, features, decoders):
    """The ids that the first decoder gives after the prompt, and then the last one."""
    states = load(folder / "encoder_model.onnx")(input_features=features)["last_hidden_state"]
    config = json.loads((folder / "generation_config.json").read_text())
    ids = [config["decoder_start_token_id"], config["lang_to_id"]["<|en|>"]]
    ids += [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]
    steps = [(load(folder / name), inputs_of(folder / name)) for name in decoders]
    inputs = {name: np.zeros((1, 6, 0, 64), np.float32) for name in steps[-1][1] if "past" in name}
    start = 0
    while ids[-1] != config["eos_token_id"] and len(ids) < 20:
        inputs |= {"input_ids": np.array([ids[start:]]), "encoder_hidden_states": states}
        inputs["use_cache_branch"] = np.array([start > 0])
        run, names = steps[-1 if start else 0]
        outputs, start = run(**{name: inputs[name] for name in names}), len(ids)
        ids.append(int(outputs["logits"][0, -1].argmax()))
        carry(outputs, inputs)
    return ids


@pytest.mark.parametrize(
    "decoders",
    [["decoder_model_merged.onnx"], ["decoder_model.onnx", "decoder_with_past_model.onnx"]],
    ids=["merged", "apart"],
)
def test_whisper_hears_onnxruntimes_text(exported, decoders):
    folder, voice = exported("whisper"), piper_voice()
    audio = pytest.importorskip("scipy.signal").resample_poly(
        speak(voice, QUESTION), 16000, voice.config.sample_rate
    )
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor()
    features = extractor(audio, sampling_rate=16000, return_tensors="np").input_features
    found, expected = (transcript(load, folder, features, decoders) for load in (ours, runtime))
    assert tokenizer_of(folder / "tokenizer.json").decode(expected).strip() == QUESTION
    assert found == expected


def save_optimised(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def save_fused(source, target, half=False):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    model = optimizer.optimize_model(source, "bert", num_heads=12, hidden_size=384)
    if half:
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def save_in_four_bits(source, target):
    quantizer = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    rounding = quantizer.MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    rounding.process()
    rounding.model.save_model_to_file(str(target))


def kernels_of(model, inputs):
    model(inputs)
    with cm.profile() as profile:
        outputs = model(inputs)
    return outputs, [kernel.name for kernel in profile.kernels]


@pytest.mark.parametrize(
    ("save", "tolerance"),
    [
        pytest.param(save_optimised, 1e-4, id="optimised"),
        pytest.param(save_fused, 1e-4, id="fused"),
        pytest.param(partial(save_fused, half=True), 1e-2, id="fused in float16"),
        pytest.param(save_in_four_bits, 1e-2, id="four bits"),
    ],
)
def test_minilm_after_onnxruntimes_tools(save, tolerance, tmp_path):
    source, path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), tmp_path / "model.onnx"
    save(source, path)
    graph = onnx.load(path).graph
    assert any(node.domain == "com.microsoft" for node in graph.node)
    is_half = any(x.data_type == onnx.TensorProto.FLOAT16 for x in graph.initializer)
    ids = np.random.default_rng(0).integers(1000, 9000, (3, 11))
    mask = (np.arange(11) < [[11], [8], [3]]).astype(np.int64)
    for dtype, bound in (None, tolerance), (cm.float16, 1e-2):
        model = cm.onnx.load(path, dtype)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        _, plain = kernels_of(cm.onnx.load(source, cm.float16 if is_half else dtype), inputs)
        inputs = {name: x.astype(model.inputs[name].dtype) for name, x in inputs.items()}
        outputs, kernels = kernels_of(model, inputs)
        assert_close(outputs, runtime(path)(**inputs), bound)
        assert count(kernels, "attention") == 6
        assert save is save_in_four_bits or len(kernels) <= len(plain) + 3
