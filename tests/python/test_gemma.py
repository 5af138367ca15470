"""Gemma's files as they are published: by Google, and by Ollama's converter."""

# ruff: noqa: F811 (fixtures are imported)

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from gguf_edit import rewrite_gguf
from scripted_model import edit_json
from test_model_settings import OURS, as_gguf, chat_tokens, refusal, scores  # noqa: F401 (fixtures)
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

ROWS = 280  # in the tiny models' embeddings
MARKERS = ["<start_of_turn>", "<end_of_turn>", "<|turn>", "<turn|>", "<|think|>"]
INDENTS = ["▁▁", "▁▁▁▁"]
ENCODERS = {
    name: np.ones((2, 32), np.float32)
    for name in ["v.blk.0.attn_q.weight", "a.blk.0.ln1.weight", "mm.input_projection.weight"]
}
TEXT = "a\n    b é"


@pytest.fixture
def gemma_folder(fixtures, tmp_path):
    """A tiny model with a tokenizer like Gemma 3 1B's, whose last token has no row."""

    def write(name, last_is_special=True):
        folder = shutil.copytree(fixtures / "models" / name, tmp_path / name)
        special = ["<pad>", "<eos>", "<bos>", "<unk>", *MARKERS]
        pieces = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *INDENTS]
        pieces += "abcdefghijklmnopqrstuvwxyz"[: ROWS - len(pieces)]
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        merges = [("▁", "▁"), ("▁▁", "▁▁")]
        tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        tokenizer.add_special_tokens(special)
        tokenizer.add_tokens([AddedToken(indent, normalized=False) for indent in INDENTS])
        tokenizer.add_tokens([AddedToken("<image_soft_token>", special=last_is_special)])
        tokenizer.save(str(folder / "tokenizer.json"))
        roles = {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(roles))
        return folder, tokenizer

    return write


def test_convert_leaves_out_a_special_token_without_a_row(lockstep, gemma_folder, tmp_path):
    folder, tokenizer = gemma_folder("gemma3")
    model = tmp_path / "gemma.gguf"
    assert "<image_soft_token>" in lockstep("convert", folder, model).stderr
    assert len(gguf.GGUFReader(model).fields["tokenizer.ggml.tokens"].contents()) == ROWS
    results = [
        lockstep.json("run", "-m", path, "--raw", "--seed", 1, "-n", 8, TEXT + "▁▁▁")
        for path in (folder, model)
    ]
    assert results[0]["replay"]["prompt_tokens"] == tokenizer.encode(TEXT + "▁▁▁").ids
    assert results[1]["replay"] == results[0]["replay"] | {"model": str(model)}
    assert results[1]["tokens"] == results[0]["tokens"]


def test_convert_refuses_to_leave_out_text(lockstep, gemma_folder, tmp_path):
    folder, _ = gemma_folder("gemma3", last_is_special=False)
    message = lockstep("convert", folder, tmp_path / "gemma.gguf", status=1).stderr
    assert f"has {ROWS + 1} tokens, but the model has rows for {ROWS}" in message


def test_llama_cpp_prints_converted_indentation_as_spaces(
    lockstep, llama_tool, gemma_folder, tmp_path
):
    folder, tokenizer = gemma_folder("gemma3")
    model = tmp_path / "gemma.gguf"
    lockstep("convert", folder, model)
    command = [llama_tool("llama-tokenize"), "-m", model, "-p", "a    b", "--log-disable"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True).stdout.splitlines()
    expected = zip(tokenizer.encode("a    b").ids, ["a", "    ", "b"], strict=True)
    assert [line.strip() for line in lines] == [f"{token} -> '{text}'" for token, text in expected]


def test_ollamas_gemma3_runs_and_chats(lockstep, gemma_folder, as_gguf, scores, chat_tokens):
    folder, tokenizer = gemma_folder("gemma3-multimodal")
    usual = as_gguf(folder)
    fields = gguf.GGUFReader(usual).fields
    keys = {"gemma3.mm.tokens_per_image": 256, "gemma3.vision.block_count": 1}
    for key, extra in [("tokens", "<image_soft_token>"), ("scores", 0.0), ("token_type", 3)]:
        keys[f"tokenizer.ggml.{key}"] = [*fields[f"tokenizer.ggml.{key}"].contents(), extra]
    absent = [OURS, "gemma3.rope.", "gemma3.attention.layer_norm", "tokenizer.ggml.add_space"]
    blob = rewrite_gguf(usual, usual.with_name("sha256-aeda25e6"), keys, absent, ENCODERS)
    assert scores(blob) == scores(usual)
    chat = "<bos><start_of_turn>user\nbe a\n\nhi<end_of_turn>\n<start_of_turn>model\n"
    assert chat_tokens(blob, "--system", "be a") == tokenizer.encode(chat).ids
    assert str(ROWS) not in lockstep("tokenize", "-m", blob, "<image_soft_token>").stdout


