"""`%load_ext ndalloc` and `ndalloc kernel install`, in real kernels."""

import json
import sysconfig
from contextlib import contextmanager

import pytest
from commands import NDALLOC, OWNED, outcome, output
from support import HAS_GLIBC

manager = pytest.importorskip("jupyter_client.manager")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for variable in "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR":
        monkeypatch.setenv(variable, str(tmp_path / variable))
    return tmp_path / "JUPYTER_DATA_DIR"


@contextmanager
def kernel(name):
    """Gives a function that runs a cell, and returns what it printed or the name of its error."""
    process, client = manager.start_new_kernel(kernel_name=name, startup_timeout=300)

    def run(cell):
        shown = []
        reply = client.execute_interactive(cell, output_hook=shown.append, timeout=300)["content"]
        printed = "".join(message["content"].get("text", "") for message in shown)
        return reply.get("ename") or printed.strip()

    try:
        yield run
    finally:
        client.stop_channels()
        process.shutdown_kernel(now=True)


def test_the_extension_installs_in_a_running_kernel():
    with kernel("python3") as run:
        assert run(OWNED) == "False"
        assert run("%load_ext ndalloc") == ""
        assert run(OWNED) == "True"
        cell = "%%ndalloc_profile\nimport asyncio\nawait asyncio.sleep(0)\nprint('awaited')"
        assert run(cell) == "awaited"
        assert run("%unload_ext ndalloc") == ""
        assert run(OWNED) == "False"


def test_our_kernel_starts_under_malloc_and_survives_its_limit(home):
    printed = output(NDALLOC, "kernel", "install", "--limit", "500 MB")
    assert str(home / "kernels/ndalloc") in printed
    with kernel("ndalloc") as run:
        assert run(OWNED) == "True"
        takes_objects_from_malloc = not sysconfig.get_config_var("Py_GIL_DISABLED")
        assert run("print(ndalloc.owns(b'x' * 10**6))") == str(takes_objects_from_malloc)
        assert run("numpy.ones(10**8)") == "MemoryError"
        assert run(OWNED) == "True"


def test_a_kernel_can_have_another_name_and_place(tmp_path):
    words = "--name", "Fast", "--display-name", 'a "b"', "--prefix", tmp_path / "a b"
    output(NDALLOC, "kernel", "install", *words)
    spec = json.loads((tmp_path / "a b/share/jupyter/kernels/fast/kernel.json").read_text())
    assert spec["display_name"] == 'a "b"' and ("--malloc" in spec["argv"]) == HAS_GLIBC


@pytest.mark.parametrize(
    ("words", "message"), [([], "required"), (["install", "--name", "a/b"], "kernel name")]
)
def test_a_mistake_is_explained(home, words, message):
    status, _, errors = outcome(NDALLOC, "kernel", *words)
    assert status == 2 and message in errors and "Traceback" not in errors
    assert not list(home.glob("kernels/*"))
