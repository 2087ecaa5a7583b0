"""The optimizers that `train.optimizer` names, and the parameters of each."""

from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from unraster.configs.schema import OptimizerConfig, TrainConfig
from unraster.errors import InputError, format_list, suggest_name
from unraster.runtime.optim.muon import Muon

# Muon leaves narrower matrices to AdamW: the rows of an output layer mean different things, and must not be made alike.
_MIN_MUON_WIDTH = 20


def group_parameters(
    net: nn.Module, task_groups: Mapping[str, Iterable[nn.Parameter]], config: TrainConfig
) -> dict[str, list[nn.Parameter]]:
    """Return the trainable parameters of each optimizer, by its name. Optimizers that would have none are left out.

    The task's groups come first. The `parts` of `train.optimizers` are taken out of those, and the innermost part wins.
    """
    # Config keys are in lower case, so an entry finds a task's group whatever its case.
    task_groups = {
        name.lower() if name.lower() in config.optimizers else name: group for name, group in task_groups.items()
    }
    optimizer_names = {parameter: name for name, group in task_groups.items() for parameter in group}
    assignments = []
    for name, settings in config.optimizers.items():
        if not settings.get("parts") and name not in task_groups:
            raise InputError(
                f"train.optimizers.{name} has no parts. Give it some of {format_list(_part_names(net, 1), 20)}, or use "
                f"the name of one of the task's groups: {format_list(list(task_groups))}."
            )
        for part in settings.get("parts", ()):
            depth = part.count(".") + 1
            inside = [parameter for path, parameter in net.named_parameters() if f"{path}.".startswith(f"{part}.")]
            if not inside:
                cure = suggest_name(part, _part_names(net, depth) or _part_names(net, 1))
                raise InputError(f"train.optimizers.{name}.parts: the model has no {part!r}. {cure}")
            assignments.append((depth, dict.fromkeys(inside, name)))
    for _, assignment in sorted(assignments, key=itemgetter(0)):
        optimizer_names |= assignment
    groups: dict[str, list[nn.Parameter]] = {name: [] for name in (*task_groups, *config.optimizers)}
    for parameter, name in optimizer_names.items():
        if parameter.requires_grad:
            groups[name].append(parameter)
    return {name: group for name, group in groups.items() if group}


def _part_names(net: nn.Module, depth: int) -> list[str]:
    return sorted({".".join(path.split(".")[:depth]) for path, _ in net.named_parameters()})


def build_optimizer(parameters: Iterable[nn.Parameter], config: OptimizerConfig) -> Optimizer:
    """Build the optimizer that `config` names. Biases and the scales of norms get no weight decay."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    weights = [parameter for parameter in trainable if parameter.dim() > 1]
    no_decay: dict[str, Any] = {
        "params": [parameter for parameter in trainable if parameter.dim() <= 1],
        "weight_decay": 0.0,
    }
    options: dict[str, Any] = {"lr": config.base_lr, "weight_decay": config.weight_decay}
    if config.optimizer == "sgd":
        return SGD([{"params": weights}, no_decay], momentum=config.momentum, foreach=True, **options)
    options["betas"] = config.momentum, config.beta2
    if config.optimizer == "muon":
        matrices = [weight for weight in weights if _suits_muon(weight)]
        narrow = [weight for weight in weights if not _suits_muon(weight)]
        return Muon(matrices, [{"params": narrow}, no_decay], **options)
    adam_class = Adam if config.optimizer == "adam" else AdamW
    return adam_class([{"params": weights}, no_decay], fused=True, **options)


def _suits_muon(weight: nn.Parameter) -> bool:
    return min(len(weight), weight[0].numel()) >= _MIN_MUON_WIDTH
