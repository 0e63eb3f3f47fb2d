"""Times products, convolutions and attentions in PyTorch, as ../shapes.cpp does in Spool."""

import argparse
import json
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from timing import median_seconds, names_in
from torch import Tensor

Sizes = dict[str, int]
Way = Callable[[], Tensor | Sequence[Tensor]]
PERIOD = 8191


def patterned(*shape: int, salt: int) -> Tensor:
    n = torch.arange(PERIOD)
    values = (n * (n + 1000 * salt) % PERIOD * 31 % 255 - 127) / 128
    return values.repeat(math.prod(shape) // PERIOD + 1)[: math.prod(shape)].view(shape)


def product(sizes: Sizes, form: str) -> dict[str, Way]:
    m, k, n = (sizes[letter] for letter in "mkn")
    if form == "y":
        a, b = patterned(m, k, salt=1), patterned(n, k, salt=2).T
    elif form == "dx":
        a, b = patterned(m, n, salt=3), patterned(n, k, salt=2)
    else:
        a, b = patterned(m, n, salt=3).T, patterned(m, k, salt=1)
    weight, linear = b.T, torch.ops.mkldnn._linear_pointwise.default
    return {
        "MKL": lambda: torch.mm(a, b),
        "oneDNN": lambda: linear(a, weight, None, "none", [], ""),
    }


def convolution(sizes: Sizes, form: str) -> dict[str, Way]:
    n, c, h, w, o, k = (sizes[letter] for letter in "nchwok")
    stride, dilation, groups = (sizes.get(letter, 1) for letter in "sdg")
    padding = sizes.get("p", dilation * (k - 1) // 2)
    geometry = ([stride] * 2, [0 if h == 1 else padding, padding], [dilation] * 2, False, [0, 0])
    x = patterned(n, h, w, c, salt=1).permute(0, 3, 1, 2)
    weight = patterned(o, c // groups, 1 if h == 1 else k, k, salt=2)
    weight = weight.contiguous(memory_format=torch.channels_last)

    def forward() -> Tensor:
        return torch.convolution(x, weight, None, *geometry, groups)

    if form == "y":
        return {"oneDNN": forward}
    dy = patterned(n, *forward().shape[2:], o, salt=3).permute(0, 3, 1, 2)
    backward = torch.ops.aten.convolution_backward.default
    wanted = [form == "dx", form == "dw", False]
    index = wanted.index(True)
    return {"oneDNN": lambda: backward(dy, x, weight, None, *geometry, groups, wanted)[index]}


def attention(sizes: Sizes, form: str) -> dict[str, Way]:
    def heads(letter: str, salt: int) -> Tensor:
        shape = (sizes["b"], sizes[letter], sizes["h"], sizes["d"])
        return patterned(*shape, salt=salt).transpose(1, 2)

    inputs, is_causal = (heads("l", 1), heads("s", 2), heads("s", 4)), bool(sizes.get("c"))
    if form == "y":
        return {"flash": lambda: F.scaled_dot_product_attention(*inputs, is_causal=is_causal)}
    y, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*inputs, 0, is_causal)
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    dy = heads("l", 3)
    return {"flash": lambda: backward(dy, *inputs, y, logsumexp, 0, is_causal)}


KINDS = {"product": product, "conv": convolution, "attention": attention}


def report(name: str, seconds: float) -> None:
    """Of the fastest way."""
    kind, *words, form = name.split("-")
    ways = KINDS[kind]({word[0]: int(word[1:]) for word in words}, form)
    times = {title: median_seconds(way, seconds / len(ways), 1) for title, way in ways.items()}
    best = min(times, key=times.__getitem__)
    given = ways[best]()
    results = [given] if isinstance(given, Tensor) else given
    line = {"peer": "pytorch", "workload": name, "ms": 1e3 * times[best], "way": best}
    line["norm"] = math.sqrt(sum(result.square().sum().item() for result in results))
    line["probe"] = sum(
        (result * patterned(*result.shape, salt=salt)).sum().item()
        for salt, result in enumerate(results, 5)
    )
    print(json.dumps(line), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", help="their names, or - to read those")
    parser.add_argument("--seconds", type=float, default=2.0, help="how long to time each")
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    for name in names_in(args.cases):
        report(name, args.seconds)


if __name__ == "__main__":
    main()
