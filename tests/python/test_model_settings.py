"""Whatever a model's files say is honoured, or refused by name. Notes and names pass."""

import itertools
import json
import math
import shutil

import pytest
from gguf_edit import rewrite_gguf
from scripted_model import edit_json
from test_architectures import differences  # noqa: F401 (a fixture)
from test_cli_prompts import BOS, TURNS, make_tokenizer_add_bos
from test_libllama import MAMBA, LlamaServer
from tokenizers import Tokenizer

OURS = "tokenizer.lockstep."
ADDS_BOS = {"tokenizer.ggml.add_bos_token": True}


@pytest.fixture
def as_gguf(lockstep, fixtures, tmp_path):
    """Converts a folder or one of the tiny models, and edits the file as rewrite_gguf() does."""
    numbers = itertools.count()

    def convert(model, keys=None, without=()):
        plain = tmp_path / "plain.gguf"
        lockstep("convert", fixtures / "models" / model, plain, "--quant", "F32")
        return rewrite_gguf(plain, tmp_path / f"{next(numbers)}.gguf", keys, without)

    return convert


@pytest.fixture
def scores(lockstep):
    """The log-probabilities of a prompt that is longer than the tiny models' windows."""
    request = json.dumps({"prompt": list(range(5, 60)), "n_predict": 0, "prompt_logprobs": 2})

    def score(model):
        flags = ["-m", model, "-t", 1, "--request", "-"]
        result = lockstep.json("run", *flags, stdin=request)
        assert result["exact"]
        return result["prompt_probabilities"]

    return score


@pytest.fixture
def refusal(lockstep):
    return lambda model, *flags: lockstep("run", "-m", model, *flags, "-n", 1, "a", status=1).stderr


@pytest.fixture
def chat_tokens(lockstep):
    def tokens(model, *flags):
        result = lockstep.json("run", "-m", model, "-t", 1, "-n", 0, *flags, "hi")
        return result["replay"]["prompt_tokens"]

    return tokens


@pytest.mark.parametrize("template", [TURNS, "{{ bos_token }}" + TURNS])
def test_a_chat_gets_one_bos_from_a_gguf_file_that_asks(as_gguf, chat_tokens, template):
    keys = {"tokenizer.chat_template": template}
    bare = chat_tokens(as_gguf("llama", {"tokenizer.chat_template": TURNS}, [OURS]))
    assert BOS not in bare
    assert chat_tokens(as_gguf("llama", keys | ADDS_BOS, [OURS])) == [BOS, *bare]
    # The flag counts in a converted file too, if someone has turned it on.
    assert chat_tokens(as_gguf("llama", keys | ADDS_BOS)) == [BOS, *bare]


@pytest.mark.parametrize("template", [TURNS, "{{ bos_token }}" + TURNS])
def test_such_a_chat_has_as_many_tokens_as_in_llama_cpp(as_gguf, chat_tokens, llama_tool, template):
    model = as_gguf("llama", {"tokenizer.chat_template": template} | ADDS_BOS, [OURS])
    with LlamaServer(llama_tool("llama-server"), model) as peer:
        text = peer.post("/apply-template", messages=[{"role": "user", "content": "hi"}])["prompt"]
        assert (
            chat_tokens(model) == peer.post("/tokenize", content=text, add_special=True)["tokens"]
        )


def test_a_converted_file_gives_its_folders_chat(lockstep, chat_tokens, tiny_copy, tmp_path):
    make_tokenizer_add_bos(tiny_copy)
    edit_json(tiny_copy / "tokenizer_config.json", chat_template=TURNS)
    model = tmp_path / "model.gguf"
    assert "BOS token that chats do not get" in lockstep("convert", tiny_copy, model).stderr
    assert chat_tokens(model) == chat_tokens(tiny_copy)
    assert BOS not in chat_tokens(model)
    assert chat_tokens(model, "--raw")[0] == BOS


