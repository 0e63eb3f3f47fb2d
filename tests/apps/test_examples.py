"""Each example in small, on files that are made here."""

import math
import random
import re
import struct
import unittest
import zipfile

from images import write_stripes
from llama import likeliest, write_llama
from programs import ProgramTest, write_tensors


def npy(code, shape, values):
    kind = {"f": "<f4", "h": "<i2"}[code]
    header = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}}}\n".encode()
    data = struct.pack(f"<{len(values)}{code}", *values)
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data


def figures(words, text):
    return [float(figure) for figure in re.findall(rf"{words} ([\d.]+\d)", text)]


class Weights(dict):
    draw = random.Random(0)

    def random(self, name, shape, inputs):
        values = [self.draw.gauss(0, inputs**-0.5) for _ in range(math.prod(shape))]
        self[name] = ("F32", shape, values)

    def filled(self, prefix, size, **values):
        for name, value in values.items():
            self[f"{prefix}.{name}"] = ("F32", [size], [value] * size)


class ResNet(ProgramTest):
    program = "examples/resnet"

    def test_fine_tuning_raises_the_accuracy(self):
        weights = Weights()

        def add(conv, norm, inputs, outputs, side):
            weights.random(f"{conv}.weight", [outputs, inputs, side, side], inputs * side * side)
            weights.filled(norm, outputs, weight=1, bias=0, running_mean=0, running_var=1)
            weights[f"{norm}.num_batches_tracked"] = ("I64", [], [7])

        add("conv1", "bn1", 3, 8, 7)
        inputs = 8
        for name, width in ((f"layer{n + 1}.{k}", 8 << n) for n in range(4) for k in range(2)):
            add(f"{name}.conv1", f"{name}.bn1", inputs, width, 3)
            add(f"{name}.conv2", f"{name}.bn2", width, width, 3)
            if inputs != width:
                add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, width, 1)
            inputs = width
        weights.random("fc.weight", [5, 64], 64)
        write_tensors(self.folder / "weights", weights)
        write_stripes(self.folder / "data")
        scores = figures("accuracy", self.output("weights", "--data", "data", "--epochs", 6))
        self.assertLess(scores[0], 0.6)
        self.assertGreater(scores[-1], 0.9)
        self.assertEqual(scores[-1], max(scores))


class Gpt(ProgramTest):
    program = "examples/gpt"

    def test_a_new_model_learns_a_text_and_goes_on_with_it(self):
        (self.folder / "text").write_text("the tape plays backwards. " * 40)
        text = self.output("text", "--steps", 100, "--batch", 8, "--length", 32)
        before, after = figures("held-out loss", text)
        self.assertLess(after, before / 4)
        self.assertIn("plays backwards. the tape", text.splitlines()[-1])
        again = self.output("text", "--weights", "gpt.safetensors", "--steps", 1, "--length", 32)
        self.assertAlmostEqual(figures("held-out loss", again)[0], after, places=3)
        self.assert_refused(1, "cannot read none", "none")
        self.assert_refused(2, "no folder", "text", "--out", "missing/model")

    def test_fine_tuning_in_every_way_gives_one_result(self):
        weights = Weights()
        weights.random("transformer.wte.weight", [20, 16], 16)
        weights.random("transformer.wpe.weight", [24, 16], 16)
        weights.filled("transformer.ln_f", 16, weight=1, bias=0)
        sizes = {"attn.c_attn": [16, 48], "attn.c_proj": [16, 16]}
        sizes |= {"mlp.c_fc": [16, 64], "mlp.c_proj": [64, 16]}
        for block in (f"transformer.h.{n}" for n in range(3)):
            weights.filled(f"{block}.attn", 1, bias=1)
            for norm in ("ln_1", "ln_2"):
                weights.filled(f"{block}.{norm}", 16, weight=1, bias=0)
            for name, shape in sizes.items():
                weights.random(f"{block}.{name}.weight", shape, shape[0])
                weights.filled(f"{block}.{name}", shape[1], bias=0)
        write_tensors(self.folder / "weights", weights)
        ids = [n % 3 if n < 10 + row % 9 else -1 for row in range(30) for n in range(20)]
        (self.folder / "ids.npy").write_bytes(npy("h", (30, 20), ids))

        def run(*flags):
            text = self.output("ids.npy", "--weights", "weights", "--steps", 20, *flags)
            return figures("held-out loss", text), figures("at most", text)[0]

        (before, after), memory = run()
        self.assertLess(after, before - 0.2)
        recomputed, less = run("--recompute")
        self.assertEqual(recomputed, [before, after])
        self.assertLess(less, memory)
        for flags in (["--bf16"], ["--batch", 4, "--accumulate", 4]):
            self.assertAlmostEqual(run(*flags)[0][1], after, delta=0.03)


class Ppo(ProgramTest):
    program = "examples/ppo"

    def test_both_kinds_of_action_balance_the_pole(self):
        for flags in ([], ["--continuous"]):
            text = self.output(*flags)
            self.assertIn("Solved", text)
            self.assertGreaterEqual(figures("last 100 episodes average", text)[-1], 475)


