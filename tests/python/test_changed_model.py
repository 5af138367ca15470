"""A model's file that is overwritten under an engine gives that engine's tokens, or an error."""

import os
import shutil

import gguf
import pytest

import lockstep as package

REQUEST = {"prompt": "Once upon a time. " * 40, "seed": 1, "n_predict": 12, "return_tokens": True}


@pytest.fixture
def files(lockstep, tiny, tmp_path):
    """Two files of one size, which differ in their embedding tables."""
    model, other = tmp_path / "model.gguf", tmp_path / "other.gguf"
    lockstep("convert", tiny, model, "--quant", "F32")
    shutil.copy(model, other)
    tensors = gguf.GGUFReader(other, "r+").tensors
    table = next(tensor for tensor in tensors if tensor.name == "token_embd.weight")
    table.data[:] = table.data[::-1].copy()
    table.data.flush()
    return model, other


def overwrite(model, other):
    shutil.copyfile(other, model)


def overwrite_and_keep_the_time(model, other):
    before = model.stat()
    shutil.copyfile(other, model)
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(model, _):
    model.write_bytes(b"")


@pytest.mark.parametrize("change", [overwrite, overwrite_and_keep_the_time, truncate])
def test_an_overwritten_file_fails_requests_and_stores_no_state(serve, files, tmp_path, change):
    model, other = files
    original = model.read_bytes()
    flags = ["-m", model, "-t", 1, "--cache-dir", tmp_path / "cache"]
    kept = shutil.copy(model, tmp_path / "kept.gguf")
    expected = serve("-m", kept, "-t", 1).post("/completion", **REQUEST)["tokens"]

    server = serve(*flags)
    change(model, other)
    assert "has changed" in server.refusal("/completion", status=500, **REQUEST)
    health = server.request("/health")
    assert health.status == 503 and "has changed" in health.text

    model.write_bytes(original)
    server.get("/health")
    assert server.post("/completion", **REQUEST)["tokens"] == expected
    assert serve(*flags).post("/completion", **REQUEST)["tokens"] == expected


def test_health_fails_before_any_request_does(serve, files):
    server = serve("-m", files[0], "-t", 1)
    overwrite(*files)
    assert server.request("/health").status == 503


@pytest.mark.parametrize("change", ["touch", "rename", "delete"])
def test_a_file_that_keeps_its_bytes_goes_on_serving(serve, files, change):
    model, other = files
    server = serve("-m", model, "-t", 1)
    request = REQUEST | {"cache_prompt": False}
    expected = server.post("/completion", **request)["tokens"]
    {"touch": model.touch, "rename": lambda: other.replace(model), "delete": model.unlink}[change]()
    server.get("/health")
    assert server.post("/completion", **request)["tokens"] == expected


def test_an_embedder_notices_too(files):
    embedder = package.Embedder(files[0], threads=1)
    embedder.embed("Once upon a time")
    overwrite(*files)
    with pytest.raises(package.Error, match="has changed"):
        embedder.embed("Once upon a time")
