"""On libllama: a request that gives NaN, files that change under a server, and another build."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
import tiny_media

POISON = 9  # the token whose embedding is NaN
GREEDY = {"temperature": 0, "n_predict": 8, "ignore_eos": True, "return_tokens": True}
GREEDY |= {"logit_bias": [[POISON, False]]}


@pytest.fixture
def gguf_of(lockstep, libllama, fixtures, tmp_path):
    """Gives a GGUF file of a fixture, to edit."""

    def make(name):
        path = tmp_path / "model.gguf"
        if name.endswith(".gguf"):
            return shutil.copy(fixtures / name, path)
        lockstep("convert", fixtures / name, path, "--quant", "F32")
        return path

    return make


def poisoned(path, token=POISON):
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path, "r+").tensors}
    tensors["token_embd.weight"].data[token] = np.nan
    return path


def tokens(server, prompt, **fields):
    return server.post("/completion", prompt=prompt, **GREEDY | fields)["tokens"]


@pytest.mark.parametrize("name", ["models/llama", "models/qwen35-moe"])
@pytest.mark.parametrize("cache", [0, 64])
def test_one_requests_nan_fails_no_other(serve, gguf_of, name, cache):
    flags = ["--runner", "llama", "-c", 512, "-b", 32, "-t", 1, "--cache-ram", cache]
    server = serve("-m", poisoned(gguf_of(name)), *flags)
    clean = list(range(20, 60))
    expected = tokens(server, clean)
    for bad in ([POISON], [*clean, POISON], [5, POISON, *clean * 3]):
        assert "NaN" in server.refusal("/completion", prompt=bad, **GREEDY)
        assert tokens(server, clean) == expected

    with ThreadPoolExecutor() as pool:
        mate = pool.submit(tokens, server, clean, n_predict=200)
        refusals = 0
        while refusals < 3 or (refusals < 20 and not mate.done()):
            assert "NaN" in server.refusal("/completion", prompt=[5, POISON], **GREEDY)
            refusals += 1
        assert len(mate.result()) == 200 and mate.result()[:8] == expected


def test_a_draft_that_gives_nan_does_not_fail_its_request(serve, gguf_of):
    model = poisoned(gguf_of("models/llama"))
    server = serve("-m", model, "--runner", "llama", "-c", 256, "-t", 1)
    fields = {"n_predict": 24, "logit_bias": []}
    expected = tokens(server, [20, 21], **fields, draft="off")
    prediction = [token if i % 5 < 4 else POISON for i, token in enumerate(expected)]
    fields |= {"prediction": prediction, "speculative.n_min": 4}
    assert tokens(server, [20, 21], **fields) == expected


def test_a_nan_from_the_token_that_the_load_tries_fails_no_request(serve, gguf_of):
    model, flags = gguf_of("models/llama"), ["--runner", "llama", "-c", 256, "-t", 1]
    fields = {"logit_bias": [[0, False]]}
    expected = tokens(serve("-m", model, *flags), [5], **fields)
    assert tokens(serve("-m", poisoned(model, 0), *flags), [5], **fields) == expected


@pytest.mark.parametrize(
    "name", ["libllama/nomic-unigram.gguf", "libllama/mamba.gguf", "models/llama"]
)
def test_one_inputs_nan_spoils_no_other_embedding(serve, gguf_of, name):
    model = poisoned(gguf_of(name))
    server = serve("-m", model, "--embedding", "--runner", "llama", "-b", 16, "-t", 1)
    added = server.post("/tokenize", content="", add_special=True)["tokens"]

    def request(*ids):
        return {"input": [[*added[:1], *some, *added[1:]] for some in ids]}

    def embed(ids):
        return server.post("/v1/embeddings", **request(ids))["data"][0]["embedding"]

    clean = list(range(20, 60))
    expected = embed(clean)
    with ThreadPoolExecutor() as pool:
        mates = [pool.submit(embed, clean) for _ in range(8)]
        for bad in [[POISON], [POISON, *clean], [*clean, POISON]] * 3:
            reply = server.request("/v1/embeddings", request(clean[:3], bad))
            assert reply.status != 200 and "not finite" in reply.text
    for embedding in [embed(clean), *(mate.result() for mate in mates)]:
        np.testing.assert_allclose(embedding, expected, atol=2e-3)


def overwrite(path, data):
    """In place, as `cp` does."""
    with open(path, "r+b") as file:
        file.truncate(0)
        file.write(data)


@pytest.mark.parametrize("change", ["cut", "weights"])
def test_an_overwritten_model_still_gives_the_loaded_ones_tokens(serve, gguf_of, tmp_path, change):
    model = gguf_of("libllama/mamba.gguf")
    original, prompt = model.read_bytes(), list(range(20, 160)) * 2
    other = original[: len(original) // 2].ljust(len(original), b"\1")
    flags = ["-m", model, "-c", 512, "-t", 1]
    expected = tokens(serve(*flags), prompt)

    server = serve(*flags, "--cache-dir", tmp_path / "cache")
    overwrite(model, b"" if change == "cut" else other)
    assert tokens(server, prompt) == expected
    assert server.request("/health").status == 200

    # What it stored is filed under the loaded model, and not under the file's new bytes.
    server.process.terminate()
    server.process.wait()
    overwrite(model, original)
    again = serve(*flags, "--cache-dir", tmp_path / "cache")
    result = again.post("/completion", prompt=prompt, **GREEDY)
    assert result["tokens"] == expected and result["timings"]["cache_n"] > 0


def test_so_does_an_overwritten_projector(serve, media_model, tmp_path):
    _, model, _, projector, *flags = media_model("llama", tiny_media.idefics3)
    flags += ["--runner", "llama"]
    image = tiny_media.encoded(tiny_media.png(tiny_media.pixels(1)))
    prompt = {"prompt_string": "a<__media__>b", "multimodal_data": [image]}
    expected = tokens(serve("-m", model, "--mmproj", projector, *flags), prompt)
    copies = [shutil.copy(path, tmp_path) for path in (model, projector)]
    server = serve("-m", copies[0], "--mmproj", copies[1], *flags)
    for copy in copies:
        overwrite(copy, b"")
    assert tokens(server, prompt) == expected


def test_the_digest_follows_the_weights(lockstep, gguf_of, fixtures):
    def digest(*flags):
        return lockstep.json("run", *flags, "-n", 0, "a")["replay"]["digest"]

    model = gguf_of("libllama/mamba.gguf")
    before = digest("-m", model)
    assert digest("-m", fixtures / "libllama/mamba.gguf") == before
    gguf.GGUFReader(model, "r+").tensors[-1].data.flat[0] += 1
    assert digest("-m", model) != before


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('const char* ggml_commit(void) { return "abc1234"; }', "its commit is abc1234"),
        ("int llama_too_old;", "ggml_commit"),
    ],
)
def test_another_build_of_libllama_is_refused(
    lockstep, libllama, fixtures, tmp_path, source, words
):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-x", "c", "-"]
    subprocess.run([*command, "-o", tmp_path / "libllama.so"], input=source.encode(), check=True)
    flags = ["-m", fixtures / "libllama/mamba.gguf", "a"]
    message = lockstep("run", *flags, env={"LOCKSTEP_LLAMA_DIR": tmp_path}, status=1).stderr
    assert words in message and "build Lockstep again" in message
