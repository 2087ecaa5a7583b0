"""Kills, signals and failures of real processes, under each launcher."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from launching import Launch, differences, last_logged_step
from running import ROOT, TROUBLE, checkpoint, contents, logged, on_ranks, run_folder, toy_flags, train_flags

pytestmark = pytest.mark.slow

PROMPT = 15  # seconds; a hang takes 30 or more


def start(launcher, ranks, save_path, trouble="", *, resume=("--resume", "auto"), options=(), prefix=(), **settings):
    """With slow trouble, returns once that has begun."""
    mark = save_path / f"mark-{time.time_ns()}"
    environment = {"TROUBLE": f"{{mark: {mark}, {trouble}}}"}
    words = [TROUBLE, *toy_flags(save_path, **settings), *resume]
    launch = Launch(launcher, ranks, words, options=options, prefix=prefix, env=environment)
    if "slow" in trouble:
        launch.until(mark.exists)
    return launch


def finish(ranks, save_path, trouble="{}", **settings):
    """Where the launcher is not what is tested. Gives the run's log."""
    os.environ["TROUBLE"] = trouble
    on_ranks(ranks, "train", *toy_flags(save_path, **settings), "--resume", "auto")
    return (run_folder(save_path) / "train.log").read_text()


def in_namespaces(*flags):
    command = ["unshare", "--map-root-user", *flags]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    return command


@pytest.mark.parametrize(
    ("launcher", "ranks", "workers", "trouble"),
    [
        ("plain", 1, 2, "slow_start: 9"),
        ("plain", 1, 0, "slow_save: 10"),
        ("spawn", 2, 2, "slow_validation: 15"),
        ("spawn", 3, 0, "slow_step: 13"),
    ],
)
def test_a_killed_run_resumes_bit_for_bit(unbroken, tmp_path, launcher, ranks, workers, trouble):
    settings = {"data__num_workers": workers, "train__checkpoint_every": 3}
    with start(launcher, ranks, tmp_path, trouble, **settings) as launch:
        launch.send("everyone", signal.SIGKILL)
        assert launch.wait(PROMPT) == -signal.SIGKILL
    assert bool(list(tmp_path.rglob(".last.pt.*.tmp"))) == ("save" in trouble)
    finish(ranks, tmp_path, **settings)
    assert not differences(unbroken(ranks), run_folder(tmp_path))
    assert not list(run_folder(tmp_path).rglob(".*"))


def test_a_run_of_three_ranks_goes_on_with_two_and_then_one(stacks, tmp_path):
    def train(ranks, name, *resume):
        keys = {"data__batch_size": 6, "model__norm": "group", "train__base_lr": 1e-5, "train__optimizer": "adamw"}
        keys |= {"train__max_steps": 21, "train__checkpoint_every": 7, "train__keep_last": 9}
        on_ranks(ranks, "train", *train_flags(stacks, tmp_path / name, train__validation="at_end", **keys), *resume)
        return logged(tmp_path / name, "loss")

    broken = train(3, "three")[:7]
    broken += train(2, "two", "--resume", run_folder(tmp_path / "three") / "checkpoints/step_0000007.pt")[:7]
    broken += train(1, "one", "--resume", run_folder(tmp_path / "two") / "checkpoints/step_0000014.pt")
    assert "So far it ran as 2 rank(s)" in (run_folder(tmp_path / "one") / "train.log").read_text()
    whole = train(1, "whole")
    assert [line["lr"] for line in broken] == [line["lr"] for line in whole]
    # Batches differ by percents in this term.
    assert [line["loss_heat"] for line in broken] == pytest.approx([line["loss_heat"] for line in whole], rel=1e-3)


def test_every_signal_to_every_target_saves_all_ranks_at_one_step(unbroken, tmp_path):
    cases = [
        (signal.SIGINT, "group"),
        (signal.SIGTERM, "launcher"),
        (signal.SIGUSR1, "everyone"),
        (signal.SIGTERM, "rank"),
    ]
    for step, (number, target) in zip((3, 8, 13, 20), cases, strict=True):
        slow = f"slow_validation: {step}" if target == "rank" else f"slow_step: {step}"
        with start("spawn", 2, tmp_path, slow, data__num_workers=2) as launch:
            launch.send(target, number)
            assert launch.wait(PROMPT) == 128 + number
            saved = checkpoint(tmp_path)
            last = f"Stopped by {number.name}, and saved at step {saved['step']}. Go on with --resume auto.\n"
            assert launch.output.endswith(last)
            assert (launch.output.count("Stopped"), "Traceback" in launch.output) == (1, False)
        assert saved["step"] >= step
    assert saved["validation_due"]
    finish(2, tmp_path)
    assert not differences(unbroken(2), run_folder(tmp_path))


