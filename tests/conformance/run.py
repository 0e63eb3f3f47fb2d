"""Holds Spool against PyTorch's own table of operators, and prints what differs.

It fails if any answer is wrong.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import torch
from cases import Case, cases_of, differentiable, name_of, operators
from safetensors.torch import save_file

SAMPLE = Path(__file__).parents[1] / "layers/data/operators.safetensors"
MOST_IN_SAMPLE = 400  # elements in a case

# Answers that differ on purpose, as docs/from-pytorch.md says: the operator, and how they differ.
ON_PURPOSE = {
    "cross_entropy|nll_loss": "0 has -?0 at 0, not -?nan",  # the mean over no labels
    "silu|mish": "0 has -?0 at .*, not -?nan",  # the limit at minus infinity
    "hardtanh|relu6": "d0 has .*, not 0",  # `clamp` passes the gradient on its bounds
    "fmod": "d1 has .*",  # by the whole quotient that was taken off, where a / b rounds to the next
    "hypot": "d0 has .*, not -?0",  # the true slope, where the length overflows
    "index_copy": "d3 has 0 at .*",  # a value that a later one overwrites has no gradient
}


def write(path: Path, cases: dict[str, Case]) -> None:
    tensors = {key: x for name, case in cases.items() for key, x in case.tensors(name).items()}
    save_file(tensors, path, {name: case.text() for name, case in cases.items()})


def verdicts(program: str, cases: dict[str, Case]) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cases.safetensors"
        write(path, cases)
        done = subprocess.run([program, path], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        return [[next(iter(cases)), "wrong", f"this operator's run ended with {done.returncode}"]]
    lines = [line.split("\t") for line in done.stdout.splitlines()]
    for line in lines:
        for names, how in ON_PURPOSE.items():
            if re.fullmatch(f"({names})#.*", line[0]) and re.fullmatch(how, line[2]):
                line[1] = "on purpose"
    return lines


def few_of(passed: dict[str, Case]) -> dict[str, Case]:
    """Up to three small cases with finite answers, each with settings that those before it lack."""

    def settings(case: Case) -> set[str]:
        return {key + re.sub(r"^-?(?!0x)[\d.,e-]+$", "", word) for key, word in case.words.items()}

    def is_telling(case: Case) -> bool:
        tensors = [*case.arguments.values(), *case.answers.values()]
        is_tame = all(
            bool((x.to_dense().abs() < 1e4).all()) for x in tensors if x.is_floating_point()
        )
        return (
            is_tame
            and case.size() <= MOST_IN_SAMPLE
            and case.arguments.get("0", tensors[0]).numel() > 3
        )

    left = {name: case for name, case in passed.items() if case.answers and is_telling(case)}
    chosen: dict[str, Case] = {}
    seen: set[str] = set()
    while left and len(chosen) < 3:
        name = max(left, key=lambda n: (len(settings(left[n]) - seen), -abs(left[n].size() - 60)))
        if settings(left[name]) <= seen:
            break
        seen |= settings(left[name])
        chosen[name] = left.pop(name)
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser("./run conformance", description=__doc__)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="default: all")
    parser.add_argument("--verbose", action="store_true", help="list every case that does not pass")
    parser.add_argument("--sample", action="store_true", help=f"write {SAMPLE.name} anew")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    known = subprocess.check_output([flags.program], text=True).split()
    if unknown := set(flags.operators) - set(known):
        parser.error(f"operators.cpp has no {min(unknown)}")
    if flags.sample and flags.operators:
        parser.error("the sample is of all operators")
    totals: Counter[str] = Counter()
    unstored: list[str] = []
    present: set[str] = set()
    sample: dict[str, Case] = {}
    for op in operators(flags.operators or known):
        cases = {f"{name_of(op)}#{n}": case for n, case in enumerate(cases_of(op, unstored))}
        passed = {}
        for name, verdict, why in verdicts(flags.program, cases) if cases else []:
            totals[verdict] += 1
            if verdict == "passed" and cases[name].answers:
                passed[name] = cases[name]
            elif verdict == "wrong" or (flags.verbose and verdict != "passed"):
                print(f"{verdict}: {name} ({cases[name].text()}): {why}", flush=True)
        if passed:
            present.add(op.name)
        sample |= few_of(passed)
    if flags.sample:
        write(SAMPLE, sample)

    totals["left out"] += len(unstored)
    print(f"PyTorch {torch.__version__}:", ", ".join(f"{n} {v}" for v, n in totals.most_common()))
    wanted = differentiable()
    print(
        f"{len(present & wanted)} of {len(wanted)} differentiable operators are one call in Spool"
    )
    if flags.verbose and not flags.operators:
        print("missing:", *sorted(wanted - present))
    return 1 if totals["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
