"""Loops, sequences, optionals, the standard's functions, older opsets and users' operators."""

import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import coopml as cm
from coopml.onnx._operators import OPERATORS
from onnx_graphs import assert_close, build, check, normal, runtime, weight
from processes import environment

NUMBERS = {"zero": 0, "one": 1, "three": 3, "yes": True}
RECURRENT = """(float[t, 2, 16] x, float[2, 16] h) => (float[2, 16] y, float[t, 2, 16] all) {
    shape = Shape(x)  n = Gather(shape, zero)  first = MatMul(h, w)
    y, all = Loop(n, yes, first) <body = b (int64 i, bool c, float[2, 16] s)
        => (bool d, float[2, 16] next, float[2, 16] row) {
        d = Identity(c)  r = Gather(x, i)  p = MatMul(s, w)  a = Add(p, r)  next = Tanh(a)
        row = Neg(next) }> }"""
COUNTING = """(float[2] x, int64 n) => (int64 count, float[2] y) {
    count, y = Loop(, yes, zero, x) <body = b (int64 i, bool c, int64 k, float[2] s)
        => (bool more, int64 l, float[2] t) {
        l = Add(k, three)  more = Less(l, n)  t = Add(s, x) }> }"""
HALVING = """(float[2] x) => (float[2] y, float[n] peaks) {
    y, peaks = Loop(, yes, x) <body = b (int64 i, bool c, float[2] s)
        => (bool more, float[2] t, float m) {
        t = Mul(s, half)  m = ReduceMax <keepdims = 0> (t)  more = Greater(m, half) }> }"""


def compare(model, **inputs):
    """Like `check`, through a pickle, and for outputs that may be lists or None."""

    def flat(outputs):
        lists = {name: y if isinstance(y, list) else [y] for name, y in outputs.items()}
        return {(name, n): y for name in lists for n, y in enumerate(lists[name]) if y is not None}

    outputs = pickle.loads(pickle.dumps(cm.onnx.load(model)))(inputs)
    expected = runtime(model)(**inputs)
    assert [type(y) is list for y in outputs.values()] == [
        type(y) is list for y in expected.values()
    ]
    assert_close(flat(outputs), flat(expected), 1e-5)


