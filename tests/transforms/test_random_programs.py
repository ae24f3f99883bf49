"""Random programs leave what NumPy leaves, eagerly and under jit.

For a long run, COOPML_TEST_PROGRAMS is a number of programs, or a range of seeds such as 100:400.
COOPML_TEST_LENGTH gives each program an axis of up to that length.
"""

import os

import numpy as np
import pytest

import coopml as cm
from programs import InexactError, Program, check, shrink, with_numpy
from random_programs import STEPS, Writer, random_program

SEEDS = range(*map(int, os.environ.get("COOPML_TEST_PROGRAMS", "6").split(":")))
LONGEST = int(os.environ.get("COOPML_TEST_LENGTH", "0"))


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("seed", SEEDS)
def test_program(seed, mode):
    jit = mode == "jit"
    program = random_program(seed, cm.get_device().features, LONGEST, jit)
    try:
        check(program, jit)
    except Exception as error:
        error.add_note(f"\n{program.script(jit)}\n\n# Shrunk:\n{shrink(program, jit).script(jit)}")
        raise


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [
        ("bool", "(a0 + a0) + xp.min(a0, axis=1, keepdims=True)"),
        ("float32", "xp.sum(xp.max(a0))"),
        ("float32", "xp.sum(xp.sum(a0, axis=()), axis=1)"),
    ],
)
def test_rare_fusions(dtype, expression):
    check(Program({"a0": (dtype, (4, 4))}, {}, f"t0 = {expression}", ("t0",)), jit=True)


def test_every_kind_of_step_is_written():
    writers = [Writer(seed, (), None, jit=False) for seed in range(60)]
    for writer in writers:
        writer.program()
    assert {step for writer in writers for step in writer.kept_steps} == set(STEPS)


def test_a_wrong_result_is_shrunk_to_a_script_that_fails(monkeypatch):
    body = "t0 = a0 + a0\nt1 = xp.flip(a0)\nt2 = t1 + t1\nc0 += t0"
    inputs = ("float32", (4,))
    program = Program({"a0": inputs}, {"c0": inputs}, body, ("t0", "t2"))
    check(program, jit=False)
    monkeypatch.setattr(cm, "flip", lambda x: x)
    small = shrink(program, jit=False)
    assert (small.lines, small.returns, small.captured) == (["t1 = xp.flip(a0)"], ("t1",), {})
    with pytest.raises(AssertionError, match="in t1 of call 1"):
        exec(small.script(jit=False), {})


def test_a_copy_in_place_of_a_view_is_noticed(monkeypatch):
    monkeypatch.setattr(cm, "flip", lambda x: x[::-1].copy())
    with pytest.raises(AssertionError, match="overwritten"):
        check(Program({"a0": ("float32", (4,))}, {}, "t0 = xp.flip(a0)", ("t0",)), jit=False)


def test_a_sum_that_could_round_is_refused():
    with pytest.raises(InexactError):
        with_numpy(Program({"a0": (np.float16, (5000,))}, {}, "t0 = xp.sum(a0)", ("t0",)))
