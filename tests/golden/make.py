"""Writes the reference cases into data/. Needs PyTorch and safetensors."""

from pathlib import Path

import torch
from cases import Writer, normal, positive, signs
from torch import tensor

torch.manual_seed(1)
write = Writer(Path(__file__).parent / "data")
value, refusal, stated = write.value, write.refusal, write.stated

for sum_type in ("sum_v1", "sum_v2"):
    for act_type in ("act_v1", "act_v2"):
        value(
            "shift_relu",
            data=normal(2, 3, 4, 5),
            sum_type=sum_type,
            act_type=act_type,
            slope=0.125,
            shift=0.25,
            range=0.5,
        )
value("shift_relu", data=tensor([[-1.0, 0.0, 2.0]]))
value("shift_relu", data=normal(3, 7).bfloat16(), slope=0.5, shift=-0.5)
refusal("shift_relu", ["[5]"], data=normal(5))
refusal("shift_relu", ["act_v1", "act_v2"], data=normal(2, 2), act_type="act_v3")

value("slice_channel", data=normal(4, 3), num_outputs=3, squeeze_axis=True)
value("slice_channel", data=normal(2, 3, 6, 2), num_outputs=3, axis=2)
value("slice_channel", data=normal(2, 3, 4).double(), num_outputs=2, axis=-1)
value("slice_channel", data=normal(2, 2, 2, 3, 4), num_outputs=3, axis=-2, squeeze_axis=True)
value("slice_channel", data=normal(3, 4).half(), num_outputs=1)
refusal("slice_channel", ["10", "3"], data=normal(2, 10), num_outputs=3)
refusal("slice_channel", ["axis"], data=normal(5), num_outputs=5)
refusal("slice_channel", ["squeeze"], data=normal(2, 24), num_outputs=8, squeeze_axis=True)
refusal("slice_channel", ["num_outputs"], data=normal(2, 4), num_outputs=0)

for axis in (0, 1, 2):
    value("prod_sum", lhs=normal(3, 20, 9), rhs=normal(3, 20, 9), dot_dim=axis)
value("prod_sum", lhs=normal(33).double(), rhs=normal(33).double(), dot_dim=0)
refusal("prod_sum", ["[2, 3]", "[2, 4]"], lhs=normal(2, 3), rhs=normal(2, 4), dot_dim=1)
refusal("prod_sum", ["dot_dim"], lhs=normal(2, 3), rhs=normal(2, 3))

value(
    "count_sketch",
    data=tensor([[1.2, 2.5, 3.4], [3.2, 5.7, 6.6]]),
    h=tensor([[0.0, 3, 4]]),
    s=tensor([[1.0, -1, 1]]),
    out_dim=5,
)
value(
    "count_sketch",
    data=normal(37, 45),
    h=torch.randint(0, 7, (45,)),
    s=signs(45),
    out_dim=7,
    processing_batch_size=16,
)
value(
    "count_sketch",
    data=normal(2, 3, 2, 9).double(),
    h=torch.randint(0, 30, (1, 9)).double(),
    s=signs(1, 9).double(),
    out_dim=30,
)
for bucket in (5.0, -1.0, 1.5):
    refusal("count_sketch", [], data=normal(2, 2), h=tensor([0, bucket]), s=signs(2), out_dim=5)

value("sum_to_one_norm", data=positive(10, 100))
value("sum_to_one_norm", data=tensor([[3.0, -1.0], [0.0, 0.5]]).double())
value("sum_to_one_norm", data=positive(2, 5, 3), axis=1)
refusal("sum_to_one_norm", [], data=tensor([[1.0, 2.0], [1.0, -1.0]]))

value("circular_shift", data=tensor([[1.0, 2, 3, 4, 5]]), kernel=tensor([[1.0, 0, 0]]))
value("circular_shift", data=normal(4, 17), kernel=normal(4, 5))
refusal("circular_shift", ["odd"], data=normal(2, 8), kernel=normal(2, 4))
value("cosine_similarity", lhs=normal(2, 16, 20), rhs=normal(2, 1, 20))
stated(
    "cosine_similarity",
    {"want.output": tensor([0.0])},
    lhs=torch.zeros(1, 2),
    rhs=torch.zeros(1, 2),
)
value("sharpen", data=positive(3, 16), power=1 + 3 * positive(3, 1))
even = torch.full((1, 128), 1 / 128)
stated("sharpen", {"want.output": even}, data=even, power=tensor([[30.0]]))
value("signed_sqrt", data=tensor([-4.0, -0.01, 0.0, 0.01, 9.0]))
for size in (3, 64, 97, 250):
    value("circular_convolution", lhs=normal(2, size), rhs=normal(2, size))
