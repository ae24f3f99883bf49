"""The sampler's distribution against its definition."""

import numpy as np
import pytest

import coopml as cm
from coopml.llm._sampling import NOT_FINITE, Sampler, Sampling
from language_models import VOCABULARY

LOGITS = np.random.default_rng(0).normal(0, 1.5, VOCABULARY).astype(np.float32)
PROMPT = np.argsort(LOGITS)[[-1, -3, 20]].tolist()
DRAWS = 4000


def sampler(rows, **options):
    options = {"top_k": 0, "top_p": 1, "min_p": 0} | options
    return Sampler(Sampling(seed=0, **options), [PROMPT] * rows, VOCABULARY, cm.get_device())


def probabilities(temperature, repetition_penalty=1, top_k=VOCABULARY, top_p=1, min_p=0):
    logits = LOGITS.astype(float)
    logits[PROMPT] *= repetition_penalty ** -np.sign(logits[PROMPT])
    order = np.argsort(-logits)
    p = np.exp(logits / temperature)
    p[order[top_k:]] = 0
    p[order[np.searchsorted(np.cumsum(p[order]), top_p * p.sum()) + 1 :]] = 0
    p[p < min_p * p.max()] = 0
    return p / p.sum()


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1},
        {"temperature": 0.5, "repetition_penalty": 1.5},
        {"temperature": 2, "top_k": -1, "min_p": 0.3},
        {"temperature": 3, "top_k": 5},
        {"temperature": 9, "top_k": 70},
        {"temperature": 1, "top_p": 0.6},
        {"temperature": 1, "top_p": 0},
        {"temperature": 1.5, "repetition_penalty": 2, "top_k": 20, "top_p": 0.8, "min_p": 0.2},
    ],
    ids=str,
)
def test_draws_follow_the_distribution(options):
    tokens = sampler(DRAWS, **options)(cm.asarray(np.tile(LOGITS, (DRAWS, 1)))).numpy()
    counts, p = np.bincount(tokens, minlength=VOCABULARY), probabilities(**options)
    assert not counts[p == 0].any()
    assert (abs(counts - DRAWS * p) < 4.5 * np.sqrt(DRAWS * p * (1 - p)) + 2).all()


def test_drawn_tokens_are_penalised_too():
    draw, logits = sampler(1, temperature=0, repetition_penalty=100), cm.asarray(LOGITS[None])
    expected = [id for id in np.argsort(-LOGITS) if id not in PROMPT]
    assert [draw(logits).item() for _ in range(5)] == expected[:5]


@pytest.mark.parametrize("top_k", [0, 5])
def test_extreme_options_and_broken_logits(top_k):
    logits = cm.asarray(LOGITS[None])
    for temperature in 1e-50, 1e-38, 1e-9:
        assert sampler(1, temperature=temperature, top_k=top_k)(logits).item() == LOGITS.argmax()
    for value in np.nan, np.inf:
        logits[0, 7] = value
        assert sampler(1, top_k=top_k)(logits).item() == NOT_FINITE
