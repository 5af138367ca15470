"""The package's logits, embeddings and tokens, held to transformers and tokenizers."""

import json
import os
import signal

import numpy as np
import pytest
import tokenizers
from generating_routes import ROUTES
from safetensors import deserialize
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


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def test_candidates_entropy_and_perplexity_are_numpys(engine):
    prompt = engine.tokenizer.encode("a fork in a road")
    with engine.branches() as branches:
        branch = branches.create()
        branch.decode(prompt)
        branch.start_sampling(
            seed=1, logit_bias=[[7, 3], [8, False]], top_k=5, top_p=1, min_p=0, temperature=2
        )
        biased = branch.logits()
        biased[7] += 3
        biased[8] = -np.inf
        drawn = np.where(biased >= np.sort(biased)[-5], biased / 2, -np.inf)
        rows = {"model": branch.logits(), "before_stages": biased, "after_stages": drawn}
        for name, row in rows.items():
            order = np.argsort(-row, kind="stable")[: np.isfinite(row).sum()]
            expected = np.exp(log_softmax(row[order]))
            tokens, _, probabilities = zip(*branch.candidates(name), strict=True)
            assert list(tokens) == order.tolist()
            assert probabilities == pytest.approx(expected, rel=1e-5)
            assert branch.candidates(name, 2) == branch.candidates(name)[:2]
            assert branch.entropy(name) == pytest.approx(-expected @ np.log(expected), rel=1e-5)

        answer = []
        for _ in range(6):
            answer.append(branch.sample())
            branch.decode(answer[-1:])
        tokens = prompt + answer
        scores = [log_softmax(engine.logits(tokens[:i]))[tokens[i]] for i in range(1, len(tokens))]
        assert branch.perplexity() == pytest.approx(np.exp(-np.mean(scores[-6:])), rel=1e-5)
        assert branch.perplexity(1) == pytest.approx(np.exp(-np.mean(scores)), rel=1e-5)
        branch.rewind(len(prompt))
        assert branch.check_draft([*answer[:4], 8]) == 4
        assert branch.sample() == answer[4]

        branch.rewind(len(prompt))
        branch.start_sampling(temperature=0, logit_bias=[[7, 99]], stop_token_ids=[7])
        assert branch.check_draft([7, 7, 7]) == 1
        assert branch.candidates(count=10**12) == branch.candidates()
        with pytest.raises(ls.Error, match="count is -1"):
            branch.candidates(count=-1)


def test_hidden_states_give_the_logits_of_transformers(engine, tiny, fixtures):
    reference = load_file(fixtures / "logits/llama.safetensors")
    prompt = reference["tokens"][: int(reference["positions"][1]) + 1].astype(int).tolist()
    params = {"seed": 2, "n_predict": 8, "ignore_eos": True, "return_hidden_states": True}
    generation = engine.generate(prompt, **params)
    streamed = np.concatenate([chunk.hidden_states for chunk in generation if chunk.tokens])
    result = generation.result()
    assert np.array_equal(streamed, result.hidden_states)
    tensors = dict(deserialize((tiny / "model.safetensors").read_bytes()))
    halves = np.frombuffer(tensors["lm_head.weight"]["data"], np.uint16)  # NumPy has no BF16
    head = (halves.astype(np.uint32) << 16).view(np.float32).reshape(-1, streamed.shape[1])
    assert head @ streamed[0] == pytest.approx(reference["logits"][1], abs=0.02)
    with engine.branches() as branches:
        branch = branches.create()
        for run, state in zip([prompt, *zip(result.tokens[:-1])], streamed, strict=True):
            branch.decode(run)
            assert np.array_equal(branch.hidden_state(), state)

    assert engine.verify(result)
    assert not engine.verify(result.raw | {"hidden_states": result.raw["hidden_states"][::-1]})


def test_the_states_of_inner_layers_do_not_depend_on_how_the_tokens_are_cut(engine, tiny):
    tokens = list(range(10, 47))
    states = engine.hidden_states(tokens, [0, 1, 2])
    assert states.shape == (37, 3, 64)
    tensors = dict(deserialize((tiny / "model.safetensors").read_bytes()))
    halves = np.frombuffer(tensors["model.embed_tokens.weight"]["data"], np.uint16)
    embedding = (halves.astype(np.uint32) << 16).view(np.float32).reshape(-1, 64)
    assert np.array_equal(states[:, 0], embedding[tokens])
    assert np.array_equal(engine.hidden_states(tokens, [2, 1]), states[:, [2, 1]])
    with ls.Engine(tiny, quant="none", threads=2, context_length=256, batch_size=8) as chunked:
        assert np.array_equal(chunked.hidden_states(tokens, [0, 1, 2]), states)
    with engine.branches() as branches:
        plain, tapped = branches.create(), branches.create()
        for token, state in zip(tokens, states, strict=True):
            plain.decode([token])
            assert np.array_equal(plain.hidden_state(), state[2])
        tapped.decode(tokens[:5])
        assert np.array_equal(tapped.decode_states(tokens[5:-1], [0, 1, 2]), states[5:-1])
        with pytest.raises(ls.Error, match="has no logits"):
            tapped.logits()
        tapped.decode(tokens[-1:])
        assert np.array_equal(tapped.logits(), plain.logits())


@pytest.mark.parametrize(
    ("tokens", "layers", "message"),
    [
        ([5], [3], "no hidden state 3; expected 0 to 2"),
        ([5], [-1], "no hidden state -1"),
        ([5], [], "has 0 entries"),
        ([5], [0] * 4, "has 4 entries; expected 1 to 3"),
        ([], [0], "no tokens"),
        ([10**6], [0], "1000000"),
        ([5] * 256, [0], "the context holds 256"),
    ],
)
def test_a_refused_call_for_states_changes_nothing(engine, tokens, layers, message):
    with engine.branches() as branches:
        branch = branches.create()
        branch.decode([7])
        with pytest.raises(ls.Error, match=message):
            branch.decode_states(tokens, layers)
        assert branch.tokens() == [7]
        assert np.array_equal(branch.logits(), engine.logits([7]))


def hidden_states_in(value):
    if isinstance(value, dict):
        return value.get("hidden_states", []) + hidden_states_in(list(value.values()))
    items = value if isinstance(value, list) else []
    return [state for item in items for state in hidden_states_in(item)]


def test_every_route_gives_each_hidden_state_once(serve, scripted):
    """The end token has no text, so a stream needs a chunk for its state alone."""
    model = scripted("one", " two")
    server = serve("-m", model, "-t", 1)
    params = {"temperature": 0, "return_hidden_states": True}
    with ls.Engine(model, threads=1) as engine:
        expected = engine.generate("Hi", **params).result().raw["hidden_states"]
    assert server.post("/completion", prompt="Hi", **params)["hidden_states"] == expected
    for route in ROUTES:
        whole = hidden_states_in(server.post(route.path, **route.ask("Hi"), **params))
        streamed = hidden_states_in(server.stream(route.path, **route.ask("Hi"), **params))
        assert len(whole) == 3 and streamed == whole, route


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
    # The model has one row of padding, which it can generate.
    assert ours.piece(len(ours)) == b""
    with pytest.raises(ls.Error, match=str(len(ours) + 1)):
        ours.piece(len(ours) + 1)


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
