"""Acts on NDALLOC_INSTALL. `ndalloc_startup.pth` imports this before the program begins."""

import os
import sys
from importlib import import_module

from ndalloc._children import VARIABLE
from ndalloc._install import install_on_import

_value = os.environ[VARIABLE]
_word = _value.strip().lower()
if _word in ("1", "true", "yes", "on"):
    install_on_import()
elif _word not in ("", "0", "false", "no", "off"):
    print(
        f"ndalloc: ignoring {VARIABLE}={_value!r}: "
        "expected 1 or 0 (or on, off, true, false, yes, no)",
        file=sys.stderr,
    )

# From `Program.become`. Unlike a variable, an option is not passed on to child processes.
if _call := sys._xoptions.pop("ndalloc_first", None):
    _module, _function, _arguments = import_module("json").loads(_call)
    getattr(import_module(_module), _function)(*_arguments)
