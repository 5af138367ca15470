"""The package's logits, embeddings and tokens, held to transformers and tokenizers."""

import json
import os
import signal

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file
from test_embeddings import BERT, EMBEDDERS, TINY, TOLERANCE

import lockstep as ls


@pytest.fixture(scope="module")
def engine(tiny):
    return ls.Engine(tiny, quant="none", threads=1, context_length=256)


def test_logits_are_those_of_transformers(engine, fixtures):
    reference = load_file(fixtures / "logits/llama.safetensors")
    tokens, positions = reference["tokens"].astype(int), reference["positions"].astype(int)
    ours = np.stack([engine.logits(tokens[: position + 1]) for position in positions])
    assert ours.dtype == np.float32
    assert ours == pytest.approx(reference["logits"], abs=0.02)


def test_branches_repeat_the_choices_of_a_request(engine):
    prompt = engine.tokenizer.encode("a fork")
    params = {"seed": 3, "ignore_eos": True}
    expected = [r.tokens for r in engine.generate(prompt, n=2, max_tokens=9, **params).results()]
    with engine.branches() as branches:
        root = branches.create()
        assert root.tokens() == []
        root.decode(prompt)
        logits = root.logits()
        assert root.logprob(7) == pytest.approx(logits[7] - np.log(np.exp(logits).sum()), abs=1e-4)
        assert root.start_sampling(**params) == 3
        first, second = root.fork(0), root.fork(1)
        for _ in range(9):
            branches.decode({branch: [branch.sample()] for branch in (first, second)})
        assert [branch.tokens()[len(prompt) :] for branch in (first, second)] == expected

        first.rewind(len(prompt))
        assert np.array_equal(first.logits(), logits)
        with pytest.raises(ls.Error, match="another set"):
            engine.branches().decode({first: [1]})
        first.retain()
        with pytest.raises(ls.Error):
            second.tokens()
        first.prune()
        with pytest.raises(ls.Error):
            first.logits()
    assert np.array_equal(logits, engine.logits("a fork"))


def test_tokens_are_those_of_tokenizers(tiny):
    ours = ls.Tokenizer.load(tiny)
    theirs = tokenizers.Tokenizer.from_file(str(tiny / "tokenizer.json"))
    for text in ["", "a\0b", "Crème 東京 🙂<|im_end|>"]:
        tokens = ours.encode(text, add_special=False)
        assert tokens == theirs.encode(text, add_special_tokens=False).ids
        assert ours.decode(tokens) == text
        assert b"".join(map(ours.piece, tokens)) == text.encode()
    end = theirs.token_to_id("<|im_end|>")
    assert end in ours.end_tokens & ours.control_tokens
    assert end not in ours.encode("<|im_end|>", parse_special=False)
    assert ours.decode([end], render_special=False) == ""
    with pytest.raises(ls.Error, match=str(len(ours))):
        ours.piece(len(ours))


def test_embeddings_are_those_of_transformers():
    texts = TINY["texts"]
    with ls.Embedder(BERT, quant="none", threads=1) as embedder:
        means = embedder.embed(texts, pooling="mean", normalize=-1)
        assert means == pytest.approx(np.array(TINY["embeddings"]["bert"]["mean"]), abs=TOLERANCE)
        states = embedder.embed_tokens(texts)
        assert [len(rows) for rows in states] == [len(embedder.tokenizer.encode(t)) for t in texts]
        assert np.stack([rows.mean(axis=0) for rows in states]) == pytest.approx(means, abs=1e-5)
        assert np.array_equal(embedder.embed(texts[1]), embedder.embed(iter(texts))[1])
        assert embedder.embed([]).shape == (0, means.shape[1]) and embedder.embed_tokens([]) == []
        assert embedder.embed(texts, dimensions=8).shape == (len(texts), 8)
        with pytest.raises(ls.Error) as caught:
            embedder.embed("word " * 2000)
        assert caught.value.kind == "limit_exceeded"
        assert embedder.embed("word " * 2000, truncate=True).dtype == np.float32


def test_reranking_is_that_of_the_program(lockstep):
    model, documents = EMBEDDERS / "bert-classifier", ["tax", "kettles", "chess"]
    ranked = ls.Embedder(model, pooling="rank").rerank("water", documents)
    theirs = json.loads(lockstep("rerank", "--json", "-m", model, "water", *documents).stdout)
    assert [document.index for document in ranked] == [row["index"] for row in theirs["results"]]
    scores = [row["relevance_score"] for row in theirs["results"]]
    assert [document.score for document in ranked] == pytest.approx(scores)


def test_ctrl_c_stops_an_embedding():
    embedder, reports = ls.Embedder(BERT, threads=1), []

    def press_once(progress):
        if not reports:
            os.kill(os.getpid(), signal.SIGINT)
        reports.append(progress)

    with pytest.raises(KeyboardInterrupt):
        embedder.embed([TINY["texts"][-2]] * 10_000, on_progress=press_once)
    assert reports[-1].done < reports[-1].total
    assert embedder.embed("a").any()
