"""The script that puts text through the example llm, with a tokenizer of one letter to a token."""

import json
import string
import subprocess
import sys
import unittest

from llama import VOCABULARY, likeliest, write_llama
from programs import BIN, ROOT, ProgramTest
from readers import need

need("jinja2", "tokenizers.piece_normalizers")  # which came with version 1.0
from tokenizers import Tokenizer, decoders, models  # noqa: E402

LETTERS = string.ascii_lowercase[:VOCABULARY]


class Text(ProgramTest):
    def llm(self, *flags):
        command = [sys.executable, ROOT / "apps/examples/llm.py", BIN / "examples/llm", "model"]
        return subprocess.check_output([*command, *flags], cwd=self.folder, text=True)

    def test_a_chat_a_plain_prompt_and_a_text_to_train_on(self):
        model = self.folder / "model"
        write_llama(model)
        tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(LETTERS)}, []))
        tokenizer.decoder = decoders.Fuse()
        tokenizer.save(str(model / "tokenizer.json"))
        config = {"bos_token": "b", "chat_template": "{{ bos_token + messages[0].content }}e"}
        (model / "tokenizer_config.json").write_text(json.dumps(config))
        for flags, seen in (((), "bcade"), (("--plain",), "cad")):
            text = self.llm("--prompt", "cad", "--count", "5", *flags)
            wanted = likeliest([LETTERS.index(letter) for letter in seen + text])[-6:-1]
            self.assertEqual(text, "".join(LETTERS[n] for n in wanted))

        (self.folder / "text").write_text("spoiled")
        self.llm("--train", "text", "--lr", "0.02")
        flags = ("--prompt", "s", "--plain", "--count", "6", "--adapter", "adapter")
        self.assertEqual(self.llm(*flags), "poiled")


if __name__ == "__main__":
    unittest.main()
