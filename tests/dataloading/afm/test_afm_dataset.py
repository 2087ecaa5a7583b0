import pickle

import h5py
import numpy as np
import pytest
import torch
from running import logged, train_flags
from synthetic import chain, random_molecules, write_stacks

from unraster.configs.afm.schema import AfmData
from unraster.dataloading.afm.dataset import AfmDataset, LabelledFile, open_splits
from unraster.dataloading.sampling import BatchDraw
from unraster.errors import InputError


def edit(path, name, place, value):
    with h5py.File(path, "r+") as file:
        file[name][place] = value


def replace(path, name, values=None):
    with h5py.File(path, "r+") as file:
        del file[name]
        if values is not None:
            file[name] = values


def scale(path, name, factor):
    with h5py.File(path, "r+") as file:
        file[name][:] = file[name][:] * factor


def rename(path):
    with h5py.File(path, "r+") as file:
        file.move("x", "images")


def damage_a_chunk(path):
    with h5py.File(path, "r+") as file:
        pixels = file.pop("x")[:]
        file.create_dataset("x", data=pixels, chunks=(1, *pixels.shape[1:]), compression="gzip")
        file["x"].id.write_direct_chunk((3, 0, 0, 0, 0), b"not gzip")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:50000]), "cut short"),
        (lambda path: path.write_text("no HDF5"), "cannot be read as HDF5"),
        (damage_a_chunk, "x is damaged in sample 3"),
        (rename, "no dataset 'x'; it holds: images, sw, xyz"),
        (lambda path: replace(path, "xyz"), "no dataset 'xyz'"),
        (lambda path: replace(path, "x", np.zeros((6, 32, 32))), "x has shape (6, 32, 32). Store it as"),
        (lambda path: replace(path, "x", np.zeros((6, 1, 6, 32, 32))), "x has shape (6, 1, 6, 32, 32)"),
        (lambda path: replace(path, "x", np.zeros((0, 1, 32, 32, 6))), "no samples"),
        (lambda path: replace(path, "xyz", np.zeros((5, 4, 5))), "for the 6 samples of x"),
        (lambda path: replace(path, "xyz", np.zeros((6, 4, 4))), "xyz has shape (6, 4, 4)"),
        (lambda path: replace(path, "sw", np.zeros((6, 3))), "sw has shape (6, 3)"),
        (lambda path: edit(path, "sw", 2, 0), "sw is empty or not finite in sample 2"),
        (lambda path: edit(path, "sw", np.s_[:, 1, 0], 1e4), "scan window is in angstrom"),
        (lambda path: edit(path, "xyz", np.s_[[1, 4], 0, 4], 17), "sample 1, 4: element Cl (atomic number 17)"),
        (lambda path: edit(path, "xyz", (2, 0, 4), 6.5), "sample 2: the last column holds 6.5"),
        (lambda path: edit(path, "xyz", (2, 0, 4), 200), "sample 2: the last column holds 200"),
        (lambda path: edit(path, "xyz", (5, 1, 0), np.nan), "sample 5: a position is NaN"),
        (lambda path: edit(path, "x", np.s_[[0, 5], 0, 3, 3, 1], np.nan), "NaN or infinite pixels in sample 0, 5"),
        (lambda path: scale(path, "xyz", [-1, 1, 1, 1, 1]), "lie on their image"),
        (lambda path: edit(path, "xyz", np.s_[:, :, 4], 0), "no atom to learn"),
        (lambda path: scale(path, "xyz", [0.1, 0.1, 0.1, 1, 1]), "overlap others. Check that it is in angstrom"),
        (lambda path: scale(path, "sw", 1e-10), "scan window is in angstrom"),
    ],
)
def test_a_bad_file_is_refused_before_a_run_folder_is_made(cli, tmp_path, spoil, message):
    path = write_stacks(tmp_path / "data.h5", random_molecules(6))
    spoil(path)
    error = cli("train", *train_flags(path, tmp_path, train__max_steps=1), status=2).err
    assert str(path) in error
    assert message in error
    assert not (tmp_path / "runs").exists()


def test_a_loader_worker_names_a_sample_that_turns_out_damaged(cli, tmp_path):
    path = write_stacks(tmp_path / "data.h5", random_molecules(6), x=np.zeros((6, 1, 32, 32, 6), np.uint8))
    damage_a_chunk(path)
    error = cli("train", *train_flags(path, tmp_path, train__epochs=9, data__num_workers=1), status=2).err
    assert "damaged in sample 3" in error
    assert "Traceback" not in error


