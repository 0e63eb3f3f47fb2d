"""Runs spool-bench and the peers' programs, and reads the lines of JSON that they print."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Line = dict[str, Any]


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Program:
    title: str
    command: list[object]
    environment: dict[str, str] = field(default_factory=dict)

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [str(word) for word in (*self.command, *arguments)],
            env=os.environ | self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def output(self, *arguments: object) -> str:
        process = self.start(*arguments)
        text = process.communicate()[0]
        if process.returncode != 0:
            raise Failure(f"{self.title} ended with status {process.returncode}")
        return text

    def lines(self, *arguments: object) -> list[Line]:
        return [json.loads(line) for line in self.output(*arguments).splitlines()]


class Contestant:
    """A program that stays alive and times one workload whenever it is asked. So all take their
    turns at a workload within seconds, and a machine whose speed drifts treats them alike.
    """

    def __init__(self, program: Program, seconds: float) -> None:
        self.title = program.title
        self.start = partial(program.start, "--seconds", seconds, "-")
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> "Contestant":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()

    def time(self, workload: str) -> Line:
        # It starts in its own first turn, so that its start-up disturbs nobody's.
        self.process = self.process or self.start()
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        try:
            os.write(self.process.stdin.fileno(), f"{workload}\n".encode())
            answer = self.process.stdout.readline()
        except BrokenPipeError:
            answer = ""
        if not answer:
            raise Failure(f"{self.title} ended with status {self.process.wait()} at {workload}")
        # Idle OpenMP workers spin for up to 0.2 s, which would be at the next one's cost.
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)


@contextmanager
def busy_process() -> Iterator[None]:
    """Keeps one core busy, for no longer than this process lives."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as process:
        try:
            yield
        finally:
            process.kill()