for places, channels, out_dim in ((1, 40, 32), (30, 6, 125)):
    value(
        "compact_bilinear",
        lhs=normal(2, places, channels),
        rhs=normal(2, places, channels + 1),
        h0=torch.randint(0, out_dim, (channels,)),
        s0=signs(channels),
        h1=torch.randint(0, out_dim, (channels + 1,)),
        s1=signs(channels + 1),
        out_dim=out_dim,
    )

wide = torch.cat([normal(30), tensor([-100.0, -20, 20, 100])])
for layer in ("relu", "sigmoid", "tanh", "softplus", "silu", "gelu", "abs", "neg", "sin", "cos"):
    value(layer, data=wide)
value("gelu", data=wide, approximate="tanh")
for layer in ("exp", "log", "log1p", "sqrt"):
    value(layer, data=3 * positive(3, 11))
for layer in ("add", "sub", "mul", "div", "pow", "maximum", "minimum"):
    value(layer, lhs=positive(2, 1, 5), rhs=positive(3, 1))
value("pow", lhs=tensor([0.0, 2.0, 0.0]), rhs=tensor([1.0, 1.0, 2.0]))
refusal("add", ["[2, 3]", "[4]"], lhs=normal(2, 3), rhs=normal(4))
for lhs, rhs in (
    ((5, 7), (7, 3)),
    ((2, 1, 4, 6), (3, 6, 5)),
    ((6,), (2, 6, 3)),
    ((3, 2, 0), (3, 0, 3)),
):
    value("matmul", lhs=normal(*lhs), rhs=normal(*rhs))
for layer in ("sum", "mean", "max", "logsumexp", "norm"):
    value(layer, data=normal(3, 4, 5))
    value(layer, data=normal(3, 4, 5), axis="0,2", keepdims=True)
value("max", data=tensor([0.6, 0.6, 0.3]))
value("norm", data=torch.zeros(2))
for layer in ("softmax", "log_softmax"):
    value(layer, data=normal(4, 19) * 10)
    value(layer, data=normal(3, 5, 2), axis=1)
stated(
    "softmax",
    {
        "grad.output": normal(1, 3),
        "want.output": torch.zeros(1, 3),
        "want.grad.data": torch.zeros(1, 3),
    },
    data=torch.full((1, 3), -torch.inf),
)
value("linear", data=normal(2, 3, 7), weight=normal(5, 7), bias=normal(5))
value("conv2d", data=normal(2, 3, 7, 6), weight=normal(4, 3, 3, 3), bias=normal(4), padding=1)
value(
    "conv2d",
    data=normal(1, 4, 9, 9),
    weight=normal(6, 2, 3, 2),
    bias=normal(6),
    stride=2,
    dilation=2,
    groups=2,
)
for layer in ("max_pool2d", "avg_pool2d"):
    value(layer, data=normal(2, 3, 7, 6), kernel_size=2)
    value(layer, data=normal(1, 2, 7, 7), kernel_size=3, stride=2, padding=1)
value("layer_norm", data=normal(3, 2, 17), weight=normal(17), bias=normal(17))
stated(
    "layer_norm",
    {"want.output": tensor([[-1.341635, -0.447212, 0.447212, 1.341635]])},
    data=40000 + torch.arange(4.0)[None],
    weight=torch.ones(4),
    bias=torch.zeros(4),
)
value("embedding", indices=tensor([[0, 0, 3], [3, 1, 0]]), weight=normal(5, 4))
refusal("embedding", [], indices=tensor([5]), weight=normal(5, 4))
value("cross_entropy", logits=normal(4, 10) * 30, label=tensor([3, 0, -100, 9]))
value("cross_entropy", logits=normal(4, 5), label=tensor([3, 0, 1, 1]), label_smoothing=0.125)
stated(
    "cross_entropy",
    {"grad.output": tensor(1.0), "want.output": tensor(0.0), "want.grad.logits": torch.zeros(1, 3)},
    logits=tensor([[1.0, 2, 3]]),
    label=tensor([-100]),
)
value(
    "binary_cross_entropy_with_logits",
    logits=tensor([0.0, -100, 100, 0.3]),
    target=tensor([0.0, 0, 0, 1]),
)
