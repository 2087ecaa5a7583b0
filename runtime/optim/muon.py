"""The Muon optimizer."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from unraster.runtime.torch_internals import foreach_lerp_, foreach_mul_

_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 4
_UPDATE_RMS = 0.2  # the root mean square of a typical AdamW update


class Muon(Optimizer):
    """Trains `matrices` (weight matrices and kernels) with orthogonalised momentum, and `adamw_groups` with AdamW.

    Muon is from Jordan et al. (2024). An update is scaled to the size of AdamW's, so that one learning rate serves both
    (Liu et al., 2025). torch's own takes no kernels, handles one matrix at a time, and needs bf16.
    """

    def __init__(self, matrices: list[nn.Parameter], adamw_groups: list[dict[str, Any]], **defaults: Any) -> None:
        super().__init__([*adamw_groups, {"params": matrices}], defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update all parameters that have a gradient. The gradients of the matrices are overwritten."""
        *adamw_groups, muon_group = self.param_groups
        for group in adamw_groups:
            self._step_adamw(group)
        self._step_muon(muon_group)

    def _step_adamw(self, group: dict[str, Any]) -> None:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
                state["steps"] = parameter.new_zeros(())
        adamw(
            params=parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["steps"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=1e-8,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
        )

    def _step_muon(self, group: dict[str, Any]) -> None:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if not parameters:
            return
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        beta = group["betas"][0]
        foreach_lerp_(momenta, gradients, 1 - beta)
        foreach_lerp_(gradients, momenta, beta)  # Nesterov's look-ahead
        foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        # With the input channels last, a channels-last kernel is a matrix without a copy.
        updates = orthogonalise([gradient.movedim(1, -1).flatten(1) for gradient in gradients])
        for parameter, update in zip(parameters, updates, strict=True):
            weights = parameter.movedim(1, -1)
            weights.add_(update.reshape(weights.shape), alpha=-_UPDATE_RMS * max(update.shape) ** 0.5 * group["lr"])


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Return matrices of the same shapes and singular vectors, with singular values pushed towards 1.

    A Newton-Schulz iteration multiplies X by a polynomial of its Gram matrix. So all iterations can run on that small
    square matrix, batched with the others of its size, and X itself is multiplied once.
    """
    wide = [matrix if len(matrix) <= matrix.shape[1] else matrix.T for matrix in matrices]
    indices_by_size = defaultdict(list)
    for index, matrix in enumerate(wide):
        indices_by_size[len(matrix)].append(index)
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    results = list(matrices)
    for indices in indices_by_size.values():
        gram = torch.stack([wide[index] @ wide[index].T for index in indices])
        square_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-24)[:, None, None]
        gram = gram / square_norm
        factors = square_norm.rsqrt()  # a scalar for each matrix at first, and a square matrix after one iteration
        for iteration in range(_NEWTON_SCHULZ_ITERATIONS):
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            polynomial.diagonal(dim1=1, dim2=2).add_(a)
            factors = polynomial @ factors if iteration else polynomial * factors
            if iteration + 1 < _NEWTON_SCHULZ_ITERATIONS:
                gram = polynomial @ gram @ polynomial
        for index, factor in zip(indices, factors, strict=True):
            matrix = matrices[index]
            results[index] = factor @ matrix if matrix is wide[index] else matrix @ factor.T
    return results
