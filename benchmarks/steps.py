"""Time whole float32 steps, optimizer included, in twinstep, JAX, PyTorch and Paddle."""

import contextlib
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

import report
from frameworks import PEERS, RUNNERS
from limits import fastest_possible, peak_flops
from remote import CORES, Remote, WorkerError, alternate
from workloads import SHAPES, WORKLOADS, draw_sizes, make_problem

LOSS_TOLERANCE = 1e-3
# Title: the runner that is measured, and those whose fastest it is measured against.
COMPARISONS = {
    "traced vs fastest peer": ("traced", PEERS),
    "executor vs fastest peer": ("executor", PEERS),
    "eager vs torch": ("eager", ["torch"]),
}


@dataclass
class Case:
    """One workload at one size, and what each runner made of it."""

    workload: str
    shape: str
    sizes: dict[str, int]
    seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    losses: dict[str, list[float]] = field(default_factory=dict)

    @property
    def title(self):
        """The case's name in tables."""
        return f"{self.workload}, {self.shape}"

    def speedup(self, runner, rivals):
        """How many times as fast as the fastest rival; None if either side is missing."""
        times = [self.seconds[rival] for rival in rivals if rival in self.seconds]
        return min(times) / self.seconds[runner] if times and runner in self.seconds else None

    def loss_errors(self):
        """Each runner's largest relative distance from the median of the runners' first losses."""
        middle = np.median(list(self.losses.values()), axis=0)
        return {key: np.max(np.abs(losses / middle - 1)) for key, losses in self.losses.items()}


def measure(case, options):
    """Fill in a case. A peer counts at its best thread count; twinstep always has every core."""
    peer_threads = {CORES, max(CORES // 2, 1), 1} if case.workload in options.tune else {CORES}
    with contextlib.ExitStack() as stack:

        def start(runner, threads):
            remote = stack.enter_context(Remote(threads))
            try:
                losses = remote.start(runner=runner, workload=case.workload, sizes=case.sizes)
            except WorkerError as error:
                print(f"{runner} failed on {case.title}:\n{error}\n", file=sys.stderr)
                return None
            case.losses[runner] = losses
            return remote

        with ThreadPoolExecutor(CORES) as starters:
            starting = {
                (runner, threads): starters.submit(start, runner, threads)
                for runner in options.runners
                for threads in (peer_threads if runner in PEERS else [CORES])
            }
        remotes = {key: future.result() for key, future in starting.items() if future.result()}
        medians = alternate(remotes, options.seconds, options.rounds)
        for key in sorted(medians, key=medians.get, reverse=True):
            case.seconds[key[0]] = medians[key]
            case.peak_bytes[key[0]] = remotes[key].ask("peak_bytes")


def _cells(values, runners, show):
    return [show(values[runner]) if runner in values else "failed" for runner in runners]


def _ratio(speedup):
    return "" if speedup is None else f"{speedup:.2f}x"


def _print_details(cases, runners):
    report.print_header("Peak memory", *runners)
    for case in cases:
        report.print_row(case.title, *_cells(case.peak_bytes, runners, report.megabytes))
    own = next((runner for runner in runners if runner not in PEERS), runners[0])
    report.print_header("Workload", "Sizes", f"Share of the limit, {own}", "Largest loss error")
    for case in cases:
        if own in case.seconds:
            floor, limit = fastest_possible(make_problem(case.workload, case.sizes))
            sizes = ", ".join(f"{name} {size}" for name, size in case.sizes.items())
            share = f"{floor / case.seconds[own]:.0%} of {limit}"
            report.print_row(case.title, sizes, share, f"{max(case.loss_errors().values()):.0e}")
    print(f"\nThe measured multiply-add limit is {peak_flops() / 1e9:.0f} GFLOP/s.")


def _faults(case, runners):
    failed = [runner for runner in runners if runner not in case.seconds and runner not in PEERS]
    yield from (f"{runner} failed on {case.title}" for runner in failed)
    for runner, error in case.loss_errors().items() if case.losses else ():
        if not error <= LOSS_TOLERANCE:
            yield f"{runner}'s losses on {case.title} disagree: {case.losses}"


def main():
    """Print the tables. Exit with 1 if twinstep fails or any runner's losses disagree."""
    parser = report.argument_parser(__doc__, seconds=0.5)
    report.add_selection(parser, "--workloads", WORKLOADS)
    report.add_selection(parser, "--shapes", SHAPES)
    report.add_selection(parser, "--runners", RUNNERS)
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes")
    parser.add_argument(
        "--tune",
        nargs="*",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        help="workloads on which the peers also try fewer threads than cores",
    )
    parser.add_argument("--chart", help="file to draw the chart in, such as speed.svg")
    options = parser.parse_args()
    runners = options.runners
    comparisons = {
        title: (runner, rivals)
        for title, (runner, rivals) in COMPARISONS.items()
        if runner in runners and set(rivals) & set(runners)
    }
    cases = [
        Case(workload, shape, draw_sizes(workload, shape, options.seed))
        for workload in options.workloads
        for shape in options.shapes
    ]

    report.print_machine()
    report.print_header("Step", *runners, *comparisons)
    for case in cases:
        measure(case, options)
        ratios = [_ratio(case.speedup(*pair)) for pair in comparisons.values()]
        report.print_row(case.title, *_cells(case.seconds, runners, report.duration), *ratios)
    columns = [[case.speedup(*pair) for case in cases] for pair in comparisons.values()]
    means = [statistics.geometric_mean(column) if all(column) else None for column in columns]
    report.print_row("geometric mean", *[""] * len(runners), *map(_ratio, means))
    _print_details(cases, runners)
    if options.chart:
        from chart import draw  # Only the chart needs matplotlib.

        draw(cases, options.chart)
    sys.exit("\n".join(fault for case in cases for fault in _faults(case, runners)) or 0)


if __name__ == "__main__":
    main()
