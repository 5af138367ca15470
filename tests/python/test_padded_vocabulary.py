"""A GGUF file may list fewer tokens than its embedding has rows, as a folder's tokenizer may."""

import gguf
import pytest
from gguf_edit import rewrite_gguf

import lockstep as ls

PADDING = 279  # The model has 280 rows of logits, and its tokenizer 279 tokens.


@pytest.fixture(scope="module")
def unlisted(lockstep, tiny, tmp_path_factory):
    """`convert` lists the padding as a token, and this file does not."""
    folder = tmp_path_factory.mktemp("padded")
    lockstep("convert", tiny, folder / "listed.gguf")
    fields = gguf.GGUFReader(folder / "listed.gguf").fields
    lists = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
    keys = {key: fields[key].contents()[:PADDING] for key in lists}
    return rewrite_gguf(folder / "listed.gguf", folder / "unlisted.gguf", keys)


def test_a_server_accepts_back_the_padding_that_it_generated(serve, unlisted):
    server = serve("-m", unlisted, "-c", 256, "-t", 1)
    forced = {"n_predict": 1, "logit_bias": [[PADDING, 100]], "return_tokens": True}
    assert server.post("/completion", prompt=[40], **forced)["tokens"] == [PADDING]
    text = server.post("/detokenize", tokens=[40, 41])["content"]
    assert server.post("/detokenize", tokens=[40, PADDING, 41])["content"] == text
    with pytest.raises(AssertionError, match="token 280 is outside the vocabulary of 280"):
        server.post("/detokenize", tokens=[PADDING + 1])


def test_a_tokenizer_that_is_loaded_alone_knows_the_padding(tiny, unlisted):
    for tokenizer in map(ls.Tokenizer.load, (tiny, unlisted)):
        assert (len(tokenizer), tokenizer.piece(PADDING)) == (PADDING, b"")
        with pytest.raises(ls.Error, match="token 280 is outside the vocabulary of 280"):
            tokenizer.piece(PADDING + 1)
