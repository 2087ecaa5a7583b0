"""What can be known of a GPU's step without one. A meta tensor has no values, so whatever needs them raises."""

import pytest
import torch
from running import overrides
from torch.overrides import TorchFunctionMode

from unraster.configs.loader import load_config
from unraster.dataloading.sampling import TrainingBatchSampler
from unraster.losses.afm import propose_refine
from unraster.runtime.device import to_device
from unraster.tasks.afm.task import AfmTask
from unraster.tasks.base import Progress

META = torch.device("meta")


class NoCopiesFromTheHost(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function not in (torch.tensor, torch.Tensor.new_tensor, torch.unravel_index)
        return function(*args, **kwargs or {})


@pytest.fixture
def step(stacks, tmp_path, monkeypatch):
    task = AfmTask(load_config(["afm"], overrides(stacks, tmp_path, data__cache_mb=0)), META)
    dataset = task.datasets().train
    (draw,) = next(iter(TrainingBatchSampler(len(dataset), 4, seed=0)))
    stored = to_device(dataset.read(draw), META)
    monkeypatch.setattr(propose_refine, "hungarian_match", lambda cost, _: cost.argmin(2))
    return task, task.build_model().to(META), stored


def test_only_the_matcher_needs_the_host(step):
    task, model, stored = step

    def run():
        (batch,) = task.passes(stored, Progress(0, 1, 0))
        sum(task.losses(task.forward(model, batch), batch).values()).backward()

    run()  # makes the constants
    with NoCopiesFromTheHost():
        run()
    assert all(each.grad.is_meta for each in model.parameters())


@pytest.mark.slow
def test_the_training_forward_pass_compiles_as_one_graph(step):
    task, model, stored = step
    (batch,) = task.passes(stored, Progress(0, 1, 0))
    output = torch.compile(model, backend="aot_eager", fullgraph=True)(batch.images)
    assert output.positions.shape == (4, task.stats.queries, 3)
