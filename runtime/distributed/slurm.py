"""SLURM: the ranks that srun starts, the job's time limit, and requeueing."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable

_NOTICE_SECONDS = 120  # before the time limit, at which a job saves; a fifth of the limit, if that is less
_RETRY_SECONDS = 60
_COMMAND_TIMEOUT_SECONDS = 30
_MASTER_PORTS = range(20000, 32000)  # below the ports that the kernel hands out
_PORTS_PER_JOB = 101  # one for each of a job's steps, so that jobs and steps can share a node


def job_id() -> str | None:
    """Return the id by which scontrol knows this job, or None outside SLURM."""
    # The last task of an array has the array's own id, by which scontrol would requeue them all.
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def rank_variables() -> dict[str, str]:
    """Return the environment variables that torchrun would set. Empty unless srun has started several tasks."""
    env = os.environ
    # A batch shell has SLURM_PROCID too, but no step. In a shell from `srun --pty`, the other tasks do not run.
    if "SLURM_STEP_ID" not in env or int(env.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or "SLURM_PTY_PORT" in env:
        return {}
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])  # "2(x2),1" means 2, 2, 1
    tasks_by_node = [tasks for tasks, nodes in counts for _ in range(int(nodes or 1))]
    port_index = int(env["SLURM_JOB_ID"]) * _PORTS_PER_JOB + int(env["SLURM_STEP_ID"])
    master = first_host(env["SLURM_STEP_NODELIST"]) if len(tasks_by_node) > 1 else "127.0.0.1"
    return {
        "RANK": env["SLURM_PROCID"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "WORLD_SIZE": env["SLURM_STEP_NUM_TASKS"],
        "LOCAL_WORLD_SIZE": tasks_by_node[int(env["SLURM_NODEID"])],
        "MASTER_ADDR": env.get("MASTER_ADDR", master),
        "MASTER_PORT": env.get("MASTER_PORT", str(_MASTER_PORTS[port_index % len(_MASTER_PORTS)])),
    }


def first_host(hosts: str) -> str:
    """Return the first host of a SLURM node list, such as `gpu07` of `gpu[07-09,12],login`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def requeue(job: str) -> str:
    """Ask SLURM to run the job again, and return the outcome as a sentence. Call it last: SLURM sends SIGTERM."""
    try:
        _run_command("scontrol", "requeue", job)
    except OSError as error:
        return f"Job {job} was not requeued ({error}). Submit it again."
    return f"Job {job} is requeued, and will go on from there."


def call_near_time_limit(job: str, callback: Callable[[], None]) -> None:
    """Start a thread that calls `callback` shortly before the time limit, if this is a batch job that may requeue."""

    def wait() -> None:
        limit_is_known = False
        while shutil.which("squeue"):  # a container has none, and the job then relies on its signal
            try:
                seconds = _seconds_until_notice(job)
                limit_is_known = True
            except OSError, ValueError:  # a busy controller
                seconds = 0 if limit_is_known else _RETRY_SECONDS
            if seconds is None:
                return
            if seconds <= 0:
                callback()
                return
            time.sleep(seconds)  # and ask again: the limit may have been raised, or the job suspended

    threading.Thread(target=wait, daemon=True).start()


def parse_duration(duration: str) -> int | None:
    """Return the seconds in `[[days-]hours:]minutes:seconds`, or None for a word such as UNLIMITED."""
    if not re.fullmatch(r"[\d:-]+", duration):
        return None
    parts = reversed(re.split("[-:]", duration))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _seconds_until_notice(job: str) -> float | None:
    """None if the job is interactive, may not requeue, or has no limit."""
    answer = _run_command("squeue", "--noheader", "--jobs", job, "--Format", "BatchFlag,Requeue,TimeLeft,TimeLimit")
    is_batch, may_requeue, time_left, limit = map(parse_duration, answer.split())  # the flags are 0 or 1
    if not (is_batch and may_requeue and limit) or time_left is None:
        return None
    return time_left - min(_NOTICE_SECONDS, limit / 5)


def _run_command(*command: str) -> str:
    """Return a command's output. Any failure is an OSError whose text can be shown to the user."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS)
    except FileNotFoundError:
        raise OSError(f"there is no {command[0]} on the PATH") from None
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} gave no answer") from None
    if process.returncode:
        raise OSError(f"{command[0]} said: {process.stderr.strip()}")
    return process.stdout
