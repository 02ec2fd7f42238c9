"""What `ndalloc_startup.start` and `ndalloc_startup.pth` run when Python starts.

It stands outside the package, so that a process that has not asked for ndalloc does not load it.
"""

import os
import sys


def start() -> None:
    vars(sys)["_ndalloc_startup"] = True
    is_asked = os.environ.get("NDALLOC_INSTALL") or "_ndalloc_profile" in os.environ
    if is_asked or "ndalloc_first" in sys._xoptions:
        try:
            __import__("ndalloc._startup")
        except ImportError as error:
            # A subinterpreter cannot load ndalloc, and runs without it.
            if "subinterpreter" not in str(error):
                raise
