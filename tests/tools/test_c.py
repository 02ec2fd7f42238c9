"""Valgrind and the sanitizers report on the installed C libraries what they report on malloc."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from reports import FINDS, HERE, findings, run, runtime_of

PREFIX = Path(os.environ["INSTALLED"])
PRELOAD = PREFIX / "lib/libndalloc_malloc.so"
LINKED = {
    "shared": [f"-L{PREFIX}/lib", "-lndalloc", f"-Wl,-rpath,{PREFIX}/lib"],
    "static": [PREFIX / "lib/libndalloc.a", "-ldl", "-lm"],
    "static, not PIE": [PREFIX / "lib/libndalloc.a", "-ldl", "-lm", "-no-pie"],
    None: [],
}
CASES = [(tool, bug) for tool, bugs in FINDS.items() for bug in bugs]


@functools.cache
def build(source, tool, linking=None, interface="MALLOC"):
    program = PREFIX / f"{source}-{tool}-{linking}-{interface}"
    options = ["-g", "-pthread", "-fno-builtin", "-D_GNU_SOURCE", f"-D{interface}"]
    options += [f"-fsanitize={tool}"] * (tool != "valgrind")
    compiler = os.environ.get("CC", "cc")
    command = [compiler, *options, f"-I{PREFIX}/include", HERE / source, *LINKED[linking]]
    subprocess.run([*command, "-o", program], check=True)
    return program


def lines_named(report):
    lines = enumerate((HERE / "runtime.c").read_text().splitlines(), 1)
    marked = {line.split("/* ")[-1]: number for number, line in lines if "; /* " in line}
    return {mark for mark, number in marked.items() if f"runtime.c:{number}" in report}


@functools.cache
def on_malloc(tool, bug, length):
    status, _, report = run(tool, build("runtime.c", tool), bug, str(length))
    assert status != 0 and findings(report) and lines_named(report), report
    return report


def assert_as_on_malloc(tool, bug, length, linking, interface, **variables):
    expected = on_malloc(tool, bug, length)
    program = build("runtime.c", tool, linking, interface)
    status, _, report = run(tool, program, bug, str(length), **variables)
    assert status != 0 and lines_named(report) >= lines_named(expected), report
    if interface == "BUFFERS" and bug == "leak":
        # The data is lost by way of the header.
        assert f"{8 * length} indirect" in report or f"Indirect leak of {8 * length}" in report
    elif interface == "BUFFERS" and bug == "double_free":
        # As in any runtime that counts references, the second release uses a freed count.
        assert findings(report)[0] in ("heap-use-after-free", "Invalid read of size 8"), report
    else:
        assert findings(report) == findings(expected), report


@pytest.mark.parametrize("interface", ["BLOCKS", "HANDLER", "BUFFERS"])
@pytest.mark.parametrize(("tool", "bug"), CASES)
def test_a_bug_is_reported_as_on_malloc(tool, bug, interface):
    assert_as_on_malloc(tool, bug, 11, "shared", interface)


# A block of a live heap is no leak, since destroying the heap frees it.
@pytest.mark.parametrize(("tool", "bug"), [case for case in CASES if "leak" not in case])
def test_a_bug_in_a_separate_heap_is_reported_as_on_malloc(tool, bug):
    assert_as_on_malloc(tool, bug, 11, "shared", "HEAP")


@pytest.mark.parametrize("length", [1, 100_001])
@pytest.mark.parametrize("tool", ["valgrind", "address"])
def test_an_overflow_is_reported_at_any_size(tool, length):
    assert_as_on_malloc(tool, "overflow_write", length, "shared", "BUFFERS")


@pytest.mark.parametrize("linking", ["static", "static, not PIE"])
@pytest.mark.parametrize("tool", FINDS)
def test_the_archive_is_no_different(tool, linking):
    bug = "leak" if tool == "leak" else "write_after_free"
    assert_as_on_malloc(tool, bug, 11, linking, "BLOCKS")


@pytest.mark.parametrize("linking", ["shared", "static"])
@pytest.mark.parametrize("tool", FINDS)
def test_a_sound_program_gets_no_report(tool, linking):
    assert run(tool, build("sound.c", tool, linking)) == (0, "sound\n", "")


# ASan refuses to start behind another malloc, unless it is told not to mind.
ORDERS = {
    "in front": lambda tool: {"LD_PRELOAD": PRELOAD, "ASAN_OPTIONS": "verify_asan_link_order=0"},
    "behind": lambda tool: {"LD_PRELOAD": f"{runtime_of(tool)}:{PRELOAD}"},
    "replaced": lambda tool: {"LD_PRELOAD": PRELOAD},
    "not replaced": lambda tool: {
        "LD_PRELOAD": PRELOAD,
        "VALGRIND_OPTS": "--soname-synonyms=somalloc=nouserintercepts",
    },
}


@pytest.mark.parametrize(
    ("tool", "order"),
    [
        (tool, order)
        for tool in FINDS
        for order in ORDERS
        if (tool == "valgrind") == ("replaced" in order)
    ],
)
def test_the_preloaded_malloc_stands_aside(tool, order):
    variables = ORDERS[order](tool)
    assert run(tool, build("family.c", tool), **variables) == (0, "sound\n", "")
    assert run(tool, build("sound.c", tool, "shared"), **variables) == (0, "sound\n", "")
    for bug in {"leak", "write_after_free"}.intersection(FINDS[tool]):
        assert_as_on_malloc(tool, bug, 11, None, "MALLOC", **variables)
