"""What the drafter learns from: the target's distribution, and its final state."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ._dataset import Batch, Text
from ._network import Network
from ._recipe import Recipe
from ._target import Target

_LABELS = 12  # of the target's most likely tokens
_LEAST_CHANCE = 0.004  # Less likely labels would bring most of the vocabulary into each step.
_NEGATIVES = 768
_ROWS_AT_ONCE = 4096


class Head:
    """The target's own head, for some of its tokens. The drafter uses it as it is, since a small
    sample could not teach a better one."""

    def __init__(
        self, target: Target, tokens: NDArray[np.int64], network: Network, mean_final: Tensor
    ) -> None:
        device = mean_final.device
        self.tokens = torch.from_numpy(tokens).to(device)
        self._soft_cap = target.soft_cap

        def pieces() -> Iterator[Tensor]:
            """A large model's whole head would take many gigabytes in 32 bits."""
            for start in range(0, len(tokens), _ROWS_AT_ONCE):
                rows = target.head[tokens[start : start + _ROWS_AT_ONCE]]
                yield torch.from_numpy(rows).to(device).float() * target.logit_scale

        # A row that is taken from all rows changes no probability. This one keeps the logits that
        # matter near 0, where few bits hold them best.
        usual = torch.softmax(torch.cat([piece @ mean_final for piece in pieces()]), 0)
        pairs = zip(usual.split(_ROWS_AT_ONCE), pieces(), strict=True)
        self._centre = torch.stack([chances @ piece for chances, piece in pairs]).sum(0)
        self._final_scale = network.final_scale
        self.weight = mean_final.new_empty((len(tokens), len(mean_final)), dtype=network.dtype)
        for rows, piece in zip(self.weight.split(_ROWS_AT_ONCE), pieces(), strict=True):
            rows.copy_((piece - self._centre) * self._final_scale)
        self.index_of = torch.full((len(target.head),), -1, device=device)
        self.index_of[self.tokens] = torch.arange(len(tokens), device=device)

    def best_of_target(self, finals: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The target's greatest logits, and their indexes in this head."""
        logits = functional.linear((finals / self._final_scale).to(self.weight.dtype), self.weight)
        best, indexes = logits.topk(min(count, len(self.weight)))
        best = best.float()
        if self._soft_cap:
            best += (finals @ self._centre)[:, None]
            best = self._soft_cap * torch.tanh(best / self._soft_cap)
        return best, indexes


class Loss:
    def __init__(self, head: Head, recipe: Recipe) -> None:
        self._head = head
        self._recipe = recipe
        self._labels: dict[Text, tuple[Tensor, Tensor]] = {}

    def _labels_of(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Probabilities and their indexes in the head. They are kept for the later epochs."""
        finals = batch.finals.split([text.answer_rows for text in batch.texts])
        for text, states in zip(batch.texts, finals, strict=True):
            if text not in self._labels:
                logits, indexes = self._head.best_of_target(states, _LABELS)
                chances = torch.softmax(logits / self._recipe.temperature, 1)
                self._labels[text] = chances.half().cpu(), indexes.int().cpu()
        labels = zip(*(self._labels[text] for text in batch.texts), strict=True)
        chances, indexes = (torch.cat(parts).to(batch.finals.device) for parts in labels)
        return chances.float(), indexes.long()

    def _columns(self, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """The head's rows that a step scores: those of `wanted`, and a sample of the others. The
        second tensor raises the sample's logits so that it stands for all of those."""
        is_wanted = torch.zeros(len(self._head.weight), dtype=torch.bool, device=wanted.device)
        is_wanted[wanted] = True
        exact, others = is_wanted.nonzero()[:, 0], (~is_wanted).nonzero()[:, 0]
        # Few distinct sizes mean that the library of products prepares few kernels.
        count = _NEGATIVES + -len(exact) % 256
        sample = others[torch.randperm(len(others), device=wanted.device)[:count]]
        bias = torch.zeros(len(exact) + len(sample), device=wanted.device)
        bias[len(exact) :] = math.log(max(len(others), 1) / max(len(sample), 1))
        return torch.cat([exact, sample]), bias

    def __call__(self, network: Network, batch: Batch, progress: float) -> Tensor:
        """A draft goes on about as often as it would be accepted, so each depth is trained on the
        cases that it will meet, and the deep ones cost little."""
        recipe = self._recipe
        chances, labels = self._labels_of(batch)
        following = self._head.index_of[batch.next_tokens]
        labels = torch.where(chances > _LEAST_CHANCE, labels, labels[:, :1])
        chances = torch.where(chances > _LEAST_CHANCE, chances, 0)
        chances /= chances.sum(1, keepdim=True)
        columns, bias = self._columns(torch.cat([labels.flatten(), following[following >= 0]]))
        column_of = torch.zeros_like(self._head.tokens)
        column_of[columns] = torch.arange(len(columns), device=columns.device)
        labels, weight = column_of[labels], self._head.weight[columns]
        states = batch.finals / network.final_scale
        # Cross-entropy finds the way, and then the overlap, which is what acceptance measures,
        # takes over.
        overlap_share = recipe.overlap_share * progress

        total = torch.zeros((), device=states.device)
        drafts = network.drafts(batch)
        places, results = next(drafts)
        for depth in range(1, recipe.depth + 1):
            scaled = (results / recipe.temperature).to(weight.dtype)
            logits = functional.linear(scaled, weight, bias.to(weight.dtype))
            log_q = torch.log_softmax(logits, 1)
            p, at_labels = chances[places], log_q.gather(1, labels[places]).float()
            cross_entropy = -(p * at_labels).sum()
            overlap = torch.minimum(p, at_labels.exp()).sum()
            distance = functional.smooth_l1_loss(results, states[places], reduction="sum")
            total = total + (1 - overlap_share) * cross_entropy
            total = total + overlap_share * recipe.overlap_weight * (len(places) - overlap)
            total = total + recipe.state_weight * distance / states.shape[1]
            if depth == recipe.depth:
                break
            with torch.no_grad():
                wanted = following[places]
                behind = log_q.gather(1, column_of[wanted][:, None])[:, 0] - log_q.amax(1)
                odds = recipe.deeper_share * behind.float().exp()
                goes_on = (wanted >= 0) & (torch.rand_like(odds) < odds)
            try:
                places, results = drafts.send(goes_on)
            except StopIteration:
                break
        return total / len(batch.rows)
