"""Both apps, stopped in every way, end as if they had never been."""

import random
import resource
import signal
import subprocess
import time
import unittest

from images import write_stripes
from programs import BIN, ProgramTest, read_metrics, read_tensor_bytes, wait_for_a_save


class Resuming:
    flags = ()

    def outcome(self, out):
        metrics = [line | {"seconds": 0} for line in read_metrics(self.folder / out)]
        files = sorted(path.name for path in (self.folder / out).iterdir())
        curve = (self.folder / out / "learning-curve.svg").read_text()
        return read_tensor_bytes(self.checkpoint(out)), metrics, files, curve

    def checkpoint(self, out):
        return self.folder / out / "checkpoint.safetensors"

    def unbroken(self):
        self.output(*self.flags, "--out", "whole")
        return self.outcome("whole")

    def launch(self, *flags):
        process = subprocess.Popen(
            [BIN / self.program, *map(str, (*self.flags, "--out", "out", "--resume", *flags))],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def test_killed_at_any_moment(self):
        draw = random.Random(0)
        statuses = []
        for _ in range(12):
            process = self.launch("--save-every", 1)
            if statuses:
                wait_for_a_save(process, self.checkpoint("out"))
            time.sleep(draw.uniform(0, 0.02))
            process.kill()
            statuses.append(process.wait())
        self.assertGreaterEqual(statuses.count(-signal.SIGKILL), 2)
        self.output(*self.flags, "--out", "out", "--resume")
        self.assertEqual(self.outcome("out"), self.unbroken())

    def test_lines_after_the_checkpoint_are_not_doubled(self):
        process = self.launch("--save-every", 7)
        wait_for_a_save(process, self.checkpoint("out"))
        process.kill()
        process.wait()
        with (self.folder / "out/metrics.jsonl").open("a") as metrics:
            metrics.write('{"step": 100}\n{"ste')
        self.output("--out", "out", "--resume")
        self.output("--out", "out", "--resume")
        self.assertEqual(self.outcome("out"), self.unbroken())

    def test_ctrl_c_saves(self):
        process = self.launch("--save-every", 10**6)
        self.assertIn("has no checkpoint yet", process.stdout.readline())
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), 130)
        self.assertIn("--resume goes on", process.stderr.read())
        self.assertIn("Resuming", self.output("--out", "out", "--resume"))
        self.assertEqual(self.outcome("out"), self.unbroken())

    def test_a_full_disk_keeps_the_last_checkpoint(self):
        process = self.launch("--save-every", 2)
        wait_for_a_save(process, self.checkpoint("out"))
        process.kill()
        process.wait()
        before = self.checkpoint("out").read_bytes()
        room = (len(before) // 2, len(before) // 2)
        result = self.start(
            *("--out", "out", "--resume", "--save-every", 1),
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, room),
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write out/checkpoint.safetensors", result.stderr)

        metrics = self.folder / "out/metrics.jsonl"
        metrics.unlink()
        metrics.symlink_to("/dev/full")
        self.assert_refused(1, "No space left", "--out", "out", "--resume")
        metrics.unlink()
        self.assertEqual(self.checkpoint("out").read_bytes(), before)
        self.output("--out", "out", "--resume")
        self.assertEqual(self.outcome("out"), self.unbroken())

    def test_an_earlier_run_is_neither_lost_nor_contradicted(self):
        self.unbroken()
        before = self.checkpoint("whole").read_bytes()
        self.assert_refused(1, "with --seed 3, not 4", "--out", "whole", "--resume", "--seed", 4)
        for _ in range(2):
            self.assertIn("afresh", self.output(*self.flags, "--out", "whole"))
        kept = self.folder / "whole/earlier-1.safetensors"
        self.assertEqual(kept.read_bytes(), before)
        self.checkpoint("whole").write_bytes(before[:-1])
        self.assert_refused(1, "truncated", "--out", "whole", "--resume")
        self.checkpoint("whole").write_bytes(before[:-1] + bytes([before[-1] ^ 1]))
        self.assert_refused(1, "damaged", "--out", "whole", "--resume")


class Ntm(Resuming, ProgramTest):
    program = "spool-ntm"
    flags = ("--task=recall", "--hidden=8", "--slots=8", "--batch=1", "--steps=120", "--seed=3")

    def test_the_number_of_threads_is_kept(self):
        self.output(*self.flags, "--out", "out", "--steps", 1, "--threads", 3)
        self.assertIn("3 thread(s)", self.output("--out", "out", "--resume", "--steps", 2))

    def test_more_steps_continue_the_same_run(self):
        self.output(*self.flags, "--out", "out", "--steps", 100)
        self.output("--out", "out", "--resume", "--steps", 120)
        self.assertEqual(self.outcome("out")[0], self.unbroken()[0])


class Sketch(Resuming, ProgramTest):
    program = "spool-sketch"
    flags = ("--data=data", "--dim=32", "--epochs=4", "--validate", "--seed=3")

    def setUp(self):
        super().setUp()
        write_stripes(self.folder / "data")

    def test_a_run_resumes_exactly_on_other_threads(self):
        for threads in (2, 3, 7):
            process = self.launch("--save-every", 1, "--threads", threads)
            wait_for_a_save(process, self.checkpoint("out"))
            process.kill()
            process.wait()
        self.output(*self.flags, "--out", "out", "--resume", "--threads", 16)
        self.output(*self.flags, "--out", "whole", "--threads", 1)
        self.assertEqual(self.outcome("out")[0], self.outcome("whole")[0])


if __name__ == "__main__":
    unittest.main()
