"""Switching the whole process to ndalloc, and back."""

from ndalloc import _native


def install() -> None:
    """Use ndalloc for the NumPy arrays made from now on, on every thread.

    Older arrays stay valid. Calling it again is harmless.
    """
    _native.install()


def uninstall() -> None:
    """Leave new arrays to NumPy's allocator again. Live ones stay valid."""
    _native.uninstall()
