"""Everything but the steady step: start-up, overheads, scaling and a crowded machine."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import report
from remote import CORES, ENVIRONMENT, Remote, alternate
from report import duration, megabytes
from workloads import WORKLOADS

LENGTHS = 200


def _row(what, own, other, target, show=duration, other_name=""):
    report.print_row(what, show(own), f"{other_name} {show(other)}", f"{own / other:.2f}", target)


def _nominal(workload, **changes):
    return {"workload": workload, "sizes": WORKLOADS[workload][1] | changes}


@contextlib.contextmanager
def _empty_caches():
    with tempfile.TemporaryDirectory() as folder:
        yield dict.fromkeys(("TWINSTEP_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)


def _seconds_to_fifth_step(runner, workload, caches):
    start = time.perf_counter()
    with Remote(**caches) as remote:
        remote.start(runner=runner, **_nominal(workload))
        return time.perf_counter() - start


def startup(options):
    """Process start to the fifth step, with an empty and then a warm disk cache."""
    for workload in options.workloads:
        samples = []
        for _ in range(options.rounds):
            with _empty_caches() as caches:
                runners = ("traced", "traced", "jax")
                samples.append([_seconds_to_fifth_step(r, workload, caches) for r in runners])
        cold, warm, jax = map(statistics.median, zip(*samples, strict=True))
        _row(f"Fifth step of {workload}, empty cache", cold, jax, "1", other_name="jax")
        _row(f"Fifth step of {workload}, warm cache", warm, jax, "0.5", other_name="jax")


def startup_torch(options):
    """The same against `torch.compile`, once, since that takes long."""
    workload = options.workloads[0]
    with _empty_caches() as caches:
        times = [_seconds_to_fifth_step(r, workload, caches) for r in ("traced", "torch-compile")]
    _row(f"Fifth step of {workload}, empty cache", *times, "0.2", other_name="torch-compile")


def importing(options):
    """The import statement alone, in a new interpreter."""

    def seconds(module):
        code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-P", "-c", code], env=ENVIRONMENT))

    samples = [(seconds("twinstep"), seconds("numpy")) for _ in range(3 * options.rounds)]
    _row("import", *map(statistics.median, zip(*samples, strict=True)), "2", other_name="numpy")


def small_op(options):
    """One recorded addition of 16 numbers."""
    with Remote() as own, Remote() as peer:
        remotes = {"twinstep": own, "torch": peer}
        for framework, remote in remotes.items():
            remote.start("op_cases.recorded_add", framework=framework)
        medians = alternate(remotes, options.seconds, options.rounds)
    _row("Small recorded op", *medians.values(), "1", other_name="torch")


def memory_growth(_):
    """How much more memory a model of eight layers takes than one of two."""

    def growth(runner, workload, **sizes):
        peaks = []
        for layers in (2, 8):
            with Remote() as remote:
                remote.start(runner=runner, **_nominal(workload, layers=layers, **sizes))
                peaks.append(remote.ask("peak_bytes"))
        return peaks[1] - peaks[0]

    for workload, sizes in (("mlp", {"width": 1024}), ("gpt", {"head_width": 64})):
        growths = [growth(runner, workload, **sizes) for runner in ("traced", "torch")]
        _row(f"Memory for six more layers of {workload}", *growths, "1", megabytes, "torch")


def compile_scaling(_):
    """The first step of a model and of one ten times as deep, with empty caches."""

    def first_step(workload, **sizes):
        with _empty_caches() as caches, Remote(**caches) as remote:
            model = _nominal(workload, **sizes)
            remote.ask("build", function="worker.model_step", runner="traced", **model)
            return remote.ask("time_steps", seconds=1, most=1)[0]

    for workload, size, count in (("lstm", "steps", 16), ("gpt", "layers", 2)):
        deep, shallow = (first_step(workload, batch=2, **{size: n}) for n in (10 * count, count))
        what = f"Compiling {workload} with {10 * count} {size}"
        _row(what, deep, shallow, "12", other_name=f"{count} {size}")


def many_lengths(options):
    """One training step at each of 200 sequence lengths, compilation included."""

    def total(runner):
        sizes = WORKLOADS["gpt"][1] | {"batch": 2, "length": 8 + LENGTHS}
        with _empty_caches() as caches, Remote(**caches) as remote:
            function = "worker.varying_length_step"
            remote.ask("build", function=function, runner=runner, sizes=sizes, shortest=8)
            seconds, count = remote.ask("time_steps", seconds=options.patience, most=LENGTHS)
        return seconds * LENGTHS / count, f" ({runner} scaled from {count})" * (count < LENGTHS)

    for own, peer in (("eager", "torch"), ("traced", "jax")):
        times, remarks = zip(total(own), total(peer), strict=True)
        _row(f"{LENGTHS} lengths, {own}{''.join(remarks)}", *times, "1", other_name=peer)


def oversubscription(options):
    """The mean step of twice as many processes as cores, with every thread and with one each."""

    def mean_step(workload, threads):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(2 * CORES) as callers:
            crowd = [stack.enter_context(Remote(threads)) for _ in range(2 * CORES)]
            list(callers.map(lambda one: one.start(runner="traced", **_nominal(workload)), crowd))
            seconds = options.seconds * options.rounds
            return statistics.mean(callers.map(lambda one: one.step_seconds(seconds), crowd))

    for workload in options.workloads:
        times = [mean_step(workload, threads) for threads in (CORES, 1)]
        _row(f"{2 * CORES} processes of {workload}", *times, "1.5", other_name="one thread each")


MEASUREMENTS = {
    function.__name__.replace("_", "-"): function
    for function in (
        importing, small_op, startup, startup_torch, memory_growth, compile_scaling, many_lengths,
        oversubscription,
    )
}  # fmt: skip


def main():
    """Print one table."""
    parser = report.argument_parser(__doc__, seconds=0.5)
    report.add_selection(parser, "--only", MEASUREMENTS)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=["mlp", "gpt"],
        help="for start-up and oversubscription",
    )
    parser.add_argument(
        "--patience", type=float, default=15, help="seconds after which many-lengths extrapolates"
    )
    options = parser.parse_args()
    report.print_machine()
    report.print_header("What", "twinstep", "Against", "Ratio", "Target, at most")
    for name in options.only:
        MEASUREMENTS[name](options)


if __name__ == "__main__":
    main()
