"""The example in docs/own_task, run as its page says."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
import torch
from launching import differences
from running import LEARNING_WORDS, ROOT, logged, python, run_folder

from unraster.configs import yaml_text
from unraster.configs.loader import load_config
from unraster.runtime.seeding import seed_host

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
    assert code in (ROOT / "docs" / "how-to" / "own-task.md").read_text()
    assert len(code.splitlines()) < 50


@pytest.mark.learning
def test_it_learns_predicts_and_keeps_its_code(cli, folder):
    cli("train", "--config", "config.yaml", "--override", *LEARNING_WORDS)
    run = run_folder(".")
    assert json.loads(cli("evaluate", run, "val.txt", *TASK, "--json", "--out", "report").out)["error"] < 0.1
    cli("predict", run, "val.txt", "--out", "answers.txt", *TASK)
    assert np.abs(np.loadtxt("answers.txt") - np.loadtxt("val.txt")[:, 2]).mean() < 0.1
    kept = {name for name in zipfile.ZipFile(run / "code.zip").namelist() if name.startswith("task/")}
    assert kept == {"task/task.py", "task/models.py", "task/losses/robust.py"}


@pytest.mark.slow
def test_it_runs_spawned_and_under_torchrun_from_the_checkouts_script(cli, folder):
    def flags(name):
        return [ROOT / "train.py", "--config", "config.yaml", "--override", "train.epochs", 2, "train.save_path", name]

    python(*flags("spawned"), "--nproc_per_node", 2, "--device", "cpu")
    python("-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2, *flags("torchrun"), "--device", "cpu")
    assert not differences(run_folder("spawned"), run_folder("torchrun"))
    evaluate = ["evaluate", run_folder("spawned"), *TASK, "--json", "--device", "cpu"]
    together, _ = python("-m", "unraster", *evaluate, "--nproc_per_node", 2)
    assert json.loads(together) == pytest.approx(json.loads(cli(*evaluate).out))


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


def test_its_own_dictionaries_arrive_as_they_were_written(folder):
    (folder / "other.py").write_text(
        "import typing, unraster, task\n"
        "class Model(unraster.Section):\n    encoder: dict[str, typing.Any]\n"
        "class Keys(unraster.OwnConfig):\n    model: Model\n"
        "class Free(task.Regression):\n    schema = Keys\n"
    )
    written = "{Cat: false, cat: 1e-3, layer1.0: [1, '2', null], Inner: {No: no}}"
    (folder / "more.yaml").write_text(f"task: other.py:Free\nmodel: {{encoder: {written}}}")
    config = load_config(["config.yaml", "more.yaml"], ["model.encoder.Depth", "3"])
    wanted = {"Cat": False, "cat": 0.001, "layer1.0": [1, "2", None], "Inner": {"No": "no"}, "Depth": 3}
    assert config.model.encoder == wanted
    (folder / "stored.yaml").write_text(yaml_text.dump(config.model_dump(mode="json")))
    assert load_config(["stored.yaml"]).model.encoder == wanted


def test_a_run_with_its_own_dictionary_resumes_also_as_format_3_stored_it(cli, folder):
    (folder / "other.py").write_text(
        "import typing, unraster, task\n"
        "class Keys(unraster.OwnConfig):\n    extra: dict[str, typing.Any]\n"
        "class Free(task.Regression):\n    schema = Keys\n"
    )
    (folder / "more.yaml").write_text("task: other.py:Free\nextra: {Eps: 1e-3, layer1.0: false}")
    words = ["--resume", "auto", "--override", "train.max_steps"]
    cli("train", "--config", "config.yaml", "more.yaml", *words, 2)
    assert "resumed after step 2" in cli("train", "--config", "runs/run_0/config.yaml", *words, 3).err
    stored = torch.load(last := "runs/run_0/checkpoints/last.pt") | {"format_version": 3}
    stored["config"]["extra"] = {"eps": "1e-3", "layer1": {"0": "false"}}
    torch.save(stored, last)
    assert "resumed after step 3" in cli("train", "--config", "config.yaml", "more.yaml", *words, 4).err


USES_LIBRARIES = """
import monai.transforms as transforms, numpy, scipy.spatial, task, unraster

class Noisy(list):
    noise = transforms.Compose([transforms.RandGaussianNoise(prob=1, std=0.5)])

    def __getitem__(self, index):
        return self.noise(super().__getitem__(index)).as_tensor()

class Libraries(task.Regression):
    def datasets(self):
        scipy.spatial.KDTree(numpy.random.default_rng(0).integers(0, 3, (2000, 2)))
        splits = super().datasets()
        return unraster.Splits(Noisy(splits.train), splits.val)
"""


@pytest.mark.slow
def test_monais_transforms_are_seeded_by_sample_and_scipy_does_not_crash(cli, folder):
    def words(name, *more):
        keys = ["task", "other.py:Libraries", "train.max_steps", 6, "train.checkpoint_every", 3, "train.keep_last", 9]
        return ["train", "--config", "config.yaml", "--override", *keys, "train.save_path", name, *more]

    (folder / "other.py").write_text(USES_LIBRARIES)
    python("-m", "unraster", *words("workers", "data.num_workers", 2))
    cli(*words("alone"))
    cli(*words("resumed"), "--resume", run_folder("alone") / "checkpoints/step_0000003.pt")
    cli(*words("clean", "task", "task.py:Regression"))
    assert logged("workers", "loss") == logged("alone", "loss") != logged("clean", "loss")
    assert logged("resumed", "loss") == logged("alone", "loss")[3:]


def test_monais_transforms_draw_other_numbers_for_each_sample_but_keep_pairs_together():
    from monai.transforms import RandGaussianNoise

    seed_host(0)
    image, mask, other = (RandGaussianNoise(prob=1).set_random_state(seed) for seed in (5, 5, 6))

    def drawn(seed):
        seed_host(seed)
        return [each(torch.zeros(1)).item() for each in (image, mask, other)]

    first = drawn(1)
    assert first[0] == first[1] != first[2]
    assert drawn(2) != first == drawn(1)


def test_check_runs_a_step_and_names_the_line_that_fails(cli, folder):
    assert "one step of training ran" in cli("check", "--config", "config.yaml").err
    (folder / "other.py").write_text(
        "import task\nclass Broken(task.Regression):\n    def forward(self, model, batch):\n"
        "        return super().forward(model, batch) * (1 // (not model.training))\n"
    )
    said = cli("check", "--config", "config.yaml", "--override", "task", "other.py:Broken", status=2).err
    assert "other.py, line 4: ZeroDivisionError" in said


def test_exported_weights_hold_no_path_of_this_machine(cli, folder):
    cli("train", "--config", "config.yaml", "--override", "train.max_steps", 2)
    cli("export", "runs/run_0", *TASK, "--out", "a.pt")
    assert str(folder) not in repr(torch.load("a.pt"))
    cli("predict", "a.pt", "val.txt", "--out", "answers.txt", *TASK)
    assert "--overwrite" in cli("predict", "a.pt", "val.txt", "--out", "answers.txt", *TASK, status=2).err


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
