"""The full-size configs have the published shapes, and take a step."""

import pytest
import torch
from running import logged
from small_tasks import words

from unraster.configs.loader import load_config
from unraster.models.matching import FilterSpec, MatcherSpec
from unraster.models.matching.somatch import CorrelationMatcher, GoodnessCnn, OutlierCnn
from unraster.models.multitask import MultitaskSpec
from unraster.models.multitask.mtdp import TaskConditional

DATA = ["data.data_path", "a"]


@pytest.mark.parametrize(("recipe", "millions"), [("pgt", 28.4), ("tit", 30.9)])
def test_the_conditional_swins_are_about_as_large_as_published(recipe, millions):
    config = load_config([recipe], DATA)
    with torch.device("meta"):
        model = TaskConditional(
            config.model, MultitaskSpec({"semseg": 40, "normals": 3, "edge": 1, "depth": 1}, config.data.crop)
        )
    assert sum(each.numel() for each in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.03)


def test_somatchs_networks_have_the_published_geometry():
    config, search, template = (
        load_config(["somatch"], DATA),
        torch.empty(2, 1, 256, 256, device="meta"),
        torch.empty(2, 1, 128, 128, device="meta"),
    )
    with torch.device("meta"):
        model = CorrelationMatcher(config.model, MatcherSpec(1, 1, config.data.search, config.data.template))
        assert (model.sar(search).shape[1:], model.optical(template).shape[1:]) == ((256, 124, 124), (256, 60, 60))
        assert (heat := model(search, template)).shape == (2, 65, 65)
        outliers = load_config(["somatch_outliers"], DATA)
        assert OutlierCnn(outliers.model, FilterSpec(1, 65))(heat[:, None]).shape == (2, 1, 1)
        goodness = load_config(["somatch_goodness"], DATA, ["model.sensor", "sar"])
        assert GoodnessCnn(goodness.model, FilterSpec(1, 128))(template).shape == (2, 4, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipes", "task", "keys"),
    [
        (["birdclef"], "audio", {"model.pretrained": False, "data.pieces": 2, "data.batch_size": 1}),
        (["dgtr"], "grasps", {"stages": "{dynamic: 0.1, static: 0}"}),
        (["somatch"], "matching", {"data.batch_size": 1}),
        (["pgt", "pascal_context"], "multitask", {"model.pretrained": False, "data.crop": "[64, 64]"}),
    ],
)
def test_a_published_config_takes_a_step(cli, small_data, tmp_path, recipes, task, keys):
    small = {"data.data_path": small_data(task), "data.batch_size": 2, "data.num_workers": 1, "data.val_batch_size": 1}
    small |= {"train.save_path": tmp_path, "train.max_steps": 1, "train.validation": "never", "train.precision": "fp32"}
    cli("train", "--config", *recipes, "--device", "cpu", "--override", *words(small | keys))
    assert logged(tmp_path)[0]["grad_norm"] > 0