def test_a_converted_file_gets_its_bos_under_another_template(
    lockstep, chat_tokens, tiny_copy, tmp_path
):
    make_tokenizer_add_bos(tiny_copy)
    edit_json(tiny_copy / "tokenizer_config.json", chat_template="{{ bos_token }}" + TURNS)
    model = tmp_path / "model.gguf"
    lockstep("convert", tiny_copy, model)
    (tmp_path / "turns.jinja").write_text(TURNS)
    edited = rewrite_gguf(model, tmp_path / "edited.gguf", {"tokenizer.chat_template": TURNS})
    for tokens in (
        chat_tokens(model, "--chat-template-file", tmp_path / "turns.jinja"),
        chat_tokens(edited),
    ):
        assert (tokens[0], tokens.count(BOS)) == (BOS, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("prism.hadamard.version", 1),
        ("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard"),
        ("acme.block_size", 128),
        ("adapter.type", "lora"),
        ("llama.attention.scale", 0.5),
        ("llama.attention.temperature_scale", 0.1),
        ("llama.attention.rope_pattern", [True, False]),
        ("llama.hidden_activation", "relu"),
        ("llama.use_rope", False),
        ("llama.rope.global.freq_base", 5e5),
        ("tokenizer.ggml.remove_extra_whitespaces", True),
        ("tokenizer.ggml.normalizer.lowercase", True),
    ],
)
def test_a_key_that_could_change_the_result_is_refused(as_gguf, refusal, key, value):
    message = refusal(as_gguf("llama", {key: value}, [OURS]))
    assert key in message and "libllama" not in message


def test_libllama_gets_no_file_whose_keys_it_would_ignore(libllama, as_gguf, refusal, tmp_path):
    rotated = rewrite_gguf(MAMBA, tmp_path / "mamba.gguf", {"prism.hadamard.version": 1})
    assert "prism.hadamard.version" in refusal(rotated)
    ollama = as_gguf("gemma3", {"gemma3.rope.global.freq_base": 1e6}, ["gemma3.rope.freq_base"])
    assert "gemma3.rope.global.freq_base" in refusal(ollama, "--runner", "llama")


NOTES = {
    "general.license": "mit",
    "general.quantized_by": "Unsloth",
    "general.parameter_count": 5,
    "general.base_model.count": 1,
    "general.tags": ["text-generation"],
    "quantize.imatrix.file": "imatrix.dat",
    "quantize.imatrix.entries_count": 224,
    "mradermacher.quantized_on": "rich1",
    "acme.build.version": 3,
    "tokenizer.ggml.add_padding_token": False,
    "tokenizer.ggml.add_space_prefix": False,
    "tokenizer.ggml.remove_extra_whitespaces": False,
}


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("llama", {"llama.vocab_size": 280, "llama.expert_count": 0, "llama.expert_used_count": 0}),
        ("llama", {"llama.attention.head_dim": 32, "llama.tensor_data_layout": "Meta AI pth"}),
        ("qwen3-moe", {"qwen3moe.expert_shared_feed_forward_length": 0}),
        ("qwen3-moe", {"qwen3moe.feed_forward_length": 96, "qwen3moe.norm_top_k_prob": True}),
        ("qwen35", {"qwen35.ssm.v_head_reordered": True, "qwen35.rope.mrope_interleaved": True}),
        ("gemma3", {"gemma3.mm.tokens_per_image": 256, "gemma3.vision.block_count": 27}),
    ],
)
def test_the_notes_of_publishers_pass(as_gguf, scores, model, keys):
    assert scores(as_gguf(model, NOTES | keys)) == scores(as_gguf(model))


def test_ollamas_names_for_settings_are_honoured(lockstep, as_gguf, scores):
    usual = {"gemma3.rope.freq_base": 5e5, "gemma3.rope.freq_base_swa": 300.0}
    ollama = {"gemma3.rope.global.freq_base": 5e5, "gemma3.rope.local.freq_base": 300.0}
    expected = scores(as_gguf("gemma3", usual))
    assert expected != scores(as_gguf("gemma3"))
    assert scores(as_gguf("gemma3", ollama, list(usual))) == expected

    expected = scores(as_gguf("qwen3-moe", {"qwen3moe.expert_weights_norm": False}))
    assert expected != scores(as_gguf("qwen3-moe"))
    assert scores(as_gguf("qwen3-moe", {"qwen3moe.norm_top_k_prob": False})) == expected

    flags = ["--raw", "--temp", 0, "-n", 3, "a"]
    first = lockstep.json("run", "-m", as_gguf("llama"), *flags)["tokens"][0]
    ending = as_gguf("llama", {"tokenizer.ggml.eos_token_ids": [first]}, [OURS])
    assert lockstep.json("run", "-m", ending, *flags)["content"] == ""


