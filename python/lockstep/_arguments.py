"""Turns keyword arguments into the fields of the library's JSON."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from ._abi import Json

T = TypeVar("T")

# In OpenAI's form: {"role": "user", "content": "Hello"}.
Message = Mapping[str, Any]


def given(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def request_fields(params: Mapping[str, Any], kind: type) -> Json:
    """The library only logs an unknown field, as a server must. In Python it is a mistake."""
    known = kind.__annotations__
    for name in params.keys() - known.keys():
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise TypeError(f"there is no parameter {name!r}{hint}")
    return {
        name.replace("speculative_", "speculative."): value
        for name, value in given(**params).items()
    }


def many(items: Iterable[T], name: str) -> Iterable[T]:
    """A string would pass for a list of its characters."""
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} is a single string; expected a list")
    return items
