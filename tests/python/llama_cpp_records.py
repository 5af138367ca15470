"""Gets log-probabilities from llama.cpp, and stores them with the GGUF file that gave them.

A record does not repeat the tiny model's weights. Its GGUF file is cut into pieces of 32 bytes. A
piece that the model's folder also holds, once BF16 is widened to F32, is stored as its place there.
"""

import hashlib
import subprocess
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
RECORDS = FIXTURES / "llama-cpp"
CHUNK = 96  # llama-perplexity scores the second half, which is past every tiny model's window
LIKELIEST = 5
PIECE = 8  # 32-bit words
NOT_IN_FOLDER = -1


class UnknownArchitectureError(Exception):
    """This release of llama.cpp lacks the model's family."""


def score_prose(llama_perplexity, model, scratch):
    """CHUNK tokens of prose, and the log-probabilities that follow each of the second half."""
    path = scratch / "logits"
    command = [llama_perplexity, "-m", model, "-f", FIXTURES / "prose.txt"]
    command += ["-c", str(CHUNK), "-b", str(CHUNK), "--chunks", "1", "-t", "1", "-fa", "off"]
    done = subprocess.run([*command, "--save-all-logits", path], capture_output=True)
    log = done.stderr.decode(errors="replace")
    if done.returncode != 0 and "unknown model architecture: " in log:
        raise UnknownArchitectureError(log.split("unknown model architecture: ")[1].split()[0])
    assert done.returncode == 0, log
    # A magic word, three sizes and the tokens, then rows: a scale, an offset and 16-bit codes.
    data = path.read_bytes()
    _, vocabulary, _, *tokens = np.frombuffer(data, np.int32, 3 + CHUNK, offset=8).tolist()
    codes = vocabulary + vocabulary % 2
    row = np.dtype([("scale", "f4"), ("offset", "f4"), ("codes", "u2", codes)])
    rows = np.frombuffer(data, row, offset=20 + 4 * CHUNK)
    logprobs = rows["codes"] * rows["scale"][:, None] + rows["offset"][:, None]
    return tokens, logprobs[:, :vocabulary]


def folder_pieces(case):
    """Every run of PIECE values in the weights of MODEL or MODEL.VARIANT, as the bits of F32."""
    data = (FIXTURES / "models" / case.split(".")[0] / "model.safetensors").read_bytes()
    words = np.frombuffer(data, np.uint16, len(data) // 2).astype(np.uint32) << 16
    return np.lib.stride_tricks.sliding_window_view(words, PIECE)


def write_record(case, gguf_bytes, tokens, logprobs):
    place_of = {piece.tobytes(): place for place, piece in enumerate(folder_pieces(case))}
    pieces = np.frombuffer(gguf_bytes, np.uint32).reshape(-1, PIECE)
    places = np.array([place_of.get(piece.tobytes(), NOT_IN_FOLDER) for piece in pieces])
    ids = np.argsort(-logprobs, kind="stable")[:, :LIKELIEST]
    np.savez_compressed(
        RECORDS / f"{case}.npz",
        place_steps=np.diff(places, prepend=0).astype(np.int32),  # which compress far better
        other_pieces=pieces[places == NOT_IN_FOLDER],
        sha256=hashlib.sha256(gguf_bytes).hexdigest(),
        tokens=np.array(tokens, np.int32),
        ids=ids.astype(np.int32),
        logprobs=np.take_along_axis(logprobs, ids, axis=1).astype(np.float32),
    )


def read_record(case, gguf_path):
    """Writes the converter's file again, byte for byte. Gives the tokens, ids and logprobs."""
    with np.load(RECORDS / f"{case}.npz") as record:
        places = record["place_steps"].cumsum()
        pieces = folder_pieces(case).take(places, axis=0, mode="clip")
        pieces[places == NOT_IN_FOLDER] = record["other_pieces"]
        is_same = hashlib.sha256(pieces.tobytes()).hexdigest() == record["sha256"]
        assert is_same, f"the weights of {case} changed; run scripts/fixtures/llama_cpp.py again"
        gguf_path.write_bytes(pieces.tobytes())
        return record["tokens"].tolist(), record["ids"].tolist(), record["logprobs"]
