"""What release 0.1.0 stored or computed, for each family. It was run with these flags."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = json.loads((FIXTURES / "engine/families-v1.json").read_text())
RUN = ["--raw", "-n", 1, "--seed", 1, "--n-probs", 2, "--draft", "off", "the cat sat on the mat"]


def embedding_hash(lockstep, name):
    texts = ["red kite", "a bird of prey, " * 4]
    flags = ["-m", FIXTURES / "embedders" / name, "--pooling", "none"]
    vectors = lockstep.json("embed", *flags, *texts)["data"]
    return hashlib.sha256(json.dumps([row["embedding"] for row in vectors]).encode()).hexdigest()


@pytest.mark.parametrize("name", RELEASED["states"])
def test_its_state_files_load_as_a_cache_folder_and_as_sessions(lockstep, tmp_path, name):
    folder = shutil.copytree(FIXTURES / "engine/families-v1", tmp_path / "cache")
    session = shutil.copy(folder / RELEASED["states"][name], tmp_path / "session")
    run = ["run", "-m", FIXTURES / "models" / name, *RUN]
    # The prompt goes on from the stored one, since recurrent state cannot be cut back.
    run[-1] += "\nand then"
    cold = lockstep.json(*run)
    for flags in (["--cache-dir", folder], ["--session", session]):
        warm = lockstep.json(*run, *flags)
        assert warm["timings"]["cache_n"] > 10
        assert warm["completion_probabilities"] == cold["completion_probabilities"]


@pytest.mark.parametrize("name", RELEASED["embeddings"])
def test_embeddings_have_its_bits(lockstep, name):
    assert embedding_hash(lockstep, name) == RELEASED["embeddings"][name]
