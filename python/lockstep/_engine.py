from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from threading import Lock
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ._abi import (
    Handle,
    Json,
    StrPath,
    Tokens,
    check,
    ffi,
    get_json,
    get_size,
    get_tokens,
    lib,
    to_c_string,
    to_c_tokens,
    to_json,
)
from ._arguments import Message, given, many, request_fields
from ._branches import Branches
from ._constraint import Constraint, add_constraint
from ._generation import Batch, Generation
from ._media import Media, to_base64
from ._options import ChatParams, EngineOptions, Params
from ._results import Parsed, Result, read_result
from ._schemas import output_schema
from ._tokenizer import Tokenizer
from ._tools import Tool, describe_tool
from ._waiting import OnProgress, run_interruptibly

Conversation = str | Sequence[Message]


def _messages(messages: Conversation) -> Sequence[Message]:
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _fields(
    params: Mapping[str, Any], kind: type, schema: type | None, tools: Iterable[Tool] = ()
) -> Json:
    fields = request_fields(params, kind)
    if schema is not None:
        if "json_schema" in fields:
            raise TypeError("give schema or json_schema, not both")
        if isinstance(schema, Mapping):
            raise TypeError("schema takes a type; give a JSON Schema as json_schema")
        fields["json_schema"] = output_schema(schema)
    if described := [describe_tool(tool) for tool in tools]:
        fields["tools"] = described
    return fields


class Engine:
    """A loaded model. Any threads and tasks may share one: their requests run in the same steps
    and share one prefix cache, and none changes another's tokens."""

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        on_progress: OnProgress | None = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        """`model` is a GGUF file, a Hugging Face folder, or `owner/name[:quant]` to download."""
        fields = given(model=model, **options)
        if "defaults" in fields:
            fields["defaults"] = request_fields(fields["defaults"], Params)
        text = to_json(fields)
        self._handle = run_interruptibly(
            lambda progress: Handle(
                lib.lockstep_engine_load(text, progress, ffi.NULL), lib.lockstep_engine_free
            ),
            on_progress,
        )
        self._generations: WeakSet[Generation[Any]] = WeakSet()
        self._generations_lock = Lock()

    def chat(
        self,
        messages: Conversation,
        *,
        schema: type[Parsed] | None = None,
        tools: Iterable[Tool] = (),
        **params: Unpack[ChatParams],
    ) -> Generation[Parsed]:
        """Starts the answer to messages in OpenAI's form, or to a user's one message.

        `schema` is a Pydantic model, or any type that Pydantic knows, for Result.parsed.
        Whatever is wrong with the request is raised here.
        """
        fields = _fields(params, ChatParams, schema, tools)
        return self._start({"messages": _messages(messages), **fields}, schema)

    def generate(
        self,
        prompt: str | Tokens,
        *,
        media: Iterable[Media] = (),
        schema: type[Parsed] | None = None,
        **params: Unpack[Params],
    ) -> Generation[Parsed]:
        """Starts the continuation of a text, or of tokens, with no chat template.

        Each `<__media__>` in a text takes the next of `media`, which are paths or files' bytes.
        """
        items = [to_base64(file) for file in many(media, "media")]
        whole = {"prompt_string": prompt, "multimodal_data": items} if items else prompt
        return self._start({"prompt": whole, **_fields(params, Params, schema)}, schema)

    def chat_batch(
        self,
        conversations: Iterable[Conversation],
        *,
        schema: type[Parsed] | None = None,
        tools: Iterable[Tool] = (),
        **params: Unpack[ChatParams],
    ) -> Batch[Parsed]:
        fields = _fields(params, ChatParams, schema, tools)
        return Batch(
            self._start({"messages": _messages(messages), **fields}, schema)
            for messages in many(conversations, "conversations")
        )

    def generate_batch(
        self,
        prompts: Iterable[str | Tokens],
        *,
        schema: type[Parsed] | None = None,
        **params: Unpack[Params],
    ) -> Batch[Parsed]:
        fields = _fields(params, Params, schema)
        return Batch(
            self._start({"prompt": prompt, **fields}, schema) for prompt in many(prompts, "prompts")
        )

    def _start(self, request: Json, schema: type[Parsed] | None) -> Generation[Parsed]:
        text = to_json({**request, "return_tokens": True})
        generation = Generation(lib.lockstep_generation_start(self._handle.pointer, text), schema)
        with self._generations_lock:
            self._generations.add(generation)
        return generation

    def apply_template(
        self, messages: Conversation, *, tools: Iterable[Tool] = (), **params: Unpack[ChatParams]
    ) -> list[int]:
        """The tokens of the prompt that chat() would run."""
        request = {"messages": _messages(messages), **_fields(params, ChatParams, None, tools)}
        return get_json(lib.lockstep_engine_pin, self._handle.pointer, to_json(request))["tokens"]

    def verify(self, result: Result[Any] | Mapping[str, Any]) -> bool:
        """Whether this model gives all that a result says, or that `run --json` printed."""
        if isinstance(result, Result) and result != read_result(result.raw, None):
            return False
        text = to_json(result.raw if isinstance(result, Result) else result)
        return get_json(lib.lockstep_engine_verify, self._handle.pointer, text)["match"]

    def logits(self, prompt: str | Tokens) -> NDArray[np.float32]:
        """[vocabulary]: the logits of the token after a prompt."""
        with self.branches() as branches:
            branch = branches.create()
            branch.decode(self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt)
            return branch.logits()

    def hidden_states(self, prompt: str | Tokens, layers: Sequence[int]) -> NDArray[np.float32]:
        """[tokens, layers, width]: a prompt's hidden states, as Branch.decode_states() has them."""
        with self.branches() as branches:
            tokens = self.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
            return branches.create().decode_states(tokens, layers)

    def branches(self) -> Branches:
        """A new set of sequences, for writing your own search."""
        return Branches(lib.lockstep_branches_create(self._handle.pointer))

    def add_constraint(self, name: str, factory: Callable[[str], Constraint]) -> None:
        """From now on, a request with `grammar="%name TEXT"` is constrained by factory(TEXT)."""
        add_constraint(self._handle.pointer, name, factory)

    def save_session(self, path: StrPath, tokens: Tokens) -> None:
        """Writes tokens, and the state that the prefix cache holds for them."""
        arguments = self._handle.pointer, to_c_string(path), *to_c_tokens(tokens)
        check(lib.lockstep_engine_save_session(*arguments))

    def load_session(self, path: StrPath) -> list[int]:
        """Puts a session's state in the prefix cache, and gives its tokens."""
        return get_tokens(lib.lockstep_engine_load_session, self._handle.pointer, to_c_string(path))

    def clear_cache(self) -> None:
        check(lib.lockstep_engine_clear_cache(self._handle.pointer))

    def release_memory(self) -> int:
        """Gives the system back all that can be computed again, and returns about the bytes.
        Running requests go on, with the same tokens."""
        return get_size(lib.lockstep_engine_release_memory, self._handle.pointer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(lib.lockstep_engine_tokenizer(self._handle.pointer))

    @cached_property
    def info(self) -> Json:
        """What `lockstep info --json` prints, with the `options` in force."""
        return get_json(lib.lockstep_engine_info, self._handle.pointer)

    def status(self) -> Json:
        """What is running, and counters since the load."""
        return get_json(lib.lockstep_engine_status, self._handle.pointer)

    def close(self) -> None:
        """Cancels the requests. The memory is freed once no Generation or Branches is left."""
        self._handle.close()
        with self._generations_lock:
            generations = list(self._generations)
        for generation in generations:
            generation.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
