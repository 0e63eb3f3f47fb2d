"""Times the workloads of models.py in JAX: the whole step under jit, loops as scan."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax, nn
from safetensors.numpy import load_file
from timing import Step, command_line, names_in, report

Arrays = dict[str, Array]
State = tuple[Array, ...]


def linear(p: Arrays, name: str, x: Array) -> Array:
    return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]


def cross_entropy(logits: Array, label: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, label).mean()


def chain(p: Arrays, b: Arrays) -> Array:
    x, _ = lax.scan(lambda x, _: (jnp.tanh(x * p["a"] + p["b"]), None), b["x"], length=1000)
    return x.sum()


def address(memory: Array, norms: Array, previous: Array, head: Array) -> Array:
    key, strength, gate, shift, sharpness = jnp.split(head, [20, 21, 22, 25], axis=1)
    key = jnp.tanh(key)
    dots = jnp.einsum("bnm,bm->bn", memory, key)
    cosine = dots / (norms * jnp.linalg.norm(key, axis=1, keepdims=True))
    gated = previous + nn.sigmoid(gate) * (nn.softmax(nn.softplus(strength) * cosine) - previous)
    shift = nn.softmax(shift)
    shifted = sum(shift[:, k : k + 1] * jnp.roll(gated, 1 - k, 1) for k in range(3))
    sharp = shifted ** (1 + nn.softplus(sharpness))
    return sharp / sharp.sum(1, keepdims=True)


def ntm(p: Arrays, b: Arrays) -> Array:
    def cell(state: State, x: Array) -> tuple[State, Array]:
        h, c, read, reading, writing, memory = state
        i, f, g, o = jnp.split(linear(p, "lstm", jnp.concatenate([x, read, h], 1)), 4, 1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        reader, writer, erase, add = jnp.split(linear(p, "heads", h), [26, 52, 72], 1)
        norms = jnp.linalg.norm(memory, axis=2)
        reading = address(memory, norms, reading, reader)
        writing = address(memory, norms, writing, writer)
        read = jnp.einsum("bn,bnm->bm", reading, memory)
        memory += writing[..., None] * (
            jnp.tanh(add)[:, None] - nn.sigmoid(erase)[:, None] * memory
        )
        return (h, c, read, reading, writing, memory), jnp.concatenate([h, read], 1)

    batch = b["inputs"].shape[1]
    rows = partial(jnp.tile, reps=(batch, 1))
    focus = nn.softmax(p["focus0"])
    state = (
        jnp.zeros((batch, 100)),
        jnp.zeros((batch, 100)),
        rows(jnp.tanh(p["read0"])),
        rows(focus[0]),
        rows(focus[1]),
        jnp.full((batch, 128, 20), 1e-6),
    )
    features = lax.scan(cell, state, b["inputs"])[1][21:]
    return optax.sigmoid_binary_cross_entropy(linear(p, "out", features), b["target"]).mean()


def mlp(p: Arrays, b: Arrays) -> Array:
    x = nn.relu(linear(p, "fc1", nn.relu(linear(p, "fc0", b["x"]))))
    return cross_entropy(linear(p, "fc2", x), b["label"])


def per_sample(p: Arrays, b: Arrays) -> Array:
    losses, grads = jax.vmap(jax.value_and_grad(mlp), (None, 0))(lax.stop_gradient(p), b)
    squares = sum((g * g).reshape(len(g), -1).sum(1) for g in grads.values())
    factors = jnp.minimum(lax.rsqrt(squares), 1)
    linear_part = sum((jnp.tensordot(factors, g, 1) * p[k]).sum() for k, g in grads.items())
    return losses.mean() + (linear_part - lax.stop_gradient(linear_part))


def pinn(p: Arrays, b: Arrays) -> Array:
    """Forward over reverse, which is faster than reverse or forward over itself."""

    def net(x: Array) -> Array:
        for n in range(4):
            x = linear(p, f"fc{n}", jnp.tanh(x) if n > 0 else x)
        return x[:, 0]

    def with_slopes(x: Array) -> tuple[Array, Array]:
        u, pull_back = jax.vjp(net, x)
        return u, pull_back(jnp.ones_like(u))[0]

    along_x = jnp.zeros_like(b["points"]).at[:, 0].set(1)
    (u, slopes), (_, bends) = jax.jvp(with_slopes, (b["points"],), (along_x,))
    return jnp.square(slopes[:, 1] + u * slopes[:, 0] - 0.01 / jnp.pi * bends[:, 0]).mean()


def cnn(p: Arrays, b: Arrays) -> Array:
    x = b["x"].transpose(0, 2, 3, 1)
    for n in range(2):
        x = lax.conv_general_dilated(
            x,
            p[f"conv{n}.weight"].transpose(2, 3, 1, 0),
            (1, 1),
            "SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        batch, side, _, channels = x.shape
        x = (x + p[f"conv{n}.bias"]).reshape(batch, side // 2, 2, side // 2, 2, channels)
        x = nn.relu(x.max((2, 4)))
    x = nn.relu(linear(p, "fc0", x.transpose(0, 3, 1, 2).reshape(len(x), -1)))
    return cross_entropy(linear(p, "fc1", x), b["label"])


def sketch(p: Arrays, b: Arrays) -> Array:
    x, out_dim = p["features"], p["fc.weight"].shape[1]

    def count_sketch(x: Array, h: Array, s: Array) -> Array:
        return jnp.zeros((len(x), out_dim)).at[:, h].add(x * s)

    if x.shape[1] > 1:
        z = count_sketch(
            (x.mT @ x).reshape(len(x), -1),
            (b["h0"][:, None] + b["h1"]).ravel() % out_dim,
            jnp.outer(b["s0"], b["s1"]).ravel(),
        )
    else:
        z = jnp.fft.irfft(
            jnp.fft.rfft(count_sketch(x[:, 0], b["h0"], b["s0"]))
            * jnp.fft.rfft(count_sketch(x[:, 0], b["h1"], b["s1"])),
            n=out_dim,
        )
    z *= (z * z + 1e-4) ** -0.25
    return cross_entropy(linear(p, "fc", z / jnp.linalg.norm(z, axis=1, keepdims=True)), b["label"])


def gpt(p: Arrays, b: Arrays, heads: int = 4) -> Array:
    def norm(name: str, x: Array) -> Array:
        return nn.standardize(x, epsilon=1e-5) * p[f"{name}.weight"] + p[f"{name}.bias"]

    x = p["token"][b["x"]] + p["position"]
    for n in range(4):
        qkv = linear(p, f"block{n}.qkv", norm(f"block{n}.norm0", x))
        qkv = qkv.reshape(*x.shape[:2], 3, heads, -1)
        mixed = nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], is_causal=True)
        x += linear(p, f"block{n}.proj", mixed.reshape(x.shape))
        x += linear(
            p, f"block{n}.down", nn.gelu(linear(p, f"block{n}.up", norm(f"block{n}.norm1", x)))
        )
    return cross_entropy(norm("norm", x) @ p["token"].T, b["label"])


def gaussian_process(p: Arrays, batch: Arrays) -> Array:
    z = batch["x"] / jnp.exp(p["log_length"])
    half_square = 0.5 * (z * z).sum(1, keepdims=True)
    closeness = z @ z.T - half_square - half_square.T
    noise = jnp.exp(p["log_noise"]) * jnp.eye(len(z))
    factor = jnp.linalg.cholesky(jnp.exp(closeness + p["log_signal"]) + noise)
    white = jax.scipy.linalg.solve_triangular(factor, batch["y"], lower=True)
    return (
        0.5 * (white * white).mean() + jnp.log(jnp.diag(factor)).mean() + 0.5 * jnp.log(2 * jnp.pi)
    )


def wide_mlp(p: Arrays, b: Arrays) -> Array:
    x = b["x"]
    for n in range(2):
        x = nn.gelu(linear(p, f"fc{n}", x), approximate=False)
    return cross_entropy(linear(p, "fc2", x), b["label"])


def lstm(p: Arrays, b: Arrays) -> Array:
    def cell(weight: Array, state: State, from_inputs: Array) -> tuple[State, Array]:
        h, c = state
        i, f, g, o = jnp.split(from_inputs + h @ weight.T, 4, 1)
        c = nn.sigmoid(f) * c + nn.sigmoid(i) * jnp.tanh(g)
        h = nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    x = b["x"]
    for n in range(2):
        weight = p[f"weight_hh_l{n}"]
        from_inputs = x @ p[f"weight_ih_l{n}"].T + (p[f"bias_ih_l{n}"] + p[f"bias_hh_l{n}"])
        start = jnp.zeros((x.shape[1], weight.shape[1]))
        x = lax.scan(partial(cell, weight), (start, start), from_inputs)[1]
    return cross_entropy(linear(p, "fc", x.reshape(-1, x.shape[2])), b["label"])


def siren(p: Arrays, b: Arrays) -> Array:
    x = b["x"]
    for n in range(4):
        x = jnp.sin(30 * linear(p, f"fc{n}", x))
    return jnp.square(linear(p, "fc4", x) - b["target"]).mean()


def normalized_convolution(x: Array, weight: Array, gain: Array, stride: int) -> Array:
    """With a batch norm, whose running statistics are left out. Images are channels-last."""
    _, channels, side, _ = weight.shape
    if channels == 1:  # as shifted images, since XLA's depthwise gradients are very slow on a CPU
        padded, size = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1]
        x = sum(
            padded[:, i : i + size : stride, j : j + size : stride] * weight[:, 0, i, j]
            for i in range(3)
            for j in range(3)
        )
    else:
        x = lax.conv_general_dilated(
            x,
            weight.transpose(2, 3, 1, 0),
            (stride, stride),
            [(side // 2, side // 2)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
    return nn.standardize(x, (0, 1, 2), epsilon=1e-5) * gain


def mobilenet(p: Arrays, b: Arrays) -> Array:
    def unit(name: str, x: Array, stride: int = 1) -> Array:
        x = normalized_convolution(x, p[f"{name}.weight"], p[f"{name}.gain"], stride)
        return nn.relu6(x + p[f"{name}.shift"]) if f"{name}.shift" in p else x

    x = unit("stem", b["x"].transpose(0, 2, 3, 1))
    for n in range(6):
        y = unit(f"block{n}.filter", unit(f"block{n}.expand", x), 2 - n % 2)
        y = unit(f"block{n}.project", y)
        x = x + y if n % 2 else y
    return cross_entropy(linear(p, "fc", unit("head", x).mean((1, 2))), b["label"])


def resnet(p: Arrays, b: Arrays) -> Array:
    def unit(convolution: str, norm: str, x: Array, stride: int = 1) -> Array:
        x = normalized_convolution(x, p[f"{convolution}.weight"], p[f"{norm}.weight"], stride)
        return x + p[f"{norm}.bias"]

    x = nn.relu(unit("conv1", "bn1", b["x"].transpose(0, 2, 3, 1), 2))
    around = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), around)
    for block in (f"layer{1 + n // 2}.{n % 2}" for n in range(8)):
        stride = 2 if f"{block}.downsample.0.weight" in p else 1
        y = nn.relu(unit(f"{block}.conv1", f"{block}.bn1", x, stride))
        if stride == 2:
            x = unit(f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
        x = nn.relu(unit(f"{block}.conv2", f"{block}.bn2", y) + x)
    return cross_entropy(linear(p, "fc", x.mean((1, 2))), b["label"])


def policy(p: Arrays, x: Array) -> Array:
    return linear(p, "fc2", jnp.tanh(linear(p, "fc1", jnp.tanh(linear(p, "fc0", x)))))


LOSSES: dict[str, Callable[[Arrays, Arrays], Array]] = {
    "chain": chain,
    "ntm-1": ntm,
    "ntm-32": ntm,
    "mlp": mlp,
    "pinn": pinn,
    "per-sample": per_sample,
    "cnn": cnn,
    "sketch-image": sketch,
    "sketch-vector": sketch,
    "gpt": gpt,
    "gaussian-process": gaussian_process,
    "wide-mlp": wide_mlp,
    "lstm": lstm,
    "siren": siren,
    "mobilenet": mobilenet,
    "resnet": resnet,
    "wide-gpt": partial(gpt, heads=8),
}
NAMES = [*LOSSES, "policy"]
ADAM = optax.adam(1e-3)


@cache
def updater(name: str) -> Callable[[Any, Arrays], tuple[Any, Array]]:
    """One for each workload, so that a later round does not compile it again."""

    def update(state: Any, batch: Arrays) -> tuple[Any, Array]:
        loss, grads = jax.value_and_grad(LOSSES[name])(state[0], batch)
        updates, moments = ADAM.update(grads, state[1])
        return (optax.apply_updates(state[0], updates), moments), loss

    return jax.jit(update, donate_argnums=0)


def stepper(name: str, inputs: str) -> Step | None:
    if name not in NAMES:
        return None  # Optax has no sparse update, for one
    tensors = load_file(f"{inputs}/{name}.safetensors")
    params, batch = (
        {k.removeprefix(kind): jnp.asarray(v) for k, v in tensors.items() if k.startswith(kind)}
        for kind in ("param.", "batch.")
    )
    if name == "policy":  # with the weights built in, so that a call has only one argument
        act = jax.jit(partial(policy, params))
        return lambda: act(batch["x"]).block_until_ready()
    update, state = updater(name), (params, ADAM.init(params))

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(update(state, batch))
        return float(loss)

    return step


def main() -> None:
    parser = command_line(__doc__, NAMES)
    parser.add_argument("--inputs", required=True, help="the folder that export.py wrote")
    args = parser.parse_args()
    for name in names_in(args.workloads):
        report("jax", name, partial(stepper, name, args.inputs), args.seconds)


if __name__ == "__main__":
    main()
