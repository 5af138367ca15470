"""Streams an answer, fills a Pydantic model and lets the model call a function.

python examples/hello.py [MODEL]
"""

import sys
from typing import Literal

from pydantic import BaseModel, Field

import lockstep


class City(BaseModel):
    name: str = Field(max_length=40)
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


def temperature(city: Literal["Paris", "Oslo"]) -> str:
    """The temperature in a city now."""
    return {"Paris": "18 °C", "Oslo": "7 °C"}[city]


def main() -> None:
    engine = lockstep.Engine(*sys.argv[1:2], defaults={"temperature": 0, "max_tokens": 100})

    for chunk in engine.chat("What is the capital of France?"):
        print(chunk.content, end="", flush=True)
    print()

    city = engine.chat("Describe the capital of France in JSON.", schema=City).result().parsed
    print(repr(city))

    question = "How warm is it in Oslo?"
    answer = engine.chat(
        question, tools=[temperature], tool_choice="required", parallel_tool_calls=False
    ).result()
    for call in answer.tool_calls:
        print(call.name, call.arguments, "->", lockstep.call_tool(call, [temperature])["content"])


if __name__ == "__main__":
    main()
