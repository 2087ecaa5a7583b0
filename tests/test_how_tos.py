"""The examples of the pages on extending unraster, done to a copy of the package as those pages say."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
import scipy.io
from manual import code_blocks, shell_commands
from running import ROOT, logged, python

from unraster.dataloading.afm.dataset import DEMO_DATA

pytestmark = pytest.mark.slow

HOW_TO = ROOT / "docs" / "how-to"
RUN_ALL = "import json, sys; from unraster.commands import main; sys.exit(any(map(main, json.loads(sys.argv[1]))))"


@pytest.fixture
def package(tmp_path):
    left_out = shutil.ignore_patterns(".*", "tests", "docs", "benchmarks", "runs", "build", "demo")
    return shutil.copytree(ROOT, tmp_path / "site" / "unraster", ignore=left_out)


def write_files(page, folder):
    """Write each code block whose first line is a comment with its path."""
    for block in (*code_blocks(page, "python"), *code_blocks(page, "yaml")):
        if named := re.match(r"# (\S+)\n", block):
            (folder / named[1]).parent.mkdir(exist_ok=True)
            (folder / named[1]).write_text(block)


def run_commands(page, folder):
    """Run the page's commands in one process, which imports the copy of the package if there is one."""
    commands = [words[1:] for words in shell_commands(page)]
    return python("-c", RUN_ALL, json.dumps(commands), cwd=folder, env={"PYTHONPATH": str(folder / "site")})


def test_the_models_train_and_predict(small_data, stacks, tmp_path):
    page = HOW_TO / "add-a-model.md"
    write_files(page, tmp_path)
    shutil.copytree(small_data("roads"), tmp_path / "data")
    shutil.copy(stacks, tmp_path / "train.h5")
    run_commands(page, tmp_path)
    assert len((tmp_path / "roads.jsonl").read_text().splitlines()) == len(list((tmp_path / "data/images").iterdir()))
    shutil.rmtree(tmp_path / "runs/roads_0")
    assert logged(tmp_path, "loss")[0]["loss_sparsity"] > 0


def test_each_format_is_one_file(package, tmp_path):
    page = HOW_TO / "add-a-format.md"
    write_files(page, package)
    y, x = np.mgrid[:70, :120]
    mask = np.abs(np.hypot(x - 60, y) - 50) < 3  # half a circle
    np.savetxt(tmp_path / "mask.asc", mask)
    with h5py.File(DEMO_DATA / "unseen.h5") as file:
        stack = file["x"][0, 0].astype(float)
    scipy.io.savemat(tmp_path / "scan.mat", {"df": stack, "pixel_size": 0.25, "heights": 5 - 0.1 * np.arange(10)})
    printed, _ = run_commands(page, tmp_path)
    assert re.search(r"apls +1.0000", printed)
    rows = [line.split() for line in (tmp_path / "lines.obj").read_text().splitlines()]
    nodes = np.array([row[1:3] for row in rows if row[0] == "v"], float)
    assert len(rows) == 2 * len(nodes) - 1
    assert nodes[:, 1].max() == pytest.approx(50, abs=2)
    assert (tmp_path / "molecule.obj").read_text().count("l ") > 3


def test_a_built_in_task_is_its_own_files_and_one_line(package, tmp_path):
    page = HOW_TO / "add-a-task.md"
    write_files(page, package)
    jobs = (package / "jobs.py").read_text()
    (package / "jobs.py").write_text(jobs.replace("}\nJOB_OF_TASK", code_blocks(page, "python")[0] + "}\nJOB_OF_TASK"))
    x = np.linspace(-1, 1, 50)
    np.savetxt(tmp_path / "points.txt", np.c_[x, x**2])
    run_commands(page, tmp_path)
    assert np.loadtxt(tmp_path / "fitted.txt").shape == (50,)