@pytest.mark.parametrize(("ranks", "number"), [(1, signal.SIGUSR1), (2, signal.SIGINT)])
def test_a_signal_while_starting_ends_the_run_at_once(tmp_path, ranks, number):
    with start("spawn", ranks, tmp_path, "slow_start: 100") as launch:
        launch.send("group", number)
        assert launch.wait(PROMPT) == 128 + number
        assert launch.output == f"Stopped by {number.name}, with nothing new to save.\n"
    assert not (tmp_path / "runs").exists()


def test_a_second_ctrl_c_does_not_wait_for_the_save(tmp_path):
    with start("plain", 1, tmp_path, "slow_save: 10") as launch:
        for _ in range(2):
            launch.send("group", signal.SIGINT)
            time.sleep(1.3)
        assert launch.wait(PROMPT) == 130
        assert "Interrupted again" in launch.output
    assert checkpoint(tmp_path)["step"] == 5


@pytest.mark.parametrize("launcher", ["spawn", "torchrun"])
def test_ranks_whose_launcher_dies_save_and_end(tmp_path, launcher):
    with start(launcher, 2, tmp_path, "slow_step: 7", data__num_workers=2) as launch:
        launch.send("launcher", signal.SIGKILL)
        launch.wait(PROMPT)
        assert (
            f"Stopped by the death of its launcher, and saved at step {checkpoint(tmp_path)['step']}" in launch.output
        )


@pytest.mark.parametrize(
    ("trouble", "status", "cause", "tracebacks"),
    [
        ("die: 7", 1, "Rank 1 was killed by SIGKILL", 0),
        ("bug: 7", 1, "ZeroDivisionError: a bug in the task", 1),
        ("unreadable: 41", 2, "Cannot read point_41.txt", 0),
    ],
)
def test_when_one_rank_fails_all_end_and_the_cause_is_printed_once(tmp_path, trouble, status, cause, tracebacks):
    with start("spawn", 2, tmp_path, f"slow_step: 1, {trouble}", data__num_workers=2) as launch:
        assert launch.wait(PROMPT + 4) == status
        assert (launch.output.count(cause), launch.output.count("Traceback")) == (1, tracebacks)


def test_a_killed_loader_worker_is_explained(toy, tmp_path):
    with start("plain", 1, tmp_path, "slow_step: 7", data__num_workers=2) as launch:
        launch.ranks()[0].children()[0].kill()
        assert launch.wait(PROMPT) == 1
        assert ("A loader worker has died" in launch.output, "Traceback" in launch.output) == (True, False)
    assert "resumed after step" in toy(tmp_path, "--resume", "auto")


def test_a_node_that_falls_silent_is_given_up(tmp_path):
    with start("two-nodes", 2, tmp_path, "freeze: 3") as launch:
        launch.until(lambda: "Rank 0 lost contact" in launch.output)
        assert launch.started[0].wait(PROMPT) != 0


def test_torchrun_restarts_carry_on_without_being_told_to_resume(unbroken, tmp_path):
    with start("torchrun", 2, tmp_path, "die: 13", resume=(), options=["--max-restarts", 1]) as launch:
        assert launch.wait() == 0, launch.output
        assert "resumed after step 10" in launch.output
    assert not differences(unbroken(2), run_folder(tmp_path))


def test_a_restart_does_not_take_over_another_jobs_run(unbroken, tmp_path):
    shutil.copytree(unbroken(1).parent, tmp_path / "runs")
    before = contents(tmp_path)
    with start("torchrun", 1, tmp_path, resume=(), options=["--max-restarts", 1], train__max_steps=40) as launch:
        assert launch.wait() != 0
        assert launch.output.count("already holds a run") == 2
    assert contents(tmp_path) == before


def test_two_nodes_stop_together_and_resume(unbroken, tmp_path):
    with start("two-nodes", 3, tmp_path, "slow_step: 12") as launch:
        places = {(rank.environ()["RANK"], rank.environ()["LOCAL_RANK"]) for rank in launch.ranks()}
        assert places == {("0", "0"), ("1", "0"), ("2", "1")}
        launch.send("launcher", signal.SIGTERM, which=1)
        launch.wait(PROMPT)
        assert launch.output.count("Stopped by SIGTERM, and saved") == 2  # once for rank node's log
        assert launch.output.count("Run folder") == 1
    finish(3, tmp_path)
    assert not differences(unbroken(3), run_folder(tmp_path))


