"""Holds the families that hear to their references, from a request to its tokens.

tests/native/hearing_test.cpp compares the projectors' rows themselves.
"""

import base64
import contextlib
import json
import os
import shutil
import subprocess

import gguf
import huggingface_hub
import llama_cpp_records
import numpy as np
import pytest
from audio_cases import (
    AUDIO,
    FAMILIES,
    MADE_UP,
    PICTURE,
    QUESTION,
    SPEECH,
    fold_media,
    for_llama_cpp,
    write_as_qwen_does,
    write_sound,
    write_ultravox_llama,
    write_ultravox_part,
)
from gguf_edit import rewrite_gguf
from mock_hub import Hub
from safetensors.numpy import save_file

FLAGS = ["--runner", "native", "-t", 1, "-c", 1024]


def answers(family):
    return json.loads((AUDIO / f"{family}.json").read_text())


def sound_part(path):
    data = base64.b64encode(path.read_bytes()).decode()
    return {"type": "input_audio", "input_audio": {"data": data}}


def ask(lockstep, model, *parts, flags=("--quant", "none"), **fields):
    content = [*parts, {"type": "text", "text": QUESTION}]
    request = {"messages": [{"role": "user", "content": content}], "temperature": 0, "n_probs": 1}
    request |= {"n_predict": 8, "ignore_eos": True} | fields
    command = ["run", "-m", model, *FLAGS, *flags, "--request", "-"]
    return lockstep.json(*command, stdin=json.dumps(request))


def logprobs(result):
    return [token["logprob"] for token in result["completion_probabilities"]]


def assert_answers(result, expected):
    assert fold_media(result["replay"]["prompt_tokens"]) == expected["prompt"]
    count = len(expected["tokens"])
    assert count > 0
    assert result["tokens"][:count] == expected["tokens"]
    assert logprobs(result)[:count] == pytest.approx(expected["logprobs"], abs=0.02)
    assert result["exact"]


def edit_json(path, keys, value):
    """`keys` leads to the setting, with dots between its parts."""
    whole = part = json.loads(path.read_text())
    *outer, last = keys.split(".")
    for key in outer:
        part = part.setdefault(key, {})
    part[last] = value
    path.write_text(json.dumps(whole))


@pytest.fixture
def copy(tmp_path):
    return lambda family, name="copy": shutil.copytree(AUDIO / family, tmp_path / name)


@pytest.mark.parametrize("case", ["speech", *MADE_UP])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_folder_gives_the_answer_of_its_reference(lockstep, tmp_path, family, case):
    result = ask(lockstep, AUDIO / family, sound_part(write_sound(case, tmp_path)))
    assert_answers(result, answers(family)[case])


def files_of_llama_cpp(family, folder):
    """The model, the flags for its projector, and llama.cpp's answer."""
    record = llama_cpp_records.load(f"audio/{family}", folder / "model.gguf")
    llama_cpp_records.load(f"audio/{family}.mmproj", folder / "projector.gguf")
    return folder / "model.gguf", ["--mmproj", folder / "projector.gguf"], record


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "voxtral"])
def test_the_files_of_llama_cpp_give_its_answer(lockstep, tmp_path, family):
    model, flags, record = files_of_llama_cpp(family, tmp_path)
    sound = sound_part(write_sound(for_llama_cpp(family), tmp_path))
    result = ask(lockstep, model, sound, flags=flags, n_probs=100, n_predict=1)
    assert len(result["replay"]["prompt_tokens"]) == record["length"]
    (first,) = result["completion_probabilities"]
    ours = {top["id"]: top["logprob"] for top in first["top_logprobs"]}
    assert [ours[token] for token in record["ids"]] == pytest.approx(
        record["logprobs"].tolist(), abs=0.03
    )


