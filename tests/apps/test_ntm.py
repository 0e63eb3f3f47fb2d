import importlib.util
import math
import random
import statistics
import unittest
from collections import defaultdict
from xml.etree import ElementTree

from programs import ProgramTest, read_metrics, write_tensors

SMALL = ("--hidden", 8, "--slots", 8, "--width", 4, "--batch", 2, "--steps", 3)
CHECKPOINT = "out/checkpoint.safetensors"


def optimal_cost(draw):
    """In bits, on one sequence of the ngram task."""
    table = defaultdict(lambda: draw.betavariate(0.5, 0.5))
    seen = defaultdict(lambda: [0, 0])
    context = tuple(draw.randrange(2) for _ in range(5))
    cost = 0
    for _ in range(195):
        bit = int(draw.random() < table[context])
        cost -= math.log2((seen[context][bit] + 0.5) / (sum(seen[context]) + 1))
        seen[context][bit] += 1
        context = (*context[1:], bit)
    return cost


class Ntm(ProgramTest):
    program = "spool-ntm"

    def train(self, *flags):
        self.assertNotIn("\x1b", self.output(*SMALL, "--out", "out", *flags))
        return read_metrics(self.folder / "out")[-1]

    def titles(self, path):
        return [text.text for text in ElementTree.parse(self.folder / path).iterfind(".//{*}text")]

    def test_an_untrained_model_pays_about_a_bit_for_each_bit(self):
        bits = {"copy": 84, "repeat-copy": 9 * 31.25, "recall": 18, "ngram": 195, "sort": 128}
        for task, count in bits.items():
            last = self.train("--task", task)
            self.assertEqual(last["step"], 3)
            self.assertAlmostEqual(last["cost"] / count, 1, delta=0.08, msg=task)
            self.assertIn("sequences", self.titles("out/learning-curve.svg"))

    def test_the_optimal_predictor_pays_what_it_does_in_a_simulation(self):
        draw = random.Random(0)
        expected = statistics.mean(optimal_cost(draw) for _ in range(1000))
        # Each of the two means has a standard error of 0.9.
        self.assertAlmostEqual(self.train("--task", "ngram")["optimal_cost"], expected, delta=4)

    def test_every_kind_of_model_trains_and_is_tried(self):
        for flags, heads in (
            (("--controller", "feedforward", "--read-heads", 2, "--write-heads", 3), 5),
            (("--shifts", "softmax", "--slots", 3, "--width", 1, "--lr", 10), 2),
            (("--model", "lstm"), 0),
        ):
            last = self.train(*flags)
            self.assertTrue(math.isfinite(last["cost"]))
            self.assertEqual(list(last["bit_error"]), ["20", "40", "80", "120"])
            self.assertEqual(sum("head" in title for title in self.titles("out/memory.svg")), heads)
            text = self.output("eval", "--checkpoint", CHECKPOINT, "--length", 40, "--picture", "a")
            self.assertIn(f"({100 * last['bit_error']['40']:.4f}%)", text)
            self.assertEqual(self.titles("a"), self.titles("out/memory.svg"))

    def test_a_rate_that_saturates_every_head_makes_no_nan(self):
        for controller in ("lstm", "feedforward"):
            flags = ("--task", "recall", "--steps", 40, "--lr", 30, "--controller", controller)
            self.assertTrue(math.isfinite(self.train(*flags)["cost"]))

    def test_a_run_that_overflows_is_not_saved(self):
        flags = ("--model", "lstm", "--lr", 1e38, "--steps", 50, "--save-every", 1)
        self.assert_refused(1, "is not finite", *SMALL, *flags)

    @unittest.skipUnless(importlib.util.find_spec("safetensors"), "needs Python's safetensors")
    def test_python_opens_the_checkpoint(self):
        from safetensors import safe_open

        self.train()
        with safe_open(self.folder / CHECKPOINT, "numpy") as file:
            self.assertEqual(file.metadata()["spool.checkpoint_version"], "2")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        self.assertEqual(tensors["model.machine.focus0"].shape, (2, 8))
        self.assertEqual((tensors["step"], tensors["optimizer.beta2"]), (3, 0.999))

    def test_refusals(self):
        self.assert_refused(2, "repeat-copy", "--task", "paste")
        self.assert_refused(2, "from 3 to", "--slots", 2)
        self.assert_refused(2, "--lr", "--lr", "nan")
        self.assert_refused(2, "from 1 to", "--save-every", 0)
        self.assert_refused(2, "--checkpoint is required", "eval")
        self.assert_refused(1, "No such file", "eval", "--checkpoint", CHECKPOINT)
        write_tensors(self.folder / "plain", {})
        self.assert_refused(1, "not a checkpoint", "eval", "--checkpoint", "plain")
        self.train("--task", "recall")
        trial = ("eval", "--checkpoint", CHECKPOINT)
        self.assert_refused(2, "from 1 to 1000", *trial, "--length", 10**9)
        self.assert_refused(1, "at least 2 items", *trial, "--length", 1)
        self.assert_refused(1, "is for repeat-copy", *trial, "--repeats", 2)
        self.assert_refused(1, "--task recall, not sort", "--out", "out", "--resume", "--task=sort")


if __name__ == "__main__":
    unittest.main()
