"""Every registered task, as a user's own that writes down what each of its steps is given."""

import json

import torch
from torch.utils._pytree import tree_leaves

from unraster.configs.schema import SCHEMAS
from unraster.runtime.distributed.collectives import rank
from unraster.tasks.registries import TASKS


class Watching:
    def passes(self, batch, progress):
        found = super().passes(batch, progress)
        if progress:
            inputs = next(each for each in tree_leaves(found[0]) if isinstance(each, torch.Tensor))
            with (self.config.train.save_path / f"seen_by_{rank()}.jsonl").open("a") as file:
                print(json.dumps([progress.step, inputs.double().square().flatten(1).sum(1).tolist()]), file=file)
        return found


for name in TASKS.names():
    globals()[name] = type(name, (Watching, TASKS.get(name)), {"schema": SCHEMAS.get(name)})