def test_ranks_skip_together_and_wait_for_none_that_has_nothing(tmp_path):
    output = finish(2, tmp_path, "{nan: [4], empty: [1, 2, 9]}", data__val_batch_size=64)
    assert "Step 4 is skipped" in output
    assert output.count("point_") == 6  # that rank's half of the batch
    assert [line["step"] for line in logged(tmp_path, "loss") if line["loss"] is None] == [4]
    assert all(weights.isfinite().all() for weights in checkpoint(tmp_path)["net"].values())


def test_a_full_disk_leaves_the_last_good_checkpoint(unbroken, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    fill = f"until [ -e {disk}/runs/*/checkpoints/best.pt ]; do sleep 0.05; done; cat /dev/zero > {disk}/filler"
    script = f'mount -t tmpfs -o size=4m none {disk}; ({fill}) & "$@"; s=$?; cp -r {disk}/runs {tmp_path}; exit $s'
    prefix = [*in_namespaces("--mount"), "sh", "-c", script, "-"]
    with Launch("plain", 1, [TROUBLE, *toy_flags(disk)], prefix=prefix, env={"TROUBLE": "{slow_step: 6}"}) as launch:
        assert launch.wait() == 1
        assert "cannot be written (No space left on device). What was saved before is whole." in launch.output
        assert "Traceback" not in launch.output
    assert checkpoint(tmp_path)["step"] == 5
    finish(1, tmp_path)
    assert not differences(unbroken(1), run_folder(tmp_path))


def test_data_may_be_read_only_and_the_node_offline(stacks, tmp_path):
    script = f'mount --bind -o ro {stacks.parent} {stacks.parent} && ! touch {stacks} && ip link set lo up && exec "$@"'
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    prefix = [*in_namespaces("--mount", "--net"), "sh", "-c", script, "-"]
    words = [ROOT / "train.py", *train_flags(stacks, tmp_path, train__max_steps=3, data__num_workers=2)]
    with Launch("spawn", 2, words, prefix=prefix) as launch:
        assert launch.wait() == 0, launch.output
    assert checkpoint(tmp_path)["step"] == 3


def test_a_second_job_is_kept_out_of_a_running_ones_folder(toy, tmp_path):
    with start("plain", 1, tmp_path, "slow_step: 2") as launch:
        assert f"in use by another job (process {launch.started[0].pid} on" in toy(
            tmp_path, "--resume", "auto", status=2
        )
        launch.send("launcher", signal.SIGTERM)
        assert launch.wait(PROMPT) == 143


def test_a_job_on_another_node_holds_the_folder_until_it_falls_silent(toy, unbroken, tmp_path):
    prefix = [*in_namespaces("--uts"), "sh", "-c", 'hostname elsewhere && exec "$@"', "-"]
    with start("plain", 1, tmp_path, "slow_step: 2, slow_save: 15", prefix=prefix) as launch:
        assert "on elsewhere" in toy(tmp_path, "--resume", "auto", status=2)
        launch.until(lambda: last_logged_step(run_folder(tmp_path)) == 15 and list(tmp_path.rglob(".last.pt.*")))
        launch.send("launcher", signal.SIGSTOP)
        assert "resumed after" in toy(tmp_path, "--resume", "auto")
        before = contents(run_folder(tmp_path))
        launch.send("launcher", signal.SIGCONT)
        assert launch.wait(PROMPT) == 1
        assert "taken over by another job" in launch.output
    assert contents(run_folder(tmp_path)) == before
    assert not differences(unbroken(1), run_folder(tmp_path))


def test_of_many_who_find_a_dead_lock_one_takes_it(tmp_path):
    script = (
        "import sys, pathlib; from unraster.errors import run_command\n"
        "from unraster.runtime.run.lock import FolderLock\n"
        "print(flush=True); input()\n"
        "print(run_command(lambda: FolderLock(pathlib.Path(sys.argv[1]), [])), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    for count in (1, 8):  # the first dies with the lock
        rivals = [subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) for _ in range(count)]
        for rival in rivals:
            rival.stdout.readline()
        for rival in rivals:
            rival.stdin.write("\n")
        assert sorted(int(rival.stdout.readline()) for rival in rivals) == [0] + [2] * (count - 1)
        for rival in rivals:
            rival.kill()
            rival.communicate()


def test_a_short_cut_of_the_chaos_benchmark(tmp_path):
    command = [
        sys.executable,
        ROOT / "benchmarks" / "chaos.py",
        "--trials",
        "1",
        "--seed",
        "29",
        "--launchers",
        "plain",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 of 1 equal" in done.stdout, done.stdout + done.stderr
