"""Where an extension module's build finds the headers."""

import os


def get_include() -> str:
    """Return the directory that holds `ndalloc_python.h`."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
