"""Declares the C extension. Metadata is in pyproject.toml, the build in csrc/build_support/."""

import sys
from pathlib import Path

from setuptools import setup

sys.path.insert(0, str(Path(__file__).parent / "csrc"))

from build_support.extension import BuildCore, core_extension

setup(
    ext_modules=[core_extension()],
    cmdclass={"build_ext": BuildCore},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
