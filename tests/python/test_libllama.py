"""Models that only libllama runs, held to llama.cpp's own programs."""

import contextlib
import json
import re
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import gguf
import jsonschema
import numpy as np
import pytest
from gguf_edit import rewrite_gguf
from http_server import Server, wait_for

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MAMBA = FIXTURES / "libllama/mamba.gguf"
ENCODER = FIXTURES / "libllama/nomic-unigram.gguf"
GREEDY = {"temperature": 0, "n_predict": 40, "ignore_eos": True, "return_tokens": True}
FLAGS = ["--temp", 0, "-n", 24, "--ignore-eos", "-t", 1]
PROSE = (FIXTURES / "prose.txt").read_text()


class LlamaServer(Server):
    def __init__(self, program, model, *flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        command = [program, "-m", model, "-t", "1", "-c", "1024", "--port", str(self.port)]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([*command, *flags], stdout=log, stderr=log)
        wait_for(self.is_ready)

    def is_ready(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(ConnectionError):
            return self.request("/health").status == 200


@pytest.fixture(scope="module")
def mamba(lockstep, libllama):
    with Server(lockstep.path, "-m", MAMBA, "-c", 1024, "-t", 1) as server:
        yield server


@pytest.fixture
def absent(tmp_path):
    """The environment of a machine without libllama."""
    return {"LOCKSTEP_LLAMA_DIR": tmp_path}


def test_mamba_gives_the_greedy_tokens_of_llama_cpp(mamba, llama_tool):
    assert re.search("using libllama.*not exact.*'mamba' is not supported", mamba.log())
    # llama-server answers 500 to text that is not UTF-8.
    spellings = gguf.GGUFReader(MAMBA).fields["tokenizer.ggml.tokens"].contents()
    banned = [i for i, text in enumerate(spellings) if not text.replace("Ġ", " ").isascii()]
    greedy = GREEDY | {"logit_bias": [[token, False] for token in banned]}
    with LlamaServer(llama_tool("llama-server"), MAMBA) as peer:
        for prompt in ("Once upon a time", PROSE[:700]):
            theirs = peer.post("/completion", prompt=prompt, **greedy)["tokens"]
            assert len(set(theirs)) > 10
            ours = mamba.post("/completion", prompt=prompt, **greedy)
            assert (ours["tokens"], ours["exact"]) == (theirs, False)

            # Every fifth token of the prediction is wrong, so no draft of five is all right.
            prediction = [token if i % 5 < 4 else 9 for i, token in enumerate(theirs)]
            forced = {"draft": "history", "speculative.n_min": 5, "speculative.n_max": 5}
            drafted = mamba.post(
                "/completion", prompt=prompt, prediction=prediction, **greedy, **forced
            )
            assert drafted["tokens"] == theirs
            assert 0 < drafted["timings"]["draft_n_accepted"] < drafted["timings"]["draft_n"]


def test_mamba_reuses_its_prefix_on_the_second_turn(mamba):
    def ask(messages, **fields):
        body = {"messages": messages, "max_tokens": 12, "temperature": 0}
        return mamba.post("/v1/chat/completions", **body, **fields)

    messages = [{"role": "user", "content": PROSE[100:500]}]
    first = ask(messages)
    messages += [first["choices"][0]["message"], {"role": "user", "content": "And then?"}]
    second, fresh = ask(messages), ask(messages, cache_prompt=False)
    assert second["timings"]["cache_n"] >= first["usage"]["prompt_tokens"] - len("assistant\n")
    assert fresh["timings"]["cache_n"] == 0
    assert second["choices"] == fresh["choices"]


def test_mamba_obeys_a_schema_in_more_choices_than_libllama_has_slots(mamba):
    properties = {"size": {"enum": ["small", "large"]}, "count": {"type": "integer", "maximum": 9}}
    properties["count"]["minimum"] = 0
    schema = {"type": "object", "properties": properties, "required": ["size", "count"]}
    schema["additionalProperties"] = False
    request = {"prompt": "x", "json_schema": schema, "n": 7, "max_tokens": 200, "seed": 1}
    reply = mamba.post("/v1/completions", **request)
    assert len(reply["choices"]) == 7
    for choice in reply["choices"]:
        jsonschema.validate(json.loads(choice["text"]), schema)


def test_state_outlives_the_process_and_stays_with_its_runner(lockstep, libllama, tiny, tmp_path):
    def run(*flags):
        return lockstep.json("run", *flags, *FLAGS, "--cache-dir", tmp_path, PROSE[:400])

    first, second = run("-m", MAMBA), run("-m", MAMBA)
    assert second["timings"]["cache_n"] > 200 and second["tokens"] == first["tokens"]
    runs = [run("-m", tiny, "--runner", runner) for runner in ("native", "llama", "llama")]
    assert [result["timings"]["cache_n"] > 0 for result in runs] == [False, False, True]
    assert [result["exact"] for result in runs] == [True, False, False]


@pytest.mark.parametrize("name", ["llama", "gemma3", "lfm2", "qwen35-moe"])
def test_the_runners_agree_with_a_draft_model_too(lockstep, libllama, name):
    flags = ["-m", FIXTURES / "models" / name, "--quant", "F32", *FLAGS, PROSE[:200]]
    drafting = ["--runner", "llama", "-md", MAMBA, "--draft", "model", "--draft-min", 3]
    drafted = lockstep.json("run", *flags, *drafting)
    assert drafted["tokens"] == lockstep.json("run", *flags)["tokens"]
    assert drafted["timings"]["draft_n"] > 0


def test_verify_says_what_an_inexact_runner_can_show(lockstep, libllama):
    result = lockstep.json("run", "-m", MAMBA, *FLAGS, "hi")
    verdict = lockstep.json("verify", "-", stdin=json.dumps(result))
    assert (verdict["match"], verdict["exact"]) == (True, False)
    result["tokens"][5] += 1
    done = lockstep("verify", "-", stdin=json.dumps(result), status=1)
    assert "mismatch at token 5" in done.stdout
    assert "not exact" in done.stderr and "neither confirmed nor refuted" in done.stderr


# Lockstep cannot read a tokenizer from a later release, so it takes libllama's for such a file.
LATER_TOKENIZER = {"tokenizer.lockstep.pipeline": '{"version": 2}'}


@pytest.mark.parametrize("keys", [{}, LATER_TOKENIZER], ids=["native", "libllama"])
def test_a_unigram_tokenizer_is_llama_cpps(lockstep, libllama, llama_tool, tmp_path, keys):
    model = rewrite_gguf(ENCODER, tmp_path / "model.gguf", keys)
    texts = ["the cat sat on a mat.", "  Spaces,  and é", "a</s>the<s> thing"]
    ours = lockstep.jsonl("tokenize", "-m", model, rows=[{"text": text} for text in texts])
    for text, row in zip(texts, ours, strict=True):
        command = [llama_tool("llama-tokenize"), "-m", ENCODER, "--ids", "-p", text]
        assert row["ids"] == json.loads(subprocess.run(command, capture_output=True).stdout)


def test_a_long_run_does_not_overflow_the_stack_in_llama_cpps_patterns(
    lockstep, libllama, llama_tool, tmp_path
):
    keys = LATER_TOKENIZER | {"tokenizer.ggml.pre": "youtu"}
    model = rewrite_gguf(MAMBA, tmp_path / "youtu.gguf", keys)
    prose = " ".join(PROSE[:500].split() * 20)
    texts = [prose, *(run * 60_000 for run in ["q", " \u00a0", "=", "\u8a9e"])]
    ours = lockstep.jsonl("tokenize", "-m", model, rows=[{"text": text} for text in texts])
    assert [len(row["ids"]) > 1000 for row in ours] == [True] * len(texts)
    command = [llama_tool("llama-tokenize"), "-m", model, "--ids", "--no-escape", "-p", prose]
    assert ours[0]["ids"] == json.loads(subprocess.run(command, capture_output=True).stdout)


@pytest.mark.parametrize(
    ("model", "pooling"), [(ENCODER, "mean"), (ENCODER, "last"), (MAMBA, "last"), (MAMBA, "mean")]
)
def test_embeddings_are_llama_cpps(lockstep, libllama, llama_tool, model, pooling):
    texts = ["the cat sat", "on a mat, " * 9, "a"]
    with LlamaServer(
        llama_tool("llama-server"), model, "--embedding", "--pooling", pooling
    ) as peer:
        theirs = [row["embedding"] for row in peer.post("/v1/embeddings", input=texts)["data"]]
    flags = ["--runner", "llama", "-t", 1, "-b", 16, "--pooling", pooling]
    lines = lockstep("embed", "-m", model, *flags, *texts).stdout
    np.testing.assert_allclose(np.loadtxt(lines.splitlines()), theirs, atol=2e-3)


def test_the_runners_agree_on_a_rerankers_scores(lockstep, libllama):
    flags = ["-m", FIXTURES / "embedders/qwen3-reranker", "--quant", "F32", "-t", 1, "--json"]
    texts = ["what is it", "one thing", "another, longer thing"]
    native, llama = (
        json.loads(lockstep("rerank", *flags, "--runner", runner, *texts).stdout)["results"]
        for runner in ("native", "llama")
    )
    for result in native:
        result["relevance_score"] = pytest.approx(result["relevance_score"], abs=2e-3)
    assert llama == native


def test_a_weight_type_that_the_native_runner_lacks(lockstep, libllama, tiny, tmp_path):
    source = tmp_path / "f32.gguf"
    lockstep("convert", tiny, source, "--quant", "F32")
    # Both runners compute with the same types, so this is a tensor that llama.cpp only loads.
    unused = {"blk.0.ffn_up.input_scale": np.ones(1, np.float64)}
    model = rewrite_gguf(source, tmp_path / "f64.gguf", tensors=unused)
    done = lockstep("run", "-m", model, *FLAGS, "hi", "--json")
    assert re.search("using libllama.*F64", done.stderr)
    assert len(json.loads(done.stdout)["tokens"]) == 24


def test_the_plan_is_what_libllama_then_takes(lockstep, libllama, tiny):
    flags = ["-m", tiny, "--quant", "F32", "--runner", "llama", "-np", 4, "-dev", "none"]
    info = lockstep.json("info", *flags)
    assert (info["runner"], info["quant"], info["context_length"]) == ("llama", "F32", 4096)
    log = lockstep("run", *flags, "-n", 1, "-v", "hi").stderr
    (host,) = info["breakdown"]
    for part, words in {"model": "model", "context": "KV", "compute": "compute|output"}.items():
        taken = re.findall(rf"(?:{words}) buffer size = *([\d.]+) MiB", log)
        assert host[part] == pytest.approx(sum(map(float, taken)), abs=0.03)

    tight = lockstep.json("info", *flags, "--fit-target", 1 << 30, "--fit-ctx", 512)
    assert (tight["context_length"], tight["fits"]) == (512, False)
    narrow = lockstep.json("info", *flags, "-ctk", "q4_0", "-ctv", "q4_0")["breakdown"][0]
    assert narrow["context"] == pytest.approx(host["context"] * 4.5 / 16, abs=0.03)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-m", MAMBA, "--runner", "native"], "'mamba' is not supported.*llama runner"),
        (["-m", MAMBA, "--quant", "Q4_0"], "takes a GGUF file as it is"),
        (["-m", MAMBA, "--draft", "mtp"], "only the native runner"),
        (["-m", MAMBA, "-dev", "Abacus0"], "no GPU named 'Abacus0'"),
        (["-m", MAMBA, "-ot", "ssm"], "expected PATTERN=BUFFER"),
        (["-m", MAMBA, "-ot", "(=CPU"], "faulty pattern"),
        (["-m", MAMBA, "-ot", "ssm=Abacus"], "'Abacus'; expected one of.* CPU"),
        (["-m", MAMBA, "-ts", "0,0"], "one above 0"),
        (["-m", ENCODER], "it is an encoder"),
        (["-m", FIXTURES / "models/gpt2", "--runner", "llama", "-c", 100000], "context size"),
    ],
)
def test_what_cannot_work_is_an_error(lockstep, libllama, flags, words):
    assert re.search(words, lockstep("run", *flags, "--raw", "hi", status=1).stderr)


