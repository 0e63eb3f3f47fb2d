"""Lets Spool and its peers take turns, and prints the figures as Markdown.

`./run bench --alone [FLAG...]` runs spool-bench by itself instead, and installs no peer.
"""

import argparse
import math
import os
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median

from processes import Contestant, Failure, Line, Program, busy_process

HERE = Path(__file__).parent
# Keeps freed memory in the process, so that the peers do not pay for page faults at every step.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


@dataclass
class Bench:
    spool_bench: Path
    peers: Path
    workloads: list[str]
    rounds: int
    seconds: float
    cases: list[str]
    case_seconds: float
    compile: bool

    def spool(self, *flags: object) -> list[Program]:
        return [
            Program(f"Spool, {word}", [self.spool_bench, "--mode", mode, *flags])
            for mode, word in (("eager", "eager"), ("replay", "replayed"))
        ]

    def python(self, title: str, environment: str, *arguments: object) -> Program:
        return Program(title, [self.peers / environment / "bin/python", "-B", *arguments])

    def pytorch(self, title: str = "PyTorch", mode: str = "eager") -> Program:
        return self.python(title, "torch", HERE / "run_torch.py", "--mode", mode)

    def all_peers(self) -> list[Program]:
        peers = [
            self.pytorch(),
            self.pytorch("PyTorch on oneDNN", "onednn"),
            Program("libtorch", [self.peers / "run_libtorch"]),
            self.python("JAX", "jax", HERE / "run_jax.py", "--inputs", self.peers / "inputs"),
        ]
        if self.compile:
            peers.append(self.pytorch("torch.compile", "compile"))
        return [replace(peer, environment=KEEP_MEMORY) for peer in peers]