class Sequences(ProgramTest):
    program = "examples/sequences"

    def test_three_formats_train_alike(self):
        waves = [
            [round(64 * math.sin(n + t * (0.5 + n / 100))) / 64 for t in range(8 + n)]
            for n in range(30)
        ]
        with zipfile.ZipFile(self.folder / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            for n, wave in enumerate(waves):
                archive.writestr(f"{n:02}.npy", npy("f", (len(wave),), wave))
        padded = [x for wave in waves for x in wave + [math.nan] * (40 - len(wave))]
        (self.folder / "a.npy").write_bytes(npy("f", (30, 40, 1), padded))
        rows = [f"{n};{x}".replace(".", ",") for n, wave in enumerate(waves) for x in wave]
        (self.folder / "a.csv").write_text("\r\n".join(["id;x", *rows]), encoding="utf-8-sig")

        flags = ("--steps", 40, "--truncate", 16)
        texts = {self.output(name, *flags) for name in ("a.npz", "a.npy", "a.csv")}
        self.assertEqual(len(texts), 1)
        for text in (*texts, self.output("a.csv", "--cell", "gru", *flags)):
            before, after = figures("validation error", text)
            self.assertLess(after, before / 3)
        (self.folder / "a.csv").write_text("id,x\n1,2\n1,two\n")
        self.assert_refused(1, "a.csv: line 3, column 2", "a.csv")


class Pinn(ProgramTest):
    program = "examples/pinn"

    def test_both_optimizers_lower_the_error(self):
        text = self.output("--points", 2048, "--adam-steps", 100, "--lbfgs-steps", 1000)
        after_adam, after_lbfgs = figures("relative L2 error", text)
        self.assertLess(after_lbfgs, after_adam / 2)
        self.assertIn("its error", (self.folder / "pinn.svg").read_text())


class Gan(ProgramTest):
    program = "examples/gan"

    def test_it_trains_and_draws_its_samples(self):
        self.assertRegex(self.output("--steps", 50), r"found \d of 8 modes")
        self.assertIn("generated", (self.folder / "gan.svg").read_text())


class OwnLayer(ProgramTest):
    program = "examples/own_layer"

    def test_its_gradient_is_derived(self):
        self.assertRegex(self.output(), r"^\[-3, 10\].*\ngradcheck passed")


class Llm(ProgramTest):
    program = "examples/llm"

    def generate(self, model, prompt, *flags):
        (self.folder / "prompt").write_text(" ".join(map(str, prompt)))
        result = self.start(model, "prompt", *flags)
        self.assertEqual(result.returncode, 0, result.stderr)
        return [int(line) for line in result.stdout.split()]

    def test_it_generates_what_plain_python_does_until_the_context_is_full(self):
        write_llama(self.folder / "whole")
        write_llama(self.folder / "shards", 3, ["lm_head"], tie_word_embeddings=True)
        for model, head, known in (("whole", "lm_head", 70), ("shards", "model.embed_tokens", 1)):
            prompt = [n * n % 23 for n in range(known)]
            tokens = self.generate(model, prompt, "--count", 1000)
            self.assertEqual(len(tokens), 140 - known)
            self.assertEqual(tokens, likeliest(prompt + tokens[:-1], head)[known - 1 :])

    def test_it_stops_at_an_end_token_and_draws_by_the_seed(self):
        write_llama(self.folder / "endless")
        tokens = self.generate("endless", [1, 2], "--count", 9)
        for model, end in (("one", tokens[-1]), ("list", [99, tokens[-1]])):
            write_llama(self.folder / model, eos_token_id=end)
            self.assertEqual(self.generate(model, [1, 2]), tokens[: tokens.index(tokens[-1])])
        drawn = [self.generate("endless", [1], "--temperature", 1, "--seed", n) for n in (1, 1, 2)]
        self.assertEqual(drawn[0], drawn[1])
        self.assertNotEqual(drawn[0], drawn[2])

    def test_an_adapter_learns_a_text_and_is_loaded_again(self):
        write_llama(self.folder / "model")
        text = [3, 1, 4, 15, 9, 2, 6, 5]
        (self.folder / "text").write_text(" ".join(map(str, text)))
        for dtype in ("f32", "bf16"):
            self.output("model", "text", "--train", "--lr", 0.02, "--dtype", dtype, "--out", dtype)
            flags = ("--count", 7, "--dtype", dtype)
            self.assertNotEqual(self.generate("model", text[:1], *flags), text[1:])
            self.assertEqual(self.generate("model", text[:1], *flags, "--adapter", dtype), text[1:])

    def test_what_it_cannot_run_is_refused(self):
        (self.folder / "ids").write_text("1 24")
        for n, (words, options) in enumerate(
            (
                ("'24', which is not a token id", {}),
                ("has model.norm.weight", {"shards": 2, "without": ["model.norm"]}),
                ("model_type must be llama", {"model_type": "gpt2"}),
                ("'yarn' is not supported", {"rope_scaling": {"type": "yarn"}}),
                ("num_attention_heads is missing", {"num_attention_heads": 0}),
            )
        ):
            write_llama(self.folder / str(n), **options)
            self.assert_refused(1, words, n, "ids")
        self.assert_refused(1, "config.json: it cannot be opened", "nowhere", "ids")


if __name__ == "__main__":
    unittest.main()
