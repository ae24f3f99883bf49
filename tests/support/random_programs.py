"""Seeded random programs, rich in what a fuser can get wrong.

Most results are temporaries that are not returned. They are read through views and by several
readers, and their operands are overwritten before they are read.
"""

import math
import random
from dataclasses import replace

import numpy as np

from programs import InexactError, Program, execute, with_numpy

_LENGTHS = (1, 2, 3, 4, 4, 5, 7, 8, 8, 12, 16, 33)
_INPUT_DTYPES = ("float32",) * 10 + ("int32", "int32", "float16", "float16", "int8", "uint8")
_UNARY = ("-{}", "abs({})", "xp.square({})", "xp.sign({})", "{}.copy()", "{} % 5", "{} // 2")
_SCALAR = ("{} + {}", "{} * {}", "{1} - {0}", "xp.maximum({}, {})", "{} > {}", "{} != {}")
_BINARY = ("{} + {}", "{} - {}", "{} * {}") * 2 + ("xp.minimum({}, {})", "{} < {}")
_UPDATES = ("{} += {}", "{} -= {}", "{} *= {}", "{}[...] = {}", "{}[...] = {}")


class _UnfitError(Exception):
    """The arrays so far do not allow this step."""


def random_program(seed, features, longest=None, jit=True):
    """A program for a device with these features. With `longest`, one axis has up to that length.

    Only programs that are not for `jit` have shapes that depend on values.
    """
    return Writer(seed, features, longest, jit).program()


