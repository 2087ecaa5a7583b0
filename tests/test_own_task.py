"""The example in docs/own_task, run as its page says."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from launching import differences
from running import ROOT, python, run_folder

EXAMPLE = ROOT / "docs" / "own_task"
TASK = ("--task", "task.py:Regression")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE, tmp_path / "mine")
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setattr(sys, "path", list(sys.path))
    python("make_data.py")
    yield tmp_path / "mine"
    for name in ("task", "models", "losses", "losses.robust", "other"):
        sys.modules.pop(name, None)


def test_the_page_shows_the_example_whole_and_it_is_short():
    code = (EXAMPLE / "task.py").read_text()
    assert code in (ROOT / "docs" / "own_task.md").read_text()
    assert len(code.splitlines()) < 50


def test_it_learns_predicts_and_keeps_its_code(cli, folder):
    cli("train", "--config", "config.yaml")
    assert json.loads(cli("evaluate", "runs/run_0", "val.txt", *TASK, "--json", "--out", "report").out)["error"] < 0.1
    cli("predict", "runs/run_0", "val.txt", "--out", "answers.txt", *TASK)
    assert np.abs(np.loadtxt("answers.txt") - np.loadtxt("val.txt")[:, 2]).mean() < 0.1
    kept = {name for name in zipfile.ZipFile("runs/run_0/code.zip").namelist() if name.startswith("task/")}
    assert kept == {"task/task.py", "task/models.py", "task/losses/robust.py"}


@pytest.mark.slow
def test_it_runs_spawned_and_under_torchrun_from_the_checkouts_script(folder):
    def flags(name):
        return [ROOT / "train.py", "--config", "config.yaml", "--override", "train.epochs", 2, "train.save_path", name]

    python(*flags("spawned"), "--nproc_per_node", 2, "--device", "cpu")
    python("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2, *flags("torchrun"), "--device", "cpu")
    assert not differences(run_folder("spawned"), run_folder("torchrun"))
    scores = [
        python("-m", "unraster", "evaluate", run_folder("spawned"), *TASK, "--json", "--device", "cpu", *ranks)[0]
        for ranks in ((), ("--nproc_per_node", 2))
    ]
    assert json.loads(scores[1]) == pytest.approx(json.loads(scores[0]))


def test_a_checkpoint_never_makes_a_file_run(cli, folder):
    cli("train", "--config", "config.yaml", "--override", "train.max_steps", 2)
    (folder / "other.py").write_text("open('sprung', 'w').close()")
    stored = torch.load("runs/run_0/checkpoints/last.pt")
    stored["config"]["task"] = f"{folder / 'other.py'}:Regression"
    torch.save(stored, "theirs.pt")
    for command in (["evaluate", "theirs.pt"], ["predict", "theirs.pt", "val.txt", "--out", "a.txt"]):
        assert "name it yourself: --task" in cli(*command, status=2).err
        cli(*command, *TASK)
    for number, more in enumerate((["--resume", "theirs.pt"], ["train.init_from", "theirs.pt"])):
        cli("train", "--config", "config.yaml", "--override", "train.max_steps", 3, "log.suffix", number, *more)
    assert not (folder / "sprung").exists()


def test_it_may_have_keys_of_its_own_and_no_validation(cli, folder):
    (folder / "other.py").write_text(
        "import unraster, task\n"
        "class Noise(unraster.Section):\n    level: float = 0.1\n"
        "class Keys(unraster.OwnConfig):\n    noise: Noise\n"
        "class Noisy(task.Regression):\n    schema = Keys\n"
    )
    flags = ["--config", "config.yaml", "--override", "task", "other.py:Noisy", "train.max_steps", 2]
    assert "Did you mean 'noise.level'" in cli("train", *flags, "noise.levl", 2, status=2).err
    assert "no validation data" in cli("train", *flags, "noise.level", 2, "data.val_path", "null").err
    assert "level: 2.0" in (folder / "runs/run_0/config.yaml").read_text()


def test_data_that_the_task_would_not_read_is_not_reported_as_scored(cli, folder):
    (folder / "other.py").write_text(
        "import unraster, task\nclass Fixed(task.Regression):\n    def datasets(self):\n"
        "        return unraster.Splits(*[list(task.read(self.config.data.data_path))] * 2)\n"
    )
    cli("train", "--config", "config.yaml", "--override", "task", "other.py:Fixed", "train.max_steps", 2)
    assert (
        "never reads data.val_path"
        in cli("evaluate", "runs/run_0", "val.txt", "--task", "other.py:Fixed", status=2).err
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("task.py:Regresion", "Did you mean 'Regression'"),
        ("task.py", "as in my_task.py:MyTask"),
        ("gone.py:A", "no such file"),
        ("models.py:Perceptron", "Derive it from unraster.Task"),
        ("json.py:A", "the name 'json' is taken"),
        ("other.py:A", "A lacks build_model, counts, datasets, forward, losses"),
    ],
)
def test_a_wrong_name_is_explained(cli, folder, task, message):
    (folder / "other.py").write_text("import unraster\nclass A(unraster.Task): pass")
    if task.startswith("json"):
        (folder / "json.py").touch()
    assert message in cli("train", "--config", "config.yaml", "--override", "task", task, status=2).err