def sized(key):
    return struct.pack("<Q", len(key)) + key


def u32_after(key, value):
    return key + struct.pack("<II", 4, value)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"mamba", b"samba", "unknown model architecture: 'samba'"),
        (b"blk.1.ssm_d", b"blk.1.ssm_z", "missing tensor|ssm_dt.weight' not found"),
        (
            u32_after(b"block_count", 2),
            u32_after(b"block_count", 9999),
            "9999 > 512|<= LLAMA_MAX_LAYERS",
        ),
        (
            sized(b"mamba.ssm.time_step_rank"),
            sized(b"mamba.expert_used_count"),
            "check failed in libllama",
        ),
    ],
)
def test_a_file_that_libllama_refuses_is_an_error(lockstep, libllama, tmp_path, old, new, words):
    (tmp_path / "bad.gguf").write_bytes(
        MAMBA.read_bytes().replace(old, new) + bytes(len(old) - len(new))
    )
    assert re.search(words, lockstep("run", "-m", tmp_path / "bad.gguf", "hi", status=1).stderr)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["run", "-m", MAMBA, "hi"], "'mamba' is not supported"),
        (["run", "--runner", "llama", "hi"], "libllama"),
        (["tokenize", "-m", "rwkv.gguf", "hi"], '"rwkv" is not supported'),
    ],
)
def test_without_libllama_the_error_says_how_to_get_it(lockstep, absent, tmp_path, command, words):
    rwkv = rewrite_gguf(ENCODER, tmp_path / "rwkv.gguf", {"tokenizer.ggml.model": "rwkv"})
    command = [rwkv if word == rwkv.name else word for word in command]
    message = lockstep(*command, env=absent, status=1).stderr
    assert words in message and "conda-forge" in message and "CMAKE_PREFIX_PATH" in message


def test_without_libllama_the_native_runner_runs_whatever_is_offloaded(lockstep, absent, tiny):
    done = lockstep("run", "-m", tiny, "-ngl", "all", *FLAGS, "--json", "hi", env=absent)
    assert json.loads(done.stdout)["exact"] and "has no effect" in done.stderr
    assert b"libllama" not in subprocess.run(["ldd", lockstep.path], capture_output=True).stdout
