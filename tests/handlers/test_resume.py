"""Resuming, keeping checkpoints and surviving bad numbers, in this process."""

import json
import os
import shutil
import signal
import threading
import time

import h5py
import pytest
import torch
from launching import differences, last_logged_step
from running import AUTO, LEARNING, checkpoint, contents, interrupt, logged, run_folder, train_flags
from synthetic import random_molecules, write_stacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unraster.dataloading.sampling import TrainingBatchSampler


def checkpoint_steps(save_path):
    """The step of each checkpoint, by its name."""
    return {path.name: checkpoint(save_path, path.name)["step"] for path in save_path.glob("runs/*/checkpoints/*.pt")}


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def alter(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.fixture
def whole(toy, tmp_path):
    toy(tmp_path / "whole")
    return run_folder(tmp_path / "whole")


def assert_board_has_each_step_once(folder):
    board = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in board.Scalars("train/loss")] == list(range(1, 31))
    assert [event.step for event in board.Scalars("val/loss")] == list(range(5, 31, 5))


@pytest.mark.parametrize(
    ("trouble", "step", "due"),
    [("slow_step: 7", 7, False), ("slow_validation: 10", 10, True), ("slow_validation: 30", 30, True)],
)
def test_a_signal_saves_at_once_and_the_run_ends_as_if_unbroken(toy, whole, tmp_path, trouble, step, due):
    assert f"Stopped by SIGTERM, and saved at step {step}." in interrupt(toy, tmp_path / "a", trouble)
    assert (checkpoint(tmp_path / "a")["step"], checkpoint(tmp_path / "a")["validation_due"]) == (step, due)
    toy(tmp_path / "a", *AUTO)
    assert not differences(whole, run_folder(tmp_path / "a"))
    assert checkpoint(tmp_path / "a")["task"] == {"steps_seen": 30, "epochs_seen": 6}
    assert_board_has_each_step_once(run_folder(tmp_path / "a"))


def test_a_validation_that_was_logged_but_not_saved_is_logged_once(toy, whole, tmp_path):
    interrupt(toy, tmp_path / "a", "slow_validation: 10")
    checkpoints = run_folder(tmp_path / "a") / "checkpoints"
    shutil.copytree(checkpoints, tmp_path / "before")
    toy(tmp_path / "a", *AUTO, trouble="{nan: [11]}", train__max_skipped_steps=1, status=1)
    shutil.rmtree(checkpoints)
    shutil.copytree(tmp_path / "before", checkpoints)
    time.sleep(1)  # TensorBoard orders event files by the second they were made in
    toy(tmp_path / "a", *AUTO)
    assert not differences(whole, run_folder(tmp_path / "a"))
    assert_board_has_each_step_once(run_folder(tmp_path / "a"))


def test_a_log_that_a_crash_tore_is_mended(toy, whole, tmp_path):
    interrupt(toy, tmp_path / "a", "slow_step: 7")
    with (run_folder(tmp_path / "a") / "metrics.jsonl").open("ab") as log:
        log.write(b'{"step": 8, "lo\0\0\0\n\0\0')
    toy(tmp_path / "a", *AUTO)
    assert not differences(whole, run_folder(tmp_path / "a"))


@pytest.mark.learning
def test_a_task_with_no_graphs_learns(toy, tmp_path):
    toy(tmp_path, train__max_steps=280, train__val_interval=56, **LEARNING)
    assert logged(tmp_path, "val_error")[-1]["val_error"] < 0.15
    assert set(checkpoint(tmp_path)["optimizers"]) == {"trunk", "heads"}


def test_a_tasks_own_process_pool_does_not_stop_the_run(toy, tmp_path):
    assert "has finished" in toy(tmp_path, trouble="{pool: true}")


@pytest.mark.parametrize("damage", [cut, alter])
@pytest.mark.parametrize("names", [["last.pt"], ["best.pt"], ["last.pt", "best.pt"]], ids=" and ".join)
def test_damage_is_named_and_trained_over(toy, whole, tmp_path, damage, names):
    folder = run_folder(shutil.copytree(tmp_path / "whole", tmp_path / "a"))
    for name in names:
        damage(folder / "checkpoints" / name)
    printed = toy(tmp_path / "a", *AUTO)
    for name in names:
        assert f"{name} is damaged" in printed
        assert (folder / "checkpoints" / f"{name}.damaged").exists()
    assert ("Falling back to" in printed) == ("last.pt" in names)
    assert not differences(whole, folder)


def test_even_the_first_checkpoint_has_one_before_it(toy, whole, tmp_path):
    interrupt(toy, tmp_path / "a", "slow_step: 2")
    cut(run_folder(tmp_path / "a") / "checkpoints" / "last.pt")
    assert "Falling back to step_0000000.pt" in toy(tmp_path / "a", *AUTO)
    assert not differences(whole, run_folder(tmp_path / "a"))


