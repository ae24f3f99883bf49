"""The environment variables that steer the build. docs/install.md describes them."""

import os

from setuptools.errors import OptionError


def only_conda_forge() -> bool:
    return _choice("COOPML_BUILD_FROM", "auto", "conda-forge") == "conda-forge"


def warnings_are_errors() -> bool:
    return _choice("COOPML_BUILD_WERROR", "0", "1") == "1"


def sanitizers() -> bool:
    return _choice("COOPML_BUILD_SANITIZE", "0", "1") == "1"


def _choice(name: str, default: str, *others: str) -> str:
    value = os.environ.get(name) or default
    if value != default and value not in others:
        raise OptionError(f"{name} must be one of {', '.join([default, *others])}, not {value!r}")
    return value
