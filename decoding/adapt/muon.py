"""Muon (Jordan et al., 2024) for the adapter's and the projection's thin matrices.

torch.optim.Muon iterates in bf16, which is very slow on most CPUs, and rejects vectors. These matrices
are thin enough to orthogonalise exactly, through their small Gram matrices.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_UPDATE_RMS = 0.2  # about Adam's, so that learning rates carry over


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        super().__init__(parameters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for value in group["params"]:
                momentum = self.state[value].setdefault("momentum", torch.zeros_like(value))
                direction = value.grad.lerp(momentum.lerp_(value.grad, 1 - _MOMENTUM), _MOMENTUM)
                update = _orthogonal(torch.atleast_2d(direction)).reshape(value.shape)
                value.sub_(update, alpha=group["lr"] * _UPDATE_RMS * max(value.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values set to 1; those near 0 stay there."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    squares, axes = torch.linalg.eigh(matrix @ matrix.T)
    result: Tensor = (axes * (squares.abs() + 1e-5 * squares[-1] + 1e-30).rsqrt()) @ axes.T @ matrix
    return result