def test_the_voxtral_files_of_llama_cpp_give_the_answer_of_transformers(lockstep, tmp_path):
    """llama.cpp itself halves the number of rows. Its file has a template's name for a template."""
    model, flags, _ = files_of_llama_cpp("voxtral", tmp_path)
    result = ask(lockstep, model, sound_part(SPEECH), flags=flags)
    assert_answers(result, answers("voxtral")["speech"])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_converted_projector_has_the_tensors_and_keys_of_llama_cpp(lockstep, tmp_path, family):
    def contents(path):
        file = gguf.GGUFReader(path)
        keys = {name: field.contents() for name, field in file.fields.items()}
        keys = {name: value for name, value in keys.items() if name.startswith("clip.audio.")}
        keys.pop("clip.audio.projector_type", None)  # which may as well be clip.projector_type
        tensors = [tensor for tensor in file.tensors if tensor.name.startswith(("a.", "mm.a."))]
        return keys, {tensor.name: tensor.shape.tolist() for tensor in tensors}

    llama_cpp_records.load(f"audio/{family}.mmproj", tmp_path / "theirs.gguf")
    lockstep("convert", AUDIO / family, tmp_path / "tiny.gguf")
    assert contents(tmp_path / "mmproj-tiny.gguf") == contents(tmp_path / "theirs.gguf")


@pytest.mark.parametrize(
    ("family", "quant"),
    [*((family, "none") for family in FAMILIES), ("ultravox", "Q8_0"), ("gemma4", "Q8_0")],
)
def test_converted_files_give_the_bits_of_their_folder(lockstep, tmp_path, family, quant):
    lockstep("convert", AUDIO / family, tmp_path / "tiny.gguf", "--quant", quant)
    folder = ask(lockstep, AUDIO / family, sound_part(SPEECH), flags=["--quant", quant])
    files = ask(lockstep, tmp_path / "tiny.gguf", sound_part(SPEECH), flags=[])
    assert (files["tokens"], logprobs(files)) == (folder["tokens"], logprobs(folder))


def test_voxtral_writes_a_conversation_as_mistral_does(lockstep):
    expected = json.loads((AUDIO / "tekken-chat.json").read_text())
    result = ask(lockstep, AUDIO / "voxtral", messages=expected["messages"], n_predict=1)
    assert result["replay"]["prompt_tokens"] == expected["prompt"]


