"""Run a program as python would, with ndalloc installed in it and in its child processes."""

import argparse

from ndalloc._cli.arguments import add_heap_options, add_program
from ndalloc._cli.program import Program, environment

SUMMARY = "run a program on ndalloc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_heap_options(parser)
    add_program(parser)


def main(options: argparse.Namespace) -> int:
    Program.from_options(options).become(environment(options))
