"""A tiny random Llama in Hugging Face's files, and the same model in plain Python."""

import json
import math
import random

from programs import write_tensors

VOCABULARY, WIDTH, INNER, HEADS, KEY_HEADS, HEAD = 24, 16, 20, 4, 2, 6
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 140,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "head_dim": HEAD,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "rope_scaling": None,
}
PROJECTIONS = {
    "self_attn.q_proj": (HEADS * HEAD, WIDTH),
    "self_attn.k_proj": (KEY_HEADS * HEAD, WIDTH),
    "self_attn.v_proj": (KEY_HEADS * HEAD, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * HEAD),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
}
SHAPES = {
    "model.embed_tokens": (VOCABULARY, WIDTH),
    **{f"model.layers.{n}.{name}": shape for n in (0, 1) for name, shape in PROJECTIONS.items()},
    "model.norm": (WIDTH,),
    "lm_head": (VOCABULARY, WIDTH),
}
draw = random.Random(0)
WEIGHTS = {
    name: [draw.gauss(len(shape) == 1, 0.35) for _ in range(math.prod(shape))]
    for name, shape in SHAPES.items()
}


def write_llama(folder, shards=1, without=(), **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    tensors = [(f"{k}.weight", ("F32", SHAPES[k], WEIGHTS[k])) for k in SHAPES if k not in without]
    files = (
        [f"model-{n}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    for n, file in enumerate(files):
        write_tensors(folder / file, dict(tensors[n::shards]))
    if shards > 1:
        places = {name: files[n % shards] for n, (name, _) in enumerate(tensors)}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def rows(values, length):
    return [values[n : n + length] for n in range(0, len(values), length)]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def project(name, x):
    return [dot(row, x) for row in rows(WEIGHTS[name], len(x))]


def norm(name, x):
    size = math.sqrt(dot(x, x) / WIDTH + CONFIG["rms_norm_eps"])
    return [a * b / size for a, b in zip(x, WEIGHTS[name], strict=True)]


def rotated(x, position):
    turned = [
        complex(x[n], x[n + HEAD // 2]) * math.e ** (1j * position * 100 ** (-2 * n / HEAD))
        for n in range(HEAD // 2)
    ]
    return [z.real for z in turned] + [z.imag for z in turned]


def block(prefix, x, past):
    z = norm(prefix + "input_layernorm", x)
    q, k, v = (rows(project(f"{prefix}self_attn.{kind}_proj", z), HEAD) for kind in "qkv")
    position = len(past)
    past.append([(rotated(key, position), value) for key, value in zip(k, v, strict=True)])
    mixed = []
    for head, query in enumerate(rotated(each, position) for each in q):
        keys, values = zip(*(token[head * KEY_HEADS // HEADS] for token in past), strict=True)
        weights = [math.exp(dot(query, key) / math.sqrt(HEAD)) for key in keys]
        mixed += [dot(weights, column) / sum(weights) for column in zip(*values, strict=True)]
    x = [*map(sum, zip(x, project(prefix + "self_attn.o_proj", mixed), strict=True))]
    z = norm(prefix + "post_attention_layernorm", x)
    gates, ups = (project(f"{prefix}mlp.{kind}_proj", z) for kind in ("gate", "up"))
    inner = [g / (1 + math.exp(-g)) * u for g, u in zip(gates, ups, strict=True)]
    return [*map(sum, zip(x, project(prefix + "mlp.down_proj", inner), strict=True))]


def likeliest(tokens, head="lm_head"):
    """The token that the model would put after each."""
    pasts, chosen = ([], []), []
    for token in tokens:
        x = rows(WEIGHTS["model.embed_tokens"], WIDTH)[token]
        for n, past in enumerate(pasts):
            x = block(f"model.layers.{n}.", x, past)
        logits = project(head, norm("model.norm", x))
        chosen.append(logits.index(max(logits)))
    return chosen
