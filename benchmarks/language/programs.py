"""The models: their files, the steps that each engine takes, and what those should give.

Whatever is slow to make is made once, and kept with the other benchmarks' files.
"""

from __future__ import annotations

import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np

from benchmarks import reference
from benchmarks.engines import OURS
from benchmarks.language import sessions
from benchmarks.language.sessions import CHUNK, CONTEXT, Step
from benchmarks.models import kept
from build_tools.environment import QUANTIZER

_SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GPT2 = "openai-community/gpt2"
_WHISPER = "openai/whisper-tiny"

_CHECKED_TOKENS = 65
_NEARLY_FULL = 1000
_WHISPER_POSITION = 64
"""About the middle of the transcript of 30 seconds of speech."""


class _Encoding(NamedTuple):
    recipe: str
    """The quantizer's."""
    bits: float
    """For each weight, with its share of a block's scale."""
    gguf: str
    gguf_bits: float


_ENCODINGS = {
    "int8": _Encoding("dynamic_wi8c_afp32", 8, "Q8_0", 8.5),
    "int4": _Encoding("dynamic_wi4b32_afp32", 4.5, "Q4_0", 4.5),
}


class Entrant(NamedTuple):
    engine: str
    variant: str
    path: Path
    weight_bytes: float = 0
    """What a step of `decode` must read, where that is known..."""
    position_bytes: int = 0
    """...and what it must read of the cache, for each position before it."""


class Trial(NamedTuple):
    """A step that is timed. It leaves the cache as it would be after doing so once."""

    title: str
    step: Step
    before: tuple[Step, ...] = ()
    """Taken once, to fill the cache."""


class Program(NamedTuple):
    title: str
    entrants: list[Entrant]
    steps: list[Step]
    """Two to the first token, and then those whose logits are checked with it."""
    trials: list[Trial]
    real_logits: Path
    """With the real values of the quantized weights."""
    float_logits: Path
    """With the weights before they were quantized."""


def _checkpoint(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(repository, allow_patterns=files))


def _tokens(repository: str) -> np.ndarray:
    """Ordinary English, from the help that comes with Python."""

    def write(path: Path) -> None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(_checkpoint(repository) / "tokenizer.json")).compile()
        text = " ".join((topics["objects"] + topics["execmodel"]).split())
        np.save(path, np.int32(tokenizer.encode(text, add_special_tokens=False).ids[:CONTEXT]))

    return np.load(kept(f"{Path(repository).name}.tokens.npy", write))


def _step(tokens: np.ndarray, start: int, length: int = 1) -> Step:
    positions = np.arange(start, start + length, dtype=np.int32)
    inputs = {"tokens": tokens[np.newaxis, positions], "positions": positions}
    return Step("decode" if length == 1 else "prefill", inputs)


def _text_steps(tokens: np.ndarray) -> tuple[list[Step], list[Trial]]:
    steps = [_step(tokens, 0, CHUNK), *(_step(tokens, CHUNK + n) for n in range(_CHECKED_TOKENS))]
    filling = tuple(_step(tokens, at, CHUNK) for at in range(0, _NEARLY_FULL - CHUNK, CHUNK))
    trials = [
        Trial("decode, empty", steps[1]),
        Trial("prefill, empty", steps[0]),
        Trial("prefill, full", _step(tokens, _NEARLY_FULL - CHUNK, CHUNK), filling),
        Trial("decode, full", _step(tokens, _NEARLY_FULL)),
    ]
    return steps, trials


def _float_file(name: str, build: Callable[[], Any]) -> Path:
    def write(path: Path) -> None:
        from examples import convert_llama

        path.write_bytes(convert_llama.convert(build(), quantize=False))

    return kept(f"{name}.tflite", write)


