import json

import pytest
from running import checkpoint, run_folder
from small_tasks import words

MODEL = """
import torch
from torch import nn

from unraster.configs.schema import ModelConfig
from unraster.models.grasps import GraspModel, GraspModelConfig, Grasps


class PointNet(GraspModel):
    class Config(GraspModelConfig):
        hidden: int = 8

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.encoder = nn.Linear(3, config.hidden)
        self.head = nn.Linear(config.hidden, config.queries * (3 + spec.num_joints))

    def forward(self, clouds, neighbours):
        assert neighbours == []
        values = self.head(self.encoder(clouds).amax(1)).float().view(1, len(clouds), self.config.queries, -1)
        return Grasps(0.1 * values[..., :3], torch.eye(3).expand(*values.shape[:3], 3, 3), values[..., 3:].sigmoid())


class WithoutQueries(PointNet):
    Config = ModelConfig
"""


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "pointnet.py"
    path.write_text(MODEL)
    return path


@pytest.fixture
def train(cli, small_data, model_file, tmp_path):
    def run(model, status=0, **keys):
        keys |= {"data__data_path": small_data("grasps"), "data__points": 64, "data__batch_size": 2}
        keys |= {"train__save_path": tmp_path, "train__max_steps": 5, "log__images": 0}
        keys["model__name"] = f"{model_file}:{model}"
        return cli("train", "--config", "grasps", "--device", "cpu", "--override", *words(keys), status=status)

    return run


def test_a_model_from_a_file_goes_through_all_stages_and_predicts_without_the_hand_or_the_loss(
    cli, train, small_data, model_file, tmp_path, monkeypatch
):
    train("PointNet", model__hidden=5, model__queries=3)
    saved = checkpoint(tmp_path)
    assert (saved["net"]["encoder.weight"].shape, saved["task"]["stage"]) == ((5, 3), "penetration")
    model = ("--override", "model.name", f"{model_file}:PointNet")
    scores = json.loads(cli("evaluate", run_folder(tmp_path), "--json", *model).out)
    assert {"loss_chamfer", "penetration", "q1", "distinct"} <= scores.keys()

    monkeypatch.setattr("unraster.tasks.grasps.task.read_hand", None)
    monkeypatch.setattr("unraster.losses.grasps.loss.GraspLoss.__init__", None)
    cli("predict", run_folder(tmp_path), small_data("grasps") / "solid_0.npz", "--out", tmp_path / "a.json", *model)
    (record,) = json.loads((tmp_path / "a.json").read_text())
    assert [len(row) for row in record["predictions"]] == [28] * 3


def test_a_config_without_the_keys_that_the_task_reads_is_refused(train):
    assert "Derive it from GraspModel.Config" in train("WithoutQueries", status=2).err
