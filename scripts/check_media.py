"""Holds a real vision model to llama-mtmd-cli.

    scripts/check_media.py LOCKSTEP LLAMA_MTMD_CLI FOLDER

It converts SmolVLM-256M-Instruct into FOLDER, asks both programs about a drawing, and compares
their greedy answers. It takes a few minutes, so it is not among the tests.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
from safetensors.numpy import save_file

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TILE = 512  # pixels
PROMPT = "<__media__>What shapes and colours are in this image?"

VISION_NAMES = {
    "model.connector.modality_projection.proj": "mm.model.fc",
    "model.vision_model.": "v.",
    "embeddings.patch_embedding": "patch_embd",
    "embeddings.position_embedding": "position_embd",
    "post_layernorm": "post_ln",
    "encoder.layers": "blk",
    "layer_norm": "ln",
    "self_attn.": "attn_",
    "_proj": "",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}


def read_weights(path: Path) -> dict[str, np.ndarray]:
    """The safetensors package cannot give BF16 to NumPy."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        assert entry["dtype"] == "BF16"
        begin, end = entry["data_offsets"]
        bits = data[start + begin : start + end].view("<u2").astype("<u4") << 16
        weights[name] = bits.view("<f4").reshape(entry["shape"])
    return weights


def write_text_model(source: Path, weights: dict[str, np.ndarray], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads((source / "config.json").read_text())["text_config"]
    config |= {"architectures": ["LlamaForCausalLM"], "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copyfile(source / name, folder / name)
    text = {
        name.replace("text_model.", ""): values
        for name, values in weights.items()
        if "text_model" in name or "lm_head" in name
    }
    save_file(text, folder / "model.safetensors")


def write_projector(weights: dict[str, np.ndarray], path: Path) -> None:
    file = gguf.GGUFWriter(path, "clip")
    file.add_string("clip.projector_type", "idefics3")
    file.add_bool("clip.has_vision_encoder", True)
    file.add_bool("clip.use_gelu", True)
    file.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    file.add_array("clip.vision.image_mean", [0.5] * 3)
    file.add_array("clip.vision.image_std", [0.5] * 3)
    sizes = {
        "embedding_length": 768,
        "feed_forward_length": 3072,
        "block_count": 12,
        "attention.head_count": 12,
        "projection_dim": 576,
        "projector.scale_factor": 4,
        "patch_size": 16,
        "image_size": TILE,
        "preproc_image_size": 2 * TILE,  # half of the model's own, for time
    }
    for key, size in sizes.items():
        file.add_uint32(f"clip.vision.{key}", size)
    for name, values in weights.items():
        if "text_model" in name or "lm_head" in name:
            continue
        for old, new in VISION_NAMES.items():
            name = name.replace(old, new)
        file.add_tensor(name, values)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def write_drawing(path: Path) -> None:
    """A red disc and a blue square."""
    y, x = np.mgrid[:TILE, : 2 * TILE]
    image: np.ndarray = np.full((TILE, 2 * TILE, 3), 255, np.uint8)
    image[np.hypot(x - 256, y - 256) < 160] = (220, 0, 0)
    image[np.maximum(abs(x - 768), abs(y - 256)) < 150] = (0, 0, 220)
    path.write_bytes(f"P6 {2 * TILE} {TILE} 255\n".encode() + image.tobytes())


def main(lockstep: str, reference: str, folder: Path) -> None:
    model, projector, image = folder / "model.gguf", folder / "mmproj.gguf", folder / "drawing.ppm"
    if not model.exists():
        for name in ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]:
            source = Path(huggingface_hub.hf_hub_download(MODEL, name)).parent
        weights = read_weights(source / "model.safetensors")
        write_text_model(source, weights, folder / "text")
        write_projector(weights, projector)
        subprocess.run([lockstep, "convert", folder / "text", model, "--quant", "Q8_0"], check=True)
    write_drawing(image)

    flags: list[str | Path] = ["-m", model, "--mmproj", projector, "--image", image, "-p", PROMPT]
    flags += ["--temp", "0", "-n", "48", "-c", "1024", "-t", "1"]
    answers = [
        subprocess.run([*command, *flags], capture_output=True, check=True).stdout.decode().strip()
        for command in [[lockstep, "run", "--draft", "off"], [reference, "--jinja", "--no-warmup"]]
    ]
    print(*answers, sep="\n")
    if answers[0] != answers[1]:
        sys.exit("the answers differ")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
