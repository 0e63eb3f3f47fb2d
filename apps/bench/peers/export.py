"""Writes DIR/<workload>.safetensors: `param.*` and `batch.*` to start from, and the first step's
`loss` and `grad.*`, computed in f64. Whoever matches those has done the same work.

usage: export.py DIR
"""

import sys
from pathlib import Path

import torch
from models import WORKLOADS, Workload
from safetensors.torch import save_file
from torch import Tensor


def question_and_answer(model: Workload) -> dict[str, Tensor]:
    tensors = {f"param.{k}": v.detach() for k, v in model.params.items()}
    tensors |= {f"batch.{k}": v.contiguous() for k, v in model.batch.items()}
    model.params = {k: v.detach().double().requires_grad_() for k, v in model.params.items()}
    model.batch = {k: v.double() if v.is_floating_point() else v for k, v in model.batch.items()}
    loss = model.loss()
    loss.backward()
    tensors["loss"] = loss.detach().float()
    return tensors | {
        f"grad.{k}": v.grad.to_dense().float().contiguous() for k, v in model.params.items()
    }


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in WORKLOADS.items():
        torch.manual_seed(0)
        save_file(question_and_answer(make()), folder / f"{name}.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
