"""Run a program on ndalloc, and show which of its lines hold the memory."""

import argparse
import os
from pathlib import Path

from ndalloc import _names, _native
from ndalloc._cli.arguments import add_heap_options, add_program
from ndalloc._cli.program import Program, UsageError, environment
from ndalloc._profile import profile, whole

SUMMARY = "show which lines of a program hold the memory"

SORT_KEYS = {
    "peak": "process_bytes",
    "end": "live_bytes",
    "arrays": "arrays",
    "allocated": "allocated_bytes",
    "temporary": "temporary_bytes",
    "tiny": "tiny_arrays",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recording_options(parser)
    parser.add_argument("--top", type=_count, metavar="N", help="print this many lines")
    parser.add_argument(
        "--sort",
        type=str.lower,
        choices=SORT_KEYS,
        help="the column to sort by (default: peak)",
    )
    add_heap_options(parser)
    add_program(parser)


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    """Add those that `%%ndalloc_profile` has too."""
    parser.add_argument(
        "-o",
        "--output",
        type=_output,
        action="append",
        default=[],
        metavar="FILE",
        help="also save a page (.html) or pprof (.pb.gz), every second; {pid} in the name is the "
        "process's id; may be repeated",
    )
    libraries = parser.add_mutually_exclusive_group()
    libraries.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="show this installed package's own lines, not their callers; may be repeated",
    )
    libraries.add_argument("--all-libraries", action="store_true", help="do so for every package")


def main(options: argparse.Namespace) -> int:
    program = Program.from_options(options)
    if options.serve and "numpy" not in _names.choose(options.serve):
        raise UsageError("a profile counts NumPy's arrays, so --serve must have numpy")
    # A module that is run is the user's code, even if it is installed.
    kind, module, *_ = *program.words, "", ""
    package = module.partition(".")[0] if kind == "-m" else ""
    libraries = options.all_libraries or options.library + [package] * package.isidentifier()
    try:
        profile(libraries=libraries)
    except ValueError as error:
        raise UsageError(str(error)) from None
    arguments = [libraries, options.output, options.top, SORT_KEYS.get(options.sort)]
    program.become(environment(options), first=(whole.__name__, whole.start.__name__, arguments))


def _output(text: str) -> str:
    """Checked now, so that no run is wasted, and absolute, as the program may change directory."""
    try:
        _native.profile_check_output(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    path = Path(text).expanduser().absolute()
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not (path.parent.is_dir() and writable):
        raise argparse.ArgumentTypeError(f"cannot write a file at {str(path)!r}")
    return str(path)


def _count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, not {text!r}")
    return int(text)