def figure(value: float) -> str:
    """Three significant digits, or more for a whole number."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


def with_range(ratios: list[float]) -> str:
    spread = f" ({figure(min(ratios))} to {figure(max(ratios))})" if len(ratios) > 1 else ""
    return figure(median(ratios)) + spread


def print_table(caption: str, heads: list[str], rows: Iterable[list[str]]) -> None:
    """Nothing, if there are no rows."""
    for number, row in enumerate(rows):
        if number == 0:
            print(f"\n{caption}\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
        print(f"| {' | '.join(row)} |", flush=True)


def print_machine(bench: Bench) -> None:
    def version(environment: str) -> str:
        ask = f"from importlib.metadata import version; print(version('{environment}'))"
        return bench.python(environment, environment, "-c", ask).output().strip()

    about = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    vectors = [
        name.upper() for name in ("avx2", "avx512f") if name in about.get("flags", "").split()
    ]
    processor = ", ".join([about.get("model name", os.uname().machine), *vectors])
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores of {processor}; PyTorch {version('torch')}, JAX {version('jax')}")


def steps(bench: Bench) -> None:
    programs = [*bench.spool("--inputs", bench.peers / "inputs"), *bench.all_peers()]
    results: dict[str, list[list[Line]]] = {name: [] for name in bench.workloads}
    with ExitStack() as stack:
        contestants = [stack.enter_context(Contestant(each, bench.seconds)) for each in programs]
        for number in range(bench.rounds):
            print(f"round {number + 1} of {bench.rounds}", file=sys.stderr)
            for name, rounds in results.items():
                rounds.append([contestant.time(name) for contestant in contestants])
                require_the_same_loss(rounds[-1])

    def medians(rounds: list[list[Line]], key: str) -> list[str]:
        return [
            figure(median(line[key] for line in lines)) if key in lines[0] else ""
            for lines in zip(*rounds, strict=True)
        ]

    def lead(rounds: list[list[Line]], mode: int, peers: slice) -> str:
        ratios = [
            min(line.get("ms", math.inf) for line in lines[peers]) / lines[mode]["ms"]
            for lines in rounds
        ]
        return with_range(ratios) if math.isfinite(ratios[0]) else ""

    titles = [program.title for program in programs]
    libtorch = titles.index("libtorch")
    leads = {
        "Replayed, against the fastest": (1, slice(2, None)),
        "Eager, against the fastest": (0, slice(2, None)),
        "Eager, against libtorch": (0, slice(libtorch, libtorch + 1)),
    }
    print_table(
        "A peer's time over Spool's in the same round, so below 1 Spool loses: the median of "
        f"{bench.rounds} round(s), and their range.",
        ["Workload", *leads],
        ([f"`{name}`", *(lead(r, *x) for x in leads.values())] for name, r in results.items()),
    )
    print_table(
        "Milliseconds a step, as the median of the rounds.",
        ["Workload", *titles],
        ([f"`{name}`", *medians(rounds, "ms")] for name, rounds in results.items()),
    )
    print_table(
        "Milliseconds for the first step, with any recording, planning or compiling.",
        ["Workload", *titles],
        ([f"`{name}`", *medians(rounds[:1], "first_ms")] for name, rounds in results.items()),
    )


def require_the_same_loss(lines: list[Line]) -> None:
    """Spool's has been checked against the inputs' file."""
    wanted: float = lines[0]["first_loss"]
    for line in lines:
        if not math.isclose(line.get("first_loss", wanted), wanted, rel_tol=1e-4):
            raise Failure(
                f"the first loss of {line['peer']} on {line['workload']} is {line['first_loss']}, "
                f"and not {wanted}"
            )


def mib(count: float) -> str:
    return figure(count / 2**20)


def plans(bench: Bench) -> None:
    replayed = bench.spool("--seconds", 0)[1]

    def row(title: str, line: Line) -> list[str]:
        return [
            title,
            f"{line['recorded_calls']:,}",
            f"{line['planned_calls']:,}",
            figure(line["planning_ms"]),
            figure(1e3 * line["planning_ms"] / line["recorded_calls"]),
            mib(line["planned_bytes"]),
            mib(line["live_bytes"]),
            f"{line['planned_bytes'] / line['live_bytes']:.2f}",
        ]

    heads = ["Calls recorded", "Calls in the plan", "Recording and planning, ms", "µs a call"]
    heads += ["Plan, MiB", "Live tensors at their peak, MiB", "Plan over live"]
    print_table(
        "Plans, each made in a new process.",
        ["Workload", *heads],
        (row(f"`{name}`", replayed.lines(name)[0]) for name in bench.workloads),
    )
    print_table(
        "Plans of ever longer bodies.",
        ["Body", *heads],
        (
            row(f"`{line['body']}`, length {line['length']:,}", line)
            for line in replayed.lines("planning")
        ),
    )


def memory(bench: Bench) -> None:
    programs = [*bench.spool(), bench.pytorch()]

    def row(name: str) -> list[str]:
        lines = [program.lines("--seconds", 0, name)[0] for program in programs]
        return [f"`{name}`", *(mib(line["resident_bytes"]) for line in lines)]

    print_table(
        "MiB by which peak resident memory grows after start-up, in a process for each.",
        ["Workload", *(program.title for program in programs)],
        map(row, bench.workloads),
    )


def busy(bench: Bench) -> None:
    def slowdown(contestant: Contestant, name: str) -> str:
        alone = contestant.time(name)["mean_ms"]
        with busy_process():
            return figure(contestant.time(name)["mean_ms"] / alone)

    with ExitStack() as stack:
        modes = [stack.enter_context(Contestant(mode, bench.seconds)) for mode in bench.spool()]
        print_table(
            "The mean step beside a process that keeps one core busy, over the mean step alone.",
            ["Workload", *(mode.title for mode in modes)],
            ([f"`{name}`", *(slowdown(mode, name) for mode in modes)] for name in bench.workloads),
        )


def require_the_same_result(line: Line, wanted: Line, tolerance: float) -> None:
    for key in ("norm", "probe"):
        if not abs(line[key] - wanted[key]) <= tolerance * wanted["norm"]:
            raise Failure(
                f"the {key} of {line['peer']} on {line['workload']} is {line[key]}, but that of "
                f"{wanted['peer']} on {wanted['workload']} is {wanted[key]}"
            )


def shapes(bench: Bench) -> None:
    pytorch = bench.python("PyTorch", "torch", HERE / "run_shapes.py")
    programs = [Program("Spool", [bench.spool_bench]), replace(pytorch, environment=KEEP_MEMORY)]
    # Each round's two lines: Spool's, and then PyTorch's or, for a half type, Spool's in f32.
    singles: dict[str, list[tuple[Line, Line]]] = {}
    halves: dict[str, list[tuple[Line, Line]]] = {}
    with ExitStack() as stack:
        spool, peer = (stack.enter_context(Contestant(p, bench.case_seconds)) for p in programs)
        for number in range(bench.rounds):
            print(f"round {number + 1} of {bench.rounds}", file=sys.stderr)
            for name in bench.cases:
                single = re.sub("b?f16$", "y", name)
                lines = spool.time(name), (peer if single == name else spool).time(single)
                require_the_same_result(*lines, tolerance=1e-4 if single == name else 2e-2)
                (singles if single == name else halves).setdefault(name, []).append(lines)

    def row(name: str, rounds: list[tuple[Line, Line]], ratios: list[float]) -> list[str]:
        times = (figure(median(line["ms"] for line in side)) for side in zip(*rounds, strict=True))
        return [f"`{name}`", with_range(ratios), *times]

    leads = {name: [b["ms"] / a["ms"] for a, b in rounds] for name, rounds in singles.items()}
    print_table(
        "PyTorch's time over Spool's in the same round, so below 1 Spool loses: the median of "
        f"{bench.rounds} round(s), and their range.",
        ["Case", "Ratio", "Spool, ms", "PyTorch, ms", "Spool, GFLOP/s", "PyTorch's fastest way"],
        (
            [*row(name, r, leads[name]), figure(median(a["gflops"] for a, _ in r)), r[0][1]["way"]]
            for name, r in singles.items()
        ),
    )
    print_table(
        "Spool's time in a half type over its time in f32.",
        ["Case", "Ratio", "Half, ms", "f32, ms"],
        (row(name, r, [a["ms"] / b["ms"] for a, b in r]) for name, r in halves.items()),
    )
    print_summary({name: median(ratios) for name, ratios in leads.items()})


def print_summary(leads: dict[str, float]) -> None:
    groups: dict[str, list[float]] = {}
    for name, ratio in leads.items():
        kind, *_, form = name.split("-")
        groups.setdefault(f"{kind}, {form}", []).append(ratio)
    print_table(
        "The cases with the lowest ratios to PyTorch.",
        ["Case", "Ratio"],
        ([f"`{name}`", figure(leads[name])] for name in sorted(leads, key=leads.__getitem__)[:20]),
    )
    print_table(
        "The ratios to PyTorch, summed up.",
        ["Kind and form", "Cases", "Geometric mean", "Lowest", "Under 0.9"],
        (
            [title, f"{len(r)}", figure(geometric_mean(r)), figure(min(r))]
            + [f"{sum(ratio < 0.9 for ratio in r)}"]
            for title, r in (groups | {"all": list(leads.values())}).items()
            if r
        ),
    )


FIGURES = {"steps": steps, "shapes": shapes, "plans": plans, "memory": memory, "busy": busy}


def main() -> None:
    parser = argparse.ArgumentParser("./run bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    parser.add_argument("--figures", default="steps", help=f"all, or some of {','.join(FIGURES)}")
    parser.add_argument("--rounds", type=int, default=3, help="of turns (default: 3)")
    parser.add_argument("--seconds", type=float, help="for a turn (default: 1; for shapes, 0.03)")
    parser.add_argument("--cases", default="", metavar="REGEX", help="of shapes (default: all)")
    parser.add_argument("--compile", action="store_true", help="add torch.compile: takes minutes")
    parser.add_argument(
        "--peers", type=Path, help="where they are installed (default: BUILD/peers)"
    )
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()

    spool_bench = args.build / "bin/spool-bench"
    known = Program("spool-bench", [spool_bench]).output("--list").split()
    figures = list(FIGURES) if args.figures == "all" else args.figures.split(",")
    for given, choices in ((args.workloads, known), (figures, list(FIGURES))):
        if unknown := set(given) - set(choices):
            parser.error(f"{min(unknown)} is not one of {', '.join(choices)}")
    if args.rounds < 1 or not 0 <= (args.seconds or 0) <= 3600:
        parser.error("--rounds must be at least 1, and --seconds from 0 to 3600")
    try:
        listed = Program("spool-bench", [spool_bench]).output("--list", "shapes").split()
        cases = list(filter(re.compile(args.cases).search, listed))
    except re.error as error:
        parser.error(f"--cases is not a regular expression: {error}")
    if not cases:
        parser.error(f"--cases {args.cases} matches none of spool-bench --list shapes")
    seconds, case_seconds = (1, 0.03) if args.seconds is None else (args.seconds, args.seconds)

    peers = args.peers or args.build / "peers"
    Program("Installing the peers", [HERE / "install", peers]).output()
    bench = Bench(
        spool_bench,
        peers,
        args.workloads or known,
        args.rounds,
        seconds,
        cases,
        case_seconds,
        args.compile,
    )
    print_machine(bench)
    for name in figures:
        FIGURES[name](bench)


if __name__ == "__main__":
    try:
        main()
    except (Failure, OSError) as error:
        sys.exit(f"bench: {error}")
