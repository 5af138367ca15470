"""Holds `embed` and `rerank` to sentence-transformers, transformers and llama.cpp."""

import io
import json
import shutil
from operator import itemgetter
from pathlib import Path

import numpy as np
import pytest
from llama_cpp_records import ask_llama_server

EMBEDDERS = Path(__file__).resolve().parents[1] / "fixtures/embedders"
TINY = json.loads((EMBEDDERS / "tiny.json").read_text())
MINILM = json.loads((EMBEDDERS / "minilm.json").read_text())
BERT = EMBEDDERS / "bert"
# Keys and values are rounded to 16 bits, and the tiny models' states are about 1.
TOLERANCE = 0.005


@pytest.fixture
def embed(lockstep):
    def run(model, *args, **options):
        result = lockstep.json("embed", "-t", 1, "-m", model, *args, **options)
        return np.array([entry["embedding"] for entry in result["data"]])

    return run


@pytest.fixture
def scores(lockstep):
    """In the order of the documents."""

    def run(model, case, *args):
        texts = [case["query"], *case["documents"]]
        results = lockstep.json("rerank", "-t", 1, "-m", model, *args, *texts)["results"]
        ranked = [result["relevance_score"] for result in results]
        assert ranked == sorted(ranked, reverse=True)
        return np.array(ranked)[np.argsort([result["index"] for result in results])]

    return run


def cosines(ours, theirs):
    lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    return (ours * theirs).sum(axis=-1) / lengths


@pytest.mark.parametrize(("quant", "least"), [("none", 0.99999), ("Q8_0", 0.998)])
def test_minilm_embeds_as_sentence_transformers_does(embed, real_model, quant, least):
    model = real_model("sentence-transformers/all-MiniLM-L6-v2")
    ours = embed(model, "--quant", quant, *MINILM["texts"])
    assert cosines(ours, MINILM["embeddings"]).min() > least
    assert np.linalg.norm(ours, axis=1) == pytest.approx(1, abs=1e-6)
    cut = embed(model, "--quant", quant, "-c", 256, "--truncate", MINILM["texts"][-1])
    assert cosines(cut, MINILM["last_cut_to_256"]) > least


@pytest.mark.parametrize(("quant", "apart"), [("none", 0.005), ("Q8_0", 0.2)])
def test_minilm_ranks_as_sentence_transformers_does(scores, real_model, quant, apart):
    ours = scores(real_model("cross-encoder/ms-marco-MiniLM-L6-v2"), MINILM, "--quant", quant)
    assert ours == pytest.approx(MINILM["scores"], abs=apart)
    assert list(np.argsort(ours)) == list(np.argsort(MINILM["scores"]))


@pytest.mark.parametrize("name", TINY["embeddings"])
def test_every_pooling_matches_the_reference(lockstep, embed, name):
    expected = TINY["embeddings"][name]
    plain = [EMBEDDERS / name, "--quant", "none", "--embd-normalize", -1]
    for pooling in ["mean", "cls", "last", "max"]:
        ours = embed(*plain, "--pooling", pooling, *TINY["texts"])
        assert np.abs(ours - expected[pooling]).max() < TOLERANCE, pooling
    rows = embed(EMBEDDERS / name, "--quant", "none", "--pooling", "none", TINY["texts"][0])[0]
    assert np.abs(rows - expected["none"]).max() < TOLERANCE

    own = lockstep.json("embed", "-t", 1, "-m", *plain, *TINY["texts"])
    ours = np.array([entry["embedding"] for entry in own["data"]])
    assert np.abs(ours - expected[expected["pooling"]]).max() < TOLERANCE
    assert own["usage"]["prompt_tokens"] == sum(expected["tokens"])


