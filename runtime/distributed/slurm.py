"""SLURM: the ranks that srun starts, the job's time limit, and requeueing."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable

NOTICE = 120  # seconds before the limit at which a job saves; a fifth of the limit, if that is less
_RETRY = 60  # seconds


def job_id() -> str | None:
    # The last task of an array has the array's own id, by which scontrol would requeue them all.
    if "SLURM_ARRAY_TASK_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def rank_variables() -> dict[str, str]:
    """What torchrun would set, if srun started this process as one of several tasks; else nothing."""
    found = os.environ
    # A batch shell has SLURM_PROCID too, but no step. In a shell from `srun --pty`, the other tasks do not run.
    if "SLURM_STEP_ID" not in found or int(found.get("SLURM_STEP_NUM_TASKS", 1)) < 2 or "SLURM_PTY_PORT" in found:
        return {}
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", found["SLURM_STEP_TASKS_PER_NODE"])
    tasks_by_node = [tasks for tasks, nodes in counts for _ in range(int(nodes or 1))]
    # Below the ports that the kernel hands out, and apart for the jobs and steps that share a node.
    port = 20000 + (int(found["SLURM_JOB_ID"]) * 101 + int(found["SLURM_STEP_ID"])) % 12000
    master = first_host(found["SLURM_STEP_NODELIST"]) if len(tasks_by_node) > 1 else "127.0.0.1"
    return {
        "RANK": found["SLURM_PROCID"],
        "LOCAL_RANK": found["SLURM_LOCALID"],
        "WORLD_SIZE": found["SLURM_STEP_NUM_TASKS"],
        "LOCAL_WORLD_SIZE": tasks_by_node[int(found["SLURM_NODEID"])],
        "MASTER_ADDR": found.get("MASTER_ADDR", master),
        "MASTER_PORT": found.get("MASTER_PORT", str(port)),
    }


def first_host(hosts: str) -> str:
    """`gpu[07-09,12],login` gives `gpu07`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def requeue(job: str) -> str:
    """Ask for the job to be run again, and say what came of it. SLURM answers with SIGTERM, so this comes last."""
    try:
        _ask("scontrol", "requeue", job)
    except OSError as error:
        return f"Job {job} was not requeued ({error}). Submit it again."
    return f"Job {job} is requeued, and will go on from there."


def near_time_limit(job: str, then: Callable[[], None]) -> None:
    """Call `then` shortly before the end of a batch job that may be requeued. No signal has to be set up for it."""

    def wait() -> None:
        known = False
        while shutil.which("squeue"):  # a container has none, and the job then relies on its signal
            try:
                left, known = _seconds_until_notice(job), True
            except OSError, ValueError:  # a busy controller
                left = 0 if known else _RETRY
            if left is None:
                return
            if left <= 0:
                then()
                return
            time.sleep(left)  # and ask again: the limit may have been raised, or the job suspended

    threading.Thread(target=wait, daemon=True).start()


def seconds(duration: str) -> int | None:
    """Of `[[days-]hours:]minutes:seconds`; None for words such as UNLIMITED."""
    if not re.fullmatch(r"[\d:-]+", duration):
        return None
    parts = reversed(re.split("[-:]", duration))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _seconds_until_notice(job: str) -> float | None:
    answer = _ask("squeue", "--noheader", "--jobs", job, "--Format", "BatchFlag,Requeue,TimeLeft,TimeLimit")
    batch, requeues, left, limit = map(seconds, answer.split())
    return left - min(NOTICE, limit / 5) if batch and requeues and left is not None and limit else None


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except FileNotFoundError:
        raise OSError(f"there is no {command[0]} on the PATH") from None
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} gave no answer") from None
    if done.returncode:
        raise OSError(f"{command[0]} said: {done.stderr.strip()}")
    return done.stdout
