from types import SimpleNamespace

import pytest
import torch

from unraster.configs.afm.propose_refine import LossConfig, ProposeRefineConfig
from unraster.dataloading.afm.batch import GraphBatch, GraphSpec
from unraster.losses.afm.propose_refine import ProposeRefineLoss
from unraster.losses.hungarian import UNMATCHED
from unraster.models.afm.base import MODELS

CONFIG = ProposeRefineConfig(widths=(8, 16, 16), blocks=(1, 0, 1), token_width=16, layers=2, queries=8)


def build(axes=2):
    torch.manual_seed(0)
    spec = GraphSpec(
        channels=2,
        axes=axes,
        coordinates=3,
        auxiliary=1,
        pixel_size=0.25,
        max_edge_length=2.5,
        class_heat_maps=(0, 1, 1),
        queries=8,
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


def test_folding_batch_norm_changes_no_output():
    model, _ = build()
    images = torch.randn(2, 2, 24, 24)
    model(3 * images + 1)  # gives the batch statistics something to hold
    before = model.eval()(images).dense
    model.optimize_for_inference()
    torch.testing.assert_close(model(images).dense, before)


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
