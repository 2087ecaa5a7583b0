"""A task with no graph in it, run as a script: two optimizers, two passes a step, dropout, a map-style dataset."""

import sys

import torch
from ignite.engine import Events
from ignite.metrics import MeanAbsoluteError
from torch import nn

from unraster.configs.schema import SCHEMAS, Config
from unraster.dataloading.splits import Splits
from unraster.tasks.base import Task
from unraster.tasks.registries import TASKS
from unraster.train import main


class Points:
    def __init__(self, count, noise):
        self.x, self.noise = torch.linspace(-1, 1, count)[:, None], noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index] + self.noise * torch.randn(1)
        return {"x": x, "twice": 2 * x, "square": x**2}


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(1, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.1))
        self.heads = nn.ModuleDict({"twice": nn.Linear(32, 1), "square": nn.Linear(32, 1)})

    def forward(self, x):
        features = self.trunk(x)
        return {name: head(features) for name, head in self.heads.items()}


SCHEMAS.register("toy")(Config)


@TASKS.register("toy")
class ToyTask(Task):
    steps_seen = epochs_seen = 0

    def datasets(self):
        return Splits(Points(60, noise=0.05), Points(13, noise=0))

    def build_model(self):
        return TwoHeads()

    def parameter_groups(self, model):
        return {"trunk": model.trunk.parameters(), "heads": model.heads.parameters()}

    def passes(self, batch, progress):
        return [(name, batch["x"], batch[name]) for name in ("twice", "square")]

    def counts(self, batch):
        return {batch[0]: len(batch[1])}

    def forward(self, model, batch):
        return model(batch[1])

    def losses(self, outputs, batch):
        name, _, target = batch
        return {name: (outputs[name] - target).square().sum()}

    def predictions(self, outputs, batch):
        return outputs[batch[0]], batch[2]

    def metrics(self, *, calibrate):
        return {"error": MeanAbsoluteError()}

    def attach(self, trainer, evaluator):
        @trainer.on(Events.ITERATION_COMPLETED)
        def count():
            self.steps_seen += 1

        @trainer.on(Events.EPOCH_COMPLETED)
        def count_epochs():
            self.epochs_seen += 1

    def state_dict(self):
        return {"steps_seen": self.steps_seen, "epochs_seen": self.epochs_seen}

    def load_state_dict(self, state):
        self.steps_seen, self.epochs_seen = state["steps_seen"], state["epochs_seen"]


if __name__ == "__main__":
    sys.exit(main())