def test_nothing_is_touched_if_no_checkpoint_is_whole_or_the_one_asked_for_is_not(toy, whole, tmp_path):
    for path in whole.glob("checkpoints/*.pt"):
        alter(path)
    before = contents(whole)
    assert "has no whole checkpoint" in toy(tmp_path / "whole", *AUTO, status=2)
    assert "is cut, damaged" in toy(tmp_path / "b", "--resume", whole / "checkpoints" / "last.pt", status=2)
    assert contents(whole) == before


def test_the_last_and_the_best_survive_restarts(toy, tmp_path):
    keep = {"train__keep_last": 3, "train__keep_best": 2, "train__checkpoint_every": 2, "train__base_lr": 0.3}
    interrupt(toy, tmp_path / "a", "slow_step: 13", **keep)
    mine = shutil.copy(
        run_folder(tmp_path / "a") / "checkpoints/last.pt", run_folder(tmp_path / "a") / "checkpoints/step_13.pt"
    )
    interrupt(toy, tmp_path / "a", "slow_step: 22", **keep)
    toy(tmp_path / "a", *AUTO, **keep)
    best = [line["step"] for line in sorted(logged(tmp_path / "a", "val_loss"), key=lambda line: line["val_loss"])]
    steps = checkpoint_steps(tmp_path / "a")
    assert steps.pop(mine.name) == 13
    assert (steps["last.pt"], steps["best.pt"]) == (30, best[0])
    assert set(steps.values()) == {26, 28, 30, *best[:2]} > {26, 28, 30}


def test_checkpoints_also_go_by_the_clock(toy, tmp_path):
    settings = {"train__max_steps": 4, "train__val_interval": 9, "train__keep_last": 9}
    toy(tmp_path, trouble="{slow_step: 3}", train__checkpoint_minutes=0.4 / 60, **settings)
    assert 3 in checkpoint_steps(tmp_path).values()


def test_a_branch_keeps_its_start_and_the_best_of_its_whole_history(toy, whole, tmp_path):
    before = contents(whole)
    toy(
        tmp_path / "b",
        "--resume",
        whole,
        train__max_steps=40,
        trouble="{nan: [31]}",
        train__max_skipped_steps=1,
        status=1,
    )
    assert "resumed after step 30" in toy(tmp_path / "b", *AUTO, train__max_steps=40)
    validations = [*logged(tmp_path / "whole", "val_loss"), *logged(tmp_path / "b", "val_loss")]
    assert checkpoint_steps(tmp_path / "b")["best.pt"] == min(validations, key=lambda line: line["val_loss"])["step"]
    assert contents(whole) == before


@pytest.mark.parametrize(
    ("settings", "message", "step"),
    [
        ({}, "has finished", 30),
        ({"train__patience": 2, "train__base_lr": 1e-30, "train__warmup_lr": 0}, "stopped early, as loss", None),
        ({"trouble": "{terminate: 7}"}, "stopped early by its task", 7),
        ({"trouble": "{terminate: 10}"}, "stopped early by its task", 10),
    ],
)
def test_a_run_that_has_ended_says_so_and_changes_nothing(toy, tmp_path, settings, message, step):
    assert message in toy(tmp_path, **settings)
    losses = [line["val_loss"] for line in logged(tmp_path, "val_loss")]
    step = step or 5 * (losses.index(min(losses)) + 3)
    assert logged(tmp_path, "val_loss")[-1]["step"] == checkpoint(tmp_path)["step"] == step
    before = {path: (data, path.stat().st_mtime_ns) for path, data in contents(tmp_path).items()}
    assert message in toy(tmp_path, *AUTO, **settings | {"trouble": "{}"})
    assert {path: (data, path.stat().st_mtime_ns) for path, data in contents(tmp_path).items()} == before


def test_changed_settings_are_named_and_most_are_refused(toy, whole, tmp_path):
    assert "train.base_lr was 0.03, now 0.5" in toy(tmp_path / "whole", *AUTO, train__base_lr=0.5, status=2)
    assert "had 60 samples, and now has 61" in toy(tmp_path / "whole", *AUTO, trouble="{samples: 61}", status=2)
    assert "train.max_steps was 30, now 35" in toy(tmp_path / "whole", *AUTO, train__max_steps=35)
    assert checkpoint(tmp_path / "whole")["step"] == 35


def test_a_run_that_saved_no_step_may_start_again_with_other_settings(toy, tmp_path):
    toy(tmp_path, *AUTO, trouble="{nan: [1]}", train__max_skipped_steps=1, status=1)
    assert "from step 0" in toy(tmp_path, *AUTO, data__batch_size=6)
    assert [line["step"] for line in logged(tmp_path, "loss")] == list(range(1, 31))


def test_the_logs_of_a_run_whose_checkpoints_were_removed_are_kept(toy, whole, tmp_path):
    before = {name: (whole / name).read_bytes() for name in ("metrics.jsonl", "config.yaml")}
    for path in whole.glob("checkpoints/*"):
        path.unlink()
    assert "has no checkpoint left" in toy(tmp_path / "whole", *AUTO, train__max_steps=3)
    (aside,) = whole.glob("until_*")
    assert {name: (aside / name).read_bytes() for name in before} == before


