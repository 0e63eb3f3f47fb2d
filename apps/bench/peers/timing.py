"""The command line that the peers share with spool-bench, and the line of JSON that they print."""

import argparse
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

# It blocks until its work is done, and returns the loss. Or it returns the actions of `policy`,
# whose squares stand for a loss and are summed outside the timed call.
Step = Callable[[], Any]


def command_line(
    description: str | None, workloads: list[str], only_when_named: Sequence[str] = ()
) -> argparse.ArgumentParser:
    def known(name: str) -> str:
        choices = (*workloads, *only_when_named)
        if name not in (*choices, "-"):
            raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(choices)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "workloads",
        nargs="*",
        type=known,
        default=workloads,
        help="what to time, or - to read the names from standard input",
    )
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each")
    return parser


def names_in(arguments: list[str]) -> Iterable[str]:
    return map(str.strip, sys.stdin) if arguments == ["-"] else arguments


def resident_bytes(field: str) -> int:
    """VmRSS for now, or VmHWM for the most so far."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def median_seconds(work: Callable[[], object], seconds: float, warm_ups: int = 3) -> float:
    for _ in range(warm_ups):
        work()
    times: list[float] = []
    total = 0.0
    while total < seconds or len(times) < 5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        total += times[-1]
    return statistics.median(times)


def report(peer: str, workload: str, make: Callable[[], Step | None], seconds: float) -> None:
    """A peer that makes no step for the workload gets a line without figures."""
    line: dict[str, object] = {"peer": peer, "workload": workload}
    resident = resident_bytes("VmRSS")
    if step := make():
        start = time.perf_counter()
        result = step()
        first = time.perf_counter() - start
        line |= {
            "ms": round(1e3 * median_seconds(step, seconds), 6),
            "first_ms": round(1e3 * first, 3),
            "first_loss": result if isinstance(result, float) else float((result**2).sum()),
            "resident_bytes": resident_bytes("VmHWM") - resident,
        }
    print(json.dumps(line), flush=True)
