"""What every layer, network and model is: a function with parameters."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from ... import _core
from ..._array._dtypes import is_float
from ..._core import Array, Device
from ..._files._storage import Contents, Description, Reader, Storable, Tensors, describe, fields
from ..._runtime._devices import DeviceLike, get_device, optional_device
from ..._transforms._cotangents import Place
from ..._transforms._jit import on_device
from ..._transforms._tape import parameter_buffers
from ._attributes import describe_value, restore_value

# The private attributes in which the layers here hold Modules.
_OWN_NAMES = {"_encoding": "encoding", "_modules": "modules", "_parts": "parts"}


class Variable(NamedTuple):
    """One stored array of parameters. A network keeps all of its own in one."""

    holder: object
    key: Hashable  # the same for tied ones
    size: int
    # The one true copy, on this device or its own. The flag says that it is about to be written.
    on: Callable[[Device | None, bool], Array]
    # Given its dotted name and an array of its shape, the parameters in that by their names.
    parts: Callable[[str, Array], dict[str, Array]] = lambda name, values: {name: values}
    has_master: bool = False  # It is not float32, so an optimiser keeps a copy that is.
    is_sparse: bool = False  # Only entries with a gradient are updated.

    @classmethod
    def of(cls, x: Array) -> Self:
        place = Place.of(x)
        key = place.buffer, place.extent, place.size
        return cls(x, key, x.size, lambda *_: x, has_master=x.dtype != np.float32)


class Module(Storable):
    """The base of all layers, and of your own models, which define `forward`.

    A model's parameters are those of the Modules among its attributes, and its attributes that are
    float Arrays, unless their names start with an underscore. Both may sit in tuples, lists and
    dicts. Its files load wherever its class has been defined.
    """

    training = True
    _device: Device | None = None

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        if cls.__coopml_describe__ is Module.__coopml_describe__:
            kind = kind or f"{cls.__module__}.{cls.__qualname__}"
        super().__init_subclass__(kind, **options)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes. NumPy arrays among its positional arguments arrive as Arrays."""
        if type(self).__call__ is Module.__call__:
            raise NotImplementedError(f"{type(self).__name__} defines no forward")
        return self(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`."""
        given = (on_device(x, self.device) if type(x) is np.ndarray else x for x in args)
        return self.forward(*given, **kwargs)

    @property
    def device(self) -> Device:
        """Where inputs that are not yet on a device run: that of its first part, or the default."""
        return self._device or next((x.device for _, x in self._children()), None) or get_device()

    @device.setter
    def device(self, device: DeviceLike) -> None:
        self._device = optional_device(device)

    def parameters(self) -> dict[str, Array]:
        """The weights themselves, by their dotted names. A tied one has only its first name."""
        result: dict[str, Array] = {}
        for name, variable in self._variables().items():
            if isinstance(variable.holder, Module):
                variable.holder._share()
            parameter_buffers.add(_core.locate(values := variable.on(None, False))[0])
            result |= variable.parts(name, values)
        return result

    def train(self, mode: bool = True) -> Self:
        """Sets `training`, here and in all its Modules. Only Dropout and your own code heed it."""
        modules: dict[int, Module] = {}
        due: list[Module | Array] = [self]
        while due:
            if isinstance(module := due.pop(), Module) and id(module) not in modules:
                modules[id(module)], module.training = module, bool(mode)
                due += (part for _, part in module._children())
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def to_device(self, device: DeviceLike, /) -> Self:
        """A copy on that device, as saving and loading would make it."""
        tensors = Contents()
        description = describe(self, tensors, "")
        copy = Reader(tensors, get_device(device)).restore(description, "")
        assert isinstance(copy, type(self))
        return copy

    def __repr__(self) -> str:
        lines = "".join(
            f"\n{name}={x!r}," if isinstance(x, Module) else f"\n{name}={x.dtype}{[*x.shape]},"
            for name, x in self._children()
        )
        return f"{type(self).__name__}(" + lines.replace("\n", "\n    ") + "\n" * bool(lines) + ")"

    def _repr_html_(self) -> str:
        from ..._interactive._html import html_summary

        def count(part: Module | Array) -> str:
            if isinstance(part, Array):
                return f"{part.size:,}"
            return f"{sum({each.key: each.size for _, each in part._all_variables()}.values()):,}"

        parts = [(name, type(part).__name__, count(part)) for name, part in self._children()]
        table = [("part", "type", "parameters"), *parts]
        facts = {"trainable parameters": count(self)}
        return html_summary(type(self).__name__, facts, table, text=repr(self))

    def __getstate__(self) -> dict[str, Any]:
        self._check_ties()
        # Devices belong to one process.
        return {**vars(self), "_device": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        copy = memo[id(self)] = type(self).__new__(type(self))
        copy.__setstate__({**deepcopy(self.__getstate__(), memo), "_device": self._device})
        return copy

    def _repr_of(self, *parts: object, **options: object) -> str:
        """The constructor's call, without the options that are None."""
        options["device"] = self._device and self._device._label
        named = (f"{name}={value!r}" for name, value in options.items() if value is not None)
        return f"{type(self).__name__}({', '.join([*map(str, parts), *named])})"

    def _children(self) -> Iterator[tuple[str, "Module | Array"]]:
        """The Modules and the parameters that it holds directly."""
        for name, value in vars(self).items():
            for path, x in _flattened(_OWN_NAMES.get(name, name), value):
                is_parameter = isinstance(x, Array) and is_float(x.dtype) and name[0] != "_"
                if is_parameter or isinstance(x, Module):
                    yield path, x

    def _own_variables(self) -> dict[str, Variable]:
        """The variables that it stores otherwise than as Arrays among its attributes."""
        return {}

    def _all_variables(self, above: tuple["Module", ...] = ()) -> Iterator[tuple[str, Variable]]:
        yield from self._own_variables().items()
        for name, part in self._children():
            if isinstance(part, Array):
                yield name, Variable.of(part)
            elif not any(part is each for each in (*above, self)):
                found = part._all_variables((*above, self))
                yield from ((f"{name}.{path}", variable) for path, variable in found)

    def _variables(self) -> dict[str, Variable]:
        firsts: dict[Hashable, tuple[str, Variable]] = {}
        for name, variable in self._all_variables():
            firsts.setdefault(variable.key, (name, variable))
        _check_distinct([*firsts.values()])
        return dict(firsts.values())

    def _share(self) -> None:
        """Notes that from now on, the user may write to its variables at any time."""

    def _check_ties(self) -> None:
        holders = {each.key: each.holder for each in self._variables().values()}
        for name, variable in self._all_variables():
            if holders[variable.key] is not variable.holder:
                raise TypeError(
                    f"cannot save or copy {name}: that would untie it from the parameter whose "
                    "memory it shares. Keep only that one, and use it in forward"
                )

    def __coopml_describe__(self, tensors: Tensors, prefix: str) -> Description:
        self._check_ties()
        own = {name: value for name, value in vars(self).items() if name != "_device"}
        return {"attributes": describe_value(own, tensors, prefix)}

    @classmethod
    def __coopml_restore__(cls, description: Description, reader: Reader, prefix: str) -> Self:
        self = cls.__new__(cls)
        attributes = restore_value(fields(description, attributes=dict)[0], reader, prefix)
        if not isinstance(attributes, dict) or not all(type(name) is str for name in attributes):
            raise ValueError("a Module's attributes must be a dict by name")
        vars(self).update(attributes, _device=reader.device)
        return self


def _check_distinct(variables: list[tuple[str, Variable]]) -> None:
    for name, variable in variables:
        x = variable.holder
        if type(x) is Array and (x._is_scalar or Place.of(x) != Place.of(x).without_repeats()):
            raise TypeError(
                f"the parameter {name} is a scalar or a broadcast view, which cannot be written. "
                "Keep coopml.asarray(x, copy=True) instead"
            )
    for name, count in Counter(name for name, _ in variables).most_common(1):
        if count > 1:
            raise TypeError(f"two parameters have the name {name!r}; rename one")
    places = [
        (Place.of(x.holder), name) for name, x in variables if type(x.holder) is Array and x.size
    ]
    places.sort(key=lambda each: (each[0].buffer, each[0].extent.start))
    for (a, first), (b, second) in pairwise(places):
        if a.buffer == b.buffer and b.extent.start in a.extent and (a.is_dense or b.is_dense):
            raise TypeError(
                f"the parameters {first} and {second} share some elements, which would be stepped "
                "twice. Keep the whole one, and slice it in forward"
            )


def _flattened(path: str, value: object) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, tuple | list | dict):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flattened(f"{path}.{key}", item)
