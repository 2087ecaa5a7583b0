import importlib
import os
import shutil

import pytest
import torch
from hypothesis import settings
from running import LEARNING, made_once, on_ranks, run_folder, toy_flags, train_flags
from small_tasks import data_of
from synthetic import random_molecules, write_stacks

from unraster.commands import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # or commands would choose by the machine's load


TRAINED = {"trained", "roads", "vessels", "overfitted", "learned", "staged", "matcher"}  # fixtures that have learned


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if TRAINED.intersection(item.fixturenames):
            item.add_marker("learning")
    items.sort(key=lambda item: "cluster" not in item.fixturenames)  # these mostly wait, so they start first


@pytest.fixture(autouse=True)
def _own_environment():
    """Training in this process sets variables, such as CUDA_VISIBLE_DEVICES."""
    before = os.environ.copy()
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(autouse=True)
def _own_cache(_own_environment, tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")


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


@pytest.fixture
def toy(cli, monkeypatch):
    """Trains trouble.py's task in this process, and gives what it printed."""
    importlib.import_module("trouble")  # which registers the task

    def run(save_path, *words, trouble="{}", status=0, **settings):
        monkeypatch.setenv("TROUBLE", trouble)
        return cli("train", *toy_flags(save_path, **settings), *words, status=status).err

    return run


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder of trouble.py's run on so many ranks, with no trouble."""

    def folder(ranks):
        def train(save_path):
            os.environ.pop("TROUBLE", None)
            on_ranks(ranks, "train", *toy_flags(save_path))

        return run_folder(made_once(tmp_path_factory, f"unbroken-{ranks}", train))

    return folder


@pytest.fixture(scope="session")
def molecules():
    return random_molecules(24)


@pytest.fixture(scope="session")
def stacks(tmp_path_factory, molecules):
    return (
        made_once(tmp_path_factory, "data", lambda folder: write_stacks(folder / "stacks.h5", molecules)) / "stacks.h5"
    )


@pytest.fixture(scope="session")
def trained(tmp_path_factory, stacks):
    """The folder of a run that has overfitted `stacks`."""

    def train(save_path):
        keys = {"data__val_path": stacks, "data__batch_size": 8, "train__max_steps": 600, "train__val_interval": 100}
        assert main(["train", *train_flags(stacks, save_path, LEARNING, **keys)]) == 0

    return run_folder(made_once(tmp_path_factory, "trained", train))


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A task's small data set, by its name."""
    return data_of(tmp_path_factory)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def opened(browser):
    """Fails on any error, alert or request for another file."""
    page, trouble = browser.new_page(), []
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url.endswith(".html") or trouble.append(request.url))
    yield lambda folder, name="report.html": page.goto((folder / name).as_uri()) and page
    page.close()
    assert not trouble
