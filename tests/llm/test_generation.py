"""Generation against the logits of whole sequences, which test_families.py checks."""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import coopml as cm
from coopml import llm
from language_models import CONTEXT, VOCABULARY, random_gguf

IDS = np.random.default_rng(0).integers(VOCABULARY - 1, size=CONTEXT).tolist()
# Logits are about 1, and each layer rounds its activations to float16 about eight times.
TOLERANCE = 32 * 2.0**-11
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = random_gguf(tmp_path_factory.mktemp("llm") / "model.gguf")
    return llm.load(path, device=cm.get_device())


def start(model, prompt, **options):
    steps = model.generate_ids([prompt], **GREEDY | {"stop_ids": ()} | options)
    return (id for (id,) in steps)


def assert_greedy(model, prompt, new, count=8):
    assert len(new) == count
    logits = model.logits(prompt + new).numpy()[len(prompt) - 1 : -1]
    assert (logits.max(1) - logits[range(count), new]).max() < TOLERANCE


@pytest.fixture
def pieces(model, monkeypatch):
    """The first position of each piece of a prompt that the model reads."""
    firsts, read = [], model._decoder._read

    def noting(ids, positions, *caches):
        firsts.append(int(positions[0, 0]))
        return read(ids, positions, *caches)

    monkeypatch.setattr(model._decoder, "_read", noting)
    return firsts


@pytest.mark.long
@pytest.mark.parametrize("length", [1, 31, 32, 33, CONTEXT - 1])
def test_generation_fills_the_context(model, length):
    with pytest.warns(UserWarning, match=f"cut short after {CONTEXT - length} tokens"):
        new = list(start(model, IDS[:length], max_tokens=None))
    assert_greedy(model, IDS[:length], new, CONTEXT - length)


def test_only_a_text_that_the_context_cuts_warns(model):
    prompt = "x" * (CONTEXT - 3)
    with pytest.warns(UserWarning, match=f"after 3 tokens.*context of {CONTEXT}"):
        text = model.generate(prompt, **GREEDY)
    with warnings.catch_warnings(action="error"):
        assert model.generate(prompt, temperature=0, max_tokens=3) == text
        assert model.generate(prompt, stop=text, **GREEDY) == ""
        assert model.generate([prompt, "Hi;", "x"], stop=text, **GREEDY)[0] == ""


@pytest.mark.long
def test_a_prompt_of_many_pieces_and_steps_past_the_short_cache(tmp_path):
    model = llm.load(random_gguf(tmp_path / "m.gguf", metadata={"llama.context_length": 1100}))
    prompt = np.random.default_rng(0).integers(VOCABULARY, size=1020).tolist()
    list(start(model, prompt[:200]))
    assert_greedy(model, prompt, list(start(model, prompt)))


def test_a_layer_takes_at_most_ten_kernels_a_token(model):
    steps = start(model, IDS[:5], max_tokens=2)
    next(steps)
    with cm.profile() as profile:
        next(steps)
    assert len(profile.kernels) <= 2 * 10 + 14


def test_prompts_of_a_batch_end_one_by_one(model):
    prompts = [IDS[:5], IDS[3:], IDS[9:10]]
    with pytest.warns(UserWarning, match="cut short after 3 tokens"):
        steps = list(model.generate_ids(prompts, stop_ids=(), **GREEDY))
    assert [step[1] for step in steps[3:]] == [None] * 5
    for prompt, count, new in zip(prompts, [8, 3, 8], zip(*steps, strict=True), strict=True):
        assert_greedy(model, prompt, list(new[:count]), count)


def test_a_stop_id_ends_it_and_is_left_out(model):
    new = list(start(model, IDS[:5]))
    assert list(start(model, IDS[:5], stop_ids={new[4]})) == new[: new.index(new[4])]
    assert list(start(model, IDS[:5], max_tokens=0)) == []


def test_only_what_is_new_in_a_prompt_is_read(model, pieces):
    longer = [*IDS[:5], *start(model, IDS[:5]), 7, 8]
    edited = [*longer[:3], longer[3] ^ 1, *longer[4:]]
    replies = [list(start(model, prompt)) for prompt in (longer, edited)]
    assert pieces[1:] == [12, 3]
    assert_greedy(model, longer, replies[0])
    assert_greedy(model, edited, replies[1])


@pytest.mark.filterwarnings("ignore:the reply was cut short")
def test_new_lengths_and_options_compile_and_trace_nothing(model, monkeypatch):
    list(start(model, IDS[:3], temperature=1, top_k=5))
    list(start(model, IDS[:3]))
    monkeypatch.setattr(cm._core, "trace", None)
    with cm.profile() as profile:
        for n in range(1, 40, 3):
            options = {"temperature": n / 9, "min_p": n / 99, "repetition_penalty": n, "seed": n}
            list(start(model, IDS[n:], max_tokens=2, top_k=n, top_p=n / 50, **options))
            list(start(model, IDS[n:], max_tokens=2, top_k=0, top_p=1, **options))
    assert profile.compiled == 0