@pytest.mark.needs("int64")
class TestLoops:
    @pytest.mark.parametrize("dtype", [None, cm.float16])
    def test_a_recurrence_gives_its_state_and_rows(self, dtype):
        model = build(RECURRENT, w=weight(16, 16), **NUMBERS)
        check(model, dtype, x=normal(5, 2, 16), h=normal(2, 16))

    def test_a_loop_may_have_no_iteration(self):
        compare(build(RECURRENT, w=weight(16, 16), **NUMBERS), x=normal(0, 2, 16), h=normal(2, 16))

    def test_a_weight_that_a_body_shares_is_stored_once(self):
        model = cm.onnx.load(build(RECURRENT, w=weight(16, 16), **NUMBERS))
        assert sum(x.size for x in model._weights.values()) == 16 * 16
        assert b"coopml.onnx._" not in pickle.dumps(model)

    def test_an_iteration_is_a_replay(self, monkeypatch):
        model, traced = cm.onnx.load(build(RECURRENT, w=weight(16, 16), **NUMBERS)), []
        trace = cm._core.trace
        monkeypatch.setattr(cm._core, "trace", lambda *given: traced.append(1) or trace(*given))
        model(x=normal(40, 2, 16), h=normal(2, 16))
        assert 0 < len(traced) < 8

    def test_a_condition_that_the_host_knows_reads_nothing_back(self):
        model = cm.onnx.load(build(COUNTING, **NUMBERS))
        outputs = cm.jit(lambda x: model(x=x, n=10))(cm.asarray([1, 2], cm.float32))
        assert [y.tolist() for y in outputs.values()] == [12, [5, 10]]

    def test_a_condition_may_follow_from_the_state(self):
        compare(build(HALVING, half=0.5, **NUMBERS), x=np.float32([3, 20]))

    def test_a_state_may_grow_and_a_body_may_branch_and_loop(self):
        text = """(float[2] x, int64 n) => (float[m] y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[m] s) => (bool c, float[k] t) {
                few = Less(i, one)
                part = If(few) <then_branch = p () => (float[2] u) { u = Neg(x) },
                    else_branch = q () => (float[2] v) { v = Loop(i, , x) <body = inner
                        (int64 j, bool e, float[2] z) => (bool e, float[2] o) { o = Mul(z, w) }> }>
                t = Concat <axis = 0> (s, part) }> }"""
        compare(build(text, w=normal(2), **NUMBERS), x=normal(2), n=np.array(4))

    def test_states_may_swap_and_a_body_may_slice_by_the_iteration(self):
        text = """(float[4] x, float[1] a, float[1] b) => (float[1] p, float[1] q, float[3, 1] r) {
            p, q, r = Loop(three, yes, a, b) <body = g (int64 i, bool c, float[1] s, float[1] t)
                => (bool d, float[1] u, float[1] v, float[1] e) {
                d = Identity(c)  start = Unsqueeze(i, first)  end = Add(start, one)
                e = Slice(x, start, end)  u = Identity(t)  v = Add(s, e) }> }"""
        compare(build(text, first=[0], **NUMBERS), x=normal(4), a=normal(1), b=normal(1))

    def test_the_number_may_be_a_vector_and_all_the_work_the_hosts(self):
        text = """(float[4] x) => (int64[1] y, float[n, 1] rows) {
            y, rows = Loop(, go, start) <body = b (int64[1] i, bool[1] c, int64[1] k)
                => (bool[1] more, int64[1] l, float[1] r) {
                l = Add(k, i)  more = Less(l, three)  r = Gather(x, i) }> }"""
        compare(build(text, start=[0], go=[True], **NUMBERS), x=normal(4))
        text = text.replace(", float[n, 1] rows", "").replace(", rows", "")
        text = text.replace(", float[1] r", "").replace("r = Gather(x, i)", "")
        compare(build(text, start=[0], go=[True], **NUMBERS), x=normal(4))

    def test_a_row_beyond_the_end_is_an_error(self):
        text = """(float[n] x) => (float[m] y) { y = Loop(three, yes)
            <body = b (int64 i, bool c) => (bool c, float r) { r = Gather(x, i) }> }"""
        with pytest.raises(IndexError, match="Loop node 'y'"):
            cm.onnx.load(build(text, **NUMBERS))(x=normal(2))

    def test_scan_follows_its_axes_and_directions(self):
        text = """(float[2] s, float[2, 4] x, float[4, 2] z)
            => (float[2] y, float[2, 4] a, float[4, 2] b) {
            y, a, b = Scan <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [1, 0],
                scan_output_directions = [0, 1],
                body = g (float[2] h, float[2] p, float[2] q)
                => (float[2] t, float[2] u, float[2] v) {
                m = Mul(h, p)  t = Add(m, q)  u = Mul(t, w)  v = Sub(t, s) }> (s, x, z) }"""
        compare(build(text, w=normal(2)), s=normal(2), x=normal(2, 4), z=normal(4, 2))

    @pytest.mark.long
    @pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
    def test_a_loop_without_end_keeps_its_memory_and_can_be_interrupted(self, tmp_path):
        onnx.save(build(COUNTING.replace("Less(l, n)", "Identity(c)"), **NUMBERS), tmp_path / "m")
        script = """if True:
            import signal, sys, coopml.onnx
            signal.signal(signal.SIGINT, signal.default_int_handler)
            model = coopml.onnx.load(sys.argv[1])
            print(flush=True)
            model(x=[1, 2], n=0)"""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, "-c", script, tmp_path / "m"]
        with subprocess.Popen(command, env=environment(), **pipes) as child:
            try:
                child.stdout.readline()
                pages = []
                for _ in range(2):
                    time.sleep(2)
                    pages.append(int(Path(f"/proc/{child.pid}/statm").read_text().split()[1]))
                child.send_signal(signal.SIGINT)
                assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
            finally:
                child.kill()
        assert pages[1] < 1.25 * pages[0]


@pytest.mark.needs("int64")
class TestSequencesAndOptionals:
    EDITS = """(seq(float[n]) s, float[k] x, int64 at) => (seq(float[n]) y, float[m] z, int64 n) {
        more = SequenceInsert(s, x, at)  y = SequenceErase(more, zero)  n = SequenceLength(y)
        z = ConcatFromSequence <axis = 0> (y) }"""

    @pytest.mark.parametrize("at", [-2, 0, 2])
    def test_lists_go_in_and_come_out(self, at):
        model = build(self.EDITS, zero=0)
        compare(model, s=[normal(2), normal(3)], x=normal(1), at=np.array(at))

    def test_wrong_lists_and_positions_are_named(self):
        model = cm.onnx.load(build(self.EDITS, zero=0))
        with pytest.raises(IndexError, match="position 2 is outside a sequence of 1"):
            model(s=[normal(2)], x=normal(1), at=2)
        with pytest.raises(TypeError, match="'s' must be a list"):
            model(s=normal(2), x=normal(1), at=0)

    def test_a_map_sees_outer_values_of_any_name(self):
        text = """(float[3, 2] x, float[2] input_sequence) => (seq(float[2]) y) {
            rows = SplitToSequence <keepdims = 0> (x)
            y = SequenceMap <body = f (float[2] p) => (float[2] q) { q = Add(p, input_sequence) }>
                (rows) }"""
        x, other = normal(3, 2), normal(2)
        y = cm.onnx.load(build(text))(x=x, input_sequence=other)["y"]
        assert [row.tolist() for row in y] == (x + other).tolist()

    def test_a_loop_leaves_the_callers_list_alone(self):
        text = """(seq(float[2]) s, float[2] x) => (seq(float[2]) y) { y = Loop(three, yes, s)
            <body = b (int64 i, bool c, seq(float[2]) t) => (bool c, seq(float[2]) u) {
                u = SequenceInsert(t, x) }> }"""
        model, given = cm.onnx.load(build(text, **NUMBERS)), [cm.ones(2, cm.float32)]
        for _ in range(2):
            assert (len(model(s=given, x=normal(2))["y"]), len(given)) == (4, 1)

    def test_an_optional_may_be_none_or_left_out(self):
        text = """(optional(float[2]) o, float[2] x) => (float[2] y, optional(float[2]) same) {
            has = OptionalHasElement(o)  same = Identity(o)
            y = If(has) <then_branch = t () => (float[2] a) { a = OptionalGetElement(o) },
                else_branch = e () => (float[2] b) { b = Neg(x) }> }"""
        model = cm.onnx.load(build(text))
        for outputs in model(x=[1, 2]), model(x=[1, 2], o=None):
            assert (outputs["y"].tolist(), outputs["same"]) == ([-1, -2], None)
        assert [y.tolist() for y in model(x=[1, 2], o=[3, 4]).values()] == [[3, 4]] * 2


