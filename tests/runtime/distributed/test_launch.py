"""The trainer in real processes: plain, spawned and under torchrun."""

import json
import os
import pty
import subprocess

import pytest
import torch
from launching import differences
from running import LEARNING, ROOT, checkpoint, logged, on_ranks, python, run_folder, start, train_flags
from synthetic import random_molecules, write_stacks

pytestmark = pytest.mark.slow

TRAIN = ROOT / "train.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc_per_node", 2]


def test_one_and_two_ranks_take_the_same_step(cli, stacks, tmp_path):
    def flags(name):
        return train_flags(stacks, tmp_path / name, train__max_steps=2, model__norm="group", train__clip_grad=0)

    cli("train", *flags("plain"))
    python(TRAIN, *flags("spawned"), "--nproc_per_node", 2)
    python(*TORCHRUN, TRAIN, *flags("torchrun"))
    for name in ("spawned", "torchrun"):
        for one, two in zip(logged(tmp_path / "plain", "loss"), logged(tmp_path / name, "loss"), strict=True):
            assert two == pytest.approx(one, rel=1e-3)
        # The moments are the gradients of both steps, parameter by parameter.
        one, two = (checkpoint(tmp_path / run)["optimizers"]["main"]["state"] for run in ("plain", name))
        torch.testing.assert_close(two, one, rtol=1e-2, atol=1e-4)
    assert not differences(run_folder(tmp_path / "spawned"), run_folder(tmp_path / "torchrun"))


@pytest.mark.parametrize("val_batch_size", [2, 32], ids=["uneven", "a rank with nothing"])
@pytest.mark.learning
def test_one_and_two_ranks_report_the_same_validation_on_an_odd_set(cli, stacks, tmp_path, val_batch_size):
    odd = write_stacks(tmp_path / "odd.h5", random_molecules(13, seed=5))
    settings = {"data__val_path": odd, "data__val_batch_size": val_batch_size, "train__val_interval": 99}
    on_ranks(
        2,
        "train",
        *train_flags(stacks, tmp_path, {"data.seed": LEARNING["data.seed"]}, train__max_steps=100, **settings),
    )
    (two,) = logged(tmp_path, "val_loss")
    one = json.loads(cli("evaluate", run_folder(tmp_path), odd, "--json", "--device", "cpu").out)
    assert one["node_f1"] > 0.9
    assert {name: two[f"val_{name}"] for name in one} == pytest.approx(one, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("launcher", [[], ["--nproc_per_node", 1, "--local_rank", 0]])
def test_a_debugger_stops_in_a_step(stacks, tmp_path, launcher):
    commands = [
        f"tbreak tasks/afm/task.py:{line_of('self.model_loss(outputs')}",
        "continue",
        "p len(batch.images) * 111",
    ]
    flags = train_flags(stacks, tmp_path, train__max_steps=1)
    words = ["-m", "pdb", TRAIN, *flags, *launcher]
    process = start(*words, stdin=subprocess.PIPE, cwd=ROOT, env={"SLURM_JOB_ID": "7"})
    out, _ = process.communicate("\n".join([*commands, "quit", "y", ""]), timeout=300)
    assert "444" in out


def line_of(text):
    lines = (ROOT / "tasks/afm/task.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_spawned_ranks_report_bad_input_once_with_status_2(tmp_path):
    _, error = python(TRAIN, *train_flags(tmp_path / "gone.h5", tmp_path), "--nproc_per_node", 2, status=2)
    assert error == f"error: {tmp_path / 'gone.h5'} does not exist. Give a file or a folder of stacks.\n"


def test_only_rank_0_shows_a_bar_and_only_on_a_terminal(cli, stacks, tmp_path):
    screen, terminal = pty.openpty()
    flags = [TRAIN, *train_flags(stacks, tmp_path, train__max_steps=3), "--nproc_per_node", 2]
    subprocess.run(["stty", "cols", "100", "rows", "30"], stdin=terminal, check=True)
    python(*flags, stderr=terminal)
    shown = os.read(screen, 1 << 16).decode()
    assert "3/3" in shown
    assert f"loss {logged(tmp_path, 'loss')[-1]['loss']:.3f}]" in shown
    assert shown.count("Run folder") == 1
    assert "step/s" not in cli("train", *flags[1:-2], "--override", "data.seed", 1).err


def test_the_command_works_beside_a_users_own_modules(stacks, tmp_path):
    for name in ("models", "losses", "configs", "trainer"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    python(
        "-m", "unraster", "train", *train_flags(stacks, ".", train__max_steps=1), "--nproc_per_node", 2, cwd=tmp_path
    )
    assert checkpoint(tmp_path)["step"] == 1
