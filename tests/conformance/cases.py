"""Turns PyTorch's operator table, op_db, into cases. Needs PyTorch, safetensors and expecttest.

Inputs are op_db's, and answers and gradients are those of its operator in f64. A file of cases is
safetensors. For the case NAME, the metadata has its arguments as "0=tensor;dim=1", by position or
name. The tensor NAME<0 is an argument, NAME>0 an output, and NAME>d0 the gradient of an argument.
A case without outputs is a call that PyTorch refuses.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_ELEMENTS = 60_000
MOST_AXES = 8
STORABLE = {torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool}

# Spool gives only the first of these operators' results.
FIRST_RESULT = ("max", "min", "median", "sort", "topk", "native_", "_native_", "torch.ops")
FIRST_RESULT += ("adaptive_max_pool", "linalg.cholesky_ex", "linalg.solve_ex", "linalg.inv_ex")
FIRST_RESULT += ("triangular_solve",)
# These become a more general function, which need not refuse what they do.
NARROWER = {"masked_fill", "narrow", "narrow_copy", "t", "t_copy", "trace", "flipud", "fliplr"}
NARROWER |= {"hstack", "vstack", "hsplit", "vsplit", "dsplit"}
# Arguments through which no gradient passes.
CONSTANTS = {
    "cross_entropy": {"weight"},
    "nll_loss": {"weight"},
    "binary_cross_entropy": {"weight"},
    "binary_cross_entropy_with_logits": {"weight", "pos_weight"},
    "batch_norm": {"1", "2"},
    "native_batch_norm": {"3", "4"},
    "_native_batch_norm_legit": {"3", "4"},
    "instance_norm": {"running_mean", "running_var"},
}
# What is done to the first argument first. PyTorch's gradient of ctc_loss is right only through
# log_softmax, Spool reads both triangles of a symmetric matrix, and it holds a spectrum as reals.
BEFORE: dict[str, Callable[[Tensor], Tensor]] = {
    "ctc_loss": lambda x: x.log_softmax(-1),
    "linalg.eigh": lambda x: (x + x.mT) / 2,
    "linalg.eigvalsh": lambda x: (x + x.mT) / 2,
    "fft.irfft": torch.view_as_complex,
}


def name_of(op: OpInfo) -> str:
    """There is an `unfold` in both torch and nn.functional."""
    return str(
        op.full_name if op.name.endswith(".unfold") else op.full_name.removeprefix("nn.functional.")
    )


class Unsupported(Exception):
    """The sample cannot be stored, for the reason given."""


@dataclass
class Case:
    words: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Tensor] = field(default_factory=dict)
    answers: dict[str, Tensor] = field(default_factory=dict)

    def add(self, key: str, value: Any) -> None:
        if isinstance(value, Tensor):
            if value.dtype not in STORABLE or value.layout != torch.strided:
                raise Unsupported("a complex or sparse tensor, or another dtype")
            if value.ndim > MOST_AXES:
                raise Unsupported("too many axes")
            self.words[key], self.arguments[key] = "tensor", value
        elif isinstance(value, Sequence) and any(isinstance(item, Tensor) for item in value):
            for n, item in enumerate(value):
                self.add(f"{key}/{n}", item)
                self.words.pop(f"{key}/{n}", None)
            self.words[key] = "tensors"
        elif value is not None:
            self.words[key] = spelled(value)

    def text(self) -> str:
        return ";".join(f"{key}={word}" for key, word in self.words.items())

    def tensors(self, name: str) -> dict[str, Tensor]:
        both = [(f"{name}<{key}", x) for key, x in self.arguments.items()]
        both += [(f"{name}>{key}", x) for key, x in self.answers.items()]
        dense = torch.contiguous_format
        return {key: x.detach().to_dense().clone(memory_format=dense) for key, x in both}

    def size(self) -> int:
        return sum(x.numel() for x in chain(self.arguments.values(), self.answers.values()))


def spelled(value: Any) -> str:
    """A list ends in a comma and a bool is in hexadecimal, so both can be told from a number."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "".join(f"{item}," for item in value)
    return hex(value) if isinstance(value, bool) else str(value)


def exact_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to(torch.float64, copy=True) if tensor.is_floating_point() else tensor


def answers(name: str, results: Any, case: Case) -> dict[str, Tensor]:
    outputs = tree_leaves(results)[: 1 if name.startswith(FIRST_RESULT) else None]
    outputs = [torch.view_as_real(y) if y.is_complex() else y for y in outputs]
    if name in ("linalg.qr", "linalg.eigh", "linalg.svd", "svd"):  # a vector's sign is open
        outputs = [y * y for y in outputs]
    found = {str(n): y for n, y in enumerate(outputs)}
    varying = {key: x for key, x in case.arguments.items() if x.requires_grad}
    terms = [
        (y.flatten().double() * torch.arange(y.numel()).double().cos()).sum()
        for y in outputs
        if y.requires_grad
    ]
    if terms:
        total = torch.stack(terms).sum()
        gradients = torch.autograd.grad(total, list(varying.values()), materialize_grads=True)
        found |= {f"d{key}": g for key, g in zip(varying, gradients, strict=True)}
    return found