YARN = {
    "qwen3.rope.scaling.type": "yarn",
    "qwen3.rope.scaling.factor": 4.0,
    "qwen3.rope.scaling.original_context_length": 64,
}
ATTN_FACTOR = "qwen3.rope.scaling.yarn_attn_factor"
MAGNITUDE = 1 + 0.1 * math.log(4)


def test_a_yarn_attn_factor_is_read_as_llama_cpp_reads_it(lockstep, as_gguf, differences):  # noqa: F811
    model = as_gguf("qwen3", YARN | {ATTN_FACTOR: 1 / MAGNITUDE})
    assert abs(differences(model)).max() < 0.005
    assert ATTN_FACTOR in lockstep("info", "-m", model).stderr


def test_a_yarn_attn_factor_of_unknown_meaning_is_refused(as_gguf, scores, refusal):
    assert scores(as_gguf("qwen3", YARN | {ATTN_FACTOR: MAGNITUDE})) == scores(
        as_gguf("qwen3", YARN)
    )
    assert ATTN_FACTOR in refusal(as_gguf("qwen3", YARN | {ATTN_FACTOR: 1.5}))


@pytest.mark.parametrize(
    "name", ["adapter_config.json", "adapter_model.safetensors", "hadamard_packing.json"]
)
def test_a_file_that_changes_the_weights_is_refused(lockstep, refusal, tiny_copy, tmp_path, name):
    (tiny_copy / name).write_text("{}")
    assert name in refusal(tiny_copy)
    assert name in lockstep("convert", tiny_copy, tmp_path / "model.gguf", status=1).stderr
    assert not (tmp_path / "model.gguf").exists()


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [("tokenizer.json", "version", "2.0"), ("tokenizer_config.json", "split_special_tokens", True)],
)
def test_a_tokenizer_setting_that_is_not_implemented_is_refused(
    refusal, tiny_copy, file, key, value
):
    edit_json(tiny_copy / file, **{key: value})
    assert f"{file}: {key} is {json.dumps(value)}" in refusal(tiny_copy)


@pytest.mark.parametrize(
    ("family", "config", "part", "option"),
    [
        (
            "bert",
            {"tokenizer_class": "BertTokenizer", "do_lower_case": False},
            "normalizer",
            "lowercase",
        ),
        (
            "gpt2",
            {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
            "pre_tokenizer",
            "add_prefix_space",
        ),
    ],
)
def test_the_options_of_a_tokenizers_class_win(
    lockstep, fixtures, tmp_path, family, config, part, option
):
    folder = shutil.copytree(fixtures / "tokenizers" / family, tmp_path / family)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    before = reference.encode("The Kite").ids
    step = getattr(reference, part)
    setattr(step, option, not getattr(step, option))
    (answer,) = lockstep.jsonl("tokenize", "-m", folder, rows=[{"text": "The Kite"}])
    assert answer["ids"] == reference.encode("The Kite").ids != before


def test_a_recommended_setting_is_applied_or_named(lockstep, tiny_copy):
    settings = {"presence_penalty": 1.5, "num_beams": 4, "min_length": 0}
    edit_json(tiny_copy / "generation_config.json", **settings)
    done = lockstep("run", "-m", tiny_copy, "-n", 0, "--json", "hi")
    assert "num_beams" in done.stderr and "min_length" not in done.stderr
    assert json.loads(done.stdout)["generation_settings"]["presence_penalty"] == 1.5


def test_a_shared_expert_of_size_zero_is_none(fixtures, scores, tmp_path):
    folder = shutil.copytree(fixtures / "models/qwen3-moe", tmp_path / "model")
    edit_json(folder / "config.json", shared_expert_intermediate_size=0, unsloth_fixed=True)
    assert scores(folder) == scores(fixtures / "models/qwen3-moe")
