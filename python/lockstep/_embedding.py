import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ._abi import (
    Handle,
    Json,
    Pointer,
    StrPath,
    Tokens,
    copy_floats,
    ffi,
    get_json,
    get_size,
    lib,
    to_json,
)
from ._arguments import given, many
from ._options import EmbedderOptions, Pooling
from ._tokenizer import Tokenizer
from ._waiting import OnProgress, run_interruptibly


@dataclass(frozen=True, slots=True)
class RankedDocument:
    index: int  # its place among the documents given
    score: float
    tokens: int
    truncated: bool
    warnings: list[str] = field(default_factory=list, hash=False)  # of the query too


@dataclass(frozen=True, slots=True)
class Embedding:
    values: NDArray[np.float32]  # [width], or [tokens, width] under the pooling "none"
    tokens: int
    truncated: bool
    warnings: list[str] = field(default_factory=list)


def _split_by_input(values: NDArray[np.float32], reports: list[Json]) -> list[NDArray[np.float32]]:
    return np.split(values, list(accumulate(report["rows"] for report in reports)))[:-1]


def _warn_caller(reports: list[Json]) -> None:
    """For the methods that return bare arrays, which have no place for warnings."""
    for index, report in enumerate(reports):
        for warning in report.get("warnings", ()):
            warnings.warn(f"input {index}: {warning}", stacklevel=3)


class Embedder:
    """A model loaded for embeddings, or with `pooling="rank"` for reranking.

    Any threads may share one. A result's bits depend on its own input alone.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        on_progress: OnProgress | None = None,
        **options: Unpack[EmbedderOptions],
    ) -> None:
        text = to_json(given(model=model, **options))
        self._handle = run_interruptibly(
            lambda progress: Handle(
                lib.lockstep_embedder_load(text, progress, ffi.NULL), lib.lockstep_embedder_free
            ),
            on_progress,
        )

    def embed(
        self,
        inputs: str | Iterable[str | Tokens],
        *,
        pooling: Pooling | None = None,
        normalize: int | None = None,
        dimensions: int | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> NDArray[np.float32]:
        """[inputs, width], or [width] for a single text. `normalize` is a p-norm; -1 is none.

        `prompt` goes before each text, in place of the model's default prompt. `prompt_name`
        chooses one of the model's own instead, such as "query".
        """
        if (pooling or self.info["pooling"]) == "none":
            raise ValueError("the pooling is none; call embed_tokens(), or choose a pooling")
        options = given(
            pooling=pooling,
            normalize=normalize,
            dimensions=dimensions,
            prompt=prompt,
            prompt_name=prompt_name,
            truncate=truncate,
        )
        items: list[str | Tokens] = [inputs] if isinstance(inputs, str) else list(inputs)
        values, reports = self._embed(items, options, on_progress)
        _warn_caller(reports)
        return values.reshape(-1) if isinstance(inputs, str) else values

    def embed_each(
        self,
        inputs: Iterable[str | Tokens],
        *,
        pooling: Pooling | None = None,
        normalize: int | None = None,
        dimensions: int | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> list[Embedding]:
        """As embed(), with each input's token count, truncation and warnings."""
        options = given(
            pooling=pooling,
            normalize=normalize,
            dimensions=dimensions,
            prompt=prompt,
            prompt_name=prompt_name,
            truncate=truncate,
        )
        values, reports = self._embed(list(many(inputs, "inputs")), options, on_progress)
        is_pooled = (pooling or self.info["pooling"]) != "none"
        return [
            Embedding(
                rows[0] if is_pooled else rows,
                report["tokens"],
                report["truncated"],
                report.get("warnings", []),
            )
            for rows, report in zip(_split_by_input(values, reports), reports, strict=True)
        ]

    def embed_tokens(
        self,
        inputs: Iterable[str | Tokens],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> list[NDArray[np.float32]]:
        """[tokens, width] for each input, neither pooled nor normalised."""
        options = given(pooling="none", prompt=prompt, prompt_name=prompt_name, truncate=truncate)
        values, reports = self._embed(list(many(inputs, "inputs")), options, on_progress)
        _warn_caller(reports)
        return _split_by_input(values, reports)

    def _embed(
        self, inputs: list[str | Tokens], options: Json, on_progress: OnProgress | None
    ) -> tuple[NDArray[np.float32], list[Json]]:
        if not inputs:
            return np.empty((0, options.get("dimensions") or self.info["width"]), np.float32), []
        request = to_json({"input": inputs, **options})

        def call(progress: Pointer) -> tuple[NDArray[np.float32], list[Json]]:
            values, rows, width = ffi.new("float**"), ffi.new("size_t*"), ffi.new("size_t*")
            arguments = self._handle.pointer, request, progress, ffi.NULL, values, rows, width
            try:
                reports = get_json(lib.lockstep_embedder_embed, *arguments)
                return copy_floats(values[0], rows[0] * width[0]).reshape(-1, width[0]), reports
            finally:
                lib.lockstep_free(values[0])

        return run_interruptibly(call, on_progress)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        instruction: str | None = None,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> list[RankedDocument]:
        """Every document, the best first."""
        texts = list(many(documents, "documents"))
        request = to_json(
            given(query=query, documents=texts, instruction=instruction, truncate=truncate)
        )
        ranked = run_interruptibly(
            lambda progress: get_json(
                lib.lockstep_embedder_rerank, self._handle.pointer, request, progress, ffi.NULL
            ),
            on_progress,
        )
        return [
            RankedDocument(
                r["index"], r["score"], r["tokens"], r["truncated"], r.get("warnings", [])
            )
            for r in ranked
        ]

    @cached_property
    def info(self) -> Json:
        """The model's facts, with its `width`, `pooling` and `context_length`."""
        return get_json(lib.lockstep_embedder_info, self._handle.pointer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(lib.lockstep_embedder_tokenizer(self._handle.pointer))

    def release_memory(self) -> int:
        """As `Engine.release_memory()`."""
        return get_size(lib.lockstep_embedder_release_memory, self._handle.pointer)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
