"""Logits, and a tree of sequences for writing your own search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self, Unpack

from ._abi import Handle, Pointer, Tokens, check, copy_floats, ffi, lib, to_c_tokens, to_json
from ._arguments import request_fields
from ._error import Error
from ._options import Params

Distribution = Literal["model", "before_stages", "after_stages"]

_DISTRIBUTIONS = {
    "model": lib.LOCKSTEP_MODEL,
    "before_stages": lib.LOCKSTEP_BEFORE_STAGES,
    "after_stages": lib.LOCKSTEP_AFTER_STAGES,
}


def _number_of(distribution: Distribution) -> int:
    if distribution not in _DISTRIBUTIONS:
        raise Error(f"the distribution is {distribution!r}; expected one of {[*_DISTRIBUTIONS]}")
    return _DISTRIBUTIONS[distribution]


class Candidate(NamedTuple):
    token: int
    logit: float
    probability: float


class Branches:
    """Token sequences that share the memory of their common prefixes. See Engine.branches()."""

    def __init__(self, pointer: Pointer) -> None:
        self._handle = Handle(pointer, lib.lockstep_branches_free)
        self._lock = Lock()  # so that no thread changes a branch while a view of it is copied

    def create(self, lora: Sequence[Mapping[str, Any]] = ()) -> "Branch":
        """An empty root. It and its forks have these adapters, or else the default ones."""
        create = lib.lockstep_branch_create_with_lora
        return Branch(self, self._get("lockstep_branch*", create, to_json(lora)))

    def decode(self, runs: Mapping["Branch", Tokens]) -> None:
        """Appends tokens to several branches, in as few passes as they fit in."""
        if any(branch._set is not self for branch in runs):
            raise Error("a branch belongs to another set")
        tokens, _ = to_c_tokens([token for run in runs.values() for token in run])
        ids, lengths = [branch._id for branch in runs], [len(run) for run in runs.values()]
        self._call(lib.lockstep_branches_decode, ids, lengths, len(runs), tokens)

    def close(self) -> None:
        with self._lock:
            self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, function: Any, *arguments: object) -> None:
        with self._lock:
            check(function(self._handle.pointer, *arguments))

    def _get(self, out_type: str, function: Any, *arguments: object) -> Any:
        out = ffi.new(out_type)
        self._call(function, *arguments, out)
        return out[0]

    def _copy(self, copy: Any, out_type: str, function: Any, branch: int) -> Any:
        view, count = ffi.new(out_type), ffi.new("size_t*")
        with self._lock:
            check(function(self._handle.pointer, branch, view, count))
            return copy(view[0], count[0]) if count[0] else []


@dataclass(frozen=True, repr=False)
class Branch:
    """One sequence, which lasts until it is pruned or its set is closed."""

    _set: Branches
    _id: int

    def decode(self, tokens: Tokens) -> None:
        """Appends tokens. An empty branch starts from the prefix cache."""
        self._set._call(lib.lockstep_branch_decode, self._id, *to_c_tokens(tokens))

    def decode_states(self, tokens: Tokens, layers: Sequence[int]) -> NDArray[np.float32]:
        """Appends tokens, and gives their hidden states as [tokens, layers, width].

        Layer `i` means what that layer reads, and the model's number of layers means the state
        after the final norm. The branch is left without logits.
        """
        states, size = ffi.new("float**"), ffi.new("size_t*")
        arguments = self._id, *to_c_tokens(tokens), list(layers), len(layers), states, size
        self._set._call(lib.lockstep_branch_decode_states, *arguments)
        try:
            return copy_floats(states[0], size[0]).reshape(len(tokens), len(layers), -1)
        finally:
            lib.lockstep_free(states[0])

    def logits(self) -> NDArray[np.float32]:
        """[vocabulary]: a copy of the logits after the last token."""
        return self._set._copy(copy_floats, "const float**", lib.lockstep_branch_logits, self._id)

    def hidden_state(self) -> NDArray[np.float32]:
        """[width]: a copy of the last token's state after the final norm."""
        function = lib.lockstep_branch_hidden_state
        return self._set._copy(copy_floats, "const float**", function, self._id)

    def candidates(
        self, distribution: Distribution = "model", count: int | None = None
    ) -> list[Candidate]:
        """The `count` most likely next tokens, or all. Only "model" needs no sampler."""
        if count is not None and count < 0:
            raise Error(f"count is {count}; expected at least 0")
        size = len(self.logits())
        room = ffi.new("lockstep_candidate[]", size if count is None else min(count, size))
        arguments = self._id, _number_of(distribution), room, len(room)
        found = self._set._get("size_t*", lib.lockstep_branch_candidates, *arguments)
        return [Candidate(one.token, one.logit, one.probability) for one in room[0:found]]

    def entropy(self, distribution: Distribution = "model") -> float:
        """Of the next token, in nats."""
        number = _number_of(distribution)
        return self._set._get("double*", lib.lockstep_branch_entropy, self._id, number)

    def perplexity(self, start: int | None = None) -> float:
        """The model's, on the tokens from index `start` on. By default, those are the tokens after
        the sampler's prompt, or else all but the first."""
        if start is not None and start < 0:
            raise Error(f"start is {start}; expected the index of a token, from 1")
        index = -1 if start is None else start
        return self._set._get("double*", lib.lockstep_branch_perplexity, self._id, index)

    def logprob(self, token: int) -> float:
        return self._set._get("float*", lib.lockstep_branch_logprob, self._id, token)

    def tokens(self) -> list[int]:
        function = lib.lockstep_branch_tokens
        return self._set._copy(ffi.unpack, "const lockstep_token**", function, self._id)

    def fork(self, choice: int | None = None) -> "Branch":
        """The child's sampler has the noise of `choice`, or else repeats its parent's tokens."""
        arguments = self._id, -1 if choice is None else choice
        child = self._set._get("lockstep_branch*", lib.lockstep_branch_fork, *arguments)
        return Branch(self._set, child)

    def rewind(self, length: int) -> None:
        """Goes back to the first `length` tokens, with their logits and sampler state."""
        self._set._call(lib.lockstep_branch_rewind, self._id, length)

    def start_sampling(self, **params: Unpack[Params]) -> int:
        """Makes the tokens so far the prompt of a sampler, and gives its seed."""
        fields = to_json(request_fields(params, Params))
        return self._set._get("int64_t*", lib.lockstep_branch_start_sampling, self._id, fields)

    def sample(self) -> int:
        """The token that a request would generate next. Decode it to go on."""
        return self._set._get("lockstep_token*", lib.lockstep_branch_sample, self._id)

    def check_draft(self, draft: Tokens) -> int:
        """Appends as much of the draft as sample() would have picked, and gives that length."""
        function = lib.lockstep_branch_check_draft
        return self._set._get("size_t*", function, self._id, *to_c_tokens(draft))

    def prune(self) -> None:
        """Frees this branch and all that were forked from it."""
        self._set._call(lib.lockstep_branch_prune_subtree, self._id)

    def retain(self) -> None:
        """Frees every other branch of the set."""
        self._set._call(lib.lockstep_branch_retain, self._id)
