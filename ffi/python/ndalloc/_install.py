"""Switching the whole process to ndalloc, and back."""

from ndalloc import _children, _imports, _native, _numba

_installed = False


def install(*, children: bool = False) -> None:
    """Use ndalloc for the arrays that NumPy and Numba make from now on, on every thread.

    With `children`, so do the Python processes started from now on. Older arrays stay valid, and
    functions that Numba has already compiled keep its allocator. Calling it again is harmless.
    """
    if children:
        _children.include()
    _native.install()
    _begin()


def uninstall() -> None:
    """Leave new arrays to NumPy and Numba again, and undo `children`. Live ones stay valid."""
    global _installed
    _imports.cancel()
    _children.exclude()
    _native.uninstall()
    _native.serve_numba(False)
    _installed = False


def install_on_import() -> None:
    """Do as `install()` would, but leave it to the program to import NumPy."""
    _imports.when_imported("numpy", _install_or_warn)
    _begin()


def is_installed() -> bool:
    return _installed


def _begin() -> None:
    global _installed
    _installed = True
    _native.serve_numba(True)
    _imports.when_imported("numba", _numba.link)


def _install_or_warn() -> None:
    # The program asked for NumPy, and must get it.
    try:
        _native.install()
    except (ImportError, RuntimeError) as error:
        import warnings

        warnings.warn(f"ndalloc is not in use: {error}", RuntimeWarning, stacklevel=1)
