import ndalloc
import pytest
from support import HAS_GLIBC

# These preload the malloc library, read the kernel's files, or build with GCC's options.
if not HAS_GLIBC:
    collect_ignore = [
        "test_extensions.py",
        "test_footprint.py",
        "test_preloaded.py",
        "test_rust_extension.py",
    ]


@pytest.fixture
def installed():
    ndalloc.install()
    yield
    ndalloc.uninstall()
