"""Runs the built programs as a user would."""

import json
import math
import os
import re
import struct
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

BIN = Path(os.environ["SPOOL_BIN"])
ROOT = Path(__file__).parents[2]
CHECKPOINT = "checkpoint.safetensors"
CODES = {"F64": "d", "F32": "f", "I64": "q", "I32": "i", "I8": "b", "U8": "B", "BOOL": "?"}


def write_tensors(path, tensors):
    """`tensors` maps each name to (dtype, shape, values)."""
    header, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        chunk = struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(chunk)],
        }
        data += chunk
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def read_values(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    return {
        name: list(
            struct.unpack_from(
                f"<{math.prod(entry['shape'])}{CODES[entry['dtype']]}",
                raw,
                start + entry["data_offsets"][0],
            )
        )
        for name, entry in json.loads(raw[8:start]).items()
        if name != "__metadata__"
    }


def read_tensor_bytes(path):
    """The header's entries and all the data, without the metadata."""
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    entries = json.loads(raw[8:start])
    del entries["__metadata__"]
    return entries, raw[start:]


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def wait_for_a_save(process, checkpoint):
    """Until the file is another than now, or the process has ended."""

    def contents():
        return checkpoint.exists() and checkpoint.read_bytes()

    before = contents()
    while contents() == before and process.poll() is None:
        time.sleep(0.001)


class ProgramTest(unittest.TestCase):
    program = ""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *arguments, **options):
        return subprocess.run(
            [BIN / self.program, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
            **options,
        )

    def output(self, *arguments):
        result = self.start(*arguments)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return result.stdout

    def assert_refused(self, status, words, *arguments):
        result = self.start(*arguments)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertIn(words, result.stderr)
        self.assertEqual(result.stderr.count("\n"), 1, result.stderr)

    def assert_same(self, pattern, share, *outs):
        """Each tensor whose name fits, to this share of its norm, in two folders' checkpoints."""
        got, want = (read_values(self.folder / out / CHECKPOINT) for out in outs)
        names = [name for name in want if re.search(pattern, name)]
        self.assertTrue(names)
        for name in names:
            error = sum((a - b) ** 2 for a, b in zip(got[name], want[name], strict=True))
            self.assertLessEqual(error, share**2 * sum(b * b for b in want[name]), name)