class Writer:
    """Adds steps at random, and takes back those that NumPy refuses or that leave inexact values.

    `scope` has the arrays so far, for their shapes and dtypes.
    """

    def __init__(self, seed, features, longest, jit):
        self.rng = rng = random.Random(seed)
        self.jit = jit
        self.lacking = {"float64", "int64"} - set(features)
        self.lacking |= {"uint64"} if "int64" in self.lacking else set()
        self.lines, self.kept_steps, self.unsized = [], [], []
        # The array whose memory each name views, those that are certain to be in C order, and
        # those that may or may not share memory with another, so that nothing may write them.
        self.bases, self.in_c_order, self.frozen, self.unsure = {}, set(), set(), set()

        m, n = rng.choices(_LENGTHS, k=2)
        if longest:
            n = rng.choice(
                [longest, rng.randint(1, longest), 2 ** rng.randint(0, longest.bit_length() - 1)]
            )
        elif rng.random() < 0.4:
            n = m
        self.most_elements = 8 * max(m * n, 256)
        shapes = [(m, n)] * 4 + [(n, m), (n,), (m, 1), (rng.choice(_LENGTHS[:6]), m, n), ()]
        usual = rng.choice(_INPUT_DTYPES)

        def layout(shape):
            dtype = usual if rng.random() < 0.8 else rng.choice(_INPUT_DTYPES)
            step = [rng.choice([1, 1, -1, 2])] if 0 < len(shape) < 3 and rng.random() < 0.2 else []
            return dtype, shape, *step

        arguments = {f"a{i}": layout(rng.choice(shapes)) for i in range(rng.randint(1, 3))}
        arguments["a0"] = layout((m, n))
        captured = {f"c{i}": layout(rng.choice(shapes)) for i in range(rng.randint(0, 2))}
        inputs = arguments | captured
        twins = [(a, b) for a in arguments for b in inputs if a != b and inputs[a] == inputs[b]]
        self.empty = Program(arguments, captured, "", (), rng.choice([*twins, ()]), seed)
        self.scope = {name: np.ones(shape, dtype) for name, (dtype, shape, *_) in inputs.items()}
        self.bases = {name: name for name in inputs}
        self.in_c_order = {name for name in inputs if len(inputs[name]) == 2}

    def program(self):
        length = self.rng.randint(10, 26)
        while len(self.lines) < length:
            (step,) = self.rng.choices(list(STEPS), STEPS.values())
            before = list(self.lines), dict(self.scope), list(self.unsized)
            try:
                step(self)
                with_numpy(replace(self.empty, body="\n".join(self.lines)))
                self.kept_steps.append(step)
            except (_UnfitError, InexactError, TypeError, ValueError, OverflowError):
                self.lines, self.scope, self.unsized = before
        body = "\n".join(self.lines)
        returns = [
            name
            for name in self.scope
            if self.bases[name] not in self.unsure
            # A result that nothing reads would test nothing unless it is returned.
            and self.rng.random() < (0.9 if body.count(name) == 1 and name[0] == "t" else 0.12)
        ]
        return replace(self.empty, body=body, returns=(*returns, *self.unsized))

    # What the steps are made of.

    def do(self, line):
        execute(line, self.scope)
        self.lines.append(line)

    def new(self, expression, view_of=None):
        name = f"t{len(self.lines):02}"
        self.do(f"{name} = {expression}")
        array = self.scope[name]
        if array.dtype.name in self.lacking or array.size > self.most_elements:
            raise _UnfitError
        self.bases[name] = self.bases[view_of] if view_of else name
        for names in (self.in_c_order, self.frozen, self.unsure):
            names.discard(name)  # A step that was taken back may have had this name.
        return name

    def pick(self, fits=lambda array: True, among=None):
        """The name of an array, and more often of a recent one."""
        names = [name for name in among or self.scope if fits(self.scope[name])]
        if not names:
            raise _UnfitError
        return self.rng.choice(names[-2:] if self.rng.random() < 0.5 else names)

    def with_axes(self):
        return self.pick(lambda array: array.ndim and array.size)

    def target(self, near=None):
        """An array that may be written, from those that share memory with `near` if given."""
        names = [
            name
            for name, array in self.scope.items()
            if array.flags.writeable
            and self.bases[name] not in self.frozen
            and self.bases[name] == self.bases[near or name]
        ]
        if not names:
            raise _UnfitError
        return self.pick(among=names)

    def operand(self, shape, near=None):
        """An array that broadcasts to `shape`, cut and turned from another where needed."""
        rng = self.rng
        for _ in range(8):
            name = near or self.pick()
            have = self.scope[name].shape
            turn = len(have) > 1 and rng.random() < 0.3
            if turn:
                have = have[::-1]
            wanted = ((0,) * len(have) + shape)[len(shape) :]
            if all(h == 1 or h >= w for h, w in zip(have, wanted, strict=True)) and all(have):
                break
        else:
            raise _UnfitError
        if turn:
            name = self.new(f"{name}.T", name)
        items = [self.window(h, min(h, w)) for h, w in zip(have, wanted, strict=True)]
        if set(items) <= {":"}:
            return name
        return self.new(f"{name}[{', '.join(items)}{rng.choice(['', ', ...'])}]", name)

    def window(self, length, count):
        """A slice of `count` of `length` places, or for no count, one place."""
        rng = self.rng
        if count == 0:
            return str(rng.randrange(-length, length))
        if count == length:
            return "::-1" if rng.random() < 0.15 else ":"
        step = rng.choice([s for s in (1, 1, 2, 3) if (count - 1) * s < length])
        first = rng.randrange(length - (count - 1) * step)
        last = first + (count - 1) * step
        if rng.random() < 0.25:
            return f"{last}:{first - 1 if first else ''}:{-step}"
        return f"{first}:{last + 1}" + (f":{step}" if step > 1 else "")

    def value_for(self, target, shape, near=None):
        """A scalar or an array to store in `shape` places of `target`."""
        if not near and self.rng.random() < 0.25:
            return self.scalar()
        name = self.operand(shape, near)
        narrow = self.scope[target].dtype.name in ("int8", "int16", "uint8", "uint64")
        if narrow and self.scope[name].dtype.kind == "f":
            raise _UnfitError  # Out of range, that cast has no one answer.
        return name

    def scalar(self):
        return self.rng.choice(["2", "3", "1", "0", "-1", "-2", "2.0"])

    def axis(self, name):
        ndim = self.scope[name].ndim
        return -1 if self.rng.random() < 0.5 else self.rng.randrange(ndim)

    def positions(self, length):
        """A vector of places on an axis, some of them repeated: a list, or computed."""
        rng = self.rng
        if rng.random() < 0.4:
            return str([rng.randrange(-length, length) for _ in range(rng.randint(1, 5))])
        source = self.operand((rng.randint(2, 5),))
        flat = self.new(f"xp.astype({source}, xp.int32).reshape(-1)")
        return self.new(f"{flat} % {length} - {rng.choice([0, length])}")

    def array_index(self, name):
        axis = self.rng.randrange(self.scope[name].ndim)
        return ", ".join([":"] * axis + [self.positions(self.scope[name].shape[axis])])

    def mask(self, name):
        shape = self.scope[name].shape
        shape = shape[: self.rng.randint(1, len(shape))]
        mask = self.new(f"{self.operand(shape)} > {self.rng.randint(-1, 1)}")
        return mask if self.scope[mask].shape == shape else self.broadcast(mask, shape)

    def broadcast(self, name, shape):
        return self.new(f"xp.broadcast_to({name}, {shape})", name)

    # The steps.

    def view(self, name=None):
        rng, name = self.rng, name or self.pick()
        shape = self.scope[name].shape
        kind = rng.choice(["slice"] * 3 + ["flip", "turn", "turn", "new axis", "repeat", "split"])
        if kind == "new axis" or not shape or not all(shape):
            return self.new(f"{name}[{':, ' * rng.randint(0, len(shape))}None]", name)
        if kind == "slice":
            counts = (rng.choice([n, n, n - 1, (n + 1) // 2, rng.randint(0, n)]) for n in shape)
            items = ["1:1" if rng.random() < 0.01 else w for w in map(self.window, shape, counts)]
            return self.new(f"{name}[{', '.join(items)}, ...]", name)
        if kind == "flip":
            return self.new(f"xp.flip({name}, axis={self.axis(name)})", name)
        if kind == "turn":
            axes = tuple(rng.sample(range(len(shape)), len(shape)))
            return self.new(f"{name}.T" if len(axes) < 3 else f"{name}.transpose({axes})", name)
        if kind == "repeat":
            return self.broadcast(name, (2, *(3 if n == 1 else n for n in shape)))
        i = rng.randrange(len(shape))
        part = rng.choice([d for d in range(1, 9) if shape[i] % d == 0])
        return self.new(f"{name}.reshape({(*shape[:i], part, -1, *shape[i + 1 :])})", name)

    def reshape(self):
        name = self.with_axes()
        old = self.scope[name]
        shape = self.rng.choice([(-1,), old.shape[::-1], (-1, old.shape[-1]), (len(old), -1)])
        result = self.new(f"{name}.reshape({shape})")
        if self.bases[name] not in self.in_c_order:
            # Whether this is a view depends on an order in memory that no library promises.
            self.frozen |= {result, self.bases[name]}
            self.unsure.add(result)
        elif np.may_share_memory(self.scope[result], old):
            self.bases[result] = self.bases[name]
        else:
            self.in_c_order.add(result)
        return result

    def elementwise(self, name=None):
        rng, name = self.rng, name or self.pick()
        shape, chance = self.scope[name].shape, rng.random()
        if chance < 0.2:
            return self.new(rng.choice(_UNARY).format(name))
        if chance < 0.45:
            return self.new(rng.choice(_SCALAR).format(name, self.scalar()))
        if chance < 0.55:
            condition = self.new(f"{self.operand(shape)} > 0")
            other = self.value_for(name, shape)
            if other.startswith("-") and self.scope[name].dtype.kind == "u":
                raise _UnfitError  # NumPy's where wraps it, and coopml's raises.
            return self.new(f"xp.where({condition}, {name}, {other})")
        pair = rng.sample([name, self.operand(shape)], 2)
        return self.new(rng.choice(_BINARY).format(*pair))

    def chain(self, name=None):
        for _ in range(self.rng.randint(1, 3)):
            name = self.elementwise(name)
            if self.rng.random() < 0.25:
                name = self.view(name)
        return name

    def outer(self):
        return self.new(f"{self.with_axes()}[..., None] * {self.with_axes()}")

    def cast(self):
        name = self.pick()
        dtypes = ["float32", "float32", "float16", "int32", "bool", "float64", "int64"]
        if self.scope[name].dtype.kind != "f":
            dtypes += ["int8", "uint8", "int16"]
        elif self.rng.random() < 0.3:
            # Large enough that float16 has to round, also in the middle of a fused chain.
            name = self.new(f"xp.astype({name} * 1001, xp.float16)")
        return self.new(f"xp.astype({name}, xp.{self.rng.choice(dtypes)})")

    def create(self):
        like = self.scope[self.pick()]
        shape, dtype = like.shape, f"dtype=xp.{like.dtype}"
        name = self.new(
            self.rng.choice(
                [
                    f"xp.zeros({shape}, {dtype})",
                    f"xp.full({shape}, 2, {dtype})",
                    f"xp.arange({math.prod(shape[-1:])}, dtype=xp.int32)",
                    f"{self.pick()}.copy()",
                ]
            )
        )
        self.in_c_order.add(name)
        written = self.update(self.view(name))
        if self.rng.random() < 0.6:
            self.elementwise(self.view(written))

    def update(self, near=None, source=None):
        rng, target = self.rng, self.target(near)
        if rng.random() < 0.5:
            target = self.target(self.view(target))
        if not source and rng.random() < 0.3:
            source = self.pick(among=[n for n in self.scope if self.bases[n] == self.bases[target]])
        shape = self.scope[target].shape
        value = self.value_for(target, shape, source)
        if value == target and rng.random() < 0.8:
            value = self.new(f"xp.flip({target}[None])[0, ...]", target)
        if rng.random() < 0.15:
            self.do(f"{target} = xp.add({self.operand(shape)}, {value}, out={target})")
        else:
            self.do(rng.choice(_UPDATES).format(target, value))
        return target

    def write_back(self):
        """A result goes into the memory that it was computed from, as in a stencil."""
        name = self.target()
        self.update(name, self.chain(self.view(name)))

    def write_before_reader(self):
        name = self.target()
        result = self.rng.choice([self.elementwise, self.chain, self.reduce])(name)
        self.update(self.rng.choice([name, name, result]))
        self.elementwise(result)

    def overwrite(self):
        """A store that a later one hides, wholly or in part, with or without a reader between."""
        rng, name = self.rng, self.target()
        places = [name, self.target(self.view(name)), self.target(self.view(name))]
        for last in (False, True):
            target = rng.choice(places)
            self.do(f"{target}[...] = {self.value_for(target, self.scope[target].shape)}")
            if last or rng.random() < 0.5:
                self.elementwise(rng.choice(places))

    def two_readers(self):
        name = self.elementwise()
        self.rng.choice([self.reduce, self.elementwise])(name)
        self.elementwise(self.view(name))

    def reduce(self, name=None, axis=None, keepdims=None):
        rng, name = self.rng, name or self.with_axes()
        array = self.scope[name]
        function = rng.choice(["sum"] * 4 + ["max", "max", "min", "mean", "argmax", "any"])
        if axis is None and array.ndim and rng.random() < 0.85:
            several = array.ndim > 2 and function != "argmax" and rng.random() < 0.4
            axis = tuple(rng.sample(range(array.ndim), 2)) if several else self.axis(name)
        options = f"axis={axis}, keepdims={keepdims or rng.random() < 0.4}"
        if function == "sum" and array.dtype.kind != "f" and rng.random() < 0.7:
            options += ", dtype=xp.int32"
        if function != "mean":
            return self.new(f"xp.{function}({name}, {options})")
        if array.dtype != np.float32 or not array.size:
            raise _UnfitError
        count = array.size // array.max(axis).size
        return self.new(f"xp.round(xp.mean({name}, {options}) * {count})")

    def normalise(self):
        """Reductions that feed back into their operand, as in a softmax or a layer norm."""
        rng, name = self.rng, self.with_axes()
        axis = self.axis(name)
        for _ in range(rng.randint(1, 2)):
            if rng.random() < 0.6:
                name = self.elementwise(name)
            if rng.random() < 0.3:
                axis = rng.randrange(self.scope[name].ndim)
            # Without keepdims, a square operand takes the result along its other axis.
            total = self.reduce(name, axis, keepdims=rng.random() < 0.8)
            if rng.random() < 0.4:
                total = self.elementwise(total)
            if rng.random() < 0.15 and self.scope[total].ndim:
                total = self.new(f"xp.flip({total})", total)
            if rng.random() < 0.15:
                self.update(name)
            if rng.random() < 0.2 and self.bases[name] not in self.frozen:
                self.do(f"{name} -= {total}")
            else:
                name = self.new(rng.choice(_BINARY).format(name, total))
        if rng.random() < 0.4:
            self.reduce(name)

    def scan(self):
        name = self.with_axes()
        dtype = "" if self.scope[name].dtype.kind == "f" else ", dtype=xp.int32"
        self.new(f"xp.cumulative_sum({name}, axis={self.axis(name)}{dtype})")

    def sort(self):
        name, function = self.with_axes(), self.rng.choice(["sort", "argsort"])
        self.new(f"xp.{function}({name}, axis={self.axis(name)}, stable=True)")

    def concatenate(self):
        name = self.with_axes()
        shape = self.scope[name].shape
        other = self.broadcast(self.operand(shape), shape)
        self.new(f"xp.concat([{name}, {other}], axis={self.axis(name)})")

    def matmul(self):
        rng, a = self.rng, self.with_axes()
        inner = self.scope[a].shape[-1]
        b = self.pick(lambda array: array.ndim < 3 and inner in array.shape)
        if self.scope[b].shape[0] != inner:
            b = self.new(f"{b}.T", b)
        product = self.new(f"xp.matmul({a}, {b})")
        if rng.random() < 0.25:
            self.update(rng.choice([a, b, product]))
        result = self.chain(product)
        if rng.random() < 0.25:
            self.update(rng.choice([a, b]), result)

    def gather(self):
        name = self.with_axes()
        self.new(f"{name}[{self.array_index(name)}]")

    def scatter(self):
        target = self.target(self.with_axes())
        place = f"{target}[{self.array_index(target)}]"
        value = self.value_for(target, eval(place, {}, self.scope).shape)
        self.do(f"{place} {self.rng.choice(['=', '=', '+='])} {value}")

    def write_masked(self):
        target = self.target(self.with_axes())
        self.do(f"{target}[{self.mask(target)}] = {self.scalar()}")

    def read_masked(self):
        if self.jit:
            raise _UnfitError
        name = self.with_axes()
        mask = self.mask(name)
        selected = self.new(f"{name}[{mask}]")
        if self.rng.random() < 0.5 and self.bases[name] not in self.frozen:
            self.do(f"{name}[{mask}] = {selected}[::-1] * 2")
        # Its length changes from call to call, so later steps cannot use it.
        del self.scope[selected]
        self.unsized.append(selected)

    def forget(self):
        """Frees memory for reuse, or leaves a view as the only way to it."""
        name = self.rng.choice(list(self.scope))
        if name[0] != "t":
            raise _UnfitError
        self.do(f"del {name}")


STEPS = {
    Writer.view: 6,
    Writer.reshape: 4,
    Writer.chain: 8,
    Writer.outer: 1,
    Writer.cast: 3,
    Writer.create: 4,
    Writer.update: 8,
    Writer.write_back: 5,
    Writer.write_before_reader: 6,
    Writer.overwrite: 4,
    Writer.two_readers: 3,
    Writer.reduce: 3,
    Writer.normalise: 7,
    Writer.scan: 1,
    Writer.sort: 1,
    Writer.concatenate: 2,
    Writer.matmul: 5,
    Writer.gather: 2,
    Writer.scatter: 3,
    Writer.write_masked: 2,
    Writer.read_masked: 2,
    Writer.forget: 2,
}
