"""Times the workloads of models.py in PyTorch: eager, on oneDNN, compiled, or as a CUDA graph."""

import json
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from models import GPU_WORKLOADS, WORKLOADS, Chain, GaussianProcess, Lstm, Ntm, Policy
from timing import Step, command_line, median_seconds, names_in, report
from torch import Tensor

PEERS = {
    "eager": "pytorch",
    "onednn": "pytorch-onednn",
    "compile": "torch.compile",
    "graph": "pytorch-graph",
}


def graphed(update: Callable[[], Tensor]) -> Step:
    """The first step runs on a side stream, as capturing needs, and is then captured."""
    graph = torch.cuda.CUDAGraph()
    loss: Tensor | None = None

    def step() -> float:
        nonlocal loss
        if loss is not None:
            graph.replay()
            return loss.item()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            first = update().item()
        with torch.cuda.graph(graph):
            loss = update()
        return first

    return step


def actor(model: Policy, device: str, mode: str) -> Step | None:
    if mode != "eager":
        return None  # the others only add to the price of a call
    model.params = {key: value.detach() for key, value in model.params.items()}
    return model.act if device == "cpu" else lambda: model.act().cpu()


def stepper(name: str, device: str, mode: str, batch: int | None) -> Step | None:
    torch.manual_seed(0)
    model = GPU_WORKLOADS[name](batch) if name in GPU_WORKLOADS else WORKLOADS[name]()
    for key, value in model.params.items():
        layout = torch.channels_last if value.dim() == 4 else torch.contiguous_format
        model.params[key] = value.detach().to(device, memory_format=layout).requires_grad_()
    model.batch = {key: value.to(device) for key, value in model.batch.items()}
    if isinstance(model, Policy):
        return actor(model, device, mode)
    optimizer = (
        torch.optim.SparseAdam(model.params.values())
        if model.is_sparse
        else torch.optim.Adam(model.params.values(), fused=True, capturable=mode == "graph")
    )

    loss_of = model.loss
    if model.is_sparse and mode != "eager":
        return None  # it has no product, and sparse gradients can be neither compiled nor captured
    if mode == "graph" and isinstance(model, GaussianProcess):
        return None  # the factorization waits for the device, to check its result
    if mode == "onednn" and isinstance(model, Chain | Ntm):
        return None  # their products are too small to pay for a call into Python
    if mode == "compile" and isinstance(model, Lstm):
        return None  # the compiler leaves the fused kernel as it is
    if mode == "compile" and isinstance(model, Chain):
        return None  # 3,000 unrolled operations take too long to compile
    if mode == "compile" and isinstance(model, Ntm):  # as would 41 unrolled cells
        model.cell = torch.compile(model.cell, dynamic=False)  # type: ignore[method-assign]
    elif mode == "compile":
        loss_of = torch.compile(model.loss, dynamic=False)

    precision: Callable[[], AbstractContextManager[object]] = nullcontext
    if model.dtype != torch.float32:  # a graph cannot capture autocast's cache of rounded weights
        kind = torch.device(device).type
        precision = partial(torch.autocast, kind, model.dtype, cache_enabled=False)

    def update() -> Tensor:
        optimizer.zero_grad()
        with precision():
            loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return graphed(update) if mode == "graph" else lambda: update().item()


def multiply_with_onednn() -> torch.library.Library:
    """While the result lives. MKL, the default, is half as fast on some AMD processors."""

    def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(a, b.T, bias, "none", [], "")

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is replaced
        library.impl("mm", product, "CPU")
        library.impl("addmm", lambda bias, a, b: product(a, b, bias), "CPU")
    return library


def start_up(device: str) -> None:
    """The first optimizer imports much of PyTorch, which is no workload's time or memory."""
    weight = torch.ones(1, device=device, requires_grad=True)
    weight.sum().backward()
    torch.optim.Adam([weight], fused=True).step()


def report_copy(device: str, seconds: float) -> None:
    """Of the size that `spool-bench bandwidth` uses. On CUDA it is the runtime's own copy."""
    source = torch.rand(65536, 1024, device=device)
    target = torch.empty_like(source)
    taken = median_seconds(lambda: target.copy_(source)[0, 0].item(), seconds)
    print(json.dumps({"peer": "pytorch", "copy_gb_per_s": round(2e-9 * source.nbytes / taken, 1)}))


def main() -> None:
    parser = command_line(__doc__, list(WORKLOADS), list(GPU_WORKLOADS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mode", choices=PEERS, default="eager")
    parser.add_argument("--copy", action="store_true", help="also time a plain copy")
    parser.add_argument("--batch", type=int, help="another batch size for gpt2 or resnet18")
    args = parser.parse_args()
    if args.mode == "graph" and not args.device.startswith("cuda"):
        parser.error("--mode graph needs --device cuda")
    torch.set_flush_denormal(True)
    torch.backends.cudnn.allow_tf32 = False  # as in Spool
    torch.backends.cudnn.benchmark = True
    _kernels = multiply_with_onednn() if args.mode == "onednn" else None
    start_up(args.device)
    for name in names_in(args.workloads):
        make = partial(stepper, name, args.device, args.mode, args.batch)
        report(PEERS[args.mode], name, make, args.seconds)
    if args.copy:
        report_copy(args.device, args.seconds)


if __name__ == "__main__":
    main()
