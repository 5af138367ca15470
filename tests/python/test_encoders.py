"""Holds the encoders after BERT, Dense modules and named prompts to their references."""

import base64
import json
import shutil

import gguf
import numpy as np
import pytest
import test_embeddings
from gguf_edit import rewrite_gguf
from llama_cpp_records import RECORDS, embed_or_rank, read_embedder_record
from scripted_model import edit_json
from test_embeddings import BERT, EMBEDDERS, TINY, TOLERANCE, cosines

import lockstep as ls

ENCODERS = json.loads((EMBEDDERS / "encoders.json").read_text())
PLAIN = ["--quant", "none", "--embd-normalize", -1]
embed, scores = test_embeddings.embed, test_embeddings.scores  # its fixtures


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(EMBEDDERS / name, tmp_path / name)


@pytest.fixture
def answers(embed, scores):
    """What embed_or_rank() asks of llama.cpp."""
    return lambda name, model: (
        scores(model, TINY) if name.endswith("-classifier") else embed(model, *TINY["texts"])
    )


@pytest.mark.parametrize("name", ENCODERS["real"])
@pytest.mark.parametrize(("quant", "least"), [("none", 0.9999), ("Q8_0", 0.998)])
def test_a_real_model_embeds_as_sentence_transformers_does(embed, real_model, name, quant, least):
    ours = embed(real_model(name), "--quant", quant, *ENCODERS["real_texts"])
    assert cosines(ours, ENCODERS["real"][name]).min() > least


@pytest.mark.parametrize("name", ENCODERS["embeddings"])
def test_vectors_match_the_reference_and_survive_conversion(lockstep, embed, tmp_path, name):
    folder, expected = EMBEDDERS / name, ENCODERS["embeddings"][name]
    assert np.abs(embed(folder, *PLAIN, *TINY["texts"]) - expected["vectors"]).max() < TOLERANCE
    query = ["--embd-prompt-name", "query", TINY["texts"][0]]
    assert np.abs(embed(folder, *PLAIN, *query) - expected["query"]).max() < TOLERANCE
    lockstep("convert", folder, tmp_path / "model.gguf")
    assert embed(tmp_path / "model.gguf", *query).tolist() == embed(folder, *query).tolist()


@pytest.mark.parametrize("name", ENCODERS["scores"])
def test_scores_match_the_reference_and_survive_conversion(lockstep, scores, tmp_path, name):
    unquantised = scores(EMBEDDERS / name, TINY, "--quant", "none")
    assert unquantised == pytest.approx(ENCODERS["scores"][name], abs=TOLERANCE / 5)
    lockstep("convert", EMBEDDERS / name, tmp_path / "model.gguf")
    assert list(scores(tmp_path / "model.gguf", TINY)) == list(scores(EMBEDDERS / name, TINY))


@pytest.mark.parametrize("name", sorted(path.stem for path in RECORDS.glob("embedders/*.npz")))
def test_a_file_of_llama_cpps_converter_gives_what_llama_cpp_gave(answers, tmp_path, name):
    theirs = read_embedder_record(name, tmp_path / "theirs.gguf")
    if name == "modernbert-classifier":  # llama.cpp puts a second separator between the texts
        theirs = ENCODERS["scores"][name]
    assert np.abs(answers(name, tmp_path / "theirs.gguf") - theirs).max() < TOLERANCE / 5


@pytest.mark.parametrize("name", ["xlm-roberta-classifier", "nomic", "embedding-gemma"])
def test_llama_cpp_agrees_on_a_converted_file(lockstep, llama_tool, answers, tmp_path, name):
    model = tmp_path / "model.gguf"
    lockstep("convert", EMBEDDERS / name, model, "--quant", "F32")
    theirs = embed_or_rank(llama_tool("llama-server"), model, name, TINY)
    assert np.abs(answers(name, model) - theirs).max() < TOLERANCE / 5


def test_an_early_nomic_folder_has_only_gpt2s_keys(embed, copy):
    path = copy("nomic") / "config.json"
    later = ("hidden_", "num_", "intermediate_", "max_position_", "rope_", "layer_norm_eps")
    config = json.loads(path.read_text())
    early = {key: value for key, value in config.items() if not key.startswith(later)}
    path.write_text(json.dumps(early | {"layer_norm_epsilon": config["layer_norm_epsilon"]}))
    assert embed(path.parent, "a b").tolist() == embed(EMBEDDERS / "nomic", "a b").tolist()


def test_dense_modules_follow_the_pooling_and_set_the_width(embed, copy):
    folder = copy("xlm-roberta")
    rows = embed(folder, "red kite", "--pooling", "none")
    assert (rows.shape[-1], embed(folder, "red kite").shape[-1]) == (32, 20)
    with ls.Embedder(folder, threads=1) as embedder:
        assert embedder.info["width"] == 20
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps(modules[:2]))
    assert embed(folder, "red kite", "--pooling", "none").tolist() == rows.tolist()


