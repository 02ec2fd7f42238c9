"""Builds the example. With ndalloc, pybind11 and setuptools installed:

pip install --no-build-isolation ffi/python/examples/pybind11
"""

import ndalloc
from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup

geometry = Pybind11Extension("geometry", ["geometry.cpp"], include_dirs=[ndalloc.get_include()])
setup(name="geometry", version="1.0", ext_modules=[geometry], install_requires=["ndalloc"])
