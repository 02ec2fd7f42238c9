"""Add a Jupyter kernel that starts this Python under `ndalloc run`, with `--malloc` if it can."""

import argparse
import sys

from ndalloc import _native
from ndalloc._cli.arguments import add_limit_option
from ndalloc._cli.program import UsageError

SUMMARY = "add a Jupyter kernel that runs on ndalloc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    install = actions.add_parser("install", help=SUMMARY, description=__doc__, allow_abbrev=False)
    install.add_argument("--name", default="ndalloc", help="its name (default: %(default)s)")
    install.add_argument(
        "--display-name",
        default="Python (ndalloc)",
        metavar="TEXT",
        help="what Jupyter's menus show (default: %(default)s)",
    )
    add_limit_option(install)
    places = install.add_mutually_exclusive_group()
    places.add_argument("--user", action="store_true", help="for this user, which is the default")
    places.add_argument(
        "--sys-prefix",
        dest="prefix",
        action="store_const",
        const=sys.prefix,
        help="for this environment",
    )
    places.add_argument("--prefix", metavar="FOLDER", help="for the environment in this folder")


def main(options: argparse.Namespace) -> int:
    from os.path import expanduser
    from tempfile import TemporaryDirectory

    try:
        from ipykernel.kernelspec import write_kernel_spec
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        raise UsageError(
            f"a kernel needs ipykernel: {sys.executable} -m pip install ipykernel"
        ) from None

    limit = ["--limit", options.limit] if options.limit else []
    # The debugger misses breakpoints in frozen modules.
    python = [sys.executable, "-Xfrozen_modules=off"]
    run = ["-m", "ndalloc", "run", *["--malloc"] * _native.CAN_REDIRECT, *limit]
    launcher = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]
    fields = {"argv": [*python, *run, *launcher], "display_name": options.display_name}
    prefix = options.prefix and expanduser(options.prefix)
    with TemporaryDirectory() as folder:
        written = write_kernel_spec(f"{folder}/kernel", fields)
        try:
            place = KernelSpecManager().install_kernel_spec(
                written, options.name, user=not prefix, prefix=prefix
            )
        except (OSError, ValueError) as error:
            raise UsageError(str(error)) from None
    print(f'Added the kernel "{options.display_name}" in {place}')
    return 0
