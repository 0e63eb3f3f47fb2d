"""Gives the models of tests/core/onnx_test.cpp to ONNX's checker and to ONNX Runtime."""

import os
import tempfile
import unittest
from collections import Counter
from pathlib import Path

from readers import need, write_files

need("numpy", "onnx", "onnxruntime", "safetensors")
import numpy as np  # noqa: E402
import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from safetensors.numpy import load_file  # noqa: E402

TOLERANCE = 1e-5
Level = onnxruntime.GraphOptimizationLevel


def open_session(path, level, optimized=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(optimized)
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def assert_close(got, want):
    """Each number to the tolerance times its own size plus the mean size, as in the C++ tests."""
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want, strict=True)
    sizes = np.abs(want[np.isfinite(want)])
    mean = sizes.mean() if sizes.size else 0
    return np.testing.assert_allclose(got, want, TOLERANCE, TOLERANCE * mean, strict=True)


class Exported(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # each file is flushed
        folder = tempfile.TemporaryDirectory(dir=in_memory)
        cls.addClassCleanup(folder.cleanup)
        cls.folder = Path(folder.name)
        write_files("onnx", cls.folder)

    def model(self, name):
        return next(self.folder.glob(f"{name} #*/model.onnx"))

    def compare(self, path, level):
        session = open_session(path, level)
        trials = sorted(path.parent.glob("*.safetensors"))
        self.assertTrue(trials)
        for trial in trials:
            tensors = load_file(trial)
            inputs = {port.name: tensors[f"in{n}"] for n, port in enumerate(session.get_inputs())}
            outputs = session.run(None, inputs)
            self.assertEqual(len(inputs) + len(outputs), len(tensors))
            for n, got in enumerate(outputs):
                assert_close(got, tensors[f"out{n}"])

    def test_each_is_valid_and_gives_what_spool_does(self):
        paths = sorted(self.folder.glob("*/model.onnx"))
        self.assertGreater(len(paths), 500)
        for path in paths:
            with self.subTest(path.parent.name):
                onnx.checker.check_model(path, full_check=True)
                for level in (Level.ORT_DISABLE_ALL, Level.ORT_ENABLE_ALL):
                    self.compare(path, level)

    def test_ports_have_their_names_and_shapes(self):
        session = open_session(self.model("gpt"), Level.ORT_DISABLE_ALL)
        ports = session.get_inputs() + session.get_outputs()
        self.assertEqual(
            [(port.name, port.shape) for port in ports],
            [("tokens", ["batch", 12]), ("logits", ["batch", 12, 256])],
        )

    def test_weights_have_their_names_and_shapes(self):
        weights = {
            each.name: each.dims for each in onnx.load(self.model("resnet")).graph.initializer
        }
        self.assertEqual(weights["layer2.0.conv1.weight"], [16, 8, 3, 3])
        self.assertEqual(weights["fc.weight"], [10, 64])

    def test_a_resnet_is_little_more_than_its_convolutions(self):
        optimized = self.folder / "optimized.onnx"
        open_session(self.model("resnet"), Level.ORT_ENABLE_BASIC, optimized)
        counts = Counter(node.op_type for node in onnx.load(optimized).graph.node)
        self.assertEqual([counts[name] for name in ("Conv", "Relu", "MaxPool")], [20, 17, 1])
        self.assertLess(counts.total(), 70, counts)


if __name__ == "__main__":
    unittest.main()
