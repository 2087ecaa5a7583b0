"""Scene-graph models from a user's own file."""

import json
import sys

import pytest
import torch
from running import run_folder
from shapes import train_flags

from unraster.graphs.formats import read_graph

MODELS = """
import torch
from torch import nn

from unraster.models.common.unet import UNetEncoder
from unraster.models.scenes import SceneModel, SceneOutput
from unraster.models.scenes.scene_graph import SceneGraphModel


class Tiny(SceneModel):
    class Config(SceneModel.Config):
        stride: int = 16

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.sizes = (spec.classes, 2, 2, spec.predicates, spec.predicates)
        self.head = nn.Conv2d(3, sum(self.sizes), config.stride, config.stride)

    def forward(self, images):
        heat, centres, sizes, subjects, objects = self.head(images).float().flatten(2).mT.split(self.sizes, -1)
        centres, sizes = centres.sigmoid(), sizes.sigmoid() / 4
        boxes = torch.cat([centres - sizes, centres + sizes], -1)
        scores, labels = heat.max(-1)
        cells = torch.arange(heat.shape[1], device=heat.device).expand_as(labels)
        return SceneOutput(heat, boxes, cells, labels, boxes, scores, subjects[:, :, None] + objects[:, None])


class OtherEncoder(SceneGraphModel):
    def build_encoder(self):
        return UNetEncoder(2, "group", 3, self.config.stride, self.config.widths, self.config.blocks)
"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (path := tmp_path / "scene_models.py").write_text(MODELS)
    yield path
    sys.modules.pop(path.stem, None)


def train(cli, data, save_path, model, **keys):
    keys |= {"model__name": model, "data__image_size": 64, "data__batch_size": 4, "train__max_steps": 2}
    cli("train", *train_flags("scenes", data, save_path, **keys))
    return run_folder(save_path)


def test_a_users_model_is_trained_evaluated_and_predicts(cli, models, small_data, tmp_path):
    data, trusted = small_data("scenes"), ("--override", "model.name", f"{models}:Tiny")
    run = train(cli, data, tmp_path, f"{models}:Tiny", model__stride=32)

    assert "--override model.name" in cli("evaluate", run, status=2).err
    assert {"R@20", "loss_heat", "loss_edge"} <= json.loads(cli("evaluate", run, "--json", *trusted).out).keys()
    keep_all = ("output.node_score", 0, "output.edge_score", 0)
    cli("predict", run, data / "images/0.jpg", "--out", tmp_path / "a.json", *trusted, *keep_all)
    graph = read_graph(tmp_path / "a.json")
    assert (len(graph.boxes), len(graph.edges)) == (4, 12)  # a query for each cell, and all ordered pairs


def test_a_subclass_of_the_default_model_can_replace_its_encoder(cli, models, small_data, tmp_path):
    keys = {"model__widths": "[8, 8]", "model__blocks": "[1, 1]", "model__queries": 8, "model__token_width": 16}
    run = train(cli, small_data("scenes"), tmp_path, f"{models}:OtherEncoder", **keys)
    weights = torch.load(run / "checkpoints/last.pt")["net"]
    assert "pair_head.ends.weight" in weights
    assert not any("running_mean" in name or "backbone" in name for name in weights)
