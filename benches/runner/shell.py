"""Starting other programs."""

import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / "target/bench"


class BenchError(Exception):
    """A failure that needs no traceback."""


def execute(
    *command: str | Path, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run a command from the repository's root, with `env` added, and keep its output."""
    env = env or {}
    done = subprocess.run(
        command, cwd=ROOT, env={**os.environ, **env}, input=stdin, capture_output=True, text=True
    )
    if done.returncode:
        line = shlex.join([*(f"{name}={value}" for name, value in env.items()), *map(str, command)])
        raise BenchError(f"`{line}` ended with status {done.returncode}\n{done.stderr}")
    return done


def reported(*command: str | Path, env: Mapping[str, str]) -> dict[str, Any]:
    """Run a command whose last line of output is its figures, as JSON."""
    figures: dict[str, Any] = json.loads(execute(*command, env=env).stdout.splitlines()[-1])
    return figures


def listed(*command: str | Path) -> list[list[str]]:
    """The group and name of each workload, from a program that lists them."""
    return [line.split() for line in execute(*command).stdout.splitlines()]


def timed(*command: str | Path, env: Mapping[str, str]) -> dict[str, Any]:
    """Measure a whole program from outside. Its result is a digest of its output."""
    # A process inherits its parent's `ru_maxrss`, so a parent as small as `time` has to ask.
    timer = "time", "--format=%M %R %F", "env", "PYTHONHASHSEED=0", *map("=".join, env.items())
    start = time.perf_counter()
    done = execute(*timer, *command)
    elapsed = time.perf_counter() - start
    kib, minor, major = map(int, done.stderr.splitlines()[-1].split())
    result = hashlib.sha256(done.stdout.encode()).hexdigest()
    return {"time": elapsed, "peak": kib * 1024, "faults": minor + major, "result": result}


def prepare(*command: str | Path) -> None:
    """Run a build step, or a function of tests/setup.sh, and show its output."""
    script = 'set -euo pipefail; source tests/setup.sh; "$@" >&2'
    if subprocess.run(["bash", "-c", script, "bash", *command], cwd=ROOT).returncode:
        raise BenchError(f"`{shlex.join(map(str, command))}` failed")


def make_environment(python: Path, *packages: str) -> None:
    """Give that interpreter a virtual environment of its own, with ndalloc and these packages."""
    prepare("need_python", "uv")
    uv = ROOT / "target/venv/bin/uv"
    prepare(uv, "venv", "--quiet", "--allow-existing", "--no-project", python.parents[1])
    # pip compiles what it installs, and uv does only if asked.
    install = uv, "pip", "install", "--quiet", "--python", python, "--compile-bytecode"
    prepare(*install, *packages, "--reinstall-package", "ndalloc", ROOT)


def compile_program(program: Path, *more: str) -> None:
    """Build the C or C++ file of that name in benches/programs, with more flags."""
    program.parent.mkdir(parents=True, exist_ok=True)
    flags = "-O2", "-g", "-D_GNU_SOURCE", "-fno-builtin", "-pthread", "-Wall", "-Wextra"
    (source,) = ROOT.glob(f"benches/programs/{program.name}.c*")
    prepare("cc" if source.suffix == ".c" else "c++", *flags, *more, source, "-o", program)


def machine() -> str:
    """What the figures depend on."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    huge_pages = re.findall(r"\[(\w+)]", setting.read_text())[0] if setting.exists() else "never"
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"Linux {platform.release().split('-')[0]}, {' '.join(platform.libc_ver())}, "
        f"huge pages: {huge_pages}"
    )
