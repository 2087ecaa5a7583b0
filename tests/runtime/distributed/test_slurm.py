"""The batch scripts under a real SLURM."""

import os
import shlex
import signal

import pytest
from cluster import running_cluster, until, why_impossible
from launching import Launch, differences
from running import ROOT, TROUBLE, checkpoint, run_folder, toy_flags

from unraster.runtime.distributed import slurm


@pytest.fixture(scope="module")
def cluster():
    if reason := why_impossible():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with running_cluster() as started:
        yield started


class Job:
    def __init__(self, cluster, folder, *words, **variables):
        self.cluster, self._output = cluster, folder / "slurm.out"
        sbatch = ["sbatch", "--parsable", "--output", self._output]
        self.id = cluster.run(*sbatch, *words, cwd=folder, env={"OMP_NUM_THREADS": "1"} | variables)

    def output(self):
        return self._output.read_text() if self._output.exists() else ""

    def until(self, reached):
        until(lambda: reached() or self.state() not in ("PENDING", "RUNNING", "COMPLETING"), 200, self.output)
        assert reached(), self.output()

    def state(self):
        return self.cluster.job(self.id)["JobState"]

    def ends_as(self, state):
        """Gives how often it was requeued."""
        self.until(lambda: self.state() == state)
        return int(self.cluster.job(self.id)["Restarts"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "resources", "variables", "warning"),
    [
        ("one_node", [], {"RANKS_PER_NODE": "2"}, ["--batch"]),
        ("srun", ["--nodes", 2], {}, []),
        ("torchrun", ["--nodes", 2], {}, []),
    ],
)
def test_a_script_requeues_when_warned_and_not_when_cancelled(
    cluster, unbroken, tmp_path, script, resources, variables, warning
):
    keys = {"task": f"{TROUBLE}:TroubledTask", "data__num_workers": 2}
    words = [*resources, ROOT / "scripts" / f"{script}.sbatch", *toy_flags(tmp_path, **keys)]
    folder, mark = tmp_path / "runs" / "run_0", tmp_path / "mark"
    variables = variables | {"TROUBLE": f"{{slow_step: 3, mark: {mark}}}"}

    job = Job(cluster, tmp_path, *words, **variables)
    job.until(mark.exists)
    cluster.run("scancel", job.id)
    assert job.ends_as("CANCELLED") == 0
    cancelled_at = checkpoint(tmp_path)["step"]
    assert f"Stopped by SIGTERM, and saved at step {cancelled_at}." in (folder / "train.log").read_text()

    mark.unlink()
    job = Job(cluster, tmp_path, *words, **variables)
    job.until(mark.exists)
    cluster.run("scancel", "--signal", "USR1", *warning, job.id)
    assert job.ends_as("COMPLETED") == 1
    assert "Stopped by SIGUSR1" in (folder / "train.log").read_text()
    assert "2 rank(s)" in job.output()
    assert not differences(unbroken(2), folder)


@pytest.mark.slow
def test_plain_python_with_no_signal_set_up_requeues_itself_near_the_limit(cluster, unbroken, tmp_path):
    command = shlex.join(map(str, ["python", TROUBLE, *toy_flags(tmp_path), "--resume", "auto"]))
    # Two tasks, and no srun to start them. The first try has spent most of its minute by the time it trains.
    script = f'[ "$SLURM_RESTART_COUNT" ] || sleep 36; TROUBLE="{{slow_step: 3}}" {command}'
    job = Job(cluster, tmp_path, "--ntasks", 2, "--time", 1, "--open-mode", "append", "--wrap", script)
    assert job.ends_as("COMPLETED") == 1
    assert "Stopped by the job's time limit" in (run_folder(tmp_path) / "train.log").read_text()
    assert not differences(unbroken(1), run_folder(tmp_path))


@pytest.mark.slow
def test_one_task_of_an_array_requeues_only_itself_and_needs_no_resume_flag(cluster, unbroken, tmp_path):
    command = shlex.join(map(str, ["python", TROUBLE, *toy_flags(tmp_path)]))
    trouble = f'export TROUBLE="{{slow_start: 3, mark: {tmp_path}/mark}}"'
    script = f'[ "$SLURM_ARRAY_TASK_ID" = 0 ] && exec sleep 300; {trouble}; srun {command}'
    job = Job(cluster, tmp_path, "--array", "0-1", "--ntasks", 2, "--open-mode", "append", "--wrap", script)
    array, job.id = job.id, f"{job.id}_1"
    job.until((tmp_path / "mark").exists)
    cluster.run("scancel", "--signal", "USR1", job.id)  # while it starts: it takes one step first
    assert job.ends_as("COMPLETED") == 1
    assert "resumed after step 1\n" in job.output()
    assert (cluster.job(f"{array}_0")["JobState"], cluster.job(f"{array}_0")["Restarts"]) == ("RUNNING", "0")
    assert not differences(unbroken(2), run_folder(tmp_path))


@pytest.mark.slow
def test_a_refused_or_impossible_requeue_is_reported(cluster, tmp_path):
    variables = {"TROUBLE": f"{{slow_step: 2, mark: {tmp_path}/mark}}"}
    command = "exec " + shlex.join(map(str, ["python", TROUBLE, *toy_flags(tmp_path)]))
    job = Job(cluster, tmp_path, "--no-requeue", "--wrap", command, **variables)
    job.until((tmp_path / "mark").exists)
    cluster.run("scancel", "--signal", "USR1", "--batch", job.id)
    assert job.ends_as("FAILED") == 0
    assert f"Job {job.id} was not requeued (scontrol said: " in job.output()

    (tmp_path / "mark").unlink()
    words = [TROUBLE, *toy_flags(tmp_path), "--resume", "auto"]
    with Launch("plain", 1, words, env=variables | {"SLURM_JOB_ID": 7, "PATH": tmp_path}) as container:
        container.until((tmp_path / "mark").exists)
        container.send("launcher", signal.SIGUSR1)
        assert container.wait() == 128 + signal.SIGUSR1
        assert "Job 7 was not requeued (there is no scontrol on the PATH). Submit it again." in container.output


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("a1,b2", "a1"), ("gpu[07-09,12],login", "gpu07"), ("r[1-2]n[003,5]-ib,x[1-2]", "r1n003-ib"), ("one", "one")],
)
def test_the_first_host_of_a_list(hosts, first):
    assert slurm.first_host(hosts) == first


def test_durations_as_squeue_prints_them():
    seconds = [slurm.parse_duration(text) for text in ("0:07", "1:02:03", "2-00:00:01", "UNLIMITED", "INVALID")]
    assert seconds == [7, 3723, 172801, None, None]


def test_a_task_on_the_third_of_uneven_nodes_knows_its_place(monkeypatch):
    step = {"ID": 0, "NUM_TASKS": 5, "TASKS_PER_NODE": "2(x2),1", "NODELIST": "n[1-3]"}
    task = {"JOB_ID": 9, "PROCID": 4, "LOCALID": 0, "NODEID": 2} | {f"STEP_{key}": value for key, value in step.items()}
    for name, value in task.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    expected = {"RANK": "4", "LOCAL_RANK": "0", "WORLD_SIZE": "5", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "n1"}
    assert slurm.rank_variables().items() >= expected.items()
    monkeypatch.setenv("SLURM_PTY_PORT", "1")
    assert slurm.rank_variables() == {}
