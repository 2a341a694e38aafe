"""Time each family of ops, eager and compiled, as a multiple of eager PyTorch's speed."""

import contextlib
import itertools
import math
import statistics
import sys

import report
from op_cases import CASES, SIDES
from remote import CORES, Remote, alternate

TOLERANCE = 1e-3
OWN = ("eager", "compiled")


def _speedups(remotes, options, function, arguments):
    """Each twinstep runner's speed over PyTorch's at its best thread count."""
    totals = [remotes[key].start(function, **arguments[key])[-1] for key in arguments]
    if not all(math.isclose(total, totals[0], rel_tol=TOLERANCE) for total in totals):
        sys.exit(f"the results disagree: {totals} for {list(arguments.values())}")
    medians = alternate({key: remotes[key] for key in arguments}, options.seconds, options.rounds)
    peer = min(seconds for key, seconds in medians.items() if key not in OWN)
    return [peer / medians[key] for key in OWN if key in medians]


def _cell(speedups):
    return " / ".join(f"{speedup:.2f}" for speedup in speedups)


def main():
    """Print one table. Exit with 1 if the frameworks' results disagree."""
    parser = report.argument_parser(__doc__, seconds=0.02)
    report.add_selection(parser, "--ops", [*CASES, "data loader"])
    report.add_selection(parser, "--sizes", SIDES)
    report.add_selection(parser, "--dtypes", ["float32", "float64"])
    report.add_selection(parser, "--passes", ["forward", "backward"])
    options = parser.parse_args()
    columns = list(itertools.product(options.dtypes, options.sizes, options.passes))
    threads = dict.fromkeys(OWN, CORES) | {"torch": CORES, "torch on one thread": 1}
    frameworks = {key: {"framework": "twinstep" if key in OWN else "torch"} for key in threads}

    report.print_machine()
    report.print_header("Speed over PyTorch, eager / compiled", *map(" ".join, columns))
    with contextlib.ExitStack() as stack:
        remotes = {key: stack.enter_context(Remote(count)) for key, count in threads.items()}

        def measure(name, dtype, size, direction):
            case = {"name": name, "dtype": dtype, "size": size, "backward": direction == "backward"}
            arguments = {k: v | case | {"compiled": k == "compiled"} for k, v in frameworks.items()}
            return _speedups(remotes, options, "op_cases.op_step", arguments)

        rows = []
        for name in filter(CASES.__contains__, options.ops):
            rows.append([measure(name, *column) for column in columns])
            report.print_row(name, *map(_cell, rows[-1]))
        for title, summarise in (("geometric mean", statistics.geometric_mean), ("worst", min)):
            by_column = (zip(*column, strict=True) for column in zip(*rows, strict=True))
            report.print_row(title, *(_cell(map(summarise, column)) for column in by_column))
        if "data loader" in options.ops:
            del frameworks["compiled"]
            [speedup] = _speedups(remotes, options, "op_cases.loader_epoch", frameworks)
            print(f"\nAn epoch of the DataLoader runs at {speedup:.2f} times PyTorch's speed.")


if __name__ == "__main__":
    main()
