import unittest

from programs import ROOT, ProgramTest, read_values, write_tensors

ROW = ("F32", [1, 4], [-1, 0, 1, 2])


class Tool(ProgramTest):
    program = "spool"

    def apply(self, tensors, *arguments):
        write_tensors(self.folder / "in", tensors)
        self.output("apply", *arguments, "--in", "in", "--out", "out")
        return read_values(self.folder / "out")

    def test_the_layer_reference_is_current(self):
        self.assertEqual(
            (ROOT / "docs/layers.md").read_text(encoding="utf-8"),
            self.output("layers", "--markdown"),
            "run: build/bin/spool layers --markdown > docs/layers.md",
        )

    def test_layers(self):
        self.assertRegex(self.output("layers"), r"\nshift_relu +data -> output, shift \(hidden\)\n")
        self.assertIn("one of act_v1, act_v2; default act_v1", self.output("layers", "ShiftReLU"))

    def test_check_reports_each_case(self):
        report = self.output("check", "--small")
        self.assertRegex(report, r"^Spool [\d.]+ on cpu")
        self.assertRegex(report, r"\nattention with a mask +bf16 +[1-9]\.\de-0[34] +3e-02 +ok\n")
        self.assertRegex(report, r"\n(\d\d) of \1 passed\n$")

    def test_check_runs_a_part_in_each_dtype(self):
        self.assertIn("\n2 of 2 passed\n", self.output("check", "linear of odd"))
        self.assert_refused(1, "no case has 'nothing' in its name", "check", "nothing")
        self.assert_refused(1, "there is no device 'tpu'", "check", "--device", "tpu")

    def test_inspect_lists_foreign_dtypes_and_escapes_names(self):
        write_tensors(self.folder / "in", {"a\x1b": ROW, "b": ("I8", [], [1])})
        listing = self.output("inspect", "in")
        self.assertRegex(listing, r'"a\\x1b" +f32 +\[1, 4\]\nb +I8 +\[\]\n2 tensor')

    def test_apply_ignores_other_tensors_and_writes_gradients_only_if_asked(self):
        self.assertEqual(
            self.apply({"data": ROW, "other": ("I8", [1], [1])}, "relu"), {"output": [0, 0, 1, 2]}
        )
        results = self.apply(
            {"data": ROW, "grad.output1": ("F32", [1, 2], [5, 6])}, "SliceChannel", "num_outputs=2"
        )
        self.assertEqual(
            results, {"output0": [-1, 0], "output1": [1, 2], "grad.data": [0, 0, 5, 6]}
        )

    def test_apply_takes_lists_and_leaves_out_optional_inputs(self):
        self.assertEqual(self.apply({"data0": ROW, "data1": ROW}, "concat")["output"], ROW[2] * 2)
        self.assertEqual(self.apply({"data": ROW, "weight": ROW}, "linear"), {"output": [6]})

    def test_apply_draws_only_in_training_and_by_its_seed(self):
        def shift(*flags):
            return self.apply({"data": ROW, "grad.output": ROW}, "shift_relu", "range=1", *flags)[
                "shift"
            ]

        self.assertEqual(shift(), [0])
        self.assertEqual(shift("--train", "--seed", 1), shift("--train", "--seed", 1))
        self.assertNotEqual(shift("--train", "--seed", 1), shift("--train", "--seed", 2))

    def test_refusals_leave_the_old_output(self):
        write_tensors(self.folder / "in", {"data": ROW, "grad.output": ("F32", [1], [1])})
        (self.folder / "out").write_text("old")
        files = ("--in", "in", "--out", "out")
        self.assert_refused(1, "no layer 'rleu'", "apply", "rleu", *files)
        self.assert_refused(1, "no tensor 'lhs'", "apply", "add", *files)
        self.assert_refused(1, "grad.output must be f32[1, 4]", "apply", "relu", *files)
        self.assert_refused(1, "no device 'abacus'", "apply", "relu", *files, "--device", "abacus")
        self.assert_refused(
            1, "cannot write", "apply", "sum", "axis=1", "--in", "in", "--out", "no/out"
        )
        self.assert_refused(1, "No such file", "inspect", "missing")
        self.assert_refused(2, "--out", "apply", "relu", "--in", "in")
        self.assert_refused(2, "whole number", "apply", "relu", *files, "--seed", -1)
        self.assert_refused(2, "frobnicate", "frobnicate")
        self.assert_refused(2, "layers, inspect, apply or check")
        self.assertEqual((self.folder / "out").read_text(), "old")


if __name__ == "__main__":
    unittest.main()
