"""Opens each family with its published settings, on sparse files whose weights are all zero.

scripts/fixtures/real_sizes.py describes the data, and has transformers name the tensors.
"""

import itertools
import json
import math
import re
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
MOST_WEIGHTS_TO_RUN = 500_000_000  # a gigabyte of memory, and about a second
BF16_BYTES = 2


def by_model(folder):
    files = sorted(folder.glob("*.json"))
    return {name: entry for path in files for name, entry in json.loads(path.read_text()).items()}


MODELS = by_model(FIXTURES / "real-sizes")
TENSORS = by_model(FIXTURES / "real-sizes/tensors")


def expand(pattern):
    """The names that a pattern such as "layers.{0-2,5}.weight" stands for."""

    def numbers(spans):
        ends = [[int(end) for end in span.split("-")] for span in spans.split(",")]
        return [str(number) for end in ends for number in range(end[0], end[-1] + 1)]

    parts = re.split("[{}]", pattern)
    choices = [numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
    return map("".join, itertools.product(*choices))


@pytest.fixture
def sparse_folder(tmp_path):
    """Writes a folder with these tensors and a tiny tokenizer, and gives its number of weights."""

    def write(entry, config, shapes):
        tiny = f"embedders/{entry['embedder']}" if "embedder" in entry else "models/llama"
        for path in (FIXTURES / tiny).glob("tokenizer*.json"):
            shutil.copy(path, tmp_path)
        (tmp_path / "config.json").write_text(json.dumps(config))
        if "image_processor" in entry:
            (tmp_path / "preprocessor_config.json").write_text(json.dumps(entry["image_processor"]))
        tensors, end = {}, 0
        for pattern, shape in shapes.items():
            for name in expand(pattern):
                start, end = end, end + BF16_BYTES * math.prod(shape)
                tensors[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(tensors).encode()
        with (tmp_path / "model.safetensors").open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + end)
        return end // BF16_BYTES

    yield write
    (tmp_path / "model.safetensors").unlink(missing_ok=True)


@pytest.mark.parametrize("name", MODELS)
def test_the_whole_model_is_accepted_and_its_memory_planned(
    lockstep, sparse_folder, tmp_path, name
):
    config = MODELS[name]["config"]
    weights = sparse_folder(MODELS[name], config, TENSORS[name]["whole"])
    # A projector that is only found would be left out where memory is short.
    projector = ["--mmproj", tmp_path] if "image_processor" in MODELS[name] else []
    info = lockstep.json("info", "-m", tmp_path, "--quant", "none", *projector)
    text = config.get("text_config", config)
    assert info["runner"] == "native"
    assert info["modalities"]["vision"] or not projector
    assert info["width"] == text.get("hidden_size", text.get("n_embd", text.get("dim")))
    # A multimodal model's other parts are left out, and so is an encoder's pooler.
    least = 0.8 if "text_config" in config else 0.99
    assert least * weights <= info["parameters"] <= 1.001 * weights
    # Embedding tables stay in the file, and can be most of a small model. Experts that do not fit
    # stay there too, and are counted here.
    on_disk = info["expert_bytes"] - info["expert_cache_bytes"]
    assert 0.1 < (info["memory"]["model_bytes"] + on_disk) / (BF16_BYTES * weights) < 1.1


@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if "cut" in entry])
def test_a_layer_of_each_kind_runs_at_its_full_width(lockstep, sparse_folder, tmp_path, name):
    config, shapes = TENSORS[name]["cut_config"], TENSORS[name]["cut"]
    sparse_folder(MODELS[name], config, shapes)
    flags = ["-m", tmp_path, "--quant", "none"]
    info = lockstep.json("info", *flags)
    assert info["memory"]["model_bytes"] <= BF16_BYTES * MOST_WEIGHTS_TO_RUN, "cut it further"
    if "embedder" in MODELS[name]:
        (row,) = lockstep.json("embed", *flags, "--pooling", "mean", "the cat")["data"]
        assert row["embedding"] == [0] * info["width"]
        return
    flags += ["-c", 256, "--raw", "-n", 3, "--ignore-eos", "--n-probs", 1]
    scores = lockstep.json("run", *flags, "the cat")["completion_probabilities"]
    # With zero weights all tokens are equally likely, unless something yields a NaN or garbage.
    uniform = -math.log(info["vocabulary_size"])
    assert [score["logprob"] for score in scores] == pytest.approx([uniform] * 3, abs=1e-4)
