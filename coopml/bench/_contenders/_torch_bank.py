"""Ways to run a network for each row in eager PyTorch. Each groups its rows anew in every call."""

from collections.abc import Callable
from typing import Any

from .._works._bank import Bank

# PyTorch has a grouped kernel for this dtype alone. For others it loops over the groups.
BFLOAT16_WAY = "sort and _grouped_mm in bfloat16"
# 512 MiB of gathered weights at a width of 64.
_MOST_MATRICES = 2**16


class TorchBank:
    def __init__(self, torch: Any, work: Bank, x: Any, ids: Any, *weights: Any) -> None:
        self._torch, self._run, self._x, self._ids = torch, work.run, x, ids
        self._weights = [weight.mT for weight in weights]
        self._bfloat16 = x.bfloat16(), [weight.bfloat16() for weight in self._weights]
        self._networks = torch.arange(work.networks, device=x.device)
        self._rows = torch.arange(work.rows, device=x.device)
        # A radix sort takes a pass for each byte.
        self._key_dtype = torch.uint8 if work.networks <= 256 else torch.int32
        self._all_keys = self._networks.to(self._key_dtype)

    def ways(self) -> dict[str, Callable[[], Any]]:
        return {
            "sort and padded bmm": self._padded,
            "sort and _grouped_mm": lambda: self._grouped(self._x, self._weights),
            BFLOAT16_WAY: lambda: self._grouped(*self._bfloat16),
            "sort and a loop": self._looped,
            "gathered weights": self._gathered,
        }

    def _padded(self) -> Any:
        keys, order, ends = self._sort()
        counts = ends.diff(prepend=ends.new_zeros(1))
        starts, longest = ends - counts, -(-int(counts.max()) // 8) * 8
        # A short group is filled up with the rows that follow it.
        places = (starts[:, None] + self._rows[:longest]).clamp_(max=len(order) - 1)
        y = self._take(self._x, order[places.view(-1)]).view(len(ends), longest, -1)
        y = _layers(self._torch.bmm, y, self._weights)
        shifts = (self._networks * longest - starts).index_select(0, keys.int())
        return self._unsort(y.flatten(0, 1), order, shifts.add_(self._rows))

    def _grouped(self, x: Any, weights: list[Any]) -> Any:
        _, order, ends = self._sort()
        ends, multiply = ends.int(), self._torch._grouped_mm
        y = _layers(lambda a, b: multiply(a, b, ends), self._take(x, order), weights)
        return self._unsort(y, order, self._rows)

    def _looped(self) -> Any:
        torch, (_, order, ends) = self._torch, self._sort()
        groups = self._take(self._x, order).tensor_split(ends[:-1].tolist())
        networks = zip(groups, *self._weights, strict=True)
        y = torch.cat([_layers(torch.mm, rows, weights) for rows, *weights in networks])
        return self._unsort(y, order, self._rows)

    def _gathered(self) -> Any:
        """One matrix for each run. Unlike coopml, it is told how long the runs are."""
        torch, runs = self._torch, self._x.unflatten(0, (-1, self._run))
        parts = [
            _layers(torch.bmm, x, (weight.mT.index_select(0, ids).mT for weight in self._weights))
            for x, ids in zip(
                runs.split(_MOST_MATRICES),
                self._ids[:: self._run].split(_MOST_MATRICES),
                strict=True,
            )
        ]
        return (torch.cat(parts) if len(parts) > 1 else parts[0]).flatten(0, 1)

    def _sort(self) -> tuple[Any, Any, Any]:
        """The sorted ids, the rows in that order, and where each network's rows end."""
        keys, order = self._ids.to(self._key_dtype).sort()
        return keys, order, self._torch.searchsorted(keys, self._all_keys, right=True)

    def _unsort(self, y: Any, order: Any, places: Any) -> Any:
        """Row order[i] of the result is y[places[i]]. Gathering rows is faster than scattering."""
        return self._take(y, self._torch.empty_like(order).scatter_(0, order, places))

    def _take(self, x: Any, rows: Any) -> Any:
        # As wider elements, a row takes fewer threads.
        return x.view(self._torch.int64).index_select(0, rows).view(x.dtype)


def _layers(multiply: Any, x: Any, weights: Any) -> Any:
    for weight in weights:
        x = multiply(x, weight).relu_()
    return x
