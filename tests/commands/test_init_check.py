import shutil

import h5py
import numpy as np
import pytest
import yaml
from small_tasks import flags
from synthetic import write_stacks

from unraster.configs.loader import load_config


@pytest.mark.slow
@pytest.mark.parametrize("task", ["afm", "roads", "vessels", "scenes", "audio", "grasps", "matching", "multitask"])
def test_init_knows_each_kind_of_data_and_check_draws_it_and_finds_a_leak(cli, small_data, tmp_path, task):
    cli("init", small_data(task), "--out", tmp_path / "a.yaml")
    assert load_config([tmp_path / "a.yaml"]).task == task
    assert len((tmp_path / "a.yaml").read_text().splitlines()) < 25
    words = [word for word in flags(task, small_data(task), tmp_path) if word not in ("--device", "cpu")]
    assert "No problem found" in cli("check", *words, "--out", tmp_path / "a.png").err
    assert (tmp_path / "a.png").stat().st_size > 10_000
    copy = (shutil.copytree if small_data(task).is_dir() else shutil.copy)(small_data(task), tmp_path / "copy.h5")
    assert (
        "are in the training data too"
        in cli("check", *words, "data.val_path", copy, "--out", tmp_path / "b.png", status=2).err
    )
    assert not (tmp_path / "runs").exists()


def test_init_finds_the_elements_and_the_substrate_and_its_config_trains(cli, molecules, tmp_path):
    with_substrate = [np.vstack([rows, [[1, 1, -3, 0, 29], [7, 7, 0, 0, 16]]]) for rows in molecules]
    path = write_stacks(tmp_path / "my: #1.h5", with_substrate, (64, 64), (0.125, 0.125))
    cli("init", path, "--out", tmp_path / "a.yaml")
    data = yaml.safe_load((tmp_path / "a.yaml").read_text())["data"]
    assert data == {
        "data_path": str(path),
        "element_groups": list("HCNOFS"),
        "ignore_elements": ["Cu"],
        "model_pixel_size": 0.25,
    }
    cli("train", "--config", tmp_path / "a.yaml", "--override", "train.max_steps", 1, "train.save_path", tmp_path)
    assert "exists" in cli("init", path, "--out", tmp_path / "a.yaml", status=2).err


def test_check_lists_the_problems_of_config_training_and_validation_data_at_once(cli, molecules, tmp_path):
    train, val = (write_stacks(tmp_path / f"{name}.h5", molecules[:6]) for name in ("train", "val"))
    with h5py.File(train, "r+") as train_file, h5py.File(val, "r+") as val_file:
        train_file["xyz"][2, 0, 4] = 17
        train_file["x"][4, 0, 0, 0, 0] = np.nan
        val_file["xyz"][1, 0, 0] = np.nan
    config = (
        f"task: afm\ndata: {{data_path: {train}, val_path: {val}, batch_size: 0}}\ntrain: {{base_rl: 1, epochs: 2}}"
    )
    (tmp_path / "a.yaml").write_text(config)
    message = cli("check", "--config", tmp_path / "a.yaml", status=2).err
    for part in (
        "5 problem(s)",
        "base_rl is not a key",
        "batch_size is '0'",
        "element Cl",
        "NaN or infinite pixels",
        "val.h5: xyz, sample 1",
    ):
        assert part in message


def test_init_takes_a_substrate_that_it_is_told_of(cli, molecules, tmp_path):
    path = write_stacks(tmp_path / "a.h5", [np.vstack([rows, [[1, 1, -3, 0, 11]]]) for rows in molecules])
    cli("init", path, "--out", tmp_path / "a.yaml", "--override", "data.ignore_elements", "Na")
    assert load_config([tmp_path / "a.yaml"]).data.ignore_elements == ("Na",)


def test_check_looks_at_the_datas_own_validation_part_too(cli, molecules, tmp_path):
    for name, column, value in (("train", 4, 17), ("val", 0, np.nan)):
        with h5py.File(write_stacks(tmp_path / f"{name}.h5", molecules[:4]), "r+") as file:
            file["xyz"][1, 0, column] = value
    message = cli("check", "--config", "afm", "--override", "data.data_path", tmp_path, status=2).err
    assert "train.h5" in message
    assert "val.h5" in message
