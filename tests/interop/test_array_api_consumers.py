"""SciPy and scikit-learn take Arrays through the Array API standard, and return Arrays."""

import contextlib
import unittest
import warnings

import numpy as np
import pytest

import coopml as cm
from processes import run_isolated
from reference import assert_within, normal, sum_bound, wide


def compare_with_numpy():
    import sklearn
    from scipy import special, stats
    from sklearn.metrics.pairwise import cosine_similarity
    from sklearn.preprocessing import MinMaxScaler

    sklearn.set_config(array_api_dispatch=True)
    functions = {
        "softmax": lambda x: special.softmax(x, axis=1),
        "zscore": lambda x: stats.zscore(x, axis=0, ddof=1),
        "cosine_similarity": lambda x: cosine_similarity(x, x[:5]),
        "MinMaxScaler": lambda x: MinMaxScaler((-1, 1), clip=True).fit(x[:9]).transform(x),
    }
    host = normal((20, 8))
    for name, function in functions.items():
        result, exact = function(cm.asarray(host)), function(wide(host))
        assert isinstance(result, cm.Array), name
        assert result.dtype == np.float32, name
        assert_within(result, exact, sum_bound(1 + np.abs(exact), 20, np.float32), name)
    return list(functions)


@pytest.mark.long
def test_scipy_and_scikit_learn_stay_on_the_device():
    pytest.importorskip("scipy", "1.16")
    pytest.importorskip("sklearn", "1.7")
    # SciPy reads the variable when it is imported.
    assert len(run_isolated(compare_with_numpy, SCIPY_ARRAY_API=1)) == 4


def run_scikit_learns_checks():
    """Its own checks of the estimators and metrics that take Array API arrays. Gives how many."""
    from sklearn.metrics.tests.test_common import yield_metric_checker_combinations
    from sklearn.utils import all_estimators, get_tags
    from sklearn.utils._test_common import instance_generator as instances
    from sklearn.utils.estimator_checks import check_array_api_input

    warnings.filterwarnings("ignore", module="sklearn")
    estimators = []
    for _, kind in all_estimators():
        with contextlib.suppress(unittest.SkipTest):  # It cannot construct them all.
            for each in instances._construct_instances(kind):
                estimators += instances._yield_instances_for_check(check_array_api_input, each)
    tags = [(each, get_tags(each)) for each in estimators]
    supported = [each for each, tag in tags if tag.array_api_support and tag.input_tags.two_d_array]
    for each in supported:
        check_array_api_input(type(each).__name__, each, "coopml", None, "float32")
    metrics = list(yield_metric_checker_combinations())
    for metric, check in metrics:
        check(metric, "coopml", None, "float32")
    return len(supported), len(metrics)


@pytest.mark.slow
@pytest.mark.needs("float64", "int64")
def test_scikit_learns_own_checks_pass():
    pytest.importorskip("sklearn", "1.9")
    estimators, metrics = run_isolated(run_scikit_learns_checks, SCIPY_ARRAY_API=1)
    assert estimators >= 20
    assert metrics >= 100


def test_scikit_learn_downloads_without_dispatch():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    host, scale = normal((20, 8)), preprocessing.MinMaxScaler().fit_transform
    np.testing.assert_array_equal(scale(cm.asarray(host)), scale(host))


# What SciPy 1.17 says that CuPy passes in `stats`, and `special`'s functions that are array code.
STATISTICS = """
    alexandergovern(x, y); bartlett(x, y); boxcox_llf(0.5, x); chisquare(x); circmean(x); circstd(x)
    bootstrap((x,), mean, n_resamples=9).standard_error.shape; circvar(x); combine_pvalues(x / 9)
    describe(m); differential_entropy(x); directional_stats(m).mean_direction; entropy(x, y)
    epps_singleton_2samp(x, y); f_oneway(x, y); false_discovery_control(x / 9); gmean(m); gstd(x)
    gzscore(x); hmean(x); iqr(m, axis=0); jarque_bera(x); kstat(x, 3); kstatvar(x); kurtosis(m)
    kurtosistest(x); levene(x, y); lmoment(x); median_abs_deviation(m); moment(m, 3); normaltest(x)
    monte_carlo_test(x, draw, mean, n_resamples=9).statistic; pearsonr(x, y); pmean(x, 2); sem(m)
    permutation_test((x[:3], y[:3]), lambda a, b, axis: mean(a - b, axis)).pvalue; skew(m)
    power(lambda a, axis: mean(a, axis), draw, 5, n_resamples=9).power.shape; power_divergence(x)
    quantile(m, 0.3); sigmaclip(x, 2, 2); skewtest(x); tmax(x, 2); tmean(x, (1, 2)); tmin(x, 1)
    trim_mean(m, 0.1); tsem(x); tstd(x); ttest_1samp(x, 1.0); ttest_ind(x, y); ttest_rel(x, y)
    ttest_ind_from_stats(x, y, 9, y, x, 9); tvar(x); variation(m); yeojohnson_llf(0.5, x); zmap(x, y)
    zscore(m); special.logsumexp(m, 1, m - 1, return_sign=True); special.softmax(m, 0)
    special.log_softmax(m); special.xlogy(x, y); special.rel_entr(x, y)
"""  # noqa: E501


def failures_of_statistics():
    from scipy import special, stats

    def run(call, xp):
        x, y, m = (
            xp.asarray(np.exp(wide(normal(n, seed=n[0])) / 2)) for n in [(30,), (30, 1), (9, 4)]
        )
        names = {"x": x, "y": y[::-1, 0] + 0.1, "m": m, "special": special}
        names["mean"] = lambda a, axis: xp.mean(a, axis=axis)
        names["draw"] = lambda size: xp.ones(size) / 2
        return eval(call, vars(stats) | names)

    def compare(ours, theirs):
        if isinstance(theirs, tuple) or hasattr(theirs, "pvalue"):
            parts = (r if isinstance(r, tuple) else (r.statistic, r.pvalue) for r in (ours, theirs))
            for pair in zip(*parts, strict=True):
                compare(*pair)
        else:
            assert isinstance(ours, cm.Array) or isinstance(theirs, int | np.integer), type(ours)
            np.testing.assert_allclose(np.asarray(ours), theirs, 1e-8, 1e-12)

    failures = {}
    for call in map(str.strip, STATISTICS.strip().replace("\n", ";").split(";")):
        try:
            compare(run(call, cm), run(call, np))
        except Exception as error:
            failures[call] = repr(error)
    return failures


@pytest.mark.slow
@pytest.mark.needs("float64", "int64")
def test_scipys_statistics():
    pytest.importorskip("scipy", "1.17")
    assert run_isolated(failures_of_statistics, SCIPY_ARRAY_API=1) == {}
