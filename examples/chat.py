"""Chats with SmolLM2, a language model of 135 million weights. Each line is one turn.

Needs `pip install huggingface_hub safetensors 'tokenizers>=1'`. The first run downloads 270 MB,
and converts them with `convert_llama.py`. Later runs do not import TensorFlow.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import platformdirs
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

import tflower

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 1024
"""How many tokens the model's cache holds."""

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A terminal would obey these."""


def download() -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    return Path(snapshot_download(REPOSITORY, allow_patterns=files))


def converted(checkpoint: Path) -> Path:
    """The model's `.tflite` file. The checkpoint's folder is named after its revision."""
    folder = platformdirs.user_cache_path("tflower") / "examples"
    path = folder / f"{Path(REPOSITORY).name}-{checkpoint.name}-{CONTEXT}.tflite"
    if not path.exists():
        print(f"Converting the model to {path}, which takes a minute or two.", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        # In a process of its own, the converter gives its gigabytes back.
        command = [sys.executable, Path(__file__).with_name("convert_llama.py"), checkpoint]
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            partial = Path(scratch, path.name)
            subprocess.run([*command, partial, f"--context={CONTEXT}"], check=True)
            partial.replace(path)
    return path


class LanguageModel:
    """A compiled model, and the tokens whose keys and values are in its variables."""

    def __init__(self, module: tflower.Module, context: int) -> None:
        self.prefill, self.decode = module.functions["prefill"], module.functions["decode"]
        [self.chunk] = {port.type.shape[-1] for port in self.prefill.inputs}
        self.context = context
        self.stored: list[int] = []

    def scores_after(self, tokens: list[int]) -> np.ndarray:
        """The logits of the next token. Only what differs from the last call is computed."""
        last = len(tokens) - 1
        known = 0
        while known < min(last, len(self.stored)) and self.stored[known] == tokens[known]:
            known += 1
        for start in range(known, last, self.chunk):
            # A chunk that would leave the cache starts earlier, and one that is short is padded.
            # No token sees a later position, so the padding is overwritten before it counts.
            start = min(start, self.context - self.chunk)
            chunk = tokens[start : start + self.chunk]
            chunk += [0] * (self.chunk - len(chunk))
            self.prefill(tokens=[chunk], positions=np.arange(start, start + self.chunk))
        logits = self.decode(tokens=[tokens[last:]], positions=[last])["logits"]
        self.stored = list(tokens)
        return logits[0]


class Chat:
    """A conversation, which forgets its oldest turns when the model's cache fills up."""

    def __init__(self, model: LanguageModel, checkpoint: Path, temperature: float) -> None:
        self.model, self.temperature = model, temperature
        self.tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json")).compile()
        settings = json.loads((checkpoint / "tokenizer_config.json").read_text("utf-8"))
        # The template is a program that came with the model.
        sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = sandbox.from_string(settings["chat_template"])
        [self.end] = self.encode(settings["eos_token"])
        self.messages: list[dict[str, str]] = []
        self.random = np.random.default_rng()

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def add_question(self, text: str) -> list[int]:
        """Returns the tokens of as many turns as leave a quarter of the cache for the answer."""
        messages = [*self.messages, {"role": "user", "content": text}]
        most = self.model.context * 3 // 4
        for first in range(0, len(messages), 2):
            prompt = self.template.render(messages=messages[first:], add_generation_prompt=True)
            if len(tokens := self.encode(prompt)) <= most:
                self.messages = messages[first:]
                return tokens
        raise OverflowError(f"That makes {len(tokens)} tokens, and there is room for {most}.")

    def answer(self, question: str) -> Iterator[str]:
        """Gives the answer piece by piece. One that fills the cache is cut off."""
        tokens = self.add_question(question)
        reply = {"role": "assistant", "content": ""}
        self.messages.append(reply)
        stream = self.tokenizer.decode_stream(skip_special_tokens=True)
        while len(tokens) <= self.model.context:
            logits = self.model.scores_after(tokens)
            # With this noise, the largest score is a sample of the softmax.
            token = int(np.argmax(logits + self.temperature * self.random.gumbel(size=logits.size)))
            if token == self.end:
                return
            tokens.append(token)
            if piece := stream.step(token):
                reply["content"] += piece
                yield piece
        yield " [cut off]"


def questions() -> Iterator[str]:
    while True:
        try:
            yield input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="by default, the lines of standard input")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 takes the best token")
    options = parser.parse_args(arguments)
    if not 0 <= options.temperature < np.inf:
        parser.error("the temperature must be a number from 0 up")
    checkpoint = download()
    model = LanguageModel(tflower.compile(converted(checkpoint)), CONTEXT)
    chat = Chat(model, checkpoint, options.temperature)
    for question in filter(str.strip, options.questions or questions()):
        try:
            for piece in chat.answer(question):
                print(CONTROL_CHARACTERS.sub("", piece), end="", flush=True)
            print(flush=True)
        except OverflowError as error:
            print(error, file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
