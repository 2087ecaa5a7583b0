import json

import h5py
import matplotlib.image
import pytest

from unraster.dataloading.afm import DEMO_DATA
from unraster.dataloading.molecules import read_molecules


def test_the_embedded_data_is_small_and_made_from_the_listed_molecules():
    assert sum(path.stat().st_size for path in DEMO_DATA.iterdir()) < 5_000_000
    listed = {}
    for name in ("train", "unseen"):
        listed[name] = [molecule.smiles for molecule in read_molecules(DEMO_DATA / f"{name}.smi")]
        with h5py.File(DEMO_DATA / f"{name}.h5") as file:
            assert file["smiles"].asstr()[:].tolist() == listed[name]
    assert not set(listed["train"]) & set(listed["unseen"])


@pytest.mark.slow
def test_the_demo_finds_atoms_in_unseen_stacks_and_draws_them(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo" / "afm-1").mkdir(parents=True)
    assert "afm-2/samples.png" in cli("demo", "--override", "train.max_steps", 200).out
    assert json.loads((tmp_path / "demo/afm-2/scores.json").read_text())["node_f1"] > 0.9
    picture = matplotlib.image.imread(tmp_path / "demo/afm-2/samples.png")
    assert ((picture[..., 0] > 0.9) & (picture[..., 2] < 0.1)).sum() > 1000  # bonds are orange
