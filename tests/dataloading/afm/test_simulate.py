import time

import h5py
import numpy as np
import psutil
import pytest
from running import checkpoint, start, train_flags

WATER = "3\nwater\nO 0 0 0 -0.4\nH 0.96 0 0 0.2\nH -0.24 0.93 0 0.2\n"
SMALL = ["--size", 24, "--slices", 2]


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def datasets(path):
    with h5py.File(path) as file:
        return {name: file[name][:] for name in file}


def are_equal(*paths):
    first, *others = map(datasets, paths)
    return all(np.array_equal(first[name], other[name]) for other in others for name in first)


def test_a_simulated_atom_lies_under_its_label(cli, tmp_path):
    argon = saved(tmp_path, "a.xyz", "1\n\nAr 0 0 0 0\n")
    cli("simulate", argon, "--out", tmp_path / "a.h5", "--size", 48, "--slices", 1, "--poses", 6, "--bits", 32)
    data = datasets(tmp_path / "a.h5")
    assert data["sw"][0, :, :2].tolist() == [[0, 0], [11.75, 11.75]]
    for stack, (atom,) in zip(data["x"], data["xyz"], strict=True):
        image = stack[0, :, :, 0]
        weights = np.abs(image - np.median(image)) ** 4
        centre = 0.25 * (np.indices(image.shape) * weights).sum((1, 2)) / weights.sum()
        assert centre == pytest.approx(atom[:2], abs=0.2)  # a probe that rests off its axis slides more one way
    assert np.ptp(data["xyz"][:, 0, 0]) > 1


@pytest.mark.slow
def test_shards_and_a_killed_job_make_the_same_file_and_it_trains(cli, tmp_path):
    words = ["simulate", saved(tmp_path, "a.smi", "C=O\nC#N\nFC=C\nO\n"), *SMALL, "--poses", 300, "--out"]
    assert "appears once" in cli(*words, tmp_path / "shards.h5", "--shard", 1, "--shards", 2).out
    assert "other molecules or settings" in cli(*words, tmp_path / "shards.h5", "--tip", "Xe", status=2).err
    cli(*words, tmp_path / "shards.h5", "--shard", 0, "--shards", 2)

    job = start("-m", "unraster", *words, tmp_path / "killed.h5")
    while not list(tmp_path.glob("killed.h5.parts/*.h5")):
        assert job.poll() is None
        time.sleep(0.005)
    workers = psutil.Process(job.pid).children()
    job.kill()
    job.communicate()  # which would wait for ever for a worker that lived on
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, 0.5)[1])
    assert " 0/1200" not in cli(*words, tmp_path / "killed.h5").err

    assert are_equal(tmp_path / "shards.h5", tmp_path / "killed.h5")
    assert not list(tmp_path.glob("*.parts"))
    assert "holds 1200 stack(s)" in cli(*words, tmp_path / "shards.h5").out
    keys = {"train__max_steps": 2, "data__val_batch_size": 300}
    assert "900 training and 300 validation" in cli("train", *train_flags(tmp_path / "shards.h5", tmp_path, **keys)).err
    assert checkpoint(tmp_path)["task"]["measured"]["slices"] == 2


def test_simulate_overwrites_no_file(cli, tmp_path):
    out = saved(tmp_path, "mine.h5", "precious")
    assert "Give --overwrite" in cli("simulate", saved(tmp_path, "a.xyz", WATER), "--out", out, status=2).err
    assert out.read_text() == "precious"


def test_varied_stacks_differ_in_their_heights_and_have_neighbours(cli, tmp_path):
    molecules = saved(tmp_path, "a.smi", "C=O\nClC#N\n")
    cli("simulate", molecules, "--out", tmp_path / "a.h5", "--size", 40, "--slices", 3, "--poses", 40, "--varied")
    data = datasets(tmp_path / "a.h5")
    assert np.ptp(data["x"], axis=(2, 3)).min() == 255
    assert len(np.unique(np.ptp(data["sw"][..., 2], axis=1).round(4))) > 20
    assert (data["xyz"][..., -1] > 0).sum(1).max() > 4


@pytest.mark.parametrize(
    "flags",
    ["--tip Xe", "--tip Cl", "--stiffness 0.8", "--charge 0.1", "--amplitude 0.5", "--z-step 0.05", "--radii o=1.4"],
)
def test_each_setting_changes_the_stack_and_not_the_pose(cli, tmp_path, flags):
    words = ["simulate", saved(tmp_path, "a.smi", "O=CC=O"), "--size", 40, "--bits", 32, "--out"]
    cli(*words, tmp_path / "usual.h5")
    cli(*words, tmp_path / "other.h5", *flags.split())
    usual, other = datasets(tmp_path / "usual.h5"), datasets(tmp_path / "other.h5")
    assert np.array_equal(usual["xyz"], other["xyz"])
    assert np.linalg.norm(usual["x"] - other["x"]) > 0.05 * np.linalg.norm(usual["x"])


@pytest.mark.parametrize("flags", ["--radii Br", "--radii Qq=2", "--radii Br=190", "--amplitude 50", "--tip Ar"])
def test_a_setting_in_the_wrong_form_or_unit_is_refused(cli, capsys, tmp_path, flags):
    with pytest.raises(SystemExit, match="2"):
        cli("simulate", "a.smi", "--out", tmp_path / "a.h5", *flags.split())
    assert f"argument {flags.split()[0]}" in capsys.readouterr().err


def test_all_bad_lines_of_all_files_are_listed_at_once(cli, tmp_path):
    files = saved(tmp_path, "a.smi", "CC\n" + "C(C\n" * 30), saved(tmp_path, "b.xyz", WATER.replace("O", "Qq"))
    message = cli("simulate", *files, "--out", tmp_path / "a.h5", status=2).err
    assert message.count("is not a valid SMILES") == 30
    assert "b.xyz, line 3" in message
    assert not list(tmp_path.glob("a.h5*"))
