"""Local language models on the CPU, with the same tokens for the same request and seed.

>>> engine = lockstep.Engine()
>>> for chunk in engine.chat("Write a haiku", seed=7):
...     print(chunk.content, end="")
"""

from ._abi import selftest
from ._abi import version as _version
from ._arguments import Message
from ._branches import Branch, Branches, Candidate
from ._constraint import Constraint
from ._embedding import Embedder, Embedding, RankedDocument
from ._engine import Engine
from ._error import Error
from ._generation import Batch, Generation
from ._media import audio, image
from ._options import ChatParams, EmbedderOptions, EngineOptions, Params
from ._results import Chunk, Result, ToolCall, ToolCallDelta
from ._tokenizer import Tokenizer
from ._tools import Tool, call_tool
from ._waiting import Progress

__version__ = _version()

__all__ = [
    "Batch",
    "Branch",
    "Branches",
    "Candidate",
    "ChatParams",
    "Chunk",
    "Constraint",
    "Embedder",
    "EmbedderOptions",
    "Embedding",
    "Engine",
    "EngineOptions",
    "Error",
    "Generation",
    "Message",
    "Params",
    "Progress",
    "RankedDocument",
    "Result",
    "Tokenizer",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "audio",
    "call_tool",
    "image",
    "selftest",
]
