"""Measures how much of the held-out answers the drafter would have drafted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ._answers import MIN_P, TEMPERATURE, TOP_K, TOP_P
from ._dataset import Batch, Loader, Text, group
from ._loss import Head
from ._network import Network

DEPTH = 4


@dataclass(frozen=True)
class Acceptance:
    """Of rounds that each draft DEPTH tokens, and start where the one before ended."""

    rounds: int
    by_depth: list[float]  # the share accepted, of the drafts that were right until then
    tokens_per_round: float

    @classmethod
    def of(cls, runs: Sequence[Sequence[int]]) -> "Acceptance":
        """`runs` has, for each row of each answer, how much of a draft from there is right."""
        reached = [0] * (DEPTH + 1)
        tokens = 0
        for answer in runs:
            row = 0
            while row < len(answer):
                for depth in range(answer[row] + 1):
                    reached[depth] += 1
                row += answer[row] + 1
            tokens += len(answer)
        shares = [round(reached[d + 1] / max(reached[d], 1), 4) for d in range(DEPTH)]
        return cls(reached[0], shares, round(tokens / max(reached[0], 1), 4))

    def __str__(self) -> str:
        if not self.rounds:
            return "no answers"
        shares = " ".join(f"{share:.0%}" for share in self.by_depth)
        return f"{shares} by depth, {self.tokens_per_round:.2f} tokens a round"


def _sampled_chances(best: Tensor) -> Tensor:
    """The sampler's distribution over logits that are in descending order."""
    plain = torch.softmax(best, 1)
    is_kept = (plain.cumsum(1) - plain < TOP_P) & (plain >= MIN_P * plain[:, :1])
    return torch.softmax(best.masked_fill(~is_kept, -torch.inf) / TEMPERATURE, 1)


def pick_with_shared_noise(q: Tensor, p: Tensor, is_chosen: Tensor) -> Tensor:
    """The drafter's pick from `q`, by the noise that made the target pick as it did from `p`.

    Gumbel noise amounts to a race, in which token i arrives at an exponential time divided by its
    probability. Given the winner and its time, every other token needs a fresh such time more.
    """
    winning_time = torch.empty_like(q[:, :1]).exponential_()
    noise = winning_time * p + torch.empty_like(q).exponential_().masked_fill(is_chosen, 0)
    return torch.where(q > 0, noise / q, torch.inf).argmin(1)


class Examiner:
    def __init__(self, texts: Sequence[Text], loader: Loader, whole_head: Head) -> None:
        self._loader = loader
        self._groups = group(texts, 1024)
        self._targets = []  # for each group: the sampler's distribution, and its tokens
        for some in self._groups:
            best, tokens = whole_head.best_of_target(loader.load(some).finals, TOP_K)
            self._targets.append((_sampled_chances(best), tokens))

    @torch.no_grad()
    def measure(self, network: Network, head: Head) -> dict[str, Acceptance]:
        torch.manual_seed(0)
        runs: dict[bool, list[list[int]]] = {True: [], False: []}
        for texts, target in zip(self._groups, self._targets, strict=True):
            right = _runs(network, head, self._loader.load(texts), *target)
            for text, part in zip(texts, right.split([t.answer_rows for t in texts]), strict=True):
                runs[text.is_greedy].append(part.tolist())
        return {"greedy": Acceptance.of(runs[True]), "sampled": Acceptance.of(runs[False])}


def _runs(network: Network, head: Head, batch: Batch, chances: Tensor, tokens: Tensor) -> Tensor:
    flags = [text.is_greedy for text in batch.texts for _ in range(text.answer_rows)]
    is_greedy = torch.tensor(flags, device=tokens.device)
    runs = torch.zeros_like(batch.rows)
    drafts = network.drafts(batch)
    places, results = next(drafts)
    for depth in range(DEPTH):
        logits = functional.linear(results.to(head.weight.dtype), head.weight)
        best, indexes = logits.topk(min(TOP_K, len(head.weight)))
        candidates = head.tokens[indexes]
        p = ((candidates[:, :, None] == tokens[places, None]) * chances[places, None]).sum(2)
        is_chosen = candidates == batch.next_tokens[places, None]
        picks = pick_with_shared_noise(_sampled_chances(best.float()), p, is_chosen)
        is_right = is_chosen.gather(1, picks.masked_fill(is_greedy[places], 0)[:, None])[:, 0]
        runs[places[is_right] - depth] += 1
        try:
            places, results = drafts.send(is_right & (depth + 1 < DEPTH))
        except StopIteration:
            break
    return runs
