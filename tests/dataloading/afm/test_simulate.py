import os
import time

import h5py
import numpy as np
import pyopencl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from running import checkpoint, start, train_flags
from scipy.spatial.distance import pdist

from unraster.dataloading.afm.simulate.geometry import lay_flat
from unraster.dataloading.afm.simulate.molecules import read_molecules
from unraster.errors import InputError

WATER = "3\nwater\nO 0 0 0 -0.4\nH 0.96 0 0 0.2\nH -0.24 0.93 0 0.2\n"
SMALL = ["--size", 24, "--slices", 2]


@pytest.fixture
def opencl():
    try:
        pyopencl.get_platforms()
    except pyopencl.Error:
        if os.environ.get("CI"):
            raise
        pytest.skip("no OpenCL driver is installed")


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def datasets(path):
    with h5py.File(path) as file:
        return {name: file[name][:].tolist() for name in file}


@pytest.mark.parametrize(
    "text",
    [
        "OC\nc1ccccc1F\n",
        "\ufeffSMILES\tname\r\n\r\n# two\r\n  OC\tmethanol\r\nc1ccccc1F fluorobenzene",
        'smiles;name\n"OC";a\n;\nc1ccccc1F;b\n',
    ],
)
def test_smiles_as_people_save_them(tmp_path, text):
    molecules = read_molecules(saved(tmp_path, "a.SMI", text))
    assert [(each.smiles, each.atoms) for each in molecules] == [("CO", 6), ("Fc1ccccc1", 12)]


@pytest.mark.parametrize(
    "text",
    [
        WATER,
        "\ufeff\r\n" + WATER.lower().replace("\n", "\r\n").replace(" ", "\t") + "\r\n",
        WATER.replace("O", "8").replace("H", "1"),
        WATER.replace("water", 'Properties=species:S:1:pos:R:3:initial_charges:R:1 pbc="F F F"'),
    ],
)
def test_xyz_as_people_save_it(tmp_path, text):
    _, water = read_molecules(saved(tmp_path, "a.xyz", text + "\n" + text.lstrip("\ufeff")))
    assert (water.given.numbers.tolist(), water.given.charges.tolist()) == ([8, 1, 1], [-0.4, 0.2, 0.2])
    assert water.given.positions[2].tolist() == [-0.24, 0.93, 0]


