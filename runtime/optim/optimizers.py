"""The optimizers that `train.optimizer` names, and the parameters of each."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from unraster.configs.schema import OptimizerConfig, TrainConfig
from unraster.errors import InputError, format_list, suggest_name
from unraster.runtime.optim.muon import Muon

_NARROWEST_MATRIX = 20  # the rows of an output layer mean different things, and must not be made alike


def group_parameters(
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
                f"train.optimizers.{name} has no parts. Give it some of {format_list(_parts(net, 1), 20)}, or use the "
                f"name of one of the task's groups: {format_list(list(of_task))}."
            )
        for part in keys.get("parts", ()):
            inside = [each for path, each in net.named_parameters() if f"{path}.".startswith(f"{part}.")]
            if not inside:
                known = _parts(net, part.count(".") + 1) or _parts(net, 1)
                raise InputError(
                    f"train.optimizers.{name}.parts: the model has no {part!r}. {suggest_name(part, known)}"
                )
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


def build_optimizer(parameters: Iterable[nn.Parameter], config: OptimizerConfig) -> Optimizer:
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
