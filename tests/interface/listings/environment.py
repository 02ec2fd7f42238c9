"""The variables that each shipped file reads, by the strings in it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import ndalloc

from listings import LIBRARIES


def lines(target: Path) -> Iterator[str]:
    for library in LIBRARIES:
        yield from variables(library, [target / "release" / library])
    package = Path(ndalloc.__file__).parent
    code = [*package.rglob("*.py"), *package.glob("_native*.so"), *package.parent.glob("*.pth")]
    yield from variables("the Python package", code)


def variables(reader: str, files: Iterable[Path]) -> Iterator[str]:
    for file in files:
        # A whole string, of C or of Python.
        for name in re.findall(rb'(NDALLOC_[A-Z0-9_]+)[\0"]', file.read_bytes()):
            yield f"{name.decode()} is read by {reader}"
