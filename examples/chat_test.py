"""The chat, on a tiny model with random weights, against NumPy."""

import io
import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models

import tflower
from examples import chat, convert_llama

CONTEXT, CHUNK, HEADS, GROUPS, WIDTH, LAYERS = 24, 5, 4, 2, 4, 2
LETTERS = ".<>abcdefgh"
TEMPLATE = "{% for message in messages %}<{{ message.content }}>{% endfor %}<"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("checkpoint"), HEADS * WIDTH
    config = {
        "hidden_size": size,
        "num_attention_heads": HEADS,
        "num_key_value_heads": GROUPS,
        "num_hidden_layers": LAYERS,
        "rms_norm_eps": 1e-5,
        "rope_theta": 100,
        "tie_word_embeddings": False,
    }
    (folder / "config.json").write_text(json.dumps(config))
    layer = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (size,)),
        **dict.fromkeys(["self_attn.q_proj", "self_attn.o_proj"], (size, size)),
        **dict.fromkeys(["self_attn.k_proj", "self_attn.v_proj"], (GROUPS * WIDTH, size)),
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (20, size)),
        "mlp.down_proj": (size, 20),
    }
    shapes = {f"model.layers.{n}.{name}": layer[name] for n in range(LAYERS) for name in layer}
    shapes |= dict.fromkeys(["model.embed_tokens", "lm_head"], (len(LETTERS), size))
    shapes["model.norm"] = (size,)
    random = np.random.default_rng(0)
    weights = {f"{name}.weight": random.normal(0, 0.5, shape) for name, shape in shapes.items()}
    weights["lm_head.weight"][LETTERS.index(".")] *= -2  # So that some answers end early.
    save_file(weights, folder / "model.safetensors")
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "eos_token": "."}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def module(checkpoint):
    model = convert_llama.Llama(checkpoint, CONTEXT, CHUNK, stateful=True)
    return tflower.compile(convert_llama.convert(model, quantize=False))


def expected_scores(checkpoint, tokens):
    """All tokens at once, with no cache, repeated heads, and complex numbers for the positions."""
    weights = load_file(checkpoint / "model.safetensors")

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T

    def normalize(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def rotate(x):
        angles = np.outer(range(len(x)), 100 ** -(np.arange(0, WIDTH, 2) / WIDTH))
        return (x[..., : WIDTH // 2] + 1j * x[..., WIDTH // 2 :]) * np.exp(1j * angles[:, None])

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{n}" for n in range(LAYERS)):
        y = normalize(x, f"{layer}.input_layernorm")
        q, k, v = (
            dense(y, f"{layer}.self_attn.{p}_proj").reshape(len(x), -1, WIDTH) for p in "qkv"
        )
        k, v = k.repeat(HEADS // GROUPS, 1), v.repeat(HEADS // GROUPS, 1)
        scores = np.einsum("qhd,khd->hqk", rotate(q), rotate(k).conj()).real / WIDTH**0.5
        shares = np.tril(np.exp(scores))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
        x = x + dense(mixed.reshape(x.shape), f"{layer}.self_attn.o_proj")
        y = normalize(x, f"{layer}.post_attention_layernorm")
        gate, up = dense(y, f"{layer}.mlp.gate_proj"), dense(y, f"{layer}.mlp.up_proj")
        x = x + dense(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return dense(normalize(x[-1], "model.norm"), "lm_head")


def test_scores_do_not_depend_on_what_the_cache_held(checkpoint, module):
    model = chat.LanguageModel(module, CONTEXT)
    first, second = np.random.default_rng(1).integers(len(LETTERS), size=(2, CONTEXT)).tolist()
    prompts = [first[:1], first[:13], first[:14], first, first[:3] + second[3:], second[:7]]
    for tokens in prompts:
        expected = expected_scores(checkpoint, tokens)
        np.testing.assert_allclose(model.scores_after(tokens), expected, atol=1e-4)


def test_a_conversation_forgets_its_oldest_turns(checkpoint, module):
    def expected_answer(prompt):
        text = prompt
        while len(text) <= CONTEXT:
            text += LETTERS[expected_scores(checkpoint, list(map(LETTERS.index, text))).argmax()]
            if text.endswith("."):
                return text[len(prompt) : -1]
        return text[len(prompt) :] + " [cut off]"

    conversation = chat.Chat(chat.LanguageModel(module, CONTEXT), checkpoint, temperature=0)
    turns, counts, answers = [], [], []
    for question in "abcdefgh":
        while len(prompt := f"{''.join(turns)}<{question}><") > CONTEXT * 3 // 4:
            del turns[0]
        answers.append("".join(conversation.answer(question)))
        assert answers[-1] == expected_answer(prompt)
        counts.append(len(turns))
        turns.append(f"<{question}><{answers[-1].removesuffix(' [cut off]')}>")
        with pytest.raises(OverflowError, match="makes 23 tokens, and there is room for 18"):
            next(conversation.answer("a" * 20))
    assert max(counts) > counts[-1], "turns must be both kept and forgotten"
    assert {answer.endswith("]") for answer in answers} == {False, True}


def test_the_program_answers_each_line(checkpoint, module, monkeypatch, capsys):
    conversation = chat.Chat(chat.LanguageModel(module, CONTEXT), checkpoint, temperature=0)
    answers = ["".join(conversation.answer(question)) for question in "ab"]
    monkeypatch.setattr(chat, "CONTEXT", CONTEXT)
    monkeypatch.setattr(chat, "download", lambda: checkpoint)
    monkeypatch.setattr(chat, "converted", lambda checkpoint: None)
    monkeypatch.setattr(tflower, "compile", lambda path: module)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"a\n\n{'c' * 20}\nb\n"))
    chat.main(["--temperature=0"])
    printed = capsys.readouterr()
    assert printed.out.splitlines() == answers
    assert printed.err == "That makes 23 tokens, and there is room for 18.\n"


def test_another_architecture_is_refused(tmp_path, capsys):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(SystemExit):
        convert_llama.main([str(tmp_path), str(tmp_path / "model.tflite")])
    assert "model_type is 'gpt2', and must be 'llama'" in capsys.readouterr().err
