"""The tools report on `NdAlloc` what they report on the system's allocator."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from reports import FINDS, HERE, ROOT, findings, run, runtime_of

SCRATCH = Path(os.environ["INSTALLED"])
TOOLS = ["valgrind", "address", "leak"]


@functools.cache
def build(features, for_lsan):
    """On the system's allocator if `features` is None."""
    program, options = SCRATCH / f"rust-{features}-{for_lsan}", []
    if features is not None:
        target = ROOT / "target/matrix/tools"
        cargo = ["cargo", "build", "--quiet", "--release", "--features", features]
        subprocess.run([*cargo, "--target-dir", target], cwd=ROOT, check=True)
        options = ["--cfg=ndalloc", f"--extern=ndalloc={target}/release/libndalloc.rlib"]
        options += [f"-L{target}/release/deps"]
    if for_lsan:
        # It does not start by being preloaded alone.
        options += ["-Clink-arg=-l:liblsan_preinit.o", "-Clink-arg=-llsan"]
    rustc = ["rustc", "-O", "-g", "--edition=2024", HERE / "runtime.rs", "-o", program]
    subprocess.run([*rustc, *options], check=True)
    return program


@functools.cache
def outcome(tool, features, bug):
    variables = {} if tool == "valgrind" else {"LD_PRELOAD": runtime_of(tool)}
    return run(tool, build(features, tool == "leak"), bug, **variables)


@pytest.mark.parametrize("features", ["", "track"])
@pytest.mark.parametrize(
    ("tool", "bug"), [(tool, bug) for tool in TOOLS for bug in [*FINDS[tool], "none"]]
)
def test_the_report_is_the_same(tool, bug, features):
    (status, _, report), (expected_status, _, expected) = (
        outcome(tool, which, bug) for which in (features, None)
    )
    assert (status, findings(report)) == (expected_status, findings(expected)), report
    assert (findings(report) == findings(outcome(tool, None, "none")[2])) == (bug == "none")
    assert bug != "leak" or "make" in report
