"""The reference's pages, from the docstrings.

They come from the imported objects, since many names are made in C, added to a class later or
loaded on first use, and a tool that reads the source misses those.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from coopml.nn import Module

MODULES = [
    "",
    ".fft",
    ".nn",
    ".optim",
    ".random",
    ".linalg",
    ".storage",
    ".graphics",
    ".onnx",
    ".llm",
    ".torch",
    ".dask",
]
# Users get these from functions, so their constructors are no promise.
NOT_CONSTRUCTED = {
    "Array",
    "BankGradients",
    "Device",
    "Gradients",
    "Model",
    "NeuralTexture",
    "QuantizedLinear",
    "coopml.nn.Encoding",
    "coopml.torch.Module",
    "coopml.torch.Wrapped",
}
OF_EVERY_MODULE = {"eval", "forward", "parameters", "to_device", "train", "training"}
# These are neither functions nor classes, so they have no docstring of their own.
OBJECTS = {
    "c_": "`c_[a, b]` joins arrays as columns, as `numpy.c_` does.",
    "lib": "Holds `lib.stride_tricks.sliding_window_view`, where NumPy has it.",
    "mgrid": "`mgrid[0:2, 0:3]` gives the coordinates of a grid, as `numpy.mgrid` does.",
    "ogrid": "Like `mgrid`, but gives one array for each axis, and these broadcast to the grid.",
    "r_": "`r_[a, 0:3]` joins arrays and ranges along the first axis, as `numpy.r_` does.",
    "Description": "The type of the dict that describes a stored object, and is saved as JSON.",
    "Tensors": "The type of the dict that holds a stored object's NumPy arrays by name.",
}


class Entry(NamedTuple):
    module: str
    name: str
    signature: str  # Empty for what is not called.
    doc: str | None  # None for a field, which its class describes.


class _Text(str):
    __repr__ = str.__str__


def entries() -> Iterator[Entry]:
    for suffix in MODULES:
        module = importlib.import_module(f"coopml{suffix}")
        for name in sorted({*module.__all__, *([] if suffix else ["bfloat16"])}, key=str.swapcase):
            value = getattr(module, name)
            if inspect.ismodule(value):
                continue
            if not callable(value) or not value.__module__.startswith("coopml"):
                yield Entry(module.__name__, name, "", OBJECTS.get(name) or _borrowed(name, value))
            elif value.__name__ != name:
                yield Entry(module.__name__, name, "", f"The same as `{value.__name__}`.")
            else:
                yield Entry(module.__name__, name, _signature(value), inspect.getdoc(value) or "")
                if inspect.isclass(value):
                    yield from _members(module.__name__, value)


def _borrowed(name: str, value: object) -> str:
    for home in ("numpy", "numpy.linalg", "ml_dtypes"):
        if getattr(importlib.import_module(home), name, NotImplemented) is value:
            return f"The same as `{home}.{name}`."
    return ""


def _members(module: str, cls: type) -> Iterator[Entry]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("coopml")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if Module in ours[1:]:
        names -= OF_EVERY_MODULE
    for name in sorted(name for name in names if name[0] != "_" or name == "__call__"):
        member = getattr(cls, name, None)  # None for an attribute of each instance.
        described = callable(member) or inspect.isdatadescriptor(member)
        # Python gives a named tuple's field, and any `__call__`, a docstring that says nothing.
        doc = inspect.getdoc(member) or ""
        if not described or doc.startswith("Alias for field"):
            yield Entry(module, f"{cls.__name__}.{name}", "", None)
            continue
        if doc.startswith("Call self as"):
            doc = ""
        # Array's methods take what the installed NumPy's functions take.
        signature = "(...)" if "arguments of `numpy." in doc else _signature(member)
        yield Entry(module, f"{cls.__name__}.{name}", signature, doc)


def _signature(value: Any) -> str:
    """Without annotations, which name private aliases."""
    if not callable(value):
        return ""
    if {value.__name__, f"{getattr(value, '__module__', '')}.{value.__name__}"} & NOT_CONSTRUCTED:
        return ""
    if inspect.isclass(value) and issubclass(value, Exception):
        return ""
    parameters = [
        each.replace(annotation=each.empty, default=_plain(each.default))
        for each in inspect.signature(value).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def _plain(default: object) -> object:
    is_dtype = inspect.isclass(default) and issubclass(default, np.generic)
    return _Text(np.dtype(default).name) if is_dtype else default


def pages() -> dict[str, str]:
    """The Markdown of each module, in which a name's anchor is its full name."""
    parts: dict[str, list[str]] = {}
    for module, name, signature, doc in entries():
        if module not in parts:
            about = inspect.getdoc(importlib.import_module(module)) or ""
            parts[module] = [f"# {module}", _markdown(about)]
        level = "###" if "." in name else "##"
        anchor = f"{module}.{name}".replace("__", r"\_\_")  # Or `__call__` would be bold.
        parts[module].append(f"{level} `{name}` {{#{anchor}}}")
        if signature:
            parts[module].append(f"```python\n{name}{signature}\n```")
        parts[module].append("An attribute." if doc is None else _markdown(doc))
    return {module: "\n\n".join(page) for module, page in parts.items()}


def _markdown(doc: str) -> str:
    """Outside backticks and indented examples, a docstring is plain text, as in `x * y < z`."""
    escaped = {"*": r"\*", "[": r"\[", "<": "&lt;"}
    return re.sub(r"`[^`]*`|\n {4}.*|[*[<]", lambda found: escaped.get(found[0], found[0]), doc)
