import json
from pathlib import Path

import numpy as np
import pytest
import torch
from launching import equal
from running import checkpoint, on_ranks, run_folder, train_flags

from unraster.configs.loader import load_config
from unraster.dataloading.afm.augment import RANDOM_NUMBERS, AugmentDraws, drop_slices
from unraster.dataloading.afm.simulated import split_molecules
from unraster.dataloading.sampling import BatchDraw
from unraster.tasks.build import build_model_for_training, open_datasets
from unraster.tasks.load import load_model
from unraster.tasks.registries import make_task

SMILES = "c1ccccc1 c1ccncc1 c1ccoc1 Fc1ccccc1 C=CC=O N#CC=C F/C=C/F F/C=C\\F O=CC=O c1cc[nH]c1 C#CC#C NC=O"


@pytest.fixture
def smiles_file(tmp_path):
    (tmp_path / "molecules.smi").write_text(SMILES.replace(" ", "\n"))
    return tmp_path / "molecules.smi"


def config_for(path, *keys):
    return load_config(["afm"], ["data.data_path", str(path), *map(str, keys)])


def read(dataset, indices, seeds):
    return dataset.read(BatchDraw(np.array(indices), np.array(seeds, np.uint64)))


def test_a_sample_follows_from_its_seed_whatever_its_batch(smiles_file):
    train, _, _ = split_molecules(config_for(smiles_file, "simulation.varied", True, "augment.scale", 0.1))
    together, alone = read(train, [0, 1, 1], [5, 6, 7]), read(train, [1], [7])
    assert torch.equal(together.stacks[2], alone.stacks[0])
    assert torch.equal(together.atoms.positions[2, : alone.atoms.radii.shape[1]], alone.atoms.positions[0])
    assert not torch.equal(together.stacks[1], together.stacks[2])


@pytest.mark.parametrize("seed", range(4))
def test_no_molecule_is_on_both_sides_not_even_as_a_stereoisomer(smiles_file, seed):
    train, val, _ = split_molecules(config_for(smiles_file, "data.seed", seed, "data.val_share", 0.5))
    sides = [{key for _, key in side.identities()} for side in (train, val)]
    assert len(sides[0]) + len(sides[1]) == len(sides[0] | sides[1]) == 11


def test_a_magnified_atom_stays_under_its_label(tmp_path):
    (tmp_path / "atoms.smi").write_text("[C]\n[N]\n[O]\n")
    train, _, _ = split_molecules(config_for(tmp_path / "atoms.smi", "augment.scale", 0.3))
    batch = read(train, [0] * 8, range(8))
    for stack, (position,) in zip(batch.stacks.numpy(), batch.atoms.positions.numpy(), strict=True):
        brightest = np.unravel_index(stack[-1].argmax(), stack[-1].shape)
        assert 0.25 * np.array(brightest) == pytest.approx(position[:2], abs=0.5)


def test_dropping_slices_keeps_the_nearest_and_interpolates_the_rest(smiles_file):
    numbers = torch.zeros(3, RANDOM_NUMBERS)
    numbers[:, -2:] = torch.tensor([[0.1, 0.0], [0.1, 0.4], [0.9, 0.0]])  # one slice, two slices, and all
    stacks = (torch.arange(10.0) ** 2)[None, :, None, None].expand(3, 10, 2, 2)
    config = config_for(smiles_file, "augment.drop_slices", 0.5).augment
    one, two, every = drop_slices(stacks, AugmentDraws.from_uniform(numbers), config)[..., 0, 0].tolist()
    assert (one, two, every) == ([81] * 10, pytest.approx(list(range(0, 82, 9))), stacks[0, :, 0, 0].tolist())


