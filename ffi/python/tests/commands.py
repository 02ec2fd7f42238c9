"""Running the `ndalloc` command, and Python beside it."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

NDALLOC = str(Path(sysconfig.get_path("scripts"), "ndalloc"))
RUN = [NDALLOC, "run"]
PYTHON = [sys.executable]

# A program that prints whether a new array is ndalloc's.
OWNED = "import numpy, ndalloc; print(ndalloc.owns(numpy.ones(1000)))"
# Python does not notice a signal that comes just before a sleep until that sleep ends.
WAIT_FOR_A_SIGNAL = "import time\nfor _ in range(6000): time.sleep(0.1)"


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))
    return path


def outcome(*command, cwd=None, stdin="", **variables):
    """The exit status, standard output and standard error of a command."""
    # The BLAS threads take longer to start than most of these programs run.
    variables = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **variables}
    result = subprocess.run(
        command, cwd=cwd, env=variables, input=stdin, capture_output=True, text=True, timeout=600
    )
    return result.returncode, result.stdout, result.stderr


def output(*command, **options):
    """The standard output of a command that must succeed in silence on standard error."""
    status, printed, errors = outcome(*command, **options)
    assert (status, errors) == (0, ""), errors
    return printed.strip()
