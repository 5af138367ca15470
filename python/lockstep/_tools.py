"""Python functions as tools."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from ._abi import Json
from ._error import Error
from ._results import ToolCall

# A function with type hints and a docstring, or a tool in OpenAI's form.
Tool = Callable[..., Any] | Mapping[str, Any]


def _adapter(function: Any) -> TypeAdapter[Any]:
    """Its schema is that of the arguments, and validating them calls the function."""
    return TypeAdapter(function)


def describe_tool(tool: Tool) -> Mapping[str, Any]:
    if isinstance(tool, Mapping):
        return tool
    function = {
        "name": tool.__name__,
        "description": inspect.getdoc(tool) or "",
        "parameters": _adapter(tool).json_schema(),
    }
    return {"type": "function", "function": function}


def call_tool(call: ToolCall, tools: Iterable[Tool]) -> Json:
    """Runs the function that a call names, and gives the message that answers the call.

    Pydantic checks the arguments and converts them to the function's types. A value other than a
    string is sent as JSON. Whatever the function raises passes through.
    """
    for tool in tools:
        if isinstance(tool, Mapping) or tool.__name__ != call.name:
            continue
        if inspect.iscoroutinefunction(tool):
            raise TypeError(f"{call.name} is a coroutine function, which call_tool cannot await")
        value = _adapter(tool).validate_json(call.arguments)
        content = value if isinstance(value, str) else to_json(value).decode()
        return {"role": "tool", "tool_call_id": call.id, "name": call.name, "content": content}
    raise Error(f"none of the tools is a function named {call.name!r}", "not_found")
