"""Running a program under a tool, and reading what that reports."""

import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

SEVEN_BUGS = [
    "overflow_read",
    "overflow_write",
    "read_after_free",
    "write_after_free",
    "uninitialised_read",
    "leak",
    "double_free",
]

# What each tool can find on malloc.
FINDS = {
    "valgrind": SEVEN_BUGS,
    "address": [bug for bug in SEVEN_BUGS if bug != "uninitialised_read"],
    "leak": ["leak"],
    "thread": ["read_after_free", "write_after_free", "race"],
}

VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--num-callers=40", "--error-exitcode=9"]
VALGRIND += ["--track-origins=yes"]

FINDING = re.compile(
    r"""Invalid\ (?:read|write)\ of\ size\ \d+ | Invalid\ free | depends\ on\ uninitialised
    | (?:definitely|possibly)\ lost
    | (?<=Sanitizer:\ )(?:attempting\ double-free|heap-[a-z-]+|data\ race)
    | (?:READ|WRITE)\ of\ size\ \d+ | Direct\ leak\ of\ \d+
    | [\d,]+\ bytes\ (?:after|before|inside)\ a\ block\ of\ size\ [\d,]+
    | \d+\ bytes\ (?:to\ the\ right\ of|after|inside\ of)\ \d+-byte | heap\ block\ of\ size\ \d+""",
    re.VERBOSE,
)


def findings(report):
    """The kind of each error, and the size of each access and block. No run changes those."""
    return FINDING.findall(report)


def run(tool, *command, **variables):
    """Return the exit status, the output and the report."""
    # An older TSan cannot place its own memory under every randomised layout.
    launcher = {"valgrind": VALGRIND, "thread": ["setarch", "--addr-no-randomize"]}.get(tool, [])
    if tool != "valgrind":
        launcher = [*launcher, "env", *(f"{name}={value}" for name, value in variables.items())]
        variables = {}
    result = subprocess.run(
        [*launcher, *command],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return result.returncode, result.stdout, result.stderr


def runtime_of(sanitizer):
    """The library that gives a sanitizer to a program that was built without it."""
    command = ["cc", f"-print-file-name=lib{sanitizer[0]}san.so"]
    return subprocess.check_output(command, text=True).strip()
