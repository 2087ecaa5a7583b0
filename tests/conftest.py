import os

import pytest
import torch
from hypothesis import settings
from running import run_folder, train_flags
from synthetic import random_molecules, write_stacks

from unraster.commands import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_environment():
    """Training in this process sets variables, such as CUDA_VISIBLE_DEVICES."""
    before = os.environ.copy()
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def cli(capsys):
    """Runs `unraster` in this process, checks its exit status, and gives what it printed."""

    def run(*words, status=0):
        capsys.readouterr()
        found = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def molecules():
    return random_molecules(24)


@pytest.fixture(scope="session")
def stacks(tmp_path_factory, molecules):
    return write_stacks(tmp_path_factory.mktemp("data") / "stacks.h5", molecules)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, stacks):
    """The folder of a run that has overfitted `stacks`."""
    save_path = tmp_path_factory.mktemp("trained")
    settings = {"data__val_path": stacks, "data__batch_size": 8, "train__max_steps": 600, "train__val_interval": 100}
    assert main(["train", *train_flags(stacks, save_path, **settings)]) == 0
    return run_folder(save_path)
