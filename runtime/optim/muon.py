"""The Muon optimizer."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from unraster.runtime.torch_internals import foreach_lerp_, foreach_mul_

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


class Muon(Optimizer):
    """Momentum made orthogonal for weight matrices and kernels, and AdamW for the other groups.

    Muon is from Jordan et al. (2024). An update is scaled to the size of AdamW's, so that one rate serves both
    (Liu et al., 2025). torch's own takes no kernels, handles one matrix at a time, and needs bf16.
    """

    def __init__(self, matrices: list[nn.Parameter], others: list[dict[str, Any]], **options: Any) -> None:
        super().__init__([*others, {"params": matrices}], options)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        *others, matrices = self.param_groups
        for group in others:
            self._adamw(group)
        self._muon(matrices)

    def _adamw(self, group: dict[str, Any]) -> None:
        parameters = [each for each in group["params"] if each.grad is not None]
        for each in parameters:
            if not self.state[each]:
                moments = {"exp_avg": torch.zeros_like(each), "exp_avg_sq": torch.zeros_like(each)}
                self.state[each] = moments | {"steps": each.new_zeros(())}
        first, second, steps = (
            [self.state[each][key] for each in parameters] for key in ("exp_avg", "exp_avg_sq", "steps")
        )
        adamw(
            *(parameters, [each.grad for each in parameters], first, second, [], steps),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=1e-8,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
        )

    def _muon(self, group: dict[str, Any]) -> None:
        parameters, beta = [each for each in group["params"] if each.grad is not None], group["betas"][0]
        if not parameters:
            return
        for each in parameters:
            if not self.state[each]:
                self.state[each]["momentum"] = torch.zeros_like(each)
        gradients, momenta = [each.grad for each in parameters], [self.state[each]["momentum"] for each in parameters]
        foreach_lerp_(momenta, gradients, 1 - beta)
        foreach_lerp_(gradients, momenta, beta)  # Nesterov's look ahead
        foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        # With the input channels last, a channels-last kernel is a matrix without a copy.
        updates = orthogonalise([gradient.movedim(1, -1).flatten(1) for gradient in gradients])
        for each, update in zip(parameters, updates, strict=True):
            weights = each.movedim(1, -1)
            weights.add_(update.reshape(weights.shape), alpha=-0.2 * max(update.shape) ** 0.5 * group["lr"])


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Matrices with the same singular vectors, and singular values pushed towards 1 by Newton-Schulz iterations.

    An iteration multiplies X by a polynomial of its Gram matrix. So all of them can run on that small square matrix,
    batched with the others of its size, and X itself is multiplied once.
    """
    wide = [each if len(each) <= each.shape[1] else each.T for each in matrices]
    by_size = defaultdict(list)
    for number, each in enumerate(wide):
        by_size[len(each)].append(number)
    a, b, c = _NEWTON_SCHULZ
    results = list(matrices)
    for numbers in by_size.values():
        gram = torch.stack([wide[number] @ wide[number].T for number in numbers])
        square_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp(min=1e-24)[:, None, None]
        gram, product = gram / square_norm, square_norm.rsqrt()
        for iteration in range(_ITERATIONS):
            polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
            polynomial.diagonal(dim1=1, dim2=2).add_(a)
            product = polynomial @ product if iteration else polynomial * product
            if iteration + 1 < _ITERATIONS:
                gram = polynomial @ gram @ polynomial
        for number, factor in zip(numbers, product, strict=True):
            each = matrices[number]
            results[number] = factor @ each if each is wide[number] else each @ factor.T
    return results
