"""SciPy and scikit-learn take Arrays through the Array API standard, and return Arrays."""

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


def test_scikit_learn_downloads_without_dispatch():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    host, scale = normal((20, 8)), preprocessing.MinMaxScaler().fit_transform
    np.testing.assert_array_equal(scale(cm.asarray(host)), scale(host))
