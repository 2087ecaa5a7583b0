"""A model from a user's own file, in each of the three ways to write one."""

import json

import pytest
from running import checkpoint, logged, run_folder

from unraster.configs.loader import load_config
from unraster.errors import InputError

MODELS = """
import numpy as np
import torch
from torch import nn

from unraster.configs.afm.propose_refine import ProposeRefineConfig
from unraster.configs.schema import ModelConfig
from unraster.graphs.graph import Graph
from unraster.losses.afm.base import AfmLoss
from unraster.losses.afm.propose_refine import GraphOutput
from unraster.models.afm import AfmModel
from unraster.models.afm.propose_refine import ProposeRefine
from unraster.models.common.unet import UNetEncoder


class GainEncoder(UNetEncoder):
    def __init__(self, gain, *arguments):
        super().__init__(*arguments)
        self.mine = nn.Parameter(torch.tensor(float(gain)))

    def forward(self, images):
        return super().forward(images * self.mine)


class OtherEncoder(ProposeRefine):
    class Config(ProposeRefineConfig):
        size: int = 1

    def build_encoder(self):
        config = self.config
        return GainEncoder(config.size, 2, "group", self.spec.channels, self.stride, config.widths, config.blocks)


class UsualLoss(AfmModel):
    class Config(ModelConfig):
        size: int = 1

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.mine = nn.Conv2d(spec.channels, spec.heat_maps * sum(spec.output_sizes), config.size, config.size)

    def forward(self, images):
        dense = self.mine(images).float().movedim(1, -1).unflatten(-1, (self.spec.heat_maps, -1))
        scores, positions, labels = dense.flatten(1, -2)[:, :4].split(self.spec.output_sizes, -1)
        valid = torch.ones_like(scores[..., 0], dtype=torch.bool)
        return GraphOutput(
            dense=dense,
            stride=self.config.size,
            valid=valid,
            positions=positions,
            score_logits=scores[..., 0],
            label_logits=labels,
            auxiliary=scores,
            neighbours=torch.tensor([[1], [0], [3], [2]]).expand(len(images), -1, -1),
            edge_valid=valid[..., None],
            edge_logits=scores,
        )


class CountLoss(AfmLoss):
    def counts(self, truth):
        return {"count": len(truth.mask)}

    def __call__(self, output, truth):
        return {"count": (output - truth.mask.sum(1)).abs().sum()}


class OwnLoss(UsualLoss):
    Loss = CountLoss

    def forward(self, images):
        return self.mine(images).float().mean((1, 2, 3))

    def decode(self, output, class_names):
        return [Graph(np.zeros((1, 3)), class_names[:1], np.zeros((0, 2), int), np.ones(1), np.ones(0)) for _ in output]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "afm_models.py"
    path.write_text(MODELS)
    return path


@pytest.mark.parametrize(("name", "term"), [("OtherEncoder", "heat"), ("UsualLoss", "heat"), ("OwnLoss", "count")])
def test_a_users_model_trains_evaluates_and_predicts(cli, stacks, models, tmp_path, name, term):
    model = ["model.name", f"{models}:{name}"]
    keys = ["data.data_path", stacks, "train.save_path", tmp_path, "train.max_steps", 2, "data.batch_size", 4]
    cli("train", "--config", "afm", "--device", "cpu", "--override", *model, "model.size", 2, *keys)
    assert logged(tmp_path, "loss")[0][f"loss_{term}"] > 0
    assert checkpoint(tmp_path)["config"]["model"]["size"] == 2
    assert any("mine" in key for key in checkpoint(tmp_path)["net"])

    run = run_folder(tmp_path)
    assert "model.name" in cli("evaluate", run, status=2).err  # a checkpoint never causes an import
    assert "node_f1" in json.loads(cli("evaluate", run, "--json", "--override", *model).out)
    cli("predict", run, stacks, "--out", tmp_path / "a.jsonl", "--override", *model, "output.rotations", 2)
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == 24
    if name != "OtherEncoder":
        refusal = cli("export", run, "--out", tmp_path / "a.onnx", "--override", *model, status=2).err
        assert "cannot be written as ONNX" in refusal


def test_a_users_model_has_only_its_own_keys(stacks, models):
    words = ["data.data_path", str(stacks), "model.name", f"{models}:UsualLoss"]
    with pytest.raises(InputError, match=r"model\.layers"):
        load_config(["afm"], [*words, "model.layers", "2"])
