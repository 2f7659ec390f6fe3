"""The Muon optimizer (Jordan et al., 2024), which converges several times faster than AdamW on these networks.

PyTorch's implementation uses bfloat16, which most CPUs emulate. There it takes longer than the rest of a training step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_ITERATIONS = 5


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move every singular value of `matrix` toward 1 by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates for 2-D `matrices`. The caller sets `lr` before each step."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
            momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
            update = _orthogonalize_matrix(matrix.grad.lerp(momentum, _MOMENTUM))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)  # matches AdamW's update RMS