@pytest.mark.parametrize("name", TINY["scores"])
def test_scores_match_the_reference_and_survive_conversion(lockstep, scores, tmp_path, name):
    unquantised = scores(EMBEDDERS / name, TINY, "--quant", "none")
    assert unquantised == pytest.approx(TINY["scores"][name], abs=TOLERANCE / 5)
    lockstep("convert", EMBEDDERS / name, tmp_path / "model.gguf")
    assert list(scores(tmp_path / "model.gguf", TINY)) == list(scores(EMBEDDERS / name, TINY))


@pytest.fixture
def llama_cpp(lockstep, llama_tool, tmp_path):
    """llama-server's answer to one request, on a converted model."""

    def ask(name, flag, route, body):
        model = tmp_path / "model.gguf"
        lockstep("convert", EMBEDDERS / name, model, "--quant", "F32")
        return ask_llama_server(llama_tool("llama-server"), model, flag, route, body)

    return ask


@pytest.mark.parametrize("name", TINY["embeddings"])
def test_llama_cpp_agrees_on_a_converted_embedder(embed, llama_cpp, name):
    answer = llama_cpp(name, "--embedding", "/v1/embeddings", {"input": TINY["texts"]})
    theirs = [entry["embedding"] for entry in answer["data"]]
    assert (
        cosines(embed(EMBEDDERS / name, "--quant", "none", *TINY["texts"]), theirs).min() > 0.9999
    )


# llama.cpp gives both texts of a pair the first token type, so BERT's scores differ.
@pytest.mark.parametrize("name", ["roberta-classifier", "qwen3-reranker"])
def test_llama_cpp_agrees_on_a_converted_reranker(scores, llama_cpp, name):
    request = {"query": TINY["query"], "documents": TINY["documents"]}
    results = llama_cpp(name, "--rerank", "/v1/rerank", request)["results"]
    theirs = [result["relevance_score"] for result in sorted(results, key=itemgetter("index"))]
    assert scores(EMBEDDERS / name, TINY, "--quant", "none") == pytest.approx(theirs, abs=TOLERANCE)


def test_a_folder_can_ask_for_lower_case(lockstep, embed, tmp_path):
    folder = shutil.copytree(EMBEDDERS / "qwen3-embedder", tmp_path / "model")
    expected = embed(folder, "red café").tolist()
    assert embed(folder, "Red CAFÉ").tolist() != expected
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    lockstep("convert", folder, tmp_path / "model.gguf")
    for model in (folder, tmp_path / "model.gguf"):
        assert embed(model, "Red CAFÉ").tolist() == expected


def test_every_normalisation(embed):
    plain = embed(BERT, "red kite", "--embd-normalize", -1)[0]
    largest = np.abs(plain).max()
    divisors = {p: np.linalg.norm(plain, p) for p in (1, 2, 3)} | {0: largest / 32760}
    for norm, divisor in (divisors | {2_000_000_000: largest}).items():
        ours = embed(BERT, "red kite", "--embd-normalize", norm)[0]
        assert ours == pytest.approx(plain / divisor, rel=1e-6), norm
    shortened = embed(BERT, "red kite", "--dimensions", 5)[0]
    assert shortened == pytest.approx(plain[:5] / np.linalg.norm(plain[:5]), rel=1e-6)


def test_a_long_text_is_read_whole_or_refused(lockstep, embed):
    model = [EMBEDDERS / "qwen3-embedder", "-c", 2048]
    whole = lockstep.json("embed", "-t", 1, "-m", *model, "x" * 1499)
    assert whole["usage"]["prompt_tokens"] == 1500
    assert list(embed(*model, "-b", 16, "x" * 1499)[0]) == whole["data"][0]["embedding"]

    done = lockstep("embed", "-m", *model, stdin=f"short\n\n{'x' * 2099}\n", status=1)
    assert "line 3 of standard input has 2100 tokens, and the limit is 2048" in done.stderr
    assert done.stdout == ""
    done = lockstep("embed", "-t", 1, "-m", *model, "--truncate", "--json", "a", "x" * 2099)
    assert "Cut 1 input to 2048 tokens" in done.stderr
    assert ["truncated" in entry for entry in json.loads(done.stdout)["data"]] == [False, True]
    reranker = ["rerank", "-t", 1, "-m", EMBEDDERS / "bert-classifier", "-c", 16, "--truncate"]
    assert lockstep.json(*reranker, "a", "b " * 20)["results"][0]["truncated"]


