"""Runs of so many minutes, and the number of threads, when other programs take cores."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import torch
from running import AUTO, TROUBLE, checkpoint, interrupt, logged, on_ranks, python, run_folder, toy_flags, train_flags

from unraster.runtime import cpu_threads

SECONDS = 3
TIMED = {"train__max_minutes": SECONDS / 60, "train__val_interval": 1000}
SHORT = {"train__max_steps": 2, "train__checkpoint_every": 1, "train__validation": "never"}


def assert_used_its_time(save_path, seconds=SECONDS):
    last, stored = logged(save_path, "lr")[-1], checkpoint(save_path)
    assert (last["step"], last["lr"]) == (stored["total_steps"], 0)
    assert stored["clock"]["seconds"] > seconds - 1  # the last step is the one that would pass the limit


@pytest.mark.parametrize("trouble", ["{}", "{slow_step: 1, quick_from: 3}", "{slow_step: 20}"])
def test_a_timed_run_lasts_its_minutes_whatever_the_pace_does(toy, tmp_path, trouble):
    began = time.monotonic()
    toy(tmp_path, trouble=trouble, **TIMED)
    assert time.monotonic() - began > SECONDS - 0.5
    assert_used_its_time(tmp_path)
    assert "has finished" in toy(tmp_path, *AUTO, **TIMED)


def test_a_timed_run_resumes_with_the_time_that_is_left(toy, tmp_path):
    interrupt(toy, tmp_path / "a", "slow_step: 2", train__max_minutes=10)
    spent = checkpoint(tmp_path / "a")["clock"]["seconds"]
    assert 0.5 <= spent < 60
    time.sleep(1)  # in the queue, which does not count
    assert "has finished" in toy(tmp_path / "a", *AUTO, train__max_minutes=spent / 60)
    steps, began = checkpoint(tmp_path / "a")["step"], time.monotonic()
    toy(tmp_path / "a", *AUTO, train__max_minutes=(spent + 2) / 60)
    assert (time.monotonic() - began > 1.5, checkpoint(tmp_path / "a")["step"] > steps) == (True, True)
    assert_used_its_time(tmp_path / "a", spent + 2)


@pytest.mark.slow
def test_ranks_agree_on_the_time(stacks, tmp_path):
    on_ranks(2, "train", *train_flags(stacks, tmp_path, **TIMED))
    assert_used_its_time(tmp_path)


@contextmanager
def two_cores_taken():
    spinning = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    others = [subprocess.Popen(spinning, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        for process in others:
            os.sched_setaffinity(process.pid, sorted(os.sched_getaffinity(0))[:2])
            process.stdout.readline()
        yield
    finally:
        for process in others:
            process.kill()
            process.communicate()


@pytest.mark.parametrize(("others", "free"), [(0, 8), (0.3, 8), (0.9, 7), (3.2, 5), (8, 1)])
def test_the_free_cores_are_those_that_others_leave_idle(monkeypatch, others, free):
    monkeypatch.setattr(cpu_threads, "_our_cores", lambda: set(range(8)))
    monkeypatch.setattr(cpu_threads, "usable_cores", lambda: 8)
    monkeypatch.setattr(cpu_threads, "_last_reading", cpu_threads._LoadReading(0, 100))
    monkeypatch.setattr(cpu_threads, "_read_load", lambda: cpu_threads._LoadReading(10, 100 + 10 * others))
    assert cpu_threads.free_cores() == free


@pytest.mark.slow
@pytest.mark.skipif(cpu_threads.usable_cores() < 2, reason="there is no second core")
def test_a_busy_core_is_left_alone_and_a_resume_keeps_the_runs_threads(tmp_path):
    def train(name, *more, **variables):
        two_cores = sorted(os.sched_getaffinity(0))[:2]
        os.environ.pop("OMP_NUM_THREADS", None)
        words = [TROUBLE, *toy_flags(tmp_path / name, **SHORT), *more]
        python(*words, env=variables, preexec_fn=lambda: os.sched_setaffinity(0, two_cores))
        return checkpoint(tmp_path / name)["threads"]

    with two_cores_taken():
        assert train("busy") == 1
    assert train("fixed", OMP_NUM_THREADS="2") == 2
    if python("-c", "import torch; print(torch.get_num_threads())")[0] == "1\n":
        pytest.skip("these are two threads of one core")
    assert train("resumed", "--resume", run_folder(tmp_path / "fixed") / "checkpoints/step_0000001.pt") == 2
    fixed, resumed = (checkpoint(tmp_path / name)["net"] for name in ("fixed", "resumed"))
    torch.testing.assert_close(fixed, resumed, rtol=0, atol=0)
