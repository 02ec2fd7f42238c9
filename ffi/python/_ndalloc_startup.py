"""What `ndalloc_startup.pth` imports when Python starts, if ndalloc is asked for."""

try:
    __import__("ndalloc._startup")
except ImportError as error:
    # A subinterpreter cannot load ndalloc, and runs without it.
    if "subinterpreter" not in str(error):
        raise
