"""Times Spool's export of a ResNet-18 beside PyTorch's, in ONNX Runtime.

usage: onnx_speed.py PATH/spool-parity
"""

import subprocess
import sys
import tempfile
import time
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from safetensors.torch import save_file
from torch import nn

RUNS = 20


def convolution(inputs, outputs, kernel, stride):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def norm(channels):
    """With statistics and weights that no exporter can leave out."""
    module = nn.BatchNorm2d(channels).requires_grad_(False)
    for tensor in (module.weight, module.running_var):
        tensor.uniform_(0.5, 1.5)
    for tensor in (module.bias, module.running_mean):
        tensor.uniform_(-0.1, 0.1)
    return module


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, outputs // inputs), norm(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1), norm(outputs)
        shortcut = [convolution(inputs, outputs, 1, 2), norm(outputs)] if inputs != outputs else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet():
    parts = OrderedDict(conv1=convolution(3, 64, 7, 2), bn1=norm(64), relu=nn.ReLU())
    parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for n, width in enumerate((64, 128, 256, 512), 1):
        parts[f"layer{n}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    parts.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    return nn.Sequential(parts).eval()


def open_session(path):
    """On one thread. It prints what the runtime's optimizer has made of the graph."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = f"{path}.optimized"
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    nodes = onnx.load(options.optimized_model_filepath, format="protobuf").graph.node
    print(f"{path.stem}: {dict(Counter(node.op_type for node in nodes).most_common())}")
    return session


def compare(sessions, batch):
    images = torch.randn(batch, 3, 224, 224).numpy()
    best, logits = [np.inf, np.inf], [None, None]
    for _ in range(max(RUNS // batch, 3)):
        for n, session in enumerate(sessions):
            start = time.perf_counter()
            logits[n] = session.run(None, {"input": images})[0]
            best[n] = min(best[n], 1e3 * (time.perf_counter() - start))
    error = np.linalg.norm(logits[0] - logits[1]) / np.linalg.norm(logits[1])
    print(
        f"batch {batch}, at best: Spool's {best[0]:.2f} ms, PyTorch's {best[1]:.2f} ms,"
        f" ratio {best[0] / best[1]:.3f}; the logits differ by {error:.1e} of their norm"
    )
    return error <= 1e-5


def main(folder):
    torch.manual_seed(0)
    model, images = resnet(), torch.randn(2, 3, 224, 224)
    ours, theirs = folder / "spool.onnx", folder / "pytorch.onnx"
    weights, batch = folder / "weights", folder / "batch"
    save_file(model.state_dict(), weights)
    save_file({"images": images}, batch)
    subprocess.run([sys.argv[1], "onnx", weights, batch, ours], check=True)
    open_batch = ({0: "batch"},)
    torch.onnx.export(
        model, (images,), theirs, input_names=["input"], dynamic_shapes=open_batch, verbose=False
    )
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}")
    sessions = [open_session(ours), open_session(theirs)]
    passed = [compare(sessions, size) for size in (1, 8)]
    return 0 if all(passed) else "The logits must be within 1e-5."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
