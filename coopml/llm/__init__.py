"""Running language models. It needs an extra: `pip install "coopml[llm]"`."""

from importlib.util import find_spec as _find_spec

for _name in "gguf", "tokenizers", "huggingface_hub", "jinja2":
    if _find_spec(_name) is None:
        raise ModuleNotFoundError(
            f'coopml.llm needs the {_name} package: pip install "coopml[llm]"', name=_name
        )

from ._loading import load  # noqa: E402
from ._model import Model  # noqa: E402

__all__ = ["Model", "load"]

# Pickles and messages then name the public module, and survive a move of the private ones.
for _name in __all__:
    globals()[_name].__module__ = __name__
