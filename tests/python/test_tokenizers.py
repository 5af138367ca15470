"""Token ids against the `tokenizers` package, on generated Unicode text."""

import json
import random
import unicodedata

import pytest
from tokenizers import Tokenizer

FAMILIES = ["gpt2", "llama3", "qwen2", "unusual", "llama2", "mistral", "bert", "xlmr"]
FRAGMENTS = [
    *["the", "The", "KETTLE", "kelp", "'s", "'LL", "n't", "7", "1234567", "...", "?!", "$", "_"],
    *[" ", " ", "   ", "\t", "\n", "\r\n", "\n\n", "\x0b", "\x1c", "\x85", "\xa0", "\u3000"],
    *["e\u0301", "\u0323\u0307", "\ufb01", "\u0130", "\u03a3", "\u1100\u1161", "\u200d", "▁"],
    *["<s>", "</s>", "<|end|>", "<|im_end|>", "<think>", "<mask>", "<tool>", "[SEP]", "<|"],
]
# Latin, marks, Greek to Arabic, Indic, symbols, kana, Han, Hangul, forms, emoji, and everything.
BLOCKS = [
    *[(0, 0x250), (0x300, 0x370), (0x370, 0x700), (0x900, 0xE80), (0x2000, 0x2800)],
    *[(0x3000, 0x3100), (0x4E00, 0xA000), (0xAC00, 0xD7A4), (0xFB00, 0x10000)],
    *[(0x1F300, 0x1FA00), (0, 0x20000)],
]


def random_part(rng):
    if rng.random() < 0.6:
        return rng.choice(FRAGMENTS)
    block = rng.choice(BLOCKS)
    characters = [chr(rng.randrange(*block)) for _ in range(rng.randint(1, 4))]
    return "".join(c for c in characters if unicodedata.category(c) != "Cs")


def random_texts(count):
    rng = random.Random(count)
    return ["".join(random_part(rng) for _ in range(rng.randint(1, 12))) for _ in range(count)]


def without_recent_characters(text):
    """The reference's normal forms and punctuation lists come from an older Unicode than ours."""
    return "".join(c for c in text if unicodedata.ucd_3_2_0.category(c) != "Cn")


def assert_agrees(lockstep, model, folder):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    texts = random_texts(1000)
    if folder.name in ("unusual", "bert"):
        texts = [without_recent_characters(text) for text in texts]
    rows = lockstep.jsonl("tokenize", "-m", model, rows=[{"text": text} for text in texts])
    for text, row in zip(texts, rows, strict=True):
        assert row["ids"] == reference.encode(text).ids, ascii(text)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees(lockstep, fixtures, family):
    folder = fixtures / "tokenizers" / family
    assert_agrees(lockstep, folder, folder)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_agrees_on_texts_that_are_one_word(lockstep, fixtures, tmp_path, byte_fallback):
    settings = json.loads((fixtures / "tokenizers/xlmr/tokenizer.json").read_text())
    pieces = [["▁the▁the", -4], ["▁▁", -3], *([f"<0x{byte:02X}>", -9] for byte in range(0xF0))]
    settings["model"]["vocab"] += pieces
    settings["model"]["byte_fallback"] = byte_fallback
    settings["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "split": False}
    settings["added_tokens"] = [token for token in settings["added_tokens"] if token["special"]]
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))
    assert_agrees(lockstep, tmp_path, tmp_path)


def test_a_real_unigram_tokenizer_agrees(lockstep, real_model):
    folder = real_model("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    assert_agrees(lockstep, folder, folder)


def test_a_real_tokenizer_agrees(lockstep, small_model):
    assert_agrees(lockstep, small_model, small_model)


def test_a_converted_tokenizer_agrees(lockstep, small_gguf, small_model):
    assert_agrees(lockstep, small_gguf, small_model)