def _quantized(source: Path, encoding: str) -> Path:
    def write(path: Path) -> None:
        script, recipe = Path(__file__).with_name("quantize.py"), _ENCODINGS[encoding].recipe
        command = [QUANTIZER.python, "-I", script, source, recipe, path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    return kept(f"{source.stem}-{encoding}.tflite", write)


def _real_logits(model: Path, steps: list[Step]) -> Path:
    """From LiteRT's float kernels."""

    def write(path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            session = sessions.litert(reference.with_real_weights(model, Path(folder)), 1, None)
            np.save(path, list(map(session, steps))[1:])

    return kept(f"{model.stem}.logits.npy", write)


def _smol_sizes() -> list[int]:
    """How many weights it has, and how many numbers one position takes in its cache."""

    def write(path: Path) -> None:
        from safetensors import safe_open

        with safe_open(_checkpoint(_SMOL) / "model.safetensors", "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        cached = [shapes[name][0] for name in shapes if "k_proj" in name or "v_proj" in name]
        path.write_text(json.dumps([sum(map(math.prod, shapes.values())), sum(cached)]))

    return json.loads(kept(f"{Path(_SMOL).name}.sizes.json", write).read_text())


def _smol(encoding: str) -> Program:
    name, (_, bits, gguf, gguf_bits) = Path(_SMOL).name, _ENCODINGS[encoding]

    def float_file(variant: str) -> Path:
        def build() -> Any:
            from examples.convert_llama import Llama

            return Llama(_checkpoint(_SMOL), CONTEXT, CHUNK, stateful=variant == "variables")

        return _float_file(f"{name}-{variant}", build)

    def write_gguf(path: Path) -> None:
        from benchmarks.language import gguf_files

        gguf_files.write(_checkpoint(_SMOL), gguf, path)

    weights, cached = _smol_sizes()
    files = {key: _quantized(float_file(key), encoding) for key in ("arguments", "variables")}
    entrants = [
        Entrant(engine, variant, path, weights * bits / 8, cached * 4)
        for engine in (OURS, "LiteRT")
        for variant, path in files.items()
    ]
    # llama.cpp's cache is in float16.
    entrants += [
        Entrant(
            engine,
            gguf,
            kept(f"{name}-{gguf}.gguf", write_gguf),
            weights * gguf_bits / 8,
            cached * 2,
        )
        for engine in sessions.ENGINES
        if engine.startswith("llama.cpp")
    ]
    steps, trials = _text_steps(_tokens(_SMOL))
    logits = (_real_logits(path, steps) for path in (files["arguments"], float_file("arguments")))
    return Program(f"{name}, {encoding}", entrants, steps, trials, *logits)


def _against_litert(source: Path, steps: list[Step], trials: list[Trial]) -> Program:
    path = _quantized(source, "int8")
    entrants = [Entrant(engine, "arguments", path) for engine in (OURS, "LiteRT")]
    logits = (_real_logits(model, steps) for model in (path, source))
    return Program(f"{source.stem}, int8", entrants, steps, trials, *logits)


def _gpt2() -> Program:
    def build() -> Any:
        from benchmarks.language.untuned import Gpt2

        return Gpt2(_checkpoint(_GPT2), CHUNK)

    return _against_litert(_float_file("gpt2", build), *_text_steps(_tokens(_GPT2)))


def _whisper() -> Program:
    def build() -> Any:
        from benchmarks.language.untuned import Whisper

        return Whisper(_checkpoint(_WHISPER))

    # Noise in the range of its spectrograms. A real sound would take the same time.
    features = np.random.default_rng(0).uniform(-1, 1, (1, 3000, 80)).astype(np.float32)
    tokens = _tokens(_WHISPER)
    steps = [Step("encode", {"features": features})]
    steps += [_step(tokens, n) for n in range(_CHECKED_TOKENS)]
    trials = [Trial("decode", _step(tokens, _WHISPER_POSITION)), Trial("encode", steps[0])]
    return _against_litert(_float_file("whisper-tiny", build), steps, trials)


def prepare(name: str) -> Program:
    """`name` is an encoding of SmolLM2, or one of the untuned models."""
    return _smol(name) if name in _ENCODINGS else {"gpt2": _gpt2, "whisper": _whisper}[name]()
