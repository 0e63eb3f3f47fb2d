import json
import math
import os
import shutil
import subprocess
import sys
import unittest
from collections import Counter

from programs import BIN, ROOT, ProgramTest, write_tensors

PEERS = ROOT / "apps/bench/peers"
CLASSES = {
    "chain": None,
    "ntm-1": 2,
    "ntm-32": 2,
    "mlp": 10,
    "pinn": None,
    "per-sample": 10,
    "cnn": 10,
    "unet": None,
    "graph": 10,
    "topk": None,
    "sketch-image": 200,
    "sketch-vector": 10,
    "gpt": 256,
    "recommender": 2,
    "gaussian-process": None,
}
# These take long, so they get one mode and two steps.
LARGE = {
    "wide-mlp": 10,
    "lstm": 128,
    "siren": None,
    "mobilenet": 10,
    "resnet": 10,
    "wide-gpt": 256,
}


def chain_by_hand(x, a, b):
    """The value of one element, and its derivatives by a and by b."""
    by_a = by_b = 0
    for _ in range(1000):
        y = math.tanh(x * a + b)
        x, by_a, by_b = y, (1 - y * y) * (a * by_a + x), (1 - y * y) * (a * by_b + 1)
    return x, by_a, by_b


def chain_inputs():
    value, by_a, by_b = chain_by_hand(1, 0.75, 0.25)
    vectors = {"batch.x": 1, "param.a": 0.75, "param.b": 0.25, "grad.a": by_a, "grad.b": by_b}
    tensors = {name: ("F32", [16], [number] * 16) for name, number in vectors.items()}
    return tensors | {"loss": ("F32", [], [16 * value])}


def patterned(count, salt):
    return [(n * (n + 1000 * salt) % 8191 * 31 % 255 - 127) / 128 for n in range(count)]


def product_by_hand(m, k, n):
    x, weight = patterned(m * k, 1), patterned(n * k, 2)
    y = [
        sum(x[row * k + i] * weight[column * k + i] for i in range(k))
        for row in range(m)
        for column in range(n)
    ]
    probe = sum(a * b for a, b in zip(y, patterned(m * n, 5), strict=True))
    return {"norm": math.hypot(*y), "probe": probe}


