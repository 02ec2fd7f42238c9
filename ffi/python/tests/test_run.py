"""`ndalloc run`."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import ndalloc
import pytest
from commands import NDALLOC, OWNED, PYTHON, RUN, WAIT_FOR_A_SIGNAL, outcome, output, write
from support import HAS_GLIBC, ROOT, not_on_windows, only_with_glibc

DESCRIBE = """
    import signal, sys
    print(sys.argv, sys.path, sys.flags, sys._xoptions, sys.warnoptions, sys.stdin.read())
    print(__name__, globals().get("__file__"), __package__, sorted(globals()))
    print([signal.getsignal(number) for number in sorted(signal.valid_signals())])
    print("numpy" in sys.modules, sys._getframe().f_back is None)
"""
ONE_ARRAY = "import numpy; numpy.empty(1000)"
AWKWARD_ARGUMENTS = ["--limit", "-m", "--", "", "a b", "--help", "--version", "é\udcff"]


@pytest.mark.parametrize(
    "program",
    [["app/__main__.py"], ["app"], ["-m", "app"], ["--", "app"], ["-c", "import app.__main__"]],
    ids=" ".join,
)
def test_the_program_sees_what_python_would_show_it(tmp_path, program):
    write(tmp_path / "app/__main__.py", DESCRIBE)
    words = [*program, *AWKWARD_ARGUMENTS]
    expected = output(*PYTHON, *words, cwd=tmp_path, stdin="typed")
    assert "typed" in expected
    assert output(*RUN, *words, cwd=tmp_path, stdin="typed") == expected


@pytest.mark.parametrize(
    "start", ["-O -X utf8 -m ndalloc", "-X utf8 -Om ndalloc", "-O -Xutf8 -mndalloc"]
)
def test_options_before_dash_m_reach_the_program(tmp_path, start):
    script = write(tmp_path / "script.py", DESCRIBE)
    expected = output(*PYTHON, "-O", "-X", "utf8", script, "x")
    assert output(*PYTHON, *start.split(), "run", script, "x") == expected


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(7)",
        "raise SystemExit('a message')",
        "def fail(): 1 / 0\nfail()",
        "not python at all",
        "import os; os.kill(os.getpid(), 9)",
        None,
    ],
)
def test_the_program_fails_as_under_python(tmp_path, source):
    script = write(tmp_path / "script.py", source) if source else tmp_path / "missing.py"
    expected = outcome(*PYTHON, script)
    assert expected[0] != 0
    assert outcome(*RUN, script) == expected


@not_on_windows
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_reach_the_program(number):
    source = f"import os; print(os.getpid(), flush=True)\n{WAIT_FOR_A_SIGNAL}"
    with subprocess.Popen(
        [*RUN, "-c", source],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell has its background jobs ignore SIGINT.
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as child:
        assert int(child.stdout.readline()) == child.pid
        child.send_signal(number)
        assert (b"KeyboardInterrupt" in child.stderr.read()) == (number == signal.SIGINT)
    assert child.returncode == -number


def test_arrays_are_ours():
    assert output(*PYTHON, "-c", OWNED) == "False"
    assert output(*RUN, "-c", OWNED) == "True"
    assert output(*RUN, "-c", OWNED, NDALLOC_INSTALL="0") == "True"


def test_python_and_its_commands_can_be_named_with_no_environment_activated(tmp_path):
    write(tmp_path / "test_it.py", f"def test_it(): {OWNED}")
    # A folder of that name is not a program.
    (tmp_path / "pytest").mkdir()
    options = {"cwd": tmp_path, "PATH": "/usr/bin:/bin"}
    assert "True" in output(*RUN, "pytest", "-qs", "-p", "no:cacheprovider", **options)
    for python in "python", "python.exe" if os.name == "nt" else "python3", *PYTHON:
        assert output(*RUN, python, "-O", "-c", f"assert 0; {OWNED}", **options) == "True"
    assert "<string>:1" in outcome(NDALLOC, "profile", "python", "-c", ONE_ARRAY, **options)[2]


def test_ipython_runs(tmp_path):
    pytest.importorskip("IPython")
    assert output(*RUN, "ipython", "-c", OWNED, IPYTHONDIR=str(tmp_path)).endswith("True")


@not_on_windows
def test_any_other_command_runs_as_it_would_and_passes_ndalloc_on():
    script = 'yes | head -1; "$0" -c "$1"'
    assert output(*RUN, "sh", "-c", script, *PYTHON, OWNED) == "y\nTrue"


def test_a_script_comes_before_a_command_of_its_name(tmp_path):
    write(tmp_path / "pytest", "#!/bin/sh\nprint('mine')").chmod(0o755)
    assert output(*RUN, "pytest", cwd=tmp_path) == "mine"


@not_on_windows
def test_a_command_of_a_python_without_ndalloc_is_refused(tmp_path):
    output(*PYTHON, "-m", "venv", "--without-pip", tmp_path)
    write(tmp_path / "bin/tool", f"#!{tmp_path}/bin/python\nprint(1)").chmod(0o755)
    for command in "tool", tmp_path / "bin/python":
        status, _, errors = outcome(*RUN, command, PATH=str(tmp_path / "bin"))
        assert status == 2 and f"{tmp_path}/bin/python, where ndalloc is not installed" in errors


def test_the_limit_holds_in_the_program_and_its_children():
    inner = "import numpy; numpy.ones(10**6); print('fits'); numpy.ones(10**7)"
    outer = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}]); {inner}"
    status, printed, errors = outcome(*RUN, "--limit", "50 mb", "-c", outer)
    assert (status, printed.split(), errors.count("Unable to allocate")) == (1, ["fits"] * 2, 2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "required"),
        (["run"], "name a script"),
        (["run", "-m"], "name a script"),
        (["run", "--limit", "lots", "x.py"], "2GiB"),
        (["run", "--limit", "", "x.py"], "2GiB"),
        (["run", "--lim", "1g", "x.py"], "unrecognized arguments: --lim"),
        (["run", "-u", "x.py"], "python [Python's] -m ndalloc run"),
        (["run", "--serve", "numpi", "x.py"], "it knows numpy"),
        (["run", "no-such-tool"], "no script or command named 'no-such-tool'"),
        (["profile", "cmd" if os.name == "nt" else "true"], "not a Python program"),
        (["compare", "--runs", "0", "x.py"], "from 1 to 1000"),
    ],
)
def test_a_mistake_is_explained(words, message):
    status, printed, errors = outcome(NDALLOC, *words)
    assert (status, printed) == (2, "")
    assert message in errors and "Traceback" not in errors


def test_it_refuses_where_the_start_up_file_is_not_read():
    site = str(Path(ndalloc.__file__).parents[1])
    status, _, errors = outcome(*PYTHON, "-S", "-m", "ndalloc", "run", "x.py", PYTHONPATH=site)
    assert status == 2 and "site-packages" in errors


def test_a_first_function_runs_before_the_program_and_not_in_its_children():
    inner = "import os, sys; print(sys._xoptions, flush=True); os.system(sys.executable + ' -c 0')"
    source = f"""if True:
        import os
        from ndalloc._cli.program import Program
        variables = {{**os.environ, "NDALLOC_INSTALL": "1"}}
        Program([], ["-c", {inner!r}]).become(variables, ("builtins", "print", ["a=b", 1]))
    """
    assert output(*PYTHON, "-c", source) == "a=b 1\n{}"


ONE_HEAP = """
import ndalloc, numpy as np
# NumPy's own handler takes this from malloc. On free-threaded Python, a bytearray would not.
ndalloc.uninstall()
data = np.empty(50_000_000, np.uint8)
print(ndalloc.owns(data), ndalloc.stats().live_bytes > len(data))
"""


@pytest.mark.skipif(HAS_GLIBC, reason="it works here")
def test_malloc_is_refused_where_it_cannot_work():
    status, printed, errors = outcome(*RUN, "--malloc", "-c", "print(1)")
    assert (status, printed) == (2, "") and "only on Linux with glibc" in errors


@only_with_glibc
def test_with_malloc_the_process_has_one_heap_and_one_limit():
    assert output(*RUN, "-c", ONE_HEAP) == "False False"
    assert output(*RUN, "--malloc", "-c", ONE_HEAP) == "True True"
    status, _, errors = outcome(*RUN, "--malloc", "--limit", "40MB", "-c", ONE_HEAP)
    assert status == 1 and "MemoryError: ndalloc's limit" in errors


@only_with_glibc
def test_malloc_keeps_other_preloads_and_is_named_once():
    show = ["-c", "import os; print(os.environ['LD_PRELOAD'])"]
    preloads = output(*RUN, "--malloc", *show, LD_PRELOAD="libm.so.6 libdl.so.2")
    names = [os.path.basename(path) for path in preloads.split(":")]
    assert names == ["libndalloc_malloc.so", "libm.so.6", "libdl.so.2"]
    assert output(*RUN, "--malloc", *show, LD_PRELOAD=preloads) == preloads


@only_with_glibc
def test_malloc_from_a_path_that_ld_preload_cannot_name(tmp_path):
    def run_from(name):
        shutil.copytree(Path(ndalloc.__file__).parent, tmp_path / name / "ndalloc")
        command = [*PYTHON, "-m", "ndalloc", "run", "--malloc", "-c", ONE_HEAP]
        return outcome(*command, cwd=tmp_path / name)

    assert run_from("a space") == (0, "True True\n", "")
    status, _, errors = run_from("a:colon")
    assert status == 2 and "has a colon" in errors


@only_with_glibc
def test_the_examples_in_the_manual_print_what_they_say(tmp_path):
    page = (ROOT / "docs/command-line.md").read_text()
    (script,) = re.findall(r"```python\n(.*?)```", page, re.S)
    write(tmp_path / "work.py", script.replace("range(2000)", "range(2)"))
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    path = os.pathsep.join([os.path.dirname(NDALLOC), os.environ["PATH"]])
    printed = output("bash", "-ec", commands, cwd=tmp_path, PATH=path).splitlines()
    promised = re.findall("# prints: (.*)", commands)
    assert promised and printed[: len(promised)] == promised
    assert "Median of 5 each way, +- half the range." in set(printed) & set(page.splitlines())
