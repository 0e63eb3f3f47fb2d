"""Programs under mpirun, on this machine."""

import json
import os
import re
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from images import write_stripes
from programs import (
    BIN,
    CHECKPOINT,
    ProgramTest,
    read_metrics,
    read_tensor_bytes,
    read_values,
    wait_for_a_save,
)

PATIENCE = 200  # seconds, after which a job counts as hung


class JobTest(ProgramTest):
    def launch(self, ranks, *arguments, before=(), through=(), **options):
        launcher = (os.environ["SPOOL_MPIRUN"], *before, "-n", ranks, *through)
        command = (*launcher, BIN / self.program, *arguments)
        job = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self.addCleanup(job.communicate)
        self.addCleanup(job.terminate)
        return job

    def finish(self, ranks, *arguments, **options):
        job = self.launch(ranks, *arguments, **options)
        output, errors = job.communicate(timeout=PATIENCE)
        self.assertEqual(job.returncode, 0, errors)
        return output

    def failure(self, job):
        errors = job.communicate(timeout=PATIENCE)[1]
        self.assertNotEqual(job.returncode, 0)
        return errors


class Mishaps(JobTest):
    program = "spool-mishaps"

    def test_each_ends_the_job_with_a_message_and_a_whole_checkpoint(self):
        for mishap, message in (
            ("throws", "the data is bad"),
            ("killed", "rank 1 .*signal 9"),
            ("returns", "out of step: rank [02] is averaging bucket 0"),
            ("sums", "out of step"),
            ("freezes", "out of step"),
        ):
            with self.subTest(mishap):
                self.assertRegex(self.failure(self.launch(3, mishap)), message)
                checkpoint = self.folder / "checkpoint"
                self.assertIn(b'"step":"2"', checkpoint.read_bytes())
                self.assertEqual(len(read_values(checkpoint)["weight"]), 300 * 300)
                checkpoint.unlink()

    def test_mpi_is_loaded_only_in_a_job(self):
        loaded = self.start("none", env=os.environ | {"LD_DEBUG": "files"})
        self.assertEqual(loaded.returncode, 0)
        self.assertIn("libstdc++", loaded.stderr)
        self.assertNotRegex(loaded.stderr, "libmpi|libspool-mpi|libnccl")

    def test_a_build_without_mpi_refuses_a_job(self):
        (self.folder / "libspool-mpi.so").write_text("not a library")
        job = self.launch(2, "none", before=("-x", f"LD_LIBRARY_PATH={self.folder}"))
        self.assertIn("one of 2 ranks, which needs a Spool that was built with", self.failure(job))

    def test_a_launcher_that_gives_only_the_rank_is_noticed(self):
        for name in ("PMIX_RANK", "PMI_RANK", "PMI_ID"):
            with self.subTest(name):
                (self.folder / "libspool-mpi.so").write_text("not a library")
                without_mpi = os.environ | {"LD_LIBRARY_PATH": str(self.folder)}
                result = self.start("none", env=without_mpi | {name: "1"})
                self.assertIn("rank 1 of a job, which needs a Spool", result.stderr)
                self.assertEqual(self.start("none", env=without_mpi | {name: "0"}).returncode, 0)

        # This is how Open MPI sees MPICH's `mpiexec -pmi-port`.
        result = self.start("none", env=os.environ | {"PMI_ID": "1"})
        self.assertIn("rank 1 of a job, but MPI sees 1", result.stderr)
        self.assertEqual(self.start("none", env=os.environ | {"PMI_ID": "0"}).returncode, 0)

        hiding_the_count = ("-u", "OMPI_COMM_WORLD_SIZE", BIN / self.program, "none")
        self.program = shutil.which("env")
        self.finish(2, *hiding_the_count)
        self.assertEqual(read_values(self.folder / "checkpoint")["spool.ranks.count"], [2])


class Training:
    flags = ()

    def outcome(self, out):
        metrics = [line | {"seconds": 0} for line in read_metrics(self.folder / out)]
        files = sorted(path.name for path in (self.folder / out).iterdir())
        return read_tensor_bytes(self.folder / out / CHECKPOINT), metrics, files

    def stop_one_rank(self, out, rank, number):
        """Signals it after the next save, and returns what the job then says."""
        job = self.launch(2, *self.flags, "--out", out, "--resume", "--save-every", 1)
        wait_for_a_save(job, self.folder / out / CHECKPOINT)
        tasks = Path(f"/proc/{job.pid}/task").glob("*/children")
        children = sorted(int(pid) for task in tasks for pid in task.read_text().split())
        os.kill(children[rank], number)
        return self.failure(job)

    def test_it_resumes_bit_for_bit_after_a_rank_is_stopped_or_killed(self):
        output = self.finish(2, *self.flags, "--out", "whole")
        self.assertEqual(output.count("2 rank(s)"), 1)
        self.assertEqual(read_metrics(self.folder / "whole")[-1]["ranks"], 2)
        # The checkpoint has whatever differs between the ranks.
        for name in read_values(self.folder / "whole" / CHECKPOINT):
            self.assertNotRegex(name, r"^spool\.ranks\.1\.(?!spool\.random)")

        self.assertEqual(self.stop_one_rank("out", 1, signal.SIGINT).count("--resume goes on"), 1)
        self.assertIn("signal 9", self.stop_one_rank("out", 0, signal.SIGKILL))
        self.assertEqual(self.finish(2, "--out", "out", "--resume").count("Resuming"), 1)
        self.assertEqual(self.outcome("out"), self.outcome("whole"))


