import ndalloc
import pytest


@pytest.fixture
def installed():
    ndalloc.install()
    yield
    ndalloc.uninstall()
