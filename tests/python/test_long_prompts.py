"""A text far past the limit is refused before it is all tokenized, or cut to the same tokens."""

import json
import re

import pytest
from test_embeddings import BERT, EMBEDDERS

SIZE = 1_440_000  # past what is always counted exactly
PROSE = "red kite " * (SIZE // 9)
WORD = "q" * SIZE


def least_tokens(message):
    return int(re.search(r"has at least (\d+) tokens", message)[1])


@pytest.mark.parametrize("text", [PROSE, WORD], ids=["prose", "word"])
def test_a_prompt_is_refused_with_both_sizes_and_the_remedies(tiny_server, text):
    for route, body in [
        ("/completion", {"prompt": text}),
        ("/completion", {"prompt": [5, text]}),
        ("/v1/completions", {"prompt": [5, text[: SIZE // 2], 5, text[SIZE // 2 :]]}),
        ("/completion", {"prompt": "a", "cfg_scale": 2, "cfg_negative_prompt": text}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}]}),
    ]:
        message = tiny_server.refusal(route, **body)
        assert 256 < least_tokens(message) < SIZE + 100
        assert "holds 256" in message and "-c" in message and "trim_prompt" in message


def test_a_moderately_long_prompt_gets_its_exact_count(tiny_server):
    assert "has 50000 tokens" in tiny_server.refusal("/completion", prompt="q" * 50_000)


def test_counting_and_trimming_read_the_whole_prompt(tiny_server):
    messages = [{"role": "user", "content": WORD}]
    assert tiny_server.post("/v1/messages/count_tokens", messages=messages)["input_tokens"] > SIZE
    fields = {"trim_prompt": True, "n_predict": 0}
    assert tiny_server.post("/completion", prompt=WORD + "!", **fields)["truncated"]


def test_the_files_of_an_infill_count_together(serve, scripted):
    model = scripted("x")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    for part in ["prefix", "suffix", "middle"]:
        ids = [*tokenizer["model"]["vocab"].values(), *(t["id"] for t in tokenizer["added_tokens"])]
        token = {"id": max(ids) + 1, "content": f"<|fim_{part}|>"}
        tokenizer["added_tokens"].append(tokenizer["added_tokens"][0] | token)
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    files = [{"filename": "a.c", "text": WORD[: SIZE // 2]}] * 3
    message = serve("-m", model, "-c", 256).refusal("/infill", input_prefix="A", input_extra=files)
    assert least_tokens(message) > 256


def test_an_embedding_is_refused_or_cut(lockstep, serve):
    server = serve("--embedding", BERT, "-c", 32, "-t", 1)
    for fields in ({}, {"pooling": "none"}):
        message = server.refusal("/embedding", input=["a", PROSE], **fields)
        assert message.startswith("input 1 has") and least_tokens(message) > 32
        assert "limit is 32" in message and "truncate" in message
    assert least_tokens(lockstep("embed", "-m", BERT, stdin=PROSE, status=1).stderr) > 384
    long, short = server.post("/v1/embeddings", input=[PROSE, PROSE[:200]], truncate=True)["data"]
    assert long["truncated"] and long["embedding"] == short["embedding"]


@pytest.mark.parametrize("name", ["bert-classifier", "qwen3-reranker"])
def test_a_pair_is_refused_or_cut(serve, name):
    server = serve("--rerank", EMBEDDERS / name, "-c", 380, "-t", 1)
    assert least_tokens(server.refusal("/rerank", query="a", documents=[PROSE])) > 380
    message = server.refusal("/rerank", query=PROSE, documents=["a"], truncate=True)
    assert message.startswith("the query") and least_tokens(message) > 380
    documents = [PROSE, PROSE[:2000]]
    long, short = server.post("/rerank", query="a", documents=documents, truncate=True)["results"]
    assert long["truncated"] and long["relevance_score"] == short["relevance_score"]
