"""Fetches three pretrained models, and holds the examples' logits and gradients against PyTorch's.

usage: compare.py PATH/spool-parity
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

RESNET, GPT = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "A tape records the layers that you call, and plays them backwards for the gradients.",
    "This one is padded on the right.",
    "And this one on the left.",
]


def run_spool(kind, repository, batch):
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder) / "in", Path(folder) / "out"
        save_file(batch, given)
        model = snapshot_download(repository, allow_patterns=["config.json", "model.safetensors"])
        weights = model if kind == "llm" else Path(model) / "model.safetensors"
        subprocess.run([sys.argv[1], kind, weights, given, results], check=True)
        return load_file(results)


def report(title, got, logits, gradients):
    def error(name, want):
        return float((got[name] - want).norm() / want.norm())

    assert set(got) == {"logits", *gradients}
    of_logits = error("logits", logits.detach())
    worst, name = max([(0, ""), *((error(name, want), name) for name, want in gradients.items())])
    of_gradients = f"; of {len(gradients)} gradients, {name} {worst:.1e}" if gradients else ""
    print(f"{title}: logits {of_logits:.1e}{of_gradients}")
    return of_logits <= 1e-4 and worst <= 1e-3


class Ties:
    """Makes a ResNet's ReLUs and pooling choose as Spool's did, where f32 cannot tell.

    A gradient jumps at such a choice, by more than the arithmetic that is being compared.
    """

    WIDTH = 1e-5

    def __init__(self, model, got):
        self.count = 0
        places = torch.nn.functional.max_pool2d(got["act1"], 3, 2, 1, return_indices=True)[1]
        self.hook(model.maxpool, lambda x: x.flatten(2).gather(2, places.flatten(2)))
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.ReLU):
                module.inplace = False
                self.hook(module, (got.pop(name) > 0).mul)

    def hook(self, module, choose):
        def replace(_, inputs, own):
            chosen = choose(inputs[0]).view_as(own)
            assert (chosen - own).abs().max() <= self.WIDTH, "a choice differs, and is no tie"
            self.count += int((chosen != own).sum())
            return chosen

        module.register_forward_hook(replace)


def resnet(training):
    images, labels = torch.randn(4, 3, 224, 224), torch.randint(0, 1000, (4,))
    batch = {"images": images, "labels": labels, "training": torch.tensor(training)}
    got = run_spool("resnet", RESNET, batch)
    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True).double().train(training)
    ties = Ties(model, got)
    logits = model(images.double())
    torch.nn.functional.cross_entropy(logits, labels).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    title = f"{RESNET}, {'training' if training else 'test'} mode, {ties.count} tie(s)"
    return report(title, got, logits, gradients)


def gpt(recompute):
    rows = transformers.AutoTokenizer.from_pretrained(GPT)(TEXTS)["input_ids"]
    tokens = torch.full((len(rows), len(rows[0])), -1)
    tokens[0], tokens[1, : len(rows[1])], tokens[2, -len(rows[2]) :] = map(torch.tensor, rows)
    model = transformers.GPT2LMHeadModel.from_pretrained(GPT).double().eval()
    logits = []
    for row in map(torch.tensor, rows):  # one at a time, so that PyTorch sees no padding at all
        logits.append(model(row[None]).logits[0])
        torch.nn.functional.cross_entropy(logits[-1][:-1], row[1:], reduction="sum").backward()
    gradients = {
        name: weight.grad.T if ".c_" in name and weight.dim() == 2 else weight.grad
        for name, weight in model.transformer.named_parameters()
    }
    got = run_spool("gpt", GPT, {"tokens": tokens, "recompute": torch.tensor(recompute)})
    got["logits"] = got["logits"][tokens >= 0]
    return report(GPT + ", recomputed" * recompute, got, torch.cat(logits), gradients)


def llm(adapted):
    tokens = transformers.AutoTokenizer.from_pretrained(LLM)(
        TEXTS[:1], return_tensors="pt"
    ).input_ids
    model = transformers.LlamaForCausalLM.from_pretrained(LLM).double().requires_grad_(False)
    adapter, merged = {}, {}
    for name, module in model.named_modules():
        if adapted and name.endswith(("q_proj", "v_proj")):
            shapes = (8, module.in_features), (module.out_features, 8)
            a, b = ((0.02 * torch.randn(shape)).double().requires_grad_() for shape in shapes)
            adapter |= {f"{name}.lora_A.weight": a, f"{name}.lora_B.weight": b}
            merged[f"{name}.weight"] = module.weight + 2 * b @ a
    logits = torch.func.functional_call(model, merged, tokens).logits
    if adapted:
        torch.nn.functional.cross_entropy(logits[0, :-1], tokens[0, 1:]).backward()
    got = run_spool("llm", LLM, {"tokens": tokens, **adapter})
    title = f"{LLM}, {'with an adapter' if adapted else 'through a replayed cache'}"
    return report(title, got, logits, {name: weight.grad for name, weight in adapter.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Spool in f32 against PyTorch {torch.__version__} in f64: differences over norms")
    passed = [check(flag) for check in (resnet, gpt, llm) for flag in (False, True)]
    sys.exit(0 if all(passed) else "Logits must be within 1e-4, and gradients within 1e-3.")
