"""Writes api.md from the docstrings: python docs/make_api.py"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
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
HEAD = """# API reference

Every public name, with its docstring. A name that is not here, or that starts with an underscore,
may change in any release. `python docs/make_api.py` writes this page.
"""


class Entry(NamedTuple):
    module: str
    name: str
    signature: str  # Empty for what is not called.
    doc: str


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
                yield Entry(module.__name__, name, "", "")
            elif value.__name__ != name:
                yield Entry(module.__name__, name, "", f"The same as `{value.__name__}`.")
            else:
                yield Entry(module.__name__, name, _signature(value), inspect.getdoc(value) or "")
                if inspect.isclass(value):
                    yield from _members(module.__name__, value)


def _members(module: str, cls: type) -> Iterator[Entry]:
    ours = [base for base in cls.__mro__ if base.__module__.startswith("coopml")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    if Module in ours[1:]:
        names -= OF_EVERY_MODULE
    for name in sorted(name for name in names if name[0] != "_" or name == "__call__"):
        member = getattr(cls, name, None)  # None for an attribute of each instance.
        described = callable(member) or inspect.isdatadescriptor(member)
        # A field of a named tuple, and any `__call__`, get a docstring that says nothing.
        doc = inspect.getdoc(member) or ""
        if not described or doc.startswith(("Alias for field", "Call self as")):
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


def page() -> str:
    parts, module = [HEAD], ""
    for entry in entries():
        if entry.module != module:
            module = entry.module
            parts.append(f"## {module}\n")
        depth = "  " * ("." in entry.name)
        doc = "".join(f"\n{depth}  {line}".rstrip(" ") for line in entry.doc.splitlines())
        parts.append(f"{depth}- **`{entry.name}{entry.signature}`**{doc}\n")
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
