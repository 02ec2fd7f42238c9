"""Switching the whole process to ndalloc, and back."""

from __future__ import annotations

from ndalloc import _children, _names, _serving, _small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def install(
    libraries: str | Iterable[str] | None = None,
    *,
    children: bool = False,
    small_arrays: bool = True,
) -> None:
    """Use ndalloc for what NumPy, Numba, PyTorch and Arrow allocate from now on, on every thread.

    They may be imported before or after. `libraries` names the only ones to serve, such as
    `["numpy", "torch"]`. `reach()` tells what was served.

    NumPy's calls on small arrays take short cuts, unless `small_arrays` is false or
    NDALLOC_SMALL_ARRAYS is 0.

    With `children`, the Python processes started from now on do the same. Older data stays valid,
    and functions that Numba has already compiled keep its allocator. A further call adds to this.
    """
    choice = _names.choose(libraries)
    if children:
        _children.check_possible()
    _small.wanted = small_arrays
    if "numpy" in choice:
        _small.install()
    _serving.begin(choice)
    if children:
        _children.include(_names.spell(_serving.chosen))


def uninstall() -> None:
    """Leave new data to each library's allocator, and undo `children`. Live data stays valid."""
    _children.exclude()
    _serving.end()


def is_installed() -> bool:
    """Tell whether `install()` or `ndalloc run` is in effect. `reach()` has the details."""
    return bool(_serving.chosen)


def load_ipython_extension(shell: object) -> None:
    """What IPython calls for `%load_ext ndalloc`. It installs, and adds `%%ndalloc_profile`."""
    from ndalloc import _magic

    install()
    _magic.register(shell)


def unload_ipython_extension(shell: object) -> None:
    """What IPython calls for `%unload_ext ndalloc`."""
    uninstall()
