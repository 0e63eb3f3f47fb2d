"""Writes derivatives.safetensors for transforms_reference_test.cpp, with torch.func in f64.

Each case is a function of named tensors. It has those as `x.*`, a direction as `v.*`, and for the
loss sum(sin(f)): `grad.*`, `hvp.*`, and `each.*`, the gradients at both x and x + v / 10.
`tangent` is the change of f along the direction.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.func import grad, jvp, vmap


def transformer(p):
    x = p["x"]
    qkv = F.linear(F.layer_norm(x, [4], p["gain"], p["shift"]), p["qkv"])
    q, k, v = qkv.reshape(3, 6, 2).transpose(0, 1).split(2)
    scores = (q @ k.mT / 2**0.5).masked_fill(torch.ones(3, 3).triu(1) > 0, -torch.inf)
    x = x + (scores.softmax(-1) @ v).transpose(0, 1).flatten(1)
    return x + F.linear(F.gelu(F.linear(F.rms_norm(x, [4], p["gain"], 1e-6), p["up"])), p["down"])


def lstm(p):
    h = c = torch.zeros(2, 3)
    for x in p["x"]:
        gates = F.linear(x, p["weight_ih_l0"], p["bias_ih_l0"])
        i, f, g, o = (gates + F.linear(h, p["weight_hh_l0"], p["bias_hh_l0"])).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return h


def convolution(p):
    y = F.conv2d(p["x"], p["weight"], None, padding=1)
    return F.max_pool2d(F.batch_norm(y, None, None, p["gain"], p["shift"], True).relu(), 2)


def ntm(p):
    memory = p["memory"]
    content = (F.softplus(p["strength"]) * F.cosine_similarity(p["key"], memory)).softmax(0)
    gated = torch.lerp(p["before"].softmax(0), content, p["gate"].sigmoid())
    shifted = sum(s * gated.roll(1 - k) for k, s in enumerate(p["shift"].softmax(0)))
    sharp = shifted ** (1 + F.softplus(p["sharpness"]))
    w = (sharp / sharp.sum())[:, None]
    return (memory * (1 - w * p["erase"].sigmoid()) + w * p["add"]) * (w * memory).sum(0)


def critic_loss(p):
    """The first step of the example `gan`."""

    def critic(x):
        for n in range(4):
            x = F.linear(x.relu() if n else x, p[f"layers.{n}.weight"], p[f"layers.{n}.bias"])
        return x

    slope = grad(lambda x: critic(x).sum())(torch.lerp(p["real"], p["fake"], p["share"]))
    penalty = (slope.norm(dim=1) - 1).square().mean()
    return critic(p["fake"]).mean() - critic(p["real"]).mean() + 0.1 * penalty


def answers(f, shapes):
    x, v = ({k: torch.randn(shape) for k, shape in shapes.items()} for _ in range(2))
    gradient = grad(lambda p: f(p).sin().sum())
    groups = {
        "x": x,
        "v": v,
        "grad": gradient(x),
        "hvp": jvp(gradient, (x,), (v,))[1],
        "each": vmap(gradient)({k: torch.stack([x[k], x[k] + v[k] / 10]) for k in x}),
    }
    named = {f"{group}.{k}": t for group, tensors in groups.items() for k, t in tensors.items()}
    return named | {"tangent": jvp(f, (x,), (v,))[1]}


torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
widths = [2, 6, 6, 6, 1]
cases = {
    transformer: dict(x=[3, 4], gain=[4], shift=[4], qkv=[12, 4], up=[5, 4], down=[4, 5]),
    lstm: dict(
        x=[4, 2, 2], weight_ih_l0=[12, 2], weight_hh_l0=[12, 3], bias_ih_l0=[12], bias_hh_l0=[12]
    ),
    convolution: dict(x=[2, 2, 4, 4], weight=[3, 2, 3, 3], gain=[3], shift=[3]),
    ntm: dict(memory=[5, 3], key=[1, 3], before=[5], shift=[3], erase=[3], add=[3])
    | dict(strength=[1], gate=[1], sharpness=[1]),
    critic_loss: dict(real=[8, 2], fake=[8, 2], share=[8, 1])
    | {f"layers.{n}.weight": [widths[n + 1], widths[n]] for n in range(4)}
    | {f"layers.{n}.bias": [widths[n + 1]] for n in range(4)},
}
save_file(
    {
        f"{f.__name__}.{name}": tensor.contiguous()
        for f, shapes in cases.items()
        for name, tensor in answers(f, shapes).items()
    },
    Path(__file__).parent.parent / "core/data/derivatives.safetensors",
)