class Bench(ProgramTest):
    program = "spool-bench"

    def lines(self, *arguments):
        return [json.loads(line) for line in self.output("--seconds", 0, *arguments).splitlines()]

    def test_the_small_workloads_run_in_both_modes(self):
        self.assertEqual(self.output("--list").split(), [*CLASSES, *LARGE, "policy"])
        lines = self.lines(*CLASSES, "policy")
        for eager, replayed, name in zip(
            lines[::2], lines[1::2], [*CLASSES, "policy"], strict=True
        ):
            self.assertEqual((eager["peer"], eager["workload"]), ("spool", name))
            self.assertEqual((replayed["peer"], replayed["workload"]), ("spool-replay", name))
            self.assertAlmostEqual(replayed["first_loss"] / eager["first_loss"], 1, places=5)
            self.assertGreater(replayed["recorded_calls"], 0)
            if CLASSES.get(name):
                self.assertAlmostEqual(eager["first_loss"], math.log(CLASSES[name]), delta=0.3)

    def test_the_large_workloads_run(self):
        lines = self.lines("--mode", "replay", "--steps", 1, *LARGE)
        lines += self.lines("--mode", "replay", "--steps", 1, "--batch", 2, "resnet18")
        for line, (name, classes) in zip(lines, (LARGE | {"resnet18": 1000}).items(), strict=True):
            self.assertEqual(line["workload"], name)
            self.assertAlmostEqual(line["first_loss"], math.log(classes or 2), delta=0.7)
        self.assert_refused(1, "--batch is only for", "--batch", 2, "mlp")

    def test_the_sweep_has_every_kind_and_form(self):
        names = self.output("--list", "shapes").split()
        self.assertEqual(len(names), len(set(names)))
        counts = Counter((name.split("-")[0], name.split("-")[-1]) for name in names)
        for kind, forms, least in (
            ("product", "y dx dw", 60),
            ("product", "bf16 f16", 6),
            ("conv", "y dx dw", 40),
            ("attention", "y grad", 12),
        ):
            self.assertGreaterEqual(min(counts[kind, form] for form in forms.split()), least)

    def test_a_shape_gives_the_result_that_its_name_says(self):
        expected = product_by_hand(3, 5, 2)
        for line in self.lines(*(f"product-m3-k5-n2-{form}" for form in ("y", "bf16", "f16"))):
            for key, value in expected.items():
                self.assertAlmostEqual(line[key], value, delta=0.01 * expected["norm"])
        # With a kernel of 1 x 1, a convolution is a product over the places.
        for form in ("y", "dx", "dw"):
            one, other = self.lines(f"product-m24-k5-n7-{form}", f"conv-n2-c5-h3-w4-o7-k1-{form}")
            self.assertAlmostEqual(one["norm"] / other["norm"], 1, places=5)
        # With one key, each query gets its value.
        (line,) = self.lines("attention-b1-h2-l9-s1-d4-y")
        self.assertAlmostEqual(line["norm"], 3 * math.hypot(*patterned(8, 4)), places=5)

    def test_bad_shapes_are_refused(self):
        for name, message in (
            ("product-m3-k5-y", "lacks the size n"),
            ("product-m3-k5-n2-g2-y", "unknown size g"),
            ("product-m3-k5-n2-grad", "unknown form"),
            ("product-m3-k5x-n2-y", "'k5x'"),
            ("conv-n1-c4-h8-w8-o4-k3-g0-y", "must be at least 1"),
            ("conv-n1-c4-h8-w8-o4-k3-g3-dw", "does not fit"),
        ):
            self.assert_refused(1, message, name)

    def test_names_can_come_from_standard_input(self):
        result = self.start("--mode", "replay", "--seconds", 0, "-", input="chain\nmlp\nvgg\n")
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        self.assertEqual(
            [(line["peer"], line["workload"]) for line in lines],
            [("spool-replay", "chain"), ("spool-replay", "mlp")],
        )
        self.assertEqual(result.stderr, "spool-bench: there is no workload 'vgg'\n")

    def test_an_eager_step_is_never_called_replayed(self):
        result = self.start("--mode", "replay", "chain", env=os.environ | {"SPOOL_REPLAY": "off"})
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("SPOOL_REPLAY", result.stderr)

    def test_a_rehearsal_says_how_a_step_divides(self):
        (line,) = self.lines("--rehearse", "--threads", 4, "mlp")
        self.assertEqual(line["threads"], 4)
        self.assertGreater(line["meetings"], 0)
        self.assertTrue(0 < line["serial"] < 1 and 0 < line["evenness"] <= 1)

    def test_the_tape_grows_linearly_with_the_length(self):
        short, long = self.lines("lengths")
        self.assertAlmostEqual(long["peak_bytes"] / short["peak_bytes"], 401 / 41, delta=1.5)

    def test_slowdowns_are_ratios_of_two_times(self):
        lines = self.lines("--mode", "replay", "long-training", "denormals", "row-loops")
        self.assertLessEqual(
            {"spool-replay", "matmul", "slice_scatter"}, {line["subject"] for line in lines}
        )
        for line in lines:
            self.assertAlmostEqual(line["ratio"] * line["base_ms"] / line["ms"], 1, delta=0.02)

    def test_loss_and_gradients_are_checked_against_the_inputs(self):
        path = self.folder / "chain.safetensors"
        for mode in ("eager", "replay"):
            arguments = ("--inputs", ".", "--mode", mode, "chain")
            write_tensors(path, chain_inputs())
            self.assertAlmostEqual(
                self.lines(*arguments)[0]["first_loss"], chain_inputs()["loss"][2][0], places=4
            )
            for name, factor in (("grad.b", 1.01), ("loss", 1.0001)):
                dtype, shape, values = chain_inputs()[name]
                write_tensors(
                    path, chain_inputs() | {name: (dtype, shape, [factor * x for x in values])}
                )
                self.assert_refused(1, f"{name} differs", *arguments)
        self.assert_refused(1, "mlp.safetensors", "--inputs", ".", "mlp")
        self.assert_refused(2, "sketch-image", "vgg")


