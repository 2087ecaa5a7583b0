import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unraster.configs.afm.propose_refine import LossConfig, ProposeRefineConfig
from unraster.configs.schema import TrainConfig
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.graphs.tensor_ops import nearest
from unraster.losses.afm.propose_refine import ProposeRefineLoss
from unraster.losses.hungarian import UNMATCHED, hungarian
from unraster.models.afm.base import MODELS
from unraster.models.common.transformer import Refiner
from unraster.models.common.unet import Conv3d
from unraster.runtime.optim import optimizers
from unraster.runtime.optim.muon import orthogonalise

CONFIG = ProposeRefineConfig(widths=(8, 16, 16), blocks=(1, 0, 1), token_width=16, layers=2, queries=8)


def build(axes=2):
    torch.manual_seed(0)
    spec = GraphSpec(
        channels=2, axes=axes, coordinates=3, hints=1, pixel_size=0.25, edge_reach=2.5, heat_maps=(0, 1, 1), queries=8
    )
    model = MODELS.get("propose_refine")(CONFIG, spec)
    return model, ProposeRefineLoss(SimpleNamespace(model=CONFIG, loss=LossConfig()), spec, torch.device("cpu"))


def truth(nodes, present=True):
    mask = torch.full((2, nodes), present)
    return GraphBatch(
        3 * torch.rand(2, nodes, 3),
        torch.randint(3, (2, nodes)),
        mask,
        torch.rand(2, nodes, nodes) < 0.2,
        torch.rand(2, nodes, 1),
    )


@pytest.mark.parametrize("size", [(16, 16), (19, 27), (16, 18, 13)])
@pytest.mark.parametrize("present", [True, False])
def test_every_parameter_gets_a_finite_gradient_even_with_no_nodes(size, present):
    model, criterion = build(len(size))
    sum(criterion(model(torch.randn(2, 2, *size)), truth(20, present)).values()).backward()
    assert all(each.grad is not None and each.grad.isfinite().all() for each in model.parameters())


def test_nodes_beyond_the_number_of_queries_still_teach_the_dense_head():
    model, criterion = build()
    output = model(torch.randn(2, 2, 64, 64))
    output.dense.retain_grad()
    places = torch.tensor([[1.125 + 2 * i, 1.125 + 2 * j, 0] for i in range(6) for j in range(6)])
    criterion(output, truth(36)._replace(positions=places.expand(2, -1, -1)))["heat"].backward()
    assert (output.dense.grad[..., 0] < -0.5).flatten(1).sum(1).tolist() == [36, 36]


def test_attention_over_neighbours_equals_full_attention_when_they_cover_all_valid_queries():
    torch.manual_seed(0)
    refiner, tokens, positions = Refiner(16, 2, 4.0, 5.0), torch.randn(2, 20, 16), 5 * torch.rand(2, 20, 3)
    valid = torch.arange(20) < torch.tensor([[8], [5]])
    full, relation = refiner(tokens, positions, valid, None)
    local, local_relation = refiner(tokens, positions, valid, nearest(positions, valid, 8))
    torch.testing.assert_close(local[valid], full[valid])
    torch.testing.assert_close(local_relation, relation)


def test_a_molecule_out_of_sight_changes_nothing():
    torch.manual_seed(0)
    refiner, tokens, positions = Refiner(16, 2, 4.0, 5.0), torch.randn(1, 12, 16), 2 * torch.rand(1, 12, 3)
    positions[:, 6:] += 6
    alone, both = (refiner(tokens, positions, torch.arange(12)[None] < count, None)[0] for count in (6, 12))
    torch.testing.assert_close(alone[:, :6], both[:, :6])


@pytest.mark.parametrize("count", [50, 1500])
def test_neighbours_are_the_nearest_valid_queries(count):
    generator = torch.Generator().manual_seed(0)
    positions, valid = 30 * torch.rand(1, count, 3, generator=generator), torch.arange(count)[None] % 5 > 0
    expected = torch.cdist(positions.double(), positions.double()).masked_fill(~valid, torch.inf).argsort()[..., :4]
    assert torch.equal(nearest(positions, valid, 4)[valid], expected[valid])


def test_folding_batch_norm_changes_no_output():
    model, _ = build()
    images = torch.randn(2, 2, 24, 24)
    model(3 * images + 1)  # gives the batch statistics something to hold
    before = model.eval()(images).dense
    model.optimize_for_inference()
    torch.testing.assert_close(model(images).dense, before)


@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(0, 4))
def test_the_matcher_agrees_with_trying_every_assignment(seed, queries, targets):
    random = np.random.default_rng(seed)
    cost, allowed = random.normal(size=(queries, targets)).astype(np.float32), random.random((queries, targets)) < 0.6

    def rank(match):
        pairs = [(query, target) for query, target in enumerate(match) if target != UNMATCHED]
        usable = all(allowed[pair] for pair in pairs) and len({target for _, target in pairs}) == len(pairs)
        return (not usable, -len(pairs), sum(float(cost[pair]) for pair in pairs))

    best = min(itertools.product(range(UNMATCHED, targets), repeat=queries), key=rank)
    assert hungarian(torch.tensor(cost)[None], torch.tensor(allowed)[None])[0].tolist() == list(best)


def test_the_matcher_passes_over_costs_that_are_not_finite():
    cost = torch.tensor([[[torch.nan, torch.nan], [2, 1]]], dtype=torch.bfloat16)
    assert hungarian(cost, torch.ones(1, 2, 2, dtype=torch.bool)).tolist() == [[UNMATCHED, 1]]


def test_a_query_is_matched_to_the_node_of_its_own_class():
    model, criterion = build()
    output = model(torch.randn(2, 2, 16, 16))
    logits = torch.zeros(2, 8, 3)
    logits[:, 0, 2] = logits[:, 1, 0] = 9
    output = output._replace(
        positions=torch.ones(2, 8, 3), label_logits=logits, valid=(torch.arange(8) < 2).expand(2, -1)
    )
    nodes = truth(2)._replace(positions=torch.ones(2, 2, 3), labels=torch.tensor([[0, 2], [2, 0]]))
    assert criterion.match(output, nodes)[:, :3].tolist() == [[1, 0, UNMATCHED], [0, 1, UNMATCHED]]


@pytest.mark.parametrize("shape", [(24, 60), (60, 24)])
def test_muon_keeps_singular_vectors_and_evens_out_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalise([left * torch.linspace(1, 20, 24) @ right, torch.zeros(24, 24)])[0]
    values = left.T @ result @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25


def test_muon_steps_biases_and_output_layers_as_adamw_does():
    results = []
    for name in ("muon", "adamw"):
        torch.manual_seed(0)
        layer = torch.nn.Linear(30, 3)
        optimizer = optimizers.build_optimizer(layer.parameters(), TrainConfig(epochs=1, optimizer=name))
        for _ in range(3):
            layer(torch.randn(5, 30)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        results.append(layer.state_dict())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("shape", [(2, 9, 9), (9, 1, 9), (9, 9, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_thin_volume_gets_its_true_gradient_in_bf16(shape, stride):
    torch.manual_seed(0)
    convolution, features, gradients = Conv3d(64, 64, 3, stride, 1), torch.randn(2, 64, *shape), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            gradients += torch.autograd.grad(convolution(features).float().square().sum(), convolution.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()