def case_of(op: OpInfo, sample: SampleInput, *, is_error: bool = False) -> Case:
    name = name_of(op)
    positional, named = tree_map_only(
        Tensor, exact_copy, ([sample.input, *sample.args], sample.kwargs)
    )
    if name == "fft.irfft" and not is_error:
        positional[0] = torch.stack([positional[0], positional[0].cos()], -1)
    if name.startswith("adaptive") and not is_error and isinstance(positional[1], Sequence):
        pairs = zip(positional[1], positional[0].shape[-len(positional[1]) :], strict=True)
        positional[1] = [size if wanted is None else wanted for wanted, size in pairs]
    if name.startswith("__r") and not isinstance(positional[0], Tensor):
        raise Unsupported("a method of a number")
    case = Case()
    for key, value in chain(enumerate(positional), named.items()):
        case.add(str(key), value)
    if case.size() > MOST_ELEMENTS:
        raise Unsupported("too large")
    for key, x in case.arguments.items():
        x.requires_grad_(x.is_floating_point() and key not in CONSTANTS.get(name, ()))
    # The operator gets copies, since some write to their arguments.
    positional, named = tree_map_only(Tensor, torch.clone, (positional, named))
    if name == "cholesky_solve":  # PyTorch gives a gradient to the triangle that it does not read
        positional[1] = positional[1].triu() if named.get("upper") else positional[1].tril()
    try:
        results = op(BEFORE.get(name, lambda x: x)(positional[0]), *positional[1:], **named)
    except Exception as error:  # op_db expects errors of every type
        if is_error:
            return case
        raise Unsupported("PyTorch refuses it in f64") from error
    if is_error:
        raise Unsupported("no error in f64")
    try:
        case.answers = answers(name, results, case)
    except (RuntimeError, NotImplementedError) as error:
        raise Unsupported("PyTorch has no gradient for it") from error
    return case


def further_samples(name: str) -> Iterator[SampleInput]:
    """Small ones where op_db's are all large, or all have an option that Spool lacks."""

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.float64)

    if name == "ctc_loss":
        targets = torch.tensor([[1, 1, 2], [2, 1, 0], [1, 1, 1], [2, 2, 2]])
        lengths = (torch.tensor([5, 3, 4, 2]), torch.tensor([3, 2, 3, 0]))
        for reduction in ("none", "mean"):
            yield SampleInput(
                draw(5, 4, 3), targets, *lengths, reduction=reduction, zero_infinity=True
            )
    if name == "grid_sample":
        for mode, padding in (
            ("bilinear", "zeros"),
            ("bicubic", "reflection"),
            ("nearest", "border"),
        ):
            yield SampleInput(draw(2, 2, 3, 4), draw(2, 2, 2, 2), mode=mode, padding_mode=padding)
    if name in ("conv3d", "conv_transpose2d"):
        x, weight = (draw(2, 2, 4, 2, 3), draw(2, 1, 2, 2, 2))
        if name == "conv3d":
            yield SampleInput(x, weight, draw(2), padding="same", dilation=(3, 1, 1), groups=2)
        else:
            yield SampleInput(
                x[..., 0], weight[..., 0], draw(2), dilation=2, output_padding=1, groups=2
            )
    if name in ("max_pool3d", "avg_pool3d"):
        more = {"dilation": (1, 1, 2)} if name == "max_pool3d" else {"count_include_pad": False}
        yield SampleInput(draw(1, 2, 3, 5, 4), (2, 3, 2), 2, (0, 1, 0), ceil_mode=True, **more)
    if name in ("adaptive_max_pool3d", "adaptive_avg_pool3d"):
        yield SampleInput(draw(1, 2, 5, 3, 2), (3, 2, 3))
    if name == "stft":
        yield SampleInput(
            draw(2, 9), n_fft=6, hop_length=3, window=draw(6), normalized=True, return_complex=True
        )
    if name == "scaled_dot_product_attention":
        heads = (draw(4, 2, 2), draw(2, 3, 2), draw(2, 3, 3))
        yield SampleInput(*heads, attn_mask=draw(4, 1, 3), enable_gqa=True)
    if name == "clamp":
        yield SampleInput(draw(9), -0.5, 0.25)
    if name == "index_add":
        yield SampleInput(draw(2, 4), 1, torch.tensor([3, 0, 3]), draw(2, 3))
    if name == "instance_norm":
        yield SampleInput(draw(2, 3, 4), weight=draw(3), bias=draw(3))
    if name in ("softplus", "elu"):
        yield SampleInput(draw(9) * 4)
    if name in ("lgamma", "digamma", "acosh", "cosh", "tan"):
        yield SampleInput(draw(16).abs() * 8 + 1 if name == "acosh" else draw(16) * 8)


def samples(op: OpInfo) -> Iterator[SampleInput]:
    yield from op.sample_inputs(
        "cpu", torch.float64 if op.supports_dtype(torch.float64, "cpu") else torch.int64
    )
    if op.reference_inputs_func is not None:
        yield from op.reference_inputs("cpu", torch.float64)
    yield from further_samples(name_of(op))


def cases_of(op: OpInfo, left_out: list[str]) -> list[Case]:
    """Without repeats. The reasons for the samples that it leaves out go into `left_out`."""
    torch.manual_seed(0)
    has_errors = op.error_inputs_func is not None and name_of(op) not in NARROWER
    errors = (error.sample_input for error in op.error_inputs("cpu")) if has_errors else ()
    found: dict[object, Case] = {}
    for is_error, sample in chain(((False, s) for s in samples(op)), ((True, s) for s in errors)):
        try:
            case = case_of(op, sample, is_error=is_error)
        except Unsupported as reason:
            left_out += [] if is_error else [str(reason)]
            continue
        contents = [(x.shape, x.detach().numpy().tobytes()) for x in case.arguments.values()]
        found.setdefault((case.text(), *contents), case)
    return list(found.values())


def differentiable() -> set[str]:
    return {
        op.name for op in op_db if op.supports_autograd and op.supports_dtype(torch.float64, "cpu")
    }


def operators(names: Sequence[str]) -> list[OpInfo]:
    return [op for op in op_db if name_of(op) in names]
