"""Centre-line models from a user's own file."""

import json
import sys

import pytest
import torch
from running import LEARNING, run_folder
from shapes import apls_score, draw_image, save, streets

from unraster.graphs.formats import read_graph
from unraster.tasks.centerlines import tiling

MODELS = """
from torch import nn

from unraster.configs.schema import ModelConfig
from unraster.models.centerlines import CenterlineModel, CenterlineOutput
from unraster.models.centerlines.unet_linker import UNetLinker
from unraster.models.common.unet import UNetEncoder


class Tiny(CenterlineModel):
    class Config(CenterlineModel.Config):
        width: int = 8

    def __init__(self, config, spec):
        super().__init__(config, spec)
        conv = {2: nn.Conv2d, 3: nn.Conv3d}[spec.axes]
        self.layers = nn.Sequential(
            conv(spec.channels, config.width, 2 * spec.stride + 1, spec.stride, spec.stride),
            nn.SiLU(),
            conv(config.width, config.width, 3, padding=1),
            nn.SiLU(),
            conv(config.width, 2 + spec.axes, 3, padding=1),
        )

    def forward(self, images):
        return CenterlineOutput(self.layers(images).movedim(1, -1).float())


class WrongConfig(Tiny):
    Config = ModelConfig


class OtherEncoder(UNetLinker):
    def build_encoder(self):
        spec = self.spec
        return UNetEncoder(spec.axes, "group", spec.channels, spec.stride, spec.encoder.widths, spec.encoder.blocks)
"""


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (path := tmp_path / "centerline_models.py").write_text(MODELS)
    yield path
    sys.modules.pop(path.stem, None)


@pytest.fixture
def train(cli, tmp_path):
    def run(task, data, model, status=0, **keys):
        keys |= {"data__data_path": data, "train__save_path": tmp_path, "model__name": model}
        words = [word for key, value in keys.items() for word in (key.replace("__", "."), value)]
        return cli("train", "--config", task, "--device", "cpu", "--override", *words, status=status)

    return run


@pytest.mark.learning
def test_a_model_with_only_a_dense_map_learns_roads_and_predicts_in_tiles(cli, train, models, tmp_path, monkeypatch):
    for seed in range(3):
        town = streets(seed, 192)
        save(tmp_path / f"data/images/{seed}.png", draw_image(town, (192, 192), seed))
        save(tmp_path / f"data/graphs/{seed}.json", town)
    keys = {"model__width": 16, "data__patch_size": 48, "train__max_steps": 300, "train__val_interval": 100}
    train("roads", tmp_path / "data", f"{models}:Tiny", **keys, **LEARNING)
    run, trusted = run_folder(tmp_path), ("--override", "model.name", f"{models}:Tiny")

    assert "--override model.name" in cli("evaluate", run, status=2).err
    scores = json.loads(cli("evaluate", run, "--json", *trusted).out)
    assert {name for name in scores if name.startswith("loss_")} == {"loss_heat", "loss_offset", "loss_radius"}
    assert scores["apls"] > 0.7
    town = streets(50, 301)
    monkeypatch.setitem(tiling.CORE_SIDE, 2, 128)
    cli("predict", run, save(tmp_path / "a.png", draw_image(town, (301, 301))), "--out", tmp_path / "a.json", *trusted)
    assert apls_score(read_graph(tmp_path / "a.json"), town) > 0.7


def test_the_same_model_reads_volumes(cli, train, models, small_data, tmp_path):
    data = small_data("vessels")
    train("vessels", data, f"{models}:Tiny", data__patch_size=16, train__max_steps=2, model__stride=4)
    trusted = ("--override", "model.name", f"{models}:Tiny")
    cli("predict", run_folder(tmp_path), data / "images/tree_00.nii", "--out", tmp_path / "a.json", *trusted)
    assert read_graph(tmp_path / "a.json").attributes["unit"] == "mm"


@pytest.mark.parametrize("key", ["model__token_width", "loss__edge"])
def test_a_key_that_only_the_default_model_reads_is_refused(train, models, small_data, key):
    assert "is not a key" in train("roads", small_data("roads"), f"{models}:Tiny", status=2, **{key: 1}).err


def test_a_config_without_the_shared_keys_is_refused(train, models, small_data):
    assert "CenterlineModel.Config" in train("roads", small_data("roads"), f"{models}:WrongConfig", status=2).err


def test_a_subclass_of_the_default_model_can_replace_its_encoder(train, models, small_data, tmp_path):
    keys = {"model__widths": "[8, 8]", "data__patch_size": 32, "train__max_steps": 2}
    train("roads", small_data("roads"), f"{models}:OtherEncoder", **keys)
    weights = torch.load(run_folder(tmp_path) / "checkpoints/last.pt")["net"]
    assert "link_head.out.weight" in weights
    assert not any("running_mean" in name for name in weights)
