import json
import re
import shutil

import h5py
import matplotlib.image
import pytest
from manual import code_blocks, shell_commands
from running import LEARNING_WORDS, ROOT

from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.dataloading.afm.simulate.molecules import read_molecules


def test_the_embedded_data_is_small_and_made_from_the_listed_molecules():
    assert sum(path.stat().st_size for path in DEMO_DATA.iterdir()) < 5_000_000
    listed = {}
    for name in ("train", "unseen"):
        listed[name] = [molecule.smiles for molecule in read_molecules(DEMO_DATA / f"{name}.smi")]
        with h5py.File(DEMO_DATA / f"{name}.h5") as file:
            assert file["smiles"].asstr()[:].tolist() == listed[name]
    assert not set(listed["train"]) & set(listed["unseen"])


@pytest.mark.slow
def test_the_demo_takes_a_new_folder_and_runs_to_its_picture(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo" / "afm-1").mkdir(parents=True)
    assert "afm-2/samples.png" in cli("demo", "--override", "train.max_steps", 5).out
    assert matplotlib.image.imread(tmp_path / "demo/afm-2/samples.png").std() > 0.05


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.learning
def test_the_demo_finds_atoms_in_unseen_stacks_and_draws_them(cli, tmp_path):
    cli("demo", "--out", tmp_path, "--override", "train.max_steps", 200, *LEARNING_WORDS)
    assert json.loads((tmp_path / "scores.json").read_text())["node_f1"] > 0.9
    picture = matplotlib.image.imread(tmp_path / "samples.png")
    assert ((picture[..., 0] > 0.9) & (picture[..., 2] < 0.1)).sum() > 1000  # bonds are orange


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.learning
@pytest.mark.parametrize(
    ("recipe", "steps", "score", "least"),
    [("roads", 150, "completeness", 0.8), ("vessels", 120, "completeness", 0.4), ("scenes", 200, "R@20", 0.3)],
)
def test_a_demo_learns_and_ends_in_a_picture(cli, tmp_path, recipe, steps, score, least):
    printed = cli("demo", recipe, "--out", tmp_path, "--override", "train.max_steps", steps, *LEARNING_WORDS)
    assert "samples.png" in printed.out
    assert json.loads((tmp_path / "scores.json").read_text())[score] > least
    picture = matplotlib.image.imread(tmp_path / "samples.png")
    assert ((picture[..., 0] > 0.85) & (picture[..., 1] > 0.5) & (picture[..., 2] < 0.2)).sum() > 1000
    assert "there already" in cli("demo", recipe, "--out", tmp_path, status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "score"),
    [
        ("vessels", "apls"),
        ("scenes", "R@20"),
        ("audio", "f1"),
        ("grasps", "penetration"),
        ("matching", "error"),
        ("multitask", "depth_rmse"),
    ],
)
def test_the_other_demos_run_to_their_report(cli, tmp_path, recipe, score):
    """That these tasks learn is tested in their own files."""
    assert score in cli("demo", recipe, "--out", tmp_path, "--override", "train.max_steps", 5).out
    assert json.loads((tmp_path / "scores.json").read_text())["scored_on"]["data"].startswith(str(tmp_path / "unseen"))
    assert matplotlib.image.imread(tmp_path / "samples.png").std() > 0.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "results"),
    [
        ("README.md", ["molecule.sdf", "report/report.html", "model.pt", "roads_demo/samples.png"]),
        ("docs/getting-started.md", ["check.png", "report/report.html", "molecule.png"]),
        ("docs/guides/centerlines.md", ["found/town_00.geojson"]),
    ],
)
def test_the_commands_of_a_page_run_in_their_order(cli, tmp_path, monkeypatch, page, results):
    """They run as printed, except that training is cut short and nothing is installed."""
    monkeypatch.chdir(tmp_path)
    for words in shell_commands(ROOT / page):
        if "train.max_minutes" in words:
            words[words.index("train.max_minutes") + 1] = "0.02"
        match words:
            case ["source", ".venv/bin/activate"] | ["pip", "install", "."]:
                pass
            case ["make", target]:
                assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.M)
            case ["printf", text, ">", target]:
                (tmp_path / target).write_text(text.replace("\\n", "\n"))
            case ["cp", source, target]:
                shutil.copy(ROOT / source, target)
            case ["python", "train.py", *arguments]:
                cli("train", *arguments)
            case ["unraster", "demo", *arguments]:
                cli("demo", *arguments, "--override", "train.max_steps", 2)
            case ["unraster", *arguments]:
                cli(*arguments)
            case _:
                pytest.fail(f"This test cannot run {words}. Add a case for it.")
    assert [name for name in results if not (tmp_path / name).exists()] == []


def test_the_python_example_writes_a_molecule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEMO_DATA / "unseen.h5", "test.h5")
    (code,) = code_blocks(ROOT / "docs/how-to/python.md", "python")
    exec(code, {})
    assert "V2000" in (tmp_path / "first.sdf").read_text()
