"""The trainer in this process."""

import json
import re
import urllib.request
import zipfile

import pytest
import torch
from cluster import until
from running import checkpoint, contents, logged, run_folder, start, train_flags
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unraster.losses.afm.propose_refine import TERMS


def test_a_tiny_set_is_overfitted_with_its_hydrogen_and_fluorine(cli, trained, stacks):
    scores = json.loads(cli("evaluate", trained, stacks, "--json").out)
    assert (scores["node_f1"], scores["edge_f1"], scores["label_accuracy"], scores["exact"]) == (1, 1, 1, 1)
    assert scores["position_error"] < 0.1


def test_the_run_folder_says_what_the_run_was_made_from(trained):
    assert json.loads((trained / "origin.json").read_text())["versions"]["torch"].startswith(torch.__version__[:4])
    assert {"unraster/trainer.py", "unraster/configs/afm.yaml"} <= set(zipfile.ZipFile(trained / "code.zip").namelist())
    assert "Step 600, validation" in (trained / "train.log").read_text()
    assert {path.name for path in (trained / "checkpoints").iterdir()} == {"best.pt", "last.pt", "step_0000300.pt"}


def test_the_logs_hold_each_step_once_with_every_term(trained):
    lines = logged(trained.parents[1], "loss")
    assert [line["step"] for line in lines] == list(range(1, 601))
    assert (lines[0]["lr"], lines[-1]["lr"]) == (pytest.approx(1e-6), 0)
    assert lines[9]["loss"] == pytest.approx(sum(lines[9][f"loss_{term}"] for term in TERMS))
    board = EventAccumulator(str(trained)).Reload()
    assert {f"train/loss_{term}" for term in TERMS} <= set(board.Tags()["scalars"])
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx([line["loss"] for line in lines])
    assert [event.step for event in board.Scalars("val/loss")] == [300, 600]


def test_tensorboard_serves_the_run(trained):
    viewer = start(
        "-m", "tensorboard.main", "--logdir", trained, "--host", "127.0.0.1", "--port", 0, "--load_fast=false"
    )
    try:
        address = next(match[0] for line in viewer.stderr if (match := re.search(r"http://127\S+/", line)))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        until(lambda: b"train/loss" in opener.open(f"{address}data/plugin/scalars/tags").read())
        assert json.load(opener.open(f"{address}data/plugins_listing"))["scalars"]["enabled"]
    finally:
        viewer.kill()
        viewer.communicate()


def test_the_best_checkpoint_is_the_best_validation(cli, stacks, tmp_path):
    cli("train", *train_flags(stacks, tmp_path, train__epochs=12, train__val_interval=1))
    best = max(reversed(logged(tmp_path, "val_quality")), key=lambda line: line["val_quality"])
    assert (checkpoint(tmp_path, "best.pt")["step"], checkpoint(tmp_path)["best"]) == (
        best["step"],
        best["val_quality"],
    )


def test_an_existing_run_is_never_overwritten(cli, stacks, tmp_path):
    flags = train_flags(stacks, tmp_path / "a", train__max_steps=2)
    cli("train", *flags)
    cli("train", *train_flags(stacks, tmp_path / "b", train__max_steps=1))
    before = contents(tmp_path / "a")
    assert "--resume auto" in cli("train", *flags, status=2).err
    assert "would be overwritten" in cli("train", *flags, "--resume", run_folder(tmp_path / "b"), status=2).err
    assert "has finished" in cli("train", *flags, "--resume", "auto").err
    assert contents(tmp_path / "a") == before


def test_a_folder_of_other_files_is_not_taken_for_a_run_that_saved_nothing(cli, stacks, tmp_path):
    (tmp_path / "runs" / "afm_0").mkdir(parents=True)
    (run_folder(tmp_path) / "config.yaml").write_text("mine")
    assert (
        "no run that can be resumed" in cli("train", *train_flags(stacks, tmp_path), "--resume", "auto", status=2).err
    )
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_lengthened_run_follows_the_longer_schedule(cli, stacks, tmp_path):
    cli("train", *train_flags(stacks, tmp_path / "long", train__max_steps=16))
    cli("train", *train_flags(stacks, tmp_path / "short", train__max_steps=7), "--resume", "auto")
    config = run_folder(tmp_path / "short") / "config.yaml"
    cli("train", "--config", config, "--override", "train.max_steps", 16, "--resume", "auto", "--device", "cpu")
    long, lengthened = ([line["lr"] for line in logged(tmp_path / name, "lr")] for name in ("long", "short"))
    assert lengthened[7:] == long[7:]


def test_accumulation_and_loader_workers_change_no_step(cli, stacks, tmp_path):
    losses = []
    for name, settings in {"a": {}, "b": {"train__accumulate": 2}, "c": {"data__num_workers": 2}}.items():
        cli("train", *train_flags(stacks, tmp_path / name, train__max_steps=6, model__norm="group", **settings))
        losses.append(
            [value for line in logged(tmp_path / name, "loss") for value in (line["loss"], line["grad_norm"])]
        )
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    assert losses[2] == losses[0]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_starts_like_fp32_and_learns(cli, stacks, tmp_path, precision):
    cli("train", *train_flags(stacks, tmp_path / "full", train__max_steps=1))
    cli("train", *train_flags(stacks, tmp_path / "mixed", train__max_steps=30, train__precision=precision))
    (full,), mixed = logged(tmp_path / "full", "loss"), logged(tmp_path / "mixed", "loss")
    assert 0 < abs(mixed[0]["loss_heat"] - full["loss_heat"]) < 0.02 * full["loss_heat"]
    assert mixed[-1]["loss_heat"] < 0.9 * mixed[0]["loss_heat"]


def test_gradients_are_clipped_before_the_optimizer_sees_them(cli, stacks, tmp_path):
    cli("train", *train_flags(stacks, tmp_path, train__max_steps=1, train__optimizer="adamw", train__clip_grad=0.5))
    moments = [state["exp_avg"].flatten() for state in checkpoint(tmp_path)["optimizers"]["main"]["state"].values()]
    assert logged(tmp_path)[0]["grad_norm"] > 1
    assert float(torch.cat(moments).norm()) == pytest.approx(0.1 * 0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--nproc_per_node", 3], "use a multiple of 3, such as 6"),
        (["--nproc_per_node", 0], "1 or more"),
        (["--resume", "gone.pt"], "gone.pt: no such checkpoint"),
        (["--override", "model.name", "propose"], "Did you mean 'propose_refine'"),
    ],
)
def test_bad_flags_are_refused(cli, stacks, tmp_path, words, message):
    assert message in cli("train", *train_flags(stacks, tmp_path), *words, status=2).err
    assert not (tmp_path / "runs").exists()
