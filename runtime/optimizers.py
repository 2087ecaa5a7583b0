"""The optimizers that `train.optimizer` names, and the parameters of each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.adamw import adamw

from ..configs.schema import Optimisation, TrainConfig
from ..errors import InputError, listing, suggestion

_NARROWEST_MATRIX = 20  # the rows of an output layer mean different things, and must not be made alike
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 4


def named_groups(
    net: nn.Module, of_task: Mapping[str, Iterable[nn.Parameter]], config: TrainConfig
) -> dict[str, list[nn.Parameter]]:
    """The task's groups, then those of `train.optimizers`, whose parts are taken out of those. The innermost wins."""
    of_task = {
        next((key for key in config.optimizers if key == name.lower()), name): group for name, group in of_task.items()
    }
    owners = {parameter: name for name, group in of_task.items() for parameter in group}
    claims = []
    for name, keys in config.optimizers.items():
        if not keys.get("parts") and name not in of_task:
            raise InputError(
                f"train.optimizers.{name} has no parts. Give it some of {listing(_parts(net, 1), 20)}, or use the "
                f"name of one of the task's groups: {listing(list(of_task))}."
            )
        for part in keys.get("parts", ()):
            inside = [each for path, each in net.named_parameters() if f"{path}.".startswith(f"{part}.")]
            if not inside:
                known = _parts(net, part.count(".") + 1) or _parts(net, 1)
                raise InputError(f"train.optimizers.{name}.parts: the model has no {part!r}. {suggestion(part, known)}")
            claims.append((part.count("."), dict.fromkeys(inside, name)))
    for _, claim in sorted(claims, key=lambda each: each[0]):
        owners |= claim
    groups = {
        name: [each for each, owner in owners.items() if owner == name and each.requires_grad]
        for name in (*of_task, *config.optimizers)
    }
    return {name: group for name, group in groups.items() if group}


def _parts(net: nn.Module, depth: int) -> list[str]:
    return sorted({".".join(path.split(".")[:depth]) for path, _ in net.named_parameters()})


def build(parameters: Iterable[nn.Parameter], config: Optimisation) -> Optimizer:
    """Biases and the scales of norms are not decayed."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    weights = [parameter for parameter in trained if parameter.dim() > 1]
    groups: list[dict[str, Any]] = [{"params": [each for each in trained if each.dim() <= 1], "weight_decay": 0.0}]
    options: dict[str, Any] = {"lr": config.base_lr, "weight_decay": config.weight_decay}
    if config.optimizer == "sgd":
        return SGD([{"params": weights}, *groups], momentum=config.momentum, foreach=True, **options)
    options["betas"] = config.momentum, config.beta2
    if config.optimizer != "muon":
        return (Adam if config.optimizer == "adam" else AdamW)([{"params": weights}, *groups], fused=True, **options)
    wide = {each for each in weights if min(len(each), each[0].numel()) >= _NARROWEST_MATRIX}
    groups.insert(0, {"params": [each for each in weights if each not in wide]})
    return Muon([each for each in weights if each in wide], groups, **options)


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
        torch._foreach_lerp_(momenta, gradients, 1 - beta)
        torch._foreach_lerp_(gradients, momenta, beta)  # Nesterov's look ahead
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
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
