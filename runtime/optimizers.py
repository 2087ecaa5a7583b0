"""The optimizers that `train.optimizer` names."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.adamw import adamw

from ..configs.schema import TrainConfig
from .hardware import compute_dtype

BETAS = (0.9, 0.99)
_NARROWEST_MATRIX = 20  # the rows of an output layer mean different things, and must not be made alike
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


def build(parameters: Iterable[nn.Parameter], config: TrainConfig) -> Optimizer:
    """Biases and the scales of norms are not decayed."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    weights = [parameter for parameter in trained if parameter.dim() > 1]
    groups: list[dict[str, Any]] = [{"params": [each for each in trained if each.dim() <= 1], "weight_decay": 0.0}]
    options: dict[str, Any] = {"lr": config.base_lr, "betas": BETAS, "weight_decay": config.weight_decay}
    if config.optimizer == "adamw":
        return AdamW([{"params": weights}, *groups], fused=True, **options)
    wide = {each for each in weights if min(len(each), each[0].numel()) >= _NARROWEST_MATRIX}
    groups.insert(0, {"params": [each for each in weights if each not in wide]})
    # Newton-Schulz iterations tolerate bf16 but overflow fp16.
    low_precision = compute_dtype(config.precision, trained[0].device) == torch.bfloat16
    return Muon([each for each in weights if each in wide], groups, low_precision, **options)


class Muon(Optimizer):
    """Momentum made orthogonal for weight matrices and kernels, and AdamW for the other groups.

    Muon is from Jordan et al. (2024). An update is scaled to the size of AdamW's, so that one rate serves both
    (Liu et al., 2025). torch's own takes no kernels, handles one matrix at a time, and needs bf16.
    """

    def __init__(self, matrices: list[nn.Parameter], others: list[dict[str, Any]], bf16: bool, **options: Any) -> None:
        super().__init__([*others, {"params": matrices}], options)
        self._dtype = torch.bfloat16 if bf16 else torch.float32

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
        alike = defaultdict(list)
        for each in group["params"]:
            if each.grad is not None:
                alike[each.shape].append(each)
                if not self.state[each]:
                    self.state[each]["momentum"] = torch.zeros_like(each)
        beta = group["betas"][0]
        for shape, parameters in alike.items():
            gradients, momenta = (
                [each.grad for each in parameters],
                [self.state[each]["momentum"] for each in parameters],
            )
            torch._foreach_lerp_(momenta, gradients, 1 - beta)
            torch._foreach_lerp_(gradients, momenta, beta)  # Nesterov's look ahead
            # With the input channels last, a channels-last kernel is flattened without a copy.
            stacked = torch.stack([gradient.movedim(1, -1) for gradient in gradients])
            updates = orthogonalise(stacked.flatten(2), self._dtype).reshape(stacked.shape).movedim(-1, 2)
            scale = 0.2 * max(shape[0], shape[1:].numel()) ** 0.5
            torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(parameters, updates.unbind(), alpha=-group["lr"] * scale)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Float32 matrices (N, rows, columns) with the same singular vectors, and singular values pushed towards 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).float()
