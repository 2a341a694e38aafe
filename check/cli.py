"""The `twinstep` command."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path

from twinstep.check.run_script import run_script
from twinstep.version import full_version


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(
            f"expected a whole number that is not negative, not {text!r}"
        )
    return int(text)


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected a positive number, not {text!r}")
    return float(text)


def _output(text: str, folder: bool = False) -> Path:
    path = Path(text)
    if not path.absolute().parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder of {text!r} does not exist")
    if path.exists() and path.is_dir() != folder:
        raise argparse.ArgumentTypeError(f"{text!r} is {'not ' * folder}a folder")
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="twinstep")
    parser.add_argument("--version", action="version", version=full_version)
    commands = parser.add_subparsers(dest="command", required=True)

    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("--seed", type=_count, default=0, help="chooses the cases and their values (default 0)")
    add(
        "--jobs",
        type=_count,
        default=0,
        metavar="N",
        help="worker processes (default: one per core)",
    )
    add(
        "--json",
        nargs="?",
        const="-",
        type=_output,
        metavar="FILE",
        help="write JSON to FILE or stdout",
    )
    add("--html", type=_output, metavar="FILE", help="write one self-contained page")
    add(
        "--write-tests",
        type=functools.partial(_output, folder=True),
        metavar="FOLDER",
        help="write a reproduction for each cause",
    )

    summary = "run ops, or a function of yours, in every lane; exits 1 on a mismatch"
    add = commands.add_parser(
        "check", parents=[shared], help=summary, description=summary
    ).add_argument
    add(
        "names",
        nargs="*",
        metavar="OP | FILE.py:NAME",
        help="default: a sample of every op's cases",
    )
    add("--full", action="store_true", help="run every case, as is done for ops that are named")
    add(
        "--target",
        choices=("twinstep", "paddle"),
        default="twinstep",
        help="the framework to check",
    )
    add("--device", metavar="NAME", help="hold this device against the CPU")
    add(
        "--input",
        action="append",
        default=[],
        metavar="[DTYPE:]SHAPE",
        help="for FILE.py:NAME, as in 8x4",
    )
    add("--steps", type=_count, default=0, metavar="N", help="for FILE.py:NAME, also train N steps")

    summary = "run random programs in every lane; exits 1 on a mismatch"
    add = commands.add_parser(
        "fuzz", parents=[shared], help=summary, description=summary
    ).add_argument
    add("--seconds", type=_seconds, default=60, metavar="N", help="how long to run (default 60)")
    add("--programs", type=_count, metavar="N", help="stop after N programs")
    add("--start", type=_count, default=0, metavar="N", help="begin with the seed's program N")

    add = commands.add_parser("run", help="run a Paddle script on twinstep").add_argument
    add("script")
    add("args", nargs=argparse.REMAINDER)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 0 if consistent, 1 if not, 2 for bad usage."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "run":
        run_script(options.script, options.args)
        return 0
    from twinstep.check.commands import run_checks  # loads the case tables

    return run_checks(options)
