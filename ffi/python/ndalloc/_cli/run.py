"""Run a program as python would, with ndalloc installed in it and in its child processes."""

import argparse

from ndalloc._cli.program import Program, add_heap_options, environment

SUMMARY = "run a program on ndalloc"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_heap_options(parser)


def main(options: argparse.Namespace, program: Program) -> int:
    program.become(environment(options))
