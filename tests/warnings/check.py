"""Compiles mistakes.cpp with the command given, and compares its warnings with its comments."""

import re
import subprocess
import sys
from pathlib import Path

source = Path(__file__).with_name("mistakes.cpp")
wanted = {
    number: line.partition("// warns: ")[2]
    for number, line in enumerate(source.read_text().splitlines(), 1)
    if "// warns: " in line
}
result = subprocess.run([*sys.argv[1:], source], capture_output=True, text=True, check=False)
if result.returncode != 0:
    sys.exit(result.stderr)

faults = []
warned = set()
for path, number, text in re.findall(r"^(.*?):(\d+):\d+: warning: (.*)", result.stderr, re.M):
    words = wanted.get(int(number)) if Path(path) == source else None
    if words is not None and words in text:
        warned.add(int(number))
    else:
        faults.append(f"{path}:{number} should not warn: {text}")
faults += [f"line {number} should warn of {wanted[number]}" for number in wanted.keys() - warned]
sys.exit("\n".join(faults) or None)
