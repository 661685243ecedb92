"""The Muon optimiser (Jordan et al., 2024).

`torch.optim.Muon` always works in bfloat16, which is very slow on processors that lack it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from gym_atlas.baselines.networks.base import get_compute_dtype

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_NEWTON_SCHULZ_ITERATIONS = 4
_ADAM_STEP_SIZE = 0.2  # updates are scaled to it, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """Momentum for matrices, with each update replaced by the nearest orthogonal one."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix].setdefault("average", torch.zeros_like(matrix))
                average.lerp_(matrix.grad, 1 - group["momentum"])
                update = _orthogonalise_matrix(matrix.grad.lerp(average, group["momentum"]))
                scale = _ADAM_STEP_SIZE * max(matrix.shape) ** 0.5
                matrix.add_(update, alpha=-group["lr"] * scale)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(get_compute_dtype(matrix.device))
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix
