"""What test_audio.py shares with the scripts that record its references."""

import itertools
import json
import shutil
import wave
from pathlib import Path

import numpy as np

AUDIO = Path(__file__).resolve().parents[1] / "fixtures/audio"
SPEECH = AUDIO / "speech.flac"  # from espeak-ng, at 16 kHz
REPEATED_SAMPLES = 501_313  # of it, which leave each family's last frame, row and stack unfilled
PICTURE = AUDIO.parent / "media/blocks.png"
FAMILIES = ["ultravox", "voxtral", "qwen3-asr", "gemma4", "gemma4-unified"]
QUESTION = "What is it?"

# The rate, the channels and the seconds of each. The long one spans chunks in every family.
MADE_UP = {"long": (16000, 1, 31.337), "stereo": (44100, 2, 1.234), "studio": (48000, 1, 0.345)}


def write_sound(case, folder):
    """Gives the path of a case's file. The made-up ones are sirens and bursts of noise."""
    if case == "speech":
        return SPEECH
    rate, channels, seconds = (MADE_UP | {"padded": (16000, 1, 2)})[case]
    time = np.arange(int(rate * seconds))[:, None] / rate
    channel = np.arange(1, channels + 1)
    siren = np.sin(2 * np.pi * channel * (900 * time + 70 * np.sin(9 * time)))
    noise = np.random.RandomState(0).uniform(-1, 1, siren.shape) * np.sin(5 * channel * time) ** 8
    path = folder / f"{case}.wav"
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(9000 * (siren + noise)).astype("<i2").tobytes())
        if case == "padded":
            file.writeframes(bytes(2 * rate * (30 - seconds)))
    return path


def for_llama_cpp(family):
    """llama.cpp pads Ultravox's sounds to 30 seconds, so they agree only at that length."""
    return "padded" if family == "ultravox" else "speech"


def fold_media(prompt):
    """Puts minus its length in the place of each run of media tokens, which are below 0."""
    folded = []
    for is_media, run in itertools.groupby(prompt, lambda token: token < 0):
        tokens = list(run)
        folded += [-len(tokens)] if is_media else tokens
    return folded


def recorded_answer(prompt, logprobs):
    """Takes a row for each greedy step. It ends before a near tie, which rounding may decide."""
    second, best = np.sort(logprobs)[:, -2:].T
    clear = np.cumprod(best - second > 0.02).sum()
    return {
        "prompt": fold_media(prompt),
        "tokens": logprobs[:clear].argmax(1).tolist(),
        "logprobs": [round(value, 4) for value in best[:clear].tolist()],
    }


def rename_tensors(path, rename):
    """Rewrites a safetensors file. A tensor for which `rename` gives None is left out."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = {}, b""
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__" and rename(name) is not None:
            values = data[start:][slice(*entry["data_offsets"])]
            header[rename(name)] = entry | {"data_offsets": [len(body), len(body) + len(values)]}
            body += values
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + body)


def write_as_qwen_does(folder):
    """Qwen's own folders differ from transformers' in their names and their nesting."""
    config = json.loads((folder / "config.json").read_text())
    text = config["text_config"]
    text["rope_theta"] = text.pop("rope_parameters")["rope_theta"]
    text["rope_scaling"] = {"rope_type": "default", "type": "default", "mrope_section": [6, 5, 5]}
    text["rope_scaling"] |= {"interleaved": True, "mrope_interleaved": True}
    whole = {key: config[key] for key in ["architectures", "model_type"]}
    (folder / "config.json").write_text(json.dumps(whole | {"thinker_config": config}))

    def rename(name):
        name = name.replace("multi_modal_projector.linear_", "audio_tower.proj")
        return "thinker." + name.removeprefix("model.").replace("language_model.", "model.")

    rename_tensors(folder / "model.safetensors", rename)
    return folder


def write_ultravox_part(folder, config, old, new):
    """A folder of the tensors whose names start with `old`, which becomes `new`."""
    shutil.copytree(AUDIO / "ultravox", folder)
    (folder / "config.json").write_text(json.dumps(config))
    rename_tensors(
        folder / "model.safetensors",
        lambda name: name.replace(old, new) if name.startswith(old) else None,
    )
    return folder


def write_ultravox_llama(folder):
    config = json.loads((AUDIO / "ultravox/config.json").read_text())["text_config"]
    config |= {"architectures": ["LlamaForCausalLM"], "rms_norm_eps": 1e-6}
    return write_ultravox_part(folder, config, "language_model.", "")
