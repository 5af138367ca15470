"""Model files as they are found on disk, and `convert`."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
DAMAGE = {
    "cut at 60%": lambda whole: whole[: len(whole) * 6 // 10],
    "one byte short": lambda whole: whole[:-1],
    "empty": lambda _: b"",
    "LFS pointer": lambda _: LFS_POINTER,
    "HTML page": lambda _: b"<!DOCTYPE html>\n<html><body>Not found</body></html>",
}


@pytest.fixture
def logits(lockstep):
    flags = ["hello", "-n", 6, "--ignore-eos", "--seed", 1, "--n-probs", 5]
    return lambda model, *more: lockstep.json("run", "-m", model, *flags, *more)[
        "completion_probabilities"
    ]


@pytest.fixture
def refusal(lockstep):
    return lambda model: lockstep("run", "hi", "-m", model, status=1).stderr


@pytest.fixture
def tiny_gguf(lockstep, tiny, tmp_path):
    lockstep("convert", tiny, tmp_path / "tiny.gguf")
    return tmp_path / "tiny.gguf"


@pytest.mark.parametrize("quant", ["none", "F16", "q8_0", "Q4_0", "Q4_K_M"])
def test_a_converted_file_gives_the_bits_of_its_folder(lockstep, logits, tiny, tmp_path, quant):
    assert lockstep("convert", tiny, tmp_path / "out.gguf", "--quant", quant).stdout == ""
    assert logits(tmp_path / "out.gguf") == logits(tiny, "--quant", quant)


def test_convert_refuses_to_overwrite_its_source(lockstep, tiny_gguf):
    before = tiny_gguf.read_bytes()
    lockstep("convert", tiny_gguf, tiny_gguf, "--quant", "Q4_0", status=1)
    assert tiny_gguf.read_bytes() == before


def test_convert_names_a_destination_that_it_cannot_write(lockstep, tiny, tmp_path):
    assert "absent" in lockstep("convert", tiny, tmp_path / "absent/out.gguf", status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_llama_cpp_answers_from_a_converted_file(llama_tool, llama_output, small_gguf):
    command = [llama_tool("llama-completion"), "-m", small_gguf, "-n", "12", "--temp", "0"]
    command += ["-c", "256", "--jinja", "--single-turn", "-p", "What is the capital of France?"]
    assert b"Paris" in llama_output(command)


def split_in_three(path):
    """Shards written by the gguf package, as links to blobs in another folder."""
    reader = gguf.GGUFReader(path)
    snapshot, blobs = path.parent / "snapshot", path.parent / "blobs"
    snapshot.mkdir()
    blobs.mkdir()
    per_shard = -(-len(reader.tensors) // 3)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(snapshot / "m.gguf", architecture, split_max_tensors=per_shard)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    shards = sorted(snapshot.iterdir())
    for number, shard in enumerate(shards):
        shard.symlink_to(shard.rename(blobs / f"{number:064x}"))
    return shards


def test_linked_shards_load_from_any_of_them(logits, refusal, tiny_gguf):
    first, second, third = split_in_three(tiny_gguf)
    assert logits(first) == logits(second) == logits(tiny_gguf)
    third.unlink()
    assert third.name in refusal(first)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_by_name(refusal, tiny_gguf, tiny_copy, damage):
    for model, file in [(tiny_gguf, tiny_gguf), (tiny_copy, tiny_copy / "model.safetensors")]:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
        assert file.name in refusal(model)


def test_only_what_the_index_assigns_is_loaded(logits, refusal, scripted):
    model = scripted("one", "two")
    expected = logits(model)
    tensors = load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    stale = {name: np.zeros_like(values) for name, values in tensors.items()}
    head = {"lm_head.weight": tensors.pop("lm_head.weight")}
    save_file(stale, model / "model-old.safetensors")
    save_file(head, model / "a.safetensors")
    save_file(stale | tensors, model / "b.safetensors")

    def write_index(places):
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    places = dict.fromkeys(head, "a.safetensors") | dict.fromkeys(tensors, "b.safetensors")
    write_index(places)
    assert logits(model) == expected
    write_index({name: file for name, file in places.items() if "up_proj" not in name})
    assert "up_proj" in refusal(model)
    write_index(places)
    (model / "a.safetensors").unlink()
    assert "a.safetensors" in refusal(model)


def test_an_older_form_of_tokenizer_is_refused_by_name(refusal, tiny_copy):
    (tiny_copy / "tokenizer.json").rename(tiny_copy / "tokenizer.model")
    message = refusal(tiny_copy)
    assert "has no tokenizer.json" in message
    assert "tokenizer.model" in message


def test_an_unknown_architecture_is_refused_by_name(refusal, tiny_copy):
    config = tiny_copy / "config.json"
    config.write_text(config.read_text().replace("llama", "mamba").replace("Llama", "Mamba"))
    assert "mamba" in refusal(tiny_copy).lower()
