"""Markdown tables, printed row by row so that an interrupted run still leaves its results."""

import argparse
import importlib.metadata
import os
import platform

from remote import CORES
from twinstep.compiler.native.target import host


def argument_parser(description, seconds):
    """A command line with the options that every benchmark has."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=seconds, help="length of one timed run")
    parser.add_argument("--rounds", type=int, default=3, help="timed runs of each runner")
    return parser


def add_selection(parser, option, choices):
    """Add an option that picks some of `choices`, by default all."""
    parser.add_argument(option, nargs="+", choices=list(choices), default=list(choices))


def print_machine():
    """Say what the figures were measured on."""
    wanted = ("twinstep", "jax", "torch", "paddlepaddle")
    versions = [
        f"{name} {found.version}"
        for name in wanted
        for found in list(importlib.metadata.distributions(name=name))[:1]
    ]
    print(
        f"{CORES} cores of {host().cpu} with {8 * host().vector_bytes}-bit vectors, load average "
        f"{os.getloadavg()[0]:.1f}; Python {platform.python_version()}, {', '.join(versions)}."
    )


def print_header(*titles):
    """Start a table."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    """Add a row to the table."""
    print("|", " | ".join(cells), "|", flush=True)


def duration(seconds):
    """Three significant digits, in the unit that suits."""
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms")
    if seconds < 0.9995e-3:
        scale, unit = 1e6, "us"
    return f"{seconds * scale:.3g} {unit}"


def megabytes(count):
    """A size in whole megabytes."""
    return f"{count / 1e6:.0f} MB"