def test_missing_charges_are_estimated(tmp_path):
    (water,) = read_molecules(saved(tmp_path, "a.xyz", WATER.replace(" -0.4", "").replace(" 0.2\n", "\n")))
    assert water.given.charges == pytest.approx([-0.41, 0.205, 0.205], abs=0.01)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.smi", "CC\nC(C\nCC\nc1cc\n", r"(?s)line 2: 'C\(C' is not a valid.*line 4"),
        ("a.smi", "C.O\n", "several molecules"),
        ("a.smi", "\n", "holds no molecules"),
        ("a.xyz", WATER.replace("O", "Qq"), "line 3.*'Qq' is no element"),
        ("a.xyz", WATER.replace("0.96", "0.9.6"), "line 4"),
        ("a.xyz", WATER.replace("0.96", "nan"), "line 4"),
        ("a.xyz", WATER.replace("-0.4", "8"), "line 3.*no partial charge is that large"),
        ("a.xyz", WATER.replace("3\nw", "4\nw"), "ends before"),
        ("a.xyz", "my molecules\n" + WATER, "line 1: a frame starts with"),
        ("a.pdb", "", "give SMILES"),
    ],
)
def test_a_bad_molecule_is_named_by_its_line(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_molecules(saved(tmp_path, name, text))


@given(st.integers(0, 2**31))
def test_laying_flat_neither_bends_nor_mirrors(seed):
    positions = np.random.default_rng(seed).normal(size=(4, 3))
    flat = lay_flat(positions, np.array([6, 6, 8, 1]))
    assert pdist(flat) == pytest.approx(pdist(positions))
    assert np.linalg.det(flat[1:] - flat[0]) == pytest.approx(np.linalg.det(positions[1:] - positions[0]))
    assert np.ptp(flat[:, 2]) <= np.ptp(flat[:, 0]) or np.abs(flat[:3, 2]).max() < 0.05


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_a_simulated_atom_lies_under_its_label(cli, tmp_path):
    argon = saved(tmp_path, "a.xyz", "1\n\nAr 0 0 0 0\n")
    cli("simulate", argon, "--out", tmp_path / "a.h5", "--size", 48, "--slices", 1, "--poses", 6, "--bits", 32)
    data = {name: np.array(values) for name, values in datasets(tmp_path / "a.h5").items()}
    assert data["sw"][0, :, :2].tolist() == [[0, 0], [11.75, 11.75]]
    for stack, (atom,) in zip(data["x"], data["xyz"], strict=True):
        image = stack[0, :, :, 0]
        weights = np.abs(image - np.median(image)) ** 4
        centre = 0.25 * (np.indices(image.shape) * weights).sum((1, 2)) / weights.sum()
        assert centre == pytest.approx(atom[:2], abs=0.12)
    assert np.ptp(data["xyz"][:, 0, 0]) > 1


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_shards_and_a_killed_job_make_the_same_file_and_it_trains(cli, tmp_path):
    words = ["simulate", saved(tmp_path, "a.smi", "C=O\nC#N\nFC=C\nO\n"), *SMALL, "--poses", 10, "--out"]
    cli(*words, tmp_path / "whole.h5")

    assert "appears once" in cli(*words, tmp_path / "shards.h5", "--shard", 1, "--shards", 2).out
    assert "other molecules or settings" in cli(*words, tmp_path / "shards.h5", "--seed", 1, status=2).err
    cli(*words, tmp_path / "shards.h5", "--shard", 0, "--shards", 2)

    job = start("-m", "unraster", *words, tmp_path / "killed.h5")
    while not list(tmp_path.glob("killed.h5.parts/*.h5")):
        assert job.poll() is None
        time.sleep(0.01)
    job.kill()
    job.communicate()
    assert " 0/40" not in cli(*words, tmp_path / "killed.h5").err

    assert datasets(tmp_path / "whole.h5") == datasets(tmp_path / "shards.h5") == datasets(tmp_path / "killed.h5")
    assert not list(tmp_path.glob("*.parts"))
    assert "holds 40 stacks" in cli(*words, tmp_path / "whole.h5").out
    assert (
        "30 training and 10 validation"
        in cli("train", *train_flags(tmp_path / "whole.h5", tmp_path, train__max_steps=2, data__val_share=0.25)).err
    )
    assert checkpoint(tmp_path)["task"]["measured"]["slices"] == 2


def test_simulate_overwrites_no_file(cli, tmp_path):
    out = saved(tmp_path, "mine.h5", "precious")
    assert "Give --overwrite" in cli("simulate", saved(tmp_path, "a.xyz", WATER), "--out", out, status=2).err
    assert out.read_text() == "precious"


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_varied_stacks_differ_in_their_heights_and_have_neighbours(cli, tmp_path):
    molecules = saved(tmp_path, "a.smi", "C=O\nClC#N\n")
    cli("simulate", molecules, "--out", tmp_path / "a.h5", "--size", 40, "--slices", 3, "--poses", 20, "--varied")
    data = {name: np.array(values) for name, values in datasets(tmp_path / "a.h5").items()}
    assert np.isfinite(data["x"]).all()
    assert len(np.unique(np.ptp(data["sw"][..., 2], axis=1).round(4))) > 4
    assert (data["xyz"][..., -1] > 0).sum(1).max() > 4


@pytest.mark.slow
@pytest.mark.usefixtures("opencl")
def test_a_prediction_is_simulated_again_beside_the_scan(cli, tmp_path):
    cli("simulate", saved(tmp_path, "a.smi", "c1ccccc1\n"), "--out", tmp_path / "a.h5", "--size", 48, "--poses", 1)
    for name, more in (("plain.png", []), ("both.png", ["--simulate"])):
        cli("predict", "afm-co", tmp_path / "a.h5", "--out", tmp_path / name, *more)
    plain, both = (np.asarray(Image.open(tmp_path / name).convert("L"), float) for name in ("plain.png", "both.png"))
    assert both.shape[1] > 2 * plain.shape[1]
    scan, again = np.split(both[:, both.shape[0] :], 2)
    assert np.corrcoef(scan.ravel(), again.ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    "text",
    [
        WATER.replace(".", ","),
        WATER.replace(" -0.4\n", " -0.4 1\n").replace(" 0.2\n", " 0.2 2\n"),
        WATER.replace("0.96", "9.6*^-1").replace("water", "gdb 3") + "1 2 3\nO O\nInChI=1S/H2O\n",
    ],
    ids=["decimal commas", "a sixth column", "QM9"],
)
def test_an_xyz_keeps_its_places_and_charges(tmp_path, text):
    (water,) = read_molecules(saved(tmp_path, "a.xyz", text))
    assert (water.given.positions[1, 0], water.given.charges.tolist()) == (0.96, [-0.4, 0.2, 0.2])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_smiles_are_taken_from_their_column(tmp_path, separator):
    text = 'My molecules\nName,SMILES\nCO,CCO\n"a b",c1ccccc1\n'.replace(",", separator)
    assert [each.smiles for each in read_molecules(saved(tmp_path, "a.csv", text))] == ["CCO", "c1ccccc1"]
