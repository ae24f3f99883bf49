"""The distributions against SciPy's, `choice` and `shuffle`, and NumPy's older spellings."""

import numpy as np
import pytest

import coopml as cm

COUNT = 20_000
# A call, and SciPy's distribution. The seed is fixed, and a right sampler passes with 1 - 1e-4.
CASES = """
    standard_exponential() expon(); exponential(2) expon(0,2); rayleigh(2) rayleigh(0,2)
    laplace(1,2) laplace(1,2); logistic(1,2) logistic(1,2); gumbel(1,2) gumbel_r(1,2)
    lognormal(0,0.5) lognorm(0.5); standard_cauchy() cauchy(); weibull(1.5) weibull_min(1.5)
    pareto(3) lomax(3); power(3) powerlaw(3); triangular(1,2,5) triang(0.25,1,4)
    standard_gamma(0.2) gamma(0.2); gamma(1,2) gamma(1,0,2); gamma(5000) gamma(5000)
    beta(0.5,3) beta(0.5,3); chisquare(3) chi2(3); f(4,9) f(4,9); standard_t(3) t(3)
    geometric(0.2) geom(0.2); poisson(0.1) poisson(0.1); poisson(9.9) poisson(9.9)
    poisson(10) poisson(10); poisson(1e6) poisson(1e6); binomial(5,0.3) binom(5,0.3)
    binomial(20,0.5) binom(20,0.5); binomial(1000,0.995) binom(1000,0.995)
    binomial(100000,0.7) binom(100000,0.7); negative_binomial(3,0.2) nbinom(3,0.2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.strip().replace("\n", ";").split(";"), ids=str.strip)
def test_distribution(case):
    stats = pytest.importorskip("scipy.stats")
    ours, theirs = case.split()
    method, arguments = ours.split("(")
    x = getattr(cm.random.default_rng(1), method)(*eval(f"[{arguments[:-1]}]"), size=COUNT).numpy()
    law = eval(theirs, vars(stats).copy())
    levels = law.cdf(x)
    if hasattr(law, "pmf"):  # Spread each count over its step, which makes the levels uniform.
        assert x.dtype.kind == "i"
        levels -= np.random.default_rng(0).random(COUNT) * law.pmf(x)
    assert stats.kstest(levels, "uniform").pvalue > 1e-4


@pytest.mark.slow
def test_the_ends_of_parameters():
    rng = cm.random.default_rng(0)
    assert rng.poisson([0, 0]).tolist() == rng.gamma([0, 0]).tolist() == [0, 0]
    assert rng.binomial([0, 7, 7, 70], [0.5, 0, 1, 1]).tolist() == [0, 0, 7, 70]
    assert rng.geometric(1).item() == 1
    assert rng.beta(1e-3, 1e-3, 100).max() <= 1
    assert not cm.isnan(rng.f(1e-4, 1e-4, 100)).any()
    with pytest.raises(ValueError, match="symmetric"):
        rng.multivariate_normal([0, 0], [[1, 5], [0, 1]]).numpy()
    assert rng.gamma(cm.ones((2, 1)), [1, 2, 3]).shape == (2, 3)


@pytest.mark.slow
def test_vectors():
    rng, p = cm.random.default_rng(0), np.array([0.2, 0, 0.5, 0.3])
    counts = rng.multinomial(40, p, COUNT).numpy()
    assert (counts.sum(1) == 40).all()
    np.testing.assert_allclose(counts.mean(0), 40 * p, rtol=0.02)
    np.testing.assert_allclose(rng.dirichlet(p, COUNT).numpy().mean(0), p, rtol=0.05)
    cov = [[2, 1, 0], [1, 1, 0], [0, 0, 0]]
    x = rng.multivariate_normal([1, 2, 3], cov, COUNT).numpy()
    np.testing.assert_allclose([*np.cov(x.T), x.mean(0)], [*cov, [1, 2, 3]], atol=0.08)


@pytest.mark.slow
def test_choice_and_shuffle():
    rng, p = cm.random.default_rng(0), np.array([0, 0.2, 0, 0.5, 0.3, 0])
    np.testing.assert_allclose(np.bincount(rng.choice(6, COUNT, p=p), minlength=6) / COUNT, p, 0.05)
    assert sorted(rng.choice(6, 3, False, p).tolist()) == [1, 3, 4]
    assert sorted(rng.choice([5, 6, 7], 3, False).tolist()) == [5, 6, 7]
    assert rng.choice(cm.ones((2, 3)), (4, 5), axis=1).shape == (2, 4, 5)
    assert (rng.choice(3).shape, rng.choice(0, 0).shape) == ((), (0,))
    for x in cm.arange(50), np.arange(50), list(range(50)):
        rng.shuffle(x)
        assert np.asarray(x).tolist() != sorted(np.asarray(x).tolist()) == list(range(50))
    rows = rng.permuted(np.tile(np.arange(50), (2, 1)), axis=1).tolist()
    assert rows[0] != rows[1]
    assert sorted(rows[0]) == sorted(rows[1]) == list(range(50))


@pytest.mark.parametrize(
    "call",
    """choice(0) choice(3,4,False) choice(2,p=[1]) choice(2,p=[1,1]) choice(2,p=[2,-1]) gamma(-1)
    choice(2,2,False,[1,0]) beta(0,1) poisson(-1) binomial(3,2) geometric(0) exponential(-1)
    triangular(1,0,2) multinomial(3,[1,1,1]) gamma([1,2],size=3)""".split(),  # noqa: SIM905
)
def test_bad_parameters(call):
    for library in np, cm:
        with pytest.raises(ValueError):  # noqa: PT011
            eval(f"rng.{call}", {"rng": library.random.default_rng(0)})


def test_a_seed_repeats_the_shared_generator_under_jit_too():
    draw = cm.jit(lambda: cm.random.rand(3))
    runs = []
    for function in draw, draw, lambda: cm.random.rand(3):
        cm.random.seed(4)
        runs.append([function().tolist(), function().tolist()])
    assert runs[0] == runs[1] == runs[2]
    assert runs[0][0] != runs[0][1]
    assert (cm.random.randn(2, 3).shape, cm.random.randint(5).shape) == ((2, 3), ())
