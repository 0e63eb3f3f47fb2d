"""The benchmark workloads in PyTorch. This file is their definition.

Each workload is a class with `params` (name -> tensor), `batch` (name -> tensor)
and `loss()`. A training step is loss, backward and one Adam update (lr 1e-3).
`Policy` alone is not trained.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor


class Workload:
    params: dict[str, Tensor]
    batch: dict[str, Tensor]
    is_sparse = False  # then its gradients are, and it needs SparseAdam
    dtype = torch.float32  # of the activations, under autocast; the weights stay f32

    def __init__(self) -> None:
        self.params, self.batch = {}, {}

    def add(self, name: str, *shape: int, scale: float, mean: float = 0.0) -> None:
        self.params[name] = (mean + (torch.rand(shape) * 2 - 1) * scale).requires_grad_()

    def add_linear(self, name: str, inputs: int, outputs: int, scale: float = 0.0) -> None:
        self.add(f"{name}.weight", outputs, inputs, scale=scale or inputs**-0.5)
        self.add(f"{name}.bias", outputs, scale=scale or inputs**-0.5)

    def linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self.params[f"{name}.weight"], self.params[f"{name}.bias"])

    def loss(self) -> Tensor:
        raise NotImplementedError


class Chain(Workload):
    """3,000 dependent operations on 16 numbers: the price of the tape itself."""

    def __init__(self, length: int = 1000) -> None:
        super().__init__()
        self.length = length
        self.add("a", 16, scale=0.1, mean=1.0)
        self.add("b", 16, scale=0.1)
        self.batch["x"] = torch.randn(16)

    def loss(self) -> Tensor:
        x = self.batch["x"]
        for _ in range(self.length):
            x = torch.tanh(x * self.params["a"] + self.params["b"])
        return x.sum()


class Ntm(Workload):
    """The copy task: LSTM controller, one read head, one write head, three shifts."""

    def __init__(
        self,
        batch: int,
        length: int = 20,
        bits: int = 8,
        hidden: int = 100,
        slots: int = 128,
        width: int = 20,
    ) -> None:
        super().__init__()
        self.length, self.hidden, self.slots, self.width = length, hidden, slots, width
        self.add_linear("lstm", bits + 1 + width + hidden, 4 * hidden)
        self.add_linear("heads", hidden, 2 * (width + 6) + 2 * width)
        self.add_linear("out", hidden + width, bits)
        self.add("read0", width, scale=0.5)
        self.add("focus0", 2, slots, scale=2.0)
        target = torch.randint(0, 2, (length, batch, bits)).float()
        inputs = torch.zeros(2 * length + 1, batch, bits + 1)
        inputs[:length, :, :bits] = target
        inputs[length, :, bits] = 1
        self.batch = {"inputs": inputs, "target": target}

    def address(self, memory: Tensor, norms: Tensor, previous: Tensor, head: Tensor) -> Tensor:
        key, strength, gate, shift, sharpness = head.split([self.width, 1, 1, 3, 1], dim=1)
        key = torch.tanh(key)
        dots = torch.bmm(memory, key.unsqueeze(2)).squeeze(2)
        cosine = dots / (norms * torch.linalg.vector_norm(key, dim=1, keepdim=True))
        content = torch.softmax(F.softplus(strength) * cosine, dim=1)
        gated = torch.lerp(previous, content, torch.sigmoid(gate))
        shift = torch.softmax(shift, dim=1)
        shifted = (
            shift[:, 0:1] * gated.roll(1, 1)
            + shift[:, 1:2] * gated
            + shift[:, 2:3] * gated.roll(-1, 1)
        )
        sharp = shifted ** (1 + F.softplus(sharpness))
        return sharp / sharp.sum(1, keepdim=True)

    def cell(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        h, c, read, reading, writing, memory = state
        i, f, g, o = self.linear("lstm", torch.cat([x, read, h], 1)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(c)
        sizes = [self.width + 6, self.width + 6, self.width, self.width]
        reader, writer, erase, add = self.linear("heads", h).split(sizes, dim=1)
        norms = torch.linalg.vector_norm(memory, dim=2)
        reading = self.address(memory, norms, reading, reader)
        writing = self.address(memory, norms, writing, writer)
        read = torch.bmm(reading.unsqueeze(1), memory).squeeze(1)
        w = writing.unsqueeze(2)
        memory = memory + w * (
            torch.tanh(add).unsqueeze(1) - torch.sigmoid(erase).unsqueeze(1) * memory
        )
        return self.linear("out", torch.cat([h, read], 1)), (h, c, read, reading, writing, memory)

    def loss(self) -> Tensor:
        inputs = self.batch["inputs"]
        batch = inputs.shape[1]
        focus = torch.softmax(self.params["focus0"], 1)
        state = (
            inputs.new_zeros(batch, self.hidden),
            inputs.new_zeros(batch, self.hidden),
            torch.tanh(self.params["read0"]).repeat(batch, 1),
            focus[0].repeat(batch, 1),
            focus[1].repeat(batch, 1),
            inputs.new_full((batch, self.slots, self.width), 1e-6),
        )
        logits = []
        for x in inputs:
            y, state = self.cell(x, state)
            logits.append(y)
        return F.binary_cross_entropy_with_logits(
            torch.stack(logits[self.length + 1 :]), self.batch["target"]
        )


class Mlp(Workload):
    """784-256-128-10 with ReLU, batch 128."""

    def __init__(self, batch: int = 128, sizes: tuple[int, ...] = (784, 256, 128, 10)) -> None:
        super().__init__()
        for n in range(3):
            self.add_linear(f"fc{n}", sizes[n], sizes[n + 1])
        self.batch = {"x": torch.rand(batch, sizes[0]), "label": torch.randint(0, 10, (batch,))}

    def loss(self) -> Tensor:
        x = F.relu(self.linear("fc1", F.relu(self.linear("fc0", self.batch["x"]))))
        return F.cross_entropy(self.linear("fc2", x), self.batch["label"])


class WideMlp(Mlp):
    """768-3072-3072-10 with the exact GELU, batch 384."""

    def __init__(self) -> None:
        super().__init__(batch=384, sizes=(768, 3072, 3072, 10))

    def loss(self) -> Tensor:
        x = F.gelu(self.linear("fc1", F.gelu(self.linear("fc0", self.batch["x"]))))
        return F.cross_entropy(self.linear("fc2", x), self.batch["label"])


class PerSample(Mlp):
    """The gradients of `Mlp` for each sample, clipped to norm 1 and summed. The step's loss has the
    mean loss as its value, and those sums as its gradients.
    """

    def loss(self) -> Tensor:
        def loss_of(p: dict[str, Tensor], x: Tensor, label: Tensor) -> Tensor:
            for n in range(3):
                x = F.linear(F.relu(x) if n > 0 else x, p[f"fc{n}.weight"], p[f"fc{n}.bias"])
            return F.cross_entropy(x, label)

        grads, losses = torch.func.vmap(torch.func.grad_and_value(loss_of), (None, 0, 0))(
            {k: v.detach() for k, v in self.params.items()}, self.batch["x"], self.batch["label"]
        )
        norms = torch.stack([g.flatten(1).norm(dim=1) for g in grads.values()]).norm(dim=0)
        factors = norms.reciprocal().clamp(max=1)
        terms = [(torch.tensordot(factors, g, 1) * self.params[k]).sum() for k, g in grads.items()]
        linear_part = torch.stack(terms).sum()
        return losses.mean() + (linear_part - linear_part.detach())


class Pinn(Workload):
    """The residual of Burgers' equation, for 2-32-32-32-1 with tanh on 1,024 points (x, t)."""

    def __init__(self) -> None:
        super().__init__()
        for n, (inputs, outputs) in enumerate([(2, 32), (32, 32), (32, 32), (32, 1)]):
            self.add_linear(f"fc{n}", inputs, outputs)
        self.batch["points"] = torch.rand(1024, 2) * 2 - 1

    def loss(self) -> Tensor:
        u = points = self.batch["points"].detach().requires_grad_()
        for n in range(4):
            u = self.linear(f"fc{n}", torch.tanh(u) if n > 0 else u)
        u_x, u_t = torch.autograd.grad(u.sum(), points, create_graph=True)[0].unbind(1)
        u_xx = torch.autograd.grad(u_x.sum(), points, create_graph=True)[0][:, 0]
        return (u_t + u[:, 0] * u_x - 0.01 / math.pi * u_xx).square().mean()


