from ._abi import (
    Handle,
    Pointer,
    StrPath,
    Tokens,
    check,
    ffi,
    get_json,
    get_tokens,
    lib,
    take_bytes,
    to_c_string,
    to_c_tokens,
)
from ._waiting import OnProgress, run_interruptibly


class Tokenizer:
    """Text to tokens and back. Get one from a loaded model, or with load()."""

    def __init__(self, pointer: Pointer) -> None:
        self._handle = Handle(pointer, lib.lockstep_tokenizer_free)
        info = get_json(lib.lockstep_tokenizer_info, pointer)
        self._size: int = info["size"]
        self.bos: int | None = info["bos"]
        self.eos: int | None = info["eos"]
        self.end_tokens: frozenset[int] = frozenset(info["end_tokens"])
        self.control_tokens: frozenset[int] = frozenset(info["control_tokens"])

    @classmethod
    def load(cls, model: StrPath, *, on_progress: OnProgress | None = None) -> "Tokenizer":
        """Reads no weights, so the model may be of any architecture, or only a vocabulary."""
        name = to_c_string(model)
        return run_interruptibly(
            lambda progress: cls(lib.lockstep_tokenizer_load(name, progress, ffi.NULL)), on_progress
        )

    def __len__(self) -> int:
        return self._size

    def encode(
        self, text: str, *, add_special: bool = True, parse_special: bool = True
    ) -> list[int]:
        """`add_special` adds BOS and the like, if the model asks for them. With `parse_special`,
        text that spells a control token becomes that token."""
        data = text.encode()
        flags = add_special * lib.LOCKSTEP_ADD_SPECIAL | parse_special * lib.LOCKSTEP_PARSE_SPECIAL
        return get_tokens(
            lib.lockstep_tokenizer_encode, self._handle.pointer, data, len(data), flags
        )

    def decode(self, tokens: Tokens, *, render_special: bool = True) -> str:
        out, size = ffi.new("char**"), ffi.new("size_t*")
        flags = render_special * lib.LOCKSTEP_RENDER_SPECIAL
        pointer = self._handle.pointer
        check(lib.lockstep_tokenizer_decode(pointer, *to_c_tokens(tokens), flags, out, size))
        return take_bytes(out, size[0]).decode()

    def piece(self, token: int) -> bytes:
        """The bytes that a token adds in the middle of a text, which may be part of a character."""
        pointer, size = self._handle.pointer, ffi.new("size_t*")
        lib.lockstep_tokenizer_piece(pointer, token, ffi.NULL, 0, size)
        buffer = ffi.new("char[]", size[0] + 1)
        check(lib.lockstep_tokenizer_piece(pointer, token, buffer, size[0], size))
        return ffi.unpack(buffer, size[0])
