"""Projectors with random weights for the tiny models, and images and sounds to give them."""

import base64
import io
import json
import shutil
import struct
import wave
import zlib

import gguf
import numpy as np

WIDTH = 32  # inside a projector
PATCH = 4
MEL_BINS = 80


def pixels(seed, width=24, height=24):
    """[height, width, 3], in blocks of one colour, so that scaling leaves images unlike."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    return blocks[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]


def png(image):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + zlib.crc32(name + data).to_bytes(4)

    header = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in image))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def wav(hertz, seconds=1.0, rate=16000):
    times = np.arange(round(seconds * rate)) / rate
    samples = 20000 * np.sin(2 * np.pi * hertz * times * (1 + times))
    with io.BytesIO() as file:
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, rate, 0, "NONE", ""))
            sound.writeframes(samples.astype("<i2").tobytes())
        return file.getvalue()


def float_wav(samples, rate=16000):
    data = np.asarray(samples, "<f4").tobytes()
    chunks = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 3, 1, rate, 4 * rate, 4, 32)
    chunks += b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(chunks)) + chunks


def encoded(data):
    return base64.b64encode(data).decode()


def data_uri(data, media_type="image/png"):
    return f"data:{media_type};base64,{encoded(data)}"


class Projector:
    """A GGUF file as libmtmd reads it. Shapes are in NumPy's order."""

    def __init__(self, path, kind, sense, model_width, seed):
        self.file = gguf.GGUFWriter(path, "clip")
        self.random = np.random.default_rng(seed)
        self.sense = sense
        self.file.add_string("clip.projector_type", kind)
        self.file.add_bool(f"clip.has_{sense}_encoder", True)
        self.file.add_bool("clip.use_gelu", True)
        self.file.add_float32(f"clip.{sense}.attention.layer_norm_epsilon", 1e-6)
        self.numbers(embedding_length=WIDTH, feed_forward_length=2 * WIDTH, block_count=1)
        self.numbers(projection_dim=model_width, **{"attention.head_count": 2})
        block = f"{sense[0]}.blk.0"
        for name in ["attn_q", "attn_k", "attn_v", "attn_out"]:
            # Whisper's keys have no bias.
            self.linear(f"{block}.{name}", WIDTH, WIDTH, bias=(sense, name) != ("audio", "attn_k"))
        self.linear(f"{block}.ffn_up", 2 * WIDTH, WIDTH)
        self.linear(f"{block}.ffn_down", WIDTH, 2 * WIDTH)
        for name in [f"{block}.ln1", f"{block}.ln2", f"{sense[0]}.post_ln"]:
            self.norm(name, WIDTH)

    def numbers(self, **values):
        for name, value in values.items():
            self.file.add_uint32(f"clip.{self.sense}.{name}", value)

    def tensor(self, name, *shape, scale=None, dtype=np.float32):
        scale = scale or np.prod(shape[1:]) ** -0.5
        self.file.add_tensor(name, self.random.normal(0, scale, shape).astype(dtype))

    def linear(self, name, outputs, inputs, bias=True):
        self.tensor(f"{name}.weight", outputs, inputs)
        if bias:
            self.tensor(f"{name}.bias", outputs, scale=0.1)

    def norm(self, name, width, bias=True):
        self.file.add_tensor(f"{name}.weight", np.ones(width, np.float32))
        if bias:
            self.tensor(f"{name}.bias", width, scale=0.1)

    def patches(self, image_size):
        self.numbers(image_size=image_size, patch_size=PATCH)
        self.file.add_array("clip.vision.image_mean", [0.5] * 3)
        self.file.add_array("clip.vision.image_std", [0.5] * 3)
        self.tensor("v.patch_embd.weight", WIDTH, 3, PATCH, PATCH)


def idefics3(projector, model_width):
    """As SmolVLM's: it cuts an image into tiles, with text between them."""
    projector.patches(image_size=24)
    projector.numbers(preproc_image_size=48, **{"projector.scale_factor": 2})
    projector.tensor("v.position_embd.weight", 36, WIDTH)
    projector.linear("mm.model.fc", model_width, 4 * WIDTH, bias=False)


def gemma3(projector, model_width):
    """The model reads its 16 rows without a causal mask."""
    projector.patches(image_size=64)
    projector.tensor("v.position_embd.weight", 256, WIDTH)
    projector.norm("mm.soft_emb_norm", WIDTH, bias=False)
    projector.tensor("mm.input_projection.weight", WIDTH, model_width)


def qwen2vl_merger(projector, model_width):
    """It takes any size, and its rows have coordinates in place of one position each."""
    projector.patches(image_size=32)
    projector.tensor("v.patch_embd.weight.1", WIDTH, 3, PATCH, PATCH)
    projector.linear("mm.0", 4 * WIDTH, 4 * WIDTH)
    projector.linear("mm.2", model_width, 4 * WIDTH)


def ultravox(projector, model_width):
    """Whisper's encoder, for half a minute at a time. No token follows its rows."""
    stack = 10
    projector.numbers(num_mel_bins=MEL_BINS, **{"projector.stack_factor": stack})
    for layer, inputs in [(1, MEL_BINS), (2, WIDTH)]:
        projector.tensor(f"a.conv1d.{layer}.weight", WIDTH, inputs, 3, dtype=np.float16)
        projector.tensor(f"a.conv1d.{layer}.bias", WIDTH, 1, scale=0.1)
    projector.tensor("a.position_embd.weight", 1500, WIDTH)
    projector.norm("mm.a.norm_pre", stack * WIDTH, bias=False)
    projector.linear("mm.a.mlp.1", 2 * WIDTH, stack * WIDTH, bias=False)
    projector.norm("mm.a.norm_mid", WIDTH, bias=False)
    projector.linear("mm.a.mlp.2", model_width, WIDTH, bias=False)


def write_projector(path, kind, model_width, seed=0):
    """`kind` is one of the four functions above."""
    sense = "audio" if kind is ultravox else "vision"
    projector = Projector(path, kind.__name__, sense, model_width, seed)
    kind(projector, model_width)
    projector.file.write_header_to_file()
    projector.file.write_kv_data_to_file()
    projector.file.write_tensors_to_file()
    projector.file.close()
    return path


def write_model(lockstep, source, path):
    """A tiny model as a GGUF file, with the tokens that libmtmd puts around idefics3's tiles."""
    folder = shutil.copytree(source, path.with_suffix(""))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    model = tokenizer["model"]
    for spelling in ["<global-img>", "<fake_token_around_image>", "\n\n"]:
        _, token = model["vocab"].popitem()
        model["merges"].pop()
        added = {"id": token, "content": spelling, "special": spelling.startswith("<")}
        tokenizer["added_tokens"].insert(3, tokenizer["added_tokens"][0] | added)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    lockstep("convert", folder, path, "--quant", "F32")
    return path
