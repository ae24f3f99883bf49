"""Device arrays with awkward strides, and seeded random shapes and indices."""

import numpy as np

import coopml as cm
from reference import is_float


def embed(values, before=0, after=0, steps=1, order=None):
    """A device view of `values` inside a larger array, which holds NaN or 1 everywhere else.

    Each axis has a margin `before` and `after` it, and a step. `order` lists the axes from the
    slowest in memory to the fastest.
    """
    order = list(range(values.ndim) if order is None else order)
    margins = (np.broadcast_to(each, values.ndim).tolist() for each in (before, after, steps))
    shape, window, stride = [], [], []
    for length, start, extra, step in zip(values.shape, *margins, strict=True):
        shape.append(start + length * abs(step) + extra)
        window.append(slice(start, start + length * abs(step)))
        stride.append(slice(None, None, step))
    store = np.full(
        [shape[i] for i in order], np.nan if is_float(values.dtype) else 1, values.dtype
    )
    back = np.argsort(order).tolist()
    store.transpose(back)[*window, ...][*stride, ...] = values
    return cm.asarray(store).transpose(back)[*window, ...][*stride, ...]


def scatter(values, rng):
    """`embed` with random margins, steps and order."""
    before, after = rng.integers(0, 3, (2, values.ndim))
    steps = rng.choice([1, 1, 1, -1, 2, -3], values.ndim)
    return embed(values, before, after, steps, rng.permutation(values.ndim))


def random_shape(rng, ndim, lengths=(1, 2, 3, 5, 8, 13)):
    return tuple(rng.choice(lengths, ndim).tolist())


def broadcastable(shape, rng):
    """A random shape that broadcasts to `shape`."""
    dropped = rng.integers(len(shape) + 1) if rng.random() < 0.3 else 0
    return tuple(1 if rng.random() < 0.3 else length for length in shape[dropped:])


def random_index(shape, rng):
    """A basic index with integers, slices (some reaching past the ends), new axes and dots."""
    items = [_random_item(length, rng) for length in shape]
    start, stop = sorted(rng.integers(len(items) + 1, size=2))
    if rng.random() < 0.3:
        items[start:stop] = [...]
    elif rng.random() < 0.3:
        del items[stop:]
    if rng.random() < 0.3:
        items.insert(rng.integers(len(items) + 1), None)
    return tuple(items)


def _random_item(length, rng):
    if length and rng.random() < 0.2:
        return int(rng.integers(-length, length))
    start, stop = (
        int(rng.integers(-length - 2, length + 3)) if rng.random() < 0.3 else None for _ in range(2)
    )
    return slice(start, stop, int(rng.choice([1, 1, -1, 2, -2, 3])))
