"""What a request gives back. It is all plain data, which outlives the engine."""

from base64 import b64decode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from typing_extensions import TypeVar

from ._abi import Json
from ._error import Error

Parsed = TypeVar("Parsed", default=Any)

FinishReason = Literal["stop", "tool_calls", "length", "cancelled"]


def _hidden_states(raw: Json) -> NDArray[np.float32]:
    if "hidden_states" not in raw:
        raise Error("there are no hidden states; set return_hidden_states in the request")
    rows = [np.frombuffer(b64decode(row), np.float32) for row in raw["hidden_states"]]
    return np.stack(rows) if rows else np.empty((0, 0), np.float32)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    index: int  # into Result.tool_calls
    id: str  # in a call's first delta only, as is the name
    name: str
    arguments: str  # text to append


@dataclass(frozen=True, slots=True)
class Chunk:
    """What to append to one choice's answer. Nothing is ever taken back."""

    index: int
    content: str
    reasoning_content: str
    tool_calls: list[ToolCallDelta]
    tokens: list[int]
    finished: bool  # it is the last of its choice
    raw: Json = field(repr=False, compare=False)  # with any probabilities and progress

    @property
    def hidden_states(self) -> NDArray[np.float32]:
        """As Result.hidden_states, for this chunk's tokens."""
        return _hidden_states(self.raw)


@dataclass(frozen=True)
class Result(Generic[Parsed]):
    """One finished choice. Two are equal if they give the same answer, however fast."""

    content: str  # without reasoning or tool calls
    reasoning_content: str
    tool_calls: list[ToolCall]
    tokens: list[int] = field(repr=False)
    finish_reason: FinishReason
    seed: int
    raw: Json = field(repr=False, compare=False)  # what `lockstep run --json` prints
    _schema: Any = field(repr=False, compare=False)

    @property
    def message(self) -> Json:
        """The answer as an assistant's message, to append to the conversation."""
        return self.raw.get("message") or {"role": "assistant", "content": self.content}

    @property
    def timings(self) -> Json:
        return self.raw["timings"]

    @property
    def warnings(self) -> list[str]:
        """What the caller should know about the request, such as characters without a token."""
        return self.raw.get("warnings", [])

    @cached_property
    def hidden_states(self) -> NDArray[np.float32]:
        """[tokens, width]: the state that each token was picked from, if the request asked."""
        return _hidden_states(self.raw)

    @cached_property
    def parsed(self) -> Parsed:
        """The content as an instance of the request's `schema`, or without one as plain JSON."""
        if self.finish_reason != "stop":
            raise Error(f"there is no whole answer to parse: finish_reason is {self.finish_reason}")
        adapter: TypeAdapter[Parsed] = TypeAdapter(self._schema)
        return adapter.validate_json(self.content)


def read_chunk(raw: Json) -> Chunk:
    delta = raw.get("delta", {})
    calls = [
        ToolCallDelta(
            call["index"],
            call.get("id", ""),
            call["function"].get("name", ""),
            call["function"].get("arguments", ""),
        )
        for call in delta.get("tool_calls", ())
    ]
    return Chunk(
        index=raw["index"],
        content=delta.get("content") or "",
        reasoning_content=delta.get("reasoning_content") or "",
        tool_calls=calls,
        tokens=raw.get("tokens", []),
        finished=raw["type"] == "finished",
        raw=raw,
    )


def read_result(raw: Json, schema: type[Parsed] | None) -> Result[Parsed]:
    message = raw.get("message", {})
    calls = [
        ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls", ())
    ]
    cut_short: dict[str, FinishReason] = {"limit": "length", "none": "cancelled"}
    return Result(
        content=raw["content"],
        reasoning_content=message.get("reasoning_content", ""),
        tool_calls=calls,
        tokens=raw["tokens"],
        finish_reason=cut_short.get(raw["stop_type"], "tool_calls" if calls else "stop"),
        seed=raw["seed"],
        raw=raw,
        _schema=schema or Any,
    )
