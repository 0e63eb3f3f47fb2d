"""Times the llm example's decoding in bf16 beside transformers and llama.cpp, on the same weights.

usage: llm_speed.py PATH/llm PATH/llama-bench
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 64
ROUNDS = 5


def write_gguf(folder, path):
    """Without a tokenizer, and with the heads' features as they are: only the time counts."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        own = names.get_name(name, try_suffixes=(".weight",))
        if tensor.dim() == 1:
            writer.add_tensor(own, tensor.float().numpy())
        else:
            bits = tensor.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(own, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def spool(program, folder, ids, known):
    """Tokens a second after a prompt of so many, and the peak of resident memory."""
    # A prompt that repeats itself is continued, and never ended.
    ids.write_text(" ".join(str(1000 + n % 4) for n in range(known)))
    command = ["/usr/bin/time", "-f", "%M KiB", program, folder, ids, "--count", str(TOKENS + 1)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    rate, peak = (float(re.findall(rf"([\d.]+) {unit}", report)[0]) for unit in ("tokens/s", "KiB"))
    return rate, 1024 * peak


def transformers(model):
    with torch.inference_mode():
        output = model(1000 + torch.arange(16)[None] % 4)
        start = time.perf_counter()
        for _ in range(TOKENS):
            token = output.logits[:, -1:].argmax(-1)
            output = model(token, past_key_values=output.past_key_values)
    seconds = time.perf_counter() - start
    time.sleep(0.3)  # until its idle threads have stopped spinning
    return TOKENS / seconds


def llama_cpp(program, path):
    threads = len(os.sched_getaffinity(0))
    flags = f"-p 0 -n {TOKENS} -r 1 -t {threads} -o json".split()
    run = subprocess.run([program, "-m", path, *flags], capture_output=True, check=True)
    return json.loads(run.stdout)[0]["avg_ts"]


def main(program, llama_bench):
    folder = Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"]))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    with tempfile.TemporaryDirectory() as scratch:
        ids, converted = Path(scratch, "ids"), Path(scratch, "model.gguf")
        write_gguf(folder, converted)
        rounds = [
            (
                *spool(program, folder, ids, 16),
                transformers(model),
                llama_cpp(llama_bench, converted),
            )
            for _ in range(ROUNDS)
        ]
        rates, peaks, *peers = zip(*rounds, strict=True)
        print(f"Spool: {statistics.median(rates):.1f} tokens/s")
        for title, theirs in zip(("transformers", "llama.cpp"), peers, strict=True):
            ratios = sorted(ours / other for ours, other in zip(rates, theirs, strict=True))
            print(
                f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}) times "
                f"{title}, which has {statistics.median(theirs):.1f}"
            )
        weights = (folder / "model.safetensors").stat().st_size
        print(f"Peak resident memory: {max(peaks) / weights:.2f} times the weights")
        for known in (512, 2048):
            rate, peak = spool(program, folder, ids, known)
            print(
                f"After {known} tokens: {rate:.1f} tokens/s, {peak / weights:.2f} times the weights"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
