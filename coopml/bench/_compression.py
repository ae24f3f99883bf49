"""The time that coopml takes to compress a material as well as PyTorch's model does."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, TypeVar

import coopml as cm

from ._contenders._contender import Check, Result
from ._contenders._coopml import Coopml
from ._contenders._torch import Torch
from ._timing import Schedule, warm_up
from ._works._texture import BPP, Compression, Maps, joined

# What a file may hold beyond its grids.
_DECODER_BYTES = 40_000

_Value = TypeVar("_Value")


class _Attempt(NamedTuple):
    """A compression by coopml, as read back from its file."""

    steps: int | None
    seconds: float
    maps: Maps
    psnr: float
    file_bytes: int

    def __str__(self) -> str:
        steps = "its default steps" if self.steps is None else f"{self.steps} steps"
        return f"{self.psnr:.2f} dB in {steps}"


def race(work: Compression, ours: Coopml, peer: Torch | None, schedule: Schedule) -> list[Result]:
    """coopml's result, and the peer's. Each time is that of one call, from maps on the host."""
    theirs = [_run_peer(work, peer, schedule)] if peer else []
    warm_up(lambda: ours.compress(work, work.ladder[0]), schedule)
    timed = usual = _attempt(work, ours, work.steps)
    goal = theirs[0].check.figures["psnr"] if theirs else -math.inf
    if theirs:
        for steps in work.ladder:
            attempt = _attempt(work, ours, steps)
            if usual.psnr >= goal and attempt.seconds > usual.seconds:
                break
            if attempt.psnr >= goal:
                timed = attempt
                break
            if attempt.seconds > max(usual.seconds, theirs[0].seconds):
                break

    texels, reached = 1e6 * work.amount, timed.psnr >= goal
    errors = work.errors(work.inputs(), joined(timed.maps))
    notes = [str(timed) if reached else f"{timed}, and no try reached {goal:.2f} dB"]
    if timed is not usual:
        notes.append(f"{usual}, which take {usual.seconds:.2f} s")
    notes.append(f"the file has {8 * timed.file_bytes / texels:.2f} bits a texel")
    if timed.file_bytes > BPP * texels / 8 + _DECODER_BYTES:
        errors = errors._replace(largest=math.inf)
    figures = {
        "psnr": timed.psnr,
        "steps": timed.steps,
        "default_psnr": usual.psnr,
        "default_seconds": usual.seconds,
        "file_bytes": timed.file_bytes,
    }
    _, tier = ours.tier_of(lambda: ours.compress(work, 1))
    check = Check(tier, errors, work.bound, "; ".join(notes), figures, comparable=reached)
    return [Result(ours, work, check, [timed.seconds]), *theirs]


def _run_peer(work: Compression, peer: Torch, schedule: Schedule) -> Result:
    warm_up(lambda: peer.compress(work, work.peer_steps // 30), schedule)
    model, seconds = _timed(lambda: peer.compress(work, work.peer_steps))
    maps = work.material.as_maps(model.decode())
    psnr, errors = work.material.psnr(maps), work.errors(work.inputs(), joined(maps))
    note = f"{psnr:.2f} dB in {work.peer_steps} steps of {work.peer_batch} texels{model.note}"
    figures = {"psnr": psnr, "steps": work.peer_steps}
    return Result(peer, work, Check(None, errors, work.bound, note, figures), [seconds])


def _attempt(work: Compression, ours: Coopml, steps: int | None) -> _Attempt:
    texture, seconds = _timed(lambda: ours.compress(work, steps))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texture.safetensors")
        texture.save(path)
        maps, size = cm.load(path, device=texture.device).decode(), path.stat().st_size
    return _Attempt(steps, seconds, maps, work.material.psnr(maps), size)


def _timed(call: Callable[[], _Value]) -> tuple[_Value, float]:
    start = perf_counter()
    return call(), perf_counter() - start
