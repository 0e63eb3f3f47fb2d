"""Builds reference cases for layers: LAYERS.md written in PyTorch, computed in f64."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

CONSTANTS = {"h", "s", "h0", "s0", "h1", "s1", "target"}


def shift_relu(
    data: Tensor,
    sum_type: str = "sum_v1",
    act_type: str = "act_v1",
    slope: float = 0,
    shift: float = 0,
    **_unused_outside_training: float,
) -> dict[str, Tensor]:
    groups = data.shape[0] * (data.shape[1] if sum_type == "sum_v2" else 1)
    output = (
        F.relu(data + shift)
        if act_type == "act_v2"
        else torch.where(data > shift, data, (data - shift) * slope + shift)
    )
    return {"output": output, "shift": data.new_full((groups,), shift)}


def slice_channel(
    data: Tensor, num_outputs: int, axis: int = 1, squeeze_axis: bool = False
) -> dict[str, Tensor]:
    parts = data.unbind(axis) if squeeze_axis else data.tensor_split(num_outputs, axis)
    return {f"output{n}": part for n, part in enumerate(parts)}


def count_sketch(data: Tensor, h: Tensor, s: Tensor, out_dim: int, **_no_effect: int) -> Tensor:
    zeros = data.new_zeros(*data.shape[:-1], out_dim)
    return zeros.index_add(-1, h.flatten().long(), data * s.flatten())


def circular_shift(data: Tensor, kernel: Tensor) -> Tensor:
    size = kernel.shape[-1]
    return torch.stack(
        [kernel[..., j : j + 1] * data.roll(size // 2 - j, -1) for j in range(size)]
    ).sum(0)


def circular_convolution(lhs: Tensor, rhs: Tensor) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(lhs) * torch.fft.rfft(rhs), n=lhs.shape[-1])


def compact_bilinear(
    lhs: Tensor, rhs: Tensor, h0: Tensor, s0: Tensor, h1: Tensor, s1: Tensor, out_dim: int
) -> Tensor:
    return circular_convolution(
        count_sketch(lhs, h0, s0, out_dim), count_sketch(rhs, h1, s1, out_dim)
    ).sum(1)


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(data: Tensor, axis: int | str | None = None, keepdims: bool = False) -> Tensor:
        axes = range(data.ndim) if axis is None else map(int, str(axis).split(","))
        return function(data, dim=tuple(axes), keepdim=keepdims)

    return reduce


def positional(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(**arguments: Any) -> Tensor:
        tensors = [v for v in arguments.values() if isinstance(v, Tensor)]
        options = {
            "dim" if k == "axis" else k: v
            for k, v in arguments.items()
            if not isinstance(v, Tensor)
        }
        return function(*tensors, **options)

    return call


REFERENCES: dict[str, Callable[..., Any]] = {
    "shift_relu": shift_relu,
    "slice_channel": slice_channel,
    "prod_sum": lambda lhs, rhs, dot_dim: (lhs * rhs).sum(dot_dim),
    "count_sketch": count_sketch,
    "sum_to_one_norm": lambda data, axis=-1: data / data.sum(axis, keepdim=True),
    "circular_shift": circular_shift,
    "cosine_similarity": lambda lhs, rhs, axis=-1: F.cosine_similarity(lhs, rhs, axis),
    "sharpen": lambda data, power: torch.softmax(power * data.log(), -1),
    "signed_sqrt": lambda data, eps=1e-4: data * (data * data + eps) ** -0.25,
    "circular_convolution": circular_convolution,
    "compact_bilinear": compact_bilinear,
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(torch.amax),
    "logsumexp": reduction(torch.logsumexp),
    "norm": reduction(torch.linalg.vector_norm),
    "softmax": lambda data, axis=-1: data.softmax(axis),
    "log_softmax": lambda data, axis=-1: data.log_softmax(axis),
    "layer_norm": lambda data, weight, bias: F.layer_norm(data, weight.shape, weight, bias),
}


def normal(*shape: int) -> Tensor:
    return torch.randn(shape)


def positive(*shape: int) -> Tensor:
    return torch.rand(shape) + 0.05


def signs(*shape: int) -> Tensor:
    return torch.randint(0, 2, shape) * 2.0 - 1


class Writer:
    """Writes one file a case. See check.py for what a file holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.counts: dict[str, int] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def value(self, layer: str, **arguments: Any) -> None:
        given = {k: v for k, v in arguments.items() if isinstance(v, Tensor)}
        dtype = next(v.dtype for v in given.values() if v.is_floating_point())
        exact = {
            k: v.double().clone().requires_grad_(k not in CONSTANTS)
            for k, v in given.items()
            if v.is_floating_point()
        }
        reference = REFERENCES.get(layer) or positional(
            getattr(F, layer, None) or getattr(torch, layer)
        )
        result = reference(**(arguments | exact))
        outputs = result if isinstance(result, dict) else {"output": result}
        seeds = {k: torch.randn(v.shape).to(dtype) for k, v in outputs.items() if v.requires_grad}
        torch.autograd.backward([outputs[k] for k in seeds], [v.double() for v in seeds.values()])
        tensors = given | {f"grad.{k}": v for k, v in seeds.items()}
        tensors |= {f"want.{k}": v for k, v in outputs.items()}
        tensors |= {f"want.grad.{k}": v.grad for k, v in exact.items() if v.grad is not None}
        self.save(layer, arguments, tensors, {})

    def stated(self, layer: str, extra: dict[str, Tensor], **arguments: Any) -> None:
        """A case whose answer LAYERS.md states."""
        given = {k: v for k, v in arguments.items() if isinstance(v, Tensor)}
        self.save(layer, arguments, given | extra, {})

    def refusal(self, layer: str, mentions: list[str], **arguments: Any) -> None:
        given = {k: v for k, v in arguments.items() if isinstance(v, Tensor)}
        self.save(layer, arguments, given, {"refusal": json.dumps([layer, *mentions])})

    def save(
        self,
        layer: str,
        arguments: dict[str, Any],
        tensors: dict[str, Tensor],
        notes: dict[str, str],
    ) -> None:
        self.counts[layer] = self.counts.get(layer, 0) + 1
        words = [f"{k}={str(v).lower()}" for k, v in arguments.items() if not isinstance(v, Tensor)]
        save_file(
            {k: v.detach().contiguous().clone() for k, v in tensors.items()},
            self.folder / f"{layer}-{self.counts[layer]}.safetensors",
            {"layer": layer, "parameters": " ".join(words)} | notes,
        )
