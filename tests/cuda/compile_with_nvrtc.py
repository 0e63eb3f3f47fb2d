"""Compiles the programs that the simulated device has met with the real NVRTC.

usage: compile_with_nvrtc.py LIBNVRTC FOLDER [--all]

Each formula has kernels for many dtypes and requests. Unless all are asked for, it takes those that
bring a new formula or a new form of line. Those that read f32 in packs must do so with 16-byte
loads, and stay in registers. A plan's must have all their sizes and strides built in. Starting
the compiler costs as much as a small kernel, so several kernels are compiled as one program.
"""

import ctypes
import math
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

ARCHITECTURES = ("sm_80", "sm_90")
BATCH_SIZE = 16
MOST_SPILLED_BYTES = 16  # ptxas may choose to spill a register or two, to fit another block


class Program(NamedTuple):
    options: list[str]
    source: str
    headers: dict[str, str]

    @property
    def name(self):
        return re.search(r"formula_[0-9a-f]{8}\w*", self.source)[0]

    @property
    def is_of_a_plan(self):
        return "JointArguments" in self.source

    def reads_packed_floats(self):
        place = "at" if "team.place" in self.source else "team.row"
        parts = ("Real = float;", "width = 4;", f" {place}.template load<float>")
        return not self.is_of_a_plan and all(part in self.source for part in parts)

    def features(self):
        # Numbers that only name a value, a cursor or a constant make no new form.
        lines = re.sub(r"(?<![Ff\d])\d[\w.]*", "", self.source).splitlines()
        if self.is_of_a_plan:  # its formulas are printed as any others are
            return {re.sub(r"(= \{|^formula_).*", "", line) for line in lines}
        return {self.name, *lines}


def read(path):
    options, source, *headers = path.read_text().split("\0")[:-1]
    return Program(options.split(), source, dict(zip(headers[::2], headers[1::2], strict=True)))


def covering(programs):
    seen = set()
    for program in sorted(programs, key=lambda p: (-len(p.source), p.source)):
        if not program.features() <= seen:
            seen |= program.features()
            yield program


def strings(items):
    return (ctypes.c_char_p * len(items))(*(item.encode() for item in items))


def batches(programs):
    """Each has programs with the same options and headers."""
    alike = {}
    for program in programs:
        alike.setdefault((*program.options, *program.headers.items()), []).append(program)
    for group in alike.values():
        count = math.ceil(len(group) / BATCH_SIZE)
        yield from (group[n::count] for n in range(count))


def joined(batch):
    """One program, in which the n-th kernel has a namespace of its own and is called kernel_n."""
    include = r"(?m)^#include .*\n"
    lines = list(dict.fromkeys(line for p in batch for line in re.findall(include, p.source)))
    for n, program in enumerate(batch):
        body = re.sub(include, "", program.source).replace(program.name, f"kernel_{n}")
        lines.append(f"namespace part_{n} {{\n{body}}}\n")
    return batch[0]._replace(source="".join(lines))


def compile_for(library, program, architecture):
    """Returns the log, and the PTX unless it failed."""
    nvrtc = ctypes.CDLL(library)
    handle = ctypes.c_void_p()

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(handle, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(handle, text)
        return text.value.decode()

    texts, names = strings(program.headers.values()), strings(program.headers)
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(handle), program.source.encode(), b"formula.cu", len(names), texts, names
    )
    options = [re.sub(r"sm_\d+", architecture, option) for option in program.options]
    options.append("--ptxas-options=--verbose")
    status = nvrtc.nvrtcCompileProgram(handle, len(options), strings(options))
    log, ptx = fetch("ProgramLog"), fetch("PTX")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(handle))
    return log, ptx if status == 0 else None


def faults_in(library, batch, architecture):
    log, ptx = compile_for(library, joined(batch), architecture)
    if ptx is None and len(batch) > 1:
        alone = [text for program in batch for text in faults_in(library, [program], architecture)]
        return alone or [f"a batch for {architecture} does not compile:\n{log}"]

    faults = []
    for n, program in enumerate(batch):
        heading = f"{program.name} for {architecture}"
        if ptx is None:
            faults.append(f"{heading} does not compile:\n{log}\n{program.source}")
            continue
        code = ptx.split(f".entry kernel_{n}(")[1].split(".entry ")[0].split("\n}\n")[0]
        if program.is_of_a_plan and "traversal_" in code:
            faults.append(f"{heading} reads its sizes from memory:\n{program.source}")
        rounds = "--gpu-architecture=sm_75" in program.options and "write<Bf16>" in program.source
        if rounds and ("cvt.rn.bf16x2" in code) != (architecture != "sm_75"):
            faults.append(f"{heading} does not round to bf16 as it should:\n{program.source}")
        if program.reads_packed_floats():
            spilled = re.search(rf"properties for kernel_{n}\n.* (\d+) bytes spill stores", log)[1]
            if int(spilled) > MOST_SPILLED_BYTES:
                faults.append(f"{heading} spills {spilled} bytes of registers:\n{program.source}")
            if not re.search(r"ld\.global\.v4\.[fub]32", code):
                faults.append(f"{heading} has no 16-byte load:\n{program.source}")
    return faults


def main():
    library, folder, *flags = sys.argv[1:]
    programs = [read(path) for path in Path(folder).iterdir()]
    chosen = programs if flags == ["--all"] else list(covering(programs))
    jobs = [(library, batch, target) for batch in batches(chosen) for target in ARCHITECTURES]
    oldest = [p for p in programs if "--gpu-architecture=sm_75" in p.options]
    jobs += [(library, batch, target) for batch in batches(oldest) for target in ("sm_75", "sm_80")]
    with ProcessPoolExecutor() as pool:
        faults = sum(pool.map(faults_in, *zip(*jobs, strict=True)), [])
    print(*faults[:5], sep="\n")
    print(
        f"{len(chosen)} of {len(programs)} kernels, from {len({p.name for p in chosen})} formulas,",
        f"for {' and '.join(ARCHITECTURES)}: {len(faults)} failed",
    )
    return 1 if faults or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
