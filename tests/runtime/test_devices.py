"""What only matters on a GPU, as far as a CPU can show it. test_cuda.py has the rest."""

import os
from collections import UserDict
from dataclasses import dataclass

import pytest
import timm
import torch
from hypothesis import given
from running import checkpoint, logged
from shapes import seeds
from torch import nn

import unraster
from unraster.errors import InputError
from unraster.models.afm.deformable import grid_sample_by_gathering
from unraster.runtime.device import to_device
from unraster.runtime.distributed.launch import select_devices
from unraster.runtime.nested import tensors_in
from unraster.runtime.sync_norm import synchronise_batch_norms


@pytest.mark.parametrize("name", ["test_efficientnet", "mobilenetv3_small_050", "regnetx_002", "test_resnet"])
def test_synchronised_norms_leave_a_network_what_it_is(name):
    torch.manual_seed(0)
    net, images = timm.create_model(name), torch.randn(4, 3, 32, 32)
    before, names = net(images), list(net.state_dict())
    synchronise_batch_norms(net)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in net.modules())
    assert list(net.state_dict()) == names
    torch.testing.assert_close(net(images), before)


def test_a_norm_whose_own_forward_would_be_lost_is_refused():
    class Doubling(nn.BatchNorm2d):
        def forward(self, x):
            return 2 * super().forward(x)

    with pytest.raises(InputError, match="cannot convert Doubling"):
        synchronise_batch_norms(nn.Sequential(Doubling(3)))


@dataclass(frozen=True)
class Batch:
    images: torch.Tensor
    more: object
    name: str = "a"


def test_tensors_are_moved_in_any_kind_of_batch():
    batch = Batch(torch.zeros(1), UserDict(boxes=[torch.zeros(2)], inner=(Batch(torch.zeros(3), None),)))
    moved = to_device(batch, torch.device("meta"))
    assert [(len(tensor), tensor.is_meta) for tensor in tensors_in(moved)] == [(1, True), (2, True), (3, True)]
    assert (type(moved.more), moved.name) == (UserDict, "a")
    assert not any(tensor.is_meta for tensor in tensors_in(batch))


@pytest.mark.parametrize("axes", [2, 3])
@given(seed=seeds)
def test_the_deterministic_interpolation_is_grid_samples(axes, seed):
    torch.manual_seed(seed)
    maps = torch.randn(2, 3, *(4, 5, 6)[:axes], dtype=torch.float64, requires_grad=True)
    grid = (3 * torch.rand(2, *(2, 3, 4)[:axes], axes, dtype=torch.float64) - 1.5).requires_grad_()
    results = [grid_sample_by_gathering(maps, grid), nn.functional.grid_sample(maps, grid, align_corners=False)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.square().sum(), (maps, grid)) for result in results))


def test_parameters_without_an_optimizer_take_no_part_in_clipping(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("toy_task.ToyTask.parameter_groups", lambda _, model: {"heads": model.heads.parameters()})
    norms = []
    for precision in ("fp32", "fp16"):
        toy(tmp_path / precision, train__precision=precision, train__base_lr=1e-9, train__warmup_lr=0)
        norms.append(logged(tmp_path / precision, "grad_norm")[-1]["grad_norm"])
    assert norms[1] == pytest.approx(norms[0], rel=0.05)
    assert checkpoint(tmp_path / "fp16")["scaler"]["scale"] > 100


@pytest.mark.parametrize("device", ["mps", "gpu", "cuda:99"])
def test_a_device_that_cannot_be_used_is_not_ignored(trained, device):
    with pytest.raises(InputError, match=device):
        unraster.load(trained, device=device)


def test_gpus_are_counted_among_those_that_the_job_was_given():
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,6"
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES=4,6"):
        select_devices("auto", [4])
    select_devices("auto", [1])
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"


def test_cuda_graphs_are_refused_for_several_passes_a_step(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("toy_task.ToyTask.compile", lambda *_: None)
    assert "one pass a step" in toy(tmp_path, train__cuda_graphs=True, status=2)


def test_a_cpu_says_that_it_cannot_synchronise_norms(toy, tmp_path):
    assert "train.sync_norm works only on" in toy(tmp_path, train__sync_norm=True, train__max_steps=1)


def test_a_step_that_a_launcher_would_not_wait_for_is_saved_at_once(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "0.8")
    toy(tmp_path, trouble="{slow_step: 2}", train__max_steps=4, train__val_interval=9, train__keep_last=9)
    assert [checkpoint(tmp_path, f"step_000000{step}.pt")["step"] for step in (2, 3)] == [2, 3]