class Comparison(ProgramTest):
    """The real spool-bench, beside scripts that stand in for installed peers."""

    def setUp(self):
        super().setUp()
        (self.folder / "inputs").mkdir()
        write_tensors(self.folder / "inputs/chain.safetensors", chain_inputs())
        shutil.copy(PEERS / "models.py", self.folder / "inputs")
        shutil.copy(PEERS / "run_libtorch.cpp", self.folder)
        self.add_peer("torch/bin/python", ms=4e6, resident_bytes=3 << 20)
        self.add_peer("run_libtorch")
        self.add_peer("jax/bin/python", ms=1e-6)

    def add_peer(self, name, **figures):
        line = {"peer": name, "workload": "chain", "first_loss": chain_inputs()["loss"][2][0]}
        answer = f"echo '{json.dumps(line | figures)}'"
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"""#!/bin/sh
            case "$*" in
              *version*) echo 1.2.3 ;;
              *" -") while read name; do {answer}; done ;;
              *) {answer} ;;
            esac""")
        path.chmod(0o755)

    def start(self, *arguments):
        command = [
            sys.executable,
            "-B",
            PEERS / "compare.py",
            "--build",
            BIN.parent,
            "--peers",
            self.folder,
        ]
        return subprocess.run(
            [*command, "--seconds", "0", *arguments], capture_output=True, text=True, check=False
        )

    def test_every_figure_has_its_table_and_a_loss_shows(self):
        result = self.start("chain", "--figures", "steps,plans,memory,busy", "--rounds", "2")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("PyTorch 1.2.3, JAX 1.2.3", result.stdout)
        rows = [
            line[2:-2].split(" | ") for line in result.stdout.splitlines() if line.startswith("| `")
        ]
        leads, steps, first, plan, *growth, memory, busy = rows
        self.assertEqual(steps[3:], ["4,000,000", "4,000,000", "", "0.00000100"])
        self.assertEqual(leads[3:], [""])
        for ratio in leads[1:3]:
            self.assertRegex(ratio, r"^0\.\d+ \(0\.\d+ to 0\.\d+\)$")
        self.assertEqual([len(row) for row in (steps, first, plan, memory, busy)], [7, 7, 8, 4, 3])
        self.assertEqual(memory[3], "3.00")
        self.assertGreaterEqual(max(int(row[1].replace(",", "")) for row in growth), 100_000)

    def test_the_sweep_checks_results_and_sums_up(self):
        arguments = ("--figures", "shapes", "--cases", "m2-k1536-n576-(y|f16)")
        result = product_by_hand(2, 1536, 576)
        self.add_peer("torch/bin/python", ms=1e-6, way="MKL", **result)
        tables = self.start(*arguments).stdout
        self.assertRegex(tables, r"n576-y` \| 0\.0\d+ \(.*\| 0\.00000100 \|.*\| MKL \|")
        self.assertIn("| `product-m2-k1536-n576-f16` |", tables)
        self.assertRegex(tables, r"\| all \| 1 \| (0\.0\d+) \| \1 \| 1 \|")
        result["probe"] += 0.001 * result["norm"]
        self.add_peer("torch/bin/python", ms=1, way="MKL", **result)
        self.assertIn("the probe of spool on product-m2", self.start(*arguments).stderr)
        self.assertIn("matches none", self.start("--cases", "pooling").stderr)
        self.assertIn("not a regular expression", self.start("--cases", "(").stderr)

    def test_a_peer_that_does_other_work_or_dies_ends_it(self):
        self.add_peer("jax/bin/python", ms=1, first_loss=5)
        self.assertRegex(self.start("chain").stderr, "first loss of jax.* on chain is 5")
        (self.folder / "run_libtorch").write_text("#!/bin/sh\nexit 3\n")
        result = self.start("chain")
        self.assertEqual(result.returncode, 1)
        self.assertIn("libtorch ended with status 3 at chain", result.stderr)

    def test_unknown_names_are_refused(self):
        for arguments in (["vgg"], ["--figures", "steps,speed"]):
            result = self.start(*arguments)
            self.assertEqual(result.returncode, 2)
            self.assertRegex(result.stderr, "(vgg|speed) is not one of")


if __name__ == "__main__":
    unittest.main()