class Cnn(Workload):
    """Two 3x3 convolutions (32, 64) with ReLU and 2x2 max pooling, then 128, 10; batch 64."""

    def __init__(
        self, batch: int = 64, side: int = 28, channels: int = 32, hidden: int = 128
    ) -> None:
        super().__init__()
        for n, (inputs, outputs) in enumerate([(1, channels), (channels, 2 * channels)]):
            self.add(f"conv{n}.weight", outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5)
            self.add(f"conv{n}.bias", outputs, scale=(9 * inputs) ** -0.5)
        self.add_linear("fc0", 2 * channels * (side // 4) ** 2, hidden)
        self.add_linear("fc1", hidden, 10)
        self.batch = {
            "x": torch.rand(batch, 1, side, side),
            "label": torch.randint(0, 10, (batch,)),
        }

    def loss(self) -> Tensor:
        x = self.batch["x"]
        for n in range(2):
            x = F.conv2d(x, self.params[f"conv{n}.weight"], self.params[f"conv{n}.bias"], padding=1)
            x = F.relu(F.max_pool2d(x, 2))
        x = F.relu(self.linear("fc0", x.flatten(1)))
        return F.cross_entropy(self.linear("fc1", x), self.batch["label"])


class Unet(Workload):
    """A U-Net of three levels (32, 64, 128) with group norm, on 8 images of 32 x 32."""

    def __init__(self) -> None:
        super().__init__()
        blocks = {"down0": (3, 32), "down1": (32, 64), "middle": (64, 128)}
        for name, (inputs, outputs) in (blocks | {"up1": (128, 64), "up0": (96, 32)}).items():
            for n, channels in enumerate((inputs, outputs)):
                self.add_convolution(f"{name}.{n}", channels, outputs, 3)
                self.add(f"{name}.{n}.gain", outputs, scale=0.1, mean=1.0)
                self.add(f"{name}.{n}.shift", outputs, scale=0.1)
        self.add("grow", 128, 64, 2, 2, scale=128**-0.5)
        self.add_convolution("head", 32, 3, 1)
        self.batch = {"x": torch.randn(8, 3, 32, 32), "noise": torch.randn(8, 3, 32, 32)}

    def add_convolution(self, name: str, inputs: int, outputs: int, side: int) -> None:
        self.add(f"{name}.weight", outputs, inputs, side, side, scale=inputs**-0.5 / side)
        self.add(f"{name}.bias", outputs, scale=inputs**-0.5 / side)

    def convolve(self, name: str, x: Tensor) -> Tensor:
        return F.conv2d(
            x, self.params[f"{name}.weight"], self.params[f"{name}.bias"], padding="same"
        )

    def block(self, name: str, x: Tensor) -> Tensor:
        for unit in (f"{name}.0", f"{name}.1"):
            gain, shift = self.params[f"{unit}.gain"], self.params[f"{unit}.shift"]
            x = F.silu(F.group_norm(self.convolve(unit, x), 8, gain, shift))
        return x

    def loss(self) -> Tensor:
        fine = self.block("down0", self.batch["x"])
        coarse = self.block("down1", F.avg_pool2d(fine, 2))
        y = self.block("middle", F.avg_pool2d(coarse, 2))
        y = F.conv_transpose2d(y, self.params["grow"], stride=2)
        y = self.block("up1", torch.cat([y, coarse], 1))
        y = self.block("up0", torch.cat([F.interpolate(y, scale_factor=2), fine], 1))
        return F.mse_loss(self.convolve("head", y), self.batch["noise"])


class Graph(Workload):
    """Two layers of graph attention with 4 heads of 16, on 10,000 nodes and 200,000 edges."""

    def __init__(self, nodes: int = 10_000, edges: int = 200_000) -> None:
        super().__init__()
        for name in ("gat0", "gat1"):
            self.add_linear(name, 64, 64)
            self.add(f"{name}.from", 4, 16, scale=0.25)
            self.add(f"{name}.to", 4, 16, scale=0.25)
        self.add_linear("fc", 64, 10)
        self.batch = {
            "source": torch.randint(0, nodes, (edges,)),
            "target": torch.randint(0, nodes, (edges,)),
            "x": torch.randn(nodes, 64),
            "label": torch.randint(0, 10, (nodes,)),
        }

    def attend(self, name: str, x: Tensor) -> Tensor:
        source, target = self.batch["source"], self.batch["target"]

        def arriving(values: Tensor) -> Tensor:
            """Over rows, scatter_add with an expanded index is faster than index_add."""
            rows = values.flatten(1)
            sums = rows.new_zeros(len(x), rows.size(1))
            return sums.scatter_add_(0, target[:, None].expand_as(rows), rows)

        h = self.linear(name, x).unflatten(1, (4, 16))
        sent, taken = ((h * self.params[f"{name}.{end}"]).sum(2) for end in ("from", "to"))
        scores = F.leaky_relu(sent.index_select(0, source) + taken.index_select(0, target), 0.2)
        index = target[:, None].expand_as(scores)
        most = torch.zeros_like(sent).scatter_reduce_(
            0, index, scores.detach(), "amax", include_self=False
        )
        terms = (scores - most.index_select(0, target)).exp()
        weights = terms / arriving(terms).index_select(0, target)
        return F.elu(arriving(h.index_select(0, source) * weights.unsqueeze(2)))

    def loss(self) -> Tensor:
        x = self.attend("gat1", self.attend("gat0", self.batch["x"]))
        return F.cross_entropy(self.linear("fc", x), self.batch["label"])


class Topk(Workload):
    """The top 50 of 49,152 logits. The rest of the step is on those 50."""

    def __init__(self) -> None:
        super().__init__()
        self.add("sharpness", 1, scale=0.1, mean=1.0)
        self.batch["logits"] = torch.randn(49_152)

    def loss(self) -> Tensor:
        return (self.batch["logits"].topk(50).values * self.params["sharpness"]).logsumexp(0)


class Sketch(Workload):
    """Compact bilinear pooling, then a classifier. The features are a parameter, so the gradient
    goes back through the sketch. Each case takes the cheaper of the two equal forms.
    """

    def __init__(self, batch: int, places: int, channels: int, out_dim: int, classes: int) -> None:
        super().__init__()
        self.out_dim = out_dim
        self.add("features", batch, places, channels, scale=0.5, mean=0.5)
        self.add_linear("fc", out_dim, classes)
        for n in range(2):
            self.batch[f"h{n}"] = torch.randint(0, out_dim, (channels,))
            self.batch[f"s{n}"] = torch.randint(0, 2, (channels,)).float() * 2 - 1
        self.batch["label"] = torch.randint(0, classes, (batch,))

    def count_sketch(self, x: Tensor, h: Tensor, s: Tensor) -> Tensor:
        return x.new_zeros(len(x), self.out_dim).scatter_add_(1, h.expand_as(x), x * s)

    def loss(self) -> Tensor:
        x = self.params["features"]
        h0, s0, h1, s1 = (self.batch[name] for name in ("h0", "s0", "h1", "s1"))
        if x.shape[1] > 1:
            z = self.count_sketch(
                (x.mT @ x).flatten(1),
                (h0[:, None] + h1).flatten() % self.out_dim,
                torch.outer(s0, s1).flatten(),
            )
        else:
            z = torch.fft.irfft(
                torch.fft.rfft(self.count_sketch(x[:, 0], h0, s0))
                * torch.fft.rfft(self.count_sketch(x[:, 0], h1, s1)),
                n=self.out_dim,
            )
        z = F.normalize(z * (z * z + 1e-4) ** -0.25, dim=1)  # a smooth signed square root
        return F.cross_entropy(self.linear("fc", z), self.batch["label"])


class Recommender(Workload):
    """Matrix factorization: 1,024 pairs of rows of a sparse table of 1,000,000 x 64."""

    is_sparse = True

    def __init__(self, rows: int = 1_000_000, width: int = 64, batch: int = 1024) -> None:
        super().__init__()
        self.add("table", rows, width, scale=0.2)
        self.batch = {
            "user": torch.randint(0, rows // 2, (batch,)),
            "item": torch.randint(rows // 2, rows, (batch,)),
            "liked": torch.randint(0, 2, (batch,)).float(),
        }

    def loss(self) -> Tensor:
        user, item = (
            F.embedding(self.batch[name], self.params["table"], sparse=True)
            for name in ("user", "item")
        )
        return F.binary_cross_entropy_with_logits((user * item).sum(1), self.batch["liked"])


class GaussianProcess(Workload):
    """Minus the log likelihood of 500 points, per point, with a length scale for each feature."""

    def __init__(self, points: int = 500, features: int = 4) -> None:
        super().__init__()
        self.add("log_length", features, scale=0.1)
        self.add("log_signal", 1, scale=0.1)
        self.add("log_noise", 1, scale=0.1, mean=-1.0)
        self.batch = {"x": torch.randn(points, features), "y": torch.randn(points, 1)}

    def loss(self) -> Tensor:
        z = self.batch["x"] / self.params["log_length"].exp()
        half_square = 0.5 * (z * z).sum(1, keepdim=True)
        closeness = z @ z.T - half_square - half_square.T
        noise = torch.diag(self.params["log_noise"].exp().expand(len(z)))
        factor = torch.linalg.cholesky((closeness + self.params["log_signal"]).exp() + noise)
        white = torch.linalg.solve_triangular(factor, self.batch["y"], upper=False)
        fit = 0.5 * (white * white).mean()
        return fit + factor.diagonal().log().mean() + 0.5 * math.log(2 * math.pi)


class Gpt(Workload):
    """A transformer of pre-norm blocks, whose embedding also gives the logits."""

    def __init__(
        self,
        batch: int = 16,
        tokens: int = 128,
        width: int = 128,
        heads: int = 4,
        blocks: int = 4,
        vocabulary: int = 256,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.heads, self.blocks, self.dtype = heads, blocks, dtype
        self.add("token", vocabulary, width, scale=1 / math.sqrt(width))
        self.add("position", tokens, width, scale=1 / math.sqrt(width))
        for name in [f"block{n}.norm{k}" for n in range(blocks) for k in range(2)] + ["norm"]:
            self.add(f"{name}.weight", width, scale=0.1, mean=1.0)
            self.add(f"{name}.bias", width, scale=0.1)
        for n in range(blocks):
            self.add_linear(f"block{n}.qkv", width, 3 * width)
            self.add_linear(f"block{n}.proj", width, width)
            self.add_linear(f"block{n}.up", width, 4 * width)
            self.add_linear(f"block{n}.down", 4 * width, width)
        text = torch.randint(0, vocabulary, (batch, tokens + 1))
        self.batch = {"x": text[:, :-1].contiguous(), "label": text[:, 1:].contiguous()}

    def norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(
            x, x.shape[-1:], self.params[f"{name}.weight"], self.params[f"{name}.bias"]
        )

    def loss(self) -> Tensor:
        x = F.embedding(self.batch["x"], self.params["token"]) + self.params["position"]
        x = x if self.dtype == torch.float32 else x.to(self.dtype)
        for n in range(self.blocks):
            qkv = self.linear(f"block{n}.qkv", self.norm(f"block{n}.norm0", x))
            q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.linear(f"block{n}.proj", mixed.transpose(1, 2).flatten(2))
            up = self.linear(f"block{n}.up", self.norm(f"block{n}.norm1", x))
            x = x + self.linear(f"block{n}.down", F.gelu(up, approximate="tanh"))
        logits = self.norm("norm", x) @ self.params["token"].T
        return F.cross_entropy(logits.flatten(0, 1), self.batch["label"].flatten())


class Lstm(Workload):
    """Two layers of 512 over 50 steps, batch 16, with 128 inputs and 128 classes at each step."""

    def __init__(self, steps: int = 50, batch: int = 16, hidden: int = 512) -> None:
        super().__init__()
        self.params = dict(torch.nn.LSTM(128, hidden, 2).named_parameters())
        self.add_linear("fc", hidden, 128)
        self.batch = {
            "x": torch.randn(steps, batch, 128),
            "label": torch.randint(0, 128, (steps * batch,)),
        }

    def loss(self) -> Tensor:
        x, weights = self.batch["x"], list(self.params.values())[:8]
        start = x.new_zeros(2, x.size(1), weights[1].size(1))
        # What nn.LSTM calls: oneDNN's fused kernel on the CPU, and cuDNN's on a GPU.
        y = torch.lstm(x, (start, start), weights, True, 2, 0.0, True, False, False)[0]
        return F.cross_entropy(self.linear("fc", y.flatten(0, 1)), self.batch["label"])


class Siren(Workload):
    """2-64-64-64-64-1 with sines, on 16,384 points."""

    def __init__(self, points: int = 16_384, width: int = 64) -> None:
        super().__init__()
        self.add_linear("fc0", 2, width)
        for n in range(1, 4):
            self.add_linear(f"fc{n}", width, width, scale=math.sqrt(6 / width) / 30)
        self.add_linear("fc4", width, 1)
        self.batch = {"x": torch.rand(points, 2) * 2 - 1, "target": torch.rand(points, 1)}

    def loss(self) -> Tensor:
        x = self.batch["x"]
        for n in range(4):
            x = torch.sin(30 * self.linear(f"fc{n}", x))
        return F.mse_loss(self.linear("fc4", x), self.batch["target"])


class ImageClassifier(Workload):
    """Of convolutions that are each followed by a batch norm, with its running statistics."""

    def add_images(self, batch: int, side: int, classes: int) -> None:
        self.batch["x"] = torch.randn(batch, side, side, 3).permute(0, 3, 1, 2).to(self.dtype)
        self.batch["label"] = torch.randint(0, classes, (batch,))

    def add_unit(self, weight: str, gain: str, shift: str | None, *shape: int) -> None:
        self.add(weight, *shape, scale=math.prod(shape[1:]) ** -0.5)
        self.add(gain, shape[0], scale=0.1, mean=1.0)
        if shift:
            self.add(shift, shape[0], scale=0.5)
        self.batch[f"{gain}.mean"] = torch.zeros(shape[0])
        self.batch[f"{gain}.variance"] = torch.ones(shape[0])

    def unit(self, weight: str, gain: str, shift: str, x: Tensor, stride: int = 1) -> Tensor:
        _, channels, side, _ = self.params[weight].shape
        x = F.conv2d(x, self.params[weight], None, stride, side // 2, 1, x.size(1) // channels)
        running = self.batch[f"{gain}.mean"], self.batch[f"{gain}.variance"]
        return F.batch_norm(x, *running, self.params[gain], self.params.get(shift), training=True)

    def classified(self, x: Tensor) -> Tensor:
        logits = self.linear("fc", F.adaptive_avg_pool2d(x, 1).flatten(1))
        return F.cross_entropy(logits, self.batch["label"])


class MobileNet(ImageClassifier):
    """Six blocks of MobileNetV2, on 32 images of 32 x 32."""

    widths = (16, 24, 24, 32, 32, 64, 64)

    def __init__(self) -> None:
        super().__init__()
        self.add_unit(*self.names("stem"), 16, 3, 3, 3)
        for n, (inputs, outputs) in enumerate(pairwise(self.widths)):
            self.add_unit(*self.names(f"block{n}.expand"), 6 * inputs, inputs, 1, 1)
            self.add_unit(*self.names(f"block{n}.filter"), 6 * inputs, 1, 3, 3)
            # It has no shift, since the next norm would take that away again.
            weight, gain, _ = self.names(f"block{n}.project")
            self.add_unit(weight, gain, None, outputs, 6 * inputs, 1, 1)
        self.add_unit(*self.names("head"), 256, self.widths[-1], 1, 1)
        self.add_linear("fc", 256, 10)
        self.add_images(batch=32, side=32, classes=10)

    def names(self, unit: str) -> tuple[str, str, str]:
        return f"{unit}.weight", f"{unit}.gain", f"{unit}.shift"

    def loss(self) -> Tensor:
        x = F.relu6(self.unit(*self.names("stem"), self.batch["x"]))
        for n, (inputs, outputs) in enumerate(pairwise(self.widths)):
            y = F.relu6(self.unit(*self.names(f"block{n}.expand"), x))
            y = F.relu6(self.unit(*self.names(f"block{n}.filter"), y, 1 + (inputs != outputs)))
            y = self.unit(*self.names(f"block{n}.project"), y)
            x = x + y if inputs == outputs else y
        return self.classified(F.relu6(self.unit(*self.names("head"), x)))


class ResNet(ImageClassifier):
    """ResNet-18, under torchvision's names."""

    def __init__(
        self, batch: int = 32, side: int = 64, classes: int = 10, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.dtype = dtype
        self.blocks = [f"layer{1 + n // 2}.{n % 2}." for n in range(8)]
        self.add_unit(*self.names("", "conv1", "bn1"), 64, 3, 7, 7)
        widths = pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))
        for block, (inputs, outputs) in zip(self.blocks, widths, strict=True):
            self.add_unit(*self.names(block, "conv1", "bn1"), outputs, inputs, 3, 3)
            self.add_unit(*self.names(block, "conv2", "bn2"), outputs, outputs, 3, 3)
            if inputs != outputs:
                self.add_unit(*self.names(f"{block}downsample.", "0", "1"), outputs, inputs, 1, 1)
        self.add_linear("fc", 512, classes)
        self.add_images(batch, side, classes)

    def names(self, block: str, convolution: str, norm: str) -> tuple[str, str, str]:
        return f"{block}{convolution}.weight", f"{block}{norm}.weight", f"{block}{norm}.bias"

    def loss(self) -> Tensor:
        x = self.unit(*self.names("", "conv1", "bn1"), self.batch["x"], 2)
        x = F.max_pool2d(x.relu_(), 3, 2, 1)
        for block in self.blocks:
            shortcut = self.names(f"{block}downsample.", "0", "1")
            stride = 2 if shortcut[0] in self.params else 1
            y = self.unit(*self.names(block, "conv1", "bn1"), x, stride).relu_()
            y = self.unit(*self.names(block, "conv2", "bn2"), y)
            x = y.add_(x if stride == 1 else self.unit(*shortcut, x, stride)).relu_()
        return self.classified(x)


class Policy(Workload):
    """One row through 17-64-64-6 with tanh. Only `act` is timed, and `loss` checks its result."""

    def __init__(self) -> None:
        super().__init__()
        for n, (inputs, outputs) in enumerate(pairwise((17, 64, 64, 6))):
            self.add_linear(f"fc{n}", inputs, outputs)
        self.batch["x"] = torch.randn(1, 17)

    def act(self) -> Tensor:
        x = self.linear("fc0", self.batch["x"]).tanh_()
        return self.linear("fc2", self.linear("fc1", x).tanh_())

    def loss(self) -> Tensor:
        return self.act().square().sum()


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "chain": Chain,
    "ntm-1": lambda: Ntm(batch=1),
    "ntm-32": lambda: Ntm(batch=32),
    "mlp": Mlp,
    "pinn": Pinn,
    "per-sample": PerSample,
    "cnn": Cnn,
    "unet": Unet,
    "graph": Graph,
    "topk": Topk,
    "sketch-image": lambda: Sketch(batch=16, places=49, channels=512, out_dim=8192, classes=200),
    "sketch-vector": lambda: Sketch(batch=64, places=1, channels=2048, out_dim=16000, classes=10),
    "gpt": Gpt,
    "recommender": Recommender,
    "gaussian-process": GaussianProcess,
    "wide-mlp": WideMlp,
    "lstm": Lstm,
    "siren": Siren,
    "mobilenet": MobileNet,
    "resnet": ResNet,
    "wide-gpt": lambda: Gpt(batch=4, tokens=256, width=512, heads=8),
    "policy": Policy,
}

# These run only when named. Each takes its batch size, or None for the usual one.
GPU_WORKLOADS: dict[str, Callable[[int | None], Workload]] = {
    "gpt2": lambda batch: Gpt(batch or 8, 1024, 768, 12, 12, 50_304, torch.bfloat16),
    "resnet18": lambda batch: ResNet(batch or 128, 224, 1000, torch.bfloat16),
}
