"""Everyday NumPy programs, run unchanged on Arrays."""

import numpy as np
import pytest

import coopml as cm
from reference import assert_within, normal, sum_bound


def kmeans_step(points, centres):
    nearest = np.argmin(((points[:, None] - centres) ** 2).sum(-1), axis=1)
    members = (nearest[:, None] == np.arange(len(centres), dtype=np.int32)).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(0)[:, None], 1)


def causal_attention(queries, keys):
    scores = np.einsum("hqd,hkd->hqk", queries, keys) / queries.shape[-1] ** 0.5
    scores = np.where(np.tri(scores.shape[-1], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - np.max(scores, -1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ keys


def histogram(values, edges):
    return np.diff(np.searchsorted(np.sort(values, axis=None), edges)).astype(np.int32)


def blur(image):
    padded = np.pad(image.astype(np.float32), 1, mode="reflect")
    total = np.zeros_like(image, np.float32)
    for (i, j), weight in np.ndenumerate(np.outer([1, 2, 1], [1, 2, 1])):
        total += int(weight) * padded[i : i + len(image), j : j + len(image.T)]
    return np.clip(np.round(total / 8), 0, 255).astype(np.uint8)


PROGRAMS = {
    kmeans_step: (normal((40, 3)), normal((40, 3))[:4]),
    causal_attention: tuple(normal((2, 2, 7, 8))),
    histogram: (normal((40, 3)), np.linspace(-2, 2, 9, dtype=np.float32)),
    blur: (np.random.default_rng(0).integers(0, 256, (9, 11), np.uint8),),
}


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_program_gives_numpys_result_eagerly_and_under_jit(program):
    expected = program(*PROGRAMS[program])
    for run in program, cm.jit(program):
        result = run(*map(cm.asarray, PROGRAMS[program]))
        assert isinstance(result, cm.Array)
        assert result.dtype == expected.dtype
        assert_within(result, expected, sum_bound(1 + np.abs(expected, dtype=float), 40, "f"))
