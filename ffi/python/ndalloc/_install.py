"""Switching the whole process to ndalloc, and back."""

from ndalloc import _children, _imports, _native


def install(*, children: bool = False) -> None:
    """Use ndalloc for the NumPy arrays made from now on, on every thread.

    With `children`, so do the Python processes started from now on. Older arrays stay valid.
    Calling it again is harmless.
    """
    if children:
        _children.include()
    _native.install()


def uninstall() -> None:
    """Leave new arrays to NumPy's allocator again, and undo `children`. Live ones stay valid."""
    _imports.cancel()
    _children.exclude()
    _native.uninstall()


def install_on_import() -> None:
    """Do as `install()` would, but only when the program imports NumPy."""
    _imports.when_imported("numpy", _install_or_warn)


def _install_or_warn() -> None:
    # The program asked for NumPy, and must get it.
    try:
        _native.install()
    except (ImportError, RuntimeError) as error:
        import warnings

        warnings.warn(f"ndalloc is not in use: {error}", RuntimeWarning, stacklevel=1)