class Ntm(Training, JobTest):
    program = "spool-ntm"
    flags = ("--task=recall", "--hidden=8", "--slots=8", "--width=4", "--batch=5", "--steps=200")

    def test_any_number_of_ranks_learns_the_same(self):
        self.output(*self.flags, "--out", "one", "--steps", 12)
        self.finish(3, *self.flags, "--out", "changing", "--steps", 4, "--no-replay")
        self.output("--out", "changing", "--resume", "--steps", 8, "--replay")
        self.finish(2, "--out", "changing", "--resume", "--steps", 12)
        self.assert_same(r"^model\.", 1e-3, "changing", "one")

        lines = read_metrics(self.folder / "changing")
        self.assertEqual([line["ranks"] for line in lines], [3, 1, 2])
        cost = sum(line["train_cost"] for line in lines) / 3
        self.assertAlmostEqual(cost, read_metrics(self.folder / "one")[0]["train_cost"], delta=1e-3)

    def test_another_number_of_ranks_does_not_keep_the_threads(self):
        self.finish(2, *self.flags, "--out", "out", "--steps", 1, "--threads", 3)
        self.assertIn("of 1 thread", self.output("--out", "out", "--resume", "--steps", 2))

    def test_ranks_with_other_flags_are_refused(self):
        other = (":", "-n", 1, BIN / self.program, *self.flags, "--lr", 0.25)
        job = self.launch(1, *self.flags, "--lr", 0.5, *other)
        self.assertIn("rank 0 has --lr 0.5, and rank 1 has --lr 0.25", self.failure(job))

    def test_a_batch_too_small_to_share(self):
        self.assertIn("no sequence", self.failure(self.launch(2, *self.flags, "--batch", 1)))


class Sketch(Training, JobTest):
    program = "spool-sketch"
    flags = ("--data=data", "--dim=64", "--epochs=12")

    def setUp(self):
        super().setUp()
        # The last batches have one image and two.
        write_stripes(self.folder / "data", train=257, test=66)

    def test_three_ranks_take_up_a_run_of_two_and_learn(self):
        self.stop_one_rank("out", 0, signal.SIGTERM)
        self.finish(3, "--out", "out", "--resume")
        lines = read_metrics(self.folder / "out")
        self.assertEqual([line["epoch"] for line in lines], list(range(1, 13)))
        self.assertEqual(lines[-1]["ranks"], 3)
        self.assertTrue(0.95 < lines[-1]["test_accuracy"] <= 1, lines[-1])
        self.assertLess(lines[-1]["train_loss"], lines[0]["train_loss"] / 2)

    def test_ranks_share_the_cores(self):
        unlimited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
        flags = (*self.flags, "--epochs", 1)
        output = self.finish(2, *flags, before=("--bind-to", "none"), env=unlimited)
        threads = int(re.search(r"2 rank\(s\) of (\d+) thread", output)[1])
        self.assertEqual(threads, max(len(os.sched_getaffinity(0)) // 2, 1))


@unittest.skipUnless("simulated" in os.environ.get("LD_LIBRARY_PATH", ""), "needs the device")
class OnDevices(JobTest):
    program = "spool-sketch"

    def test_two_devices_train_as_two_processors_do(self):
        write_stripes(self.folder / "data", train=65, test=4)
        for device in ("cpu", "cuda"):
            flags = ("--data=data", "--dim=32", "--epochs=2", "--device", device, "--out", device)
            self.finish(2, *flags)
        # Where a gradient is nearly 0, Adam turns its rounding into a whole step of the weight.
        self.assert_same(r"\.exp_avg$", 2e-5, "cuda", "cpu")
        got, want = (read_metrics(self.folder / out)[-1] for out in ("cuda", "cpu"))
        self.assertAlmostEqual(got["train_loss"], want["train_loss"], delta=1e-4)

    def launch_small(self, ranks, **options):
        write_stripes(self.folder / "data", train=4, test=2)
        flags = ("--data=data", "--dim=32", "--epochs=1", "--device=cuda", "--out=out")
        return self.launch(ranks, *flags, **options)

    def test_each_rank_may_see_only_its_own_device(self):
        choose = 'CUDA_VISIBLE_DEVICES=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@"'
        job = self.launch_small(2, through=("sh", "-c", choose, "sh"))
        errors = job.communicate(timeout=PATIENCE)[1]
        self.assertEqual(job.returncode, 0, errors)

    def test_a_network_fault_ends_the_job(self):
        job = self.launch_small(2, env=os.environ | {"SIMULATED_NETWORK_FAULT": "1"})
        self.assertRegex(self.failure(job), "NCCL has lost touch.*network error")


class Bench(JobTest):
    program = "spool-bench"

    def test_it_compares_one_rank_with_all(self):
        lines = list(map(json.loads, self.finish(2, "ranks", "--seconds", 0).splitlines()))
        self.assertEqual(
            [(line["ranks"], line["replay"]) for line in lines], [(2, False), (2, True)]
        )
        self.assertEqual(lines[0]["gradient_bytes"], 4 * 421_642)


if __name__ == "__main__":
    unittest.main()
