"""Text for the example llm, by the folder's own tokenizer. Further flags go to that program."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import CompiledTokenizer, Tokenizer


def as_chat(folder: Path, prompt: str) -> str | None:
    """The prompt as a user's turn, if the folder has a template for chats."""
    path, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
    config = json.loads(path.read_text("utf-8")) if path.exists() else {}
    template = own_file.read_text("utf-8") if own_file.exists() else config.get("chat_template")
    if not isinstance(template, str):
        return None
    tokens = {
        name: token["content"] if isinstance(token, dict) else token
        for name, token in config.items()
        if name.endswith("_token")
    }
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        messages=[{"role": "user", "content": prompt}], add_generation_prompt=True, **tokens
    )


def generate(command: list[str], tokenizer: CompiledTokenizer) -> int:
    stream = tokenizer.decode_stream(skip_special_tokens=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout or []:
            print(stream.step(int(line)) or "", end="", flush=True)
    return process.returncode


def main(program: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("llm", description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="a model in Hugging Face's files")
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--plain", action="store_true", help="go on with the prompt, not answer it")
    parser.add_argument("--train", type=Path, metavar="TEXT", help="train an adapter on this file")
    if {"-h", "--help"} & set(arguments):
        print(parser.format_help(), flush=True)
        return subprocess.call([program, "--help"])
    options, flags = parser.parse_known_args(arguments)

    tokenizer = Tokenizer.from_str((options.folder / "tokenizer.json").read_text("utf-8")).compile()
    chat = None if options.train or options.plain else as_chat(options.folder, options.prompt)
    text = options.train.read_text("utf-8") if options.train else chat or options.prompt
    encoded = tokenizer.encode(text, add_special_tokens=not chat, padding=None, truncation=None)
    with tempfile.NamedTemporaryFile("w", suffix=".ids") as ids:
        print(*encoded.ids, file=ids, flush=True)
        command = [program, str(options.folder), ids.name, *flags]
        if options.train:
            return subprocess.call([*command, "--train"])
        return generate(command, tokenizer)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except (OSError, ValueError) as error:
        sys.exit(f"llm: {error}")