def test_every_way_in_and_out_gives_the_same_vectors(lockstep, embed, tmp_path):
    texts = ["red kite", "café", "a b"]
    expected = embed(BERT, *texts).tolist()
    path = tmp_path / "texts.txt"
    path.write_bytes("\ufeffred kite\r\n\r\ncafé\r\n \r\na b".encode())
    assert embed(BERT, "-f", path).tolist() == expected
    assert embed(BERT, stdin="red kite\r\rcafé\ra b\r").tolist() == expected
    assert embed(BERT, "-p", texts[0], *texts[1:]).tolist() == expected
    assert (
        embed(BERT, "--embd-separator", "--", stdin="red\nkite--café--a b\n").tolist() == expected
    )

    command = ["embed", "-t", 1, "-m", BERT]
    assert np.loadtxt(io.StringIO(lockstep(*command, *texts).stdout)).tolist() == expected
    assert (
        json.loads(lockstep(*command, "--embd-output-format", "array", *texts).stdout) == expected
    )
    lines = lockstep.jsonl(*command, rows=[{"text": text} for text in texts])
    assert [line["embedding"] for line in lines] == expected


def test_a_file_of_many_texts_keeps_its_order(embed):
    vectors = embed(BERT, stdin="".join(f"{n}\n" for n in range(1100)))
    assert vectors[[0, 1023, 1024, 1099]].tolist() == embed(BERT, 0, 1023, 1024, 1099).tolist()


def test_rerank_prints_the_best_documents(lockstep):
    command = ["rerank", "-t", 1, "-m", EMBEDDERS / "bert-classifier", "--quant", "none"]
    output = lockstep(*command, "--top-n", 2, TINY["query"], stdin="\n".join(TINY["documents"]))
    best = np.argsort(TINY["scores"]["bert-classifier"])[::-1][:2]
    rows = [line.split("\t")[1:] for line in output.stdout.splitlines()]
    assert rows == [[str(index), TINY["documents"][index]] for index in best]


def test_a_qwen3_reranker_is_known_by_its_name_or_card(lockstep, scores, tmp_path):
    folder = shutil.copytree(EMBEDDERS / "qwen3-reranker", tmp_path / "model")
    assert "no scoring head" in lockstep("rerank", "-m", folder, "q", "d", status=1).stderr
    (folder / "README.md").write_text("---\nlicense: mit\n---\n# Qwen3-Reranker-0.6B\n")
    expected = scores(EMBEDDERS / "qwen3-reranker", TINY)
    assert list(scores(folder, TINY)) == list(expected)
    assert list(scores(folder, TINY, "--instruction", "Find recipes")) != list(expected)


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["embed"], 1, "standard input has no text"),
        (["embed", "a", "-f", "texts.txt"], 2, "not both"),
        (["embed", "a", "--jsonl"], 2, "--jsonl reads standard input"),
        (["embed", "a", "--pooling", "median"], 2, "expected one of none, mean"),
        (["rerank"], 2, "query"),
        (["rerank", "q", "d"], 1, "no scoring head"),
        (["run", "hello"], 1, "cannot generate text"),
    ],
)
def test_a_mistake_names_its_cause(lockstep, args, status, message):
    assert message in lockstep(*args, "-m", BERT, status=status).stderr


def test_info_describes_an_encoder(lockstep):
    info = lockstep.json("info", "-m", BERT)
    assert (info["architecture"], info["width"], info["trained_context"]) == ("bert", 32, 384)
    assert info["memory"]["model_bytes"] > 0
