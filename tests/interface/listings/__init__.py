"""A module for each part of the interface, whose `lines(target)` lists it from the real thing."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]

LIBRARIES = "libndalloc.so", "libndalloc_malloc.so"


def output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    return subprocess.check_output(command, cwd=ROOT, env=env, text=True)
