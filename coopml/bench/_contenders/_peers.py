"""The libraries that coopml is compared with."""

from collections.abc import Callable, Sequence

from ._contender import Contender, UnavailableError
from ._cupy import CuPy
from ._numpy import NumPy
from ._onnxruntime import OnnxRuntime
from ._torch import Torch

PEERS: dict[str, Callable[[], Contender]] = {
    "numpy": NumPy,
    "torch": Torch,
    "cupy": CuPy,
    "onnxruntime": OnnxRuntime,
}


def find_peers(names: Sequence[str] | None) -> tuple[list[Contender], dict[str, str]]:
    """The named peers; or, given None, those that can run and the reason each other one cannot."""
    if names is not None:
        if unknown := set(names) - PEERS.keys():
            raise ValueError(f"unknown peer {min(unknown)!r}; the peers are {', '.join(PEERS)}")
        return [PEERS[name]() for name in dict.fromkeys(names)], {}
    found, absent = [], {}
    for name, create in PEERS.items():
        try:
            found.append(create())
        except UnavailableError as error:
            absent[name] = str(error)
    return found, absent
