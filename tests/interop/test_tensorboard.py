"""Gives the runs of tests/core/watching_test.cpp and of both apps to TensorBoard's reader."""

import io
import logging
import math
import shutil
import unittest

from images import write_stripes
from programs import CHECKPOINT, ProgramTest, read_metrics
from readers import need, write_files

need("tensorboard", "PIL")
from PIL import Image  # noqa: E402
from tensorboard.backend.event_processing import plugin_event_accumulator  # noqa: E402
from tensorboard.util.tensor_util import make_ndarray  # noqa: E402

logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of each resumed run


def read_run(folder):
    """For each name, its steps and values, as TensorBoard's server has them."""
    run = plugin_event_accumulator.EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {
        name: [(each.step, make_ndarray(each.tensor_proto).tolist()) for each in run.Tensors(name)]
        for name in run.Tags()["tensors"]
    }


class Writer(ProgramTest):
    def setUp(self):
        super().setUp()
        write_files("tensorboard", self.folder)

    def test_scalars_histograms_and_images(self):
        run = read_run(self.folder / "kinds")
        self.assertEqual(run["loss/train"], [(3, 0.25), (2**40, math.inf)])
        self.assertEqual(run["größe \ufffd"], [(0, 1)])
        buckets = [[3 * n, 3 * n + 3, 3 + (n == 29)] for n in range(30)]
        self.assertEqual(run["spread"], [(1, buckets)])
        self.assertEqual(run["flat"], [(1, [[1, 1, 4]])])
        self.assertEqual(run["empty"], [(1, [])])
        for name, mode, size, pixels in (
            ("colour", "RGB", (3, 2), [n + 6 * c for n in range(6) for c in range(3)]),
            ("grey", "L", (4, 1), [0, 51, 255, 0]),
            ("clear", "RGBA", (1, 1), [255] * 4),
        ):
            width, height, png = run[name][0][1]
            image = Image.open(io.BytesIO(png))
            self.assertEqual((int(width), int(height)), size)
            self.assertEqual((image.mode, image.size, list(image.tobytes())), (mode, size, pixels))

    def test_a_resumed_run_drops_what_came_after_its_checkpoint(self):
        self.assertEqual(
            read_run(self.folder / "resumed")["x"], [*enumerate([1, 1, 1, 1, 2, 2, 3])]
        )

    def test_a_file_that_was_cut_off_loses_one_event_and_hides_no_later_file(self):
        second = sorted((self.folder / "resumed").iterdir())[1]
        whole = second.read_bytes()
        for lost in range(1, 30):
            second.write_bytes(whole[:-lost])
            points = read_run(self.folder / "resumed")["x"]
            self.assertEqual(points[3:], [(3, 1), (4, 2), (6, 3)])

    def test_threads_share_a_writer(self):
        points = [(n, n) for n in range(200)]
        self.assertEqual(read_run(self.folder / "threads"), {"a": points, "b": points})


class Apps(ProgramTest):
    def assert_shown(self, name, weight):
        run, lines = read_run(self.folder / "out/tensorboard"), read_metrics(self.folder / "out")
        for points in (run[name], run[weight]):
            self.assertEqual([step for step, _ in points], [line["step"] for line in lines])
        for (_, value), line in zip(run[name], lines, strict=True):
            self.assertAlmostEqual(value, line[name], delta=1e-6 * line[name])

    def test_ntm_resumed_from_an_earlier_checkpoint(self):
        self.program = "spool-ntm"
        flags = ("--out", "out", "--tensorboard", "--resume", "--task", "ngram", "--model", "lstm")
        self.output(*flags, "--hidden", 2, "--batch", 1, "--steps", 2)
        shutil.copy(self.folder / "out" / CHECKPOINT, self.folder)
        self.output(*flags, "--steps", 4)
        shutil.copy(self.folder / CHECKPOINT, self.folder / "out")
        self.output(*flags, "--steps", 3)
        self.assert_shown("train_cost", "model.baseline.out.weight")

    def test_sketch_started_afresh(self):
        self.program = "spool-sketch"
        write_stripes(self.folder / "data", 64, 8)
        for epochs in (3, 2):
            self.output("--data", "data", "--out", "out", "--epochs", epochs, "--tensorboard")
        self.assert_shown("train_loss", "model.out.weight")


if __name__ == "__main__":
    unittest.main()
