from typing import Literal

ErrorKind = Literal[
    "invalid_argument",
    "invalid_file",
    "unsupported",
    "not_found",
    "limit_exceeded",
    "out_of_memory",
    "io",
    "cancelled",
    "internal",
]


class Error(Exception):
    """Whatever the library refuses or fails to do. The engine goes on working after it."""

    def __init__(self, message: str, kind: ErrorKind = "invalid_argument") -> None:
        super().__init__(message)
        self.kind = kind
