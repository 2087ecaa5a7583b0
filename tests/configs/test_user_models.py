"""`model.name: file.py:Class` is under the same rules as a user's task."""

import json
import shutil
import sys
import zipfile

import pytest
from running import checkpoint, python, run_folder, train_flags

MODEL = """
from pathlib import Path

from unraster.models.afm.propose_refine import ProposeRefine
from unraster.models.common.unet import UNetEncoder

Path(__file__).with_name("imported").touch()


class Mine(ProposeRefine):
    class Config(ProposeRefine.Config):
        size: int = 1


class Coarse(ProposeRefine):
    def build_encoder(self):
        return UNetEncoder(2, "batch", self.spec.channels, 4, self.config.widths, self.config.blocks)


class NoKeys(ProposeRefine):
    Config = dict
"""


@pytest.fixture
def model_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "code" / f"{tmp_path.name}.py"  # a module's name can be used once in a process
    path.parent.mkdir()
    path.write_text(MODEL)
    return path


def test_a_checkpoint_never_imports_its_model(cli, stacks, model_file, tmp_path):
    name = f"{model_file}:Mine"
    cli("train", *train_flags(stacks, tmp_path, model__name=name, model__size=3, train__max_steps=1))
    assert f"model/{model_file.name}" in zipfile.ZipFile(run_folder(tmp_path) / "code.zip").namelist()
    del sys.modules[model_file.stem]
    model_file.with_name("imported").unlink()
    error = cli("evaluate", run_folder(tmp_path), status=2).err
    assert "--override model.name FILE.py:CLASS" in error
    assert not model_file.with_name("imported").exists()
    assert "loss" in json.loads(cli("evaluate", run_folder(tmp_path), "--json", "--override", "model.name", name).out)


def test_a_run_resumes_after_its_models_file_has_moved(cli, stacks, model_file, tmp_path):
    cli("train", *train_flags(stacks, tmp_path, model__name=f"{model_file}:Mine", train__max_steps=1))
    del sys.modules[model_file.stem]
    moved = shutil.move(model_file.parent, tmp_path / "moved") / model_file.name
    cli("train", *train_flags(stacks, tmp_path, model__name=f"{moved}:Mine", train__max_steps=2), "--resume", "auto")
    assert checkpoint(tmp_path)["step"] == 2
    error = cli("train", *train_flags(stacks, tmp_path, train__max_steps=3), "--resume", "auto", status=2).err
    assert "not propose_refine" in error


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("Mien", {}, "Did you mean 'Mine'"),
        ("NoKeys", {}, "Derive it from ProposeRefine.Config"),
        ("Coarse", {"train.max_steps": 1}, "stride of 4 pixels, but the model's keys ask for 2"),
        ("Mine", {"model.sise": 2}, "Did you mean 'model.size'"),
    ],
)
def test_mistakes_are_explained(cli, stacks, model_file, tmp_path, name, keys, message):
    flags = train_flags(stacks, tmp_path, keys, model__name=f"{model_file}:{name}")
    assert message in cli("train", *flags, status=2).err


@pytest.mark.slow
def test_spawned_ranks_get_the_models_keys(stacks, model_file, tmp_path):
    flags = train_flags(stacks, tmp_path, model__name=f"{model_file}:Mine", model__size=3, train__max_steps=2)
    python("-m", "unraster", "train", *flags, "--nproc_per_node", 2)
    assert (checkpoint(tmp_path)["ranks"], checkpoint(tmp_path)["config"]["model"]["size"]) == (2, 3)
