"""Embeddings and reranking over HTTP, held to the same references as the library."""

import json
import math
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from http_server import wait_for

EMBEDDERS = Path(__file__).resolve().parents[1] / "fixtures/embedders"
TINY = json.loads((EMBEDDERS / "tiny.json").read_text())
QUESTION = {"query": TINY["query"], "documents": TINY["documents"]}


def vectors(server, texts, **fields):
    return [
        item["embedding"] for item in server.post("/v1/embeddings", input=texts, **fields)["data"]
    ]


@pytest.mark.parametrize("name", ["bert", "qwen3-embedder"])
def test_a_vector_is_the_references_and_the_same_in_any_company(serve, name):
    server = serve("-m", EMBEDDERS / name, "--embedding", "--quant", "none", "-b", 64, "-t", 1)
    expected = TINY["embeddings"][name]
    (alone,) = vectors(server, "red kite")
    pooled = np.array(expected[expected["pooling"]][0])
    assert alone == pytest.approx(pooled / np.linalg.norm(pooled), abs=0.002)

    nine = (TINY["texts"][::-1] * 2)[:9]
    nine[2] = "red kite"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: vectors(server, nine)[2], range(4))) == [alone] * 4
    tokens = server.post("/tokenize", content="red kite", add_special=True)["tokens"]
    assert vectors(server, tokens) == vectors(server, [tokens]) == [alone]

    assert server.post("/embedding", content="red kite") == [{"index": 0, "embedding": [alone]}]
    (rows,) = server.post("/embedding", content="red kite", pooling="none")
    assert np.abs(np.array(rows["embedding"]) - expected["none"]).max() < 0.005
    assert "/embedding" in server.refusal("/v1/embeddings", input="a", pooling="none")
    assert vectors(server, "red kite", embd_normalize=-1)[0] == pytest.approx(pooled, abs=0.005)
    assert "-m" in server.refusal("/completion", status=501, prompt="Hi")


def test_a_long_text_is_read_whole_or_refused_with_both_sizes(serve, tiny):
    server = serve("-m", tiny, "--embedding", "-c", 2048, "-t", 1)
    result = server.post("/v1/embeddings", input="\x01" * 1500)
    assert result["usage"]["prompt_tokens"] == 1500
    assert vectors(server, "\x01" * 1499 + "a") != [result["data"][0]["embedding"]]
    message = server.refusal("/v1/embeddings", input=["a", "\x01" * 2100])
    assert "2100" in message and "2048" in message
    (cut,) = server.post("/v1/embeddings", input="\x01" * 2100, truncate=True)["data"]
    assert cut["truncated"]
    assert "numbers" in server.refusal("/embedding", input=[[5] * 2000] * 300, pooling="none")


def test_a_client_that_leaves_stops_its_embedding(serve, tiny):
    server = serve("-m", tiny, "--embedding", "-t", 1)
    connection = server.begin("/v1/embeddings", {"input": [[5] * 4000] * 500})
    wait_for(lambda: server.metrics()['lockstep:queue_requests{task="embed"}'] == 1)
    assert vectors(server, "red kite")
    connection.close()
    wait_for(
        lambda: 'lockstep:responses_total{route="/v1/embeddings",status="499"}' in server.metrics()
    )


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("bert-classifier", "--embedding --pooling rank"),
        ("bert-classifier", "--embedding --rerank"),
        ("qwen3-reranker", "--rerank"),
    ],
)
def test_scores_are_the_references_in_both_formats(serve, name, flags):
    server = serve("-m", EMBEDDERS / name, *flags.split(), "--quant", "none", "-t", 1)
    expected = sorted(enumerate(TINY["scores"][name]), key=lambda pair: -pair[1])
    results = server.post("/v1/rerank", **QUESTION)["results"]
    assert [result["index"] for result in results] == [index for index, _ in expected]
    scores = [result["relevance_score"] for result in results]
    assert scores == pytest.approx([score for _, score in expected], abs=0.001)

    index = results[0]["index"]
    best = {"index": index, "score": scores[0], "text": TINY["documents"][index]}
    tei = {"query": TINY["query"], "texts": TINY["documents"], "return_text": True}
    assert server.post("/rerank", **tei, top_n=1, raw_scores=True) == [best]
    # A yes/no reranker gives probabilities already.
    chances = scores if name == "qwen3-reranker" else [1 / (1 + math.exp(-x)) for x in scores]
    assert [each["score"] for each in server.post("/rerank", **tei)] == pytest.approx(chances)
    cohere = server.post("/v2/rerank", **QUESTION, model="rerank-v3.5", max_tokens_per_doc=99)
    assert [each["relevance_score"] for each in cohere["results"]] == pytest.approx(chances)
    assert cohere["results"][0]["index"] == index and "warnings" not in cohere
    assert "documents[0]" in server.refusal("/v2/rerank", **QUESTION, max_tokens_per_doc=1)
    (top,) = server.post("/rerank", **QUESTION, top_n=1, return_documents=True)["results"]
    assert top["document"] == {"text": best["text"]}
    for bad in (
        {},
        {"query": "a"},
        {"query": "a", "documents": []},
        {"query": "a", "documents": [1]},
    ):
        assert server.refusal("/rerank", **bad)


def test_a_token_that_the_model_lacks_fails_only_the_request_that_has_it(serve, tmp_path):
    folder = shutil.copytree(EMBEDDERS / "bert-classifier", tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    spare = {"id": len(tokenizer["model"]["vocab"]), "content": "<spare>", "special": False}
    tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | spare)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    server = serve("--embedding", folder, "--pooling", "mean", "--rerank", folder, "-t", 1)
    texts = ["red kite", "a <spare>"]
    assert "input 1 has token 111" in server.refusal("/v1/embeddings", input=texts)
    assert "document 1" in server.refusal("/rerank", query="a", documents=texts)
    assert vectors(server, texts[0]) and server.post("/rerank", **QUESTION)["results"]


def test_a_server_can_cut_long_texts_for_clients_that_cannot_ask(serve):
    models = ["--embedding", EMBEDDERS / "bert", "--rerank", EMBEDDERS / "bert-classifier"]
    server = serve(*models, "--truncate", "-t", 1)
    long = "red kite " * 400
    assert server.post("/v1/embeddings", input=long)["data"][0]["truncated"]
    assert server.post("/v2/rerank", query="a", documents=[long])["results"][0]["truncated"]
    for message in (
        server.refusal("/v1/embeddings", input=long, truncate=False),
        server.refusal("/rerank", query="a", texts=[long], truncate=False),
    ):
        assert re.search("--truncate for .* serve", message)


def test_a_model_without_a_scoring_head_is_refused(lockstep):
    done = lockstep("serve", "--port", 0, "--rerank", EMBEDDERS / "bert", status=1)
    assert "head" in done.stderr


def test_three_models_leave_each_others_caches_alone(serve, tiny):
    small = ["--embedding", EMBEDDERS / "bert", "--rerank", EMBEDDERS / "bert-classifier"]
    server = serve("-m", tiny, *small, "-t", 1)
    tasks = [model["task"] for model in server.get("/v1/models")["data"]]
    assert tasks == ["generate", "embed", "rerank"]
    server.post("/completion", prompt=[40] * 100, n_predict=1)
    assert vectors(server, TINY["texts"]) and server.post("/rerank", **QUESTION)["results"]
    assert server.post("/completion", prompt=[40] * 100, n_predict=1)["timings"]["cache_n"] == 99
