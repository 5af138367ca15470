"""Muon for the matrices, which needs far fewer steps than Adam, and Adam for the norms."""

from typing import Any

import torch
from torch import Tensor

from ._network import Network
from ._recipe import Recipe


def orthogonalise(blocks: Tensor) -> Tensor:
    """Brings the singular values of each wide matrix near 1, by Newton-Schulz iteration."""
    x = blocks / (torch.linalg.matrix_norm(blocks, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Optimiser:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network = network
        self._recipe = recipe
        self._momenta = {name: torch.zeros_like(m) for name, m in network.matrices.items()}
        self._adam = torch.optim.Adam(network.norms.values(), betas=(0.9, 0.99))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """`rate` is a share of the recipe's."""
        recipe = self._recipe
        for name, matrix in self._network.matrices.items():
            momentum = self._momenta[name].lerp_(matrix.grad, 1 - recipe.momentum)
            direction = matrix.grad.lerp_(momentum, recipe.momentum).to(self._network.dtype)
            # On a CPU a whole matrix would take as long as the batch did, so it goes by blocks.
            rows, columns = matrix.shape
            block = max(n for n in range(1, min(recipe.block, columns) + 1) if rows % n == 0)
            update = orthogonalise(direction.view(-1, block, columns)).view(rows, columns)
            size = rate * recipe.matrix_rate
            matrix.mul_(1 - size * recipe.weight_decay)
            matrix.add_(update, alpha=-size * (columns / self._network.shape.width) ** 0.5)
        self._adam.param_groups[0]["lr"] = rate * recipe.norm_rate
        self._adam.step()
        self._network.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, momentum in self._momenta.items():
            momentum.copy_(state["momenta"][name])
        self._adam.load_state_dict(state["adam"])
