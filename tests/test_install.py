"""The package as users get it: from a wheel and from a git URL, outside the checkout, and with no extra."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np
import pytest
from packaging.requirements import Requirement
from running import ROOT

from unraster.dataloading.afm.dataset import DEMO_DATA

pytestmark = pytest.mark.slow


def run(*words, **options):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, env=clean | {"OMP_NUM_THREADS": "1"}, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def required(texts, extras=("",)):
    return [
        each
        for each in map(Requirement, texts or ())
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in extras)
    ]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Of the files that git has or would add, so that nothing ignored can help."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        run("git", *words, cwd=folder)
    return folder


def installed(source, folder):
    """A new environment, which is linked to just the declared dependencies: fetching torch again would take minutes."""
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", source)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    waiting, seen = required(next(metadata.distributions(name="unraster", path=[str(site)])).requires), set()
    while waiting:
        if (key := ((wanted := waiting.pop()).name.lower(), *sorted(wanted.extras))) not in seen:
            seen.add(key)
            distribution = metadata.distribution(wanted.name)
            waiting += required(distribution.requires, ("", *wanted.extras))
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(distribution.locate_file(top))
    return folder / "bin/unraster"


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_and_the_shipped_weights_work_with_no_extra(repository, tmp_path, way):
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, shutil.copytree(repository, tmp_path / "copy"))
        (source,) = tmp_path.glob("*.whl")
    unraster, home = installed(source, tmp_path / "environment"), tmp_path / "home"
    home.mkdir()
    assert "None" in run(unraster.with_name("python"), "-c", "import importlib.util as u; print(u.find_spec('ppafm'))")

    assert list((tmp_path / "environment").glob("lib/*/site-packages/unraster/inference/afm/page.html"))

    if way == "wheel":  # pip makes the same wheel of the repository
        run(unraster, "demo", "--override", "train.max_steps", 10, cwd=home)
        assert (home / "demo/afm-1/report.html").is_file()
    with h5py.File(DEMO_DATA / "unseen.h5") as file:
        np.savez(home / "scan.npz", data=file["x"][0, 0], lengthX=12, lengthY=12)
        atoms = file["xyz"][0]
    run(unraster, "predict", "afm-co", "scan.npz", "--out", "molecule.json", cwd=home)
    found = np.array([node["pos"] for node in json.loads((home / "molecule.json").read_text())["nodes"]])
    visible = atoms[(atoms[:, 4] > 0) & (atoms[:, 2] > -0.8), :3]
    assert (np.linalg.norm(visible[:, None] - found, axis=2).min(1) < 0.35).mean() > 0.8