def test_awkward_samples_train(cli, tmp_path):
    lone_atoms = np.array([[2, 2, 0, 0, 6], [6, 6, 0, 0, 8.0]])
    crowd = np.array([[0.8 + 1.4 * i, 0.8 + 1.4 * j, 0, 0, 6] for i in range(5) for j in range(5)])
    path = write_stacks(tmp_path / "a.h5", [lone_atoms, crowd, np.zeros((0, 5)), *random_molecules(1)])
    edit(path, "x", np.s_[3, 0, :, :, 2], 7.0)
    flags = train_flags(path, tmp_path, train__max_steps=8, data__val_path=path, data__batch_size=1)
    assert "refines that many queries" in cli("train", *flags).err
    assert torch.tensor([line["loss"] for line in logged(tmp_path, "loss")]).isfinite().sum() == 8


def test_a_substrate_is_ignored_and_a_group_shares_a_label(tmp_path):
    rows = np.array([[1, 1, 9, 0, 29], [3, 3, 5.0, 0, 6], [0, 0, 0, 0, 0], [4, 3, 4.5, 0, 17], [5, 5, 2, 0, 29]])
    path = write_stacks(tmp_path / "a.h5", [rows])
    config = AfmData(data_path=path, ignore_elements="Cu", element_groups=["H", "C", ["F", "Cl"]])
    atoms = LabelledFile(path, config).labels.read(np.array([0]))
    assert atoms.positions.tolist() == [[[3, 3, 0], [4, 3, -0.5]]]
    assert atoms.labels.tolist() == [[1, 2]]
    assert atoms.radii[0].tolist() == pytest.approx([0.77, 0.99])


def test_a_file_without_windows_takes_its_pixels_from_the_config(tmp_path):
    molecules = [rows - [4, 4, 0, 0, 0] for rows in random_molecules(3)]
    path = write_stacks(tmp_path / "a.h5", molecules, origin=(-4, -4), sw=None)
    with pytest.raises(InputError, match=r"set data\.pixel_size and data\.origin"):
        LabelledFile(path, AfmData(data_path=path))
    file = LabelledFile(path, AfmData(data_path=path, pixel_size=0.25, origin=(-4, -4)))
    assert "0.25 angstrom" in file.notes[0]
    assert file.labels.read(np.array([0])).positions[0, 0, :2].tolist() == pytest.approx(molecules[0][0, :2] + 4)


def test_all_poses_of_a_molecule_stay_on_one_side(tmp_path):
    random = np.random.default_rng(0)
    kinds = [[1, a, b, 9] for a in (6, 7, 8) for b in (6, 7, 8)]
    path = write_stacks(tmp_path / "a.h5", [chain(random, 4, kind) for _ in range(5) for kind in kinds])
    train, val, _ = open_splits(AfmData(data_path=path))
    assert (len(train), len(val)) == (40, 5)
    assert len(set(val.samples % 9)) == 1


def test_reading_lazily_from_memory_and_after_pickling_agree(stacks):
    lazy, held = (AfmDataset(LabelledFile(stacks, AfmData(data_path=stacks)), np.arange(2, 20)) for _ in range(2))
    held.cache(torch.device("cpu"))
    draw = BatchDraw(np.array([5, 6, 7, 0, 0, 17]), np.arange(6, dtype=np.uint64))
    for other in (held, pickle.loads(pickle.dumps(lazy))):
        torch.testing.assert_close(other.read(draw), lazy.read(draw), rtol=0, atol=0)


def test_a_file_far_larger_than_memory_trains(cli, tmp_path, stacks):
    samples = 50_000  # 300 GB of pixels, of which HDF5 stores none until they are written
    with h5py.File(stacks) as small, h5py.File(tmp_path / "huge.h5", "w") as huge:
        huge.create_dataset("x", (samples, 1, 512, 512, 6), np.float32, chunks=(1, 1, 512, 512, 6))
        huge["xyz"] = np.resize(small["xyz"], (samples, *small["xyz"].shape[1:]))
    settings = {"train__max_steps": 2, "data__pixel_size": 0.25, "data__val_path": stacks}
    assert "50000 training" in cli("train", *train_flags(tmp_path / "huge.h5", tmp_path, **settings)).err