def test_a_cancel_while_saving_for_a_requeue_wins(toy, tmp_path):
    def send():
        for number, step in ((signal.SIGUSR1, 0), (signal.SIGTERM, 2)):
            while not (tmp_path / "mark").exists() or last_logged_step(tmp_path / "runs" / "run_0") < step:
                time.sleep(0.01)
            os.kill(os.getpid(), number)

    threading.Thread(target=send, daemon=True).start()
    printed = toy(tmp_path, trouble=f"{{slow_step: 2, slow_save: 2, mark: {tmp_path / 'mark'}}}", status=143)
    assert "Stopped by SIGTERM, and saved at step 2" in printed


def test_bad_samples_leave_the_fp16_scale_alone(toy, tmp_path):
    scales = []
    for name, trouble in (("clean", "{}"), ("bad", "{nan: [21, 23, 25, 27, 29]}")):
        toy(tmp_path / name, trouble=trouble, train__precision="fp16")
        scales.append(checkpoint(tmp_path / name)["scaler"]["scale"])
    assert scales[1] >= scales[0] / 2


def test_changed_stacks_are_named_but_moved_ones_are_not(cli, stacks, tmp_path):
    def resume(data, val, status):
        flags = train_flags(data, tmp_path, train__max_steps=4, data__val_path=val)
        return cli("train", *flags, *AUTO, status=status).err

    cli("train", *train_flags(stacks, tmp_path, train__max_steps=2, data__val_path=stacks))
    other, copy = write_stacks(tmp_path / "other.h5", random_molecules(24, seed=1)), tmp_path / "copy.h5"
    assert f"training data in {other} has other labels and pixels" in resume(other, stacks, 2)
    assert f"validation data in {other} has" in resume(stacks, other, 2)
    with h5py.File(shutil.copy(stacks, copy), "r+") as file:
        file["x"][17, 0, 3, 3, 0] += 1
    assert f"training data in {copy} has other pixels" in resume(copy, stacks, 2)
    assert "data.data_path was" in resume(shutil.copy(stacks, tmp_path / "moved.h5"), stacks, 0)


def test_a_step_that_is_not_finite_changes_nothing_and_names_its_samples(toy, tmp_path):
    printed = toy(tmp_path, trouble="{nan: [8]}", train__checkpoint_every=1, train__keep_last=99, train__max_steps=8)
    before, after = checkpoint(tmp_path, "step_0000007.pt"), checkpoint(tmp_path)
    torch.testing.assert_close(after["net"], before["net"], rtol=0, atol=0)
    for name in ("trunk", "heads"):
        states = (saved["optimizers"][name]["state"] for saved in (after, before))
        torch.testing.assert_close(*states, rtol=0, atol=0)
    (draw,) = next(iter(TrainingBatchSampler(60, 12, seed=0, first_step=7)))
    assert "; ".join(f"point_{index}.txt" for index in draw.indices) in printed
    text = (run_folder(tmp_path) / "metrics.jsonl").read_text()
    lines = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    assert [line["step"] for line in lines if line.get("grad_norm", 0) is None] == [8]


def test_a_string_of_such_steps_stops_the_run_with_its_last_good_checkpoint(toy, tmp_path):
    trouble = f"{{nan: [3, 4, {', '.join(map(str, range(12, 30)))}]}}"
    printed = toy(tmp_path, trouble=trouble, train__checkpoint_every=1, train__val_interval=9, status=1)
    assert "not finite in 10 steps in a row. The last checkpoint is of step 11." in printed
    assert sorted(checkpoint_steps(tmp_path).values()) == [10, 11]
    assert "10 steps in a row" in (run_folder(tmp_path) / "train.log").read_text()


@pytest.mark.parametrize("rate", [1e30, 1e39])
def test_a_run_that_diverges_saves_nothing_broken(cli, stacks, tmp_path, rate):
    settings = {"train__base_lr": rate, "train__checkpoint_every": 1, "train__optimizer": "adamw"}
    assert "not finite" in cli("train", *train_flags(stacks, tmp_path, train__max_steps=40, **settings), status=1).err
    for name in checkpoint_steps(tmp_path):
        assert all(weights.isfinite().all() for weights in checkpoint(tmp_path, name)["net"].values())


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unreadable_sample_is_named(toy, tmp_path, workers):
    printed = toy(tmp_path, trouble="{unreadable: 41}", data__num_workers=workers, status=2)
    assert "Cannot read point_41.txt: OSError: truncated file (" in printed


def test_the_deterministic_mode_runs_the_afm_model(cli, stacks, tmp_path):
    for name, wanted in (("a", True), ("b", False)):
        cli("train", *train_flags(stacks, tmp_path / name, train__max_steps=3, train__deterministic=wanted))
        assert torch.are_deterministic_algorithms_enabled() == wanted
    assert not differences(run_folder(tmp_path / "a"), run_folder(tmp_path / "b"))