@pytest.mark.needs("int64")
@pytest.mark.parametrize("opset", [13, 18, 22])
def test_the_standards_functions_stand_in_for_operators(opset):
    text = """(float[2, 3, 2] x, int64[2, 2] k) => (float y) {
        n = MeanVarianceNormalization <axes = [0, 2]> (x)  y = SoftmaxCrossEntropyLoss(n, k) }"""
    check(build(text, opset), x=normal(2, 3, 2), k=np.array([[0, 2], [1, 1]]))


@pytest.mark.needs("int64")
@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "c = Clip <max = 0.5> (x)  y = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0> (c)"),
        (7, "y = BatchNormalization <spatial = 1> (x, two, two, two, two)"),
        (8, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]> (x)'),
        (9, "y = Upsample(x, scales)"),
        (9, "s = Slice <starts = [1], ends = [-1], axes = [3]> (x)  y, i = TopK <k = 2> (s)"),
        (10, 'r = Resize <mode = "linear"> (x, scales)  y = Softmax(r)'),
    ],
)
def test_older_opsets_agree_with_onnxruntime(opset, nodes):
    text = f"(float[1, 2, 3, 5] x) => (float[a, b, c, d] y) {{ {nodes} }}"
    model = build(text, opset, two=np.float32([1, 2]), scales=np.float32([1, 1, 2, 2.5]))
    check(model, x=normal(1, 2, 3, 5))


class TestRegisteredOperators:
    @pytest.fixture(autouse=True)
    def forget(self):
        before = set(OPERATORS)
        yield
        for name in OPERATORS.keys() - before:
            del OPERATORS[name]

    def model(self, nodes):
        model = build(f"(float[n] x) => (float[m] y) {{ {nodes} }}")
        model.opset_import.add(domain="own", version=1)
        return model

    def test_one_takes_arrays_and_attributes_and_its_pickle_needs_it(self):
        proto = self.model('a, b = own.pair <to = "up", by = 2.0> (x)  y = Sub(a, b)')
        with pytest.raises(ValueError, match=r"own\.pair\. .*register_operator"):
            cm.onnx.load(proto)
        cm.onnx.register_operator("own", "pair", lambda x, *, to, by: (x * by, x + len(to)))
        data = pickle.dumps(cm.onnx.load(proto))
        assert pickle.loads(data)(x=[1, 5])["y"].tolist() == [-1, 3]
        del OPERATORS["registered own.pair"]
        with pytest.raises(ValueError, match=r"needs the operator own\.pair: register it"):
            pickle.loads(data)

    def test_one_may_read_values_and_replace_a_standard_one_in_later_models(self):
        proto = self.model("r = Relu(x)  y = Neg(r)")
        earlier = cm.onnx.load(proto)
        cm.onnx.register_operator("", "Relu", lambda x: x[x > 0], waits=True)
        assert cm.onnx.load(proto)(x=[-1, 5])["y"].tolist() == [-5]
        assert earlier(x=[-1, 5])["y"].tolist() == [0, -5]

    @pytest.mark.parametrize(
        ("function", "error", "message"),
        [
            (lambda x: x, ValueError, "with the attribute by"),
            (lambda x, z, by: x, ValueError, "missing a required argument: 'z'"),
            (lambda x, by: None, TypeError, "returned NoneType"),
            (lambda x, by: x, ValueError, "2 outputs, but gave 1"),
        ],
    )
    def test_a_function_that_does_not_fit_is_named(self, function, error, message):
        cm.onnx.register_operator("own", "F", function)
        with pytest.raises(error, match=message):
            cm.onnx.load(self.model("a, y = own.F <by = 1> (x)"))(x=[1])
