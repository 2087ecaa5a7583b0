"""What a release has stored opens in every later one. The files in stored/ are never written again."""

import json
from pathlib import Path

import pytest
import torch
from running import checkpoint

from unraster.runtime.run.checkpoints import FORMAT_VERSION

STORED = Path(__file__).parents[2] / "stored"
every_format = pytest.mark.parametrize("folder", [STORED / f"format-{n}" for n in range(1, FORMAT_VERSION + 1)])


@every_format
def test_a_stored_checkpoint_scores_as_it_did(cli, folder):
    scores = json.loads(cli("evaluate", folder / "last.pt", folder / "stacks.h5", "--json", "--device", "cpu").out)
    expected = json.loads((folder / "scores.json").read_text())
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@every_format
def test_a_stored_run_goes_on_from_its_config_and_checkpoint(cli, folder, tmp_path):
    data = folder / "stacks.h5"
    keys = ["data.data_path", data, "data.val_path", data, "train.save_path", tmp_path, "train.max_steps", 403]
    cli("train", "--config", folder / "config.yaml", "--override", *keys, "--resume", folder / "last.pt")
    assert checkpoint(tmp_path)["step"] == 403
    assert checkpoint(tmp_path)["best"] > 0.5


@pytest.mark.parametrize("recipe", ["roads", "scenes"])
def test_a_stored_run_of_another_task_finds_what_it_did_and_goes_on(cli, recipe, tmp_path):
    folder = STORED / f"format-2-{recipe}"
    cli("predict", folder / "last.pt", folder / "data/images", "--out", tmp_path / "now.jsonl", "--device", "cpu")
    agreement = json.loads(cli("score", tmp_path / "now.jsonl", folder / "found.jsonl", "--json").out)
    assert agreement["apls" if recipe == "roads" else "R@50"] > 0.9
    keys = ["data.data_path", folder / "data", "data.val_path", folder / "data", "train.save_path", tmp_path]
    cli(
        "train",
        "--config",
        folder / "config.yaml",
        "--override",
        *keys,
        "train.max_steps",
        303,
        "--resume",
        folder / "last.pt",
    )
    assert checkpoint(tmp_path)["step"] == 303


@pytest.mark.parametrize("recipe", ["audio", "grasps", "matching", "multitask"])
def test_a_stored_config_builds_the_model_that_its_checkpoints_hold(cli, small_data, recipe, tmp_path):
    """These checkpoints are too large to keep here, so the names and shapes of their weights stand for them."""
    folder, data = STORED / f"format-3-{recipe}", small_data(recipe)
    keys = ["data.data_path", data, "data.val_path", data, "train.save_path", tmp_path, "train.max_steps", 1]
    cli("train", "--config", folder / "config.yaml", "--device", "cpu", "--override", *keys)
    shapes = [f"{name} {list(weights.shape)}" for name, weights in checkpoint(tmp_path)["net"].items()]
    assert shapes == (folder / "shapes.txt").read_text().splitlines()


def test_weights_of_format_2_that_an_earlier_release_exported_as_format_4_open(cli, tmp_path):
    folder = STORED / "format-2"
    exported = torch.load(folder / "last.pt") | {"format_version": 4, "optimizers": {}}
    assert "z_steps" not in exported["task"]
    torch.save(exported, tmp_path / "weights.pt")
    cli("evaluate", tmp_path / "weights.pt", folder / "stacks.h5", "--device", "cpu")
