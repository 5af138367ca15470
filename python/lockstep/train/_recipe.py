"""The settings of training that have no flag."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    batch_rows: int = 2048  # of answers
    matrix_rate: float = 0.016  # Muon moves each weight by this much over the root of the width
    norm_rate: float = 0.01
    momentum: float = 0.9
    block: int = 256  # rows that Muon orthogonalises together
    weight_decay: float = 0.03
    warm_up_steps: int = 10
    depth: int = 3
    deeper_share: float = 0.7  # of the drafts that could go on
    temperature: float = 0.8  # of both distributions in the loss
    state_weight: float = 20.0
    overlap_share: float = 0.7  # at the end of the run
    overlap_weight: float = 3.0
