"""Loops over consecutive elements, which a Kernel moves in wide accesses."""

import numpy as np
import pytest

import coopml as cm
from coopml._kernel._source import Source
from reference import DTYPES, assert_same, sample, whole

LOOP = "for (int k = 0; k < 8; k++)"


@pytest.fixture
def compiled(monkeypatch):
    """How many runs each source that is compiled has."""
    counts, original = [], Source.compile

    def counting(self, *arguments):
        counts.append("".join(self._pieces).count("_RUN("))
        return original(self, *arguments)

    monkeypatch.setattr(Source, "compile", counting)
    return counts


@pytest.mark.needs_dtype_of("dtype")
@pytest.mark.parametrize("dtype", DTYPES)
def test_runs_at_every_alignment_and_across_both_ends(dtype, compiled):
    x, starts = sample(100, dtype), np.arange(-20, 105, dtype=np.int32)
    rows, back = cm.zeros((len(starts), 16), dtype=dtype), cm.zeros(132, dtype=dtype)
    copy = cm.Kernel("""
        for (int k = 0; k < 16; k++) rows[i * 16 + k] = x[starts[i] + k];
        if (starts[i] == -16 || starts[i] == 16 || starts[i] == 33 || starts[i] == 96)
            for (uint k = 0u; k < 16u; ++k) { back[k + starts[i]] = x[k]; }
    """)
    copy(len(starts), x=x, starts=starts, rows=rows, back=back[16:116])
    padded = np.concatenate([np.zeros(20, dtype), x, np.zeros(20, dtype)])
    assert_same(rows, padded[20 + starts[:, None] + np.arange(16)])
    expected = np.zeros(132, dtype)
    expected[32:48], expected[49:65], expected[112:116] = x[:16], x[:16], x[:4]
    assert_same(back, expected)
    assert compiled == [4]


def test_runs_in_views_and_in_place(compiled):
    kernel = cm.Kernel(
        """
        float x[N], before = a[i * 8 + 2];
        if (i >= 0) for (int k = 2; k < 2 * 4; k++) x[k - 2] = 3 * a[i * 8 + k]; else return;
        for (int k = 0; k < N; k += 1) a[i * 8 + k + 2] = x[k] > 0 ? x[k] + 0.001 : float(k);
        change[i] = a[i * 8 + 2] - before;
        """,
        header="const int N = 6;",
    )
    for view in np.s_[:, :12], np.s_[:, ::2], np.s_[::-1, 2:10], np.s_[:, ::-1]:
        host = whole((8, 16)).astype(np.float16)
        a, old = cm.asarray(host), host[view].reshape(-1, 8).astype(np.float32)
        change, new = cm.zeros(len(old), dtype=cm.float32), old.astype(np.float16)
        kernel(len(old), a=a[view], change=change)
        new[:, 2:] = np.where(old[:, 2:] > 0, 3 * old[:, 2:] + np.float32(0.001), np.arange(6))
        host[view] = new.reshape(8, -1)
        assert_same(a, host)
        assert_same(change, new[:, 2] - old[:, 2])
    assert compiled == [2, 0]


def test_loops_that_could_tell_the_difference_stay_as_written(compiled):
    loops = [
        f"{LOOP} a[k + 1] = a[k];",
        f"{LOOP} a[k + 1] = alias[k];",
        f"{LOOP} a[k] += 1;",
        f"{LOOP} x[k] = a[x[0] + k];",
        f"{LOOP} x[k] = a[k] + k++;",
        f"{LOOP} x[k] = a[k] + step(k);",
        f"{LOOP} x[k] = a[k] + (n = k);",
        f"{LOOP} {{ x[k] = a[k]; a[k + 1] = 0; }}",
        *(f"{LOOP} x[k] = a[{k}];" for k in ("k + k", "9 - k", "1 + k ^ 2", "k * 2", "9 % +k")),
        "for (int k = 0; k < n; k++) x[k] = a[k];",
        "for (int k = 0; k < 010; k++) x[k] = a[k];",
        "for (int k = 0; k < 4096; k++) a[k] = 0;",
        "{ const int N = 4; } for (int k = 0; k < N; k++) x[k] = a[k];",
    ]
    header = "const int N = 8; int x[8], n = 8; int step(int k) { return a[k + 1] = k; }"
    a = cm.zeros(16, dtype=cm.int32)
    cm.Kernel("\n".join(loops), header=header)(0, a=a, alias=a)
    assert compiled == [0]


def test_errors_in_runs_quote_their_own_lines():
    a = cm.zeros(12, dtype=cm.float16)
    with pytest.raises(cm.CompileError, match=r"an index must be an integer\nin the body, line 2"):
        cm.Kernel(f"{LOOP}\na[0.5 + k] = 1;\nmissing;")(1, a=a)
    with pytest.raises(IndexError, match=r"index 12 .* thread 1\nin the body, line 2"):
        cm.Kernel(f"{LOOP}\na[i * 8 + k] = 1;", debug=True)(2, a=a)