def test_a_run_on_molecules_resumes_bit_for_bit_with_other_workers_and_is_scored(cli, smiles_file, tmp_path):
    keys = {
        "data__max_val_samples": 4,
        "simulation__varied": True,
        "train__max_steps": 6,
        "train__checkpoint_every": 3,
        "train__keep_last": 3,
    }
    cli("train", *train_flags(smiles_file, tmp_path / "whole", **keys))
    halfway = min((run_folder(tmp_path / "whole") / "checkpoints").glob("step_*.pt"))
    cli("train", *train_flags(smiles_file, tmp_path / "resumed", data__num_workers=2, **keys), "--resume", halfway)
    assert equal(checkpoint(tmp_path / "whole")["net"], checkpoint(tmp_path / "resumed")["net"])

    run = run_folder(tmp_path / "whole")
    assert cli("evaluate", run, "--json").out == cli("evaluate", run, "--json").out
    assert "node_f1" in json.loads(cli("evaluate", run, smiles_file, "--json", "--out", tmp_path / "report").out)
    smiles_file.write_text(smiles_file.read_text().replace("C#CC#C", "C#CC#N"))
    flags = train_flags(smiles_file, tmp_path / "changed", **keys)
    assert "data that the run began with" in cli("train", *flags, "--resume", halfway, status=2).err


@pytest.mark.slow
def test_two_ranks_train_on_the_same_stacks_as_one(cli, smiles_file, tmp_path):
    keys = {
        "data__max_val_samples": 4,
        "train__max_steps": 1,
        "model__norm": "group",
        "train__optimizer": "sgd",
        "train__warmup_epochs": 0,
    }
    cli("train", *train_flags(smiles_file, tmp_path / "one", **keys))
    on_ranks(2, "train", *train_flags(smiles_file, tmp_path / "two", **keys))
    torch.testing.assert_close(checkpoint(tmp_path / "one")["net"], checkpoint(tmp_path / "two")["net"])


def test_validation_may_be_stored_stacks(cli, smiles_file, stacks, tmp_path):
    printed = cli("train", *train_flags(smiles_file, tmp_path, data__val_path=stacks, train__max_steps=1)).err
    assert "1032 training and 24 validation" in printed


def test_unlisted_elements_are_named_with_the_override_that_adds_them(cli, smiles_file, tmp_path):
    smiles_file.write_text("CC\nc1ccsc1\nIc1ccccc1\n")
    message = cli("train", *train_flags(smiles_file, tmp_path), status=2).err
    assert "line 2: S is not listed" in message
    assert "data.element_groups '[H, C, N, O, F, S, I]'" in message


def test_shipped_weights_keep_what_they_know_under_other_classes(smiles_file):
    shipped = load_model(Path("afm-co"), "cpu", [])
    known = shipped.task.class_names.tolist()
    groups = ["Se", *known[::-1]]
    keys = ["data.element_groups", f"[{', '.join(groups)}]", "data.bond_radii", "{Se: 1.1, Cu: 1.3}"]
    task = make_task(config_for(smiles_file, *keys, "train.init_from", "afm-co"), torch.device("cpu"))
    open_datasets(task)
    notes = []
    net = build_model_for_training(task, notes)
    assert len(notes) == 1, notes
    for name in ("dense_head", "correction"):
        theirs, ours = getattr(shipped.net, name).weight[4:], getattr(net, name).weight[4:]
        assert torch.equal(ours[groups.index("N")], theirs[known.index("N")])
        assert torch.equal(ours[0], theirs[known.index("S" if "S" in known else "O")])


def test_a_model_that_learned_from_few_slices_takes_one_image(cli, smiles_file, tmp_path):
    np.save(tmp_path / "image.npy", np.random.default_rng(0).normal(size=(40, 40)))
    for share, status in ((0, 2), (0.5, 0)):
        cli(
            "train",
            *train_flags(
                smiles_file,
                tmp_path / str(share),
                augment__drop_slices=share,
                data__max_val_samples=2,
                train__max_steps=1,
            ),
        )
        words = ["predict", run_folder(tmp_path / str(share)), tmp_path / "image.npy", "--pixel-size", 0.25]
        assert ("has 1 height" in cli(*words, "--out", tmp_path / "a.json", status=status).err) == bool(status)


def test_init_lists_the_elements_of_molecules_and_check_draws_them(cli, smiles_file, tmp_path):
    smiles_file.write_text("c1ccsc1\nIc1ccccc1\nCC=O\n")
    cli("init", smiles_file, "--out", tmp_path / "mine.yaml")
    assert load_config([str(tmp_path / "mine.yaml")], []).data.element_groups == tuple(zip(("H", "C", "O", "S", "I")))
    cli(
        "check",
        "--config",
        tmp_path / "mine.yaml",
        "--out",
        tmp_path / "a.png",
        "--override",
        "data.max_val_samples",
        4,
    )
    assert (tmp_path / "a.png").exists()
