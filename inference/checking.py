"""All that is wrong with a config and its data, found without training."""

import hashlib
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from ..configs.schema import Config
from ..dataloading.sampling import Batches, describe, validation_draws
from ..errors import InputError, listing
from ..evaluator import check_names
from ..runtime.launch import quiet_ignite
from ..runtime.optimizers import named_groups
from ..runtime.seeding import Stream, seed_all, seed_host
from ..runtime.warm_start import warm_start
from ..tasks.application import application_of
from ..tasks.base import Splits, Task, make_task

_DRAWN, _MOST_HASHED = 8, 20_000
_UNCHECKED = "Shared samples and the model can be checked only once the data opens, so run this again."


class Checked(NamedTuple):
    problems: list[str]
    notes: list[str]
    picture: bytes | None = None


def check(config: Config) -> Checked:
    quiet_ignite()
    problems, task = list[str](), make_task(config, torch.device("cpu"))
    seed_all(task.device, abs(config.data.seed), Stream.SPLIT)
    try:
        splits = task.datasets()
    except InputError as error:
        return Checked(list(dict.fromkeys([*str(error).splitlines(), *_of_validation_alone(config)])), [_UNCHECKED])
    notes = [f"{len(splits.train)} training and {splits.val_samples} validation samples.", *splits.notes]
    if config.run_folder.exists():
        notes.append(f"{config.run_folder} exists, so training needs --resume auto or another log.exp_name.")
    if shared := _shared(splits):
        problems.append(
            f"{len(shared)} validation sample(s) are in the training data too, so scores would flatter: "
            f"{listing(shared, 5)}. Remove them from one side."
        )
    picture = None
    try:
        picture = _picture(task, splits)
        net = task.build_model()
        notes += warm_start(net, config.train.init_from) if config.train.init_from else []
        named_groups(net, task.parameter_groups(net), config.train)
        check_names(task, net, splits, torch.float32)
    except InputError as error:
        problems += str(error).splitlines()
    return Checked(problems, notes, picture)


def _of_validation_alone(config: Config) -> list[str]:
    """A fault in the training data hides those of the validation data."""
    if config.data.val_path is None:
        return []
    try:
        make_task(config.model_copy(update={"data": config.data.for_validation}), torch.device("cpu")).datasets()
    except InputError as error:
        return str(error).splitlines()
    return []


def _shared(splits: Splits) -> list[str]:
    if not splits.val_samples:
        return []
    trained = {key for _, key in _identities(splits.train)}
    return list(dict.fromkeys(name for name, key in _identities(splits.val) if key in trained))


def _identities(dataset: Any) -> Sequence[tuple[str, object]]:
    if hasattr(dataset, "identities"):
        return dataset.identities()
    found = []
    for index in range(min(len(dataset), _MOST_HASHED)):
        seed_host(0)
        leaves = [torch.as_tensor(each).numpy() for each in tree_leaves(dataset[index]) if hasattr(each, "shape")]
        found += [
            (describe(dataset, index), hashlib.sha256(b"".join(each.tobytes() for each in leaves)).digest())
        ] * bool(leaves)
    return found


def _picture(task: Task[Any, Any], splits: Splits) -> bytes | None:
    dataset, application = splits.val if splits.val_samples else splits.train, application_of(task)
    loaded = (
        Batches(dataset, task.collate).__getitems__(draws).received()[0]
        for draws in validation_draws(len(dataset), 1)[:_DRAWN]
    )
    examples = list(
        islice(
            (each for whole in loaded for batch in task.passes(whole, None) for each in application.labelled(batch)),
            _DRAWN,
        )
    )
    return application.contact_sheet(examples) if examples else None
