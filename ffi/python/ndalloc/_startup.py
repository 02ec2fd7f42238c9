"""Acts on NDALLOC_INSTALL. `_ndalloc_startup.py` imports this before the program begins."""

import os
import sys

from ndalloc import _children, _names

if _value := os.environ.get(_children.VARIABLE):
    try:
        _children.obey(_value)
    except ValueError as _error:
        print(
            f"ndalloc: ignoring {_children.VARIABLE}={_value!r}: {_names.SWITCHES}, "
            f"or names of libraries: {_error}",
            file=sys.stderr,
        )

# From `Program.command`. Unlike a variable, an option is not passed on to child processes.
if _call := sys._xoptions.pop("ndalloc_first", None):
    import json
    from importlib import import_module

    _module, _function, _arguments = json.loads(_call)
    getattr(import_module(_module), _function)(*_arguments)
elif _parent := os.environ.get("_ndalloc_profile"):  # noqa: SIM112
    if _parent.startswith("exec "):
        from ndalloc._profile import whole

        whole.resume(_parent)
    else:
        from ndalloc._profile import process

        process.join(_parent)
