"""The programs with --device cuda: on the simulated device, and where there is none."""

import os
import re
import shutil
import signal
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from images import write_stripes
from programs import (
    BIN,
    CHECKPOINT,
    ProgramTest,
    read_metrics,
    read_tensor_bytes,
    read_values,
    wait_for_a_save,
    write_tensors,
)


class DeviceTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.counting = os.environ | {"SIMULATED_WAITS": str(self.folder / "waits")}

    def waits(self):
        return int((self.folder / "waits").read_text())


class Sketch(DeviceTest):
    program = "spool-sketch"

    def train(self, out, device, count):
        data = self.folder / f"data-{count}"
        if not data.exists():
            write_stripes(data, train=count, test=4)
        flags = ("--data", data, "--out", out, "--epochs", 1, "--dim", 32, "--device", device)
        result = self.start(*flags, env=self.counting)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return read_metrics(self.folder / out)[0]

    def test_it_trains_as_on_the_cpu_and_no_step_waits(self):
        self.train("short", "cuda", 8)
        waits_for_one_step = self.waits()
        got = self.train("cuda", "cuda", 136)
        self.assertEqual((got["step"], self.waits()), (3, waits_for_one_step))
        want = self.train("cpu", "cpu", 136)
        self.assertAlmostEqual(got["train_loss"], want["train_loss"], delta=1e-4)
        self.assertEqual(got["test_accuracy"], want["test_accuracy"])
        self.assert_same(r"^model\.", 1e-3, "cuda", "cpu")


class Ntm(DeviceTest):
    program = "spool-ntm"
    small = ("--hidden", 8, "--slots", 8, "--width", 4, "--batch", 2, "--lr", 0.01)
    save_every = 3

    def train_on_cpu(self, out, steps, *flags):
        self.output(*self.small, "--out", out, "--steps", steps, *flags)

    def train_on_device(self, out, *flags):
        """Stops it after a save, since the scores at its end take long. Returns the step."""
        arguments = (*self.small, "--out", out, "--steps", 99, "--save-every", self.save_every)
        with subprocess.Popen(
            [BIN / self.program, *map(str, (*arguments, *flags)), "--device", "cuda"],
            cwd=self.folder,
            env=self.counting,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            wait_for_a_save(process, self.folder / out / CHECKPOINT)
            process.send_signal(signal.SIGINT)
            message = process.stderr.read()
        self.assertEqual(process.returncode, 130, message)
        return int(re.search(r"saved at step (\d+)", message)[1])

    def test_it_trains_as_on_the_cpu_and_waits_only_to_save(self):
        step = self.train_on_device("cuda")
        tensors = len(read_tensor_bytes(self.folder / "cuda" / CHECKPOINT)[0])
        self.assertLessEqual(self.waits(), -(-step // self.save_every) * tensors)
        self.train_on_cpu("cpu", step)
        self.assert_same(r"^model\.", 1e-3, "cuda", "cpu")

    def test_a_run_moves_to_the_device_and_back(self):
        self.train_on_cpu("moved", 2)
        step = self.train_on_device("moved", "--resume")
        self.train_on_cpu("moved", step + 2, "--resume")
        self.train_on_cpu("cpu", step + 2)
        self.assert_same(r"^model\.", 1e-3, "moved", "cpu")


class OwnLayer(ProgramTest):
    program = "examples/own_layer"

    def test_a_users_layer_runs_on_the_device(self):
        self.assertRegex(self.output("cuda"), r"^\[-3, 10\].*\ngradcheck passed")


class Tool(ProgramTest):
    program = "spool"

    def setUp(self):
        super().setUp()
        write_tensors(self.folder / "in", {"data": ("F32", [3], [-1, 0, 2])})
        self.cache = self.folder / "cache"

    def relu(self, device, out="out", **changes):
        environment = {k: str(v) for k, v in (os.environ | changes).items() if v is not None}
        flags = ("--in", "in", "--out", out, "--device", device)
        return self.start("apply", "relu", *flags, env=environment)

    def compilations(self, out="out"):
        """How many kernels a run on the test's own cache compiles."""
        programs = self.folder / f"{out}-programs"
        shutil.rmtree(programs, ignore_errors=True)
        result = self.relu("cuda", out, XDG_CACHE_HOME=self.cache, SIMULATED_PROGRAMS=programs)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertEqual(read_values(self.folder / out), {"output": [0, 0, 2]})
        return len(list(programs.glob("*")))

    def test_kernels_are_cached_on_disk_and_damaged_ones_rebuilt(self):
        self.assertEqual([self.compilations(), self.compilations()], [1, 0])
        (entry,) = self.cache.glob("spool/*")
        for folder in (self.cache, entry.parent):
            self.assertEqual(folder.stat().st_mode & 0o777, 0o700)
        whole = entry.read_bytes()
        for damaged in (b"", whole[:-1], whole[:-900] + b"?" + whole[-899:]):
            entry.write_bytes(damaged)
            self.assertEqual([self.compilations(), self.compilations()], [1, 0])

    def test_processes_share_the_cache(self):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(self.compilations, "abcdef"))
        self.assertEqual(len(list(self.cache.glob("spool/*"))), 1)
        self.assertEqual(self.compilations(), 0)

    def test_a_cache_that_cannot_be_written_only_costs_time(self):
        self.cache.write_text("not a folder")
        self.assertEqual([self.compilations(), self.compilations()], [1, 1])

    def test_gpus_that_nvrtc_does_not_know(self):
        programs = self.folder / "programs"
        own = {"XDG_CACHE_HOME": self.cache, "SIMULATED_PROGRAMS": programs}
        newer = self.relu("cuda", SIMULATED_ARCHITECTURE=130, **own)
        self.assertEqual((newer.returncode, newer.stderr), (0, ""))
        self.assertEqual(read_values(self.folder / "out"), {"output": [0, 0, 2]})
        self.assertIn("=compute_90 ", next(programs.iterdir()).read_text())
        older = self.relu("cuda", SIMULATED_ARCHITECTURE=70, **own)
        self.assertRegex(older.stderr, "the GPU is sm_70, and NVRTC .* needs sm_75 or later")

    def test_the_real_libraries_without_a_gpu(self):
        real = {"LD_LIBRARY_PATH": None, "CUDA_VISIBLE_DEVICES": ""}
        result = self.relu("cuda", **real)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, r"cannot open the device 'cuda': .*(Driver|NoDevice|Stub)")

    def test_the_backend_works_without_cudnn(self):
        (self.folder / "libspool-cudnn.so").write_text("not a library")
        path = {"LD_LIBRARY_PATH": f"{self.folder}:{os.environ['LD_LIBRARY_PATH']}"}
        result = self.start("check", "depthwise", "--small", "--device=cuda", env=os.environ | path)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertRegex(result.stdout, r"\nconvolve +\d+ +its default form: cuDNN is absent")

    def test_broken_cuda_libraries_leave_the_cpu_working(self):
        for version in (12, 13):
            (self.folder / f"libcudart.so.{version}").write_text("not a library")
        result = self.relu("cuda", LD_LIBRARY_PATH=self.folder)
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stderr, "there is no device 'cuda'.*libcudart.so.1")
        self.assertEqual(self.relu("cpu", LD_LIBRARY_PATH=self.folder).returncode, 0)


if __name__ == "__main__":
    unittest.main()
