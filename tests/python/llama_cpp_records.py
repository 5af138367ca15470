"""Gets log-probabilities or embeddings from llama.cpp, and stores them with their GGUF file.

A record does not repeat the tiny model's weights. Its GGUF file is cut into pieces of 32 bytes. A
piece that the model's folder also holds, once BF16 is widened to F32, is stored as its place there.
"""

import contextlib
import hashlib
import http.client
import json
import socket
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
RECORDS = FIXTURES / "llama-cpp"
CHUNK = 96  # llama-perplexity scores the second half, which is past every tiny model's window
LIKELIEST = 5
PIECE = 8  # 32-bit words
NOT_IN_FOLDER = -1


class UnknownArchitectureError(Exception):
    """This release of llama.cpp lacks the model's family."""


def require_architecture(program, model):
    """Looks for its name in the program and its library, since a failed run may lose its log."""
    name = gguf.GGUFReader(model).fields["general.architecture"].contents()
    program = Path(program).resolve()
    libraries = list(program.parents[1].glob("*/libllama.*"))
    if not any(name.encode() + b"\0" in path.read_bytes() for path in [program, *libraries]):
        raise UnknownArchitectureError(name)


def score_prose(llama_perplexity, model, scratch, *flags):
    """CHUNK tokens of prose, and the log-probabilities that follow each of the second half."""
    path = scratch / "logits"
    command = [llama_perplexity, "-m", model, "-f", FIXTURES / "prose.txt"]
    command += ["-c", str(CHUNK), "-b", str(CHUNK), "--chunks", "1", "-t", "1", "-fa", "off"]
    done = subprocess.run([*command, *flags, "--save-all-logits", path], capture_output=True)
    log = done.stderr.decode(errors="replace")
    if done.returncode != 0 and "unknown model architecture: " in log:
        raise UnknownArchitectureError(log.split("unknown model architecture: ")[1].split()[0])
    if done.returncode != 0:
        require_architecture(llama_perplexity, model)
    assert done.returncode == 0, log
    # A magic word, three sizes and the tokens, then rows: a scale, an offset and 16-bit codes.
    data = path.read_bytes()
    _, vocabulary, _, *tokens = np.frombuffer(data, np.int32, 3 + CHUNK, offset=8).tolist()
    codes = vocabulary + vocabulary % 2
    row = np.dtype([("scale", "f4"), ("offset", "f4"), ("codes", "u2", codes)])
    rows = np.frombuffer(data, row, offset=20 + 4 * CHUNK)
    logprobs = rows["codes"] * rows["scale"][:, None] + rows["offset"][:, None]
    return tokens, logprobs[:, :vocabulary]


def ask_llama_server(llama_server, model, flag, route, body):
    """The answer to one request."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [llama_server, "-m", model, flag, "--port", str(port)]
    command += ["-t", "1", "-c", "384", "-np", "1", "-fa", "off"]
    log = Path(model).with_suffix(".log")
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionError):
                    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
                    connection.request("POST", route, json.dumps(body))
                    if (response := connection.getresponse()).status != 503:  # still loading
                        return json.load(response)
                time.sleep(0.05)
        finally:
            server.kill()
    raise RuntimeError(f"llama-server did not start: {log.read_text(errors='replace')[-1000:]}")


def embed_or_rank(llama_server, model, name, inputs):
    """A tiny classifier's score for each document, or an embedder's unit vector for each text."""
    if name.endswith("-classifier"):
        body = {"query": inputs["query"], "documents": inputs["documents"]}
        results = ask_llama_server(llama_server, model, "--rerank", "/v1/rerank", body)["results"]
        return [row["relevance_score"] for row in sorted(results, key=lambda row: row["index"])]
    body = {"input": inputs["texts"]}
    answer = ask_llama_server(llama_server, model, "--embedding", "/v1/embeddings", body)
    return [row["embedding"] for row in answer["data"]]


def folder_pieces(case):
    """Every run of PIECE values in the weights of a case, as the bits of F32."""
    folder = ("" if "/" in case else "models/") + case.split(".")[0]
    data = (FIXTURES / folder / "model.safetensors").read_bytes()
    words = np.frombuffer(data, np.uint16, len(data) // 2).astype(np.uint32) << 16
    return np.lib.stride_tricks.sliding_window_view(words, PIECE)


def save(case, gguf_bytes, **answers):
    place_of = {piece.tobytes(): place for place, piece in enumerate(folder_pieces(case))}
    pieces = np.frombuffer(gguf_bytes, np.uint32).reshape(-1, PIECE)
    places = np.array([place_of.get(piece.tobytes(), NOT_IN_FOLDER) for piece in pieces])
    np.savez_compressed(
        RECORDS / f"{case}.npz",
        place_steps=np.diff(places, prepend=0).astype(np.int32),  # which compress far better
        other_pieces=pieces[places == NOT_IN_FOLDER],
        sha256=hashlib.sha256(gguf_bytes).hexdigest(),
        **answers,
    )


def load(case, gguf_path):
    """Writes the converter's file again, byte for byte, and gives the record's arrays."""
    with np.load(RECORDS / f"{case}.npz") as record:
        places = record["place_steps"].cumsum()
        pieces = folder_pieces(case).take(places, axis=0, mode="clip")
        pieces[places == NOT_IN_FOLDER] = record["other_pieces"]
        is_same = hashlib.sha256(pieces.tobytes()).hexdigest() == record["sha256"]
        assert is_same, f"the weights of {case} changed; record it again with scripts/fixtures"
        gguf_path.write_bytes(pieces.tobytes())
        return dict(record)


def write_record(case, gguf_bytes, tokens, logprobs):
    ids = np.argsort(-logprobs, kind="stable")[:, :LIKELIEST]
    save(
        case,
        gguf_bytes,
        tokens=np.array(tokens, np.int32),
        ids=ids.astype(np.int32),
        logprobs=np.take_along_axis(logprobs, ids, axis=1).astype(np.float32),
    )


def read_record(case, gguf_path):
    """Writes the converter's file. Gives the tokens, ids and logprobs."""
    record = load(case, gguf_path)
    return record["tokens"].tolist(), record["ids"].tolist(), record["logprobs"]


def write_embedder_record(name, gguf_bytes, answers):
    save(f"embedders/{name}", gguf_bytes, answers=np.float32(answers))


def read_embedder_record(name, gguf_path):
    """Writes the converter's file. Gives what embed_or_rank() gave."""
    return load(f"embedders/{name}", gguf_path)["answers"]