def test_dense_modules_out_of_order_are_refused(lockstep, copy):
    path = copy("xlm-roberta") / "modules.json"
    transformer, pooling, dense = json.loads(path.read_text())
    normalize = {"path": "", "type": "sentence_transformers.models.Normalize"}
    for modules in ([transformer, dense, pooling], [transformer, pooling, normalize, dense]):
        path.write_text(json.dumps(modules))
        assert "a Dense module" in lockstep("embed", "-m", path.parent, "a", status=1).stderr


@pytest.mark.parametrize(
    ("name", "file", "setting"),
    [
        ("xlm-roberta", "2_Dense/config.json", {"activation_function": "torch.nn.ReLU"}),
        ("xlm-roberta", "2_Dense/config.json", {"use_residual": True}),
        ("mpnet", "config.json", {"relative_attention_num_buckets": 64}),
        ("nomic", "config.json", {"prenorm": True}),
        ("nomic", "config.json", {"rotary_emb_fraction": 0.5}),
        ("nomic", "config.json", {"auto_map": {"AutoModel": "own.Model"}}),
        ("nomic-moe", "config.json", {"moe_normalize_expert_weights": True}),
        ("modernbert", "config.json", {"hidden_activation": "relu"}),
        ("modernbert-classifier", "config.json", {"classifier_pooling": "max"}),
    ],
)
def test_a_setting_that_is_not_honoured_is_named(lockstep, copy, name, file, setting):
    folder = copy(name)
    edit_json(folder / file, **setting)
    assert next(iter(setting)) in lockstep("embed", "-m", folder, "a", status=1).stderr


def test_a_dense_module_must_fit_the_one_before(lockstep, tmp_path):
    lockstep("convert", EMBEDDERS / "embedding-gemma", tmp_path / "model.gguf")
    keys = {"gemma-embedding.dense_3_feat_in": 32}
    model = rewrite_gguf(tmp_path / "model.gguf", tmp_path / "other.gguf", keys)
    assert "dense_3_feat_in is 32; expected 48" in lockstep("info", "-m", model, status=1).stderr


def test_ollamas_embedding_gemma_runs(lockstep, embed, tmp_path):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "ollama.gguf"
    lockstep("convert", EMBEDDERS / "embedding-gemma", ours, "--quant", "F32")
    reader, writer = gguf.GGUFReader(ours), gguf.GGUFWriter(theirs, "gemma3")
    for key, field in reader.fields.items():
        if not any(part in key for part in ("GGUF.", "general.", "_feat_", "causal")):
            writer.add_key_value(key.replace("-embedding", "3"), field.contents(), *field.types)
    for tensor in reader.tensors:
        name = tensor.name.replace("dense_2", "dense.0").replace("dense_3", "dense.1")
        writer.add_tensor(name.removeprefix("output_"), tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert embed(theirs, *TINY["texts"]).tolist() == embed(ours, *TINY["texts"]).tolist()


def test_a_character_map_in_ollamas_base_64_is_read(lockstep, embed, tmp_path):
    usual, key = tmp_path / "usual.gguf", "tokenizer.ggml.precompiled_charsmap"
    read_embedder_record("xlm-roberta", usual)
    letters = list(base64.b64encode(bytes(gguf.GGUFReader(usual).fields[key].contents())).decode())
    texts = ["\ufb01t", "fit"]  # the map spells out the ligature
    ours = embed(rewrite_gguf(usual, tmp_path / "ollama.gguf", {key: letters}), *texts).tolist()
    assert ours == embed(usual, texts[1], texts[1]).tolist()
    damaged = rewrite_gguf(usual, tmp_path / "damaged.gguf", {key: ["?", *letters]})
    assert key in lockstep("embed", "-m", damaged, "a", status=1).stderr


def test_every_front_end_takes_a_prompts_name(lockstep, embed, serve):
    folder = EMBEDDERS / "mpnet"
    expected = embed(folder, "query: red kite")[0].tolist()
    server = serve("--embedding", folder, "-t", 1)
    answer = server.post("/v1/embeddings", input="red kite", prompt_name="query")
    assert (answer["data"][0]["embedding"], answer["replay"]["prompt_name"]) == (expected, "query")
    both = server.request("/v1/embeddings", {"input": "a", "prompt_name": "query", "prompt": ""})
    assert both.status == 400 and "not both" in both.text
    with ls.Embedder(folder, threads=1) as embedder:
        assert np.array_equal(embedder.embed("red kite", prompt_name="query"), np.float32(expected))
    for model, advice in [(folder, "one of document, query"), (BERT, "name none")]:
        done = lockstep("embed", "-m", model, "--embd-prompt-name", "passage", "a", status=1)
        assert "no prompt named 'passage'" in done.stderr and advice in done.stderr