def test_interleaved_abandoned_and_threaded_streams_are_apart(model):
    prompts = IDS[:5], IDS[:4] + IDS[9:12]
    abandoned = start(model, IDS[:7])
    next(abandoned)
    results = list(zip(*zip(*(start(model, each) for each in prompts), strict=True), strict=True))
    del abandoned
    with ThreadPoolExecutor(2) as pool:
        results += pool.map(lambda prompt: list(start(model, prompt)), prompts * 2)
    for prompt, new in zip(itertools.cycle(prompts), results):
        assert_greedy(model, prompt, list(new))


@pytest.mark.parametrize("part", ["_read", "_step"])
def test_ctrl_c_leaves_the_cache_right(model, part, monkeypatch):
    first, run = [*IDS[:5], *start(model, IDS[:5])], getattr(model._decoder, part)

    def interrupted(*arrays):
        run(*arrays)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(model._decoder, part, interrupted)
        with pytest.raises(KeyboardInterrupt):
            list(start(model, IDS[:2] + IDS[20:25]))
    assert_greedy(model, first, list(start(model, first)))


def test_a_seed_repeats_a_sample(model):
    a, b, c, d, e = (
        list(start(model, IDS[:5], temperature=1, seed=seed)) for seed in (1, 1, 2, None, None)
    )
    assert a == b != c != d != e


def test_sampling_defaults_are_llama_cpp_s_and_then_the_file_s(model, tmp_path):
    def sample(model, **options):
        return model.generate("Hi;", max_tokens=24, seed=1, **options)

    usual = sample(model, temperature=0.8, top_k=40, top_p=0.95, min_p=0.05)
    assert sample(model) == sample(model, temperature=None, top_k=None, top_p=None) == usual
    assert sample(model, top_k=0, top_p=1, min_p=0) != usual

    metadata = {"general.sampling.temp": 2.0, "general.sampling.top_k": 3}
    own = llm.load(random_gguf(tmp_path / "m.gguf", metadata=metadata), device=model.device)
    assert sample(own) == sample(model, temperature=2, top_k=3) != usual
    assert sample(own, temperature=0.8, top_k=40) == usual


def test_text_streams_stops_and_batches(model):
    text = model.decode(list(start(model, model.encode("Hi;"), stop_ids=None)))
    assert len(text) >= 8
    assert model.generate("Hi;", **GREEDY) == text
    assert list(model.generate("Hi;", stream=True, **GREEDY)) == list(text)
    assert model.chat([{"role": "user", "content": "Hi"}], **GREEDY) == text
    assert model.generate([], **GREEDY) == []

    stop, prompts = text[3:5], ["Hi;", "Once upon", "x"]
    alone = [model.generate(prompt, **GREEDY).partition(stop)[0] for prompt in prompts]
    assert model.generate(prompts, stop=[stop], **GREEDY) == alone
    steps = model.generate(prompts, stop=stop, stream=True, **GREEDY)
    assert ["".join(each) for each in zip(*steps, strict=True)] == alone


def test_a_batch_whose_cache_cannot_fit_is_refused_at_once(tmp_path):
    model = llm.load(
        random_gguf(tmp_path / "m.gguf", metadata={"llama.context_length": 2**16}), context=2**16
    )
    with pytest.raises(MemoryError, match=r"batch of 32768 .* 1\.0 TiB .* smaller max_tokens"):
        model.generate_ids([[1]] * 2**15)
    model.generate_ids([[1]] * 2**7, max_tokens=8).close()


def test_overflow_raises(tmp_path):
    gain = np.full(64, 1e9, np.float32)
    model = llm.load(random_gguf(tmp_path / "m.gguf", tensors={"blk.1.ffn_norm.weight": gain}))
    with pytest.raises(FloatingPointError, match="float16"):
        model.generate("Hi")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.generate("x" * CONTEXT, stream=True), ValueError, "48 tokens.*context of 48"),
        (lambda m: m.logits([0] * 49), ValueError, "49 tokens.*context of 48"),
        (lambda m: m.generate(""), ValueError, "at least one token"),
        (lambda m: m.generate([1, 2]), TypeError, "string"),
        (lambda m: m.chat("Hi"), TypeError, "list of messages"),
        (lambda m: m.logits([0, VOCABULARY]), IndexError, "id 96"),
        (lambda m: m.decode([-1]), IndexError, "id -1"),
        (lambda m: m.logits([0.5]), TypeError, "integers"),
        (lambda m: m.generate("x", max_tokens=-1), ValueError, "max_tokens"),
        (lambda m: m.generate("x", stream=True, temperature=np.nan), ValueError, "temperature"),
        (lambda m: m.generate("x", top_p=1.5), ValueError, "top_p"),
        (lambda m: m.generate("x", repetition_penalty=0), ValueError, "repetition_penalty"),
        (
            lambda m: m.generate("x", max_new_tokens=1),
            TypeError,
            "max_new_tokens.*max_tokens.*top_k",
        ),
    ],
)
def test_bad_calls_raise_at_once(model, call, error, message):
    with pytest.raises(error, match=message):
        call(model)