def test_ollamas_gemma3_4b_gets_the_rope_scaling_that_it_leaves_out(as_gguf, scores):
    tiny = as_gguf("gemma3-multimodal")
    first = [tensor for tensor in gguf.GGUFReader(tiny).tensors if tensor.name.startswith("blk.0.")]
    layers = {f"blk.{i}.{t.name[6:]}": np.array(t.data) for i in range(2, 34) for t in first}

    def deep(name, keys):
        keys = keys | {"gemma3.block_count": 34}
        return scores(rewrite_gguf(tiny, tiny.with_name(name), keys, (), layers))

    scaled = deep("scaled", {"gemma3.rope.scaling.factor": 8.0})
    assert deep("ollama", {"gemma3.mm.tokens_per_image": 256}) == scaled != deep("plain", {})


@pytest.mark.parametrize("name", ["gemma4", "gemma4-moe"])
def test_ollamas_gemma4_runs_and_chats(lockstep, gemma_folder, as_gguf, scores, chat_tokens, name):
    folder, tokenizer = gemma_folder(name)
    usual = as_gguf(folder)
    kinds = gguf.GGUFReader(usual).fields["tokenizer.ggml.token_type"].contents()
    keys = {
        "tokenizer.ggml.pre": "gemma4",
        "tokenizer.ggml.merges": ["▁ ▁", "▁▁ ▁▁"],
        "tokenizer.ggml.scores": [float(token) for token in range(ROWS)],
        "tokenizer.ggml.token_type": [1 if kind == gguf.TokenType.BYTE else kind for kind in kinds],
        "gemma4.audio.block_count": 1,
    }
    absent = [OURS, "gemma4.expert_feed_forward_length", "tokenizer.ggml.add_space"]
    renamed = {"ffn_down_exps.scale": "ffn_gate_inp.per_expert_scale"}
    blob = rewrite_gguf(usual, usual.with_name("sha256-4c27e0f5"), keys, absent, ENCODERS, renamed)
    assert scores(blob) == scores(usual)
    pieces = ["tokenize", "--pieces", TEXT, "-m"]
    assert lockstep(*pieces, blob, "--no-bos").stdout == lockstep(*pieces, folder).stdout
    turns = "<|turn>user\nhi<turn|>\n<|turn>model\n"
    no_thought = "<|channel>thought\n<channel|>" if name == "gemma4-moe" else ""
    assert chat_tokens(blob) == tokenizer.encode(f"<bos>{turns}{no_thought}").ids
    thinking = chat_tokens(blob, "--chat-template-kwargs", '{"enable_thinking": true}')
    assert thinking == tokenizer.encode(f"<bos><|turn>system\n<|think|>\n<turn|>\n{turns}").ids


def test_unused_keys_and_values_of_sharing_layers_pass(as_gguf, scores):
    usual = as_gguf("gemma4")
    shapes = {"attn_k": (32, 64), "attn_v": (32, 64), "attn_k_norm": (32,)}
    unused = {f"blk.2.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    assert scores(rewrite_gguf(usual, usual.with_name("kv.gguf"), tensors=unused)) == scores(usual)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"per_layer_config": {"1": {"head_dim": 64}}}, "per_layer_config"),
        ({"per_layer_config": {"4": {"head_dim": 64}}}, "per_layer_config"),
        ({"per_layer_config": {"1": {"sliding_window": 4}}}, "sliding_window"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        ({"num_kv_shared_layers": 3, "use_double_wide_mlp": False}, "shared_kv_layers"),
    ],
)
def test_gemma4_settings_that_cannot_be_honoured(fixtures, refusal, tmp_path, changes, named):
    folder = shutil.copytree(fixtures / "models/gemma4", tmp_path / "gemma4")
    edit_json(folder / "config.json", **changes)
    assert named in refusal(folder, "--runner", "native")