def test_voxtral_is_pulled_with_its_tekken_file(lockstep, tmp_path):
    files = {path.name: path.read_bytes() for path in (AUDIO / "voxtral").iterdir()}
    with contextlib.closing(Hub(files)) as hub:
        env = {"HF_ENDPOINT": hub.front.url, "HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0}
        env |= {"HF_HOME": tmp_path, "HF_TOKEN": "", "no_proxy": "*", "NO_PROXY": "*"}
        folder = lockstep("pull", "owner/model", env=env).stdout.strip()
    assert_answers(ask(lockstep, folder, sound_part(SPEECH)), answers("voxtral")["speech"])


def test_qwen3_asr_loads_as_qwen_publishes_it(lockstep, copy):
    result = ask(lockstep, write_as_qwen_does(copy("qwen3-asr")), sound_part(SPEECH))
    assert_answers(result, answers("qwen3-asr")["speech"])


def test_an_ultravox_folder_may_only_name_its_other_parts(lockstep, tmp_path):
    config = json.loads((AUDIO / "ultravox/config.json").read_text())
    whisper = config.pop("audio_config")
    del config["text_config"]
    config |= {"text_model_id": "some/llama", "audio_model_id": "some/whisper"}
    llama = write_ultravox_llama(tmp_path / "llama")
    ultravox = write_ultravox_part(tmp_path / "ultravox", config, "multi_modal", "multi_modal")

    error = lockstep("run", "-m", ultravox, *FLAGS, "hi", status=1).stderr
    assert "some/llama" in error
    assert "--mmproj" in error
    error = lockstep("run", "-m", llama, "--mmproj", ultravox, *FLAGS, "hi", status=1).stderr
    assert "some/whisper" in error
    assert str(ultravox / "audio_tower") in error

    write_ultravox_part(ultravox / "audio_tower", whisper, "audio_tower.", "model.encoder.")
    flags = ["--mmproj", ultravox, "--quant", "none"]
    result = ask(lockstep, llama, sound_part(SPEECH), flags=flags)
    assert_answers(result, answers("ultravox")["speech"])


@pytest.mark.parametrize("family", ["gemma4", "gemma4-unified"])
def test_gemma_4_sees_and_hears_in_one_prompt(lockstep, tmp_path, family):
    picture = base64.b64encode(PICTURE.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": picture}}, sound_part(SPEECH)]
    lockstep("convert", AUDIO / family, tmp_path / "tiny.gguf", "--quant", "none")
    folder = ask(lockstep, AUDIO / family, *parts)
    files = ask(lockstep, tmp_path / "tiny.gguf", *parts, flags=[])
    assert (files["tokens"], logprobs(files)) == (folder["tokens"], logprobs(folder))
    assert_answers(folder, answers(family)["picture"])


@pytest.mark.parametrize(
    ("family", "file", "key", "value"),
    [
        ("ultravox", "config", "projector_ln_mid", False),
        ("ultravox", "config", "audio_latency_block_size", 100),
        ("ultravox", "config", "stack_factor", 10**6),
        ("ultravox", "config", "audio_config.model_type", "wav2vec2"),
        ("voxtral", "config", "projector_hidden_act", "relu"),
        ("voxtral", "preprocessor_config", "n_fft", 512),
        ("voxtral", "tekken", "config.default_vocab_size", 10**9),
        ("qwen3-asr", "config", "audio_config.n_window_infer", 400),
        ("qwen3-asr", "processor_config", "feature_extractor.dither", 0.1),
        ("gemma4", "config", "audio_config.attention_context_right", 2),
        ("gemma4", "processor_config", "feature_extractor.preemphasis", 0.97),
        ("gemma4-unified", "processor_config", "feature_extractor.sampling_rate", 24000),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused(lockstep, copy, family, file, key, value):
    folder = copy(family)
    edit_json(folder / f"{file}.json", key, value)
    done = lockstep("run", "-m", folder, *FLAGS, "--audio", SPEECH, "hi", status=None)
    assert done.returncode in (1, 2)
    assert f"{file}.json" in done.stderr
    assert key.split(".")[-1] in done.stderr


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("voxtral", {"keys": {"clip.audio.window_size": 8}}, "clip.audio.window_size"),
        ("voxtral", {"keys": {"clip.audio.projector.stack_factor": 5}}, "mm.a.mlp.1.weight"),
        ("ultravox", {"keys": {"clip.audio.projector.stack_factor": 0}}, "stack_factor"),
        ("qwen3-asr", {"keys": {"clip.audio.num_mel_bins": 2**31}}, "num_mel_bins"),
        ("qwen3-asr", {"keys": {"clip.audio.num_mel_bins": 80}}, "a.conv_out.weight"),
        ("gemma4", {"keys": {"clip.audio.attention.head_count": 4}}, "per_dim_scale"),
        ("gemma4", {"renamed": {"pw1.input_min": "x", "pw1.input_max": "y"}}, "conv_x"),
    ],
)
def test_a_faulty_projector_file_is_refused(lockstep, tmp_path, family, changes, cause):
    model = tmp_path / "tiny.gguf"
    lockstep("convert", AUDIO / family, model)
    faulty = rewrite_gguf(tmp_path / "mmproj-tiny.gguf", tmp_path / "faulty.gguf", **changes)
    assert cause in lockstep("run", "-m", model, "--mmproj", faulty, *FLAGS, "hi", status=1).stderr


@pytest.mark.real_model
def test_the_real_whisper_encoder_gives_the_hidden_states_of_transformers(lockstep, tmp_path):
    """No command shows them, so this runs a C++ test, on an Ultravox folder around the encoder."""
    program = lockstep.path.with_name("test_native")
    if not program.exists():
        pytest.skip("the C++ tests are not built beside the program")
    (tmp_path / "audio_tower").mkdir()
    for name in ["config.json", "preprocessor_config.json", "model.safetensors"]:
        try:
            path = huggingface_hub.hf_hub_download("openai/whisper-tiny", name)
        except Exception as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"cannot download whisper-tiny: {error}")
        (tmp_path / "audio_tower" / name).symlink_to(path)
    config = {"model_type": "ultravox", "projector_ln_mid": True, "stack_factor": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shapes = {"ln_pre": [384], "linear_1": [64, 384], "ln_mid": [32], "linear_2": [32, 32]}
    unused = {
        f"multi_modal_projector.{name}.weight": np.zeros(shape, np.float32)
        for name, shape in shapes.items()
    }
    save_file(unused, tmp_path / "model.safetensors")
    done = subprocess.run(
        [program, "--gtest_filter=RealWhisper.*"],
        env=os.environ | {"LOCKSTEP_WHISPER_TINY": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert "[  PASSED  ] 1 test" in done.stdout, done.stdout + done.stderr
