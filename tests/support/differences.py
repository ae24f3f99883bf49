"""Derivatives against central differences in float64."""

import numpy as np

import coopml as cm

STEP = 1e-5


def assert_derivatives(function, *arrays, transform=lambda f: f):
    """The first and second derivatives of a random projection of `function(*arrays)`."""
    rng, numbers = np.random.default_rng(0), range(len(arrays))

    def projected(*xs):
        y = function(*xs)
        parts = y if isinstance(y, tuple | list) else [y]
        draw = np.random.default_rng(1).normal
        return sum((cm.square(p) * draw(size=p.shape)).sum() for p in parts if p.dtype.kind == "f")

    def along(scalar):
        """Checks the derivative of `scalar` in a random direction, and gives it as a function."""
        directions = [rng.normal(size=x.shape) for x in arrays]

        def derivative(*xs):
            grads = cm.grad(scalar, numbers)(*xs)
            assert [g.shape for g in grads] == [x.shape for x in xs]
            return sum((g * d).sum() for g, d in zip(grads, directions, strict=True))

        ahead, behind = (
            float(scalar(*(cm.asarray(x + h * d) for x, d in zip(arrays, directions, strict=True))))
            for h in (STEP, -STEP)
        )
        found = float(transform(derivative)(*map(cm.asarray, arrays)))
        # The difference is off by about STEP ** 2 of the third derivative.
        np.testing.assert_allclose(found, (ahead - behind) / (2 * STEP), rtol=2e-6, atol=2e-7)
        return derivative

    along(along(projected))
