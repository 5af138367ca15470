from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ._abi import Handle, Json, Pointer, StrPath, Tokens, copy_floats, ffi, get_json, lib, to_json
from ._options import EmbedderOptions, Pooling, given, many
from ._tokenizer import Tokenizer
from ._waiting import OnProgress, run_interruptibly


@dataclass(frozen=True, slots=True)
class RankedDocument:
    index: int  # its place among the documents given
    score: float
    tokens: int
    truncated: bool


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
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> NDArray[np.float32]:
        """[inputs, width], or [width] for a single text. `normalize` is a p-norm; -1 is none."""
        if (pooling or self.info["pooling"]) == "none":
            raise ValueError("the pooling is none; call embed_tokens(), or choose a pooling")
        options = given(
            pooling=pooling, normalize=normalize, dimensions=dimensions, truncate=truncate
        )
        if isinstance(inputs, str):
            return self._embed([inputs], options, on_progress)[0][0]
        return self._embed(list(inputs), options, on_progress)[0]

    def embed_tokens(
        self,
        inputs: Iterable[str | Tokens],
        *,
        truncate: bool = False,
        on_progress: OnProgress | None = None,
    ) -> list[NDArray[np.float32]]:
        """[tokens, width] for each input, neither pooled nor normalised."""
        options = {"pooling": "none", "truncate": truncate}
        values, reports = self._embed(list(many(inputs, "inputs")), options, on_progress)
        return np.split(values, list(accumulate(report["rows"] for report in reports)))[:-1]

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
        return [RankedDocument(r["index"], r["score"], r["tokens"], r["truncated"]) for r in ranked]

    @cached_property
    def info(self) -> Json:
        """The model's facts, with its `width`, `pooling` and `context_length`."""
        return get_json(lib.lockstep_embedder_info, self._handle.pointer)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(lib.lockstep_embedder_tokenizer(self._handle.pointer))

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
