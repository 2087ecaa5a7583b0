"""A run folder can be copied, moved and branched, and nothing that a user has set is dropped in silence."""

import json
import shutil

import pytest
import torch
from config_files import layered
from running import checkpoint, contents, logged, run_folder, train_flags
from small_tasks import flags
from synthetic import write_stacks

from unraster.configs.loader import load_config
from unraster.errors import InputError


@pytest.fixture
def run(toy, tmp_path):
    toy(tmp_path / "first")
    return run_folder(tmp_path / "first")


def go_on(cli, folder, *overrides):
    words = ["--config", folder / "config.yaml", "--resume", "auto", "--device", "cpu", "--override"]
    return cli("train", *words, "train.max_steps", 35, *overrides).err


def last_step(folder):
    return torch.load(folder / "checkpoints/last.pt")["step"]


@pytest.mark.parametrize("place", ["second/runs/run_0", "first/runs/renamed", "anywhere"])
@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_run_goes_on_where_its_config_lies(cli, run, tmp_path, place, carry):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    carry(run, tmp_path / place)
    others = {path: data for path, data in contents(tmp_path).items() if not path.is_relative_to(tmp_path / place)}
    assert "resumed after step 30" in go_on(cli, tmp_path / place)
    assert last_step(tmp_path / place) == 35
    assert contents(tmp_path) == others | contents(tmp_path / place)


def test_data_that_has_moved_with_the_run_is_found(cli, molecules, tmp_path):
    (tmp_path / "old").mkdir()
    cli("train", *train_flags(write_stacks(tmp_path / "old/a.h5", molecules), tmp_path / "old", train__max_steps=2))
    (tmp_path / "old").rename(tmp_path / "new")
    assert str(tmp_path / "new/a.h5") in cli("evaluate", run_folder(tmp_path / "new")).out
    printed = go_on(cli, run_folder(tmp_path / "new"))
    assert "resumed after step 2" in printed
    assert f"train.save_path {tmp_path / 'old'} does not apply" in printed


def test_a_copy_of_the_config_and_an_unchanged_save_path_also_mean_the_folder(cli, run):
    copy = shutil.copytree(run, run.with_name("copy"))
    go_on(cli, copy, "train.save_path", run.parents[1])
    (copy / "longer.yaml").write_text((copy / "config.yaml").read_text().replace("max_steps: 35", "max_steps: 40"))
    cli("train", "--config", copy / "longer.yaml", "--resume", "auto")
    assert (last_step(run), last_step(copy)) == (30, 40)


def test_a_branch_has_the_best_checkpoint_of_its_past(toy, tmp_path):
    worsening = {"train__monitor": "max:loss"}  # so that the best lies before the branching
    toy(tmp_path / "a", **worsening)
    toy(tmp_path / "b", "--resume", run_folder(tmp_path / "a"), train__max_steps=35, **worsening)
    first, branch = (checkpoint(tmp_path / name, "best.pt") for name in "ab")
    assert branch["step"] == first["step"] < 30
    torch.testing.assert_close(branch["net"], first["net"])

    alone = shutil.copy(run_folder(tmp_path / "a") / "checkpoints/last.pt", tmp_path / "alone.pt")
    assert "whose checkpoint is gone" in toy(tmp_path / "c", "--resume", alone, train__max_steps=35, **worsening)


def test_a_branch_by_name_lies_beside_its_run(cli, run):
    words = ["--override", "log.suffix", "longer", "train.max_steps", 35, "--resume", run]
    cli("train", "--config", run / "config.yaml", *words)
    assert (last_step(run), last_step(run.with_name("run_0_longer"))) == (30, 35)


def test_what_a_failed_start_has_left_does_not_describe_the_run(toy, tmp_path):
    toy(tmp_path, "--resume", "auto", trouble="{nan: [1]}", train__max_skipped_steps=1, status=1)
    folder = run_folder(tmp_path)
    (folder / "code.zip").write_text("old")
    (folder / "origin.json").write_text(json.dumps(json.loads((folder / "origin.json").read_text()) | {"old": 1}))
    toy(tmp_path, "--resume", "auto", data__batch_size=6)
    assert ((folder / "code.zip").read_bytes()[:2], "old" in json.loads((folder / "origin.json").read_text())) == (
        b"PK",
        False,
    )


def test_a_warm_up_that_is_shortened_is_named(toy, tmp_path):
    assert "train.warmup_epochs 20) is too long for this run" in toy(tmp_path / "a", train__warmup_epochs=20)
    assert "warm-up" not in toy(tmp_path / "b", train__warmup_epochs=2)


@pytest.mark.parametrize(
    ("text", "overrides", "dropped"),
    [
        ("{optimizer: muon, weight_decay: 0.3}", ["train.optimizer", "sgd"], "train.weight_decay 0.3"),
        ("{schedule: step, decay_epochs: 5}", ["train.schedule", "cosine"], "train.decay_epochs 5"),
        ("{epochs: 7}", ["train.max_minutes", "1"], "train.epochs 7"),
        ("{val_steps: 9}", ["train.val_interval", "2"], "train.val_steps 9"),
        ("{weight_decay: 0.3, optimizers: {head: {optimizer: sgd}}}", [], "train.weight_decay 0.3"),
    ],
)
def test_a_users_key_that_another_displaces_is_named(tmp_path, text, overrides, dropped):
    (note,) = layered(tmp_path, f"train: {text}", overrides).notes
    assert note.startswith(dropped)


def test_only_a_whole_config_of_relationformer_is_read_as_one(tmp_path):
    with pytest.raises(InputError, match=r"model\.encoder\.depth is not a key"):
        layered(tmp_path, "model: {encoder: {depth: 3}}")
    with pytest.raises(InputError, match=r"data\.dim is not a key"):
        load_config(["roads"], ["data.data_path", "a", "data.dim", "3"])


def test_shipped_weights_are_stored_by_their_name():
    config = load_config(["afm"], ["data.data_path", "a.h5", "train.init_from", "afm-co"])
    assert config.model_dump(mode="json")["train"]["init_from"] == "afm-co"


def test_starting_from_other_weights_downloads_no_backbone(cli, small_data, tmp_path, monkeypatch):
    cli("train", *flags("audio", small_data("audio"), tmp_path / "a", train__max_steps=1))
    monkeypatch.setattr("timm.models._builder.load_pretrained", lambda *_, **__: pytest.fail("a download"))
    keys = {"model__pretrained": True, "train__init_from": run_folder(tmp_path / "a"), "train__max_steps": 1}
    cli("train", *flags("audio", small_data("audio"), tmp_path / "b", **keys))
    assert logged(tmp_path / "b", "loss")


@pytest.mark.parametrize(
    ("task", "pattern"), [("audio", "**/*.[wof][agl][vga]*"), ("multitask", "images/*"), ("matching", "**/*.tif")]
)
def test_a_resume_refuses_changed_images_or_sound(cli, small_data, tmp_path, task, pattern):
    data = shutil.copytree(small_data(task), tmp_path / "data")
    cli("train", *flags(task, data, tmp_path, train__max_steps=1, train__validation="never"))
    for path in data.glob(pattern):
        with path.open("ab") as file:
            file.write(b"\0\0")
    printed = cli("train", *flags(task, data, tmp_path, train__max_steps=2), "--resume", "auto", status=2).err
    assert "has other" in printed
