"""Turns the collected shards into batches of the drafter's rows.

Row r of a text pairs token r + 1 with the target's states at token r. It is to predict the
target's final state at token r + 1, and so token r + 2.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._folder import DataSettings, WorkFolder
from ._states import read_states, record_type
from ._target import Target

# The texts are short. To prepare the drafter for long ones, some have a gap in their positions.
_GAP_SHARE = 0.25
_LONGEST_GAP = 8192
# Prompts take memory too, and a batch of very short answers would have thousands of them.
_MOST_TOKENS_PER_ANSWER_ROW = 16


@dataclass(frozen=True, eq=False)
class Text:
    tokens: NDArray[np.int32]
    prompt_length: int
    is_greedy: bool
    path: Path  # of its states
    first_record: int

    @property
    def answer_rows(self) -> int:
        """Those at which a draft can start. The answer's first token comes with the prompt."""
        return len(self.tokens) - self.prompt_length - 1


@dataclass(frozen=True)
class Batch:
    texts: Sequence[Text]
    lengths: list[int]  # each text's rows
    # For every row:
    taps: Tensor  # [rows, 3 * width]
    embeddings: Tensor  # [rows, width]
    positions: Tensor
    # For the rows of the answers:
    rows: Tensor  # the index of each among all rows
    rows_left: Tensor  # how many of its text come after it
    finals: Tensor  # [answer rows, width]
    next_tokens: Tensor


def read_texts(folder: WorkFolder, shards: Iterable[int]) -> list[Text]:
    texts = []
    for shard in shards:
        first = 0
        for sample in folder.read_answers(shard)[0]:
            tokens, path = np.array(sample.tokens, np.int32), folder.states_path(shard)
            texts.append(Text(tokens, sample.prompt_length, sample.is_greedy, path, first))
            first += len(tokens) - 1
    return [text for text in texts if text.answer_rows > 0]


def group(texts: Iterable[Text], rows: int) -> list[list[Text]]:
    """Cuts a list into groups that each have about this many rows of answers."""
    groups: list[list[Text]] = []
    room = token_room = 0
    for text in texts:
        if room < text.answer_rows / 2 or token_room < len(text.tokens):
            groups.append([])
            room, token_room = rows, rows * _MOST_TOKENS_PER_ANSWER_ROW
        token_room -= len(text.tokens)
        groups[-1].append(text)
        room -= text.answer_rows
    return groups


class Loader:
    def __init__(self, settings: DataSettings, target: Target, device: torch.device) -> None:
        self._record = record_type(settings)
        self._target = target
        self._device = device

    def load(self, texts: Sequence[Text], gaps: random.Random | None = None) -> Batch:
        fields: list[list[NDArray[Any]]] = [[] for _ in range(7)]
        taps, embeddings, positions, rows, rows_left, finals, next_tokens = fields
        first_row = 0
        for text in texts:
            length, start = len(text.tokens) - 2, text.prompt_length - 1
            states = read_states(text.path, self._record, text.first_record, length + 1)
            taps.append(states[:-1, :-1].reshape(length, -1))
            embeddings.append(self._target.embedding[text.tokens[1:-1]])
            positions.append(np.arange(length))
            if gaps is not None and gaps.random() < _GAP_SHARE:
                gap = int(_LONGEST_GAP ** gaps.uniform(0.5, 1))
                positions[-1][gaps.randint(0, start) :] += gap
            rows.append(first_row + np.arange(start, length))
            rows_left.append(np.arange(length - start - 1, -1, -1))
            finals.append(states[start + 1 :, -1])
            next_tokens.append(text.tokens[start + 2 :].astype(np.int64))
            first_row += length
        tensors = [torch.from_numpy(np.concatenate(parts)).to(self._device) for parts in fields]
        return Batch(texts, [len(part) for part in positions], *tensors)


def commonest_tokens(texts: Sequence[Text], vocabulary_size: int, count: int) -> NDArray[np.int64]:
    """In order of id. A small sample misses many common words, but a tokenizer gives those low
    ids, so the id stands in for the counts that a larger sample would have."""
    answers = np.concatenate([text.tokens[text.prompt_length :] for text in texts])
    prompts = np.concatenate([text.tokens[: text.prompt_length] for text in texts])
    scores = np.bincount(answers, minlength=vocabulary_size).astype(np.float64)
    scores += 0.3 * np.bincount(prompts, minlength=vocabulary_size)
    scores += 20_000 / (np.arange(vocabulary_size) + 1000)
    return np.sort(np.argsort(-scores, kind="stable")[:count])
