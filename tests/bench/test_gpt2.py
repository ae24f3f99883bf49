"""GPT-2, as the benchmark writes it, against transformers."""

from pydoc_data.topics import topics

import numpy as np
import pytest

import coopml as cm
from coopml.bench._works._gpt2 import GPT2

NAME = "openai-community/gpt2"


@pytest.fixture(scope="module")
def libraries():
    return pytest.importorskip("torch"), pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def pretrained(libraries):
    _, transformers = libraries
    peer = transformers.GPT2LMHeadModel.from_pretrained(NAME).eval()
    return peer, transformers.AutoTokenizer.from_pretrained(NAME)


def port(peer, dtype, bits=None):
    weights = {name: value.numpy() for name, value in peer.transformer.state_dict().items()}
    return GPT2(weights, peer.config.n_head, dtype, bits)


def assert_same_tokens(torch, peer, model, prompt, count):
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    expected = peer.generate(torch.tensor([prompt]), pad_token_id=0, **options)[0, len(prompt) :]
    assert model.generate(prompt, count) == expected.tolist()


@pytest.mark.slow
def test_random_weights_give_the_same_tokens_and_scores(libraries):
    torch, transformers = libraries
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=1000, n_layer=3, initializer_range=0.05)
    peer = transformers.GPT2LMHeadModel(config).eval()
    model, ids = port(peer, cm.float32), list(range(100, 170))
    assert_same_tokens(torch, peer, model, ids[:20], 30)
    expected = peer(torch.tensor([ids])).logits[0].detach().numpy()
    np.testing.assert_allclose(np.asarray(model.logits(ids)), expected, atol=1e-4)
    np.testing.assert_allclose(np.asarray(port(peer, cm.float16).logits(ids)), expected, atol=0.04)


@pytest.mark.download
def test_greedy_tokens_in_float32(libraries, pretrained):
    peer, tokenizer = pretrained
    model = port(peer, cm.float32)
    for text in "The", "Alan Turing theorized that computers would one day become":
        assert_same_tokens(libraries[0], peer, model, tokenizer.encode(text), 40)


@pytest.mark.download
@pytest.mark.parametrize(("bits", "change"), [(None, 0.002), (8, 0.01), (4, 0.15)])
def test_perplexity(libraries, pretrained, bits, change):
    """`pytest -m download -k perplexity -rP` shows the figures."""
    (torch, _), (peer, tokenizer) = libraries, pretrained
    ids = tokenizer.encode(" ".join((topics["objects"] + topics["execmodel"]).split()))[:1024]
    with torch.inference_mode():
        expected = float(peer(torch.tensor([ids]), labels=torch.tensor([ids])).loss.exp())
    scores = cm.log_softmax(port(peer, cm.float16, bits).logits(ids[:-1]))
    perplexity = float(cm.exp(-cm.mean(cm.take_along_axis(scores, np.array(ids)[1:, None]))))
    print(f"bits={bits}: {perplexity:.3f}; transformers in float32: {expected:.3f}")
    assert perplexity == pytest.approx(expected, rel=change)
