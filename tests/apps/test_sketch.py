import gzip
import json
import random
import struct
import unittest
from xml.etree import ElementTree

from programs import ProgramTest


def idx(shape, values):
    return struct.pack(f">xxBB{len(shape)}I", 8, len(shape), *shape) + bytes(values)


def stripes(count):
    """Noisy 8 x 6 images whose stripes run down, across or aslant."""
    draw = random.Random(count)
    labels = [draw.randrange(3) for _ in range(count)]
    pixels = [
        (column, row, row + column)[label] % 2 * 100 + draw.randrange(150)
        for label in labels
        for row in range(8)
        for column in range(6)
    ]
    return idx([count, 8, 6], pixels), idx([count], labels)


class Sketch(ProgramTest):
    program = "spool-sketch"

    def setUp(self):
        super().setUp()
        self.data = self.folder / "data"
        self.data.mkdir()
        for part, count in (("train", 300), ("t10k", 70)):
            images, labels = stripes(count)
            (self.data / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
            (self.data / f"{part}-labels.idx1-ubyte").write_bytes(labels)

    def train(self, out, *flags):
        text = self.output("--data", "data", "--out", out, "--epochs", 4, *flags)
        self.assertNotIn("\x1b", text)
        lines = (self.folder / out / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def test_each_pooling_learns(self):
        for pool in ("compact", "bilinear", "average"):
            metrics = self.train("out", "--pool", pool, "--dim", 128)
            self.assertEqual([line["epoch"] for line in metrics], [1, 2, 3, 4])
            self.assertGreater(metrics[-1]["test_accuracy"], 0.95)
            ElementTree.parse(self.folder / "out/learning-curve.svg")

    def test_a_seed_gives_the_same_weights(self):
        def weights(seed):
            self.train("out", "--epochs", 1, "--seed", seed, "--threads", 2)
            return (self.folder / "out/weights.safetensors").read_bytes()

        first = weights(1)
        self.assertEqual(first, weights(1))
        self.assertNotEqual(first, weights(2))

    def test_validation_does_not_read_the_test_set(self):
        (self.data / "t10k-labels.idx1-ubyte").unlink()
        self.assertIn("validation_accuracy", self.train("out", "--epochs", 1, "--validate")[-1])

    def test_the_error_table_keeps_within_its_bound(self):
        rows = [
            list(map(float, line.split()))
            for line in self.output("error", "--dim", "16,100", "--trials", 300).splitlines()[3:]
        ]
        self.assertEqual([row[0] for row in rows], [16, 100])
        for _, bias, standard_error, variance, bound in rows:
            self.assertLess(abs(bias), 4 * standard_error)
            self.assertLess(variance, bound)

    def test_refusals(self):
        self.assert_refused(2, "average,bilinear,compact", "--pool", "max")
        self.assert_refused(2, "from 1 to", "--epochs", 0)
        self.assert_refused(2, "from 1 to", "--threads", "many")
        self.assert_refused(1, "cannot read the folder 'nowhere'", "--data", "nowhere")
        self.assert_refused(1, "has no IDX file", "--data", ".")
        self.assert_refused(
            1, "cannot make", "--data", "data", "--out", "data/t10k-labels.idx1-ubyte/x"
        )
        labels = self.data / "train-labels.idx1-ubyte"
        labels.write_bytes(labels.read_bytes()[:-1])
        self.assert_refused(1, "truncated", "--data", "data")
        labels.write_bytes(idx([2], [0, 1]))
        self.assert_refused(1, "each of the 300 images", "--data", "data")
        (self.data / "more-train-labels").touch()
        self.assert_refused(1, "could be the train labels", "--data", "data")


if __name__ == "__main__":
    unittest.main()
