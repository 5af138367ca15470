"""What an embedder reads: its default prompt, token ids, and characters that have no token."""

import json
import shutil

import numpy as np
import pytest
from scripted_model import edit_json
from test_embeddings import BERT, EMBEDDERS

import lockstep as ls

PROMPTS = {"prompts": {"query": "a b ", "document": ""}, "default_prompt_name": "query"}
LANGCHAIN = "check_embedding_ctx_length=False"


@pytest.fixture
def vector(lockstep):
    return lambda model, *args: np.array(
        lockstep.json("embed", "-t", 1, "-m", model, *args)["data"][0]["embedding"]
    )


@pytest.fixture
def with_settings(tmp_path):
    """A copy of a tiny model, with this config_sentence_transformers.json."""

    def copy(name, **settings):
        folder = shutil.copytree(EMBEDDERS / name, tmp_path / name)
        (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
        return folder

    return copy


def test_the_default_prompt_goes_before_each_text(lockstep, vector, serve, with_settings, tmp_path):
    folder = with_settings("bert", **PROMPTS)
    prompted, bare = vector(BERT, "a b red kite").tolist(), vector(BERT, "red kite").tolist()
    lockstep("convert", folder, tmp_path / "model.gguf")
    for model in (folder, tmp_path / "model.gguf"):
        assert vector(model, "red kite").tolist() == prompted
        assert vector(model, "red kite", "--embd-prompt", "").tolist() == bare
    assert vector(BERT, "red kite", "--embd-prompt", "a b ").tolist() == prompted

    server = serve("--embedding", folder, "-t", 1)
    for fields, expected in [({}, prompted), ({"prompt": ""}, bare)]:
        answer = server.post("/v1/embeddings", input="red kite", **fields)
        assert answer["data"][0]["embedding"] == expected
    with ls.Embedder(folder, threads=1) as embedder:
        assert np.array_equal(embedder.embed("red kite"), np.float32(prompted))
        assert np.array_equal(embedder.embed("red kite", prompt=""), np.float32(bare))


@pytest.mark.parametrize("name", ["bert", "qwen3-embedder"])
def test_a_prompt_can_be_left_out_of_the_pooling(vector, with_settings, name):
    folder = with_settings(name, **PROMPTS)
    edit_json(folder / "1_Pooling/config.json", include_prompt=False)
    rows = vector(folder, "red kite", "--pooling", "none")
    # sentence-transformers counts the prompt's tokens, less the special token that ends them.
    skipped = len(vector(folder, "", "--pooling", "none")) - 1
    mean = vector(folder, "red kite", "--pooling", "mean", "--embd-normalize", -1, "-b", 3)
    assert skipped > 2 and mean == pytest.approx(rows[skipped:].mean(axis=0), abs=1e-5)


def test_truncate_dim_is_the_default_length(vector, with_settings):
    folder = with_settings("bert", truncate_dim=8)
    assert vector(folder, "a").tolist() == vector(BERT, "a", "--dimensions", 8).tolist()
    assert vector(folder, "a", "--dimensions", 32).tolist() == vector(BERT, "a").tolist()


@pytest.mark.parametrize(
    ("name", "same"),
    [("bert-classifier", ["a b q"]), ("qwen3-reranker", ["--instruction", "a b ", "q"])],
)
def test_a_reranker_reads_its_default_prompt(lockstep, with_settings, name, same):
    folder = with_settings(name, **PROMPTS)
    module = {"path": "", "type": "sentence_transformers.models.Transformer"}
    (folder / "modules.json").write_text(json.dumps([module]))
    expected = lockstep("rerank", "-m", EMBEDDERS / name, *same, "red kite").stdout
    assert lockstep("rerank", "-m", folder, "q", "red kite").stdout == expected


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("sentence_bert_config.json", {"tokenizer_args": {"x": 1}}, "tokenizer_args"),
        ("1_Pooling/config.json", {"pooling_mode": "mean", "weights": [1]}, "weights"),
        ("config_sentence_transformers.json", {"default_prompt_name": "lost"}, "prompts.lost"),
        ("modules.json", None, "modules.json"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(lockstep, with_settings, file, settings, named):
    folder = with_settings("bert")
    (folder / file).write_text(json.dumps(settings))
    if settings is None:
        (folder / file).unlink()
    assert named in lockstep("embed", "-m", folder, "a", status=1).stderr


@pytest.mark.parametrize("name", ["bert", "qwen3-embedder"])
def test_ids_without_the_special_tokens_are_refused(serve, name):
    server = serve("--embedding", EMBEDDERS / name, "-t", 1)
    with ls.Embedder(EMBEDDERS / name, threads=1) as embedder:
        whole = list(map(int, embedder.tokenizer.encode("red kite")))
        assert np.array_equal(embedder.embed([whole])[0], embedder.embed("red kite"))
        # The last ids are what LangChain's client sends for "red kite".
        for ids in (whole[:-1], whole[1:-1], [1171, 99219]):
            for route in ("/v1/embeddings", "/embedding"):
                message = server.refusal(route, input=[whole, ids])
                assert "input 1" in message and LANGCHAIN in message
            with pytest.raises(ls.Error, match=LANGCHAIN):
                embedder.embed([ids])


def test_a_model_without_special_tokens_warns_of_ids_that_it_would_not_give(tiny):
    with ls.Embedder(tiny, threads=1) as embedder:
        own = embedder.tokenizer.encode("the red kite")
        letters = [
            token for letter in "the red kite" for token in embedder.tokenizer.encode(letter)
        ]
        first, second = embedder.embed_each([own, letters])
    assert first.warnings == [] and LANGCHAIN in second.warnings[0]


def without_the_letter_q(name, tmp_path):
    folder = shutil.copytree(EMBEDDERS / name, tmp_path / name)
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    model["vocab"]["unused"] = model["vocab"].pop("Q")
    edit_json(folder / "tokenizer.json", model=model)
    return folder


def test_dropped_characters_reach_the_caller_of_embed(lockstep, serve, tmp_path):
    folder = without_the_letter_q("qwen3-embedder", tmp_path)
    expected = ["the vocabulary has no token for 2 characters, which are left out"]
    assert lockstep.json("embed", "-m", folder, "a", "QaQ")["warnings"] == expected
    assert "warnings" not in lockstep.json("embed", "-m", folder, "a")
    lines = lockstep.jsonl("embed", "-m", folder, rows=[{"text": "QaQ"}, {"text": "a"}] * 2)
    assert [line.get("warnings") for line in lines] == [expected, None] * 2
    server = serve("--embedding", folder, "-t", 1)
    assert server.post("/v1/embeddings", input="QaQ")["warnings"] == expected
    with ls.Embedder(folder, threads=1) as embedder:
        results = embedder.embed_each(["QaQ", "a", "QaQ"])
        assert [result.warnings for result in results] == [expected, [], expected]
        with pytest.warns(UserWarning, match="input 0: .* 2 characters"):
            assert np.array_equal(embedder.embed("QaQ"), results[1].values)


def test_dropped_characters_reach_the_caller_of_rerank(lockstep, tmp_path):
    folder = without_the_letter_q("roberta-classifier", tmp_path)
    assert "left out" in lockstep.json("rerank", "-m", folder, "a", "Qa")["warnings"][0]
    with ls.Embedder(folder, pooling="rank", threads=1) as reranker:
        warned = {item.index: len(item.warnings) for item in reranker.rerank("a", ["b", "Qa"])}
        assert warned == {0: 0, 1: 1}
        assert all(item.warnings for item in reranker.rerank("Qa", ["b", "c"]))
